"""Terminal output: results to standard output, and messages and progress to standard error.

User text is never interpreted, neither as Rich markup nor as a terminal escape sequence.
"""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

lazy from rich import box
lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
lazy from rich.table import Table

from secateur.utils.progress import ProgressCallback

REDIRECTED_WIDTH = 200  # a pipe or a log file has no width, so tables should not wrap
# C0 and C1 control characters except line feed, and the bidirectional overrides and isolates.
_CONTROL_CHARACTERS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    r"""Return `text` with each control character as a Python escape sequence, such as `\x1b`."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def print_message(message: str) -> None:
    """Print a note or an error to standard error."""
    print(escape_control_characters(message), file=sys.stderr)


def print_result(text: str) -> None:
    """Print text to standard output."""
    print(escape_control_characters(text))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table to standard output, with all columns but the first aligned right."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for index, title in enumerate(map(escape_control_characters, header)):
        table.add_column(title, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*(escape_control_characters(str(cell)) for cell in row))
    _create_console().print(table)


@contextmanager
def show_progress(description: str) -> Iterator[ProgressCallback]:
    """Show a progress bar, and yield the callback that updates it."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=_create_console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(description, total=None)
        yield lambda completed, total: bar.update(task, completed=completed, total=total)
        bar.update(task, completed=1, total=1)


def _create_console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = REDIRECTED_WIDTH
    return console
