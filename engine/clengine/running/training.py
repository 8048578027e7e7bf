"""A run that learns: chunks of steps, each followed by the scores and replays that it is due.

No further step is taken until those are done, so `position.recorded <= position.done` always, and
the weights that they still need are few enough to travel with the shard.

A member that has met `learning.stop` stays in its kernel while others learn, but nothing that it
computes is kept. Its later snapshots and replays are of the weights with which it stopped.
"""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from clengine.backend.base import Backend
from clengine.job.cohorts import Cohort
from clengine.plan.integration.verdicts import Trouble
from clengine.result.shards import (
    DIVERGED,
    DONE,
    INTERRUPTED,
    NO_MINIMUM,
    SINGULAR,
    Arrays,
    Record,
    Shard,
    state_of,
    weights_in,
)
from clengine.result.windows import OBSERVED, SOURCES, Windows
from clengine.running import misses
from clengine.running.blame import advice_for, explain
from clengine.running.evaluation import TROUBLE, EvaluationQueue
from clengine.running.health import Failure, Health
from clengine.running.observers import AT_ONCE
from clengine.running.session import Session, trajectory_name
from clengine.running.stopping import GOES_ON, Watch, with_some
from clengine.running.trainer import Trainer

STATUS_OF = {Trouble.SINGULAR: SINGULAR, Trouble.UNMET: SINGULAR, Trouble.NO_MINIMUM: NO_MINIMUM}


class Training(Session):
    def __init__(self, cohort: Cohort, backend: Backend, shard: Shard) -> None:
        super().__init__(cohort, backend, shard)
        position, zeros = self.position, np.zeros(len(cohort.members), np.int64)
        self.steps_done = np.array(self.saved("").get("steps_done", zeros))
        self.windows = Windows(cohort.recording.metrics, self.saved("window"))
        self.health = Health(cohort, self.saved("health"))
        self.queue = EvaluationQueue(cohort, backend, self.saved("sum"))
        self.watch = Watch(cohort, self.saved("watch")) if cohort.stop else None
        self.state, self.pending = self.saved("state"), self.saved("pending")
        """As of the last shard; and the weights that the queue needs, by member and step."""
        if not self.state:
            first = {q.name: cohort.drawn(q.name) for q in cohort.system.learned}
            self.state, self.pending = state_of(first), {n: w[:, None] for n, w in first.items()}
            position.pending = [0]
        self.trainer: Trainer | None = None
        self.length, self.seconds = 0, 0.0
        self._plan_calls()

    def _plan_calls(self) -> None:
        at = self.position
        sets = [] if at.has_stopped else list(self.cohort.scored_sets)
        self.calls = self.queue.calls(at.recorded, at.done, at.pending, self.pending, sets)

    def _arrays(self) -> dict[str, Arrays]:
        if self.trainer:
            final, self.state = weights_in(self.state), self.trainer.state()
            self.state |= state_of(self._with_final(weights_in(self.state), final))
        return {
            "state": self.state,
            "window": dict(self.windows.unfinished),
            "health": dict(self.health.arrays),
            "watch": dict(self.watch.arrays) if self.watch else {},
            "pending": self.pending,
            "sum": self.queue.sums if self.position.calls else {},
            "": {"steps_done": self.steps_done.copy()},
        }

    def standing(self) -> Iterator[Record]:
        position = self.position
        yield from self.watch.news() if self.watch else ()
        yield Record("steps_done", self.last_shard.steps_recorded)
        if position.is_finished:  # no later step is left to notice what the last one did
            for values in weights_in(self.state).values():
                is_finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
                self.status[~is_finite & self._running] = DIVERGED
            yield from super().standing()
        else:
            is_recorded = (self.steps_done <= position.recorded) & ~self._stopped
            yield Record("status", np.where(is_recorded, self.status, INTERRUPTED))

    @property
    def _running(self) -> np.ndarray:
        return self.status == INTERRUPTED

    @property
    def _stopped(self) -> np.ndarray:
        return self.status == DONE

    def _advance(self) -> Iterator[Record]:
        position, steps, begun = self.position, self.cohort.counts.steps, time.perf_counter()
        is_due = position.recorded == position.done and position.done < steps
        if is_due and self._running.any():
            yield from self._train()
        elif is_due and self._stopped.any():
            yield from self._carry_on()
        elif position.recorded < 0 and position.calls == 0:
            yield from self._snapshots(-1)
        if position.calls < len(self.calls):
            for record, own in self.calls[position.calls]():
                if record.name == TROUBLE:
                    self._judge_final_weights(record.values[:, own == steps])
                    continue
                is_replay = "trace" in record.starts
                yield replace(record, values=self._while_sound(record.values, own, is_replay))
                if self.watch and record.name == self.watch.stop.watch:
                    self._judge(record.values, own)
            position.calls += 1
        if position.calls == len(self.calls):
            position.recorded, position.pending, position.calls = position.done, [], 0
            self.pending, self.calls = {}, []
            position.is_finished = position.done == steps or not any(self._running | self._stopped)
        position.fraction = 1 if position.is_finished else position.done / max(steps, 1)
        self.seconds += time.perf_counter() - begun

    def _train(self) -> Iterator[Record]:
        cohort, first, marks = self.cohort, self.position.done, self.cohort.marks
        self.trainer = self.trainer or Trainer(cohort, self.backend, self.state, first)
        stop = self._end_of_chunk()
        self.length, self.seconds = stop - first, 0.0
        reached = self._marks_among(("snapshot", "epoch", "trace"), first, stop)
        if self.watch:
            reached = np.union1d(reached, self.watch.epoch_ends(first, stop))
        during = marks["motion"] or marks["angle_step"]
        periods = slice(during.up_to(first - 1), during.up_to(stop - 1))
        watched = during[periods]
        chunk = self.trainer.advance(stop, reached, watched)
        self.position.done, self.position.pending = stop, reached.tolist()
        self.pending = chunk.weights
        yield from self._account(first, stop, chunk.metrics)
        self._hold_final_weights()
        yield from self._snapshots(first)
        if len(watched):
            for key, values in chunk.motion.items():
                each = values.shape[1] // len(watched)
                values = self._while_sound(values, np.repeat(watched + 1, each))
                yield Record(trajectory_name(key), values, {"motion": periods.start * each})
            for name, values in chunk.angles.items():
                values = self._while_sound(values, watched + 1)
                yield Record(f"{name}_angle", values, {"angle_step": periods.start})
        self._plan_calls()

    def _carry_on(self) -> Iterator[Record]:
        """In place of a chunk, once no member learns: the snapshots and replays that are left."""
        position, first, due = self.position, self.position.done, ("snapshot", "trace")
        position.done, position.has_stopped = self._furthest(due), True
        position.pending = self._marks_among(due, first, position.done).tolist()
        final = weights_in(self.state).items()
        self.pending = {n: w[:, None].repeat(len(position.pending), axis=1) for n, w in final}
        yield from self._snapshots(first)
        self._plan_calls()

    def _marks_among(self, names: Iterable[str], first: int, stop: int) -> np.ndarray:
        due = (self.cohort.marks[name] for name in names)
        return np.unique(np.concatenate([m[m.up_to(first) : m.up_to(stop)] for m in due]))

    def _end_of_chunk(self) -> int:
        counts, done = self.cohort.counts, self.position.done
        length = self.next_length(self.length, self.seconds) if self.length else 1
        stops = [done + length, self._furthest(self.cohort.marks)]
        stops.append(done + max(1, AT_ONCE // 4 // (len(self.status) * counts.batch)))
        if self.watch:
            stops.append(self.watch.end_of_chunk(done, self.queue))
        return min(stops)

    def _furthest(self, names: Iterable[str]) -> int:
        """The step up to which these marks are few enough to be kept at once."""
        done, queue, stops = self.position.done, self.queue, [self.cohort.counts.steps]
        for name in names:
            marks = self.cohort.marks[name]
            ahead = queue.traces_at_once if name == "motion" else queue.marks_at_once
            if (place := marks.up_to(done) + ahead - 1) < len(marks):
                stops.append(int(marks[np.array(place)]))
        return min(stops)

    def _snapshots(self, after: int) -> Iterator[Record]:
        marks, position = self.cohort.marks["snapshot"], self.position
        first = marks.up_to(after)
        steps = marks[first : marks.up_to(position.done)]
        if not len(steps):
            return
        is_all = len(steps) == len(position.pending)
        own = slice(None) if is_all else np.searchsorted(position.pending, steps)
        for name, values in self.pending.items():
            kept = self._while_sound(values[:, own], steps, is_of_weights=True)
            yield Record(name, kept, {"snapshot": first})

    def _account(self, first: int, stop: int, metrics: Arrays) -> Iterator[Record]:
        self.steps_done[self._running] = stop
        failures = self.health.failures(first, metrics, self._running)
        for failure in failures:
            self.steps_done[failure.member] = failure.step
        if self.watch and not self.watch.stop.scored_set:
            means = self.watch.epoch_means(first, metrics["loss"])
            self._judge(means, self.watch.epoch_ends(first, stop))
        elif self.watch and len(passed := self.watch.epoch_ends(first, stop - 1)):
            # An epoch that ends with the chunk is judged once its scores are recorded.
            scores = self.queue.watched(first, stop, self.position.pending, self.pending)
            self._judge(scores[:, : len(passed)], passed)
        for failure in (each for each in failures if self.status[each.member] != DONE):
            self.status[failure.member] = STATUS_OF.get(failure.trouble, DIVERGED)
            if (
                self.explains
                and self.status[failure.member] in (DIVERGED, SINGULAR)
                and not self.position.cause
            ):
                self._find_cause(failure)
        ends = np.where(self._stopped, self.steps_done, stop) if self.watch else np.array([stop])
        self._count_misses(first, np.maximum(ends, first), metrics)
        metrics = {n: v for n, v in metrics.items() if n in SOURCES or n.startswith(OBSERVED)}
        metrics = {n: self._while_sound(v, np.arange(first, stop) + 1) for n, v in metrics.items()}
        if self._running.any() and self.cohort.setup.data.train.targets:
            last_epoch = metrics["loss"][:, -self.cohort.counts.steps_per_epoch :]
            self.loss = float(last_epoch[self._running].mean())
        for name, values in self.windows.add(first, metrics, ends).items():
            yield Record(name, values, {"step": first // self.windows.length})

    def _count_misses(self, first: int, ends: np.ndarray, metrics: Arrays) -> None:
        shown = self.cohort.counts.shown(ends) - self.cohort.counts.shown(first)
        is_there = first + np.arange(metrics["misses"].shape[1]) < ends[:, None]
        adrift, bad_steps = (metrics[name] * is_there for name in ("adrift", "misses"))
        misses.count(self.tally, shown, adrift, bad_steps, metrics["residual"])

    def _judge(self, values: np.ndarray, steps: np.ndarray) -> None:
        """End the members that meet `learning.stop`. `values` are by member and by these steps."""
        assert self.watch
        own = np.searchsorted(self.position.pending, steps)
        weights = {name: each[:, own] for name, each in self.pending.items()}
        ends = self.watch.judge(
            values, steps, weights, np.where(self._running, self.steps_done, -1)
        )
        if (stops := ends != GOES_ON).any():
            self.status[stops], self.steps_done[stops] = DONE, ends[stops]
            final = with_some(weights_in(self.state), stops, weights, steps, ends)
            self.state = self.state | state_of(final)

    def _with_final(self, weights: Arrays, final: Arrays) -> Arrays:
        if not self._stopped.any():
            return weights
        return {name: _where(self._stopped, final[name], each) for name, each in weights.items()}

    def _hold_final_weights(self) -> None:
        is_later = self._stopped[:, None] & (self.position.pending > self.steps_done[:, None])
        if is_later.any():
            final = weights_in(self.state)
            self.pending = {
                n: _where(is_later, final[n][:, None], w) for n, w in self.pending.items()
            }

    def _judge_final_weights(self, trouble: np.ndarray) -> None:
        """No later step is left to notice if their scores or replays fail."""
        for member in np.flatnonzero(self._running & trouble.any(axis=1)):
            self.status[member] = DIVERGED
            if not self.position.cause:
                advice = advice_for(self.cohort, Trouble(int(trouble[member].max())))
                self.position.cause = f"in the scores or replays of its final weights. {advice}"
                self.position.blamed = int(self.cohort.members[member])

    def _find_cause(self, failure: Failure) -> None:
        """The member alone goes again from the last shard to the step that failed."""
        member, step = failure.member, failure.step
        cohort = self.cohort.part(range(member, member + 1))
        self.position.blamed = int(cohort.members[0])
        state = {name: values[member : member + 1] for name, values in self.state.items()}
        trainer = Trainer(cohort, self.backend, state, self.last_shard.position.done)
        rows, weights = trainer.batches(np.array([step]))[0].ravel(), trainer.weights_at(step)
        self.position.cause = explain(
            cohort, self.backend, failure.trouble, weights, step, rows, blown_up=failure.blown_up
        )

    def _while_sound(
        self, values: np.ndarray, steps: np.ndarray, is_of_weights: bool = False
    ) -> np.ndarray:
        """NaN for what needs more steps than a member has done. `values` are by member and step.

        A member that has stopped still has its weights.
        """
        lost = (steps > self.steps_done[:, None]) & ~(self._stopped & is_of_weights)[:, None]
        return _where(lost, np.nan, values) if lost.any() else values


def _where(condition: np.ndarray, chosen: np.ndarray | float, others: np.ndarray) -> np.ndarray:
    """The `condition` has only the first axes."""
    shape = condition.shape + (1,) * (others.ndim - condition.ndim)
    return np.where(condition.reshape(shape), chosen, others)
