"""What training and simulating have in common: work on a shard, a little at a time.

Between two calls of `advance`, `shard()` holds all that a new session needs to go on exactly as
this one would. Everything else in a session, such as its drivers, only saves time.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from clengine.backend.base import KEEP_MEMBERS_APART, Backend
from clengine.job.cohorts import Cohort
from clengine.job.schema import constants
from clengine.plugin.dynamics import External
from clengine.result.shards import DONE, INTERRUPTED, Record, Shard
from clengine.running import misses


def is_divisible(cohort: Cohort, backend: str) -> bool:
    """Whether any part of it gives the digits of the whole. Python integrators run one by one."""
    return backend in KEEP_MEMBERS_APART or isinstance(cohort.system.integrator, External)


def trajectory_name(key: str) -> str:
    kind, _, group = key.partition(":")
    return f"{group}_{kind}" if group else f"trajectory_{kind}"


class Session(ABC):
    def __init__(self, cohort: Cohort, backend: Backend, shard: Shard) -> None:
        self.cohort, self.backend, self.last_shard = cohort, backend, shard
        self.position = replace(shard.position)
        self.status = np.array(self.saved("").get("status", np.zeros(len(cohort.members), "int8")))
        self.tally = misses.tally_of(shard)
        self.loss = math.nan
        self.explains = True
        """Whether to look for the cause of a divergence, which takes some seconds."""
        self.chunk_seconds = 0.0

    def next_length(self, length: int, seconds: float) -> int:
        """Of a chunk, from the last one's. No result depends on it."""
        return int(np.clip(length * self.chunk_seconds / seconds, 1, 32 * length))

    def saved(self, kind: str) -> dict[str, np.ndarray]:
        """The arrays of the last shard that are called `kind/name`, or have no kind."""
        named = ((key.rpartition("/"), array) for key, array in self.last_shard.arrays.items())
        return {name: array for (own, _, name), array in named if own == kind}

    def shard(self) -> Shard:
        kinds = self._arrays().items()
        arrays = {f"{kind}/{name}": a for kind, named in kinds for name, a in named.items()}
        arrays |= {"/status": self.status.copy(), misses.TALLY: self.tally.copy()}
        self.last_shard = replace(self.last_shard, position=replace(self.position), arrays=arrays)
        return self.last_shard

    def advance(self) -> Iterator[Record]:
        if not self.position.has_constants:
            self.position.has_constants = True
            yield from constants(self.cohort)
        yield from self._advance()

    @abstractmethod
    def _advance(self) -> Iterator[Record]: ...

    @abstractmethod
    def _arrays(self) -> dict[str, dict[str, np.ndarray]]:
        """What a later session needs, by kind and name."""

    def standing(self) -> Iterator[Record]:
        """As of the last shard, with the status last. A reader may trust all that it covers."""
        if self.position.is_finished:
            yield Record("status", np.where(self.status == INTERRUPTED, DONE, self.status))
