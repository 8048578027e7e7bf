"""Parameters over the course of learning, and as images."""

import math

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from clengine.analysis.plots import contents, style, tiles
from clengine.analysis.plots.contents import NothingToDraw
from clengine.analysis.plots.reading import last_filled, numbers, outline, sample, sampler, unpadded
from clengine.errors import SpecError, unknown

MOST_LINES = 100
MOST_TILES = 36
MOST_KERNELS = 144
MOST_PIXELS = 2_000_000
SMALLEST_SIDE = 8


def weights(result: xr.Dataset, name: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The history of one learned parameter, or of all. Of a large one, evenly spaced entries."""
    member = contents.one_member(result)
    learned = [n for n in contents.parameters(member) if "snapshot" in member[n].dims]
    if not learned:
        raise NothingToDraw("the result has no history of a learned parameter.")
    names = [contents.among("learned parameter", name, learned)] if name else learned[:10]
    if last_filled(member[names[0]], "snapshot") < 1:
        raise NothingToDraw("the result has the weights of only one step.")
    ax, drawn, left_out = style.axes(ax), [], len(learned) > 10 and not name
    for colour, each in zip(style.COLOURS, names, strict=False):
        dims = [str(dim) for dim in member[each].dims if dim != "snapshot"]
        whole = unpadded(member[each], dims)
        shown = sample(whole, dims, MOST_LINES // len(names))
        source, take = sampler(whole, dims, MOST_LINES // len(names))
        x, rows = outline(source, "snapshot", take)
        # A symmetric matrix has each number twice, and a diagonal of zeros.
        rows = np.unique(rows.reshape(-1, len(x)), axis=0)
        distinct = rows[rows.any(1)] if rows.any() else rows
        for row in distinct:
            style.line(ax, x, row, color=colour, lw=1, ms=2)
        if len(names) > 1:
            style.key(ax, each, color=colour)
        drawn.append(rows.ravel())
        left_out |= shown.size < whole.size
    style.tame(ax, np.concatenate(drawn))
    style.whole_ticks(ax)
    title = f"History of {names[0] if len(names) == 1 else 'the weights'}"
    title += " (a sample)" if left_out else ""
    caption = contents.caption(member, shown)
    return style.finish(ax, title, caption, "step", "value")


def images(
    result: xr.Dataset,
    name: str | None = None,
    *,
    shape: tuple[int, int] | None = None,
    limits: style.Limits = None,
    ax: Axes | None = None,
) -> Axes:
    """A parameter's last values: an image for each unit that is joined to one, or else a matrix.

    `shape` lays out the first group's units, if the spec does not and they are no square of inputs.
    """
    member = contents.one_member(result)
    if name and name not in member.data_vars:
        raise SpecError(unknown("parameter", name, contents.parameters(member)))
    whole = contents.last_values(member, name or default_image(member))
    whole = unpadded(whole, dims := list(map(str, whole.dims)))
    if len(dims) == 2 and not (shape or _image_shape(member, whole)):
        is_turned = contents.shape_of(whole, dims[1]) and _image_shape(member, whole.T)
        whole, dims = (whole.T, dims[::-1]) if is_turned else (whole, dims)
    if not dims:
        raise NothingToDraw(f"{whole.name} is one number.")
    if shape and (len(shape) != 2 or min(shape) < 1 or math.prod(shape) != whole.shape[0]):
        count = f"{whole.shape[0]:,} units of {dims[0]}"
        raise SpecError(f"expected the rows and columns of the {count}, not {shape}.", "shape")
    shape, ax, x, y = shape or _image_shape(member, whole), style.axes(ax), "", ""
    title = str(whole.name)
    if shape or len(dims) > 2:
        by = dims[1:] if shape else dims[:-2]
        shown = sample(whole, by, MOST_TILES).load().transpose(*by, ...)
        values = numbers(shown).reshape(-1, *(shape or shown.shape[-2:]))
        tiles.mosaic(ax, values, limits=limits)
        title += f", by {' and '.join(by)}" if by else ""
        x, y = ("", "") if shape else (dims[-1], dims[-2])
    else:
        shown = sample(whole, dims, MOST_PIXELS)
        values = np.atleast_2d(numbers(shown))
        x, y = dims[-1], dims[0] if len(dims) == 2 else ""
        bottom, right = whole[y].values[-1] + 0.5 if y else 0.5, whole[x].values[-1] + 0.5
        extent = (whole[x].values[0] - 0.5, right, bottom, whole[y].values[0] - 0.5 if y else -0.5)
        look = style.colouring(values, limits=limits)
        drawn = ax.imshow(values, aspect="auto", extent=extent, **look)
        style.colour_bar(ax, drawn, "value")
        style.whole_ticks(ax, "xy")
        ax.yaxis.set_visible(bool(y))
    title += " (a sample)" if shown.size < whole.size else ""
    return style.finish(ax, title, contents.caption(member, whole), x, y)


def kernels(
    result: xr.Dataset,
    name: str | None = None,
    *,
    limits: style.Limits = None,
    ax: Axes | None = None,
) -> Axes:
    """The last kernels of a convolution, by default the first. Of a colour input, in colour."""
    member = contents.one_member(result)
    if not (known := kernel_names(member)):
        raise NothingToDraw("no parameter is the kernel of a convolution.")
    name = contents.among("kernel", name or known[0], known)
    whole = contents.last_values(member, name)
    whole = unpadded(whole, dims := list(map(str, whole.dims)))
    field, ax = name.removesuffix("_w"), style.axes(ax)
    sources = whole.sizes.get(f"{field}_source", 1)
    source = contents.spec_of(member)["fields"][field]["of"]
    is_colour = sources == tiles.COLOUR_CHANNELS and source in contents.encodings(member)["inputs"]
    if is_colour or sources == 1 or len(dims) < 4:
        shown = sample(whole, dims[:-3], MOST_KERNELS)
        values = numbers(shown)
        values = np.moveaxis(values, -3, -1) if is_colour else values
        values = values.reshape(-1, *values.shape[-2 - is_colour :])
        tiles.mosaic(ax, values, "weight", limits)
        x = y = ""
    else:
        shown = sample(whole, dims[:2], MOST_KERNELS)
        values = numbers(shown).reshape(-1, *shown.shape[-2:])
        tiles.mosaic(ax, values, "weight", limits, columns=shown.shape[1])
        x, y = "source channel", "channel"
    title = f"Kernels of {field}"
    if shown.size < whole.size:
        title += " (a sample)"
    return style.finish(ax, title, contents.caption(member, whole), x, y)


def kernel_names(member: xr.Dataset) -> list[str]:
    """The weights of those fields that have the dimensions of a convolution's."""
    fields = contents.spec_of(member).get("fields") or {}
    weights = {field: member[f"{field}_w"] for field in fields if f"{field}_w" in member}
    return [str(w.name) for f, w in weights.items() if w.dims[-2:] == (f"{f}_row", f"{f}_column")]


def default_image(member: xr.Dataset) -> str:
    """The first matrix that comes from images, or else the largest learned one."""
    units = {
        name: member[name].isel(snapshot=0, missing_dims="ignore")
        for name in contents.parameters(member)
    }
    matrices = [name for name, array in units.items() if array.ndim > 1]
    if not matrices:
        raise NothingToDraw("no parameter is a matrix.")
    pictured = [name for name in matrices if _image_shape(member, units[name])]
    ranks = {name: ("snapshot" in member[name].dims, units[name].size) for name in matrices}
    return pictured[0] if pictured else max(ranks, key=ranks.__getitem__)


def _image_shape(member: xr.Dataset, array: xr.DataArray) -> tuple[int, int] | None:
    """The layout of the first axis. Without a `shape`, a large square of inputs is an image."""
    group, size = array.dims[0], array.shape[0]
    if math.prod(given := contents.shape_of(array, str(group))) == size and given:
        # Channels stand one above the other, so many would make a thin strip.
        is_few = math.prod(given[:-2]) <= tiles.COLOUR_CHANNELS
        return (size // given[-1], given[-1]) if is_few else None
    if not (encoding := contents.encodings(member)["inputs"].get(group)):
        return None
    copies = len(encoding["formulas"]) or 1  # a transform may join several versions of each image
    side = math.isqrt(size // copies)
    return (copies * side, side) if size == copies * side**2 and side >= SMALLEST_SIDE else None
