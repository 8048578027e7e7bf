"""Where turns are taken: in this process, in others on this machine, or on a dask cluster."""

import logging
import operator
import os
import pickle
import signal
import threading
from concurrent.futures import BrokenExecutor, CancelledError, Future, ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from typing import Any, Protocol

import psutil

from clengine.backend.base import usable_cores
from clengine.errors import RunError, SpecError
from clengine.result.shards import Shard, WorkResult
from clengine.running.runner import Runner

log = logging.getLogger("clengine")
MOST_JOBS = 1024
_OF_THIS_WORKER: dict[str, Any] = {}
"""Filled only in a worker process, which serves one run."""


class Workers(Protocol):
    @property
    def losses(self) -> tuple[type[BaseException], ...]:
        """What a turn raises if its worker has died."""

    def names(self) -> list[str]:
        """Of the workers that there are now. Each takes one turn at a time."""

    def submit(self, name: str, shard: Shard, explains: bool) -> Future[WorkResult]: ...

    def forget(self, name: str) -> None:
        """It has died. Another may take its name."""

    def close(self) -> None:
        """Without waiting for the turns that are under way."""


def make_workers(runner: Runner, jobs: int | None, scheduler: str | None) -> Workers:
    if jobs is not None and scheduler is not None:
        raise SpecError("give either --jobs or --scheduler.")
    if jobs is not None and (type(jobs) is not int or not 1 <= jobs <= MOST_JOBS):
        raise SpecError(f"expected 1 to {MOST_JOBS} processes, not {jobs!r}.", "jobs")
    if scheduler is not None:
        return Cluster(runner, scheduler)
    return Processes(runner, jobs) if jobs and jobs > 1 and runner.is_sweep else Thread(runner)


class Thread:
    """It leaves the main thread free to write, and to answer Ctrl-C during a long kernel call."""

    losses = ()

    def __init__(self, runner: Runner) -> None:
        self.runner, self.executor = runner, ThreadPoolExecutor(1)

    def names(self) -> list[str]:
        return ["thread"]

    def submit(self, name: str, shard: Shard, explains: bool) -> Future[WorkResult]:
        return self.executor.submit(self.runner.turn, shard, explains)

    def forget(self, name: str) -> None:
        pass

    def close(self) -> None:
        self.runner.is_stopped = True
        self.executor.shutdown(wait=False)


class Processes:
    """Each has a pool of its own, as a pool fails as a whole when one of its processes dies."""

    losses = (BrokenExecutor,)

    def __init__(self, runner: Runner, count: int) -> None:
        self.runner, self.count = runner, count
        self.cores = max(1, usable_cores() // count)
        self.pools: dict[str, Any] = {}

    def names(self) -> list[str]:
        return [f"process {k}" for k in range(1, self.count + 1)]

    def submit(self, name: str, shard: Shard, explains: bool) -> Future[WorkResult]:
        from loky import ProcessPoolExecutor  # unlike Python's own, it does not run __main__ again

        if name not in self.pools:
            # loky replaces a process that has grown by 300 MB, and starts the new one alike.
            start = _ReadFirst(partial(_serve, os.getpid(), self.runner))
            self.pools[name] = ProcessPoolExecutor(1, initializer=operator.call, initargs=(start,))
        return self.pools[name].submit(_turn_in_process, shard, explains, self.cores)

    def forget(self, name: str) -> None:
        self.pools.pop(name).shutdown(kill_workers=True)

    def close(self) -> None:
        for name in list(self.pools):
            self.forget(name)


class _ReadFirst:
    """It arrives as its `content`, of which all is read from the pipe before any is unpickled.

    The parent waits until a new process has read its arguments. Were clengine imported meanwhile,
    the workers of a run with much data would start one after the other.
    """

    def __init__(self, content: object) -> None:
        self.content = content

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (pickle.dumps(self.content),)


def _serve(parent: int, runner: Runner) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent and psutil.pid_exists(parent):
            threading.Event().wait(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches all, and the parent decides
    threading.Thread(target=end_with_parent, daemon=True).start()
    _OF_THIS_WORKER["runner"] = runner


def _turn_in_process(*arguments: Any) -> WorkResult:
    return _OF_THIS_WORKER["runner"].turn(*arguments)


class Cluster:
    """Its workers need neither the run's files nor its plugin files. They may come and go."""

    def __init__(self, runner: Runner, address: str) -> None:
        if find_spec("distributed") is None:
            raise SpecError("--scheduler needs dask. Install clengine with its extra [dask].")
        from distributed import Client, KilledWorker

        try:
            self.client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise SpecError(f"no dask scheduler answers at {address}: {error}") from None
        self.losses = (KilledWorker, CancelledError, OSError)
        self.runner, self.address = runner, address
        self.runners: dict[str, Any] = {}
        self.cores: dict[str, int] | None = None

    def names(self) -> list[str]:
        if self.client.status != "running":
            raise RunError(f"the scheduler at {self.address} has gone.")
        before, self.cores = self.cores, self.client.nthreads()
        if not self.cores and before != {}:
            log.warning("Waiting for workers to join %s.", self.address)
        self.runners = {name: each for name, each in self.runners.items() if name in self.cores}
        return list(self.cores)

    def submit(self, name: str, shard: Shard, explains: bool) -> Future[WorkResult]:
        assert self.cores
        if name not in self.runners:
            self.runners[name] = self.client.scatter(self.runner, workers=[name], hash=False)
        # A worker that retires hands its tasks on.
        executor = self.client.get_executor(workers=[name], allow_other_workers=True, pure=False)
        return executor.submit(Runner.turn, self.runners[name], shard, explains, self.cores[name])

    def forget(self, name: str) -> None:
        self.runners.pop(name, None)

    def close(self) -> None:
        self.client.close(timeout=1)
