"""Unlabelled samples to train and validate an RBM on: images, arrays, a table or an alignment."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse

from secateur.data.formats.arrays import Samples, read_arrays
from secateur.data.formats.fasta import is_fasta, read_fasta
from secateur.data.formats.images import Foreground, Shape, read_images
from secateur.data.options import MessageCallback, ReadOptions
from secateur.data.table import TableFile, get_column_types, read_table
from secateur.preprocessing.column_names import ColumnNames
from secateur.preprocessing.input_table import InputTable
from secateur.rbm.chunked_array import ChunkedArray, find_out_of_range_value
from secateur.rbm.splitting import split_validation
from secateur.rbm.table_encoding import TableEncoder, is_identifier, should_encode_table
from secateur.rbm.visible_layout import BINARY, VisibleLayout
from secateur.rbm.visible_transform import VisibleTransform
from secateur.utils.errors import InputError
from secateur.utils.formatting import format_count, format_list, quote_value

type RBMSamples = Samples | pd.DataFrame

MAX_VALIDATION_SAMPLES = 5000
MIN_INFERRED_SIDE = 8  # a smaller square number of columns is probably not an image
MIN_BYTE_IMAGE_PEAK = 128  # bytes that reach this are pixels from 0 to 255


@dataclass(frozen=True)
class RBMDataset:
    """Training and validation samples. `shape` is None unless the rows are images."""

    training: RBMSamples
    validation: RBMSamples | None
    shape: Shape | None

    def split_validation(self, fraction: float, seed: int) -> RBMDataset:
        """Hold out a fraction of the samples, with their duplicates, unless some are held out."""
        samples = self.training
        n_validation = min(int(fraction * samples.shape[0]), MAX_VALIDATION_SAMPLES)
        if self.validation is not None or not n_validation:
            return self
        features = samples
        if isinstance(samples, pd.DataFrame):
            features = np.column_stack([pd.factorize(column)[0] for _, column in samples.items()])
        layout = VisibleLayout.from_type(BINARY, samples.shape[1])
        chunks = ChunkedArray(features, VisibleTransform(layout))
        rng = np.random.default_rng(seed)
        # Only a slice of a memory-mapped file stays on disk.
        is_mapped = isinstance(samples, np.memmap)
        is_validation = split_validation(chunks, n_validation, rng, use_last=is_mapped)
        if not is_validation.any():
            return self
        training = samples[:-n_validation] if is_mapped else samples[~is_validation]
        return RBMDataset(training, samples[is_validation], self.shape)


@dataclass(frozen=True)
class RBMDatasetReader:
    """Reads samples for an RBM whose `visible` parameter is given."""

    on_message: MessageCallback
    visible: str = "auto"
    shape: Shape | None = None
    ink: Foreground = "auto"
    divide: float | None = None
    drop: tuple[str, ...] = ()
    read_options: ReadOptions = field(default_factory=ReadOptions)

    def read_dataset(self, path: Path, validation_path: Path | None = None) -> RBMDataset:
        """Return a path's samples. Without `validation_path`, a .npz file's test array is used."""
        samples, validation = self._read_path(path)
        training = self._scale_samples(samples, path, self._choose_divisor(samples))
        shape = self._infer_shape(samples, training, path)
        if validation_path is not None:
            reference = samples if isinstance(samples, pd.DataFrame) else None
            other_samples, other_test = self._read_path(validation_path, reference)
            validation = other_samples if other_test is None else other_test
        if validation is not None:
            source = validation_path or path
            has_same_axes = (
                validation.ndim != samples.ndim or validation.shape[1:] == samples.shape[1:]
            )
            if not has_same_axes or math.prod(validation.shape[1:]) != training.shape[1]:
                raise InputError(
                    f"The validation samples in {source.name} must have the training samples' "
                    f"shape {samples.shape[1:]}, got {validation.shape[1:]}."
                )
            # Bytes share the training scale, even if their own maximum suggests another.
            both_are_bytes = _is_byte_array(samples) and _is_byte_array(validation)
            divisor = self._choose_divisor(samples if both_are_bytes else validation)
            validation = self._scale_samples(validation, source, divisor)
        if isinstance(training, pd.DataFrame):
            training = self._convert_categories(training)
        elif self.visible == "auto" and find_out_of_range_value(training) is not None:
            self.on_message(
                f"{path.name} has values outside [0, 1], so the units are Gaussian. For binary "
                "units, scale the values with `divide`."
            )
        return RBMDataset(training, validation, shape)

    def _read_path(
        self, path: Path, reference: pd.DataFrame | None = None
    ) -> tuple[RBMSamples, Samples | None]:
        """Return the samples, and any test samples. A table gets the columns of `reference`."""
        if not path.exists():
            raise InputError(f"There is no file or directory {path}. Check the path.")
        if not path.is_dir() and path.suffix.lower() not in (".npy", ".npz"):
            read_frame = self._read_alignment if is_fasta(path) else self._read_table
            frame = read_frame(path, reference)
            if frame.empty:
                raise InputError(f"{path.name} has no columns left to train on. Check `drop`.")
            size = f"{format_count(len(frame), 'row')} and {format_count(frame.shape[1], 'column')}"
            self.on_message(f"Read {size} from {path.name}.")
            return frame, None
        if self.drop and reference is None:
            raise InputError(f"`drop` names a table's columns, and {path.name} is not a table.")
        if path.is_dir():
            return read_images(path, self.on_message, self.shape, self.ink), None
        return read_arrays(path, self.on_message)

    def _read_alignment(self, path: Path, _reference: pd.DataFrame | None) -> pd.DataFrame:
        frame = read_fasta(path)
        names = ColumnNames(list(frame.columns), path.name)
        return frame.drop(columns=[names.resolve_column(name) for name in self.drop])

    def _read_table(self, path: Path, reference: pd.DataFrame | None) -> pd.DataFrame:
        if reference is None:
            frame = TableFile(path, self.read_options, self.on_message).read_columns(self.drop)
            names = [name for name, column in frame.items() if is_identifier(str(name), column)]
            if names:
                self.on_message(f"Excluded as identifiers: {format_list(names)}.")
            return frame.drop(columns=names)
        categories = {
            str(name): column.cat.categories
            for name, column in reference.select_dtypes("category").items()
        }
        return read_table(
            path,
            self.read_options,
            kinds=get_column_types(reference),
            categories=categories,
            tell=self.on_message,
        )

    def _convert_categories(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Decide the categorical columns on all rows, so that a split cannot lose a category."""
        table = InputTable.from_input(frame)
        if not should_encode_table(table, self.visible):
            return frame
        try:
            columns = TableEncoder.from_table(table, self.visible).columns
        except InputError as error:
            raise InputError(f"{error} `drop` excludes a column.") from error
        names = [name for name, column in zip(frame, columns, strict=True) if column.labels]
        return frame.astype(dict.fromkeys(names, "category"))

    def _infer_shape(self, samples: RBMSamples, flat: RBMSamples, path: Path) -> Shape | None:
        n_values = flat.shape[1]
        if self.shape and math.prod(self.shape) != n_values:
            raise InputError(
                f"`shape` {self.shape[0]}x{self.shape[1]} is {math.prod(self.shape):,} pixels, and "
                f"a row of {path.name} has {n_values:,} values. Change it, or `drop` the labels."
            )
        if self.shape:
            return self.shape
        if samples.ndim == 3:
            return samples.shape[1], samples.shape[2]
        side = math.isqrt(n_values)
        is_square = side >= MIN_INFERRED_SIDE and side**2 == n_values
        if not is_square or self.visible not in ("auto", "binary"):
            return None
        if isinstance(flat, pd.DataFrame):
            is_binary = not should_encode_table(InputTable.from_input(flat), "auto")
        else:
            is_binary = find_out_of_range_value(flat) is None
        return (side, side) if is_binary else None

    def _choose_divisor(self, samples: RBMSamples) -> float | None:
        """Return `divide`, or by default 255 for 8-bit pixels."""
        is_automatic = self.divide is None and self.visible in ("auto", "binary")
        if is_automatic and _is_byte_array(samples) and samples.max() >= MIN_BYTE_IMAGE_PEAK:
            return 255
        return self.divide

    def _scale_samples(self, samples: RBMSamples, path: Path, divisor: float | None) -> RBMSamples:
        """Return images as rows, with the numbers divided and inverted as requested."""
        if samples.ndim == 3:
            samples = samples.reshape(len(samples), -1)
        if path.is_dir():
            return samples
        if not isinstance(samples, pd.DataFrame):
            return self._scale_numbers(samples, divisor, path)
        numbers = samples.select_dtypes("number")
        scaled = self._scale_numbers(numbers, divisor, path)
        if scaled is numbers:
            return samples
        return pd.concat([samples.drop(columns=numbers.columns), scaled], axis=1)[samples.columns]

    def _scale_numbers(self, numbers: RBMSamples, divisor: float | None, path: Path) -> RBMSamples:
        if divisor is not None:
            numbers = numbers / np.float32(divisor)
        if self.visible == "binary":
            _check_binary_range(numbers, path)
        if self.ink == "dark":
            if scipy.sparse.issparse(numbers):
                raise InputError("`ink='dark'` would make a sparse matrix dense. Omit it.")
            numbers = np.float32(1) - numbers
        return numbers


def _is_byte_array(samples: RBMSamples) -> bool:
    return not isinstance(samples, pd.DataFrame) and samples.dtype == np.uint8


def _check_binary_range(numbers: RBMSamples, path: Path) -> None:
    value = find_out_of_range_value(
        numbers.to_numpy() if isinstance(numbers, pd.DataFrame) else numbers
    )
    if value is not None:
        column = ""
        if isinstance(numbers, pd.DataFrame):
            column = f" in column {quote_value(numbers.eq(value).any().idxmax())}"
        raise InputError(
            f"Binary units require values in [0, 1], and {path.name} contains {value:.7g}{column}. "
            "Use `divide=255` for 8-bit pixels, or `visible='auto'` for other numbers."
        )
