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
from clengine.spec.findings import Findings, collecting
from clengine.spec.leaves import value_at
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
        default=None,
        description="The values to try, as a list or as `{label: value, ...}`. Without `set`, "
        "each value is `{path: value, ...}`.",
    )
    count: Count | None = Field(
        default=None,
        description="The number of seeds, which count up from the spec's. Only `seed` has this.",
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
    settings: list[dict[str, Any]]
    """For each label: the value of each path that it sets."""
    origin: str

    def overwrites(self, path: str) -> bool:
        return any(f"{path}.".startswith(f"{own}.") for own in self.paths or ["seed"])

    def apply(self, tree: Section, position: int) -> Section:
        if not self.paths:
            return assign(tree, ["seed"], int(self.labels[position]), self.origin)
        for path, value in self.settings[position].items():
            tree = assign(tree, path.split("."), value, self.origin)
        return tree


def dimensions(tree: Section, findings: Findings | None = None) -> list[Dimension]:
    """With `findings`, those that are sound. What the others would have set is left out."""
    if tree.get("sweep") is None:
        return []
    with collecting(findings) as findings, findings.located(tree):
        entries = without_removed(tree["sweep"])
        if not isinstance(entries, dict):
            entries = {}
            with findings.noting():
                validate(SweepChoice, {"sweep": tree["sweep"]})
            findings.leave_out("sweep")
        found = []
        for name, given in entries.items():
            try:
                found.append(_entry(name, given, tree))
            except SpecError as error:
                findings.add(error.faults)
                findings.leave_out("sweep", name)
        with findings.part("sweep"):
            _check_together(found)
        for name, given in entries.items():
            if not findings.has(("sweep", name)):
                for path in _paths_as_written(given):
                    findings.leave_out(*path.split("."))
        return [dimension for dimension in found if findings.has(("sweep", dimension.name))]


def _entry(name: str, given: Any, tree: Section) -> Dimension:
    entry = validate(SweepChoice, {"sweep": {name: given}}).sweep[name]
    origin = tree["sweep"].origins[name]
    with within("sweep", name):
        if name == "seed" and entry.set in ([], ["seed"]):
            return Dimension(name, _seeds(entry, tree.get("seed", 0)), [], [], origin)
        return _dimension(name, entry, origin)


def _paths_as_written(entry: Any) -> list[str]:
    """What an entry that is at fault seems to set."""
    paths = value_at(entry, ("set",))
    if not isinstance(paths, list):
        paths = [paths]
    return [path for path in paths if isinstance(path, str) and path.split(".")[0] != "sweep"]


def _check_together(found: list[Dimension]) -> None:
    if len(found) > MOST_DIMENSIONS:
        raise SpecError(f"a sweep may have {MOST_DIMENSIONS} entries.")
    _check_overlaps(found)
    members = math.prod(len(dimension.labels) for dimension in found)
    variants = math.prod(len(dimension.labels) for dimension in found if dimension.paths)
    if members > MOST_MEMBERS or variants > MOST_VARIANTS:
        limits = f"{MOST_MEMBERS:,} members, and {MOST_VARIANTS:,} apart from seeds"
        raise SpecError(f"a sweep may have {limits}. This one has {members:,}.")


def _check_overlaps(found: list[Dimension]) -> None:
    """A later entry may refine an earlier one, but not undo it."""
    for earlier, later in itertools.combinations(sorted(found, key=lambda d: not d.paths), 2):
        for path in earlier.paths:
            if later.overwrites(path):
                message = f"the sweep {later.name!r} sets {path} too, so this one would do nothing."
                raise SpecError(message, earlier.name, "set")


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
    if isinstance(entry.values, dict):
        labels, values = list(entry.values), list(entry.values.values())
    elif isinstance(entry.values, np.ndarray) and entry.values.ndim:
        labels = values = entry.values.tolist()
    else:
        labels = values = entry.values if isinstance(entry.values, list) else []
    settings = [dict.fromkeys(entry.set, value) for value in values]
    if not entry.set and all(isinstance(value, dict) for value in values):
        settings = [{str(path): each for path, each in value.items()} for value in values]
    paths = entry.set or list(dict.fromkeys(path for each in settings for path in each))
    if not paths:
        raise SpecError("'set' must name what to change, such as energy.teacher.gamma.")
    for path in paths:
        if path.split(".")[0] in ("sweep", "from", "name"):
            raise SpecError(f"a sweep cannot set {path}.", "set" if entry.set else "values")
    return Dimension(name, _labels(labels), paths, settings, origin)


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
