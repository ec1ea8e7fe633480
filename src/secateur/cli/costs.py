"""The `--cost CLASS=N` option."""

import math
from collections.abc import Hashable, Iterable, Sequence

from secateur.utils.errors import InputError
from secateur.utils.formatting import format_list, quote_value


def parse_costs(options: Sequence[str], classes: Iterable[Hashable]) -> dict[Hashable, float]:
    """Return the misclassification cost of each class that `options` name."""
    classes = list(classes)
    costs = {}
    for option in options:
        name, _, number = option.rpartition("=")  # a class such as <=50K contains "=" too
        try:
            cost = float(number)
        except ValueError:
            cost = math.nan
        if not name or not 0 < cost < math.inf:
            raise InputError(
                f"--cost must be CLASS=N with N > 0, such as bad=5, got {quote_value(option)}."
            )
        costs[resolve_class(name, classes, "--cost")] = cost
    return costs


def resolve_class(name: str, classes: Sequence[Hashable], flag: str) -> Hashable:
    """Return the class spelled `name`. Letter case matters only if it distinguishes classes."""
    for normalize in (str, str.casefold):
        matches = [label for label in classes if normalize(str(label)) == normalize(name.strip())]
        if len(matches) == 1:
            return matches[0]
    raise InputError(
        f"{flag} names {quote_value(name)}, which is not a class: "
        f"use one of {format_list(list(classes))}."
    )
