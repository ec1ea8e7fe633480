"""Arrays of samples or images from .npy and .npz files. Nothing is unpickled."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import scipy.sparse

from secateur.data.options import MAX_BYTES, MessageCallback
from secateur.utils.errors import InputError
from secateur.utils.formatting import format_list, quote_value

type Samples = np.ndarray | scipy.sparse.csr_array | scipy.sparse.csr_matrix

# Array names in a .npz file, in order of preference.
_TRAINING_NAMES = ("x_train", "train_x", "train_images", "train", "x", "images", "data")
_VALIDATION_NAMES = ("x_val", "x_valid", "val_images", "x_test", "test_x", "test_images", "test")


def read_arrays(path: Path, on_message: MessageCallback) -> tuple[Samples, Samples | None]:
    """Return a file's training samples, and any validation samples under a name such as x_test.

    A .npy file is memory-mapped, and a .npz file that SciPy wrote stays sparse.
    """
    if not zipfile.is_zipfile(path):
        with _translate_errors(path):
            array = np.lib.format.open_memmap(path, mode="r")
        return _validate_samples(array, path), None
    with _translate_errors(path), zipfile.ZipFile(path) as archive:
        sizes = {
            entry.filename.removesuffix(".npy"): entry.file_size for entry in archive.infolist()
        }
    if (total_size := sum(sizes.values())) > MAX_BYTES:
        raise InputError(
            f"{path.name} decompresses to {total_size / 1e9:,.1f} GB and the limit is "
            f"{MAX_BYTES / 1e9:g} GB: save the samples as .npy, which is memory-mapped."
        )
    if {"format", "shape", "data"} <= sizes.keys():
        with _translate_errors(path):
            matrix = scipy.sparse.load_npz(path)
            if matrix.format in ("csr", "csc", "bsr"):
                matrix.check_format(full_check=True)  # later reads do not check the indices
        return _validate_samples(matrix.tocsr(), path), None

    names = _choose_arrays(list(sizes), path)
    with _translate_errors(path), np.load(path, allow_pickle=False) as file:
        arrays = [np.asarray(file[name]) for name in names]
    on_message(f"Read {' and '.join(map(quote_value, names))} from {path.name}.")
    training, *validation = (_validate_samples(array, path) for array in arrays)
    return training, validation[0] if validation else None


def _choose_arrays(names: list[str], path: Path) -> list[str]:
    """Return the name of the training array, then that of the validation array if there is one."""
    by_lower_case = {name.lower(): name for name in names}
    chosen = []
    for candidates in (_TRAINING_NAMES, _VALIDATION_NAMES):
        chosen += [by_lower_case[name] for name in candidates if name in by_lower_case][:1]
    if chosen or len(names) == 1:
        return chosen or names
    raise InputError(
        f"{path.name} contains {format_list(names) or 'no arrays'}: "
        'save the samples under the name "x_train", or as the only array.'
    )


def _validate_samples(array: Samples, path: Path) -> Samples:
    """Check the dtype and shape, and remove a channel axis of length 1."""
    if array.ndim == 4 and 1 in (array.shape[1], array.shape[3]):
        array = array[..., 0] if array.shape[3] == 1 else array[:, 0]
    if array.dtype.kind not in "biuf" or array.ndim not in (2, 3) or 0 in array.shape:
        raise InputError(
            f"{path.name} must contain numbers of shape (n_samples, n_features) or "
            f"(n_images, height, width), got {array.dtype} of shape {array.shape}."
        )
    return array


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, KeyError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path.name} is damaged, or contains Python objects: save a numeric array with "
            "numpy.save."
        ) from error
