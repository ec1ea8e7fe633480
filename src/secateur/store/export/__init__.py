"""Export of a pruned model to a file that runs without Secateur."""

import os
from collections.abc import Hashable, Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from secateur.inspection.model_check import get_predictor
from secateur.mlp.predictor import Predictor
from secateur.preprocessing.column_types import CategoricalValues
from secateur.preprocessing.input_table import TableLike
from secateur.store.export.attributions import ReasonGraph
from secateur.store.export.c import format_c_source
from secateur.store.export.expressions import ExpressionGraph
from secateur.store.export.onnx import build_onnx_model, make_input_names
from secateur.store.export.sql import DIALECTS, format_sql_query
from secateur.utils.atomic_write import write_atomically
from secateur.utils.errors import InputError
from secateur.utils.validation import check_choice
lazy from secateur.mlp.estimator import PrunedMLP

_OPTIONS_BY_SUFFIX = {
    ".onnx": (),
    ".c": ("prefix", "reasons"),
    ".sql": ("table", "keep", "dialect", "reasons"),
}


def export(
    model: PrunedMLP | Predictor,
    path: str | os.PathLike[str],
    *,
    prefix: str | None = None,
    table: str | None = None,
    keep: str | Sequence[str] = (),
    dialect: str | None = None,
    reasons: int | None = None,
    label: Hashable = None,
    adverse_only: bool = False,
) -> None:
    """Write a model, with its feature encoding, as ONNX, C or SQL.

    Parameters
    ----------
    model : PrunedMLPClassifier, PrunedMLPRegressor or ScorecardClassifier
        A fitted model.
    path : str or path-like
        The file to write. Its suffix selects the format: .onnx, .c or .sql.
    prefix : str, default="secateur"
        For C, the prefix of each public name.
    table : str, default="data"
        For SQL, the table or view to read, or schema.table.
    keep : str or sequence of str, default=()
        For SQL, columns of that table, such as a key, to return beside the prediction.
    dialect : {"sqlite", "duckdb", "postgresql"}, default=None
        For SQL, the database. PostgreSQL needs it if the training file had points as thousands
        separators.
    reasons : int, default=None
        For C and SQL, the number of reasons to return for each row.
    label : class label, default=None
        The class whose score the reasons explain. Required with more than two classes.
    adverse_only : bool, default=False
        Whether to return only the reasons that raise that score.
    """
    predictor = get_predictor(model)
    suffix = Path(path).suffix.lower()
    if suffix not in _OPTIONS_BY_SUFFIX:
        raise InputError(f"The file name must end in .onnx, .c or .sql, got {Path(path).name!r}.")
    options = {
        "prefix": prefix,
        "table": table,
        "keep": keep,
        "dialect": dialect,
        "reasons": reasons,
    }
    for name, value in options.items():
        if value and name not in _OPTIONS_BY_SUFFIX[suffix]:
            raise InputError(f"`{name}` does not apply to a {suffix} file: omit it.")
    check_choice("dialect", dialect, [*DIALECTS, None])
    if reasons is None and (label is not None or adverse_only):
        name = "adverse_only" if label is None else "label"
        raise InputError(f"`{name}` selects reasons, so `reasons` must give their number.")

    graph = ExpressionGraph.from_predictor(predictor)
    reason_graph = None
    if reasons is not None:
        reason_graph = ReasonGraph.from_predictor(predictor, graph, reasons, label, adverse_only)
    if suffix == ".c":
        content = format_c_source(graph, reason_graph, prefix or "secateur").encode()
    elif suffix == ".sql":
        kept = [keep] if isinstance(keep, str) else keep
        content = format_sql_query(graph, reason_graph, table or "data", kept, dialect).encode()
    elif find_spec("onnx"):
        content = build_onnx_model(graph).SerializeToString()
    else:
        raise InputError("ONNX export requires the onnx package: install Secateur's [onnx] extra.")
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def export_inputs(model: PrunedMLP, X: TableLike) -> dict[str, np.ndarray]:
    """Return the columns of X that the model reads, in the form that every export accepts.

    Parameters
    ----------
    model : PrunedMLPClassifier, PrunedMLPRegressor or ScorecardClassifier
        A fitted model.
    X : DataFrame or array-like of shape (n_samples, n_features)
        Input data.

    Returns
    -------
    dict of ndarray
        Text or float64 arrays, keyed by the names of the ONNX inputs.
    """
    names = make_input_names(ExpressionGraph.from_predictor(get_predictor(model))).values()
    columns, _ = model.convert_columns(X)
    inputs = {}
    for name, values in zip(names, columns.values(), strict=True):
        if isinstance(values, CategoricalValues):
            values = np.array(values.categories, object)[values.codes]
        inputs[name] = values
    return inputs
