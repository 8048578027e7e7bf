"""What all pictures share: axes, text, colours, scales and legends."""

import math
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib import colormaps, font_manager
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.ft2font import FT2Font
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from clengine.errors import SpecError

COLOURS = colormaps["tab10"](np.arange(10))
GREY = "0.35"
LEGEND_LETTERS = 64

Look = dict[str, Any]
Limits = tuple[float, float] | None
"""The ends of a colour scale. By default it suits the values that are drawn."""


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(layout="constrained")
    return ax


def text(words: object, width: int = 52) -> str:
    """Words that matplotlib shows as they are, in at most two lines."""
    whole = " ".join(str(words).split())
    lines = textwrap.wrap(whole[: 2 * width], width)
    shown = "\n".join(lines[:2]).replace("$", r"\$")
    if len(lines) > 2 or len(whole) > 2 * width:
        shown += "…"
    # A legend skips a label that starts with an underscore, so a space of no width goes first.
    return f"\u200b{shown}" if shown.startswith("_") else shown


def key(ax: Axes, label: str, **look: Any) -> None:
    """An entry of the legend that stands for several artists."""
    ax.add_line(Line2D([], [], label=text(label), **look))


def line(ax: Axes, x: np.ndarray, y: np.ndarray, **look: Any) -> None:
    """Drawn across the NaN with which a sweep pads its members."""
    kept = np.isfinite(y)
    few: Look = {"marker": "o", "ms": 3, "mfc": "none"} if kept.sum() < 17 else {}
    ax.plot(x[kept], y[kept], **few | look)


def is_wide(values: np.ndarray) -> bool:
    """Whether they call for a logarithmic scale."""
    values = values[np.isfinite(values) & (values != 0)]
    return bool(len(values)) and values.min() > 0 and values.max() > 100 * values.min()


def tame(ax: Axes, values: np.ndarray) -> None:
    """Keep the start of a diverging curve visible, and the numbers of a flat one whole."""
    if (largest := np.abs(values[np.isfinite(values)]).max(initial=0)) > 1e8:
        ax.set_yscale("symlog", linthresh=1, linscale=np.log10(largest) / 6)
        ax.yaxis.get_major_locator().set_params(numticks=7)  # type: ignore[call-arg]
    elif ax.get_yscale() == "linear":
        ax.ticklabel_format(axis="y", useOffset=False)


def span(values: np.ndarray) -> tuple[float, float]:
    values = values[np.isfinite(values)]
    return (values.min(), values.max()) if len(values) else (0, 1)


def colouring(values: np.ndarray, logarithmic: bool = False, limits: Limits = None) -> Look:
    """Red and blue about zero if both signs occur, and else one ramp."""
    if limits is not None and not (np.shape(limits) == (2,) and limits[0] <= limits[1]):
        raise SpecError(f"expected a low and a high number, not {limits!r}.", "limits")
    low, high = span(values) if limits is None else limits
    if low < 0 < high:
        return {"cmap": "RdBu_r", "norm": Normalize(min(low, -high), max(high, -low))}
    if logarithmic and low > 0 and is_wide(values):
        return {"cmap": "viridis", "norm": LogNorm(low, high)}
    return {"cmap": "viridis", "norm": Normalize(low, high)}


def colour_bar(ax: Axes, colours: ScalarMappable, label: str, extend: str = "neither") -> None:
    """It belongs to `ax`, so the caller's layout stays as it is."""
    beside = ax.inset_axes((1.03, 0, 0.04, 1))
    ax.figure.colorbar(colours, cax=beside, label=text(label, 36), extend=extend)


def whole_ticks(ax: Axes, which: str = "x") -> None:
    for axis in (getattr(ax, f"{letter}axis") for letter in which):
        axis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def finish(ax: Axes, title: str, caption: str = "", x: str = "", y: str = "") -> Axes:
    ax.set_title(f"{text(title)}\n{text(caption)}".strip(), fontsize="medium")
    ax.set(xlabel=text(x), ylabel=text(y, 36))
    _legend(ax)
    find_fonts(ax.findobj(Text))
    return ax


def _legend(ax: Axes) -> None:
    """Below the axes, where it hides nothing, if the figure will make room for it."""
    if not (labels := ax.get_legend_handles_labels()[1]):
        return
    look: Look = {"fontsize": "small", "labelspacing": 0.25, "handletextpad": 0.4}
    if ax.figure.figure.get_layout_engine():
        inches = 0.45 * ax.axison
        below = ax.transAxes + ScaledTranslation(0, -inches, ax.figure.dpi_scale_trans)
        look |= {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
        look |= {"frameon": False, "borderaxespad": 0, "columnspacing": 1, "handlelength": 1.6}
        fitting = max(1, LEGEND_LETTERS // (max(map(len, labels)) + 5))
        look["ncols"] = math.ceil(len(labels) / math.ceil(len(labels) / fitting))
    ax.legend(**look)


def find_fonts(texts: Iterable[Text]) -> None:
    """matplotlib tries only the listed fonts, so list an installed one that has a text's script."""
    for each in texts:
        if each.get_text().isascii():
            continue
        usual = font_manager.get_font(font_manager.findfont(each.get_fontproperties()))
        missing = {ord(letter) for letter in each.get_text() if letter != "\n"}
        missing -= usual.get_charmap().keys()
        for font in font_manager.fontManager.ttflist:
            # The font of last resort has a box for every character.
            if missing and font.style == "normal" and "Last Resort" not in font.name:
                with suppress(OSError):  # the list may be older than the folder
                    if found := missing & FT2Font(font.fname).get_charmap().keys():
                        each.set_fontfamily([*each.get_fontfamily(), font.name])
                        missing -= found
