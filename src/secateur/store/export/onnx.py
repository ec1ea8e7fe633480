"""A model as an ONNX graph in float64, with one input for each column that it reads."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from secateur.store.export.expressions import (
    ACTIVATION_EXPRESSIONS,
    Call,
    CategoryLookup,
    Expression,
    ExpressionGraph,
    make_call,
)
from secateur.store.export.spellings import list_spellings

# Old enough for any runtime.
OPSETS = {"": 17, "ai.onnx.ml": 2}
IR_VERSION = 8
_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div"}  # other functions keep their names
_DESCRIPTION = (
    "A date is days since 1970, a duration is seconds, and a missing number or date is NaN. "
    'A category is text as in the training data, and a missing one is "".'
)


def make_input_names(graph: ExpressionGraph) -> dict[str, str]:
    """Return each column variable's input name: the column's, plus "_" if an output has that."""
    reserved = {"", "prediction", "probabilities"} | ({"points"} if graph.points else set())
    names = {variable: column.name for variable, column in graph.columns.items()}
    for variable, name in names.items():
        if name in reserved:
            while name in reserved or name in names.values():
                name += "_"
            names[variable] = name
    return names


def build_onnx_model(graph: ExpressionGraph) -> ModelProto:
    """Return the model. Its outputs are the prediction, any probabilities and any points."""
    input_names = make_input_names(graph)
    spellings = {
        variable: list_spellings(column)
        for variable, column in graph.columns.items()
        if column.column_type == "category"
    }
    builder = _GraphBuilder(input_names.values(), spellings)
    scores = builder.add_network(graph, input_names)
    if graph.classes:
        outputs = builder.add_decision(graph, scores)
    else:
        outputs = [builder.add_output("prediction", graph.prediction, scores, TensorProto.DOUBLE)]
    if graph.points is not None:
        outputs.append(builder.add_output("points", graph.points, scores, TensorProto.INT64))
    inputs = [
        helper.make_tensor_value_info(
            input_names[variable],
            TensorProto.STRING if column.column_type == "category" else TensorProto.DOUBLE,
            ["rows"],
            doc_string=column.column_type,
        )
        for variable, column in graph.columns.items()
    ]
    domains = {"", *(node.domain for node in builder.nodes)}
    return helper.make_model(
        helper.make_graph(builder.nodes, "pruned network", inputs, outputs, builder.constants),
        ir_version=IR_VERSION,
        opset_imports=[
            helper.make_opsetid(*opset) for opset in OPSETS.items() if opset[0] in domains
        ],
        producer_name="secateur",
        doc_string=_DESCRIPTION,
    )


class _GraphBuilder:
    """Accumulates nodes and constants. An `add_` method returns the name of its result."""

    def __init__(
        self, input_names: Collection[str], spellings: Mapping[str, Mapping[str, str]]
    ) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._spellings = spellings
        self._prefix = "v"
        while any(name.startswith(self._prefix) for name in input_names):
            self._prefix += "_"

    def add_constant(self, value: ArrayLike) -> str:
        array = np.asarray(value)
        array = array.astype(object) if array.dtype.kind == "U" else array
        self.constants.append(numpy_helper.from_array(array, self._make_name()))
        return self.constants[-1].name

    def add_node(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or self._make_name()
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def add_expression(self, expression: Expression, variables: Mapping[str, str]) -> str:
        match expression:
            case str():
                return variables[expression]
            case CategoryLookup():
                return self._add_lookup(expression, variables[expression.column])
            case Call(function, arguments):
                operands = [self.add_expression(argument, variables) for argument in arguments]
                return self._add_call(function, *operands)
            case _:
                return self.add_constant(float(expression))

    def add_network(self, graph: ExpressionGraph, variables: Mapping[str, str]) -> str:
        """Add the encoding and the layers. A constant model has no input, and returns one row."""
        if not graph.inputs:
            return self.add_constant(graph.output.biases[None])
        axis = self.add_constant([1])
        features = [self.add_expression(feature, variables) for feature in graph.inputs.values()]
        columns = [self.add_node("Unsqueeze", feature, axis) for feature in features]
        inputs = values = self.add_node("Concat", *columns, axis=1)
        for layer in graph.hidden:
            z = self._add_affine(values, layer.weights, layer.biases)
            values = self.add_expression(ACTIVATION_EXPRESSIONS[graph.activation], {"z": z})
        if graph.hidden and graph.output.source_nodes != graph.hidden[-1].names:  # direct path
            values = self.add_node("Concat", inputs, values, axis=1)
        return self._add_affine(values, graph.output.weights, graph.output.biases)

    def add_output(self, name: str, value: Expression, scores: str, dtype: int) -> ValueInfoProto:
        """Add an output that is a function of the single score y1, and return its declaration."""
        result = self.add_node("Cast", self.add_expression(value, {"y1": scores}), to=dtype)
        self.add_node("Reshape", result, self.add_constant([-1]), output=name)
        return helper.make_tensor_value_info(name, dtype, ["rows"])

    def add_decision(self, graph: ExpressionGraph, logits: str) -> list[ValueInfoProto]:
        """Add the class of least expected cost and the probabilities; return their declarations."""
        if len(graph.output.names) == 1:
            logits = self.add_node("Mul", logits, self.add_constant([0.0, 1.0]))
        probabilities = self.add_node("Softmax", logits, axis=1, output="probabilities")
        weighted = self.add_node("Mul", probabilities, self.add_constant(graph.costs))
        class_indices = self.add_node("ArgMax", weighted, axis=1, keepdims=0)
        labels = self.add_constant(np.array(graph.classes))
        label_type = self.constants[-1].data_type
        prediction = self.add_node("Gather", labels, class_indices, output="prediction")
        return [
            helper.make_tensor_value_info(prediction, label_type, ["rows"]),
            helper.make_tensor_value_info(
                probabilities,
                TensorProto.DOUBLE,
                ["rows", len(graph.classes)],
                f"Of the classes {graph.classes}.",
            ),
        ]

    def _make_name(self) -> str:
        return f"{self._prefix}{len(self.nodes) + len(self.constants)}"

    def _add_affine(self, values: str, weights: np.ndarray, biases: np.ndarray) -> str:
        return self.add_node("Gemm", values, self.add_constant(weights), self.add_constant(biases))

    def _add_lookup(self, lookup: CategoryLookup, column: str) -> str:
        """Map text to an index and gather, since LabelEncoder's own floats have 32 bits."""
        values = {
            text: lookup.table[category]
            for text, category in self._spellings[lookup.column].items()
            if category in lookup.table
        }
        indices = self.add_node(
            "LabelEncoder",
            column,
            domain="ai.onnx.ml",
            keys_strings=list(values),
            values_int64s=list(range(1, len(values) + 1)),
            default_int64=0,
        )
        return self.add_node("Gather", self.add_constant([0.0, *values.values()]), indices)

    def _add_call(self, function: str, x: str, *others: str) -> str:
        match function:
            case "gap":
                return self.add_node("Cast", self.add_node("IsNaN", x), to=TensorProto.DOUBLE)
            case "step":
                is_greater = self.add_node("Greater", x, *others)
                return self.add_node("Cast", is_greater, to=TensorProto.DOUBLE)
            case "fill":
                return self.add_node("Where", self.add_node("IsNaN", x), *others, x)
            case "asinh":  # runtimes implement Asinh only for float32
                root = make_call("sqrt", make_call("+", make_call("*", "x", "x"), 1.0))
                magnitude = make_call("log", make_call("+", make_call("abs", "x"), root))
                signed = make_call("*", make_call("sign", "x"), magnitude)
                return self.add_expression(signed, {"x": x})
            case _:
                return self.add_node(_OPERATORS.get(function, function.title()), x, *others)
