"""A cohort: members of a sweep that one kernel call can run side by side."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from clengine.formula.evaluate import evaluate
from clengine.formula.indices import Edges
from clengine.job.timetable import Recording, StepCounts, moment_size
from clengine.plan.routines.live import Request
from clengine.plan.routines.routine import LiveName, Name, Routine, plan, plan_live
from clengine.plugin.sources import Patterns
from clengine.result.labels import NO_MARKS, Marks
from clengine.spec.stop import Stop
from clengine.system.parts import System
from clengine.system.setup import EPOCH, EPOCHS, STEP, STEPS, Setup


class Family:
    """The variants of a sweep that share a system, and with it their compiled routines."""

    def __init__(self, system: System) -> None:
        self.system = system
        self._routines: dict[tuple, Routine] = {}
        self._by_batch: dict[int, Family] = {}

    def routine(self, name: Name, patterns: int = 1) -> Routine:
        if (name, patterns) not in self._routines:
            self._routines[name, patterns] = plan(self.system, name, patterns)
        return self._routines[name, patterns]

    def live_routine(self, name: LiveName, request: Request, patterns: int = 1) -> Routine:
        key = name, request, patterns
        if key not in self._routines:
            self._routines[key] = plan_live(self.system, name, request, patterns)
        return self._routines[key]

    def with_batch(self, batch: int) -> "Family":
        assert self.system.learning
        if batch == self.system.learning.batch:
            return self
        if batch not in self._by_batch:
            learning = replace(self.system.learning, batch=batch)
            self._by_batch[batch] = Family(replace(self.system, learning=learning))
        return self._by_batch[batch]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_routines": {}}


@dataclass(frozen=True, eq=False)
class Cohort:
    family: Family
    parts: list[tuple[Setup, np.ndarray]]
    """Variants, each with some of its seeds."""
    members: np.ndarray
    """Their places in the flattened sweep."""
    graphs: list[Edges]
    """One for all members, or one for each."""
    counts: StepCounts
    recording: Recording
    usual: int
    """How many members the whole cohort has. Its parts compute in the same way as it does."""
    shares_graph: bool = True
    """Whether all members of the whole cohort do."""

    def part(self, members: range) -> "Cohort":
        firsts = np.cumsum([0, *(len(seeds) for _, seeds in self.parts)])
        parts = [
            (setup, seeds[max(members.start - first, 0) : members.stop - first])
            for (setup, seeds), first in zip(self.parts, firsts, strict=False)
            if members.start - len(seeds) < first < members.stop
        ]
        own = slice(members.start, members.stop)
        graphs = self.graphs[own] if len(self.graphs) > 1 else self.graphs
        return replace(self, parts=parts, members=self.members[own], graphs=graphs)

    def by_graph(self) -> list["Cohort"]:
        """Parts, each of which has one."""
        if len(self.graphs) == 1:
            return [self]
        return [self.part(range(k, k + 1)) for k in range(len(self.members))]

    def with_batch(self, batch: int) -> "Cohort":
        """For steps of up to so many rows. An epoch keeps its number of steps."""
        counts = replace(self.counts, batch=batch)
        return replace(self, family=self.family.with_batch(batch), counts=counts)

    @property
    def system(self) -> System:
        return self.family.system

    @property
    def setup(self) -> Setup:
        """Stands for all, in what they have in common."""
        return self.parts[0][0]

    @property
    def edges(self) -> Edges:
        """Those of the first member. All have as many."""
        return self.graphs[0]

    def side_by_side(self, copies: int = 1) -> int:
        """How many usually share the tables of a graph, among so many copies of the whole."""
        return copies * self.usual if self.shares_graph else 1

    @cached_property
    def seeds(self) -> np.ndarray:
        return np.concatenate([seeds for _, seeds in self.parts])

    @property
    def stop(self) -> Stop | None:
        """All members watch the same thing, each with its own goal and patience."""
        return self.setup.spec.learning.stop if self.setup.spec.learning else None

    @property
    def keeps_best(self) -> bool:
        return bool(self.setup.spec.learning and self.setup.spec.learning.keep == "best")

    @property
    def scored_sets(self) -> dict[str, Patterns]:
        sets = {name: getattr(self.setup.data, name) for name in self.recording.evaluate}
        return {n: rows for n, rows in sets.items() if rows is not None and self.system.learning}

    @cached_property
    def marks(self) -> dict[str, Marks]:
        """After how many steps each thing is recorded. `motion` and `angle_step` are taken during
        the step that follows."""
        counts, kept = self.counts, self.recording
        chosen = {
            "snapshot": (self.system.learning, counts.steps, kept.weights),
            "epoch": (self.scored_sets, counts.steps, counts.steps_per_epoch),
            "trace": (kept.patterns and not counts.period_steps, counts.steps, kept.trajectories),
            "motion": (kept.patterns and counts.period_steps, counts.steps - 1, kept.trajectories),
        }
        every = kept.gradient_angle or 1
        last_angle = (counts.steps - 1) // every * every
        chosen["angle_step"] = (kept.gradient_angle and counts.steps, last_angle, every)
        return {n: Marks.of(last, k) if on else NO_MARKS for n, (on, last, k) in chosen.items()}

    @property
    def moments(self) -> Marks:
        """The steps of the integrator that a trajectory keeps."""
        return Marks(self.counts.longest_phase, self.recording.stride)

    @property
    def trace_size(self) -> int:
        """The numbers in the trajectories of one member and pattern."""
        return moment_size(self.setup) * len(self.moments) if self.recording.patterns else 1

    def drawn(self, name: str) -> np.ndarray:
        """The first value of a parameter or quantity, for each member."""
        sources = [
            (s.bindings.parameters | s.bindings.sources)[name].draw(k) for s, k in self.parts
        ]
        return sources[0] if len(sources) == 1 else np.concatenate(sources)

    def each(self, values: list[Any]) -> np.ndarray:
        """One value for each variant, as one for each member."""
        return np.repeat(np.array(values), [len(seeds) for _, seeds in self.parts], axis=0)

    def schedules(self, steps: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Each schedule's name, and its value for each member at these steps."""
        counts = self.counts
        clock: dict = {STEP: 1.0 * steps, EPOCH: 1.0 * (steps // counts.steps_per_epoch)}
        # So that `step / steps` is 0 in a run of no epochs.
        clock |= {STEPS: np.float64(counts.steps or 1), EPOCHS: np.float64(counts.epochs or 1)}
        for symbol in self.setup.bindings.schedules:
            with np.errstate(all="ignore"):
                rows = [
                    evaluate(s.bindings.schedules[symbol], clock) + 0 * steps for s, _ in self.parts
                ]
            yield symbol.name, self.each(rows)
