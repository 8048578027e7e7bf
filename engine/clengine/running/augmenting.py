"""Augmented training data: each presentation has a row of its own, made just before its step.

A kernel reads these rows as it reads any data set, so no backend knows of augmentation.
"""

import numpy as np

from clengine.job.cohorts import Cohort
from clengine.result.shards import Arrays
from clengine.running.driver import by_port

NUMBERS_AT_ONCE = 2**19
"""In the rows of one call. Far more would leave the cache, and far fewer not be worth a call."""


class Augmenter:
    def __init__(self, cohort: Cohort) -> None:
        assert cohort.setup.data.augmentation
        self.cohort, self.augmentation = cohort, cohort.setup.data.augmentation
        self.train = by_port(cohort.setup.data.train)
        in_a_step = len(cohort.members) * cohort.counts.batch
        width = sum(rows[0].size for rows in self.train.values())
        self.steps_at_once = max(1, NUMBERS_AT_ONCE // (in_a_step * width))
        # Always of one shape, as XLA compiles anew for each.
        self._data = {
            port: np.zeros((self.steps_at_once * in_a_step, *rows.shape[1:]), rows.dtype)
            for port, rows in self.train.items()
        }

    def presented(self, steps: np.ndarray, rows: np.ndarray) -> tuple[Arrays, np.ndarray]:
        """Data by port, and where it has each of the training `rows`, by member, step and slot."""
        counts, seeds = self.cohort.counts, self.cohort.seeds
        rows = np.broadcast_to(rows, (len(seeds), *rows.shape[1:]))
        counters = (steps // counts.steps_per_epoch)[:, None] * counts.patterns + rows
        moves = self.augmentation.moves(seeds, counters.reshape(len(seeds), -1))
        for port, every in self.train.items():
            chosen, group = every[rows.ravel()], port.partition(":")[2]
            if group in self.augmentation.images:
                chosen = self.augmentation.moved(group, chosen, moves)
            self._data[port][: rows.size] = chosen
        return self._data, np.arange(rows.size).reshape(rows.shape)
