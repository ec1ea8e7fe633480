"""A selector's loss by number of columns, and its ranking."""

from secateur.feature_selection.selector import SaliencySelector
from secateur.report.charts.bars import build_bar_chart
from secateur.report.drawing.axes import make_linear_axis, make_log_axis, pad_range
from secateur.report.drawing.chart import Band, Chart, Line, Mark, Points
from secateur.report.drawing.colors import BLACK, BLUE, GRAY, ORANGE
from secateur.report.selection_table import LOSS_NAMES, get_ranking

MAX_RANKED_COLUMNS = 40
MAX_LINEAR_AXIS_COLUMNS = 30


def build_selection_path_chart(selector: SaliencySelector) -> Chart:
    """Return the training and validation losses against the number of columns."""
    path = selector.path_
    sizes, train_loss, validation_loss, standard_error = (
        path[name].to_numpy()
        for name in ("n_features", "train_loss", "validation_loss", "standard_error")
    )
    low, high = validation_loss - standard_error, validation_loss + standard_error
    if sizes.max() > MAX_LINEAR_AXIS_COLUMNS:
        x_axis = make_log_axis(-0.1, 1.1 * sizes.max(), "Remaining columns (log scale)")
    else:
        x_axis = make_linear_axis(*pad_range(sizes), "Remaining columns", min_step=1)
    y_label = LOSS_NAMES[selector.task_].capitalize()
    y_axis = make_linear_axis(*pad_range([train_loss, low, high]), y_label)
    marks: list[Mark] = [
        Band(sizes, low, high, ORANGE),
        Line(sizes, train_loss, BLUE),
        Line(sizes, validation_loss, ORANGE),
        Points(sizes, validation_loss, ORANGE, diameter=5),
        Line([selector.n_features_] * 2, [y_axis.start, y_axis.end], BLACK, width=1, dashed=True),
    ]
    legend = {
        "Training": BLUE,
        "Validation, ± one standard error": ORANGE,
        f"Selected: {selector.n_features_}": BLACK,
    }
    return Chart(x_axis, y_axis, marks, legend=legend, width=470, height=250)


def build_ranking_chart(selector: SaliencySelector) -> Chart:
    """Return the saliencies of the highest-ranked columns, with the selected ones in blue."""
    ranking = get_ranking(selector)[:MAX_RANKED_COLUMNS]
    return build_bar_chart(
        [feature.column for feature in ranking],
        [feature.saliency or 0 for feature in ranking],
        f"Saliency: estimated increase in {LOSS_NAMES[selector.task_]}",
        [BLUE if feature.kept else GRAY for feature in ranking],
    )
