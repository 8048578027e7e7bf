"""Dividing a sweep into cohorts.

The members of a cohort have one system, one data set and the same step counts. They differ only in
numbers, arrays and where their edges lie, so one kernel call can run them all.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sympy import sympify

from clengine.errors import SpecError
from clengine.formula.indices import Edges
from clengine.job.cohorts import Cohort, Family
from clengine.job.timetable import Recording, StepCounts, recording
from clengine.plugin.files import Files
from clengine.spec.findings import ALL_VARIANTS, ROWS, SUITED, Findings, collecting
from clengine.spec.load import Experiment
from clengine.spec.tree import located
from clengine.system.build import WHOLE, build
from clengine.system.data import Prepared
from clengine.system.fold import folded
from clengine.system.setup import Setup
from clengine.system.symbols import Schedule

CHECKED_VALUES = 2**18
"""Of a schedule, before the run. In a longer run, that is a sample."""
COHORT_ENTRIES = 2**24
"""A cohort holds at most this many parameters and states, unless one member has more."""
LEAST_ON_ONE_GRAPH = 4
TABLES_PER_END = 16


@dataclass(frozen=True)
class Job:
    """An experiment that has passed every check."""

    experiment: Experiment
    cohorts: list[Cohort]
    thinned: list[str]
    files: Files


@dataclass(frozen=True)
class _Members:
    """Some of one variant, which have one graph."""

    setup: Setup
    seeds: np.ndarray
    places: np.ndarray
    edges: Edges

    @property
    def graph(self) -> tuple[int, ...]:
        return tuple(map(id, self.edges.values()))


def prepare(experiment: Experiment, files: Files, data: Prepared | None = None) -> Job:
    """`data` stands in for that of the spec."""
    with collecting() as findings:
        job = job_of(experiment, build(experiment, files, findings, data), files, findings)
    return job


def job_of(experiment: Experiment, setups: list[Setup], files: Files, findings: Findings) -> Job:
    findings.require(*WHOLE, SUITED, ALL_VARIANTS)
    dimensions = experiment.dimensions
    places = np.arange(math.prod(len(d.labels) for d in dimensions)).reshape(
        [len(d.labels) for d in dimensions]
    )
    records = _alike(setups, lambda setup: setup.spec.record)
    chosen = [recording(alike[0].spec.record, setups, places.size) for alike in records]
    recordings = {
        s: found for alike, (found, _) in zip(records, chosen, strict=True) for s in alike
    }
    cohorts: list[Cohort] = []
    for relatives in _alike(
        setups, lambda s: (s.system, s.bindings.numbers.keys(), s.bindings.schedules.keys())
    ):
        family = Family(folded(relatives))
        teams: dict[tuple, list[_Members]] = {}
        for setup in relatives:
            at = tuple(setup.variant.position.get(d.name, slice(None)) for d in dimensions)
            course = _course(setup)
            for seeds, members, edges in _by_edges(
                setup, experiment.seeds_of(setup.variant), places[at].ravel()
            ):
                kept = _with_watched(recordings[setup], setup)
                key = (StepCounts.of(setup), kept, id(setup.data), course)
                teams.setdefault(key, []).append(_Members(setup, seeds, members, edges))
        for (counts, kept, *_), team in teams.items():
            kept = Recording(**vars(kept) | {"patterns": min(kept.patterns, counts.patterns)})
            for joined in _by_graph(team):
                cohorts += _packs(_cohort(family, joined, counts, kept))
    are_steps_known = findings.has(ROWS, ("learning", "epochs"), ("learning", "batch"))
    for cohort in cohorts:
        steps = _sample_of_steps(cohort)
        with findings.noting():
            check_schedules(cohort, steps if are_steps_known else steps[:1])
    thinned = list(dict.fromkeys(note for _, notes in chosen for note in notes))
    return Job(experiment, cohorts, thinned, files)


def _by_graph(team: list[_Members]) -> Iterator[list[_Members]]:
    """Many on one graph are a cohort, and so can share vectors. All the others are one together."""
    sharing: dict[tuple[int, ...], list[_Members]] = {}
    for each in team:
        sharing.setdefault(each.graph, []).append(each)
    others = []
    for alike in sharing.values():
        if sum(len(each.seeds) for each in alike) >= LEAST_ON_ONE_GRAPH:
            yield alike
        else:
            others += alike
    if others:
        yield others


def _cohort(family: Family, team: list[_Members], counts: StepCounts, kept: Recording) -> Cohort:
    parts = [(each.setup, each.seeds) for each in team]
    members = np.concatenate([each.places for each in team])
    shares_graph = len({each.graph for each in team}) == 1
    graphs = [team[0].edges] if shares_graph else [each.edges for each in team for _ in each.seeds]
    return Cohort(family, parts, members, graphs, counts, kept, 0, shares_graph)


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


def _course(setup: Setup) -> tuple:
    """What a cohort's members share of their learning, beyond the system and the step counts."""
    if not (learning := setup.spec.learning):
        return ()
    readings: tuple = getattr(learning.rule, "readings", tuple)()
    return learning.order, readings, learning.stop and learning.stop.watch, learning.keep


def _with_watched(kept: Recording, setup: Setup) -> Recording:
    """The set that `learning.stop` watches is scored, whatever `record.evaluate` says."""
    stop = setup.spec.learning.stop if setup.spec.learning else None
    if not stop or stop.scored_set in ("", *kept.evaluate):
        return kept
    return replace(kept, evaluate=(*kept.evaluate, stop.scored_set))


def _by_edges(setup: Setup, seeds: np.ndarray, members: np.ndarray) -> Iterator[tuple]:
    """A generated graph differs by seed."""

    def edges(seed: int) -> dict[str, np.ndarray]:
        return {name: source(int(seed)) for name, source in setup.bindings.edges.items()}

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
    if not whole.shares_graph:  # each has its own tables, and perhaps those of a factorisation
        entries += TABLES_PER_END * sum(edges.size for edges in whole.edges.values())
    entries = max(entries, whole.trace_size if system.learning else 0)
    count = min(total, math.ceil(total * entries / COHORT_ENTRIES))
    for first, stop in itertools.pairwise(total * k // count for k in range(count + 1)):
        yield replace(whole.part(range(first, stop)), usual=stop - first)


def _sample_of_steps(cohort: Cohort) -> np.ndarray:
    if not cohort.setup.bindings.schedules:
        return np.empty(0, np.int64)
    last, count = max(cohort.counts.steps - 1, 0), max(64, CHECKED_VALUES // len(cohort.members))
    return np.unique(np.linspace(0, last, min(last + 1, count)).astype(np.int64))


def check_schedules(cohort: Cohort, steps: np.ndarray) -> None:
    of_rates = {s.name for q in cohort.system.learned for s in sympify(q.rate).atoms(Schedule)}
    for name, values in cohort.schedules(steps):
        faults = {"has no finite value": ~np.isfinite(values)}
        faults["makes a rate negative"] = (values < 0) & (name in of_rates)
        for fault, found in faults.items():
            if found.any():
                with located(cohort.setup.variant.tree):
                    message = f"this {fault} at step {steps[found.any(axis=0).argmax()]}."
                    raise SpecError(message, *name.split("."), "schedule")
