"""`learning.stop` in a live network, by the same watch and the same scores as in a run."""

from dataclasses import replace

import numpy as np

from clengine.job.cohorts import Cohort
from clengine.job.stopping import check_watched
from clengine.result.shards import Arrays
from clengine.running.driver import Backend
from clengine.running.evaluation import EvaluationQueue
from clengine.running.stopping import GOES_ON, Watch
from clengine.system.refusals.sizes import MOST_PRESENTATIONS


class Referee:
    """It keeps kernels, and no state: each call is given the watch."""

    def __init__(self, cohort: Cohort, backend: Backend) -> None:
        check_watched(cohort)
        # A network may go on past the epochs of its spec.
        counts = replace(cohort.counts, epochs=int(MOST_PRESENTATIONS) // cohort.counts.patterns)
        recording = replace(cohort.recording, patterns=0)
        self.queue = EvaluationQueue(
            replace(cohort, counts=counts, recording=recording), backend, {}
        )

    def end_of_chunk(self, watch: Watch, done: int) -> int:
        return watch.end_of_chunk(done, self.queue)

    def at_start(self, watch: Watch, step: int, weights: Arrays) -> bool:
        """Whether the weights that it begins with need no learning."""
        if not watch.stop.scored_set or step % watch.epoch:
            return False
        by_step = {name: values[:, None] for name, values in weights.items()}
        return self._by_score(watch, np.array([step]), by_step) != GOES_ON

    def after(self, watch: Watch, first: int, loss: np.ndarray, weights: Arrays) -> int:
        """The step at which it stops, or `GOES_ON`.

        `loss` is of the sound steps from `first` on, and `weights` begin with those of the ends of
        epochs among them.
        """
        last = first + loss.shape[1]
        steps = watch.epoch_ends(first, last)
        weights = {name: values[:, : len(steps)] for name, values in weights.items()}
        if watch.stop.scored_set:
            return self._by_score(watch, steps, weights) if len(steps) else GOES_ON
        if last == first:
            return GOES_ON
        return watch.judge(watch.epoch_means(first, loss), steps, weights, np.array([last])).item()

    def _by_score(self, watch: Watch, steps: np.ndarray, weights: Arrays) -> int:
        scores = self.queue.watched(int(steps[0]) - 1, int(steps[-1]), steps.tolist(), weights)
        return watch.judge(scores, steps, weights, steps[-1:]).item()
