"""The scores and replays of a learning run, as a list of calls that can stop after any one.

Which weights and patterns go into one call depends on the size of the whole cohort, never on the
shard or on where a chunk ends. NumPy and XLA add in an order that follows the shape, so this is
what keeps every digit the same when a run is divided, resumed or extended.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from clengine.backend.base import Backend
from clengine.job.cohorts import Cohort
from clengine.job.timetable import moment_size, weights_size
from clengine.result.shards import Arrays, Record
from clengine.running.driver import Driver
from clengine.running.health import serious
from clengine.running.observers import (
    AT_ONCE,
    Observer,
    Replayer,
    Scorer,
    blank_after_divergence,
)
from clengine.running.session import is_divisible, trajectory_name

TROUBLE = "trouble"
"""The name of a record that is not stored, and tells how its patterns ended."""
USUAL_COPIES = 64
SECONDS_AHEAD = 0.05
"""Under `learning.stop`, a chunk may pass so many epochs as take this long to score."""
# Up to this many numbers, an operation on arrays costs little more than on one.
SMALL_ARRAY, LARGEST_TILE = 2**13, 16


@dataclass(frozen=True)
class MarkBatch:
    """Consecutive marks whose weights run side by side."""

    first: int
    """Its place among the marks."""
    steps: np.ndarray
    """With repeats at either end, where a tile is to be filled."""
    real: slice


Call = Callable[[], Iterator[tuple[Record, np.ndarray]]]
"""Gives records, each with the steps that it is by."""
Sums = tuple[Arrays, np.ndarray]
"""As `Scorer.sums` gives them."""


class EvaluationQueue:
    """Nothing here depends on the length of the run, so an extended one keeps its digits."""

    def __init__(self, cohort: Cohort, backend: Backend, sums: Arrays) -> None:
        self.cohort, self.sums = cohort, sums
        self.marks_at_once = max(1, AT_ONCE // (cohort.usual * (16 + weights_size(cohort.system))))
        self.traces_at_once = min(
            self.marks_at_once, max(1, AT_ONCE // (cohort.usual * cohort.trace_size))
        )
        self.is_tiled = not is_divisible(cohort, backend.name)

        def copies(patterns: int, at_once: int) -> int:
            size = cohort.usual * patterns * moment_size(cohort.setup)
            # Array code runs members with graphs of their own in turn, so a tile saves nothing.
            largest = LARGEST_TILE if len(cohort.graphs) == 1 else 1
            tile = int(np.clip(SMALL_ARRAY // size, 1, largest))
            return min(at_once, tile if self.is_tiled else USUAL_COPIES)

        self.epochs_ahead = 1
        """How many a chunk may pass, where the score of each could end the learning."""
        self._known: dict[tuple, Sums] = {}
        """What `watched` has found, until a call records it."""
        self.observers: list[Observer] = []
        if cohort.marks["epoch"]:
            count = max(map(len, cohort.scored_sets.values()))
            routine = cohort.family.routine("score", count)
            self.scorer = Scorer(cohort, backend, routine, copies(count, self.marks_at_once))
            self.observers.append(self.scorer)
        if cohort.marks["trace"]:
            count = cohort.recording.patterns
            routine = cohort.family.routine("replay", count)
            self.replayer = Replayer(cohort, backend, routine, copies(count, self.traces_at_once))
            self.observers.append(self.replayer)

    def calls(
        self, after: int, stop: int, steps: list[int], weights: Arrays, sets: list[str]
    ) -> list[Call]:
        """For the marks up to `stop`, with scores of these `sets`.

        `weights` are by member and by these `steps`.
        """
        cohort = self.cohort
        calls: list[Call] = []
        if sets:
            for batch in self._batches("epoch", after, stop):
                load = partial(_loaded, self.scorer, batch, steps, weights)
                for label in sets:
                    portions = self.scorer.portions(len(cohort.scored_sets[label]), 1)
                    calls += [partial(self._score, load, batch, label, rows) for rows in portions]
        for batch in self._batches("trace", after, stop):
            load = partial(_loaded, self.replayer, batch, steps, weights)
            portions = self.replayer.portions(cohort.recording.patterns, len(cohort.moments))
            calls += [partial(self._replay, load, batch, rows) for rows in portions]
        return calls

    def watched(self, after: int, stop: int, steps: list[int], weights: Arrays) -> np.ndarray:
        """The score that `learning.stop` watches, by member and epoch, as `calls` would give it."""
        assert self.cohort.stop
        label, self._known, found = self.cohort.stop.scored_set, {}, []
        name = self.cohort.stop.watch.removeprefix(f"{label}_")
        count = len(self.cohort.scored_sets[label])
        for batch in self._batches("epoch", after, stop):
            load, total = partial(_loaded, self.scorer, batch, steps, weights), np.zeros(1)
            for rows in self.scorer.portions(count, 1):
                sums = self._known[_key(batch, label, rows)] = self._sums(load, batch, label, rows)
                with np.errstate(all="ignore"):
                    total = total + sums[0][name]
            found.append(total[:, batch.real] / count)
        return np.hstack(found)

    def _sums(self, load: Callable[[], Driver], batch: MarkBatch, label: str, rows: slice) -> Sums:
        patterns, begun = self.cohort.scored_sets[label], time.perf_counter()
        found = self.scorer.sums(load(), patterns, rows)
        if self.cohort.stop and label == self.cohort.stop.scored_set:
            epochs = len(batch.steps) * (rows.stop - rows.start) / len(patterns)
            ahead = epochs * SECONDS_AHEAD / (time.perf_counter() - begun)
            self.epochs_ahead = int(np.clip(ahead, 1, self.marks_at_once))
        return found

    def _batches(self, dimension: str, after: int, stop: int) -> Iterator[MarkBatch]:
        marks = self.cohort.marks[dimension]
        first, last = marks.up_to(after), marks.up_to(stop)
        if first == last:
            return
        is_score = dimension == "epoch"
        size = self.marks_at_once if is_score else self.traces_at_once
        if self.is_tiled:  # each mark then has its place in a call, wherever the chunks end
            size = (self.scorer if is_score else self.replayer).usual_copies
        lowest = first - first % size if self.is_tiled else first
        for low in range(lowest, last, size):
            start, end = max(low, first), min(low + size, last)
            places = np.arange(low, low + size if self.is_tiled else end).clip(start, end - 1)
            yield MarkBatch(start, marks[places], slice(start - low, end - low))

    def _score(
        self, load: Callable[[], Driver], batch: MarkBatch, label: str, rows: slice
    ) -> Iterator[tuple[Record, np.ndarray]]:
        patterns = self.cohort.scored_sets[label]
        known = self._known.pop(_key(batch, label, rows), None)
        sums, trouble = known or self._sums(load, batch, label, rows)
        yield Record(TROUBLE, trouble[:, batch.real]), batch.steps[batch.real]
        with np.errstate(all="ignore"):
            self.sums = {n: self.sums[n] + sums[n] for n in sums} if rows.start else sums
        if rows.stop < len(patterns):
            return
        for name, total in self.sums.items():
            means = total[:, batch.real] / len(patterns)
            yield Record(f"{label}_{name}", means, {"epoch": batch.first}), batch.steps[batch.real]

    def _replay(
        self, load: Callable[[], Driver], batch: MarkBatch, rows: slice
    ) -> Iterator[tuple[Record, np.ndarray]]:
        found = self.replayer.replay(load(), rows, self.cohort.moments[:])
        blank_after_divergence(found, False)
        starts = {"trace": batch.first, "pattern": rows.start}
        trouble = serious(found.pop("trouble").max(axis=-1))
        yield Record(TROUBLE, trouble[:, batch.real]), batch.steps[batch.real]
        for key in found:
            record = Record(trajectory_name(key), found[key][:, batch.real], starts)
            yield record, batch.steps[batch.real]


def _loaded(observer: Observer, batch: MarkBatch, steps: list[int], weights: Arrays) -> Driver:
    own = np.searchsorted(steps, batch.steps)
    return observer.loaded({name: each[:, own] for name, each in weights.items()}, batch.steps)


def _key(batch: MarkBatch, label: str, rows: slice) -> tuple:
    return batch.steps.tobytes(), label, rows.start
