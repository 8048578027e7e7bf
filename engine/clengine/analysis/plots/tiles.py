"""Many small images as one picture, on one colour scale."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from clengine.analysis.plots import style

COLOUR_CHANNELS = 3
BORDERS = {"RdBu_r": "black", "viridis": "white", "gray_r": "tab:blue"}
"""For each colour map, a colour that it lacks."""


def mosaic(
    ax: Axes,
    tiles: np.ndarray,
    label: str = "value",
    limits: style.Limits = None,
    columns: int | None = None,
    is_grey: bool = False,
) -> None:
    """In reading order. Without `limits`, the largest 0.5% of many signed values exceed the scale.

    Tiles with a fourth axis are in colour, and span the range of all their values.
    """
    _, height, width, *colours = tiles.shape
    columns = columns or min(math.ceil(math.sqrt(len(tiles) * height / width)), len(tiles))
    blank = [(0, -len(tiles) % columns), *[(0, 0)] * (tiles.ndim - 1)]
    padded = np.pad(tiles, blank, constant_values=np.nan).reshape(-1, columns, *tiles.shape[1:])
    picture = padded.swapaxes(1, 2).reshape(-1, columns * width, *colours)
    ink = "white"
    if colours:
        low, high = limits or style.span(tiles)
        shares = np.nan_to_num((picture - low) / (high - low or 1), nan=1)
        ax.imshow(shares.clip(0, 1), interpolation="nearest")
    else:
        look, (low, high) = style.colouring(tiles, limits=limits), style.span(tiles)
        sizes = np.abs(tiles[np.isfinite(tiles)])
        if is_grey:
            look = {"cmap": "gray_r", "norm": Normalize(*limits or (low, high))}
        elif not limits and low < 0 < high and len(sizes) > 1000:
            limit = np.quantile(sizes, 0.995) or sizes.max()
            look["norm"] = Normalize(-limit, limit)
        is_clipped = low < look["norm"].vmin or high > look["norm"].vmax
        drawn = ax.imshow(picture, interpolation="nearest", **look)
        style.colour_bar(ax, drawn, label, "both" if is_clipped else "neither")
        ink = BORDERS[look["cmap"]]
    for row in range(height, len(picture), height):
        ax.axhline(row - 0.5, color=ink, lw=0.8)
    for column in range(width, columns * width, width):
        ax.axvline(column - 0.5, color=ink, lw=0.8)
    ax.set(xticks=[], yticks=[])
