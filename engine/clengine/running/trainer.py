"""Advancing a cohort by a chunk of steps."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from clengine.backend.base import Backend
from clengine.plan.verdicts import Trouble
from clengine.plugin.learning import ContinuousRule
from clengine.running.cohorts import Cohort, write_keys, write_patterns
from clengine.system.streams import uniforms

METRICS = ("contrast", "loss", "energy", "residual", "unconverged", "trouble")
MEMORY = ("memory ", "trace:", "state:", "carried")
UNWATCHED_AT_ONCE = 10_000
Arrays = dict[str, np.ndarray]
"""Each by member first."""


def state_of(weights: Mapping[str, np.ndarray]) -> Arrays:
    return {f"array:{name}": values for name, values in weights.items()}


def weights_in(state: Arrays) -> Arrays:
    return {n.removeprefix("array:"): a for n, a in state.items() if n.startswith("array:")}


@dataclass(frozen=True)
class Chunk:
    metrics: dict[str, np.ndarray]
    """By member and step. `adrift` and `misses` count the patterns with these two troubles."""
    weights: dict[str, np.ndarray]
    """By member and mark."""


class Trainer:
    def __init__(self, cohort: Cohort, backend: Backend, state: Arrays, done: int = 0) -> None:
        """Of the `state` that `done` steps have left, whatever is not given starts at 0."""
        assert cohort.setup.spec.learning
        self.cohort, self.done = cohort, done
        self.learning = cohort.setup.spec.learning
        self.routine = cohort.family.routine("train")
        self.machine = cohort.machine(backend, self.routine, 1, 1)
        self._order: tuple[range, np.ndarray] = range(0), np.empty(0)
        write_patterns(self.machine, cohort.setup.data.train)
        table, learned = cohort.timetable, {f"array:{q.name}" for q in cohort.system.learned}
        self.memory = [name for name in self.routine.externals if name.startswith(MEMORY)]
        """The buffers by which a step depends on more of the past than the weights."""
        self._state = [*sorted(learned & self.routine.externals.keys()), *self.memory]
        for name in (name for name in self.memory if name.startswith("carried")):
            self.machine.reserve(
                name, table.patterns if self.learning.reset == "pattern" else table.batch
            )
        for name in state.keys() & set(self._state):
            self.machine.write(name, self._reordered(name, state[name]))

    def state(self) -> Arrays:
        return {name: self._reordered(name, self.machine.read(name)) for name in self._state}

    def _reordered(self, name: str, array: np.ndarray) -> np.ndarray:
        is_of_units = name.startswith(("state:", "carried"))
        return array if is_of_units else self.cohort.in_memory_order(name.partition(":")[2], array)

    def advance(self, stop: int, marks: np.ndarray, watched: np.ndarray) -> Chunk:
        """Run until `stop` steps are done, keeping the weights after each of `marks` steps.

        A continuous rule also keeps the motion during the steps in `watched`.
        """
        machine, table = self.machine, self.cohort.timetable
        steps = np.arange(self.done, stop)
        rows, shares = self.batches(steps)
        machine.write("count:steps", np.array(len(steps)))
        machine.write("rows", rows.reshape(len(rows), -1))
        machine.write("share", shares.ravel())
        machine.write("present", np.where(shares.ravel() > 0, 0, -1))
        machine.write("snapshot", _positions(steps + 1, marks))
        for name, values in self.cohort.schedules(steps):
            machine.write(f"schedule:{name}", values)
        if "coin" in self.routine.externals:
            drawn = uniforms(self.cohort.seeds, ("learning", "rule"), len(steps), self.done)
            machine.write("coin", np.where(drawn < 0.5, -1, 1))
        if "key0" in self.routine.externals:
            write_keys(machine, self.cohort.seeds, "learning", self.done * table.batch, shares.size)
        updates = steps + 1
        if isinstance(rule := self.learning.rule, ContinuousRule):
            self._prepare_periods(rule, steps, watched)
            updates = updates // (rule.periods_per_update() or 1)
        machine.write("count", updates)
        for name in METRICS:
            machine.reserve(f"out:{name}", shares.size)
        learned = [quantity.name for quantity in self.cohort.system.learned]
        for name in learned:
            machine.reserve(f"out:snapshot:{name}", len(marks))
        machine.run()
        self.done = stop
        by_pattern = {
            n: machine.read(f"out:{n}").reshape(-1, len(steps), table.batch) for n in METRICS
        }
        by_pattern["adrift"] = by_pattern["trouble"] == Trouble.ADRIFT
        by_pattern["misses"] = by_pattern["trouble"] == Trouble.BAD_STEPS
        return Chunk(
            {name: _over_batch(name, values, shares) for name, values in by_pattern.items()},
            {n: self.cohort.in_memory_order(n, machine.read(f"out:snapshot:{n}")) for n in learned},
        )

    def weights_at(self, step: int) -> Arrays:
        """Run on until so many steps are done, keeping nothing on the way."""
        none = np.empty(0, int)
        while self.done < step:
            self.advance(min(self.done + UNWATCHED_AT_ONCE, step), none, none)
        return weights_in(self.state())

    def motion(self) -> Iterator[tuple[str, np.ndarray]]:
        for name in self.routine.externals:
            if name.startswith("out:motion:"):
                yield name.removeprefix("out:motion:"), self.machine.read(name)

    def batches(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of each member's steps, and the share of each row in its step."""
        table = self.cohort.timetable
        epochs, within = np.divmod(steps, table.steps_per_epoch)
        if table.period_steps:
            within //= table.steps_per_epoch // table.patterns
        places = within[:, None] * table.batch + np.arange(table.batch)
        present = places < table.patterns
        places = np.minimum(places, table.patterns - 1)
        shares = present / present.sum(axis=1, keepdims=True)
        if self.learning.order == "cyclic":
            return places[None], shares
        wanted = range(epochs[0], epochs[-1] + 1)
        if self._order[0] != wanted:
            size = table.patterns
            drawn = uniforms(
                self.cohort.seeds, ("learning", "order"), len(wanted) * size, wanted.start * size
            )
            drawn = drawn.reshape(-1, len(wanted), size)
            order = drawn.argsort() if self.learning.order == "shuffled" else drawn * size
            self._order = wanted, order.astype(np.int32)
        return self._order[1][:, epochs[:, None] - wanted.start, places], shares

    def _prepare_periods(
        self, rule: ContinuousRule, steps: np.ndarray, watched: np.ndarray
    ) -> None:
        machine, table = self.machine, self.cohort.timetable
        ticks = np.arange(table.period_steps)
        moments = ticks[:: self.cohort.recording.stride]
        machine.write("steps:period", np.array(table.period_steps))
        machine.write("first", -np.sign(steps))
        machine.write("due", -np.sign((steps + 1) % (rule.periods_per_update() or 1)))
        machine.write("watched", _positions(steps, watched) * len(moments))
        machine.write("moment", _positions(ticks, moments))
        for k, time in enumerate(rule.readings()):
            # A step belongs to the part of the wave that its middle lies in.
            machine.write(f"reading{k}", -1 + (ticks + 1 == int(time / table.dt + 0.5)))
        for name in self.routine.externals:
            if name.startswith("out:motion:"):
                machine.reserve(name, len(watched) * len(moments))


def _positions(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Where each of some consecutive values stands in `among`, or -1."""
    positions = np.full(len(values), -1)
    positions[among - values[0]] = np.arange(len(among))
    return positions


def _over_batch(name: str, values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    if shares.shape[1] == 1:
        return values[..., 0].astype(float)
    if name in ("residual", "trouble"):
        return values.max(axis=-1).astype(float)
    is_count = name in ("unconverged", "adrift", "misses")
    with np.errstate(all="ignore"):
        return (values * (shares > 0 if is_count else shares)).sum(axis=-1, dtype=float)
