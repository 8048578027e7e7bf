"""From a result back to a spec, with the weights of any step."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from clengine.backend.base import Backend, load
from clengine.errors import SpecError, unknown, within
from clengine.plugin.base import Catalogue
from clengine.plugin.files import Files
from clengine.plugin.loading.registry import Registry
from clengine.plugin.sources import Fitted
from clengine.plugin.terms import Graph
from clengine.plugin.values import Distribution, Parameter
from clengine.result.provenance import changed_class
from clengine.running.cohorts import Cohort
from clengine.running.job import prepare
from clengine.running.trainer import Trainer, state_of
from clengine.spec import yaml_text
from clengine.spec.load import expand_model, validate_experiment
from clengine.spec.sweep import dimensions
from clengine.spec.tree import Section, assign, from_python
from clengine.system.terms import instances, option_keys

if TYPE_CHECKING:
    import xarray as xr


def chosen(result: xr.Dataset, at: Mapping[str, Any]) -> tuple[xr.Dataset, Section, int]:
    """One member's part of a result, its spec, and the number of its variant."""
    variant = 0
    tree = yaml_text.read(
        result.attrs["spec_as_given"], lambda line: f"stored spec:{line}", Path.cwd()
    )
    swept = dimensions(tree)
    for name in at.keys() - {dimension.name for dimension in swept}:
        raise SpecError(unknown("sweep dimension", name, [d.name for d in swept]), name)
    for dimension in swept:
        name = dimension.name
        if name not in result.coords:
            raise SpecError(f"this selection has dropped the label of {name!r}.", name)
        left = np.atleast_1d(result[name]).tolist()  # the caller may have selected some already
        label = at.get(name, left[0] if len(left) == 1 else None)
        found = [each for each in left if each in (label, json.dumps(label, default=str))]
        if not found:
            shown = ", ".join(map(str, left[:10])) + ", ..." * (len(left) > 10)
            raise SpecError(
                f"choose one {name!r} of this sweep: {shown}. Write --at {name}={left[0]}.", name
            )
        place = dimension.labels.tolist().index(found[0])
        tree = dimension.apply(tree, place)
        result = result.isel({name: left.index(found[0])}, missing_dims="ignore")
        variant = variant * len(dimension.labels) + place if dimension.paths else variant
    return result, tree, variant


@dataclass(frozen=True)
class Member:
    """One member of a stored run."""

    result: xr.Dataset
    tree: Section
    cohort: Cohort
    backend: Backend
    obstacle: str = ""
    """Why its steps cannot be replayed."""

    @classmethod
    def of(cls, result: xr.Dataset, at: Mapping[str, Any], registry: Registry) -> Member:
        obstacle, catalogue = changed_class(result, registry), registry.catalogue
        with within("at"):
            result, tree, _ = chosen(result, at)
        return replace(
            cls.prepared(result, expand_model(tree, catalogue), catalogue), obstacle=obstacle
        )

    @classmethod
    def prepared(cls, result: xr.Dataset, tree: Section, catalogue: Catalogue) -> Member:
        files = Files()
        (cohort,) = prepare(validate_experiment(tree, catalogue), files).cohorts
        for path, digest in json.loads(result.attrs["file_hashes"]).items():
            if files.hashes.get(path, digest) != digest:
                raise SpecError(f"{path} has changed since this result was made.")
        return cls(result, tree, cohort, load(result.attrs["backend"]))

    def weights(self, step: int | None) -> dict[str, np.ndarray]:
        """After so many steps, or after the last. They are replayed if no snapshot has them."""
        done = int(self.result["steps_done"])
        step = done if step is None else step
        step = int(step) if isinstance(step, np.integer) else step
        if type(step) is not int or not 0 <= step <= done:
            raise SpecError(f"expected a step from 0 to {done}, not {step!r}.", "step")
        if not self.cohort.system.learned:
            return {}
        stored = self.result["snapshot"].values
        first = next(int(k) for k in stored[stored <= step][::-1] if self._has_snapshot(k))
        if first == step:
            return self._snapshot(step)
        trainer = self.trainer(first)
        if trainer.memory:
            trainer = self.trainer(0)
        return {name: values[0] for name, values in trainer.weights_at(step).items()}

    def trainer(self, step: int) -> Trainer:
        if self.obstacle:
            raise SpecError(f"this step has no snapshot, and {self.obstacle}", "step")
        weights = {name: values[None] for name, values in self._snapshot(step).items()}
        return Trainer(self.cohort, self.backend, state_of(weights), step)

    def _has_snapshot(self, step: int) -> bool:
        return all(np.isfinite(values).all() for values in self._snapshot(step).values())

    def _snapshot(self, step: int) -> dict[str, np.ndarray]:
        found = {}
        for quantity in self.cohort.system.learned:
            stored = self.result[quantity.name].sel(snapshot=step)
            # In a sweep of sizes or of `shared`, the stored array is wider than this member's.
            own = {axis.name: slice(axis.size) for axis in quantity.axes}
            found[quantity.name] = stored.isel(
                {dim: own.get(str(dim), 0) for dim in stored.dims}
            ).values
        return found

    def spec_with(self, weights: Mapping[str, np.ndarray]) -> Section:
        """The member's spec, with these as the first values of its parameters."""
        setup, tree, origin = self.cohort.setup, self.tree, self.tree.origin
        # What was drawn belongs to the trained network, whatever seed it is given next.
        drawn = (
            n
            for n, source in setup.ledger.parameters.items()
            if isinstance(source.value, Distribution)
        )
        weights = {name: self.cohort.drawn(name)[0] for name in drawn} | dict(weights)
        for key, term in setup.spec.energy.items():
            if isinstance(getattr(term, "edges", None), Graph):
                tree = assign(tree, ["energy", key, "edges"], self.cohort.edges[key], origin)
            names = [name for name, _ in instances(key, term)]
            if names != [key] and any(
                f"{names[0]}_{p}" in weights for p in term.declared_parameters()
            ):
                tree = _split(tree, key, dict(instances(key, term)))
            for name in names:
                for option in term.declared_parameters():
                    path = ["energy", name, *option_keys(term, option)]
                    tree = _with_init(tree, path, weights.get(f"{name}_{option}"), origin)
        for name in setup.spec.groups:
            tree = _with_init(tree, ["groups", name, "gain"], weights.get(f"{name}_gain"), origin)
        # The weights belong to these scalings and classes, whatever rows they are given next.
        for part, groups in setup.data.encodings.items():
            for name, encoding in groups.items():
                if kept := {
                    key: value for key in Fitted.model_fields if (value := getattr(encoding, key))
                }:
                    tree = assign(
                        tree, ["data", "fitted", part, name], from_python(kept, origin), origin
                    )
        return tree


def _split(tree: Section, key: str, terms: dict[str, list[str]]) -> Section:
    """One entry for each group of a term on a list of groups, as each now has its own values."""
    energy = Section(tree.origin)
    for other, entry in tree["energy"].items():
        for name, (group,) in terms.items() if other == key else ():
            energy.put(name, assign(entry, ["group"], group, tree.origin), tree.origin)
        if other != key:
            energy.put(other, entry, tree.origin)
    return assign(tree, ["energy"], energy, tree.origin)


def _with_init(tree: Section, path: list[str], values: np.ndarray | None, origin: str) -> Section:
    if values is None:
        return tree
    given: Any = tree
    for key in path:
        given = given.get(key) if isinstance(given, dict) else None
    entry = Section(origin)
    for key in (
        given.keys() & (Parameter.model_fields.keys() - {"init"}) if isinstance(given, dict) else ()
    ):
        entry.put(key, given[key], origin)
    entry.put("init", values.astype(float), origin)
    return assign(tree, path, entry, origin)
