"""The memory of the numba backend, and the calls of its kernels."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

import numpy as np
from numba.extending import get_cython_function_address

from clengine.backend.compiled.cache import compile_kernel
from clengine.backend.compiled.layout import Layout, aligned_zeros
from clengine.backend.compiled.source import generate
from clengine.plan.ir import Buffer, Scope, Solve, walk
from clengine.plan.routines import Routine


@dataclass(frozen=True)
class Kernel:
    call: Callable[..., None]
    scratch_bytes: int
    gbsv: int


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Backend:
    def __init__(self) -> None:
        self.kernel = cache(_kernel)
        self.cores = usable_cores()
        self.threads = ThreadPoolExecutor(self.cores)

    def machine(
        self, routines: Sequence[Routine], dtype: str, members: int, usual: int
    ) -> "Machine":
        return Machine(self, routines, Layout.choose(routines, np.dtype(dtype), usual), members)


def _kernel(routine: Routine, layout: Layout) -> Kernel:
    source, gbsv = generate(routine, layout), 0
    if any(isinstance(statement, Solve) for statement in walk(routine.body)):
        gbsv = get_cython_function_address(
            "scipy.linalg.cython_lapack", f"{'sd'[layout.dtype.itemsize // 8]}gbsv"
        )
    return Kernel(compile_kernel(source.text, layout.dtype), source.scratch_bytes, gbsv)


class Machine:
    """A member's buffer is stored as (block, its own extents, lane): a block is one kernel call."""

    def __init__(
        self, backend: Backend, routines: Sequence[Routine], layout: Layout, members: int
    ) -> None:
        self.backend, self.layout, self.members = backend, layout, members
        self.blocks = -(-members // layout.members)
        self.buffers = {name: b for routine in routines for name, b in routine.externals.items()}
        self.kernels = {routine: backend.kernel(routine, layout) for routine in routines}
        self.arrays: dict[str, np.ndarray] = {}
        self.addresses = np.zeros((self.blocks, len(self.buffers) + 1), np.int64)
        self.columns = {name: k for k, name in enumerate(self.buffers)}
        self.packed: dict[tuple[str, int], tuple[np.ndarray, np.ndarray]] = {}
        most = max(kernel.scratch_bytes for kernel in self.kernels.values())
        threads = min(self.blocks, backend.cores)
        self.scratch = [aligned_zeros((most,), np.dtype(np.uint8)) for _ in range(threads)]
        for name in self.buffers:
            self.reserve(name, 0)

    def _element(self, buffer: Buffer) -> np.dtype:
        return np.dtype(np.int32) if buffer.kind == "index" else self.layout.dtype

    def _keep(self, name: str, array: np.ndarray) -> None:
        self.arrays[name] = array
        stride = array.nbytes // self.blocks if self.buffers[name].scope is Scope.MEMBER else 0
        self.addresses[:, self.columns[name]] = array.ctypes.data + stride * np.arange(self.blocks)

    def reserve(self, name: str, rows: int) -> None:
        if (buffer := self.buffers.get(name)) is None:
            return
        shape = self.layout.extents(buffer, rows)
        if buffer.scope is Scope.MEMBER:
            shape = (self.blocks, *shape, self.layout.members)
        self._keep(name, aligned_zeros(shape, self._element(buffer)))

    def write(self, name: str, array: np.ndarray) -> None:
        if (buffer := self.buffers.get(name)) is None:
            return
        if buffer.scope is Scope.SHARED:
            self._keep(name, self._shared(buffer, np.asarray(array)))
            return
        self.reserve(name, array.shape[1] if array.ndim > 1 else 0)
        # Spare lanes repeat the last member, so they never keep a loop running by themselves.
        if len(array) > 1:
            chosen = np.minimum(np.arange(self.blocks * self.layout.members), self.members - 1)
            array = array[chosen].reshape(self.blocks, self.layout.members, *array.shape[1:])
        else:
            array = array[None]
        self.arrays[name][(slice(None), *map(slice, array.shape[2:]))] = np.moveaxis(array, 1, -1)

    def _shared(self, buffer: Buffer, array: np.ndarray) -> np.ndarray:
        extents = self.layout.extents(buffer, len(array) if array.ndim else 0)
        if extents == array.shape:
            return np.require(array, self._element(buffer), "C")
        key = buffer.name, id(array)  # the training and test sets take turns in one buffer
        if key not in self.packed:
            self.packed[key] = array, aligned_zeros(extents, self._element(buffer))
            self.packed[key][1][tuple(map(slice, array.shape))] = array
        return self.packed[key][1]

    def read(self, name: str) -> np.ndarray:
        sizes = [slice(size or None) for size in self.buffers[name].shape]
        blocks = np.moveaxis(self.arrays[name][(slice(None), *sizes)], -1, 1)
        return blocks.copy().reshape(self.blocks * self.layout.members, *blocks.shape[2:])[
            : self.members
        ]

    def run(self, routine: Routine) -> None:
        kernel = self.kernels[routine]
        self.addresses[:, -1] = kernel.gbsv
        addresses = self.addresses.take(
            [*map(self.columns.__getitem__, routine.externals), -1], axis=1
        )
        if len(self.scratch) == 1:
            kernel.call(addresses, self.scratch[0].ctypes.data, 0, self.blocks)
            return
        # Short turns, taken by whichever thread is free, even out members of unequal cost.
        turn = -(-self.blocks // (16 * len(self.scratch)))
        turns = iter(range(0, self.blocks, turn))

        def work(scratch: np.ndarray) -> None:
            for first in turns:
                kernel.call(addresses, scratch.ctypes.data, first, min(first + turn, self.blocks))

        list(self.backend.threads.map(work, self.scratch))
