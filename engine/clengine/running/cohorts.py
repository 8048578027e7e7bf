"""Dividing a sweep into cohorts: members that one machine can run side by side."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sympy import sympify

from clengine.backend.base import Backend, Machine
from clengine.errors import SpecError
from clengine.formula.evaluate import evaluate
from clengine.plan.network import stored_axes
from clengine.plan.routines import Name, Routine, plan
from clengine.plugin.files import Files
from clengine.plugin.sources import Patterns
from clengine.running.timetable import NO_MARKS, Marks, Recording, Timetable, moment_size, recording
from clengine.spec.load import Experiment
from clengine.spec.tree import located
from clengine.system.build import build
from clengine.system.fold import folded
from clengine.system.parts import System
from clengine.system.setup import EPOCH, STEP, Setup
from clengine.system.streams import uniforms
from clengine.system.symbols import Schedule

CHECKED_VALUES = 2**18
"""Of a schedule, before the run. In a longer run, that is a sample."""
COHORT_ENTRIES = 2**24
"""A cohort holds at most this many parameters and states, unless one member has more."""


class Family:
    """The variants of a sweep that share a system, and with it their compiled routines."""

    def __init__(self, setups: list[Setup]) -> None:
        self.system = folded(setups)
        self._routines: dict[tuple[str, int], Routine] = {}

    def routine(self, name: Name, patterns: int = 1) -> Routine:
        if (name, patterns) not in self._routines:
            self._routines[name, patterns] = plan(self.system, name, patterns)
        return self._routines[name, patterns]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_routines": {}}


@dataclass(frozen=True, eq=False)
class Cohort:
    family: Family
    parts: list[tuple[Setup, np.ndarray]]
    """Variants, each with some of its seeds."""
    members: np.ndarray
    """Their places in the flattened sweep."""
    edges: dict[str, np.ndarray]
    timetable: Timetable
    recording: Recording
    usual: int
    """How many members the whole cohort has. Its parts compute in the same way as it does."""

    def part(self, members: range) -> "Cohort":
        firsts = np.cumsum([0, *(len(seeds) for _, seeds in self.parts)])
        parts = [
            (setup, seeds[max(members.start - first, 0) : members.stop - first])
            for (setup, seeds), first in zip(self.parts, firsts, strict=False)
            if members.start - len(seeds) < first < members.stop
        ]
        return replace(self, parts=parts, members=self.members[members.start : members.stop])

    @property
    def system(self) -> System:
        return self.family.system

    @property
    def setup(self) -> Setup:
        """Stands for all, in what they have in common."""
        return self.parts[0][0]

    @cached_property
    def seeds(self) -> np.ndarray:
        return np.concatenate([seeds for _, seeds in self.parts])

    @property
    def scored_sets(self) -> dict[str, Patterns]:
        sets = {name: getattr(self.setup.data, name) for name in self.recording.evaluate}
        return {n: rows for n, rows in sets.items() if rows is not None and self.system.learning}

    @cached_property
    def marks(self) -> dict[str, Marks]:
        """After how many steps each thing is recorded. `motion` has the periods that are."""
        table, kept = self.timetable, self.recording
        chosen = {
            "snapshot": (self.system.learning, table.steps, kept.weights),
            "epoch": (self.scored_sets, table.steps, table.steps_per_epoch),
            "trace": (kept.patterns and not table.period_steps, table.steps, kept.trajectories),
            "motion": (kept.patterns and table.period_steps, table.steps - 1, kept.trajectories),
        }
        return {n: Marks.of(last, k) if on else NO_MARKS for n, (on, last, k) in chosen.items()}

    @property
    def moments(self) -> Marks:
        """The steps of the integrator that a trajectory keeps."""
        return Marks(self.timetable.longest_phase, self.recording.stride)

    @property
    def trace_size(self) -> int:
        """The numbers in the trajectories of one member and pattern."""
        return moment_size(self.setup) * len(self.moments) if self.recording.patterns else 1

    def drawn(self, name: str) -> np.ndarray:
        """The first value of a parameter or quantity, for each member."""
        sources = [(s.ledger.parameters | s.ledger.sources)[name].draw(k) for s, k in self.parts]
        return sources[0] if len(sources) == 1 else np.concatenate(sources)

    def each(self, values: list[Any]) -> np.ndarray:
        """One value for each variant, as one for each member."""
        return np.repeat(np.array(values), [len(seeds) for _, seeds in self.parts], axis=0)

    def schedules(self, steps: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Each schedule's name, and its value for each member at these steps."""
        clock = {STEP: 1.0 * steps, EPOCH: 1.0 * (steps // self.timetable.steps_per_epoch)}
        for symbol in self.setup.ledger.schedules:
            with np.errstate(all="ignore"):
                rows = [
                    evaluate(s.ledger.schedules[symbol], clock) + 0 * steps for s, _ in self.parts
                ]
            yield symbol.name, self.each(rows)

    def in_memory_order(self, name: str, array: np.ndarray) -> np.ndarray:
        """Between the spec's order of a quantity's axes and the plan's, either way."""
        quantity = self.system.quantities[name]
        return (
            array if stored_axes(self.system, quantity) == quantity.axes else array.swapaxes(-1, -2)
        )

    def machine(
        self, backend: Backend, routine: Routine, copies: int, usual_copies: int
    ) -> Machine:
        """A machine for so many copies of the members, with all that learning leaves alone."""
        count = len(self.members)
        machine = backend.machine(
            routine, self.system.dtype, copies * count, usual_copies * self.usual
        )

        def write(name: str, array: np.ndarray) -> None:
            machine.write(name, np.concatenate([array] * copies))

        for number in self.setup.ledger.numbers:
            write(
                f"number:{number.name}",
                self.each([s.ledger.numbers[number] for s, _ in self.parts]),
            )
        for name, quantity in self.system.quantities.items():
            if not quantity.learn:
                write(f"array:{name}", self.in_memory_order(name, self.drawn(name)))
        for name in routine.tables.keys() & routine.externals.keys():
            machine.write(name, routine.tables[name](self.edges))
        machine.write("steps:dynamics", np.array(self.timetable.dynamics_steps))
        machine.write("steps:rule", np.array(self.timetable.rule_steps))
        return machine

    def write_weights(self, machine: Machine, weights: Mapping[str, np.ndarray]) -> None:
        for name, array in weights.items():
            machine.write(f"array:{name}", self.in_memory_order(name, array))


def write_keys(machine: Machine, seeds: np.ndarray, purpose: str, first: int, count: int) -> None:
    """The keys of the random draws in some presentations: whole numbers that float32 can hold."""
    for name in ("key0", "key1"):
        machine.write(name, np.floor(uniforms(seeds, (purpose, name), count, first) * 2**24))


def write_patterns(machine: Machine, patterns: Patterns) -> None:
    for part, groups in vars(patterns).items():
        for group, rows in groups.items():
            machine.write(f"{part}:{group}", rows)


@dataclass(frozen=True)
class Job:
    """An experiment that has passed every check."""

    experiment: Experiment
    cohorts: list[Cohort]
    thinned: list[str]
    files: Files

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(dimension.labels) for dimension in self.experiment.dimensions)


def prepare(experiment: Experiment, files: Files) -> Job:
    dimensions = experiment.dimensions
    places = np.arange(math.prod(len(d.labels) for d in dimensions)).reshape(
        [len(d.labels) for d in dimensions]
    )
    swept_seeds = next((dimension.labels for dimension in dimensions if not dimension.paths), None)

    def seeds_of(seed: int) -> np.ndarray:
        return np.array([seed]) if swept_seeds is None else swept_seeds

    setups = [build(v, files, int(seeds_of(v.spec.seed)[0])) for v in experiment.variants]
    records = _alike(setups, lambda setup: setup.spec.record)
    chosen = [recording(alike[0].spec.record, setups, places.size) for alike in records]
    recordings = {
        s: found for alike, (found, _) in zip(records, chosen, strict=True) for s in alike
    }
    cohorts: list[Cohort] = []
    for relatives in _alike(
        setups, lambda s: (s.system, s.ledger.numbers.keys(), s.ledger.schedules.keys())
    ):
        family = Family(relatives)
        teams: dict[tuple, list[tuple[Setup, np.ndarray, np.ndarray, dict]]] = {}
        for setup in relatives:
            at = tuple(setup.variant.position.get(d.name, slice(None)) for d in dimensions)
            order = setup.spec.learning and setup.spec.learning.order
            for seeds, members, edges in _by_edges(
                setup, seeds_of(setup.spec.seed), places[at].ravel()
            ):
                shared = (id(setup.data), order, _readings(setup), *(id(e) for e in edges.values()))
                key = (Timetable.of(setup), recordings[setup], shared)
                teams.setdefault(key, []).append((setup, seeds, members, edges))
        for (timetable, kept, _), team in teams.items():
            kept = Recording(**vars(kept) | {"patterns": min(kept.patterns, timetable.patterns)})
            parts = [(setup, seeds) for setup, seeds, *_ in team]
            members = np.concatenate([members for _, _, members, _ in team])
            cohorts += _packs(Cohort(family, parts, members, team[0][3], timetable, kept, 0))
    for cohort in cohorts:
        _check_schedules(cohort)
    thinned = list(dict.fromkeys(note for _, notes in chosen for note in notes))
    return Job(experiment, cohorts, thinned, files)


def _alike(setups: list[Setup], key_of: Any) -> list[list[Setup]]:
    """Grouped by a key that can be compared, but not hashed."""
    keys: list[Any] = []
    groups: list[list[Setup]] = []
    for setup in setups:
        if (key := key_of(setup)) not in keys:
            keys.append(key)
            groups.append([])
        groups[keys.index(key)].append(setup)
    return groups


def _readings(setup: Setup) -> tuple[float, ...]:
    return getattr(setup.spec.learning and setup.spec.learning.rule, "readings", tuple)()


def _by_edges(setup: Setup, seeds: np.ndarray, members: np.ndarray) -> Iterator[tuple]:
    """Members run side by side only on the same graph, and a generated one differs by seed."""

    def edges(seed: int) -> dict[str, np.ndarray]:
        return {name: source(int(seed)) for name, source in setup.ledger.edges.items()}

    first = edges(seeds[0])
    if all(a is b for a, b in zip(first.values(), edges(seeds[-1]).values(), strict=True)):
        yield seeds, members, first
        return
    for k, seed in enumerate(seeds):
        for name, found in edges(seed).items():
            if len(found) != len(first[name]):
                raise SpecError(
                    f"the generator of {name!r} must give every seed as many edges.", "energy"
                )
        yield seeds[k : k + 1], members[k : k + 1], edges(seed)


def _packs(whole: Cohort) -> Iterator[Cohort]:
    system, total = whole.system, len(whole.members)
    shapes = [q.axes for q in system.quantities.values()] + [
        system.state_axes(g) for g in system.groups
    ]
    entries = 32 + sum(math.prod(axis.size for axis in axes) for axes in shapes)
    entries = max(entries, whole.trace_size if system.learning else 0)
    count = min(total, math.ceil(total * entries / COHORT_ENTRIES))
    for first, stop in itertools.pairwise(total * k // count for k in range(count + 1)):
        yield replace(whole.part(range(first, stop)), usual=stop - first)


def _check_schedules(cohort: Cohort) -> None:
    if not cohort.setup.ledger.schedules:
        return
    last, count = max(cohort.timetable.steps - 1, 0), max(64, CHECKED_VALUES // len(cohort.members))
    steps = np.unique(np.linspace(0, last, min(last + 1, count)).astype(np.int64))
    of_rates = {s.name for q in cohort.system.learned for s in sympify(q.rate).atoms(Schedule)}
    for name, values in cohort.schedules(steps):
        faults = {"has no finite value": ~np.isfinite(values)}
        faults["makes a rate negative"] = (values < 0) & (name in of_rates)
        for fault, found in faults.items():
            if found.any():
                with located(cohort.setup.variant.tree):
                    message = f"this {fault} at step {steps[found.any(axis=0).argmax()]}."
                    raise SpecError(message, *name.split("."), "schedule")
