"""Capital letters rendered in matplotlib's bundled fonts, as a built-in data set."""

import string
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

SHAPE = (29, 29)
FONT_SIZE = 21  # in pixels, which matches the article's Arial letters
ARIAL_LIKE_FONTS = ("DejaVuSans", "DejaVuSansMono", "cmss10")


def make_builtin_letters() -> tuple[np.ndarray, np.ndarray]:
    """Return 260 training letters of one font, and validation letters of two other fonts."""
    shifts = (0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)
    training = draw_letters(ARIAL_LIKE_FONTS[:1], (FONT_SIZE, FONT_SIZE + 2), shifts)
    validation = draw_letters(ARIAL_LIKE_FONTS[1:])
    # A simple letter can be identical in two fonts.
    is_duplicate = (validation[:, None] == training).all(axis=2).any(axis=1)
    return training, validation[~is_duplicate]


def draw_letters(
    fonts: Iterable[str],
    sizes: Sequence[int] = (FONT_SIZE,),
    shifts: Sequence[tuple[int, int]] = ((0, 0),),
) -> np.ndarray:
    """Return A to Z in each font, size and shift from the center, as rows with foreground 1."""
    directory = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
    faces = [
        ImageFont.truetype(directory / f"{name}.ttf", size) for name, size in product(fonts, sizes)
    ]
    rows = [
        _draw_letter(letter, face, shift)
        for face, shift, letter in product(faces, shifts, string.ascii_uppercase)
    ]
    return np.array(rows, np.float32)


def _draw_letter(letter: str, face: ImageFont.FreeTypeFont, shift: tuple[int, int]) -> np.ndarray:
    image = Image.new("L", SHAPE[::-1])
    left, top, right, bottom = face.getbbox(letter)
    x = (image.width - left - right) // 2 + shift[0]
    y = (image.height - top - bottom) // 2 + shift[1]
    ImageDraw.Draw(image).text((x, y), letter, fill=255, font=face)
    return np.asarray(image).ravel() > 127
