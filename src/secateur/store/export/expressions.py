"""A model as expressions: what the report writes out, and what every export translates.

Columns are c1, c2, …, encoded features x1, x2, …, hidden units h1, h2, … and outputs y1, y2, ….
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from secateur.mlp.predictor import MAX_LOG_PREDICTION, Predictor
from secateur.nn.activations import SMOOTHING
from secateur.nn.dense_network import DenseNetwork
from secateur.preprocessing.encoder import ColumnSchema, EncodedFeature
from secateur.preprocessing.transforms import (
    AsinhTransform,
    CategoryMap,
    ClipTransform,
    MissingIndicator,
    PeriodicTransform,
    StepTransform,
)

_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2}


@dataclass(frozen=True)
class Call:
    """`+ - * /`, abs, floor, sqrt, exp, tanh, asinh, or one of the following.

    max(x, a) is the greater, and clip(x, low, high) bounds x by two constants. step(x, a) is 1 if
    x > a, else 0. gap(c) is 1 if c is missing, else 0, and fill(c, a) replaces a missing c by a.
    """

    function: str
    arguments: tuple[Expression, ...]


@dataclass(frozen=True)
class CategoryLookup:
    """The value of a column's category in `table`, or 0."""

    column: str
    table: Mapping[str, float]

    @property
    def indicated(self) -> str | None:
        """The category of a one-hot feature, or None for any other table."""
        return next(iter(self.table)) if list(self.table.values()) == [1.0] else None


type Expression = float | str | Call | CategoryLookup  # a string is the name of a variable
type Label = bool | int | float | str


def make_call(function: str, *arguments: Expression) -> Call:
    return Call(function, arguments)


ACTIVATION_EXPRESSIONS: dict[str, Expression] = {  # of the variable z
    "squareplus": make_call(
        "/",
        make_call("+", "z", make_call("sqrt", make_call("+", make_call("*", "z", "z"), SMOOTHING))),
        2.0,
    ),
    "relu": make_call("max", "z", 0.0),
    "tanh": make_call("tanh", "z"),
    # In terms of tanh, which cannot overflow.
    "logistic": make_call(
        "/", make_call("+", 1.0, make_call("tanh", make_call("/", "z", 2.0))), 2.0
    ),
    "identity": "z",
}


@dataclass(frozen=True)
class Layer:
    """The pre-activations `source_nodes @ weights + biases` of the variables in `names`."""

    source_nodes: list[str]
    names: list[str]
    weights: np.ndarray
    biases: np.ndarray

    def format_sums(
        self, format_number: Callable[[float], str] = repr
    ) -> Iterator[tuple[str, str]]:
        """Yield each name with its pre-activation as text, without the pruned weights."""
        for name, weights, bias in zip(self.names, self.weights.T, self.biases, strict=True):
            terms = [format_number(float(bias))] if bias or not weights.any() else []
            for index in np.flatnonzero(weights):
                terms.append(f"{format_number(float(weights[index]))} * {self.source_nodes[index]}")
            yield name, " + ".join(terms).replace("+ -", "- ")


@dataclass(frozen=True)
class ExpressionGraph:
    """The computation from columns to a prediction."""

    columns: dict[str, ColumnSchema]  # those that are read, in training order
    inputs: dict[str, Expression]
    hidden: list[Layer]
    output: Layer  # its sources include the inputs if the network has a direct path
    activation: str
    classes: list[Label]  # empty for regression; two classes share one output
    costs: list[float]
    prediction: Expression  # of y1, for regression
    points: Expression | None  # of y1, for a scorecard

    @classmethod
    def from_predictor(cls, predictor: Predictor) -> Self:
        encoder, network = predictor.encoder, predictor.network
        if not encoder.encoded_features:
            constant = network.compute_outputs(np.empty((1, 0)))
            network = DenseNetwork([constant[:0]], [constant[0]], network.activation)
        variables = {index: f"c{i}" for i, index in enumerate(predictor.used_columns, 1)}
        inputs = {
            f"x{i}": _build_feature_expression(feature, variables[feature.feature_index])
            for i, feature in enumerate(encoder.encoded_features, 1)
        }
        *hidden, output = _build_layers(network, list(inputs))
        classes = [] if predictor.classes is None else predictor.classes.tolist()
        label_types = set(map(type, classes))
        if len(label_types) > 1 or label_types - {bool, int, float, str}:
            classes = [str(label) for label in classes]
        return cls(
            columns={variable: encoder.columns[index] for index, variable in variables.items()},
            inputs=inputs,
            hidden=hidden,
            output=output,
            activation=network.activation,
            classes=classes,
            costs=[] if predictor.costs is None else predictor.costs.tolist(),
            prediction=_build_prediction_expression(predictor),
            points=_build_points_expression(predictor),
        )

    def get_used_categories(self, column: str) -> list[str]:
        """Return the categories of the variable `column` that some encoded feature looks up."""
        lookups = (lookup for root in self.inputs.values() for lookup in _find_lookups(root))
        return sorted(
            {key for lookup in lookups if lookup.column == column for key in lookup.table}
        )


@dataclass(frozen=True)
class ExpressionPrinter:
    """The syntax of one language. A template replaces a function, and must be a single term."""

    format_lookup: Callable[[CategoryLookup], str]
    templates: Mapping[str, str]
    format_number: Callable[[float], str] = repr

    def format_expression(
        self, expression: Expression, precedence: int = 0, /, **variables: str
    ) -> str:
        """Return `expression`, parenthesized if its operator's precedence is below `precedence`."""
        match expression:
            case str():
                return variables.get(expression, expression)
            case CategoryLookup():
                return self.format_lookup(expression)
            case Call(operator, (first, *others)) if own := _PRECEDENCE.get(operator):
                operands = [self.format_expression(first, own, **variables)]
                operands += [self.format_expression(x, own + 1, **variables) for x in others]
                text = f" {operator} ".join(operands)
                return f"({text})" if own < precedence else text
            case Call(function, arguments):
                texts = [self.format_expression(argument, **variables) for argument in arguments]
                if function in self.templates:
                    return self.templates[function].format(*texts)
                return f"{function}({', '.join(texts)})"
            case _:
                return self.format_number(float(expression))


def standardize_expression(value: Expression, mean: float, scale: float = 1.0) -> Expression:
    """Return (value − mean) / scale, without the operations that do nothing."""
    if mean:
        value = make_call("-" if mean > 0 else "+", value, abs(mean))
    return value if scale == 1 else make_call("/", value, scale)


def _find_lookups(expression: Expression) -> Iterator[CategoryLookup]:
    if isinstance(expression, CategoryLookup):
        yield expression
    elif isinstance(expression, Call):
        for argument in expression.arguments:
            yield from _find_lookups(argument)


def _build_layers(network: DenseNetwork, inputs: list[str]) -> Iterator[Layer]:
    sources = inputs
    n_units = 0
    for weights, biases in zip(network.coefs[:-1], network.intercepts[:-1], strict=True):
        names = [f"h{n_units + i}" for i in range(1, len(biases) + 1)]
        if names:
            yield Layer(sources, names, weights.astype(float), biases.astype(float))
        sources = names
        n_units += len(names)
    weights, biases = network.coefs[-1], network.intercepts[-1]
    if network.linear_coef is not None:
        sources = inputs + sources
        weights = np.vstack([network.linear_coef, weights])
    names = [f"y{i}" for i in range(1, len(biases) + 1)]
    yield Layer(sources, names, weights.astype(float), biases.astype(float))


def _build_feature_expression(feature: EncodedFeature, column: str) -> Expression:
    value: Expression
    match feature.transform:
        case ClipTransform(fill_value, low, high):
            value = make_call("clip", make_call("fill", column, fill_value), low, high)
        case AsinhTransform(fill_value, low, high, scale) as transform:
            clipped = make_call("clip", make_call("fill", column, fill_value), low, high)
            value = make_call("asinh", standardize_expression(clipped, transform.center, scale))
        case StepTransform(fill_value, threshold):
            value = make_call("step", make_call("fill", column, fill_value), threshold)
        case PeriodicTransform(period, phase):
            # A missing date is placed a quarter into the period, where the wave equals ¼.
            days = make_call("fill", column, (0.25 - phase) * period)
            cycles = standardize_expression(make_call("/", days, period), -phase)
            fraction = make_call("-", cycles, make_call("floor", cycles))
            value = make_call("abs", make_call("-", fraction, 0.5))
        case MissingIndicator():
            value = make_call("gap", column)
        case CategoryMap(table):
            value = CategoryLookup(column, table or {"": 0.0})
    return standardize_expression(value, feature.mean, feature.scale)


def _build_prediction_expression(predictor: Predictor) -> Expression:
    prediction: Expression = "y1"
    if predictor.link == "log":
        bound = MAX_LOG_PREDICTION
        prediction = make_call("exp", make_call("clip", prediction, -bound, bound))
    if predictor.lower_bound is not None:
        prediction = make_call("max", prediction, predictor.lower_bound)
    return prediction


def _build_points_expression(predictor: Predictor) -> Expression | None:
    if (scale := predictor.points_scale) is None:
        return None
    return make_call(
        "floor", make_call("+", scale.offset + 0.5, make_call("*", scale.factor, "y1"))
    )
