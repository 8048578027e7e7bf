"""When each member has met `learning.stop`, and what its best weights were.

A verdict depends only on the member's own values at the ends of epochs, and so not on where a
chunk ends. To be told of an epoch twice, as after resuming, changes nothing.
"""

from collections.abc import Sequence

import numpy as np

from clengine.job.cohorts import Cohort
from clengine.result.best import best_records
from clengine.result.shards import Arrays, Record, state_of, weights_in
from clengine.result.windows import Windows
from clengine.running.evaluation import EvaluationQueue

GOES_ON = -1
EPOCH_SUM = "loss"
"""Among the arrays of a `Watch`: the sum over the steps of the present epoch."""


class Watch:
    def __init__(self, cohort: Cohort, saved: Arrays) -> None:
        assert cohort.stop
        self.stop, self.keeps_best = cohort.stop, cohort.keeps_best
        self.epoch = cohort.counts.steps_per_epoch
        nothing = np.full(len(cohort.members), np.nan)
        self.arrays = {"value": nothing, "step": nothing, EPOCH_SUM: nothing[:, None]} | saved
        """The best value so far, its step and perhaps its weights. None is changed in place."""
        self.has_news = True
        """Whether the result may lack the best weights."""
        self.sign = -1 if self.stop.is_accuracy else 1
        stops = [s.spec.learning.stop for s, _ in cohort.parts if s.spec.learning]
        given = cohort.each([(stop.goal, stop.patience) for stop in stops if stop]).astype(float)
        self.goal, self.patience = given[:, :1], given[:, 1:]
        """By member. No comparison holds with the NaN that stands for one that is not given."""

    def epoch_ends(self, first: int, stop: int) -> np.ndarray:
        """After `first` steps, and up to `stop`."""
        return np.arange(first // self.epoch + 1, stop // self.epoch + 1) * self.epoch

    def end_of_chunk(self, done: int, queue: EvaluationQueue) -> int:
        """What a chunk learns past the stop is thrown away."""
        epochs = queue.epochs_ahead if self.stop.scored_set else queue.marks_at_once
        return (done // self.epoch + epochs) * self.epoch

    def epoch_means(self, first: int, loss: np.ndarray) -> np.ndarray:
        """Take the loss of the steps from `first` on. Returns it for each epoch that they end."""
        sums = Windows(self.epoch, self.arrays).fold(EPOCH_SUM, first, loss)
        return sums[:, : len(self.epoch_ends(first, first + loss.shape[1]))] / self.epoch

    def judge(
        self, values: np.ndarray, steps: np.ndarray, weights: Arrays, limits: np.ndarray
    ) -> np.ndarray:
        """For each member: the first of these steps at which it stops, or `GOES_ON`.

        `values` and `weights` are by member and step. Nothing counts beyond a member's limit, and
        nor does an epoch that has failed.
        """
        members = np.arange(len(values))
        if not len(steps):
            return np.full(len(members), GOES_ON)
        counts = np.isfinite(values) & (steps <= limits[:, None])
        for each in weights.values():
            counts &= np.isfinite(each).reshape(*counts.shape, -1).all(axis=-1)
        values = np.where(counts, self.sign * values, np.nan)
        best = np.fmin.accumulate(np.column_stack([self.arrays["value"], values]), axis=1)
        is_better = counts & ~(values >= best[:, :-1])
        since = np.fmax.accumulate(np.where(is_better, steps, self.arrays["step"][:, None]), axis=1)
        is_met = (values < self.sign * self.goal) | (steps - since >= self.patience * self.epoch)
        is_met &= counts
        last = np.where(is_met.any(axis=1), is_met.argmax(axis=1), len(steps) - 1)
        self._keep(best[members, last + 1], since[members, last], steps, weights)
        return np.where(is_met.any(axis=1), steps[last], GOES_ON)

    def _keep(
        self, value: np.ndarray, step: np.ndarray, steps: np.ndarray, weights: Arrays
    ) -> None:
        is_new = ~np.isnan(value) & (value != self.arrays["value"])
        self.arrays |= {"value": value, "step": step}
        if self.keeps_best and is_new.any():
            kept = weights_in(self.arrays) or {n: w[:, 0] * np.nan for n, w in weights.items()}
            self.arrays |= state_of(with_some(kept, is_new, weights, steps, step))
            self.has_news = True

    def news(self) -> list[Record]:
        """The records of the best weights, if they have changed since the last call."""
        had_news, self.has_news = self.has_news, False
        weights = weights_in(self.arrays)
        return best_records(self.arrays["step"], weights) if had_news and weights else []


def with_some(
    weights: Arrays,
    chosen: np.ndarray,
    by_step: Arrays,
    steps: Sequence[int] | np.ndarray,
    own: np.ndarray,
) -> Arrays:
    """A copy in which each `chosen` member has the weights of its `own` one of the `steps`."""
    places, found = np.searchsorted(steps, own[chosen]), {}
    for name, values in weights.items():
        found[name] = values.copy()
        found[name][chosen] = by_step[name][chosen, places]
    return found
