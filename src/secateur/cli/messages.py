"""The library's log records and warnings, printed in terms of the running command's flags."""

import logging
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from secateur.cli.console import print_message
from secateur.utils.errors import DataWarning

# Python parameters whose flag is not the same name with hyphens.
PARAMETER_FLAGS = {
    "costs": "--cost",
    "dates": "--date",
    "day_first": "--day-first or --month-first",
    "gaps": "--gap",
    "groups": "--group",
    "label": "--reasons-for",
    "monotonic_cst": "--increasing or --decreasing",
    "n_components": "--hidden",
    "n_features_to_select": "--keep",
    "n_iter": "--epochs",
    "n_jobs": "--jobs",
    "random_state": "--seed",
    "required_features": "--require",
    "sample_weight": "--weight",
}
# The first alternative consumes quoted user text, in which backticks have no meaning.
_PARAMETER_PATTERN = re.compile(r'"[^"`]*"|`(?P<name>\w+)(?:=(?P<value>[^`]+))?`')


@dataclass(frozen=True)
class Invocation:
    """The running command, as its report records it."""

    command: str
    flags: Collection[str]
    # As printed so far:
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # routine messages, of level INFO


current_invocation: ContextVar[Invocation] = ContextVar("current_invocation")


def replace_parameters(message: str, flags: Collection[str]) -> str:
    """Replace each `name` or `name=value` in `message` by its flag, if that is in `flags`."""

    def format_flag(match: re.Match[str]) -> str:
        name, value = match["name"], match["value"]
        if name is None:
            return match[0]
        for flag in (PARAMETER_FLAGS.get(name), "--" + name.replace("_", "-")):
            if flag is not None and flag.split()[0] in flags:
                return flag if value is None else f"{flag} {value.strip('\'"')}"
        return match[0]

    return _PARAMETER_PATTERN.sub(format_flag, message)


class _MessageHandler(logging.Handler):
    """Prints each distinct message once."""

    def __init__(self, invocation: Invocation) -> None:
        super().__init__()
        self._invocation = invocation
        self._printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = replace_parameters(record.getMessage(), self._invocation.flags)
        if message not in self._printed:
            self._printed.add(message)
            print_message(message)
            if record.levelno >= logging.WARNING:
                self._invocation.warnings.append(message)
            elif record.levelno >= logging.INFO:
                self._invocation.notes.append(message)


@contextmanager
def show_library_messages(invocation: Invocation, debug: bool = False) -> Iterator[None]:
    """Print `DataWarning`s and log records from level INFO (DEBUG if `debug`) to standard error."""
    logger = logging.getLogger("secateur")
    handler = _MessageHandler(invocation)
    previous_level = logger.level
    show_other_warning = warnings.showwarning

    def show_warning(message: Warning | str, category: type[Warning], *location: object) -> None:
        if issubclass(category, DataWarning):
            logger.warning("%s", message)
        else:
            show_other_warning(message, category, *location)  # type: ignore[arg-type]

    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG if debug else logging.INFO)
    try:
        with (
            current_invocation.set(invocation),
            warnings.catch_warnings(action="always", category=DataWarning),
        ):
            warnings.showwarning = show_warning  # type: ignore[assignment]
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
