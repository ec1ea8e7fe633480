"""The whole model as equations: enough to score a row with a calculator."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from secateur.inspection.model_check import get_predictor
from secateur.inspection.partial_dependence import sample_typed_columns
from secateur.mlp.estimator import PrunedMLP
from secateur.mlp.predictor import Predictor
from secateur.preprocessing.column_types import ColumnValues
from secateur.preprocessing.encoder import EncodedFeature
from secateur.preprocessing.input_table import TableLike
from secateur.preprocessing.transforms import AsinhTransform, CategoryMap, ClipTransform
from secateur.store.export.expressions import (
    ACTIVATION_EXPRESSIONS,
    CategoryLookup,
    ExpressionGraph,
    ExpressionPrinter,
)

MAX_CHECKED_ROWS = 2000
# The rounding error allowed in an output. For a regression whose outputs have a standard deviation
# below 1 or above 100, it is scaled in proportion.
TOLERANCE = 5e-6
MIN_DIGITS = 6
COLUMN_TYPE_DESCRIPTIONS = {
    "number": "a number",
    "date": "a date, as days since 1970-01-01",
    "category": "a category",
}
FUNCTION_DEFINITIONS = {
    "fill": "fill(c, v) is v if c is missing, else c",
    "clip": "clip(v, a, b) is a if v < a, b if v > b, else v",
    "step": "step(v, a) is 1 if v > a, else 0",
    "gap": "gap(c) is 1 if c is missing, else 0",
    "equals": 'equals(c, "text") is 1 if c is that category, else 0; a missing value is ""',
    "code": "code(c, t) is the value of category c in table t, or 0 if it is absent",
    "floor": "floor(v) is the largest integer <= v",
    "asinh": "asinh(v) is ln(v + sqrt(v * v + 1))",
}


def written_model(model: PrunedMLP, X: TableLike) -> tuple[str, str]:
    """Return the model as equations: its encoding, its units and its decision rule.

    Parameters
    ----------
    model : PrunedMLPClassifier or PrunedMLPRegressor
        A fitted model.
    X : {DataFrame, array-like} of shape (n_samples, n_features)
        Rows like the training rows. Constants get the fewest digits that keep the outputs on
        a sample of 2,000 within 5e-6.

    Returns
    -------
    equations : str
        One assignment per line, to evaluate from top to bottom.
    tables : str
        The category lookup tables that the equations refer to. It may be empty.
    """
    return format_equations(get_predictor(model), *sample_typed_columns(model, X, MAX_CHECKED_ROWS))


def format_equations(
    predictor: Predictor, table: Mapping[int, ColumnValues], n_rows: int
) -> tuple[str, str]:
    """Return the equations and lookup tables, rounded as far as the rows of `table` allow."""
    predictor = _round_within_tolerance(predictor, table, n_rows)
    graph = ExpressionGraph.from_predictor(predictor)
    tables: list[str] = []
    printer = ExpressionPrinter(lambda lookup: _format_lookup(lookup, tables), {}, _format_number)
    column_names = [predictor.encoder.columns[i].name for i in predictor.encoder.feature_indices]
    inputs = [
        f"{variable} = {printer.format_expression(expression)}  # {_format_literal(name)}"
        for (variable, expression), name in zip(graph.inputs.items(), column_names, strict=True)
    ]
    without_strings = re.sub(r'"(\\.|[^"\\])*"', "", "\n".join(inputs))
    functions = set(re.findall(r"(\w+)\(", without_strings))
    definitions = [f"# {text}" for name, text in FUNCTION_DEFINITIONS.items() if name in functions]
    sections = {
        "Columns": [
            f"{variable} = {_format_literal(column.name)}"
            f"  # {COLUMN_TYPE_DESCRIPTIONS[column.column_type]}"
            + (", in lower case" if column.is_casefolded and column.categories else "")
            for variable, column in graph.columns.items()
        ],
        "Inputs": [*definitions, *inputs],
        "Hidden units": list(_format_hidden_units(graph, printer)),
        "Outputs": [
            f"{name} = {total}" for name, total in graph.output.format_sums(_format_number)
        ],
        "Prediction": list(_format_prediction(graph, printer)),
    }
    paragraphs = ["\n".join([f"# {title}", *lines]) for title, lines in sections.items() if lines]
    return "\n\n".join(paragraphs), "\n\n".join(tables)


def _format_hidden_units(graph: ExpressionGraph, printer: ExpressionPrinter) -> Iterator[str]:
    if any(layer.names for layer in graph.hidden):
        yield f"f(z) = {printer.format_expression(ACTIVATION_EXPRESSIONS[graph.activation])}"
    for layer in graph.hidden:
        yield from (f"{name} = f({total})" for name, total in layer.format_sums(_format_number))


def _format_prediction(graph: ExpressionGraph, printer: ExpressionPrinter) -> Iterator[str]:
    labels = [_format_literal(label) for label in graph.classes]
    costs = [_format_number(cost) for cost in graph.costs]
    if graph.points is not None:
        yield f"points = {printer.format_expression(graph.points)}"
    if not labels:
        yield f"prediction = {printer.format_expression(graph.prediction)}"
    elif len(graph.output.names) == 1:
        yield f"p = 1 / (1 + exp(-y1))  # the probability of {labels[1]}"
        yield f"threshold = {costs[0]} / ({costs[0]} + {costs[1]})  # from the costs"
        yield f"prediction = {labels[1]} if p > threshold else {labels[0]}"
    else:
        yield f"total = {' + '.join(f'exp({name})' for name in graph.output.names)}"
        entries = []
        for number, (label, cost) in enumerate(zip(labels, costs, strict=True), 1):
            yield f"p{number} = exp(y{number}) / total  # the probability of {label}"
            entries.append(f"{label}: {cost} * p{number}")
        yield "# greatest returns the class with the highest cost × probability"
        yield f"prediction = greatest({{{', '.join(entries)}}})"


def _format_lookup(lookup: CategoryLookup, tables: list[str]) -> str:
    """Return the call for `lookup`, and append the table that it needs, if any, to `tables`."""
    if lookup.indicated is not None:
        return f"equals({lookup.column}, {_format_literal(lookup.indicated)})"
    entries = (f"{_format_literal(key)}: {_format_number(x)}" for key, x in lookup.table.items())
    tables.append(f"t{len(tables) + 1} = {{{', '.join(entries)}}}")
    return f"code({lookup.column}, t{len(tables)})"


def _format_literal(value: object) -> str:
    """Return a string quoted and on one line, and any other value as it is."""
    if not isinstance(value, str):
        return str(value)
    return json.dumps(value, ensure_ascii=not value.isprintable())


def _format_number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _round_within_tolerance(
    predictor: Predictor, table: Mapping[int, ColumnValues], n_rows: int
) -> Predictor:
    exact = predictor.compute_outputs(table, n_rows)
    scale = float(exact.std() or np.abs(exact).max()) if predictor.classes is None else 1.0
    tolerance = TOLERANCE * (scale if scale < 1 else max(1, scale / 100))
    for digits in range(MIN_DIGITS, 17):
        rounded = _round_predictor(predictor, digits)
        if np.abs(rounded.compute_outputs(table, n_rows) - exact).max() <= tolerance:
            return rounded
    return predictor


def _round_predictor(predictor: Predictor, digits: int) -> Predictor:
    def round_array(array: np.ndarray) -> np.ndarray:
        return np.reshape([_round_number(value, digits) for value in array.flat], array.shape)

    network, encoder = predictor.network, predictor.encoder
    network = replace(
        network,
        coefs=[round_array(coef) for coef in network.coefs],
        intercepts=[round_array(intercept) for intercept in network.intercepts],
        linear_coef=None if network.linear_coef is None else round_array(network.linear_coef),
    )
    features = [_round_feature(feature, digits) for feature in encoder.encoded_features]
    return replace(predictor, encoder=replace(encoder, encoded_features=features), network=network)


def _round_feature(feature: EncodedFeature, digits: int) -> EncodedFeature:
    """Round a continuous transform's constants. A threshold or a period must stay exact."""
    transform = feature.transform
    if isinstance(transform, CategoryMap):
        transform = CategoryMap(
            {key: _round_number(x, digits) for key, x in transform.table.items()}
        )
    elif isinstance(transform, ClipTransform | AsinhTransform):
        constants = {
            k: _round_number(x, digits) for k, x in vars(transform).items() if isinstance(x, float)
        }
        transform = replace(transform, **constants)  # type: ignore[arg-type]
    mean, scale = _round_number(feature.mean, digits), _round_number(feature.scale, digits)
    return replace(feature, transform=transform, mean=mean, scale=scale)


def _round_number(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")
