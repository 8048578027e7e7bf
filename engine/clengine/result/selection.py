"""One member of a result, or of whatever a user has selected from one."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from clengine.errors import SpecError, Worded, unknown
from clengine.plugin.sources import Patterns
from clengine.result.attributes import HELD_OUT_KEYS
from clengine.result.sources import stored_tree
from clengine.spec.sweep import Dimension, dimensions
from clengine.spec.tree import Section
from clengine.system.data import Prepared
from clengine.system.encoding import Encoding
from clengine.system.symbols import Axis, shape_of

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class Selection:
    result: xr.Dataset
    """Without the dimensions of the sweep."""
    tree: Section
    """The member's spec as it was given."""
    variant: int
    place: int
    """In the flattened sweep."""

    @property
    def path(self) -> Path | None:
        """Of the file that it comes from, if that is known."""
        source = self.result.encoding.get("source")
        return Path(source) if isinstance(source, str) else None

    @cached_property
    def status(self) -> str:
        # xarray's `where` spreads a variable along its condition, and fills the rest with NaN.
        return next(each for each in self.variable("status").values.flat if isinstance(each, str))

    @cached_property
    def steps_done(self) -> int:
        return int(self.variable("steps_done").max())

    @cached_property
    def _data(self) -> dict[str, Any]:
        record = json.loads(self.result.attrs["encodings"])
        return record["distinct"][record["by_variant"][self.variant]]

    @property
    def patterns(self) -> int:
        """How many training rows the run had."""
        return self._data["patterns"]

    @property
    def outline(self) -> Prepared:
        """The run's data without its rows."""
        held_out = {label: self._data.get(key, []) for label, key in HELD_OUT_KEYS.items()}
        return Prepared.outline(self.encodings, self.patterns, held_out)

    @cached_property
    def encodings(self) -> dict[str, dict[str, Encoding]]:
        """By part and group, for every group that had data."""
        return {
            part: {name: Encoding(**each) for name, each in self._data.get(part, {}).items()}
            for part in vars(Patterns())
        }

    def variable(self, name: str) -> xr.DataArray:
        if name not in self.result.variables:
            raise SpecError(f"this selection has left out {name!r}.")
        return self.result[name]

    def values(self, stored: xr.DataArray, axes: Sequence[Axis]) -> np.ndarray:
        """The member's own entries, by their labels, in whatever order the selection has them."""
        for axis in axes:
            # It may be selected away, or be that of an observed field of size 1, which has none.
            if axis.name not in stored.dims and (axis.name in stored.coords or axis.size == 1):
                stored = stored.expand_dims(axis.name)
            stored = stored.isel({axis.name: _places(stored, axis)})
        # Other dimensions, such as the units of a `shared` parameter in a sweep, only repeat it.
        repeats = stored.load().transpose(..., *(axis.name for axis in axes)).values
        repeats = repeats.reshape(-1, *shape_of(axes))
        is_whole = np.isfinite(repeats).reshape(len(repeats), -1).all(axis=1)
        return np.asarray(repeats[is_whole.argmax()])

    def indices(self, name: str, dim: str) -> np.ndarray | None:
        """A variable of unit indices without its padding, or None if the result lacks it."""
        is_metric = dim in self.result.data_vars
        if name not in self.result or not (is_metric or dim in self.result[name].dims):
            return None
        found = self.values(self.result[name], [Axis(dim, self.result.sizes.get(dim, 1))])
        return found[np.isfinite(found)].astype(np.int32)

    def edges(self, term: str, legs: int, dim: str = "") -> np.ndarray | None:
        dim = dim or f"{term}_edge"
        ends = [self.indices(f"{term}_{letter}", dim) for letter in "ijklmnop"[:legs]]
        known = [each for each in ends if each is not None]
        return np.column_stack(known) if len(known) == legs else None


def _places(stored: xr.DataArray, axis: Axis) -> slice | np.ndarray:
    labels = stored[axis.name].values if axis.name in stored.dims else np.empty(0, int)
    if labels.dtype.kind not in "iu":  # the user's own
        labels = np.arange(len(labels))
    wanted = np.arange(axis.size)
    if np.array_equal(labels[: axis.size], wanted):
        return slice(axis.size)
    if not np.isin(wanted, labels).all():
        raise SpecError(f"this selection has only a part of {stored.name!r} along {axis.name!r}.")
    order = labels.argsort()
    return order[np.searchsorted(labels, wanted, sorter=order)]


def sweep_of(result: xr.Dataset, tree: Section) -> list[Dimension]:
    """With the result's labels. A stored spec spells paths and arrays, and so labels, otherwise."""
    known, found = json.loads(result.attrs.get("sweep_labels", "{}")), []
    for dimension in dimensions(tree):
        name, labels = dimension.name, dimension.labels
        if name in known:
            labels = np.array(known[name])
        elif result.sizes.get(name) == len(labels) and not np.isin(result[name], labels).all():
            labels = np.array(result[name].values.tolist())  # format 1 has no other record
        found.append(replace(dimension, labels=labels))
    return found


def chosen(result: xr.Dataset, at: Mapping[str, Any]) -> Selection:
    """`at` has a label for each dimension of the sweep in which the result still has a choice."""
    tree, variant, member = stored_tree(result.attrs), 0, 0
    swept = sweep_of(result, tree)
    if strays := sorted(at.keys() - {dimension.name for dimension in swept}):
        raise SpecError(unknown("sweep dimension", strays[0], [d.name for d in swept]), strays[0])
    for dimension in swept:
        name, labels = dimension.name, dimension.labels.tolist()
        if name not in result.coords:
            raise SpecError(f"this selection has dropped the label of {name!r}.", name)
        left = np.atleast_1d(result[name]).tolist()  # the caller may have selected some already
        label = at.get(name, left[0] if len(left) == 1 else None)
        found = [each for each in left if each in (label, json.dumps(label, default=str))]
        if not found:
            shown = ", ".join(map(str, left if len(left) <= 10 else [*left[:10], "..."]))
            example = Worded.of(f"--at {name}={left[0]}", f"at={{{name!r}: {left[0]!r}}}")
            problem = f"choose one {name!r} of this sweep: {shown}. Write "
            raise SpecError(example.between(problem, "."), name)
        if found[0] not in labels:
            message = f"the spec has no label {found[0]!r}. Give the whole result, and 'at'."
            raise SpecError(message, name)
        place = labels.index(found[0])
        tree = dimension.apply(tree, place)
        result = result.isel({name: left.index(found[0])}, missing_dims="ignore")
        member = member * len(labels) + place
        if dimension.paths:
            variant = variant * len(labels) + place
    return Selection(result, tree, variant, member)
