"""How the members of a sweep ended."""

import math

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from clengine.analysis.plots import contents, style
from clengine.analysis.plots.contents import NothingToDraw
from clengine.analysis.plots.curves import (
    curve_names,
    epoch_windows,
    main_curve,
    unfinished,
    variant_dims,
)
from clengine.analysis.plots.reading import blocks, last_present, numbers

ENERGY = "trajectory_energy"
MOST_WRITTEN = 64


def sweep(result: xr.Dataset, name: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The final value of a curve over the sweep: by default the loss, or a simulation's energy."""
    if not contents.swept(result):
        raise NothingToDraw("the result has only one member.")
    names = curve_names(result) if "step" in result.coords or ENERGY not in result else [ENERGY]
    usual = main_curve(result) if main_curve(result) in names else names[0]
    name = contents.among("curve", name or usual, names)
    result, seeds = contents.first_seeds(contents.reached(result))
    dims = variant_dims(result) or ["seed"]
    failed = contents.failed(result)
    ends = failed.copy(data=_final(result, name)).where(~failed).transpose(*dims, ...)
    # A table's rows are the first dimension, and its columns the second.
    shape = (*ends.shape[: min(len(dims), 2)], -1)
    values = ends.values.reshape(shape)
    lost = failed.transpose(*ends.dims).values.reshape(shape).sum(-1)
    medians = np.ma.median(np.ma.masked_invalid(values), -1).filled(np.nan)
    ax, label = style.axes(ax), f"final {name.removeprefix('trajectory_').replace('_', ' ')}"
    _ticks(ax.xaxis, result[dims[:2][-1]])
    if len(dims) == 1:
        _points(ax, values, medians, lost)
    else:
        style.colour_bar(ax, ax.imshow(medians, **style.colouring(medians, True)), label)
        ax.set_aspect("auto")
        _ticks(ax.yaxis, result[dims[0]])
        _write(ax, medians, lost, values.shape[-1])
    pooled = " and ".join(filter(None, [*dims[2:], "" if dims == ["seed"] else seeds]))
    words = [contents.caption(result, ends), pooled and f"median over {pooled}", unfinished(result)]
    x, y = (dims[0], label) if len(dims) == 1 else (dims[1], dims[0])
    return style.finish(ax, label.capitalize(), "; ".join(filter(None, words)), x, y)


def _final(result: xr.Dataset, name: str) -> np.ndarray:
    array = result[name]
    if "step" in array.dims:  # a single step would be a single pattern
        return last_present(epoch_windows(result, array, 100).mean)
    array = array.isel(trace=0, pattern=0, phase=0, motion=0, missing_dims="ignore")
    dim = next((dim for dim in ("epoch", "angle_step") if dim in array.dims), "time")
    if dim not in array.dims:
        return numbers(array)
    final = np.array(np.nan)
    for block in blocks(array, dim):
        final = np.where(np.isnan(last := last_present(numbers(block))), final, last)
    return final


def _points(ax: Axes, values: np.ndarray, medians: np.ndarray, lost: np.ndarray) -> None:
    places, count = np.arange(len(values)), values.shape[1]
    if count > 1:
        x = places[:, None] + np.linspace(-0.15, 0.15, count)
        ax.plot(x.ravel(), values.ravel(), ".", color=style.COLOURS[0], alpha=0.6, label="one seed")
        ax.plot(places, medians, "_", color="black", ms=min(22, 200 / len(places)), mew=1.5)
        style.key(ax, "median", color="black")
    else:
        ax.plot(places, medians, "o", color=style.COLOURS[0], ms=5 if len(places) < 50 else 2)
    if lost.any():
        top = np.full((lost > 0).sum(), 0.96)
        ax.plot(places[lost > 0], top, "rx", transform=ax.get_xaxis_transform(), label="failed")
    if style.is_wide(values):
        ax.set_yscale("log")
    ax.margins(y=0.12)
    ax.set_xlim(-0.5, len(places) - 0.5)


def _write(ax: Axes, medians: np.ndarray, lost: np.ndarray, count: int) -> None:
    if medians.size > MOST_WRITTEN:
        return
    box = {"facecolor": "white", "alpha": 0.8, "lw": 0, "pad": 1}
    for (row, column), value in np.ndenumerate(medians):
        words = [f"{value:.3g}"] if np.isfinite(value) else []
        if failures := lost[row, column]:
            words.append("failed" if failures == count else f"{failures} failed")
        ax.text(column, row, "\n".join(words), ha="center", va="center", size="x-small", bbox=box)


def _ticks(axis: Axis, labels: xr.DataArray) -> None:
    places = range(0, len(labels), math.ceil(len(labels) / 10))
    texts = [style.text(contents.shown(label), 24) for label in labels.values[places].tolist()]
    crowded = axis.axis_name == "x" and sum(map(len, texts)) > 40  # type: ignore[attr-defined]
    slant: style.Look = {"rotation": 30, "ha": "right"} if crowded else {}
    axis.set_ticks(places, texts, **slant)
