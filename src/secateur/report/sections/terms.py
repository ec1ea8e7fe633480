"""What the model computes: its terms or its points, its network and its equations."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from secateur.mlp.estimator import PrunedMLP
from secateur.mlp.scorecard import ScorecardClassifier
from secateur.report.charts.network import build_network_chart
from secateur.report.charts.terms import Term, TermPlotter
from secateur.report.drawing.chart import group_by_title
from secateur.report.pages.html import (
    BarCell,
    Block,
    Caption,
    ChartGrid,
    Heading,
    Listing,
    Paragraph,
    Section,
    TableBlock,
)
from secateur.report.sections.scorecard import build_scorecard_blocks
from secateur.report.text import choose_decimals, format_value
from secateur.report.written_model import format_equations
from secateur.utils.formatting import format_count, format_list, quote_value

N_VISIBLE_CHARTS = 9
MAX_PLOTTED_TERMS = 120


def build_term_blocks(model: PrunedMLP, plotter: TermPlotter) -> list[Block]:
    """Return the most important terms, and a collapsed section with all the others."""
    if not plotter.terms:
        return []
    if isinstance(model, ScorecardClassifier):
        return [*build_scorecard_blocks(model, plotter), *_describe_constraints(model)]
    terms = plotter.terms
    total = sum(term.importance for term in terms) or 1
    groups_by_term = []
    for index, charts in enumerate(plotter.build_charts(terms[:MAX_PLOTTED_TERMS])):
        note = f"#{index + 1} · {terms[index].importance / total:.0%}"
        charts = [replace(chart, note=note) for chart in charts]
        groups_by_term.append(group_by_title(charts))
    # A group of panels takes a whole row of three charts.
    slots = [sum(1 if len(group) == 1 else 3 for group in groups) for groups in groups_by_term]
    n_visible = int(np.searchsorted(np.cumsum(slots), N_VISIBLE_CHARTS, "right"))
    blocks: list[Block] = [
        Heading("Terms" if plotter.is_exact else "Effects"),
        Paragraph(_describe_terms(plotter)),
        *_describe_constraints(model),
        ChartGrid(list(chain(*groups_by_term[:n_visible])), id="terms"),
        Caption(_describe_charts(plotter)),
    ]
    if hidden_terms := terms[n_visible:]:
        fraction = sum(term.importance for term in hidden_terms) / total
        summary = f"{len(hidden_terms):,} more, with {fraction:.0%} of the importance"
        if len(terms) > MAX_PLOTTED_TERMS:
            summary += f"; the first {MAX_PLOTTED_TERMS - n_visible} are plotted"
        grid = ChartGrid(list(chain(*groups_by_term[n_visible:])))
        blocks.append(Section("Other terms", summary, [grid]))
    return [*blocks, _build_importance_section(plotter, terms)]


def _describe_terms(plotter: TermPlotter) -> str:
    predictor = plotter.predictor
    if not plotter.is_exact:
        return (
            "Some hidden units read more than three columns, so the model is not a sum of terms "
            "that can be plotted. Each chart shows a column's partial dependence: its mean effect "
            "when the other columns keep their values."
        )
    if predictor.classes is None:
        score = "The log of the prediction" if predictor.link == "log" else "The prediction"
    elif len(predictor.classes) == 2:
        score = f"The log-odds of {quote_value(predictor.classes[1])}"
    else:
        score = "Each class's logit"
    intercept = np.ravel(predictor.intercept)
    base = format_value(intercept[0], "number", 4) if len(intercept) == 1 else "an intercept"
    orders = [len(term.column_indices) for term in plotter.terms]
    parts = format_count(orders.count(1), "single-column term")
    if n_interactions := len(orders) - orders.count(1):
        parts += f" and {format_count(n_interactions, 'interaction')}"
    description = f"{score} is exactly {base.replace('-', '−')} plus {parts}."
    if predictor.link == "log":
        description += " A contribution of +0.1 multiplies the prediction by 1.11."
    elif predictor.classes is not None and len(predictor.classes) == 2:
        description += " A contribution of +0.7 doubles the odds."
    return description


def _describe_charts(plotter: TermPlotter) -> str:
    sentences = [
        "Ranked by importance, with each one's percentage of the total. Curves and bars share one "
        "scale, which is extended where an effect exceeds it. Gray bars and the percentages under "
        "“rows” show where the data is. A long tail of 1% is left out."
    ]
    if any(len(term.column_indices) > 1 for term in plotter.terms):
        sentences.append(
            "A heat map shows what an interaction adds to its columns' own terms, with dots where "
            "there are rows. Where a column's own term alone would mislead, black marks add "
            "the mean of its interactions over the rows with that value."
        )
    return " ".join(sentences)


def _describe_constraints(model: PrunedMLP) -> list[Block]:
    constraints, classes = model.monotonic_cst, model.predictor_.classes
    if constraints is None:
        return []
    names = [column.name for column in model.predictor_.encoder.columns]
    signs = dict(
        constraints if hasattr(constraints, "keys") else zip(names, constraints, strict=True)
    )
    subject = "prediction" if classes is None else f"probability of {quote_value(classes[1])}"
    blocks: list[Block] = []
    for sign, direction in ((1, "decrease"), (-1, "increase")):
        if columns := [name for name, value in signs.items() if value == sign]:
            listed = format_list(columns, len(columns))
            text = f"Monotonic constraint: the {subject} cannot {direction} with {listed}."
            blocks.append(Paragraph(text))
    return blocks


def _build_importance_section(plotter: TermPlotter, terms: Sequence[Term]) -> Section:
    largest = terms[0].importance or 1
    decimals = choose_decimals(largest)
    rows = [
        [term.name, BarCell(f"{term.importance:,.{decimals}f}", term.importance / largest)]
        for term in terms
    ]
    caption = Caption(
        "A term's importance is the mean absolute deviation of its contribution, over "
        f"{plotter.n_rows:,} rows."
    )
    table = TableBlock(["Term", "Importance"], rows, id="importance")
    return Section("Importance", "every term's mean absolute contribution", [table, caption])


def build_network_blocks(model: PrunedMLP, plotter: TermPlotter) -> list[Block]:
    """Return the diagram of the network, unless the model is a constant or a scorecard."""
    if not plotter.terms or isinstance(model, ScorecardClassifier):
        return []
    network = plotter.predictor.network
    n_units = sum(network.widths[1:-1])
    caption = Caption(
        "An edge from a column stands for all weights from its encoded features (hinges, one-hot "
        "categories, missing indicators) to one unit. Its thickness is the standard deviation of "
        "what it adds to that unit. The equations give every weight."
    )
    summary = f"{format_count(n_units, 'hidden unit')}, {format_count(network.n_weights, 'weight')}"
    return [Section("Network", summary, [ChartGrid([[build_network_chart(plotter)]]), caption])]


def build_equation_blocks(plotter: TermPlotter) -> list[Block]:
    """Return the written-out model."""
    equations, tables = format_equations(plotter.predictor, plotter.table, plotter.n_rows)
    blocks: list[Block] = [
        Paragraph("This is the whole model. To score a row, evaluate it from top to bottom."),
        Listing(equations, id="model"),
    ]
    if tables:
        blocks.append(Listing(tables, id="codes", summary="Category lookup tables"))
    return [Section("Equations", "enough to score a row with a calculator", blocks)]
