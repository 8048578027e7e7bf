"""What a worker in another process is sent once: all that its runner is made from.

This module imports no other stage. So a new process has read its parcel before it imports the
engine, and the parent, which waits for that, can go on to start the next process.
"""

from __future__ import annotations

import importlib.metadata
import pickle
import threading
from functools import cached_property
from typing import TYPE_CHECKING, Any

from clengine.errors import RunError
from clengine.processes import follow

if TYPE_CHECKING:
    from clengine.result.shards import Shard, WorkResult
    from clengine.running.runner import Runner

_OF_THIS_PROCESS: dict[str, Parcel] = {}
"""Filled only in a worker process of `jobs`, which serves one run."""


class Parcel:
    """A pickled runner. The memory of its arrays is kept apart, so that it need not be copied."""

    def __init__(self, pickled: bytes, buffers: list[Any], version: str) -> None:
        self.pickled, self.buffers, self.version = pickled, buffers, version
        self._lock = threading.Lock()
        """A turn that was given up may still be under way when the next one comes."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel, (self.pickled, self.buffers, self.version)

    @cached_property
    def runner(self) -> Runner:
        if self.version != (own := importlib.metadata.version("clengine")):
            raise RunError(f"this run is of clengine {self.version}, but a worker has {own}.")
        return pickle.loads(self.pickled, buffers=self.buffers)

    def turn(self, shard: Shard, explains: bool, cores: int) -> WorkResult:
        with self._lock:
            return self.runner.turn(shard, explains, cores)

    def next_turn(self, outline: Shard, explains: bool, cores: int) -> WorkResult | None:
        """On the shard that it returned last, whose arrays need not come back.

        Returns None if it has lost them, as when dask has moved the parcel to disk.
        """
        with self._lock:
            if not self.runner.stands_at(outline):
                return None
            return self.runner.turn(outline, explains, cores)


def serve(parent: int, parcel: Parcel) -> None:
    """Make this process a worker of the process `parent`."""
    follow(parent)
    _OF_THIS_PROCESS["parcel"] = parcel


def turn_in_this_process(shard: Shard, explains: bool, cores: int) -> WorkResult:
    return _OF_THIS_PROCESS["parcel"].turn(shard, explains, cores)
