"""A directory of images, as grayscale arrays in which the foreground is 1 and the background 0."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import ExifTags, Image, ImageOps

from secateur.data.options import MAX_COLUMNS, MessageCallback, check_size
from secateur.utils.errors import InputError
from secateur.utils.formatting import format_count

type Shape = tuple[int, int]  # height, width
type Foreground = Literal["auto", "dark", "light"]

# Pillow's format names, with their file extensions.
_FORMATS = {
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "JPEG": (".jpeg", ".jpg"),
    "PNG": (".png",),
    "PPM": (".pbm", ".pgm", ".ppm"),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
}
_SUFFIXES = {suffix for suffixes in _FORMATS.values() for suffix in suffixes}
_ROTATED_ORIENTATIONS = (5, 6, 7, 8)  # the EXIF values that swap the height and the width
MAX_PIXELS = MAX_COLUMNS
# A mean border intensity above this is a light background. It is above 0.5, so that photographs,
# whose borders are mid-gray, are not inverted.
LIGHT_BACKGROUND_THRESHOLD = 0.7


def read_images(
    directory: Path,
    on_message: MessageCallback,
    shape: Shape | None = None,
    foreground: Foreground = "auto",
) -> np.ndarray:
    """Return the images under `directory`, sorted by path, as (n_images, height, width).

    If `shape` is given, each image is resized to it. With `foreground="auto"`, the foreground is
    dark if the borders are light.
    """
    files = _list_image_files(directory)
    shape = shape or _find_common_shape(files)
    height, width = shape
    if height * width > MAX_PIXELS:
        raise InputError(
            f"Images of {height}x{width} exceed the limit of {MAX_PIXELS:,} pixels: "
            "set `shape` to resize them, for example to 64x64."
        )
    check_size(str(directory), len(files), height * width)
    images = np.empty((len(files), height, width), np.float32)
    for image, file in zip(images, files, strict=True):
        image[:] = _read_grayscale(file, shape)
    if foreground == "auto":
        border_mean = (images[:, [0, -1]].mean() + images[:, :, [0, -1]].mean()) / 2
        foreground = "dark" if border_mean > LIGHT_BACKGROUND_THRESHOLD else "light"
    on_message(
        f"Read {format_count(len(files), 'image')} of {height}x{width}, "
        f"with {foreground} pixels as 1."
    )
    return np.subtract(1, images, out=images) if foreground == "dark" else images


def _list_image_files(directory: Path) -> list[Path]:
    files = sorted(
        file
        for file in directory.rglob("*")
        if file.suffix.lower() in _SUFFIXES
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(directory).parts)
    )
    if not files:
        raise InputError(
            f"{directory} contains no images: pass a directory of PNG, JPEG or BMP files."
        )
    return files


def _find_common_shape(files: list[Path]) -> Shape:
    shapes = []
    for file in files:
        with _open_image(file) as image:
            orientation = image.getexif().get(ExifTags.Base.Orientation)
            # Pillow already reports a TIFF's size after the rotation.
            is_rotated = orientation in _ROTATED_ORIENTATIONS and image.format != "TIFF"
            shapes.append(image.size if is_rotated else (image.height, image.width))
    [((height, width), _)] = Counter(shapes).most_common(1)
    for file, shape in zip(files, shapes, strict=True):
        if shape != (height, width):
            raise InputError(
                f"{file} is {shape[0]}x{shape[1]} and most images are {height}x{width}: "
                f"remove it, or set `shape` to {height}x{width} to resize them all."
            )
    return height, width


def _read_grayscale(file: Path, shape: Shape) -> np.ndarray:
    with _open_image(file) as stored_image:
        image = ImageOps.exif_transpose(stored_image)
        if image.mode.startswith("I"):  # 16 bits per pixel
            gray = np.asarray(image, np.float32) / 65535
        elif image.mode == "F":
            gray = np.asarray(image)
        else:
            channels = np.asarray(image.convert("RGBA").convert("LA"), np.float32) / 255
            gray, alpha = np.moveaxis(channels, 2, 0)
            # Transparent pixels become white behind a dark drawing, and black behind a light one.
            background = float((gray * alpha).sum() < alpha.sum() / 2)
            gray = gray * alpha + background * (1 - alpha)
    if gray.shape != shape:
        gray = np.asarray(Image.fromarray(gray).resize(shape[::-1], Image.Resampling.BILINEAR))
    return gray.clip(0, 1)


@contextmanager
def _open_image(file: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(file, formats=tuple(_FORMATS)) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(
            f"{file} cannot be read as an image: remove it from the directory."
        ) from error
