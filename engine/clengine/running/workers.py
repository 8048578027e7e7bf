"""Where turns are taken on this machine: in this process, or in others. See also `cluster.py`."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

from clengine.result.shards import Shard, WorkResult
from clengine.running.parcel import Parcel, serve, turn_in_this_process
from clengine.running.runner import Runner


class Unavailable(Exception):
    """The worker has paused or left before it began the turn, so no work is lost."""


class Workers(Protocol):
    def names(self) -> list[str]:
        """Of the workers that take work now. Each takes one turn at a time."""

    def submit(self, name: str, shard: Shard, explains: bool) -> Future[WorkResult]:
        """This or its future raises `BrokenExecutor` if the worker has died, or `Unavailable`."""

    def forget(self, name: str) -> None:
        """It has died. Another may take its name."""

    def close(self) -> None:
        """Without waiting for the turns that are under way."""


class Thread:
    """It leaves the main thread free to write, and to answer Ctrl-C during a long kernel call."""

    def __init__(self, runner: Runner, cores: int) -> None:
        self.runner, self.cores, self.executor = runner, cores, ThreadPoolExecutor(1)
        runner.takes_all = True

    def names(self) -> list[str]:
        return ["thread"]

    def submit(self, name: str, shard: Shard, explains: bool) -> Future[WorkResult]:
        return self.executor.submit(self.runner.turn, shard, explains, self.cores)

    def forget(self, name: str) -> None:
        pass

    def close(self) -> None:
        self.runner.stop()
        self.executor.shutdown(wait=False)


class Processes:
    """Each has a pool of its own, as a pool fails as a whole when one of its processes dies."""

    def __init__(self, parcel: Parcel, count: int, cores: int) -> None:
        """They share the `cores`."""
        self.parcel, self.count, self.cores = parcel, count, max(1, cores // count)
        self.pools: dict[str, Any] = {}

    def names(self) -> list[str]:
        return [f"process {k}" for k in range(1, self.count + 1)]

    def submit(self, name: str, shard: Shard, explains: bool) -> Future[WorkResult]:
        from loky import ProcessPoolExecutor  # unlike Python's own, it does not run __main__ again

        if name not in self.pools:
            # loky replaces a process that has grown by 300 MB, and starts the new one alike.
            start = os.getpid(), self.parcel
            self.pools[name] = ProcessPoolExecutor(1, initializer=serve, initargs=start)
        return self.pools[name].submit(turn_in_this_process, shard, explains, self.cores)

    def forget(self, name: str) -> None:
        self.pools.pop(name).shutdown(kill_workers=True)

    def close(self) -> None:
        for name in list(self.pools):
            self.forget(name)
