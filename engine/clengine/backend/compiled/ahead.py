"""Compiling kernels in other processes before they are needed, as for a sweep over sizes.

One process can run LLVM on only one core. The others leave their code in the cache, and whatever
they fail to leave there is compiled as usual, so no result depends on them.
"""

import multiprocessing
import os
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

import numpy as np

from clengine.backend import tuning
from clengine.backend.compiled.cache import compile_kernel, has_room_for
from clengine.processes import follow


class Compilers:
    def __init__(self, cores: int) -> None:
        self.count = min(cores, tuning.MOST_COMPILERS)
        self._pool: Any = None
        self._started: dict[tuple[str, np.dtype], Future[None]] = {}

    def start(self, text: str, dtype: np.dtype) -> None:
        if multiprocessing.current_process().daemon:  # as in a user's pool: it may start no others
            return
        if (text, dtype) in self._started or not has_room_for(text, dtype):
            return
        from loky import BrokenProcessPool, ProcessPoolExecutor

        with suppress(BrokenProcessPool, OSError):  # as for lack of memory
            self._pool = self._pool or ProcessPoolExecutor(
                self.count, initializer=follow, initargs=(os.getpid(),)
            )
            self._started[text, dtype] = self._pool.submit(_compile, text, dtype)

    def finish(self, text: str, dtype: np.dtype) -> None:
        """Wait for this kernel, if it was started."""
        if future := self._started.pop((text, dtype), None):
            wait([future])

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)


def _compile(text: str, dtype: np.dtype) -> None:
    compile_kernel(text, dtype)
