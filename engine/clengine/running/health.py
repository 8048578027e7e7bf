"""When a learning member has failed, judged from the metrics of its steps.

Each verdict depends only on the steps before it, and so not on where a chunk ends.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clengine.job.cohorts import Cohort
from clengine.plan.integration.verdicts import Trouble
from clengine.result.shards import Arrays

# A miss is a pattern whose steps were unstable or collapsed. Misses are rare, and are only counted,
# while they are at most this share of each block of about so many patterns.
RARE, BLOCK = 0.2, 100
# Learning has blown up once the loss or the energy is so many times its first value, and as many
# times the square of any number in the data.
BLOWN_UP = {"loss": 1e6, "energy": 1e15}


def serious(trouble: np.ndarray) -> np.ndarray:
    """Of the patterns along the last axis: their worst failure, unless it is a rare miss."""
    has_failed = trouble >= Trouble.BAD_STEPS
    is_serious = (has_failed.mean(axis=-1) > RARE) | (trouble >= Trouble.DIVERGED).any(axis=-1)
    return np.where(is_serious, trouble.max(axis=-1), 0)


@dataclass(frozen=True)
class Failure:
    member: int
    step: int
    trouble: Trouble
    blown_up: str = ""
    """What has grown without bound, if each phase was sound."""


class Health:
    def __init__(self, cohort: Cohort, saved: Arrays) -> None:
        self.cohort, self.arrays = cohort, dict(saved)
        """The first loss and energy, and the misses in the present block."""
        counts = cohort.counts
        self.block = -(-BLOCK // counts.batch)
        self.most_misses = RARE * min(self.block * counts.batch, counts.epochs * counts.patterns)
        if counts.period_steps:
            self.most_misses = RARE * min(self.block, counts.steps)

    def failures(self, first: int, metrics: Arrays, running: np.ndarray) -> list[Failure]:
        """Of the `running` members, the first failure in the steps from `first` on."""
        with np.errstate(all="ignore"):
            is_lost = ~np.isfinite(metrics["contrast"] + metrics["loss"] + metrics["energy"])
        trouble = metrics["trouble"]
        is_lost |= (trouble == Trouble.NO_MINIMUM) | (trouble >= Trouble.DIVERGED)
        misses_often = self._misses_in_block(first, metrics["misses"]) > self.most_misses
        blown_up = {name: self._is_blown_up(name, metrics[name]) for name in BLOWN_UP}
        failed = is_lost | misses_often | blown_up["loss"] | blown_up["energy"]
        found = []
        for member in np.flatnonzero(running & failed.any(axis=1)).tolist():
            step = int(failed[member].argmax())
            worst, what = Trouble(int(trouble[member, step])), ""
            if not (is_lost[member, step] or misses_often[member, step]):
                name = "loss" if blown_up["loss"][member, step] else "energy"
                worst, what = (
                    Trouble.DIVERGED,
                    f"{name} has reached {metrics[name][member, step]:.3g}",
                )
            found.append(Failure(member, first + step, worst, what))
        return found

    def _misses_in_block(self, first: int, misses: np.ndarray) -> np.ndarray:
        """After each step, how many there have been since its block began."""
        earlier = self.arrays.get("misses", np.zeros(len(misses)))
        if first % self.block == 0:
            earlier = np.zeros(len(misses))
        counts = misses
        if misses.any() or earlier.any():
            totals = np.hstack(
                [np.zeros((len(misses), 1)), earlier[:, None] + misses.cumsum(axis=1)]
            )
            block_starts = (first + np.arange(misses.shape[1])) // self.block * self.block - first
            counts = totals[:, 1:] - totals[:, block_starts.clip(0)]
        self.arrays["misses"] = counts[:, -1].copy()
        return counts

    def _is_blown_up(self, name: str, values: np.ndarray) -> np.ndarray:
        sizes = np.abs(values) / BLOWN_UP[name]
        has_grown = sizes > self.arrays.setdefault(name, np.abs(values[:, 0]))[:, None]
        return has_grown & (sizes > self._largest_square) if has_grown.any() else has_grown

    @cached_property
    def _largest_square(self) -> float:
        """Of any number in the data, or 1 if that is more."""
        every = (
            rows for part in vars(self.cohort.setup.data.train).values() for rows in part.values()
        )
        return max([1.0, *(max(float(rows.max()), -float(rows.min())) for rows in every)]) ** 2
