"""A selector's ranking, shared by the terminal, the HTML report and `--json`."""

from typing import NamedTuple

import numpy as np

from secateur.feature_selection.selector import SaliencySelector

LOSS_NAMES = {"classification": "log loss", "regression": "mean squared error"}


class RankedFeature(NamedTuple):
    """A column, with the losses after its removal. They are None if it was never an input."""

    rank: int
    column: str
    kept: bool
    saliency: float | None = None
    train_loss: float | None = None
    validation_loss: float | None = None


def get_ranking(selector: SaliencySelector) -> list[RankedFeature]:
    """Return every column, from the most to the least important."""
    default_names = [f"x{index}" for index in range(len(selector.ranking_))]
    names = getattr(selector, "feature_names_in_", default_names)
    sizes = selector.path_["n_features"].to_numpy()
    losses = selector.path_[["train_loss", "validation_loss"]].to_numpy().tolist()
    ranking = []
    for rank, index in enumerate(np.argsort(selector.ranking_), start=1):
        feature = RankedFeature(rank, names[index], kept=rank <= selector.n_features_)
        if rank <= sizes[0]:
            train_loss, validation_loss = losses[np.argmax(sizes < rank)]
            feature = feature._replace(
                saliency=float(selector.saliencies_[index]),
                train_loss=train_loss,
                validation_loss=validation_loss,
            )
        ranking.append(feature)
    return ranking


def format_ranking_table(selector: SaliencySelector) -> tuple[list[str], list[list[str]]]:
    """Return the header and a row for each column."""
    rows = [
        [
            feature.column,
            f"{feature.rank:,}",
            "yes" if feature.kept else "",
            _format_number(feature.saliency, digits=2),
            _format_number(feature.train_loss, digits=4),
            _format_number(feature.validation_loss, digits=4),
        ]
        for feature in get_ranking(selector)
    ]
    return ["Column", "Rank", "Kept", "Saliency", "Training loss", "Validation loss"], rows


def format_ranking_note(selector: SaliencySelector) -> str:
    """Return how the number of columns was chosen, and what the table's values mean."""
    subject = "As requested, the selector" if selector.n_features_to_select else "Validation"
    first_step = selector.path_.iloc[0]
    note = (
        f"{subject} kept {selector.n_features_:,} of {selector.n_features_in_:,} columns. "
        "Columns were removed from the last rank to the first. Each row gives the "
        f"{LOSS_NAMES[selector.task_]} after its removal; with all columns, the validation loss "
        f"is {_format_number(first_step['validation_loss'], digits=4)}."
    )
    if first_step["n_features"] < selector.n_features_in_:
        note += " A column without values is constant or an identifier."
    return note


def _format_number(value: float | None, digits: int) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= value < 1e12 else f"{value:#.{digits}g}"
