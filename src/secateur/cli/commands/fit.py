"""`secateur fit`."""

import json
from pathlib import Path

from secateur.cli.options import FileOptions
from secateur.cli.training import TrainingOptions, read_tables, run_comparison, save_comparison
lazy from secateur.cli.results import print_comparison, summarize_comparison


def fit(data: Path, /, *, options: TrainingOptions, reading: FileOptions = FileOptions()) -> None:  # noqa: B008
    """Fit a small network to a table, and compare it with baseline models.

    Parameters
    ----------
    data
        A table file, such as CSV, Excel or Parquet.
    """
    training, test = read_tables(data, options, reading)
    comparison = run_comparison(training, test, options)
    save_comparison(comparison, training, data, options)
    if options.json:
        print(json.dumps(summarize_comparison(comparison, len(training.y))))
    else:
        print_comparison(comparison)
