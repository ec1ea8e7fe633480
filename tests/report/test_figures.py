import io
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.metrics import confusion_matrix, roc_auc_score

from secateur import InputError, PrunedMLPRegressor, ScorecardClassifier
from secateur.report import figures
from secateur.report.charts.network import DIRECT_EDGE_COLOR, HIDDEN_EDGE_COLOR
from secateur.report.drawing.colors import ORANGE, compute_diverging_colors
from tests.model_fixtures import (
    MATHS,
    MODELS,
    SCRIPT,
    SPECIAL_CHARACTERS,
    get_fitted_model,
    make_estimator,
    make_random_model,
    make_table,
    make_target,
)

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")


@pytest.fixture
def ax():
    return Figure(figsize=(10, 6)).add_subplot()


@pytest.fixture(scope="module")
def interaction_model():
    """A model with the terms a × b and c × d × group, and its training rows."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-1, 1, (1500, 5)), columns=list("abcde"))
    X["group"] = rng.choice(["North", "South"], len(X))
    X.loc[:99, "e"] = np.nan
    X.loc[100:199, "e"] = 999_999
    y = 2 * (X.a + X.b).abs() + 3 * (X.c - X.d + (X.group == "North") - 0.5).clip(0)
    y += X.e.clip(-1, 1).fillna(-2)
    model = PrunedMLPRegressor(max_interaction_order=3, alpha=0.1, cv=2, loss="squared_error")
    return model.fit(X, y), X


def predict_held_out(task):
    X = make_table(300, seed=3)
    return get_fitted_model(task), make_target(X, task), get_fitted_model(task).predict_proba(X)


def get_tick_labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def evaluate_term(model, X, term, **values):
    """Return a term's contribution with some columns set, through the public API."""
    rows = X.iloc[[0] * len(next(iter(values.values())))].assign(**values)
    return model.evaluate_terms(rows).iloc[:, model.term_features_.index(term)].to_numpy()


def test_curve_is_the_term_with_special_code_and_missing_value_apart(interaction_model, ax):
    model, X = interaction_model
    curve, special_points, *_ = figures.plot_term(model, X, "e", ax).lines
    x, y = curve.get_data()
    assert -1 <= x[0] < -0.95
    assert 0.95 < x[-1] <= 1
    assert_allclose(y, evaluate_term(model, X, ("e",), e=x))
    assert get_tick_labels(ax.xaxis)[-2:] == ["999999", "missing"]
    expected = evaluate_term(model, X, ("e",), e=[999_999, np.nan])
    assert_allclose(special_points.get_ydata(), expected)


def test_category_bars_are_the_term_and_keep_their_spelling(interaction_model, ax):
    model, X = interaction_model
    bars = figures.plot_term(model, X, ("group",), ax).collections[0].get_paths()
    labels = get_tick_labels(ax.yaxis)
    assert labels == ["North", "South"]
    expected = evaluate_term(model, X, ("group",), group=labels)
    assert_allclose([bar.vertices[1, 0] for bar in bars], expected)


def test_heat_maps_show_the_term_at_each_cell(interaction_model, ax):
    model, X = interaction_model
    term = ("c", "d", "group")
    panels = figures.plot_term(model, X, term[::-1], ax).child_axes
    assert len(panels) == 2
    for panel in panels:
        category = panel.texts[0].get_text().removeprefix("group = ")
        cells = panel.collections[0]
        x, y = np.transpose([path.vertices[:4].mean(axis=0) for path in cells.get_paths()])
        values = {panel.get_xlabel(): x, panel.get_ylabel(): y, "group": category}
        _, limit = panel.child_axes[0].get_ylim()  # of the color bar
        colors = compute_diverging_colors(evaluate_term(model, X, term, **values) / limit)
        expected = to_rgba_array(colors)
        assert np.ptp(expected[:, 0]) > 0.3
        assert_allclose(cells.get_facecolors(), expected, atol=0.08)  # cells use their median row


def test_term_chart_adds_interactions_where_columns_are_correlated(ax):
    model, X = make_random_model("number"), make_table(1000)
    encoder, network = model.predictor_.encoder, model.predictor_.network
    is_read = np.isin(encoder.feature_indices, [0, 3])  # SCRIPT and SPECIAL_CHARACTERS
    coefs = [network.coefs[0] * is_read[:, None] * 3, network.coefs[1]]
    linear_coef = np.full((len(is_read), 1), 0.01)
    network = replace(network, coefs=coefs, linear_coef=linear_coef)
    model.predictor_ = replace(model.predictor_, network=network)
    X[SCRIPT] = np.where(X[SPECIAL_CHARACTERS].isin(["plain", "$a$"]), 3, -3)

    points = figures.plot_term(model, X, SPECIAL_CHARACTERS, ax).lines[0]
    actual = dict(zip(get_tick_labels(ax.yaxis), points.get_xdata(), strict=True))
    terms = model.predictor_.evaluate_terms(*model.convert_columns(X))[..., 0]
    totals = terms[:, [3 in term for term in model.predictor_.term_features]].sum(axis=1)
    assert_allclose(actual["plain"], totals[X[SPECIAL_CHARACTERS] == "plain"].mean())


def test_terms_are_ranked_by_mean_absolute_contribution(interaction_model, ax):
    model, X = interaction_model
    terms = model.evaluate_terms(X).set_axis(map(" × ".join, model.term_features_), axis=1)
    expected = (terms - terms.mean()).abs().mean().sort_values(ascending=False)
    bars = figures.plot_term_importance(model, X, ax).collections[0].get_paths()
    assert get_tick_labels(ax.yaxis) == expected.index.tolist()
    assert_allclose([bar.vertices[1, 0] for bar in bars], expected)

    figure = figures.plot_terms(model, X, max_terms=2)
    plt.close(figure)
    assert [subfigure.get_suptitle() for subfigure in figure.subfigs] == [*expected.index[:2]]


@pytest.mark.parametrize("name", MODELS)
def test_network_has_one_edge_per_connected_column_and_unit(name, ax):
    model = MODELS[name]()
    assert figures.plot_network(model, ax) is ax
    network, columns = model.predictor_.network, model.predictor_.encoder.feature_indices

    def count_column_edges(coef):
        return len({(columns[source], target) for source, target in np.argwhere(coef)})

    colors = [to_hex(line.get_color()) for line in ax.lines]
    n_hidden = count_column_edges(network.coefs[0]) + sum(map(np.count_nonzero, network.coefs[1:]))
    assert colors.count(HIDDEN_EDGE_COLOR) == n_hidden
    if network.linear_coef is not None and network.linear_coef.any():
        n_direct = count_column_edges(network.linear_coef)
        assert colors.count(DIRECT_EDGE_COLOR) == n_direct + 1  # with the legend's
    assert set(model.used_features_) <= {text.get_text() for text in ax.texts}
    ax.figure.savefig(io.BytesIO(), dpi=20)


def test_network_curve_falls_when_the_prediction_falls(ax):
    X = pd.DataFrame({"tenure": np.linspace(0, 10, 200)})
    model = make_estimator("number").fit(X, -X["tenure"].clip(upper=3))
    lines = figures.plot_network(model, ax).lines
    curve = max(lines, key=lambda line: len(line.get_xdata()))
    (_, first_height), *_, (_, last_height) = ax.transData.transform(curve.get_xydata())
    assert first_height > last_height


def test_very_wide_network_is_truncated(ax):
    X = np.random.default_rng(0).normal(size=(40, 70))
    estimator = make_estimator("number", hidden_layer_sizes=(1,), max_interaction_order=None)
    figures.plot_network(estimator.fit(X, X[:, 0]).at(10_000), ax)
    assert any("The 60 most important of" in text.get_text() for text in ax.texts)


@pytest.mark.parametrize("shape", [("number", (3, 2), "tanh"), ("two", (), "relu")])
def test_effect_is_mean_prediction_with_the_column_set(shape, ax):
    model, X = make_random_model(*shape), make_table(100)
    predict = model.predict if shape[0] == "number" else lambda X: model.predict_proba(X)[:, 1]
    curve, missing_point, *_ = figures.plot_effect(model, X, SCRIPT, ax).lines
    for x, mean in curve.get_xydata()[::20]:
        assert_allclose(mean, predict(X.assign(**{SCRIPT: x})).mean())
    assert_allclose(missing_point.get_ydata(), predict(X.assign(**{SCRIPT: np.nan})).mean())

    ax.clear()
    points = figures.plot_effect(model, X, SPECIAL_CHARACTERS, ax).lines[0]
    means = dict(zip(get_tick_labels(ax.yaxis), points.get_xdata(), strict=True))
    assert_allclose(means["plain"], predict(X.assign(**{SPECIAL_CHARACTERS: "plain"})).mean())
    assert_allclose(means["(missing)"], predict(X.assign(**{SPECIAL_CHARACTERS: None})).mean())


def test_weekly_cycle_peaks_on_the_right_day(ax):
    X = pd.DataFrame({"day": pd.date_range("2023-01-01", periods=400)})
    model = make_estimator("number").fit(X, np.cos((X["day"].dt.day_of_week - 4) * 2 * np.pi / 7))
    days, means = figures.plot_effect(model, X, "day", ax, cycle="week").lines[0].get_data()
    labels = dict(zip(ax.get_xticks(), get_tick_labels(ax.xaxis), strict=True))
    assert labels[days[means.argmax()]] == "Fri"


def test_missing_indicators_have_their_own_bars(ax):
    X = make_table()
    model = make_estimator("number").fit(X, 5 * X[MATHS].isna() + X[SCRIPT].fillna(0))
    bars = figures.plot_importance(model, ax).collections[0]
    labels = get_tick_labels(ax.yaxis)
    percentages = [path.vertices[1, 0] for path in bars.get_paths()]
    index = labels.index(f"{MATHS} is missing")
    assert percentages[index] > 50 > percentages[labels.index(SCRIPT)]
    assert to_hex(bars.get_facecolors()[index]) == ORANGE
    assert_allclose(sum(percentages), 100)


def test_scorecard_chart_has_the_points_of_every_bin(ax):
    X = make_table()
    model = ScorecardClassifier(10, alpha=0.1, cv=2).fit(X, make_target(X, "two"))
    bars = figures.plot_scorecard(model, ax).collections[0].get_paths()
    assert sorted(bar.vertices[1, 0] for bar in bars) == sorted(model.table_["points"])


@pytest.mark.parametrize("after_cuts", [False, True])
def test_path_marks_the_chosen_size(after_cuts, ax):
    model = get_fitted_model("two").at(15)
    training, _, chosen = figures.plot_path(model, ax, after_cuts=after_cuts).lines
    assert chosen.get_xdata()[0] == model.n_weights_
    losses = training.get_ydata()[1::2] if after_cuts else training.get_ydata()
    assert_allclose(losses, model.path_["train_loss"])


def test_area_under_roc_curve_is_the_auc(ax):
    model, y, probabilities = predict_held_out("two")
    x, height = figures.plot_roc(model, y, probabilities.round(2), ax).lines[0].get_data()
    expected = roc_auc_score(y, probabilities[:, 1].round(2))
    assert_allclose(np.trapezoid(height, x), expected, atol=1e-3)


def test_cost_at_decision_threshold_matches_predictions(ax):
    model, y, probabilities = predict_held_out("two")
    curve, threshold = figures.plot_cost(model, y, probabilities, ax).lines
    is_error = model.predict(make_table(300, seed=3)) != y
    expected = np.mean(np.where(y == SPECIAL_CHARACTERS, 3, 1) * is_error)
    assert_allclose(np.interp(threshold.get_xdata()[0], *curve.get_data()), expected)


def test_calibrated_probabilities_lie_on_the_diagonal(ax):
    model = get_fitted_model("two")
    p, uniform = np.random.default_rng(0).random((2, 20_000))
    y = model.classes_[(uniform < p).astype(int)]
    x, frequency = figures.plot_calibration(model, y, np.c_[1 - p, p], ax).lines[-1].get_data()
    assert len(x) == 10
    assert_allclose(frequency, x, atol=0.03)


def test_confusion_matrix_shows_counts(ax):
    model, y, probabilities = predict_held_out("several")
    expected = confusion_matrix(y, model.predict(make_table(300, seed=3)))
    texts = figures.plot_confusion(model, y, probabilities, ax).texts
    assert [int(text.get_text()) for text in texts] == expected[expected > 0].tolist()


def test_residuals_are_sampled_but_keep_the_extremes(ax):
    predicted = np.arange(50_000.0)
    y = predicted + 9 * (predicted == 12_345)
    points = figures.plot_residuals(y, predicted, ax).lines[0].get_xydata()
    assert len(points) < 4000
    assert [12_345, 9] in points.tolist()


def test_invalid_arguments_raise(ax):
    model, y, p = predict_held_out("several")
    X = make_table()
    for plot, message in [
        (lambda: figures.plot_cost(model, y, p, ax), "two classes"),
        (lambda: figures.plot_roc(model, y, p[:, 0], ax), "predict_proba"),
        (lambda: figures.plot_roc(model, y + 1, p, ax), "not in classes_"),
        (lambda: figures.plot_roc(get_fitted_model("number"), y, p, ax), "must be a classifier"),
        (lambda: figures.plot_effect(model, X, "idle", ax), "does not read"),
        (lambda: figures.plot_effect(model, X, SCRIPT, ax, cycle="week"), "`cycle` must be"),
        (lambda: figures.plot_term(model, X, (SCRIPT, SCRIPT), ax), "`term` must be"),
        (lambda: figures.plot_terms(model.at(3), X), "constant model"),
        (lambda: figures.plot_scorecard(model, ax), "must be a ScorecardClassifier"),
        (lambda: figures.plot_residuals(y, y[1:], ax), "same length"),
    ]:
        with pytest.raises(InputError, match=message):
            plot()
