"""Groups and fields that have a shape, as images: feature maps, and patterns side by side."""

import math
from collections.abc import Iterator

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from clengine.analysis.plots import contents, style, tiles
from clengine.analysis.plots.contents import NothingToDraw
from clengine.analysis.plots.motion import end_of, replay
from clengine.analysis.plots.reading import numbers, unpadded
from clengine.errors import SpecError

MOST_MAPS = 64
MOST_PATTERNS = 8
MOST_ROWS = 6

Shape = tuple[int, ...]


def maps(
    result: xr.Dataset,
    name: str | None = None,
    *,
    shape: Shape | None = None,
    limits: style.Limits = None,
    ax: Axes | None = None,
) -> Axes:
    """Each channel of a group, an input or a replayed field, where the first phase ends.

    `shape` lays out one that has none.
    """
    member = contents.one_member(result)
    name, shape = _chosen(member, name, shape, [*map_names(member), *shapes(member)])
    array = ending(member, name).isel(pattern=0, missing_dims="ignore")
    values = _laid_out(array, name, shape).reshape(-1, *shape[-2:])
    ax, title = style.axes(ax), f"Feature maps of {name}" if len(values) > 1 else name
    if len(values) > MOST_MAPS:
        title += f" (the first {MOST_MAPS} of {len(values):,})"
    tiles.mosaic(ax, values[:MOST_MAPS], "value", limits)
    return style.finish(ax, title, contents.caption(member, array))


def patterns(
    result: xr.Dataset,
    name: str | None = None,
    *,
    shape: Shape | None = None,
    limits: style.Limits = None,
    ax: Axes | None = None,
) -> Axes:
    """A column for each stored pattern: its input or cue, where the first phase ends, its target.

    By default the rows are of the first image, and of all that have its size and belong to it.
    """
    member = contents.one_member(result)
    names = [name] if name else image_names(member)
    name, shape = _chosen(member, name, shape, names)
    if not _is_image(shape):
        raise NothingToDraw(f"{name} has {math.prod(shape[:-2])} channels. Draw it with `maps`.")
    rows = [(label, each, array) for each in names for label, array in _rows(member, each)]
    rows = rows[:MOST_ROWS]
    values = np.array([_laid_out(array, each, shape) for _, each, array in rows])
    count = max(1, int(np.isfinite(values[0]).reshape(values.shape[1], -1).any(1).sum()))
    # An answer may be on another scale than the data, as logits are.
    is_data = [not str(array.name).endswith("_v") for *_, array in rows]
    limits = limits or (style.span(values[is_data]) if any(is_data) else None)
    values = values[:, :count].reshape(len(rows) * count, -1, *shape[-2:])
    values = np.moveaxis(values, 1, -1) if values.shape[1] > 1 else values[:, 0]
    ax = style.axes(ax)
    tiles.mosaic(ax, values, "value", limits, columns=count if rows[1:] else None, is_grey=True)
    if rows[1:]:
        middles = (np.arange(len(rows)) + 0.5) * shape[-2] - 0.5
        ax.set_yticks(middles, [style.text(label, 12) for label, *_ in rows], size="small")
        ax.tick_params(length=0)
    drawn = max((array for *_, array in rows), key=lambda array: len(array.coords))
    title = "Patterns" if rows[1:] else f"Patterns: {rows[0][0]}"
    return style.finish(ax, title, contents.caption(member, drawn))


def shapes(member: xr.Dataset) -> dict[str, Shape]:
    """Of all that are stored and have rows and columns, in the order of the spec."""
    found = {name: contents.shape_of(member, name) for name in _stored(member)}
    return {name: shape for name, shape in found.items() if shape}


def map_names(member: xr.Dataset) -> list[str]:
    """Those that move, and are not among the `image_names`."""
    images = image_names(member)
    return [name for name in shapes(member) if f"{name}_v" in member and name not in images]


def image_names(member: xr.Dataset) -> list[str]:
    """The first image, and what has its shape, or its size and is an answer."""
    known = shapes(member)
    if not (shape := next(filter(_is_image, known.values()), None)):
        return []
    fields = contents.replayed_fields(member)
    answers = [name for name in _stored(member) if name in fields or f"{name}_target" in member]
    return [
        name
        for name in _stored(member)
        if member.sizes[name] == math.prod(shape)
        and (known[name][-2:] == shape[-2:] if name in known else name in answers)
    ]


def ending(member: xr.Dataset, name: str) -> xr.DataArray:
    """By pattern: where the first phase ends, or the input."""
    if f"{name}_v" not in member:
        return end_of(member[f"{name}_input"])
    return end_of(_first_phase(member, name))


def _first_phase(member: xr.Dataset, name: str) -> xr.DataArray:
    return replay(member, f"{name}_v", every_pattern=True).isel(phase=0, missing_dims="ignore")


def _is_image(shape: Shape) -> bool:
    return math.prod(shape[:-2]) in (1, tiles.COLOUR_CHANNELS)


def _stored(member: xr.Dataset) -> list[str]:
    spec = contents.spec_of(member)
    names = [name for name in (*spec["groups"], *(spec.get("fields") or ())) if name in member.dims]
    arrays = {name: member.get(f"{name}_v", member.get(f"{name}_input")) for name in names}
    return [n for n, array in arrays.items() if array is not None and "component" not in array.dims]


def _chosen(
    member: xr.Dataset, name: str | None, shape: Shape | None, usual: list[str]
) -> tuple[str, Shape]:
    if not (stored := _stored(member)):
        raise NothingToDraw("the result has no trajectories. Run with record.trajectories=ends.")
    if not (name or usual):
        raise NothingToDraw("no stored group or field has the shape of an image.")
    known = shapes(member)
    name = name or next((each for each in usual if each in known), usual[0])
    name = contents.among("stored group or field", name, stored)
    if shape is None and name not in known:
        raise SpecError(f"{name!r} has no rows and columns. Give them, as in shape=(8, 8).")
    shape = known[name] if shape is None else tuple(shape)
    if len(shape) < 2 or min(shape) < 1:
        raise SpecError(f"expected rows and columns, after any channels, not {shape}.", "shape")
    return name, shape


def _laid_out(array: xr.DataArray, name: str, shape: Shape) -> np.ndarray:
    """By pattern."""
    array = unpadded(array, [name])
    if (size := array.sizes[name]) != math.prod(shape):
        raise NothingToDraw(f"the {size:,} entries of {name} do not fill the shape {list(shape)}.")
    array = array.isel(pattern=slice(MOST_PATTERNS), missing_dims="ignore")
    return numbers(array.transpose(..., name)).reshape(-1, *shape)


def _rows(member: xr.Dataset, name: str) -> Iterator[tuple[str, xr.DataArray]]:
    if f"{name}_v" in member and _has_cue(member, name):
        course = _first_phase(member, name)
        if "time" in course.dims:
            yield f"{name}, start", end_of(course.isel(time=0, drop=True))
            yield f"{name}, end", end_of(course)
        else:
            yield name, end_of(course)
    else:
        yield name, ending(member, name)
    if f"{name}_target" in member and "pattern" in ending(member, name).coords:
        yield f"{name}, target", end_of(member[f"{name}_target"])


def _has_cue(member: xr.Dataset, name: str) -> bool:
    """Whether the data sets where it starts, or holds a part of it."""
    encodings, groups = contents.encodings(member), contents.spec_of(member)["groups"]
    given = (*encodings["initial"], *encodings["inputs"])
    return any(name in (each, groups.get(each, {}).get("of")) for each in given)
