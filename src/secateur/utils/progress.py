"""Progress reporting: the callback type, and the log messages behind `verbose`."""

import logging
from collections.abc import Callable
from itertools import count

type ProgressCallback = Callable[[int, int], None]  # (completed steps, total steps)


def make_progress_counter(progress: ProgressCallback | None, total: int) -> Callable[[], None]:
    """Return a function that reports one more completed step to `progress` on each call."""
    completed = count(1)

    def advance_progress() -> None:
        if progress is not None:
            progress(next(completed), total)

    return advance_progress


def log_progress(logger: logging.Logger, message: str, verbose: bool | int = False) -> None:
    """Log `message` at level DEBUG, or, if `verbose`, write it to standard error.

    `verbose` is an estimator's parameter, so it must work without any logging configuration and
    must not change the level of a logger that other estimators share.
    """
    if verbose:
        logging.StreamHandler().handle(logging.makeLogRecord({"msg": message}))
    else:
        logger.debug("%s", message)
