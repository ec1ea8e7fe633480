import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from secateur import RBM
from secateur.report import rbm_figures as figures
from secateur.report.pages.html import write_page
from secateur.report.pages.rbm import build_rbm_blocks
from secateur.report.rbm_scores import score_rbm

WEIGHTS = np.array([[4.0, 0, -4, 0, 0, 4]])


@pytest.fixture
def ax():
    return Figure().subplots()


def make_rbm(weights):
    return RBM.from_parameters(weights, np.zeros(weights.shape[1]), np.zeros(len(weights)))


def get_pixels(ax):
    """Return the image without its border."""
    return np.asarray(ax.images[0].get_array())[1:-1, 1:-1]


def test_gray_filters_share_one_scale(ax):
    figures.plot_filters(make_rbm(np.vstack([WEIGHTS, WEIGHTS / 2])), (2, 3), ax=ax)
    assert_allclose(get_pixels(ax)[:, :3, 0], (WEIGHTS.reshape(2, 3) + 4) / 8)
    assert_allclose(get_pixels(ax)[:, 4:, 0], (WEIGHTS.reshape(2, 3) / 2 + 4) / 8)


def test_positive_is_red_negative_blue_and_zero_black(ax):
    figures.plot_signed_filters(make_rbm(WEIGHTS), (2, 3), ax=ax)
    red, zero, blue = get_pixels(ax)[0]
    assert (red.argmax(), zero.max(), blue.argmax()) == (0, 0, 2)


def test_a_receptive_field_is_the_product_of_the_weights(ax):
    stack = make_rbm(np.vstack([WEIGHTS, np.eye(6)[1]])), make_rbm(np.array([[-1.0, 2]]))
    figures.plot_receptive_fields(stack, (2, 3), ax=ax)
    expected = make_rbm(-WEIGHTS + 2 * np.eye(6)[1])
    other = figures.plot_signed_filters(expected, (2, 3), ax=Figure().subplots())
    assert_array_equal(get_pixels(ax), get_pixels(other))


def test_sample_is_drawn_above_its_reconstruction(ax):
    rbm, row = make_rbm(WEIGHTS), np.array([[1.0, 0, 0, 1, 0, 1]])
    figures.plot_reconstructions(rbm, row, (1, 6), ax=ax)
    assert_allclose(get_pixels(ax)[[0, 2], :, 0], np.vstack([row, rbm.reconstruct(row)]))


def test_the_histogram_counts_every_weight(ax):
    figures.plot_weight_histogram(make_rbm(WEIGHTS), ax=ax)
    assert [bar.get_height() for bar in ax.patches if bar.get_height()] == [1, 3, 2]
    assert "50% exactly zero" in ax.get_xlabel()


def test_curves_are_the_errors_and_names_stay_text(ax):
    X = pd.DataFrame(np.eye(2), columns=[r"$\oops{$", "b"])
    rbm = RBM(2, n_iter=4, random_state=0).fit(X, X_val=X[:1])
    lines = figures.plot_errors(rbm, ax=Figure().subplots()).lines
    assert [list(line.get_ydata()) for line in lines] == [rbm.train_errors_, rbm.validation_errors_]
    figures.plot_weights(rbm, ax=ax).figure.savefig(io.BytesIO())
    assert [label.get_text() for label in ax.get_yticklabels()] == list(X)


def test_rows_that_are_not_square_need_a_shape(ax):
    with pytest.raises(ValueError, match=r"shape=\(height, width\)"):
        figures.plot_samples(make_rbm(WEIGHTS), ax=ax)


def test_heat_map_and_unit_table_have_one_order(ax, tmp_path):
    rbm = make_rbm(np.array([[9.0, 0], [0, 0], [-0.01, 2], [0, 0.02]]))
    rbm.visible_variance_ = np.array([0.01, 0.25])  # unit 0 reads a nearly constant column
    figures.plot_weights(rbm, ax=ax)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["2", "0", "3"]
    blocks = build_rbm_blocks(rbm, score_rbm(rbm, np.eye(2), None), np.eye(2), None)
    (table,) = (block for block in blocks if getattr(block, "id", None) == "units")
    assert table.rows == [(2, "x1 (+2.0)"), (0, "x0 (+9.0)"), (3, "None above 0.05")]
    write_page(tmp_path / "report.html", "RBM", blocks)
    assert "±" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_fraction_in_a_binary_column_of_a_mixed_table_is_scored():
    training = pd.DataFrame({"flag": [0.0, 1.0] * 10, "city": ["Oslo", "Rome"] * 10})
    validation = pd.DataFrame({"flag": [0.5, 1.0], "city": ["Oslo", "Rome"]})
    scores = score_rbm(RBM(2, n_iter=2).fit(training), training, validation)
    assert scores.binarised
    assert -np.inf < scores.log_likelihood.mean < 0
    assert validation["flag"][0] == 0.5
