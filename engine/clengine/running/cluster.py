"""Taking turns on the workers of a dask cluster, which may join, pause and leave at any time.

Each worker is sent the run's parcel once. It needs neither the run's files nor its plugin files.
A turn is a task that is tied to its worker, and names its data by key, so the task graph holds no
arrays. A shard is sent only when it changes hands. dask never moves or repeats a turn: where its
worker has gone, `dispatch.py` hands the shard to another.
"""

import asyncio
import logging
from concurrent.futures import BrokenExecutor, CancelledError, Future
from dataclasses import dataclass, replace
from typing import Any

import distributed

from clengine.errors import RunError, SpecError, Worded
from clengine.result.shards import Shard, WorkResult
from clengine.running.parcel import Parcel
from clengine.running.workers import Unavailable

log = logging.getLogger("clengine")
MOST_PARCELS_UNDER_WAY = 2
"""A parcel passes through the scheduler's memory, so few are sent at once."""
LOOK_SECONDS = 0.5
"""How often a turn that is waited for looks whether its worker still takes work."""


@dataclass
class _Holdings:
    """What one worker has of this run."""

    parcel: distributed.Future
    shard: Shard | None = None
    """The shard that the worker returned last, whose arrays it still has."""


class Cluster:
    """The turns are coroutines in the client's event loop, so no worker holds up another."""

    def __init__(self, parcel: Parcel, scheduler: Any, threads: int | None) -> None:
        """`scheduler` is an address, a cluster or a client. `threads` limits each worker."""
        self.parcel, self.threads = parcel, threads
        if getattr(scheduler, "asynchronous", False):
            raise _refusal("expected a cluster or client that is not asynchronous.")
        self.owns_client = not isinstance(scheduler, distributed.Client)
        self.client = _connected(scheduler) if self.owns_client else scheduler
        if self.client.status != "running":
            raise _refusal("this client is closed.")
        self.address = self.client.scheduler.address
        self.holdings: dict[str, _Holdings] = {}
        self.cores: dict[str, int] = {}
        """The number of cores of each worker that takes work."""
        self.is_waiting = False
        self.turns: dict[str, Future[WorkResult]] = {}
        self.sending = asyncio.Semaphore(MOST_PARCELS_UNDER_WAY)

    def names(self) -> list[str]:
        gone = RunError(f"the scheduler at {self.address} has gone.")
        if self.client.status != "running":
            raise gone
        try:
            # `Client.nthreads` lists those too that have paused or are about to leave.
            self.cores = self.client.sync(self.client.scheduler.ncores_running)
            present = self.client.nthreads() if set(self.holdings) - set(self.cores) else None
        except OSError:
            raise gone from None
        if present is not None:
            for name in set(self.holdings) - present.keys():
                self.forget(name)
        if not self.cores and not self.is_waiting:
            log.warning("Waiting for workers at %s.", self.address)
        self.is_waiting = not self.cores
        return list(self.cores)

    def submit(self, name: str, shard: Shard, explains: bool) -> Future[WorkResult]:
        cores = min(self.cores[name], self.threads or self.cores[name])
        turn = self._turn(name, shard, explains, cores)
        self.turns[name] = asyncio.run_coroutine_threadsafe(turn, self.client.loop.asyncio_loop)
        return self.turns[name]

    def forget(self, name: str) -> None:
        self.turns.pop(name, None)
        if holdings := self.holdings.pop(name, None):
            holdings.parcel.release()

    def close(self) -> None:
        for turn in self.turns.values():
            turn.cancel()
        for name in list(self.holdings):
            self.forget(name)
        if self.owns_client:
            self.client.close(timeout=1)

    async def _turn(self, name: str, shard: Shard, explains: bool, cores: int) -> WorkResult:
        holdings = self.holdings.get(name)
        if holdings is None:
            async with self.sending:
                holdings = self.holdings[name] = _Holdings(await self._sent(name, self.parcel))
        outcome = None
        if shard is holdings.shard:
            outline = replace(shard, arrays={})
            outcome = await self._ran(
                name, Parcel.next_turn, holdings.parcel, outline, explains, cores
            )
        if outcome is None:
            sent = await self._sent(name, shard)
            try:
                outcome = await self._ran(name, Parcel.turn, holdings.parcel, sent, explains, cores)
            finally:
                sent.release()
        holdings.shard = outcome.shard
        return outcome

    async def _sent(self, name: str, data: object) -> distributed.Future:
        try:
            return await self.client.scatter(
                data, workers=[name], hash=False, timeout=0, asynchronous=True
            )
        except (KeyError, TimeoutError):  # it has left, or paused
            raise Unavailable from None
        except OSError:
            raise BrokenExecutor from None

    async def _ran(self, name: str, function: Any, *arguments: Any) -> Any:
        task = self.client.submit(function, *arguments, workers=[name], pure=False)
        result = asyncio.ensure_future(task)
        try:
            while not result.done():
                await asyncio.wait([result], timeout=LOOK_SECONDS)
                if name not in self.cores and await self._is_stranded(task) and not result.done():
                    raise Unavailable
            return result.result()
        except (CancelledError, distributed.KilledWorker):  # its parcel was lost with the worker
            raise BrokenExecutor from None
        finally:
            result.cancel()
            task.release()

    async def _is_stranded(self, task: distributed.Future) -> bool:
        """A worker that has paused finishes the task that it has begun, and begins no other."""
        try:
            is_running = await self.client.call_stack(keys=[task.key])
        except (KeyError, OSError):
            is_running = False
        return not is_running and not task.done()


def _connected(scheduler: Any) -> distributed.Client:
    if not isinstance(scheduler, str) and not hasattr(scheduler, "scheduler_address"):
        message = f"expected an address, a dask cluster or a client, not {scheduler!r:.60}."
        raise _refusal(message)
    try:
        return distributed.Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        address = getattr(scheduler, "scheduler_address", scheduler)
        raise _refusal(f"no dask scheduler answers at {address}: {error}") from None


def _refusal(message: str) -> SpecError:
    return SpecError(message, origin=Worded.of("--scheduler", "scheduler"))
