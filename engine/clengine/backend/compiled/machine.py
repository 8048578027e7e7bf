"""The memory of the compiled backend, and the calls of its kernels."""

import ctypes
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from clengine.backend import base
from clengine.backend.compiled.blas import ROUTINES, address_of, host_callback
from clengine.backend.compiled.cache import compile_kernel
from clengine.backend.compiled.layout import Layout, aligned_zeros
from clengine.backend.compiled.source import Source, generate
from clengine.plan.ir import Buffer, Scope
from clengine.plan.routines import Routine


@dataclass(frozen=True)
class Kernel:
    call: Callable[..., None]
    source: Source
    library: list[int]
    """The addresses of the BLAS and LAPACK routines that it calls, and that of `callback`."""
    callback: Any


class Backend(base.Backend):
    name = "numba"

    def __init__(self, cores: int) -> None:
        super().__init__(cores)
        self.kernel = cache(_kernel)
        self.threads = ThreadPoolExecutor(cores)

    def executable(self, routine: Routine, dtype: str, members: int, usual: int) -> "Executable":
        return Executable(self, routine, Layout.choose(routine, np.dtype(dtype), usual), members)


def _kernel(routine: Routine, layout: Layout) -> Kernel:
    source, letter = generate(routine, layout), "sd"[layout.dtype.itemsize // 8]
    library = [
        address_of(module, letter + name) if f"({name}, " in source.text else 0
        for name, module in ROUTINES.items()
    ]
    callback = host_callback(layout.dtype) if "(host, " in source.text else None
    library.append(ctypes.cast(callback or 0, ctypes.c_void_p).value or 0)
    return Kernel(compile_kernel(source.text, layout.dtype), source, library, callback)


class Executable:
    """A member's buffer is stored as (block, its own extents, lane): a block is one kernel call."""

    def __init__(self, backend: Backend, routine: Routine, layout: Layout, members: int) -> None:
        self.backend, self.layout, self.members = backend, layout, members
        self.blocks = -(-members // layout.members)
        self.buffers = routine.externals
        self.kernel = backend.kernel(routine, layout)
        self.arrays: dict[str, np.ndarray] = {}
        self.views: dict[str, np.ndarray] = {}
        """Of the entries of an array that can be written or read in one plain copy."""
        self.addresses = np.zeros((self.blocks, len(self.buffers)), np.int64)
        self.columns = {name: k for k, name in enumerate(self.buffers)}
        self.packed: dict[tuple[str, int], tuple[np.ndarray, np.ndarray]] = {}
        source, byte = self.kernel.source, np.dtype(np.uint8)
        self.is_team = source.divides and self.blocks < backend.cores
        threads = backend.cores if self.is_team else min(self.blocks, backend.cores)
        self.scratch = [aligned_zeros((source.scratch_bytes,), byte) for _ in range(threads)]
        self.common = [
            aligned_zeros((source.common_bytes,), byte)
            for _ in range(1 if self.is_team else threads)
        ]
        memory = self.scratch[0].ctypes.data, self.common[0].ctypes.data
        alone = self.addresses.ctypes.data, 0, self.blocks, *memory, 0, 1, *self.kernel.library
        self.run_alone = partial(self.kernel.call, *alone)
        for name in self.buffers:
            self.reserve(name, 0)

    def _element(self, buffer: Buffer) -> np.dtype:
        return np.dtype(np.int32) if buffer.kind == "index" else self.layout.dtype

    def _keep(self, name: str, array: np.ndarray) -> None:
        self.arrays[name] = array
        self.views.pop(name, None)
        stride = array.nbytes // self.blocks if self.buffers[name].scope is Scope.MEMBER else 0
        self.addresses[:, self.columns[name]] = array.ctypes.data + stride * np.arange(self.blocks)

    def reserve(self, name: str, rows: int) -> None:
        buffer = self.buffers[name]
        shape = self.layout.extents(buffer, rows)
        entries = tuple(slice(size or None) for size in buffer.shape)
        if buffer.scope is Scope.MEMBER:
            shape, entries = (self.blocks, *shape, self.layout.members), (slice(None), *entries)
        array = aligned_zeros(shape, self._element(buffer))
        self._keep(name, array)
        if buffer.scope is Scope.SHARED:
            self.views[name] = array[*entries, ...]
        elif self.layout.members == 1:
            self.views[name] = array[*entries, 0]

    def write(self, name: str, array: np.ndarray) -> None:
        view = self.views.get(name)
        if view is None or view.shape != array.shape:
            own = array.shape[1:] if self.buffers[name].scope is Scope.MEMBER else array.shape
            self.reserve(name, own[0] if own else 0)
            view = self.views.get(name)
        if view is None:
            self._write_lanes(name, array)
        else:
            view[...] = array

    def _write_lanes(self, name: str, array: np.ndarray) -> None:
        # Spare lanes repeat the last member, so they never keep a loop running by themselves.
        if len(array) > 1:
            chosen = np.minimum(np.arange(self.blocks * self.layout.members), self.members - 1)
            array = array[chosen].reshape(self.blocks, self.layout.members, *array.shape[1:])
        else:
            array = array[None]
        self.arrays[name][(slice(None), *map(slice, array.shape[2:]))] = np.moveaxis(array, 1, -1)

    def attach(self, name: str, array: np.ndarray) -> None:
        buffer = self.buffers[name]
        extents = self.layout.extents(buffer, len(array))
        if extents == array.shape:
            self._keep(name, np.require(array, self._element(buffer), "C"))
            return
        key = name, id(array)  # the training and test sets take turns in one buffer
        if key not in self.packed:
            self.packed[key] = array, aligned_zeros(extents, self._element(buffer))
            self.packed[key][1][tuple(map(slice, array.shape))] = array
        self._keep(name, self.packed[key][1])

    def read(self, name: str) -> np.ndarray:
        if name in self.views:
            return self.views[name].copy()
        sizes = [slice(size or None) for size in self.buffers[name].shape]
        blocks = np.moveaxis(self.arrays[name][(slice(None), *sizes)], -1, 1)
        lanes = blocks.copy().reshape(self.blocks * self.layout.members, *blocks.shape[2:])
        return lanes[: self.members]

    def run(self) -> None:
        if len(self.scratch) > 1:
            self._run_on_threads()
        elif self.kernel.callback and threading.current_thread() is threading.main_thread():
            _passing_on_interrupts(self.run_alone)
        else:
            self.run_alone()

    def _run_on_threads(self) -> None:
        threads = len(self.scratch)
        # Short turns, taken by whichever thread is free, even out members of unequal cost.
        turn = self.blocks if self.is_team else -(-self.blocks // (16 * threads))
        turns = iter(range(0, self.blocks, turn))

        def work(thread: int) -> None:
            rank, team = (thread, threads) if self.is_team else (0, 1)
            memory = self.scratch[thread].ctypes.data, self.common[thread - rank].ctypes.data
            for first in [0] if self.is_team else turns:
                last = min(first + turn, self.blocks)
                self.kernel.call(
                    self.addresses.ctypes.data,
                    first,
                    last,
                    *memory,
                    rank,
                    team,
                    *self.kernel.library,
                )

        # Away from the main thread, where Ctrl-C would break into a team.
        list(self.backend.threads.map(work, range(threads)))


def _passing_on_interrupts(call: Callable[[], None]) -> None:
    """ctypes prints what a callback raises, and goes on. Ctrl-C must be raised all the same."""
    interrupts: list[BaseException] = []
    usual = sys.unraisablehook

    def note(lost: Any) -> None:
        if isinstance(lost.exc_value, Exception):
            usual(lost)
        else:
            interrupts.append(lost.exc_value)

    sys.unraisablehook = note
    try:
        call()
    finally:
        sys.unraisablehook = usual
    if interrupts:
        raise interrupts[0]
