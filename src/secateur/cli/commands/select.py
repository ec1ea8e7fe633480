"""`secateur select`."""

import json
from pathlib import Path

from secateur.cli.console import print_result, print_table
from secateur.cli.option_types import PositiveInt
from secateur.cli.options import FileOptions
from secateur.cli.training import TrainingOptions, read_tables, run_comparison, save_comparison
from secateur.utils.errors import InputError
from secateur.utils.formatting import format_count
lazy from secateur.cli.results import print_comparison, summarize_comparison
lazy from secateur.feature_selection.selector import SaliencySelector
lazy from secateur.report.selection_table import (
    format_ranking_note,
    format_ranking_table,
    get_ranking,
)

MAX_PRINTED_UNSELECTED = 25  # the report and --json list all columns


def select(
    data: Path,
    /,
    *,
    keep: PositiveInt | None = None,
    options: TrainingOptions,
    reading: FileOptions = FileOptions(),  # noqa: B008
) -> None:
    """Rank a table's columns, select the informative ones, and fit a small network to them.

    Parameters
    ----------
    data
        A table file, such as CSV, Excel or Parquet.
    keep
        The number of columns to keep. By default, validation chooses it.
    """
    training, test = read_tables(data, options, reading)
    if keep is not None and keep > (n_features := training.X.shape[1]):
        raise InputError(f"--keep must be at most the {n_features:,} feature columns, got {keep}.")
    selector = SaliencySelector(
        keep,
        task="classification" if training.is_classification else "regression",
        random_state=options.seed,
        n_jobs=options.jobs,
    )
    comparison = run_comparison(training, test, options, selector)
    assert comparison.selector is not None
    selector = comparison.selector
    save_comparison(comparison, training, data, options)
    if options.json:
        ranking = get_ranking(selector)
        selection = {
            "selected_features": [row.column for row in ranking if row.kept],
            "ranking": [row._asdict() for row in ranking],
        }
        print(json.dumps(summarize_comparison(comparison, len(training.y)) | selection))
    else:
        _print_ranking(selector)
        print_comparison(comparison)


def _print_ranking(selector: SaliencySelector) -> None:
    header, rows = format_ranking_table(selector)
    n_shown = selector.n_features_ + MAX_PRINTED_UNSELECTED
    print_table(header, rows[:n_shown])
    if n_hidden := len(rows[n_shown:]):
        print_result(f"The report ranks the other {format_count(n_hidden, 'column')}.")
    print_result(format_ranking_note(selector))
