"""Putting the records of a run in their places, in memory or in a file.

A record is by the members and labels of one part. The result's axes have the labels of all parts,
so a part that lacks some of them leaves NaN there.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

import numpy as np

from clengine.result import attributes
from clengine.result.labels import leads, places_of
from clengine.result.layout import OF_TARGETS, RESERVED, Layout, Part
from clengine.result.shards import STATUSES, Record

if TYPE_CHECKING:
    import xarray as xr

Index = list[slice | np.ndarray]
"""One entry for the flattened sweep, and one for each other dimension."""


class Storage(Protocol):
    def write(self, name: str, index: Index, values: np.ndarray) -> None:
        """The values are broadcast."""

    def read(self, name: str, index: Index | None = None) -> np.ndarray: ...


def blank(dtype: np.dtype) -> np.ndarray:
    """What stands where nothing has been recorded."""
    return np.array({"f": np.nan, "S": STATUSES[0]}.get(dtype.kind, 0), dtype)


def selection(index: Index) -> tuple:
    if sum(isinstance(k, np.ndarray) for k in index) <= 1:
        return tuple(index)
    return np.ix_(*(np.r_[k] for k in index))


def compact(places: np.ndarray) -> slice | np.ndarray:
    """A slice where possible, as it is much faster."""
    is_run = len(places) > 0 and bool((np.diff(places) == 1).all())
    return slice(int(places[0]), int(places[-1]) + 1) if is_run else places


class InMemory:
    def __init__(self, layout: Layout) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.make_room(layout)

    def make_room(self, layout: Layout) -> None:
        """For the variables that it does not have yet."""
        for name in layout.variables.keys() - self.arrays.keys():
            nothing = blank(np.dtype(layout.variables[name].dtype))
            self.arrays[name] = np.full((layout.members, *layout.shape(name)), nothing)

    def write(self, name: str, index: Index, values: np.ndarray) -> None:
        self.arrays[name][selection(index)] = values

    def read(self, name: str, index: Index | None = None) -> np.ndarray:
        return self.arrays[name][selection(index or [])]


def _without_metrics(values: np.ndarray, dims: tuple[str, ...], part: Part) -> np.ndarray:
    """A field that is a metric has no dimension, and a matrix may have its axis on any side."""
    units = [len(part.coordinates[dim]) for dim in dims if dim not in RESERVED]
    return values.reshape(*values.shape[: 1 + len(dims) - len(units)], *units)


class Collector:
    def __init__(self, layout: Layout, storage: Storage) -> None:
        self.layout, self.storage = layout, storage
        self._places: dict[tuple, np.ndarray] = {}

    def put(self, part: Part, members: range, record: Record) -> None:
        if record.name in OF_TARGETS and record.name not in part.variables:
            return  # the kernels report a sum of no terms
        own = part.variables[record.name].dims
        dims = self.layout.variables[record.name].dims
        values = (
            np.array(STATUSES, "S")[record.values] if record.name == "status" else record.values
        )
        if values.ndim > 1 + len(own):
            values = _without_metrics(values, own, part)
        # A dimension that this part lacks, such as the snapshots of a frozen weight, is filled.
        values = values.transpose(0, *(1 + own.index(dim) for dim in dims if dim in own))
        values = np.expand_dims(values, tuple(k for k, dim in enumerate(dims, 1) if dim not in own))
        index = [compact(part.members[members.start : members.stop])]
        for dim, size in zip(dims, values.shape[1:], strict=True):
            start = record.starts.get(dim, 0)
            index.append(self.places(part, dim, slice(start, start + size) if dim in own else None))
        self.storage.write(record.name, index, values)

    def places(
        self, part: Part, dim: str, some: slice | np.ndarray | None = None
    ) -> slice | np.ndarray:
        """Where some of a part's labels, or all, stand among those of all members."""
        labels = self.layout.coordinates[dim]
        own = part.coordinates.get(dim, labels)
        some = slice(0, len(own)) if some is None else some
        if own is labels or leads(own, labels):
            return some
        key = dim, tuple(own) if isinstance(own, np.ndarray) else own
        if key not in self._places:
            self._places[key] = places_of(own[:], labels[:])
        return compact(self._places[key][some])

    def dataset(self, of_run: attributes.Attributes) -> xr.Dataset:
        import xarray as xr  # a quarter of a short command, which has no use for it

        layout, described = self.layout, attributes.of_variables(self.layout)
        swept, variables = tuple(map(len, layout.swept.values())), {}
        for name, variable in layout.variables.items():
            values = self.storage.read(name).reshape(swept + layout.shape(name))
            values = values.astype(str).astype(object) if name == "status" else values
            variables[name] = (*layout.swept, *variable.dims), values, described[name]
        for name, names in layout.names.items():
            variables[name] = names.dims, names.values.astype(str), described[name]
        axes = layout.swept | layout.coordinates
        coordinates = {dim: (dim, labels[:], described[dim]) for dim, labels in axes.items()}
        return xr.Dataset(variables, coordinates, of_run)
