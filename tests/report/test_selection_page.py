import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal

from secateur import SaliencySelector
from secateur.report.pages.html import TableBlock
from secateur.report.pages.selection import build_selection_blocks
from secateur.report.selection_figures import plot_ranking, plot_selection_path
from secateur.report.selection_table import get_ranking


@pytest.fixture(scope="module")
def selector():
    X = np.random.default_rng(0).normal(size=(400, 60))
    return SaliencySelector(2, cv=2).fit(X, 2 * X[:, 9] + X[:, 4])


def test_ranking_has_losses_of_removal_step(selector):
    steps = selector.path_.explode("removed").dropna()
    expected = {f"x{step.removed}": step.validation_loss for step in steps.itertuples()}
    assert {row.column: row.validation_loss for row in get_ranking(selector)} == expected


def test_figures_plot_path_and_saliencies(selector):
    left, right = Figure().subplots(1, 2)
    curve = plot_selection_path(selector, left).lines[1].get_xydata()
    assert_array_equal(curve, selector.path_[["n_features", "validation_loss"]])
    plot_ranking(selector, right)
    assert [tick.get_text() for tick in right.get_yticklabels()[:2]] == ["x9", "x4"]
    widths = [path.vertices[:, 0].max() for path in right.collections[0].get_paths()]
    assert_array_equal(widths[:2], selector.saliencies_[[9, 4]])


def test_long_ranking_is_collapsed_but_complete(selector):
    (table,) = (
        block for block in build_selection_blocks(selector) if isinstance(block, TableBlock)
    )
    assert (table.summary, len(table.rows)) == ("All 60 columns", 60)
