"""Advancing a cohort by a chunk of steps.

A step depends on three things only: the state that the step before has left, its rows, and its
number. Schedules and random draws are functions of that number. So no digit depends on how steps
are divided among calls, and one step at a time gives the numbers of a whole run.
"""

from dataclasses import dataclass

import numpy as np

from clengine.backend.base import Backend
from clengine.job.cohorts import Cohort
from clengine.plan.integration.verdicts import Trouble
from clengine.plan.ir.ports import Role
from clengine.plan.routines.routine import Name
from clengine.plugin.learning import ContinuousRule
from clengine.result.shards import Arrays, state_of, weights_in
from clengine.result.windows import OBSERVED
from clengine.running.driver import Driver, noise_keys
from clengine.system.augmentation import MOVES
from clengine.system.streams import uniforms

METRICS = ("contrast", "loss", "energy", "residual", "unconverged", "trouble")
UNWATCHED_AT_ONCE = 10_000
NO_STEPS = np.empty(0, int)
SKIP = -1
"""In a port that guards a block of statements: do not run it."""


@dataclass(frozen=True)
class Chunk:
    metrics: dict[str, np.ndarray]
    """By member and step. `adrift` and `misses` count the patterns with these two troubles."""
    weights: dict[str, np.ndarray]
    """By member and mark."""
    motion: dict[str, np.ndarray]
    """By member and moment, for the steps of a continuous rule that were watched."""
    angles: dict[str, np.ndarray]
    """By parameter, and then by member and watched step."""


class Learner:
    """A routine of a rule, with the state that it carries from step to step."""

    def __init__(self, cohort: Cohort, backend: Backend, name: Name, begun: int = 0) -> None:
        """The memory starts at 0. `begun` is the step at which it did so."""
        assert cohort.setup.spec.learning
        self.cohort, self.begun, self.learning = cohort, begun, cohort.setup.spec.learning
        self.backend, self.driver = backend, Driver(cohort, backend, cohort.family.routine(name))
        self.metric_names = [*METRICS, *(OBSERVED + name for name in cohort.system.metrics)]
        self.state_ports = self.driver.names(Role.STATE)
        weights = state_of(dict.fromkeys(cohort.setup.bindings.parameters, np.empty(0)))
        self.memory = [name for name in self.state_ports if name not in weights]
        """The ports by which a step depends on more of the past than the weights."""
        counts = cohort.counts
        self.carried_rows = counts.patterns if self.learning.reset == "pattern" else counts.batch
        for port in self.memory:
            self.driver.clear(port, self.carried_rows)
        if isinstance(self.learning.rule, ContinuousRule):
            self.driver.offer(self._period(self.learning.rule))

    def state(self) -> Arrays:
        return self.driver.read_all(self.state_ports)

    def clock(self, steps: np.ndarray) -> Arrays:
        """All that follows from the numbers of some consecutive steps, along the last axis."""
        cohort, ports, first = self.cohort, self.driver.ports, int(steps[0])
        found = {f"schedule:{name}": values for name, values in cohort.schedules(steps)}
        if "coin" in ports:
            drawn = uniforms(cohort.seeds, ("learning", "rule"), len(steps), first)
            found["coin"] = np.where(drawn < 0.5, -1, 1)
        if "key0" in ports:
            batch = cohort.counts.batch
            found |= noise_keys(cohort.seeds, "learning", first * batch, len(steps) * batch)
        updates = steps + 1 - self.begun
        if isinstance(rule := self.learning.rule, ContinuousRule):
            updates, periods_left = np.divmod(updates, rule.periods_per_update() or 1)
            found["first"] = _only_where(steps == self.begun)
            found["due"] = _only_where(periods_left == 0)
        found["count"] = updates
        return {name: values for name, values in found.items() if name in ports}

    def bind_batches(
        self, rows: np.ndarray, shares: np.ndarray, training_rows: np.ndarray | None = None
    ) -> None:
        """`rows` are by member, step and slot, and `shares` by step and slot.

        If the data that is bound is not the training set, `training_rows` tells where its rows
        stand in that.
        """
        training_rows = rows if training_rows is None else training_rows
        self.driver.offer(
            {
                "count:steps": np.array(len(shares)),
                "rows": rows.reshape(len(rows), -1),
                "training rows": training_rows.reshape(len(training_rows), -1),
                "share": shares.ravel(),
                "present": _only_where(shares.ravel() > 0),
            }
        )

    def bind_moves(self, moves: np.ndarray) -> None:
        """Each of `MOVES`, by member and presentation."""
        self.driver.offer({f"move:{name}": each for name, each in zip(MOVES, moves, strict=True)})

    def bind_records(self, steps: np.ndarray, marks: np.ndarray, watched: np.ndarray) -> None:
        """Keep the weights after each of `marks` steps, and the motion or the angles of the
        `watched` steps."""
        kept = {"snapshot": _positions(steps + 1, marks)}
        if "angle" in self.driver.ports:
            kept["angle"] = _positions(steps, watched)
        if self.cohort.counts.period_steps:
            places = _positions(steps, watched)
            kept["watched"] = np.where(places == SKIP, SKIP, places * len(self._moments))
        self.driver.offer(kept)

    def metrics(self, shares: np.ndarray) -> Arrays:
        """Of the last call, by member and step. See `Chunk`."""
        read = self.driver.read
        found = {n: read(f"out:{n}").reshape(-1, *shares.shape) for n in self.metric_names}
        found["adrift"] = found["trouble"] == Trouble.ADRIFT
        found["misses"] = found["trouble"] == Trouble.BAD_STEPS
        return {name: _over_batch(name, values, shares) for name, values in found.items()}

    @property
    def _moments(self) -> np.ndarray:
        """The steps of the integrator within a period at which its motion is kept."""
        return np.arange(0, self.cohort.counts.period_steps, self.cohort.recording.stride)

    def _period(self, rule: ContinuousRule) -> Arrays:
        counts = self.cohort.counts
        ticks = np.arange(counts.period_steps)
        found = {"steps:period": np.array(len(ticks)), "moment": _positions(ticks, self._moments)}
        for k, time in enumerate(rule.readings()):
            # A step belongs to the part of the wave that its middle lies in.
            found[f"reading{k}"] = _only_where(ticks + 1 == int(time / counts.dt + 0.5))
        return found


class Trainer(Learner):
    """It takes its rows from the training set, in the spec's order."""

    def __init__(
        self, cohort: Cohort, backend: Backend, state: Arrays, done: int = 0, begun: int = 0
    ) -> None:
        """Of the `state` that `done` steps have left, memory that is not given starts at 0."""
        super().__init__(cohort, backend, "train", begun)
        self.done = done
        self._order: tuple[range, np.ndarray] = range(0), np.empty(0)
        self.driver.bind_data(cohort.setup.data.train)
        self.driver.offer(state)

    def advance(
        self, stop: int, marks: np.ndarray = NO_STEPS, watched: np.ndarray = NO_STEPS
    ) -> Chunk:
        """Run until `stop` steps are done, keeping the weights after each of `marks` steps.

        During the steps in `watched`, a continuous rule keeps the motion, and another its angles.
        """
        steps = np.arange(self.done, stop)
        rows, shares = self.batches(steps)
        self.bind_batches(rows, shares)
        if augmentation := self.cohort.setup.data.augmentation:
            counts = self.cohort.counts
            counters = (steps // counts.steps_per_epoch)[:, None] * counts.patterns + rows
            self.bind_moves(augmentation.moves(self.cohort.seeds, counters.reshape(len(rows), -1)))
        self.bind_records(steps, marks, watched)
        self.driver.offer(self.clock(steps))
        self.driver.run()
        self.done = stop
        learned = (quantity.name for quantity in self.cohort.system.learned)
        weights = {name: self.driver.read(f"out:snapshot:{name}") for name in learned}
        return Chunk(self.metrics(shares), weights, self._outputs("motion"), self._outputs("angle"))

    def _outputs(self, kind: str) -> Arrays:
        ports = (name for name in self.driver.ports if name.startswith(f"out:{kind}:"))
        return {name.removeprefix(f"out:{kind}:"): self.driver.read(name) for name in ports}

    def weights_at(self, step: int) -> Arrays:
        """Run on until so many steps are done, keeping nothing on the way."""
        while self.done < step:
            self.advance(min(self.done + UNWATCHED_AT_ONCE, step))
        return weights_in(self.state())

    def batches(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of each member's steps, and the share of each row in its step."""
        counts = self.cohort.counts
        epochs, within = np.divmod(steps, counts.steps_per_epoch)
        if counts.period_steps:
            within //= counts.steps_per_epoch // counts.patterns
        places = within[:, None] * counts.batch + np.arange(counts.batch)
        present = places < counts.patterns
        places = np.minimum(places, counts.patterns - 1)
        shares = present / present.sum(axis=1, keepdims=True)
        if self.learning.order == "cyclic":
            return places[None], shares
        wanted = range(epochs[0], epochs[-1] + 1)
        if self._order[0] != wanted:
            size = counts.patterns
            drawn = uniforms(
                self.cohort.seeds, ("learning", "order"), len(wanted) * size, wanted.start * size
            )
            drawn = drawn.reshape(-1, len(wanted), size)
            order = drawn.argsort() if self.learning.order == "shuffled" else drawn * size
            self._order = wanted, order.astype(np.int32)
        return self._order[1][:, epochs[:, None] - wanted.start, places], shares


def _only_where(condition: np.ndarray) -> np.ndarray:
    """For a port that guards a block of statements."""
    return np.where(condition, 0, SKIP)


def _positions(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Where each of some consecutive values stands among those of them in `among`, or `SKIP`."""
    among = among[(values[0] <= among) & (among <= values[-1])]
    positions = np.full(len(values), SKIP)
    positions[among - values[0]] = np.arange(len(among))
    return positions


def _over_batch(name: str, values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    if shares.shape[1] == 1:
        return values[..., 0].astype(float)
    if name in ("residual", "trouble"):
        return values.max(axis=-1).astype(float)
    if name in ("unconverged", "adrift", "misses"):
        return np.where(shares > 0, values, 0).sum(axis=-1, dtype=float)
    with np.errstate(all="ignore"):
        return (values * shares).sum(axis=-1, dtype=float)
