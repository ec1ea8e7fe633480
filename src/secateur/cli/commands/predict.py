"""`secateur predict`."""

from __future__ import annotations  # so that `--help` does not resolve the lazy imports

from contextlib import suppress
from pathlib import Path

lazy import numpy as np
lazy import pandas as pd

from secateur.cli.console import print_message
from secateur.cli.option_types import PositiveInt, Repeated
from secateur.cli.options import FileOptions
from secateur.cli.reason_options import resolve_reasons
from secateur.utils.formatting import format_count, quote_value
lazy from secateur.data.model_input import open_model_input, read_model_input
lazy from secateur.data.table_writer import check_table_format, write_table
lazy from secateur.inspection.drift import describe_drift
lazy from secateur.inspection.explainer import Explainer
lazy from secateur.mlp.predictor import Predictor, predict_min_cost_class
lazy from secateur.store.model_file import load_predictor
lazy from secateur.utils.atomic_write import check_output_path
lazy from secateur.utils.parallel import limit_blas_threads

KEPT_COLUMN_SUFFIX = "_input"  # for a kept column that has the name of an output column


def predict(
    model: Path,
    data: Path,
    /,
    *,
    keep: Repeated = (),
    reasons: PositiveInt | None = None,
    reasons_for: str | None = None,
    out: Path | None = None,
    reading: FileOptions = FileOptions(),  # noqa: B008
) -> None:
    """Apply a saved model to a table.

    Parameters
    ----------
    model
        A model.safetensors from `secateur fit`.
    data
        A table with the columns that the model uses, in any order.
    keep
        A column, such as an identifier, to copy to the output. May be repeated.
    reasons
        Also write this many reason codes for each row, with their values and contributions.
    reasons_for
        A class, such as "bad". List only the reasons that move a row toward it, 4 by default.
    out
        The file to write: .csv, .tsv, .csv.gz, .xlsx or .parquet. By default, CSV goes to
        standard output.
    """
    if out is not None:
        check_output_path(out, [model, data])
        check_table_format(out)
    stored = load_predictor(model)
    predictor = stored.predictor
    n_reasons, label = resolve_reasons(predictor, reasons, reasons_for)

    file = open_model_input(data, reading.to_read_options(), stored, keep)
    kept = file.read_text(keep)
    n_rows = len(kept)
    columns, _ = read_model_input(file, stored)
    table = {i: predictor.encoder.columns[i].convert(column) for i, column in columns.items()}
    with limit_blas_threads():
        outputs = predictor.compute_outputs(table, n_rows)
    for message in describe_drift(predictor, table, outputs):
        print_message(message)

    frame = _make_prediction_frame(predictor, outputs)
    if n_reasons is not None:
        explainer = Explainer.from_predictor(predictor, label=label)
        adverse_only = reasons_for is not None
        frame = frame.join(explainer.compute_reasons(table, n_rows, n_reasons, adverse_only))
        print_message(_describe_baseline(explainer))
    kept = _rename_colliding_columns(kept, frame.columns)
    frame = file.align_rows(pd.concat([kept, frame], axis="columns"))
    with suppress(BrokenPipeError):  # a reader such as `head` closed the pipe
        write_table(frame, out)
    if out is not None:
        print_message(f"Saved {format_count(n_rows, 'prediction')} in {out}.")


def _make_prediction_frame(predictor: Predictor, outputs: np.ndarray) -> pd.DataFrame:
    if predictor.classes is None or predictor.costs is None:
        return pd.DataFrame({"prediction": predictor.compute_predictions(outputs)})
    probabilities = predictor.compute_probabilities(outputs)
    labels = list(map(str, predictor.classes))
    frame = pd.DataFrame(probabilities, columns=[f"probability_{label}" for label in labels])
    class_indices = predict_min_cost_class(probabilities, predictor.costs)
    frame.insert(0, "prediction", pd.Categorical.from_codes(class_indices, labels))
    if predictor.points_scale is not None:
        frame["points"] = predictor.points_scale.compute_points(outputs)
    return frame


def _rename_colliding_columns(kept: pd.DataFrame, output_names: pd.Index) -> pd.DataFrame:
    for name in kept.columns.intersection(output_names):
        new_name = name
        while new_name in kept:
            new_name += KEPT_COLUMN_SUFFIX
        kept = kept.rename(columns={name: new_name})
    return kept


def _describe_baseline(explainer: Explainer) -> str:
    row = explainer.baseline_row
    if not row:
        return f"The score is {explainer.score_description}. A constant model has no reasons."
    cells = (f"{quote_value(name)} = {_format_cell(value)}" for name, value in row.items())
    return (
        f"The score is {explainer.score_description}. Contributions sum to its difference from "
        f"the baseline, which is the score of a typical training row: {', '.join(cells)}."
    )


def _format_cell(value: object) -> str:
    if value is None:
        return "missing"
    if isinstance(value, str):
        return quote_value(value)
    return f"{value:.10g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
