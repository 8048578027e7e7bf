"""Derivatives through fields and tied parameters against finite differences."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from clengine import plugin as api
from clengine.checking import check
from clengine.errors import RunError
from clengine.network import Network
from clengine.plugin.terms import GroupTerm
from clengine.spec.tree import assign
from clengine.system.setup import Setup
from clengine.system.symbols import BETA, shape_of
from clengine.system.terms import instances, option_keys
from clengine.testing.bench import (
    NOT_FINITE,
    STEP,
    TESTED,
    TOLERANCE,
    Subject,
    entries,
    failing,
    generic,
    learning_from,
    plugins_for,
    sample,
    spec_for,
    worst,
)

TAUGHT = f"{TESTED}_taught"
"""A group of the bench. Its rule has a taught phase, so any spec needs a teacher."""


def check_field(
    subject: Subject,
    /,
    *,
    states: tuple[float, float] = (-1, 1),
    plugins: Iterable[object] = (),
    backend: str = "numpy",
    **options: Any,
) -> None:
    """The forces and learning signals that pass back through fields, against differences.

    `subject` is a field's class with its `options`, or a small spec. Every field is put into the
    energy, beside the spec's own terms. Units and targets are drawn between the two `states`.
    """
    plugins = plugins_for(subject, plugins)
    with failing():
        setup = check(spec_for(subject, options), plugins=plugins).job.cohorts[0].setup
        if not setup.spec.fields:
            raise AssertionError("there is no field to check.")
        label = subject.__name__ if isinstance(subject, type) else "the energy"
        check_together(label, setup, states, plugins, backend)


def stands_alone(setup: Setup, key: str, name: str, groups: list[str]) -> bool:
    """Whether a term needs nothing but its own groups and parameters."""
    (term,) = (each for each in setup.system.terms if each.name == name)
    own = (f"{name}_{option}" for option in setup.spec.energy[key].declared_parameters())
    reads_own = set(term.groups) == set(groups) and setup.system.fields.keys().isdisjoint(groups)
    return reads_own and setup.bindings.ties.keys().isdisjoint(own)


def check_together(
    label: str, setup: Setup, states: tuple[float, float], plugins: list[object], backend: str
) -> None:
    together = _Together(setup, states)
    network = Network(together.spec, plugins=plugins, backend=backend)
    try:
        problem = next(chain(together.forces(network), together.signals(network)), None)
    except RunError:
        problem = NOT_FINITE
    if problem:
        raise AssertionError(f"{label}: {problem}")


class _Together:
    """The fields and terms of a spec, on free groups, with every parameter open to learning."""

    def __init__(self, setup: Setup, states: tuple[float, float]) -> None:
        self.setup, self.random, system = setup, np.random.default_rng(0), setup.system
        self.values: dict[str, np.ndarray] = {}

        def drawn(name: str) -> np.ndarray:
            points = (system.path.axis.size,) if system.path else ()
            shape = (*points, 1) if name == TAUGHT else shape_of(system.state_axes(name))
            return self.random.uniform(*states, (1, *shape))

        groups = {
            name: {"shape": list(group.shape)}
            | ({"components": group.width} if group.component else {})
            for name, group in system.groups.items()
            if not group.field
        }
        taught = [term.groups[0] for term in system.terms if term.energy.has(BETA)]
        self.state = {name: drawn(name) for name in (*groups, TAUGHT)}
        self.targets = {name: drawn(name) for name in (*taught, TAUGHT)}
        tree = setup.variant.tree
        fields = {
            name: self._opened(name, tree["fields"][name], entry)
            for name, entry in (setup.spec.fields or {}).items()
        }
        self.spec: dict[str, Any] = {
            "seed": setup.spec.seed,
            "groups": groups | {TAUGHT: {"size": 1}},
            "fields": fields,
            "energy": dict(self._terms()),
            "dynamics": {"integrator": "bench_rest", "duration": 0.1, "tolerance": 0},
            "data": {"initial": self.state, "targets": self.targets},
            "learning": {"rule": "bench_signal"},
        }
        self.spec["energy"][TAUGHT] = {"type": "bench_teacher", "group": TAUGHT}
        self.spec["energy"][f"{TESTED}_of"] = {"type": "bench_reader", "group": [*groups, *fields]}
        if path := setup.spec.path:
            self.spec["path"] = {"points": path.points, "dt": path.dt}

    def _terms(self) -> Iterator[tuple[str, Any]]:
        """Those that have an energy, but for a plain action: no flow is allowed on a saddle."""
        with_energy = {term.name for term in self.setup.system.terms if term.work == 0}
        for key, term in self.setup.spec.energy.items():
            for name, groups in instances(key, term):
                if name not in with_energy:
                    continue
                if isinstance(term, api.ActionTerm) and stands_alone(self.setup, key, name, groups):
                    continue
                if term.force_formulas():  # which no energy can check
                    continue
                entry = self.setup.variant.tree["energy"][key]
                if isinstance(term, GroupTerm):
                    entry = assign(entry, ["group"], groups[0], "")
                yield name, self._opened(name, entry, term)

    def _opened(self, name: str, entry: Any, declared: api.Term | api.FieldType) -> Any:
        for option in declared.declared_parameters():
            if source := self.setup.bindings.parameters.get(f"{name}_{option}"):
                values = self.values[f"{name}_{option}"] = generic(source, self.random)
                entry = assign(entry, [*option_keys(declared, option)], learning_from(values), "")
        return entry

    def _energy(self, network: Network, state: dict[str, np.ndarray]) -> float:
        return float(network.state(state, self.targets, beta=1).energy[0])

    def forces(self, network: Network) -> Iterator[str]:
        found = network.state(self.state, self.targets, beta=1).force
        step = STEP * self.spec.get("path", {}).get("dt", 1)  # a force is per unit of path time
        places, forces, slopes = [], [], []
        for group, v in self.state.items():
            for unit in sample(v.size, self.random):
                change = STEP * (np.arange(v.size) == unit).reshape(v.shape)
                up, down = (
                    self._energy(network, self.state | {group: v + s * change}) for s in (1, -1)
                )
                index = list(map(int, np.unravel_index(unit, v.shape[1:])))
                places.append(f"{group}{index}, at v = {v.flat[unit]:.4g},")
                forces.append(found[group].flat[unit])
                slopes.append((down - up) / (2 * step))
        if off := worst(np.array(forces), np.array(slopes), TOLERANCE):
            place, force, slope = places[off[0]], forces[off[0]], slopes[off[0]]
            yield f"the force on {place} is {force:.7g}, but the energy gives {slope:.7g}."

    def signals(self, network: Network) -> Iterator[str]:
        if not self.values:
            return
        found = network.gradient(targets=self.targets, initial=self.state)
        places, signals, slopes = [], [], []
        for name, values in self.values.items():
            for at, change in entries(self.setup.bindings.parameters[name], self.random):
                energies = []
                for moved in (values + change, values - change):
                    network.parameters[name] = moved
                    energies.append(self._energy(network, self.state))
                network.parameters[name] = values
                index = list(map(int, at)) or ""
                places.append(f"the learning signal of {name}{index}, at {values[at]:.4g},")
                signals.append(np.reshape(found[name], values.shape)[at])
                slopes.append((energies[0] - energies[1]) / (2 * STEP))
        if off := worst(np.array(signals), np.array(slopes), TOLERANCE):
            place, signal, slope = places[off[0]], signals[off[0]], slopes[off[0]]
            yield f"{place} is {signal:.7g}, but the energy gives {slope:.7g}."
