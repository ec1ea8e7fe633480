"""A scorecard's table of points, and the meaning of its score."""

import numpy as np

from secateur.mlp.estimator import PrunedMLP
from secateur.mlp.scorecard import ScorecardClassifier
from secateur.report.charts.scorecard import build_score_chart, sort_by_point_range
from secateur.report.charts.terms import TermPlotter
from secateur.report.pages.html import BarCell, Block, ChartGrid, Heading, Paragraph, TableBlock
from secateur.utils.formatting import quote_value


def get_event_index(model: PrunedMLP) -> int | None:
    """Return the index of a scorecard's event class, or None for another model."""
    if isinstance(model, ScorecardClassifier):
        return model.classes_.tolist().index(model.event_class_)
    return None


def build_scorecard_blocks(model: ScorecardClassifier, plotter: TermPlotter) -> list[Block]:
    """Return the points of every bin, and the probability that each score stands for."""
    table, event = sort_by_point_range(model.table_), quote_value(model.event_class_)
    lowest = table.groupby("feature")["points"].transform("min")
    table = table.assign(
        is_first=~table["feature"].duplicated(),
        bar=(table["points"] - lowest) / ((table["points"] - lowest).max() or 1),
    )
    rows = [
        [
            row["feature"] if row["is_first"] else "",
            row["bin"],
            f"{row['count']:,.0f}",
            "" if np.isnan(row["event_rate"]) else f"{row['event_rate']:.1%}",
            BarCell(str(row["points"]), row["bar"]),
        ]
        for row in table.to_dict("records")
    ]
    predictor = plotter.predictor
    assert predictor.points_scale is not None
    outputs = predictor.compute_outputs(plotter.table, plotter.n_rows)
    event_index = get_event_index(model)
    assert event_index is not None
    probabilities = predictor.compute_probabilities(outputs)[:, event_index]
    scores = predictor.points_scale.compute_points(outputs)
    return [
        Heading("Scorecard"),
        Paragraph(
            f"A row's score is the sum of its points, one bin per column. At {model.base_points:g} "
            f"points the odds against {event} are {model.base_odds:g} to 1, and every "
            f"{model.points_to_double_odds:g} more points double them. The event rate is the "
            f"percentage of {event} among the bin's training rows. A bar shows the points above "
            "the column's lowest bin."
        ),
        TableBlock(
            ["Column", "Bin", "Rows", "Event rate", "Points"], rows, id="points", n_text_columns=2
        ),
        ChartGrid([[build_score_chart(scores, probabilities, str(model.event_class_))]]),
    ]
