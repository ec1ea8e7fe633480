"""`secateur export`."""

from pathlib import Path
from typing import Literal

from secateur.cli.console import print_message
from secateur.cli.option_types import PositiveInt, Repeated
from secateur.cli.reason_options import resolve_reasons
from secateur.utils.formatting import format_count, format_list
lazy from secateur.store.export import export as write_export
lazy from secateur.store.model_file import load_predictor
lazy from secateur.utils.atomic_write import check_output_path


def export(
    model: Path,
    file: Path,
    /,
    *,
    prefix: str | None = None,
    table: str | None = None,
    keep: Repeated = (),
    dialect: Literal["sqlite", "duckdb", "postgresql"] | None = None,
    reasons: PositiveInt | None = None,
    reasons_for: str | None = None,
) -> None:
    """Write a saved model as ONNX, C or SQL.

    Parameters
    ----------
    model
        A model.safetensors from `secateur fit`.
    file
        The file to write. Its name ends in .onnx, .c or .sql.
    prefix
        For C, the prefix of each public symbol. By default, "secateur".
    table
        For SQL, the table or view to read. By default, "data".
    keep
        For SQL, a column such as a key, to return beside the prediction. May be repeated.
    dialect
        For SQL, the database. By default, one query serves all three.
    reasons
        For SQL and C, also compute this many reason codes for each row.
    reasons_for
        A class, such as "bad". List only the reasons that move a row toward it, 4 by default.
    """
    check_output_path(file, [model])
    predictor = load_predictor(model).predictor
    n_reasons, label = resolve_reasons(predictor, reasons, reasons_for)
    write_export(
        predictor,
        file,
        prefix=prefix,
        table=table,
        keep=keep,
        dialect=dialect,
        reasons=n_reasons,
        label=label,
        adverse_only=reasons_for is not None,
    )
    columns = [predictor.encoder.columns[index] for index in predictor.used_columns]
    weight_count = format_count(predictor.network.n_weights, "weight")
    print_message(f"Saved {file}: {weight_count} on {format_count(len(columns), 'column')}.")
    if file.suffix.lower() == ".sql":
        if table is None:
            print_message('The query reads a table named "data"; --table names another.')
    elif dates := [column.name for column in columns if column.column_type == "date"]:
        print_message(f"Pass {format_list(dates)} as days since 1970-01-01.")
