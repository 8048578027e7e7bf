"""Scoring and replaying frozen weights.

No call changes a weight, so the weights of several steps run side by side, each in a copy of the
cohort. Arrays come and go by member, then by step, and then by pattern.
"""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from clengine.backend.base import Backend
from clengine.job.accuracy import Classes, classes_of, score_names
from clengine.job.cohorts import Cohort
from clengine.job.timetable import weights_size
from clengine.plan.ir.ports import Role
from clengine.plan.routines.frozen import frozen_phases
from clengine.plan.routines.routine import Routine
from clengine.plugin.sources import Patterns
from clengine.result.shards import Arrays
from clengine.running.driver import Driver, noise_keys
from clengine.running.health import serious
from clengine.system.parts import System
from clengine.system.symbols import Number

AT_THE_END = {"residual", "unconverged", "trouble"}
MOST_PATTERNS = 1024
AT_ONCE = 2**21
"""About how many numbers one call may write."""
MOST_SIDE_BY_SIDE = 256
MOST_PLANNED = 128
"""For more patterns than this, a routine is planned no differently."""


def usual_patterns(count: int) -> int:
    """What to plan a routine for, so that calls with about so many patterns share a kernel."""
    if count < 8:
        return 1 if count == 1 else 4
    return min(1 << (count - 1).bit_length(), MOST_PLANNED)


def sets_at_once(system: System) -> int:
    """How many sets of weights an analysis lets run side by side."""
    return int(np.clip(AT_ONCE // weights_size(system), 1, MOST_SIDE_BY_SIDE))


class Observer:
    def __init__(
        self, cohort: Cohort, backend: Backend, routine: Routine, usual_copies: int
    ) -> None:
        self.cohort, self.backend, self.routine = cohort, backend, routine
        self.usual_copies = usual_copies
        self._driver: Driver | None = None
        self.outputs = {
            name: math.prod(port.buffer.shape[1:])
            for name, port in routine.ports.items()
            if name.startswith("out:")
        }
        """The numbers in one row of each."""

    def loaded(self, weights: Mapping[str, np.ndarray], steps: np.ndarray) -> Driver:
        """A driver with a copy of the cohort for each step. `weights` are by member and step."""
        if self._driver is None or self._driver.copies != len(steps):
            self._driver = Driver(
                self.cohort, self.backend, self.routine, len(steps), self.usual_copies
            )
        self._driver.bind_parameters({name: _copies(array) for name, array in weights.items()})
        schedules = self.cohort.schedules(steps)
        self._driver.offer({f"schedule:{n}": _copies(values)[:, None] for n, values in schedules})
        return self._driver

    def go_on_from(self, driver: Driver, variables: Arrays, rows: int) -> None:
        """Let a simulation start where an earlier call left off, if there are `variables`."""
        driver.offer({"goes on": np.array([bool(variables)])})
        for name in driver.names(Role.INPUT):
            if name.startswith("before:"):
                driver.clear(name, rows)
        driver.offer({f"before:{name}": values for name, values in variables.items()})

    def portions(self, count: int, rows_each: int) -> list[slice]:
        """The first `count` patterns, divided among calls. Sums depend on the division."""
        size = self.cohort.usual * self.usual_copies * rows_each * sum(self.outputs.values())
        stride = max(1, min(AT_ONCE // size, MOST_PATTERNS))
        return [slice(first, min(first + stride, count)) for first in range(0, count, stride)]

    def call(self, driver: Driver, portion: slice, own: np.ndarray | None = None) -> Arrays:
        """The outputs by member, step and row. `own` gives each step patterns of its own."""
        rows, members = np.arange(portion.start, portion.stop), len(self.cohort.members)
        driver.bind("count:patterns", np.array(len(rows)))
        driver.offer({"rows": rows[None] if own is None else own[:, rows]})
        if "key0" in driver.ports:
            seeds = np.tile(self.cohort.seeds, driver.copies)
            driver.offer(noise_keys(seeds, "frozen", portion.start, len(rows)))
        driver.run()
        found = {name.removeprefix("out:"): driver.read(name) for name in self.outputs}
        return {n: a.reshape(-1, members, *a.shape[1:]).swapaxes(0, 1) for n, a in found.items()}

    def each_pattern(self, driver: Driver, count: int, own: np.ndarray | None = None) -> Arrays:
        """As `call`, for the first `count` patterns, in as many calls as that takes."""
        calls = [self.call(driver, rows, own) for rows in self.portions(count, 1)]
        return {name: np.concatenate([found[name] for found in calls], axis=2) for name in calls[0]}


def _copies(array: np.ndarray) -> np.ndarray:
    return array.swapaxes(0, 1).reshape(-1, *array.shape[2:])


class Scorer(Observer):
    def score(
        self, patterns: Patterns, weights: Mapping[str, np.ndarray], steps: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Means over the patterns, by member and step."""
        driver = self.loaded(weights, steps)
        parts = [self.sums(driver, patterns, rows)[0] for rows in self.portions(len(patterns), 1)]
        return {n: np.sum([part[n] for part in parts], axis=0) / len(patterns) for n in parts[0]}

    def sums(
        self, driver: Driver, patterns: Patterns, rows: slice
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """By member and step: the scores, and the serious trouble that makes them NaN."""
        driver.bind_data(patterns)
        found = self.call(driver, rows)
        trouble = serious(found["trouble"])
        for name in ("loss", "contrast"):
            found[name][trouble > 0] = np.nan
        with np.errstate(all="ignore"):
            if self._classes:
                right = self._right(found, patterns, rows)
                found["accuracy"] = np.where(np.isfinite(found["loss"]), right, np.nan)
            # In one order of memory, NumPy adds in one order, however many members there are.
            sums = {name: found[name].astype(float, "C").sum(axis=2) for name in self._names}
        return sums, trouble

    @cached_property
    def _classes(self) -> dict[str, Classes]:
        return classes_of(self.cohort.setup)

    @cached_property
    def _names(self) -> tuple[str, ...]:
        return score_names(self.cohort.setup, self._classes)

    @cached_property
    def _numbers(self) -> dict[Number, np.ndarray]:
        """Each by member, as a sweep may change a number in the loss."""
        ledgers = [setup.bindings for setup, _ in self.cohort.parts]
        return {
            n: self.cohort.each([own.numbers[n] for own in ledgers]) for n in ledgers[0].numbers
        }

    def _right(self, found: dict[str, np.ndarray], patterns: Patterns, rows: slice) -> np.ndarray:
        """Whether all groups answer a pattern rightly; on a path, at what share of the points."""
        by_group = []
        for name, classes in self._classes.items():
            answers = found[f"answer:{name}"]
            by_member = (-1,) + (1,) * (answers.ndim - 1)
            numbers = {n: values.reshape(by_member) for n, values in self._numbers.items()}
            by_group.append(classes.right(answers, patterns.targets[name][rows], numbers))
        right = np.all(by_group, axis=0)
        return right.mean(axis=-1) if self.cohort.system.path else right


class Replayer(Observer):
    def replay(
        self, driver: Driver, rows: slice, moments: np.ndarray, begun: int = 0
    ) -> dict[str, np.ndarray]:
        """Arrays by member, step, pattern, phase and perhaps time, from the moment `begun` on."""
        cohort, count = self.cohort, rows.stop - rows.start
        counts, phases = cohort.counts, [phase.name for phase in frozen_phases(cohort.system)]
        driver.bind_data(cohort.setup.data.train)
        driver.bind("count:times", np.array(len(moments)))
        for owner, length in (("dynamics", counts.dynamics_steps), ("rule", counts.rule_steps)):
            driver.offer({f"moments:{owner}": np.append(begun, np.minimum(moments, length))})
        found, arrays = self.call(driver, rows), {}
        for key in [name.partition(":")[2] for name in found if name.startswith(f"{phases[0]}:")]:
            parts = [found.pop(f"{phase}:{key}") for phase in phases]
            if key not in AT_THE_END:
                parts = [p.reshape(*p.shape[:2], count, len(moments), *p.shape[3:]) for p in parts]
            arrays[key] = np.stack(parts, axis=3) if parts[1:] else parts[0][:, :, :, None]
        return arrays


def blank_after_divergence(found: dict[str, np.ndarray], lost: np.ndarray | bool) -> np.ndarray:
    """NaN from where a replayed energy is first not finite. Returns where that is."""
    lost = np.logical_or.accumulate(~np.isfinite(found["energy"]), axis=-1) | lost
    if lost.any():
        for key in found.keys() - AT_THE_END:
            found[key][lost] = np.nan
    return lost
