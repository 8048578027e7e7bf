"""The keys of `sweep`, and the grid that they span."""

import itertools
import json
import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from clengine.errors import SpecError, within
from clengine.plugin.options import Count, Name, Options, one_or_list
from clengine.spec.tree import Section, assign
from clengine.spec.validation import validate, without_removed

MOST_MEMBERS = 10_000_000
MOST_VARIANTS = 100_000
MOST_DIMENSIONS = 16


class SweepEntry(Options):
    """One dimension of a sweep."""

    set: Annotated[list[str], one_or_list(str)] = Field(
        default=[], description="The dotted path to change, or a list of them."
    )
    values: Annotated[Any, WithJsonSchema({"type": ["array", "object"]})] = Field(
        default=None, description="A list, or `{label: value, ...}`."
    )
    count: Count | None = Field(
        default=None, description="For `seed` only: so many, from the spec's seed up."
    )

    @model_validator(mode="before")
    @classmethod
    def _has_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError("expected {set: path, values: [...]}, or {count: n} for the seed.")
        return given


class SweepChoice(Options):
    sweep: Annotated[dict[Name, SweepEntry], BeforeValidator(without_removed)] = Field(
        description="The dimensions of a grid of runs, by name."
    )


@dataclass(frozen=True)
class Dimension:
    """One entry of `sweep`. The entry `seed` sets no path: its members share one spec."""

    name: str
    labels: np.ndarray
    paths: list[str]
    values: list[Any]
    origin: str

    def overwrites(self, path: str) -> bool:
        return any(f"{path}.".startswith(f"{own}.") for own in self.paths or ["seed"])

    def apply(self, tree: Section, position: int) -> Section:
        if not self.paths:
            return assign(tree, ["seed"], int(self.labels[position]), self.origin)
        for path in self.paths:
            tree = assign(tree, path.split("."), self.values[position], self.origin)
        return tree


def dimensions(tree: Section) -> list[Dimension]:
    if tree.get("sweep") is None:
        return []
    found = []
    for name, entry in validate(SweepChoice, {"sweep": tree["sweep"]}).sweep.items():
        with within("sweep", name):
            origin = tree["sweep"].origins[name]
            is_seed = name == "seed" and entry.set in ([], ["seed"])
            if is_seed:
                found.append(Dimension(name, _seeds(entry, tree.get("seed", 0)), [], [], origin))
            else:
                found.append(_dimension(name, entry, origin))
    if len(found) > MOST_DIMENSIONS:
        raise SpecError(f"a sweep may have {MOST_DIMENSIONS} entries.", "sweep")
    _check_overlaps(found)
    members = math.prod(len(dimension.labels) for dimension in found)
    variants = math.prod(len(dimension.labels) for dimension in found if dimension.paths)
    if members > MOST_MEMBERS or variants > MOST_VARIANTS:
        limits = f"{MOST_MEMBERS:,} members, and {MOST_VARIANTS:,} apart from seeds"
        raise SpecError(f"a sweep may have {limits}. This one has {members:,}.", "sweep")
    return found


def _check_overlaps(found: list[Dimension]) -> None:
    """A later entry may refine an earlier one, but not undo it."""
    for earlier, later in itertools.combinations(sorted(found, key=lambda d: not d.paths), 2):
        for path in filter(later.overwrites, earlier.paths):
            message = f"the sweep {later.name!r} sets {path} too, so this one would do nothing."
            raise SpecError(message, "sweep", earlier.name, "set")


def _seeds(entry: SweepEntry, first: Any) -> np.ndarray:
    if (entry.count is None) == (entry.values is None):
        raise SpecError("give either 'count' or 'values'.")
    if entry.count is not None:
        if entry.count > MOST_MEMBERS:
            raise SpecError(f"a sweep may have {MOST_MEMBERS:,} members.", "count")
        # A bad `seed` is reported at its own place, when the spec is validated.
        usable = type(first) in (int, float) and 0 <= first < 2**63 - entry.count
        return np.arange(entry.count) + (int(first) if usable else 0)
    seeds = _labels(list(entry.values) if isinstance(entry.values, list | np.ndarray) else [])
    if seeds.dtype.kind != "i" or seeds.min() < 0:
        raise SpecError("seeds are whole numbers from 0 up.", "values")
    return seeds


def _dimension(name: str, entry: SweepEntry, origin: str) -> Dimension:
    if entry.count is not None:
        raise SpecError("only the sweep called 'seed' has a count. Give 'values'.", "count")
    if not entry.set:
        raise SpecError("'set' must name what to change, such as energy.teacher.gamma.")
    for path in entry.set:
        if path.split(".")[0] in ("sweep", "from", "name"):
            raise SpecError(f"a sweep cannot set {path}.", "set")
    if isinstance(entry.values, dict):
        labels, values = list(entry.values), list(entry.values.values())
    elif isinstance(entry.values, np.ndarray) and entry.values.ndim:
        labels = values = entry.values.tolist()
    else:
        labels = values = entry.values if isinstance(entry.values, list) else []
    return Dimension(name, _labels(labels), entry.set, values, origin)


def _labels(values: list[Any]) -> np.ndarray:
    if not values:
        raise SpecError("expected a list of values, or {label: value, ...}.", "values")
    labels = np.array([v if isinstance(v, str) else json.dumps(v, default=str) for v in values])
    numeric = all(isinstance(v, int | float | np.number) and type(v) is not bool for v in values)
    if numeric and np.array(values).dtype != object:
        labels = np.array(values)
    distinct, counts = np.unique(labels, return_counts=True)
    if counts.max() > 1:
        raise SpecError(f"the value {distinct[counts.argmax()]} is repeated.", "values")
    return labels
