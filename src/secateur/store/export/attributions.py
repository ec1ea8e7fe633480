"""Feature attributions as expressions: the computation of `Explainer`, for C and SQL.

The pre-activation of the unit h1 is the variable z_h1, and the attribution of c1 is a_c1.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np

from secateur.inspection.explainer import MIN_SECANT_STEP, Explainer, compute_secants
from secateur.mlp.predictor import Predictor
from secateur.nn.activations import ACTIVATIONS
from secateur.store.export.expressions import (
    Expression,
    ExpressionGraph,
    make_call,
    standardize_expression,
)
from secateur.utils.errors import InputError
from secateur.utils.validation import check_integer

# A column that equals the baseline gets an attribution of rounding error, and is not a reason.
MIN_ATTRIBUTION = 1e-12
# secant(Δh, Δz, derivative at the baseline)
C_SECANT_TEMPLATE = f"(fabs({{1}}) > {MIN_SECANT_STEP} ? ({{0}}) / ({{1}}) : {{2}})"
SQL_SECANT_TEMPLATE = (
    f"CASE WHEN abs({{1}}) > {MIN_SECANT_STEP} THEN ({{0}}) / ({{1}}) ELSE {{2}} END"
)


@dataclass(frozen=True)
class ReasonGraph:
    """The backward pass, and how many of its largest attributions to return."""

    steps: list[dict[str, Expression]]  # the last defines the attributions
    n_reasons: int
    adverse_only: bool

    @classmethod
    def from_predictor(
        cls,
        predictor: Predictor,
        graph: ExpressionGraph,
        n_reasons: int,
        label: Hashable,
        adverse_only: bool,
    ) -> Self:
        check_integer("reasons", n_reasons)
        if not graph.columns:
            raise InputError("The model is a constant and has no reasons: omit `reasons`.")
        if len(graph.classes) > 2 and label is None:
            raise InputError(
                f"`label` must name the class that the reasons explain, one of {graph.classes}."
            )
        steps = _build_backward_pass(Explainer.from_predictor(predictor, label=label), graph)
        return cls(steps, min(n_reasons, len(graph.columns)), adverse_only)


def _build_backward_pass(
    explainer: Explainer, graph: ExpressionGraph
) -> list[dict[str, Expression]]:
    encoder, network = explainer.predictor.encoder, explainer.predictor.network
    baseline_inputs = encoder.encode(explainer.reference, 1)
    *baseline_layers, baseline_outputs = network.compute_pre_activations(baseline_inputs)
    [output_weights] = explainer.compute_output_weights(baseline_outputs)

    # For each node, the terms of the score's multiplier with respect to its value.
    terms: dict[str, list[Expression]] = {name: [] for name in graph.inputs}
    for name, weight in zip(
        graph.output.source_nodes, graph.output.weights @ output_weights, strict=True
    ):
        terms[name] = [float(weight)] if weight else []

    steps = []
    for layer, [baseline_z] in reversed(list(zip(graph.hidden, baseline_layers, strict=False))):
        baseline_h = ACTIVATIONS[graph.activation](baseline_z)
        derivatives = compute_secants(graph.activation, baseline_z, baseline_z)
        step: dict[str, Expression] = {}
        for index, unit in enumerate(layer.names):
            secant = make_call(
                "secant",
                standardize_expression(unit, float(baseline_h[index])),
                standardize_expression(f"z_{unit}", float(baseline_z[index])),
                float(derivatives[index]),
            )
            step[f"m_{unit}"] = make_call("*", secant, _add_terms(terms.get(unit, [])))
            for source in np.flatnonzero(layer.weights[:, index]):
                term = make_call("*", float(layer.weights[source, index]), f"m_{unit}")
                terms.setdefault(layer.source_nodes[source], []).append(term)
        steps.append(step)

    variables = dict(zip(explainer.predictor.used_columns, graph.columns, strict=True))
    attributions: dict[str, list[Expression]] = {variable: [] for variable in graph.columns}
    for index, name in enumerate(graph.inputs):
        difference = standardize_expression(name, float(baseline_inputs[0, index]))
        attribution = make_call("*", difference, _add_terms(terms[name]))
        attributions[variables[encoder.feature_indices[index]]].append(attribution)
    return [*steps, {f"a_{column}": _add_terms(parts) for column, parts in attributions.items()}]


def _add_terms(terms: list[Expression]) -> Expression:
    return make_call("+", *terms) if terms else 0.0
