"""Parameter validation. Each error names the parameter, the requirement and the value received."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Literal, cast

from secateur.utils.errors import InputError

type Boundaries = Literal["left", "right", "both", "neither"]


def check_integer(
    name: str,
    value: object,
    minimum: int = 1,
    maximum: float = math.inf,
    *,
    allow: Collection[str | None] = (),
) -> None:
    """Raise `InputError` unless `value` is an integer in [minimum, maximum], or is in `allow`."""
    if not _is_one_of(value, allow) and not _is_in_range(value, Integral, minimum, maximum, "both"):
        bounds = f">= {minimum}" if maximum == math.inf else f"in [{minimum}, {maximum}]"
        raise _make_error(name, [f"an integer {bounds}", *map(repr, allow)], value)


def check_real(
    name: str,
    value: object,
    minimum: float = 0,
    maximum: float = math.inf,
    *,
    closed: Boundaries = "left",
    allow: Collection[str | None] = (),
) -> None:
    """Raise `InputError` unless `value` is a finite number in the interval, or is in `allow`.

    `closed` says which boundaries belong to the interval.
    """
    if _is_one_of(value, allow) or _is_in_range(value, Real, minimum, maximum, closed):
        return
    includes_minimum = closed in ("left", "both")
    if maximum == math.inf:
        bounds = f"{'>=' if includes_minimum else '>'} {minimum:g}"
    else:
        opening = "[" if includes_minimum else "("
        closing = "]" if closed in ("right", "both") else ")"
        bounds = f"in {opening}{minimum:g}, {maximum:g}{closing}"
    raise _make_error(name, [f"a number {bounds}", *map(repr, allow)], value)


def check_choice(name: str, value: object, choices: Collection[str | None]) -> None:
    """Raise `InputError` unless `value` is one of `choices`."""
    if not _is_one_of(value, choices):
        raise _make_error(name, list(map(repr, choices)), value)


def _is_one_of(value: object, choices: Collection[str | None]) -> bool:
    return isinstance(value, str | None) and value in choices


def _is_in_range(
    value: object, number_type: type, minimum: float, maximum: float, closed: Boundaries
) -> bool:
    # Not scikit-learn's check_scalar, whose import would double the time of `secateur predict`.
    if isinstance(value, bool) or not isinstance(value, number_type):
        return False
    number = cast("float", value)
    is_on_closed_boundary = (number == minimum and closed in ("left", "both")) or (
        number == maximum and closed in ("right", "both")
    )
    return abs(number) < math.inf and (minimum < number < maximum or is_on_closed_boundary)


def _make_error(name: str, alternatives: list[str], value: object) -> InputError:
    *others, last = alternatives
    requirement = f"{', '.join(others)} or {last}" if others else last
    return InputError(f"`{name}` must be {requirement}, got {value!r}.")
