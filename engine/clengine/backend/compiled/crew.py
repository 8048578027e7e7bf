"""The threads that call a kernel.

A **crew** has memory of its own, and computes one block of members at a time: as one thread, or as
a team of as many as pay (`pace.py`). Several crews take blocks as they come free.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from enum import IntEnum

import numpy as np

from clengine.backend import tuning
from clengine.backend.compiled.pace import Pace

Call = Callable[[int, int, int, int, int], None]
"""A kernel, given its first and last block, its scratch and common memory, and its rank."""


class TeamCounter(IntEnum):
    """The 64-bit numbers at the start of a team's common memory."""

    SIZE = 0
    WANTED = 1
    """The size from the next barrier on. It may be lowered during a call."""
    PASSED = 2
    """How many barriers the call has behind it."""
    ARRIVALS = 3
    """How many threads have come to the present barrier."""


class Crew:
    def __init__(
        self, call: Call, scratch: list[np.ndarray], common: np.ndarray, is_paced: bool
    ) -> None:
        """One thread for each `scratch`. Unless the crew `is_paced`, every call uses them all."""
        self.call, self.most = call, len(scratch)
        self.scratch, self.common = [each.ctypes.data for each in scratch], common.ctypes.data
        self.counters = common[: 8 * len(TeamCounter)].view(np.int64)
        self.counters[TeamCounter.SIZE] = 1
        self.pace = Pace(self.most) if is_paced else None
        self.threads = ThreadPoolExecutor(self.most)

    def run(self, first: int, last: int) -> None:
        if self.most == 1:
            self.call(first, last, self.scratch[0], self.common, 0)
            return
        size = self.pace.begin_call() if self.pace else self.most
        self.counters[:] = size, size, 0, 0
        if self.pace and size == 1:
            begun = time.thread_time()
            self.call(first, last, self.scratch[0], self.common, 0)
            self.pace.note(int(self.counters[TeamCounter.PASSED]), time.thread_time() - begun)
            return
        begun = time.perf_counter()
        with self._team(first, last, size) as team:
            if self.pace:
                self._watch(team, self.pace, begun)

    @contextmanager
    def _team(self, first: int, last: int, size: int) -> Iterator[list[Future[None]]]:
        """It waits for its threads even after Ctrl-C, as their memory will be used again."""
        team: list[Future[None]] = []
        is_complete: Future[bool] = Future()

        def work(rank: int) -> None:
            if is_complete.result():  # else it would wait at a barrier for ever
                self.call(first, last, self.scratch[rank], self.common, rank)

        try:
            team.extend(self.threads.submit(work, rank) for rank in range(size))
            is_complete.set_result(True)
            yield team
        finally:
            if not is_complete.done():
                is_complete.set_result(False)
            for thread in team:
                thread.result()

    def _watch(self, team: list[Future[None]], pace: Pace, begun: float) -> None:
        passed, is_done = 0, False
        while not is_done:
            is_settled = self.counters[TeamCounter.SIZE] == pace.threads > 1
            is_done = not wait(team, tuning.LOOK_SECONDS if pace.threads > 1 else None).not_done
            now, barriers = time.perf_counter(), int(self.counters[TeamCounter.PASSED])
            if is_settled:
                pace.note(barriers - passed, now - begun)
                self.counters[TeamCounter.WANTED] = pace.threads
            else:  # it has yet to become smaller, or one thread is left
                pace.pass_time(now - begun)
            begun, passed = now, barriers


class Crews:
    """The crews of an executable, which divide its blocks of members between them."""

    def __init__(self, crews: list[Crew], blocks: int) -> None:
        self.crews, self.blocks = crews, blocks
        self.threads = ThreadPoolExecutor(len(crews))
        self.last_seconds = math.inf
        """The work of the last call, over all crews."""

    def run(self) -> None:
        if len(self.crews) == 1:
            self.crews[0].run(0, self.blocks)
            return
        if self.last_seconds < tuning.BRIEF_CALL_SECONDS:
            begun = time.perf_counter()
            self.crews[0].run(0, self.blocks)
            self.last_seconds = time.perf_counter() - begun
            return
        blocks_per_task = -(-self.blocks // (tuning.TASKS_PER_THREAD * len(self.crews)))
        tasks = iter(range(0, self.blocks, blocks_per_task))

        def take_tasks(crew: Crew) -> float:
            begun = time.perf_counter()
            for first in tasks:
                crew.run(first, min(first + blocks_per_task, self.blocks))
            return time.perf_counter() - begun

        working = [self.threads.submit(take_tasks, crew) for crew in self.crews]
        try:
            self.last_seconds = sum(each.result() for each in working)
        finally:  # after Ctrl-C they take no more tasks, and end those that they have
            deque(tasks, maxlen=0)
            wait(working)
