"""Learning curves, with their spikes and their spread over seeds."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from numpy.lib.stride_tricks import sliding_window_view

from clengine.analysis.plots import contents, style
from clengine.analysis.plots.contents import NothingToDraw
from clengine.analysis.plots.reading import Stretches, windows
from clengine.errors import SpecError
from clengine.result.best import STEPS_BEST

WINDOWS = 400
LOOK_BACK = 5
MOST_SPIKES = 150
"""Per curve, the highest."""
EXTREMES = {"loss": "loss_max", "contrast": "contrast_min"}
AXES = ("step", "epoch", "angle_step")


def learning(
    result: xr.Dataset,
    name: str | Sequence[str] | None = None,
    *,
    spikes: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """A variable along the steps or epochs, or a list of them, such as the accuracy on each set.

    Seeds make a band, and other sweeps a curve each.
    """
    names = [name] if isinstance(name, str) and name else list(name or [main_curve(result)])
    dim = _axis_of(result, names)
    result, seeds = contents.first_seeds(result)
    members = list(_spread(result, max(1, len(style.COLOURS) // len(names))))
    curves = []
    for (setting, part), each in itertools.product(members, names):
        label = ", ".join(filter(None, [each.replace("_", " ") if names[1:] else "", setting]))
        curves.append((label, each, part, _curve(part, each, dim)))
    if not any(np.isfinite(curve.mean).any() for *_, curve in curves):
        raise NothingToDraw(f"the result has no finite {' or '.join(names)}.")
    ax, marked, has_best = style.axes(ax), False, False
    for colour, (label, each, part, curve) in zip(style.COLOURS, curves, strict=False):
        kept = np.isfinite(curve.mean).any(0)
        x, means = curve.x[kept], curve.mean[:, kept]
        low, middle, high = np.nanquantile(means, [0.25, 0.5, 0.75], 0).reshape(3, -1)
        if not seeds:
            low, high = curve.low[0, kept], curve.high[0, kept]
        label += f" ({trouble})" if (trouble := unfinished(part)) and label else ""
        style.line(ax, x, middle, color=colour, label=style.text(label) or None)
        ax.fill_between(x, low, high, color=colour, alpha=0.22, lw=0.6)
        # The contrast of many seeds would be lost among the marks.
        if spikes and each in EXTREMES and "loss" in part and (each == "loss" or not seeds):
            loss = curve if each == "loss" else _curve(part, "loss", dim)
            marked |= _mark(ax, curve, spiking(loss.high), colour)
        if not seeds and (best := _best(part, dim)) is not None:
            ax.axvline(best, color=colour, ls=":", lw=1, gid="best")
            has_best = True
    if has_best:
        style.key(ax, "best weights", ls=":", lw=1, color=style.GREY)
    if marked:
        style.key(
            ax,
            f"spike in {'one seed' if seeds else 'the loss'}",
            ls="",
            marker="v",
            ms=4,
            color=style.GREY,
        )
    _scale(ax, [(part, curve) for *_, part, curve in curves])
    style.whole_ticks(ax)
    x_label = "epoch" if dim == "epoch" else "step"
    words = [contents.caption(result, result[names[0]])]
    if contents.swept(result):
        words.append(unfinished(result))
    if early := int(contents.stopped(result).sum()):
        words.append(f"{early:,} stopped early" if contents.swept(result) else "stopped early")
    if seeds:
        words.append(f"median and quartiles of {seeds}")
    elif any((curve.high > curve.low).any() for *_, curve in curves):
        words.append(f"mean and range of neighbouring {x_label}s")
    if len(members) < (count := math.prod(result.sizes[d] for d in variant_dims(result))):
        words.append(f"{len(members)} of {count:,} settings")
    title = y_label = _quantity(names)
    if dim == "angle_step":
        title, y_label = f"{title} to the exact gradient", "degrees"
    return style.finish(ax, title.capitalize(), "; ".join(filter(None, words)), x_label, y_label)


def _axis_of(result: xr.Dataset, names: list[str]) -> str:
    arrays = [result[contents.among("curve", name, curve_names(result))] for name in names]
    dims = [dim for dim in AXES if any(dim in array.dims for array in arrays)]
    if len(dims) > 1:
        raise SpecError(
            f"some of these curves are along the {dims[0]}s, and others along the {dims[1]}s."
        )
    return dims[0]


def _quantity(names: list[str]) -> str:
    """What the curves have in common: `train_loss` and `test_loss` are both a loss."""
    if len(names) == 1:
        return names[0].replace("_", " ")
    return " and ".join(dict.fromkeys(name.rpartition("_")[2] for name in names))


def main_curve(result: xr.Dataset) -> str:
    """The loss, or the energy of a run that has no targets."""
    return "energy" if "energy" in result and "loss" not in result else "loss"


def curve_names(result: xr.Dataset) -> list[str]:
    contents.spec_of(result)
    names = [str(n) for n, array in result.data_vars.items() if set(AXES) & set(array.dims)]
    if not (names := [name for name in names if result[name].size]):
        raise NothingToDraw("the result has no steps of learning.")
    return names


def angle_names(result: xr.Dataset) -> list[str]:
    """Those that `record.gradient_angle` has stored."""
    return [str(name) for name, array in result.data_vars.items() if "angle_step" in array.dims]


def variant_dims(result: xr.Dataset) -> list[str]:
    return [dim for dim in contents.swept(result) if dim != "seed"]


def unfinished(result: xr.Dataset) -> str:
    """Such as "2 diverged". A median would hide them."""
    counts = Counter(result["status"].values.flat if "status" in result else ())
    return ", ".join(f"{count:,} {status}" for status, count in counts.items() if status != "done")


def epoch_windows(result: xr.Dataset, array: xr.DataArray, count: int) -> Stretches:
    """Of whole epochs if there are enough, so that the order of the patterns leaves no ripple."""
    epoch = contents.entries_per_epoch(result)
    return windows(array, "step", count, epoch if 25 * epoch <= array.sizes["step"] else 1)


def spiking(peaks: np.ndarray) -> np.ndarray:
    """Where a window's peak is over twice those before it, by a twentieth of the highest."""
    padded = np.pad(peaks, [(0, 0), (LOOK_BACK, 0)], constant_values=np.inf)[:, :-1]
    before = np.fmax.reduce(sliding_window_view(padded, LOOK_BACK, -1), -1)
    return (peaks > 2 * before) & (peaks - before > np.fmax.reduce(peaks, -1, keepdims=True) / 20)


def _spread(result: xr.Dataset, most: int) -> Iterator[tuple[str, xr.Dataset]]:
    """At most so many of the sweep's settings, from the first to the last."""
    dims = variant_dims(result)
    grid = list(itertools.product(*(range(result.sizes[dim]) for dim in dims)))
    for k in np.linspace(0, len(grid) - 1, min(len(grid), most)).round():
        part = contents.reached(result.isel(dict(zip(dims, grid[int(k)], strict=True))))
        yield ", ".join(f"{dim} = {contents.shown(part[dim].item())}" for dim in dims), part


def _curve(part: xr.Dataset, name: str, dim: str) -> Stretches:
    """One row per seed."""
    if dim != "step":
        x, mean, low, high = windows(part[name], dim, 4 * WINDOWS)
    else:
        x, mean, low, high = epoch_windows(part, part[name], WINDOWS)
    if (extreme := EXTREMES.get(name)) in part:
        further = epoch_windows(part, part[extreme], WINDOWS)
        low, high = np.fmin(low, further.low), np.fmax(high, further.high)
    return Stretches(x, *map(np.atleast_2d, (mean, low, high)))


def _best(member: xr.Dataset, dim: str) -> float | None:
    """The step or the epoch of the best weights."""
    if STEPS_BEST not in member or np.isnan(step := member[STEPS_BEST].item()):
        return None
    return step / contents.steps_per_epoch(member) if dim == "epoch" else step


def _mark(ax: Axes, curve: Stretches, found: np.ndarray, colour: np.ndarray) -> bool:
    found = found & np.isfinite(curve.mean)
    following = np.pad(curve.high[:, 1:], [(0, 0), (0, 1)], "constant", constant_values=np.nan)
    heights = np.fmax(curve.high, following)[found]  # a spike may crest in the next window
    highest = np.argsort(-heights)[:MOST_SPIKES]
    x, size = curve.x[np.nonzero(found)[1]], 5 if len(found) == 1 else 3
    ax.plot(x[highest], heights[highest], "v", ms=size, color=colour, mew=0, gid="spikes")
    return bool(len(highest))


def _scale(ax: Axes, curves: list[tuple[xr.Dataset, Stretches]]) -> None:
    """It suits the members that did not fail, if there are any. The others leave the picture."""
    sound = [
        ~np.ravel(contents.failed(part)) if "status" in part else np.ones(len(curve.mean), bool)
        for part, curve in curves
    ]
    rows = sound if (some := any(each.any() for each in sound)) else [~each for each in sound]
    means, lows, highs = (
        np.concatenate(
            [curve[k][own].ravel() for (_, curve), own in zip(curves, rows, strict=True)]
        )
        for k in (1, 2, 3)
    )
    if style.is_wide(means) and not (lows < 0).any():
        ax.set_yscale("log")
        # One pattern's loss may pass through zero, which would squeeze the curve.
        ax.set_ylim(bottom=max(ax.get_ylim()[0], means[means > 0].min() / 30))
    else:
        style.tame(ax, means)
    if some and not all(each.all() for each in sound) and np.isfinite(means).any():
        is_log = ax.get_yscale() == "log"
        low, high = means[means > 0].min() if is_log else np.nanmin(lows), np.nanmax(highs)
        room = (high - low) / 4 or 1
        ax.set_ylim((low / 3, high * 10) if is_log else (low - room, high + room))
