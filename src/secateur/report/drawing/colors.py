"""The palette. Blue and orange remain distinct with red–green color blindness."""

import numpy as np

BLUE = "#1f6fb2"
ORANGE = "#e0662b"
BLACK = "#1c2321"
GRAY = "#66706b"
LIGHT_GRAY = "#d5dad7"
BACKGROUND = "#f1f4f2"
WHITE = "#ffffff"
CLASS_COLORS = (
    *(BLUE, ORANGE, "#2a9d68", "#8d5bb5", "#c9a100"),
    *("#d6569b", "#17a8bd", "#8c564b", "#7f7f7f", "#b3232e"),
)


def get_class_color(index: int) -> str:
    """Return the color of the class at `index`. Colors repeat after ten classes."""
    return CLASS_COLORS[index % len(CLASS_COLORS)]


def get_sign_color(value: float) -> str:
    return ORANGE if value < 0 else BLUE


def compute_diverging_colors(values: np.ndarray) -> list[str]:
    """Map values in [−1, 1] to orange, through white at 0, to blue."""
    values = np.clip(np.ravel(values), -1, 1)[:, None]
    blue, orange = (list(bytes.fromhex(color[1:])) for color in (BLUE, ORANGE))
    channels = 255 + np.abs(values) * (np.where(values < 0, orange, blue) - 255)
    return [f"#{row.tobytes().hex()}" for row in channels.round().astype(np.uint8)]
