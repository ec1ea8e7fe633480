"""The report's section on feature selection."""

from secateur.feature_selection.selector import SaliencySelector
from secateur.report.charts.selection import (
    MAX_RANKED_COLUMNS,
    build_ranking_chart,
    build_selection_path_chart,
)
from secateur.report.pages.html import Block, Caption, ChartGrid, Heading, Paragraph, TableBlock
from secateur.report.selection_table import format_ranking_note, format_ranking_table


def build_selection_blocks(selector: SaliencySelector) -> list[Block]:
    """Return the two charts and the full ranking, to precede the model's blocks."""
    header, rows = format_ranking_table(selector)
    return [
        Heading("Selection"),
        ChartGrid([[build_selection_path_chart(selector)]]),
        Caption(
            "The loss of a wide, unpruned network as its columns are removed, from right to left. "
            "Each fold ranked the columns without its validation rows."
        ),
        ChartGrid([[build_ranking_chart(selector)]]),
        Caption(
            f"Up to {MAX_RANKED_COLUMNS} columns by rank; selected ones are blue. A column's "
            "saliency is measured when it is removed, so it is what the column adds to those above."
        ),
        Paragraph(format_ranking_note(selector)),
        TableBlock(header, rows, f"All {len(rows):,} columns", id="ranking"),
        Heading("The model on the selected columns"),
    ]
