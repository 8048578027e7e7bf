"""What `probe` and `landscape` find: basins of the energy, and the contrast over weight space."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from clengine.analysis import landscape as landscapes
from clengine.analysis.plots import contents, style
from clengine.analysis.plots.contents import NothingToDraw
from clengine.analysis.plots.reading import numbers
from clengine.analysis.probe import probe
from clengine.errors import SpecError

MOST_BASINS = 12


def basins(result: xr.Dataset, *, ax: Axes | None = None, **options: Any) -> Axes:
    """A well for each attractor, as deep as its energy and as wide as its share of the starts.

    It draws the dataset of `clengine.probe`, or calls that on a result with these `options`.
    """
    found, member = _found(result, "attractor" in result.dims, probe, options)
    about = found.attrs
    if not found.sizes["attractor"]:
        raise NothingToDraw(f"none of the {about['starts']:,} starts settled.")
    shown = found.sortby("share", ascending=False).isel(attractor=slice(MOST_BASINS))
    energies, shares = shown["energy"].values, 100 * shown["share"].values
    ax, edges = style.axes(ax), np.cumsum([0, *shares])
    rim = energies.max() + 0.6 * (np.ptp(energies) or 0.1 * abs(energies[0]) or 1)
    for k, usual in enumerate(shown["usual"].values):
        x = np.linspace(edges[k], edges[k + 1], 51)
        y = energies[k] + (rim - energies[k]) * np.linspace(-1, 1, 51) ** 2
        label = f"{shares[k]:.3g}% at {energies[k]:.4g}"
        ax.fill_between(x, y, rim, color=style.COLOURS[k % 10], alpha=0.5, lw=0, label=label)
        if usual:
            ax.plot(x[25], y[25], "k*", ms=11, label="the usual start ends here")
    ax.set_xlim(0, 100)
    ax.set_ylim(energies.min() - 0.1 * (rim - energies.min()), rim)
    words = [f"pattern {about['pattern']}, step {about['step']:,}"]
    words += [f"spike at step {about['spike_step']:,}"] if "spike_step" in about else []
    words += [f"{about['unsettled']:,} unsettled"] if about["unsettled"] else []
    count = found.sizes["attractor"]
    title = "Basins" if count <= MOST_BASINS else f"The {MOST_BASINS} largest of {count:,} basins"
    x_label = f"share of {about['starts']:,} starts, %"
    caption = ", ".join(filter(None, [member, *words]))
    return style.finish(ax, title, caption, x_label, "energy of the attractor")


def landscape(
    result: xr.Dataset, name: str = "contrast", *, ax: Axes | None = None, **options: Any
) -> Axes:
    """The `contrast`, `loss` or `accuracy` along a line or over a plane in weight space.

    It draws the dataset of `clengine.landscape`, or calls that on a result with these `options`.
    """
    is_found = "spec" not in result.attrs and "step" in result.attrs and "contrast" in result
    found, member = _found(result, is_found, landscapes.landscape, options)
    array = found[contents.among("quantity", name, map(str, found.data_vars))]
    if not array.ndim or not np.isfinite(values := numbers(array)).any():
        raise NothingToDraw(f"this landscape has no finite {name} along a direction.")
    ax, axes = style.axes(ax), [array[dim] for dim in array.dims]
    labels, centre = [axis.long_name for axis in axes], f"weights of step {found.attrs['step']:,}"
    if array.ndim == 1:
        style.line(ax, axes[0].values, values, color=style.COLOURS[0], marker="o", ms=3)
        ax.axvline(0, color=style.GREY, ls=":", label=centre)
    else:
        # Cells, since contours would smooth over the cliffs between basins.
        cells = ax.pcolormesh(*axes, values.T, rasterized=True, **style.colouring(values, True))
        style.colour_bar(ax, cells, name)
        ax.plot(0, 0, "o", mfc="white", mec="black", label=centre)
    return style.finish(ax, f"Landscape of the {name}", member, *[*labels, name][:2])


def _found(
    result: xr.Dataset, is_found: bool, find: Any, options: dict[str, Any]
) -> tuple[xr.Dataset, str]:
    """The dataset to draw, and the words for the member that it belongs to."""
    if is_found:
        for option in options:
            raise SpecError(f"give this to clengine.{find.__name__}, which made the data.", option)
        return result, ""
    if "at" in options:
        raise SpecError("select the member first, as in result.sel(seed=3).cl.", "at")
    member = contents.one_member(result)
    # `member` is cut to the steps that it came to, and would pass for a selection of them.
    at = {name: member[name].item() for name in contents.swept(result)}
    found = find(result, at=at, **options)
    return found, contents.caption(member, xr.DataArray())
