"""Reading no more of a lazy array than a picture can show, a block at a time."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

AT_ONCE = 1_000_000
LARGEST = 1e100
"""Beyond this, the arithmetic of an axis overflows. Only a diverging run gets there."""
SCATTERED_COST = 1000
"""Reading one entry by itself takes as long as reading this many in a row."""

Convert = Callable[[xr.DataArray], np.ndarray]


class Stretches(NamedTuple):
    """Consecutive stretches of an axis, which comes last. NaN counts as absent."""

    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def numbers(array: xr.DataArray) -> np.ndarray:
    values = array.values.astype(float)
    return np.where(np.isinf(values), np.nan, values.clip(-LARGEST, LARGEST))


def blocks(array: xr.DataArray, dim: str, multiple: int = 1) -> Iterator[xr.DataArray]:
    """Loaded pieces along `dim`, which comes last. Their lengths are multiples of `multiple`."""
    length = array.sizes[dim]
    size = multiple * max(1, AT_ONCE * length // max(1, array.size * multiple))
    for first in range(0, length, size):
        yield array.isel({dim: slice(first, first + size)}).load().transpose(..., dim)


def windows(
    array: xr.DataArray,
    dim: str,
    count: int,
    multiple: int = 1,
    convert: Convert = numbers,
) -> Stretches:
    """At most `count` of them, each a multiple of `multiple` long. Every entry is looked at."""
    width = multiple * math.ceil(array.sizes[dim] / (count * multiple))
    parts = []
    for block in blocks(array, dim, width):
        values, x = convert(block), block[dim].values
        starts, present = np.arange(0, len(x), width), ~np.isnan(values)
        sums = np.add.reduceat(np.where(present, values, 0), starts, -1)
        counts = np.add.reduceat(present, starts, -1, dtype=float)
        parts.append(
            (
                np.add.reduceat(x, starts) / np.diff([*starts, len(x)]),
                sums / np.where(counts, counts, np.nan),
                np.fmin.reduceat(values, starts, -1),
                np.fmax.reduceat(values, starts, -1),
            )
        )
    return Stretches(*(np.concatenate(each, -1) for each in zip(*parts, strict=True)))


def outline(
    array: xr.DataArray, dim: str, convert: Convert = numbers
) -> tuple[np.ndarray, np.ndarray]:
    """Lines that look like the full ones: they pass through both extremes of every window."""
    x, mean, low, high = windows(array, dim, 1500, convert=convert)
    if len(x) == array.sizes[dim]:
        return x, low
    falling = np.gradient(mean, axis=-1) < 0
    pairs = np.stack([np.where(falling, high, low), np.where(falling, low, high)], -1)
    return x.repeat(2), pairs.reshape(*low.shape[:-1], -1)


def last_filled(array: xr.DataArray, dim: str) -> int:
    """The last place along `dim` that is neither padding nor after the end of the run, or -1."""
    line = array.isel({other: 0 for other in array.dims if other != dim})
    end, size = len(line), 16
    while end > 0:
        first = max(0, end - size)
        if len(found := np.flatnonzero(np.isfinite(line[first:end].values))):
            return first + int(found[-1])
        end, size = first, min(4 * size, AT_ONCE)
    return -1


def last_present(values: np.ndarray) -> np.ndarray:
    """The last number along the last axis, or NaN."""
    back = np.isfinite(values[..., ::-1]).argmax(-1)
    return np.take_along_axis(values, -1 - back[..., None], -1)[..., 0]


def sample(array: xr.DataArray, dims: list[str], most: int) -> xr.DataArray:
    """At most `most` entries over `dims`, evenly spaced along each."""
    strides = {}
    for done, dim in enumerate(sorted(dims, key=array.sizes.__getitem__)):
        kept = min(array.sizes[dim], max(1, int(most ** (1 / (len(dims) - done)) + 1e-9)))
        stride = array.sizes[dim] // kept
        first = (array.sizes[dim] - 1 - stride * (kept - 1)) // 2
        strides[dim], most = slice(first, first + stride * kept, stride), most // kept
    return array.isel(strides)


def sampler(array: xr.DataArray, dims: list[str], most: int) -> tuple[xr.DataArray, Convert]:
    """What to read for a `sample`, and how to take it from each block."""
    shown = sample(array, dims, most)
    if array.size > SCATTERED_COST * shown.size:
        return shown, numbers
    return array, lambda block: numbers(sample(block, dims, most))


def unpadded(array: xr.DataArray, dims: list[str]) -> xr.DataArray:
    """Without the units that only larger members of a sweep have."""
    lengths = {dim: last_filled(array, dim) + 1 for dim in dims if dim in array.dims}
    return array.isel({dim: slice(length) for dim, length in lengths.items() if length})
