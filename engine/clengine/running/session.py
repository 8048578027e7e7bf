"""The run of one cohort, as a stream of pieces of its result."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from clengine.backend.base import Backend
from clengine.running.cohorts import Cohort
from clengine.running.observers import AT_ONCE, Replayer, Scorer
from clengine.running.timetable import mark_count, marks
from clengine.running.trainer import Trainer
from clengine.running.windows import Windows

CHUNK_SECONDS = 0.2
MODEST = 1e12
STATUSES = ("interrupted", "done", "diverged", "singular", "no minimum")
INTERRUPTED, DONE, DIVERGED, SINGULAR, NO_MINIMUM = range(5)


@dataclass(frozen=True)
class Piece:
    """Values of one variable, by member first, and where they start along its other dimensions."""

    name: str
    values: np.ndarray
    starts: dict[str, int] = field(default_factory=dict)


def trajectory_name(key: str) -> str:
    kind, _, group = key.partition(":")
    return f"{group}_{kind}" if group else f"trajectory_{kind}"


def watched_steps(cohort: Cohort) -> np.ndarray:
    """The periods whose motion a continuous rule stores."""
    steps = cohort.timetable.steps
    return marks(steps - 1, cohort.recording.trajectories)[
        : steps * bool(cohort.recording.patterns)
    ]


class Session:
    def __init__(self, cohort: Cohort, backend: Backend) -> None:
        self.cohort, self.backend = cohort, backend
        table, recording, none = cohort.timetable, cohort.recording, np.empty(0, int)
        self.marks = {
            "snapshot": marks(table.steps, recording.weights) if cohort.system.learning else none,
            "trace": marks(table.steps, recording.trajectories) if recording.patterns else none,
            "epoch": marks(table.steps, table.steps_per_epoch) if cohort.scored_sets else none,
        }
        self.watched = none
        if table.period_steps:
            self.marks["trace"], self.watched = none, watched_steps(cohort)
        count = len(cohort.members)
        self.status = np.full(count, INTERRUPTED)
        self.steps_done = np.zeros(count, np.int64)
        self.done = 0
        self.loss = math.nan
        self.windows = Windows(recording.metrics)
        weights = 16 + sum(math.prod(a.size for a in q.axes) for q in cohort.system.learned)
        self.marks_at_once = max(1, AT_ONCE // (count * weights))
        states = sum(
            math.prod(a.size for a in cohort.system.state_axes(g)) for g in cohort.system.groups
        )
        trace = 4 * states * mark_count(table.longest_phase, recording.stride)
        self.traces_at_once = max(1, min(self.marks_at_once, AT_ONCE // (count * trace)))
        if len(self.marks["epoch"]):
            copies = min(self.marks_at_once, len(self.marks["epoch"]), 64)
            self.scorer = Scorer(
                cohort,
                backend,
                cohort.family.routine("score", max(map(len, cohort.scored_sets.values()))),
                copies,
            )
        if len(self.marks["trace"]):
            copies = min(self.traces_at_once, len(self.marks["trace"]))
            self.replayer = Replayer(
                cohort, backend, cohort.family.routine("replay", recording.patterns), copies
            )

    def pieces(self) -> Iterator[Piece]:
        cohort = self.cohort
        learned = {quantity.name: cohort.drawn(quantity.name) for quantity in cohort.system.learned}
        yield from self._constants()
        yield from self._observe(
            np.zeros(1, int), {n: first[:, None] for n, first in learned.items()}
        )
        if cohort.timetable.steps:
            yield from self._train(Trainer(cohort, self.backend, learned))
        self.status[self.status == INTERRUPTED] = DONE
        yield from self._standing()

    def _standing(self) -> Iterator[Piece]:
        yield Piece("status", self.status)
        yield Piece("steps_done", self.steps_done)

    def _constants(self) -> Iterator[Piece]:
        cohort, train = self.cohort, self.cohort.setup.data.train
        for name in cohort.setup.ledger.parameters.keys() - {q.name for q in cohort.system.learned}:
            yield Piece(name, cohort.drawn(name))
        for name, subset in cohort.system.groups.items():
            if subset.root:
                yield Piece(f"{name}_unit", np.array([subset.units]))
        for term, edges in cohort.edges.items():
            for letter, ends in zip("ijklmnop", edges.T, strict=False):
                yield Piece(f"{term}_{letter}", ends[None])
        for kind, groups in (("input", train.inputs), ("target", train.targets)):
            for group, rows in groups.items() if len(self.marks["trace"]) else ():
                yield Piece(f"{group}_{kind}", rows[None, : cohort.recording.patterns])

    def _train(self, trainer: Trainer) -> Iterator[Piece]:
        table = self.cohort.timetable
        wanted = np.unique(np.concatenate(list(self.marks.values())))
        longest = max(1, AT_ONCE // 4 // (len(self.status) * table.batch))
        length = 1
        while self.done < table.steps and (self.status == INTERRUPTED).any():
            first, begun = self.done, time.perf_counter()
            stop = min(first + length, table.steps)
            for steps, most in (
                (wanted, self.marks_at_once),
                (self.watched + 1, self.traces_at_once),
            ):
                ahead = steps[np.searchsorted(steps, first, "right") :][:most]
                stop = min(stop, ahead[-1]) if len(ahead) == most else stop
            reached = wanted[slice(*np.searchsorted(wanted, [first, stop], "right"))]
            watched = slice(*np.searchsorted(self.watched, [first, stop]))
            chunk = trainer.advance(stop, reached, self.watched[watched])
            seconds = time.perf_counter() - begun
            length = int(
                np.clip((stop - first) * CHUNK_SECONDS / seconds, 1, min(longest, 16 * length))
            )
            yield from self._account(first, stop, chunk.metrics)
            yield from self._observe(reached, chunk.weights)
            for key, values in trainer.motion() if watched.stop > watched.start else ():
                each = values.shape[1] // (watched.stop - watched.start)
                values = self._while_sound(values, np.repeat(self.watched[watched] + 1, each))
                yield Piece(trajectory_name(key), values, {"motion": watched.start * each})
            self.done = stop
            yield from self._standing()

    def _account(self, first: int, stop: int, metrics: dict[str, np.ndarray]) -> Iterator[Piece]:
        with np.errstate(all="ignore"):
            failed = ~np.isfinite(sum(metrics.values())) | (metrics["runaway"] > 0)
        running = self.status == INTERRUPTED
        self.steps_done[running] = stop
        for member in np.flatnonzero(running & failed.any(axis=1)):
            step = failed[member].argmax()
            self.status[member] = self._cause({n: v[member, step] for n, v in metrics.items()})
            self.steps_done[member] = first + step
        metrics = {n: self._while_sound(v, np.arange(first, stop) + 1) for n, v in metrics.items()}
        if (running := self.status == INTERRUPTED).any():
            self.loss = float(metrics["loss"][running].mean())
        for name, values in self.windows.add(first, metrics).items():
            yield Piece(name, values, {"step": first // self.windows.length})

    def _cause(self, metrics: dict[str, float]) -> int:
        if metrics["singular"] > 0:
            return SINGULAR
        assert self.cohort.setup.spec.learning
        pushes_away = any(phase.beta < 0 for phase in self.cohort.setup.spec.learning.rule.phases())
        # The free phase was sound and modest, so the weights are not to blame.
        return (
            NO_MINIMUM
            if pushes_away and abs(metrics["energy"]) + metrics["loss"] < MODEST
            else DIVERGED
        )

    def _while_sound(self, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """NaN for what needs more steps than a member could do. `values` are by member and step."""
        lost = steps > self.steps_done[:, None]
        return (
            np.where(lost.reshape(lost.shape + (1,) * (values.ndim - 2)), np.nan, values)
            if lost.any()
            else values
        )

    def _observe(self, steps: np.ndarray, weights: dict[str, np.ndarray]) -> Iterator[Piece]:
        def among(
            dimension: str, most: int
        ) -> Iterator[tuple[int, np.ndarray, dict[str, np.ndarray]]]:
            own = self.marks[dimension]
            first, last = np.searchsorted(own, [steps[0], steps[-1] + 1]) if len(steps) else (0, 0)
            for start in range(first, last, most):
                mine = own[start : min(start + most, last)]
                yield (
                    start,
                    mine,
                    {n: w[:, np.searchsorted(steps, mine)] for n, w in weights.items()},
                )

        for start, mine, kept in among("snapshot", self.marks_at_once):
            for name, values in kept.items():
                yield Piece(name, self._while_sound(values, mine), {"snapshot": start})
                self._fail(~np.isfinite(values).reshape(len(values), -1).all(axis=1), DIVERGED)
        for start, mine, kept in among("epoch", self.marks_at_once):
            for label, patterns in self.cohort.scored_sets.items():
                for name, values in self.scorer.score(patterns, kept, mine).items():
                    yield Piece(
                        f"{label}_{name}", self._while_sound(values, mine), {"epoch": start}
                    )
        for start, mine, kept in among("trace", self.traces_at_once):
            for rows, found in self.replayer.replay(kept, mine):
                self._judge_simulation(found)
                for key in found.keys() - {"singular", "runaway"}:
                    values = self._while_sound(found[key], mine)
                    yield Piece(
                        trajectory_name(key), values, {"trace": start, "pattern": rows.start}
                    )

    def _judge_simulation(self, found: dict[str, np.ndarray]) -> None:
        lost = np.logical_or.accumulate(~np.isfinite(found["energy"]), axis=-1)
        if not self.cohort.system.learning:
            self._fail((found["singular"] > 0).any(axis=(1, 2, 3)), SINGULAR)
            self._fail(lost.any(axis=(1, 2, 3, 4)), DIVERGED)
        for values in (values for values in found.values() if values.ndim >= lost.ndim):
            values[lost] = np.nan

    def _fail(self, members: np.ndarray | np.bool_, status: int) -> None:
        self.status[members & (self.status == INTERRUPTED)] = status
