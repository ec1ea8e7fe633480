"""The `--reasons` and `--reasons-for` options of `predict` and `export`."""

from collections.abc import Hashable

from secateur.cli.costs import resolve_class
from secateur.utils.errors import InputError
lazy from secateur.mlp.predictor import Predictor

DEFAULT_ADVERSE_REASONS = 4  # customary in a decline letter


def resolve_reasons(
    predictor: Predictor, n_reasons: int | None, class_name: str | None
) -> tuple[int | None, Hashable]:
    """Return the number of reasons, or None for no reasons, and the class that they are for."""
    if class_name is None:
        return n_reasons, None
    if predictor.classes is None:
        raise InputError("--reasons-for requires a classifier: use --reasons for a regressor.")
    label = resolve_class(class_name, predictor.classes.tolist(), "--reasons-for")
    return n_reasons or DEFAULT_ADVERSE_REASONS, label
