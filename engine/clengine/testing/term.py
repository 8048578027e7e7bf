"""A term's derivatives against finite differences."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import xarray as xr

from clengine import plugin as api
from clengine.checking import check
from clengine.errors import RunError, SpecError
from clengine.execution import run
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
from clengine.testing.field import check_together, stands_alone

Simulate = Callable[[dict[str, Any]], xr.Dataset]


def check_term(
    subject: Subject,
    /,
    *,
    states: tuple[float, float] = (-1, 1),
    plugins: Iterable[object] = (),
    backend: str = "numpy",
    **options: Any,
) -> None:
    """The forces and learning signals of a run, against differences of the energy that it reports.

    `subject` is a term's class with its `options`, or a small spec, of which each term is checked
    on its own. Those that read fields or share parameters are checked together. Units and
    targets are drawn between the two `states`.
    """
    spec, plugins = spec_for(subject, options), list(plugins)
    with failing():
        setup = check(spec, plugins=plugins_for(subject, plugins)).job.cohorts[0].setup
        with_energy = {term.name for term in setup.system.terms if term.work == 0}
        terms = [
            (key, name, groups)
            for key, term in setup.spec.energy.items()
            if subject is spec or key == TESTED
            for name, groups in instances(key, term)
            if name in with_energy
        ]
        if not terms:
            raise AssertionError("there is no term with an energy to check.")
        alone_terms = [each for each in terms if stands_alone(setup, *each)]
        if len(alone_terms) < len(terms):
            label = subject.__name__ if isinstance(subject, type) else "the energy"
            check_together(label, setup, states, plugins_for(subject, plugins), backend)
        for key, name, groups in alone_terms:
            label = subject.__name__ if isinstance(subject, type) else f"term {name!r}"
            alone, declared = _Alone(setup, key, name, groups, states), type(setup.spec.energy[key])
            try:
                problem = alone.problem(declared, plugins, backend)
            except SpecError:
                if not issubclass(declared, api.ActionTerm):
                    raise
                # No flow is allowed on a saddle, but one is on its negative.
                problem = alone.problem(_negated(declared), plugins, backend)
                label = f"minus {label}"
            if problem:
                raise AssertionError(f"{label}: {problem}")


def _negated(declared: Any) -> type[api.Term]:
    class Negated(declared):
        def energy_formula(self) -> str:
            return f"-({super().energy_formula()})"

    return Negated


class _Alone:
    """One term of a spec, on groups that are all free, with every parameter open to learning."""

    def __init__(
        self, setup: Setup, key: str, name: str, groups: list[str], states: tuple[float, float]
    ) -> None:
        self.setup, self.name, self.random = setup, name, np.random.default_rng(0)
        system, tree, term = setup.system, setup.variant.tree, setup.spec.energy[key]
        self.entry = assign(tree["energy"][key], ["type"], TESTED, "")
        if isinstance(term, GroupTerm):
            self.entry = assign(self.entry, ["group"], groups[0], "")
        self.keys = {f"{name}_{p}": option_keys(term, p) for p in term.declared_parameters()}
        self.values = {p: generic(setup.bindings.parameters[p], self.random) for p in self.keys}
        shapes = {g: shape_of(system.state_axes(g)) for g in groups}
        self.state = {g: self.random.uniform(*states, (1, *shape)) for g, shape in shapes.items()}
        (built,) = (each for each in system.terms if each.name == name)
        self.targets = {
            g: self.random.uniform(*states, self.state[g].shape)
            for g in groups
            if built.energy.has(BETA)
        }
        self.spec: dict[str, Any] = {"groups": {}, "seed": setup.spec.seed}
        for group in shapes:
            root = tree["groups"][system.root_of(group).name]
            kept = {key: root[key] for key in ("activation", "components") if key in root}
            shape = setup.spec.groups[group].shape or [system.groups[group].axis.size]
            self.spec["groups"][group] = {"shape": shape, "gain": 1.25, **kept}
        if path := setup.spec.path:
            self.spec["path"] = {"points": path.points, "dt": path.dt}

    def _energy(self, values: dict[str, np.ndarray]) -> dict[str, Any]:
        entry = self.entry
        for parameter, array in values.items():
            entry = assign(entry, list(self.keys[parameter]), learning_from(array), "")
        return {self.name: entry}

    def problem(self, term: type[api.Term], others: list[object], backend: str) -> str | None:
        simulate = partial(run, plugins=plugins_for(term, others), backend=backend)
        try:
            return next(chain(self._forces(simulate), self._signals(simulate)), None)
        except RunError:
            return NOT_FINITE

    def _forces(self, simulate: Simulate) -> Iterator[str]:
        """Pattern 0 takes one Euler step. The others each start with one unit moved up or down."""
        moves = [(g, k) for g, state in self.state.items() for k in sample(state.size, self.random)]
        count = 1 + 2 * len(moves)
        initial = {g: np.repeat(state, count, axis=0) for g, state in self.state.items()}
        for row, (group, unit) in enumerate(moves):
            initial[group].reshape(count, -1)[1 + 2 * row : 3 + 2 * row, unit] += [STEP, -STEP]
        targets = {g: np.repeat(rows, count, axis=0) for g, rows in self.targets.items()}
        dt = 2.0**-10
        dynamics = {"integrator": {"type": "bench_step", "dt": dt}, "duration": dt, "tolerance": 0}
        result = simulate(
            self.spec
            | {"energy": self._energy(self.values), "record": {"patterns": count}}
            | {"dynamics": dynamics | {"beta": 1.0 if targets else 0.0}}
            | {"data": {"initial": initial, "targets": targets}},
        ).isel(trace=0, phase=0)
        energy = result["trajectory_energy"].values[:, 0] / self.spec.get("path", {}).get("dt", 1)
        places, forces, slopes = [], [], []
        for row, (group, unit) in enumerate(moves):
            u, v = (result[f"{group}_{x}"].values.reshape(count, 2, -1)[..., unit] for x in "uv")
            up, down = 1 + 2 * row, 2 + 2 * row
            if abs(change := v[up, 0] - v[down, 0]) > STEP / 100:  # not where v is flat in u
                index = np.unravel_index(unit, self.state[group].shape[1:])
                places.append(f"{group}{list(map(int, index))}, at v = {v[0, 0]:.4g},")
                forces.append((u[0, 1] - u[0, 0]) / dt)
                slopes.append((energy[down] - energy[up]) / change)
        if off := worst(np.array(forces), np.array(slopes), TOLERANCE):
            place, force, slope = places[off[0]], forces[off[0]], slopes[off[0]]
            yield f"the force on {place} is {force:.7g}, but the energy gives {slope:.7g}."
        elif not np.any(forces):
            yield "it exerts no force at any state that was tried."

    def _signals(self, simulate: Simulate) -> Iterator[str]:
        """Member 0 learns at rate 1 without moving. The others each have one entry changed."""
        moves, versions = [], [self.values]
        for parameter, array in self.values.items():
            source = self.setup.bindings.parameters[parameter]
            for at, change in entries(source, self.random):
                moves.append((parameter, at))
                versions += [self.values | {parameter: array + s * change} for s in (1, -1)]
        if not moves:
            return
        # The rule has a taught phase, so any term needs a teacher. It depends on no parameter.
        group = next(iter(self.state))
        teacher = {f"{self.name} teacher": {"type": "bench_teacher", "group": group}}
        energies = {f"v{k}": self._energy(each) | teacher for k, each in enumerate(versions)}
        result = simulate(
            self.spec
            | {"energy": energies["v0"], "record": {"trajectories": "none"}}
            | {"dynamics": {"integrator": "bench_rest", "duration": 0.1}}
            | {
                "data": {
                    "initial": self.state,
                    "targets": self.targets or {group: self.state[group]},
                }
            }
            | {"learning": {"rule": "bench_signal", "optimizer": {"rate": 1}}}
            | {"sweep": {"version": {"set": "energy", "values": energies}}},
        )
        energy = result["contrast"].values[:, 0]
        slopes = (energy[1::2] - energy[2::2]) / (2 * STEP)
        signals = np.array([-np.diff(result[p].values[0], axis=0)[0][at] for p, at in moves])
        if off := worst(signals, slopes, TOLERANCE):
            parameter, at = moves[k := off[0]]
            place = f"{self.keys[parameter][-1]}{list(map(int, at)) or ''}"
            yield (
                f"the learning signal of {place}, at {self.values[parameter][at]:.4g}, is "
                f"{signals[k]:.7g}, but the energy gives {slopes[k]:.7g}."
            )
