"""The data summary and the provenance of a page. Neither shows an identifier or a single row."""

import hashlib
import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from secateur.mlp.estimator import PrunedMLP
from secateur.preprocessing.column_types import ColumnType
from secateur.preprocessing.encoder import ColumnSchema
from secateur.preprocessing.input_table import InputTable, TableLike
from secateur.report.charts.sampling import resample_by_weight
from secateur.report.pages.html import BarCell, Block, Caption, Paragraph, Section, TableBlock
from secateur.report.text import format_value
from secateur.utils.formatting import format_count, format_list, quote_value

MAX_LISTED_COLUMNS = 1000
MAX_LISTED_CLASSES = 20
MAX_CATEGORY_EXAMPLES = 3
SUMMARY_QUANTILES = (0.05, 0.5, 0.95)


def build_data_blocks(
    model: PrunedMLP,
    n_rows: int | None,
    y: ArrayLike | None,
    notes: Sequence[str] = (),
    sample_weight: ArrayLike | None = None,
) -> list[Block]:
    """Return `notes` on how the data was read, the target's distribution, and each column."""
    predictor = model.predictor_
    columns, used = predictor.encoder.columns, set(predictor.used_columns)
    importances = model.feature_importances_
    order = sorted(range(len(columns)), key=lambda index: (index not in used, -importances[index]))
    rows = []
    for index in order[:MAX_LISTED_COLUMNS]:
        column = columns[index]
        saliency = BarCell(
            f"{importances[index]:z.1%}", importances[index] / (importances.max() or 1)
        )
        rows.append(
            [
                column.name,
                column.column_type,
                _describe_values(column),
                f"{column.missing_fraction:.1%}" if column.missing_fraction else "",
                saliency if index in used else BarCell("not used", 0),
            ]
        )
    header = ["Column", "Type", "Median (5% to 95%), or categories", "Missing", "Saliency"]
    caption = (
        "The training columns. A column's saliency is the estimated increase in loss if its "
        "weights were pruned without retraining, as a percentage of the total."
    )
    if len(rows) < len(columns):
        caption += f" Only the first {len(rows):,} are listed."
    blocks: list[Block] = [
        TableBlock(header, rows, id="columns", n_text_columns=3),
        Caption(caption),
    ]
    if y is not None:
        blocks.insert(
            0, Paragraph(_describe_target(y, predictor.classes is not None, sample_weight))
        )
    blocks = [*(Caption(note) for note in dict.fromkeys(notes)), *blocks]
    summary = format_count(len(columns), "column")
    if n_rows is not None:
        summary = f"{format_count(n_rows, 'row')}, {summary}"
    return [Section("Data", summary, blocks)]


def _describe_values(column: ColumnSchema) -> str:
    if column.is_identifier:
        return "identifier"
    if column.column_type == "category":
        if len(column.categories) > MAX_LISTED_CLASSES:  # they may be names of individuals
            return f"{len(column.categories):,} categories"
        return format_list(column.categories, MAX_CATEGORY_EXAMPLES)
    return _format_quantiles(column.quantiles, column.column_type) if len(column.quantiles) else ""


def _format_quantiles(values: ArrayLike, column_type: ColumnType) -> str:
    low, median, high = (
        format_value(value, column_type, 4)
        for value in np.quantile(np.asarray(values, float), SUMMARY_QUANTILES)
    )
    return f"{median} ({low} to {high})"


def _describe_target(y: ArrayLike, is_classification: bool, sample_weight: ArrayLike | None) -> str:
    name = getattr(y, "name", None)
    subject = "Target" if name is None else f"Target {quote_value(name)}"
    values = pd.Series(np.ravel(y))
    weights = np.ones(len(values)) if sample_weight is None else np.asarray(sample_weight, float)
    if sample_weight is not None:
        subject += ", weighted"
    if not is_classification:
        numbers = values.to_numpy(float)
        quantiles = _format_quantiles(numbers[resample_by_weight(weights)], "number")
        mean = format_value(np.average(numbers, weights=weights), "number", 4)
        return f"{subject}: mean {mean}; median (5% to 95%) {quantiles}."
    counts = pd.Series(weights).groupby(values).sum().sort_values(ascending=False)
    items = [
        f"{quote_value(label)} {count:,.0f} ({count / weights.sum():.1%})"
        for label, count in counts.head(MAX_LISTED_CLASSES).items()
    ]
    if len(counts) > len(items):
        items.append(f"{len(counts) - len(items):,} more classes")
    return f"{subject}: {', '.join(items)}."


def build_provenance_blocks(
    model: PrunedMLP,
    X: TableLike | None = None,
    y: ArrayLike | None = None,
    *,
    command: str = "",
    seed: int | None = None,
    data_paths: Sequence[str | os.PathLike[str]] = (),
) -> list[Block]:
    """Return what is needed to repeat the run. Without `data_paths`, `X` and `y` are hashed."""
    rows = [["Secateur version", version("secateur")]]
    if command:
        rows.append(["Command", command])
    rows.append(["Estimator", " ".join(repr(model).split())])
    if seed is not None or isinstance(model.random_state, int):
        rows.append(["Seed", str(model.random_state if seed is None else seed)])
    files = [path for path in map(Path, data_paths) if path.is_file()]  # a pipe reads only once
    for path in files:
        with path.open("rb") as file:
            rows.append(
                [f"SHA-256 of {path.name}", hashlib.file_digest(file, "sha256").hexdigest()]
            )
    if not files and X is not None:
        rows.append(["SHA-256 of the row hashes", _hash_table(X, y)])
    table = TableBlock([], rows, id="provenance", n_text_columns=2)
    return [Section("Provenance", "version, seed and data hash", [table])]


def _hash_table(X: TableLike, y: ArrayLike | None) -> str:
    digest = hashlib.sha256()
    parts = [InputTable.from_input(X).frame] + ([] if y is None else [pd.Series(np.ravel(y))])
    for part in parts:
        digest.update(pd.util.hash_pandas_object(part, index=False).to_numpy().tobytes())
    return digest.hexdigest()
