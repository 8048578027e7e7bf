"""The memory of the compiled backend, and the calls of its kernels.

Members are stored in blocks, each as many as a vector has lanes for. A kernel computes each block
by itself. So threads can take whole blocks, or if there are too few, work on each as a team
(`crew.py`).
"""

import ctypes
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from clengine.backend import base
from clengine.backend.blas_threads import load_scipy, one_blas_thread
from clengine.backend.compiled import sparse_product
from clengine.backend.compiled.ahead import Compilers
from clengine.backend.compiled.blas import ROUTINES, address_of, host_callback
from clengine.backend.compiled.cache import compile_kernel, compile_routines
from clengine.backend.compiled.crew import Crew, Crews
from clengine.backend.compiled.layout import POISON, Layout, aligned_zeros
from clengine.backend.compiled.source import Source, generate, table_columns
from clengine.backend.compiled.techniques import Technique
from clengine.plan.ir.statements import Buffer, Cholesky, Scope, walk
from clengine.plan.routines.routine import Routine


class BoundsError(Exception):
    """A guarded kernel has left an array. That is a mistake in clengine, not in a spec."""


@dataclass(frozen=True)
class Kernel:
    call: Callable[..., None]
    source: Source
    library: list[int]
    """The addresses of what it calls: BLAS and LAPACK, `callback`, and our own routines."""
    callback: Any


class Backend(base.Backend):
    name = "numba"

    def __init__(self, cores: int) -> None:
        super().__init__(cores)
        self.kernel, self._source = cache(self._compiled), cache(generate)
        self._compilers = Compilers(cores)

    def _compiled(self, routine: Routine, layout: Layout) -> Kernel:
        source = self._source(routine, layout)
        self._compilers.finish(source.text, layout.dtype)
        return _kernel(source, layout)

    def expect(self, routine: Routine, dtype: str, usual: int) -> None:
        layout = Layout.choose(routine, np.dtype(dtype), usual)
        self._compilers.start(self._source(routine, layout).text, layout.dtype)

    def close(self) -> None:
        self._compilers.close()

    def executable(self, routine: Routine, dtype: str, members: int, usual: int) -> "Executable":
        layout = Layout.choose(routine, np.dtype(dtype), usual)
        if layout.is_guarded:
            return GuardedExecutable(self, routine, layout, members)
        return Executable(self, routine, layout, members)


def _kernel(source: Source, layout: Layout) -> Kernel:
    letter = "d" if layout.dtype == np.float64 else "s"
    library = [
        address_of(module, letter + name) if f"({name}, " in source.text else 0
        for name, module in ROUTINES.items()
    ]
    callback = host_callback(layout.dtype) if "(host, " in source.text else None
    calls_blas = any(library)
    library.append(ctypes.cast(callback or 0, ctypes.c_void_p).value or 0)
    library += _solver_addresses(layout.dtype) if source.factors else [0, 0, 0]
    multiplies = Technique.SPARSE_PRODUCT in source.techniques
    library.append(
        compile_routines(sparse_product, layout.dtype).address("multiply") if multiplies else 0
    )
    call = compile_kernel(source.text, layout.dtype)
    if calls_blas or callback:
        load_scipy()
    if calls_blas:
        call = one_blas_thread()(call)
    return Kernel(call, source, library, callback)


def _solver_addresses(dtype: np.dtype) -> list[int]:
    from clengine.backend.compiled.cholesky import solver  # SciPy's graphs are slow to import

    return [solver.compiled(dtype).address(name) for name in ("keep", "solve", "solve_many")]


def _bound(kernel: Kernel, table: int) -> Callable[..., None]:
    """Converting the arguments can take longer than the kernel, and few of them ever differ."""
    call, library = kernel.call, kernel.library
    converted = cache(lambda own: tuple(map(ctypes.c_int64, (table, *own, *library))))
    return lambda *own: call(*converted(own))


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
        self.addresses = np.zeros((self.blocks, len(self.buffers), table_columns(layout)), np.int64)
        self.columns = {name: k for k, name in enumerate(self.buffers)}
        self.packed: dict[tuple[str, int], tuple[np.ndarray, np.ndarray]] = {}
        source, byte = self.kernel.source, np.dtype(np.uint8)
        crews = min(self.blocks, backend.cores)
        size = backend.cores // crews if source.divides else 1
        self.is_team = size > 1
        self.scratch = [aligned_zeros((source.scratch_bytes,), byte) for _ in range(crews * size)]
        self.common = [aligned_zeros((source.common_bytes,), byte) for _ in range(crews)]
        call = _bound(self.kernel, self.addresses.ctypes.data)
        is_paced = not layout.is_guarded  # debug mode is to check the work of a team too
        self.crews = Crews(
            [
                Crew(call, self.scratch[k * size : (k + 1) * size], common, is_paced)
                for k, common in enumerate(self.common)
            ],
            self.blocks,
        )
        solves = (each for each in walk(routine.body) if isinstance(each, Cholesky))
        self.solves = {each.pattern.name: each for each in solves}
        self.tables: dict[str, list[np.ndarray]] = {}
        """Those that differ between members, and the solver's plans in place of its patterns."""
        self.factors: dict[str, list[np.ndarray]] = {}
        """The solver's memory, by pattern and thread."""
        for name in self.buffers:
            self.reserve(name, 0)

    def _element(self, buffer: Buffer) -> np.dtype:
        return np.dtype(np.int32) if buffer.kind == "index" else self.layout.dtype

    def _allocate(
        self, buffer: Buffer, shape: tuple[int, ...], entries: tuple[slice, ...]
    ) -> np.ndarray:
        """An array with zeros in its `entries`. The rest is padding."""
        return aligned_zeros(shape, self._element(buffer))

    def _keep(self, name: str, array: np.ndarray) -> None:
        self.arrays[name] = array
        self.views.pop(name, None)
        stride = array.nbytes // self.blocks if self.buffers[name].scope is Scope.MEMBER else 0
        self.addresses[:, self.columns[name], 0] = array.ctypes.data + stride * np.arange(
            self.blocks
        )

    def reserve(self, name: str, rows: int) -> None:
        buffer = self.buffers[name]
        shape = self.layout.extents(buffer, rows)
        entries = tuple(slice(size or None) for size in buffer.shape)
        if buffer.scope is Scope.MEMBER:
            shape, entries = (self.blocks, *shape, self.layout.members), (slice(None), *entries)
        array = self._allocate(buffer, shape, entries)
        self._keep(name, array)
        if buffer.scope is Scope.SHARED:
            self.views[name] = array[*entries, ...]
        elif self.layout.members == 1:
            self.views[name] = array[*entries, 0]

    def write_tables(self, name: str, tables: list[np.ndarray]) -> None:
        if name in self.solves:
            self._point_at(name, self._analysed(self.solves[name], tables))
        elif len(tables) == 1:
            self.write(name, tables[0])
        else:
            copies = []
            for table in tables:
                self.reserve(name, 0)
                self.write(name, table)
                copies.append(self.arrays[name])
            self._point_at(name, copies)

    def _point_at(self, name: str, tables: list[np.ndarray]) -> None:
        """One for all members, or one for each."""
        self.tables[name] = tables
        entries = np.array([(table.ctypes.data, table.size) for table in tables])
        self.addresses[:, self.columns[name]] = entries[:, : table_columns(self.layout)]

    def _analysed(self, solve: Cholesky, patterns: list[np.ndarray]) -> list[np.ndarray]:
        from clengine.backend.compiled.cholesky import solver

        size, dtype = solve.diagonal.shape[0], self.layout.dtype
        plans = [
            solver.plan_of(solver.Pattern(rows, columns, size, solve.last), dtype)
            for rows, columns in (each.reshape(2, -1) for each in patterns)
        ]
        place = self.kernel.source.factors[solve.pattern]
        memories = self.factors[solve.pattern.name] = []
        for scratch in self.scratch:
            memories.append(solver.memory_for(plans, dtype))
            scratch[place : place + 8].view(np.int64)[0] = memories[-1].ctypes.data
        return plans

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
            entries = tuple(map(slice, array.shape))
            self.packed[key] = array, self._allocate(buffer, extents, entries)
            self.packed[key][1][entries] = array
        self._keep(name, self.packed[key][1])

    def read(self, name: str) -> np.ndarray:
        if (view := self.views.get(name)) is not None:
            return view.copy()
        sizes = [slice(size or None) for size in self.buffers[name].shape]
        blocks = np.moveaxis(self.arrays[name][(slice(None), *sizes)], -1, 1)
        lanes = blocks.copy().reshape(self.blocks * self.layout.members, *blocks.shape[2:])
        return lanes[: self.members]

    def run(self) -> None:
        if self.kernel.callback and threading.current_thread() is threading.main_thread():
            _passing_on_interrupts(self.crews.run)
        else:
            self.crews.run()


class GuardedExecutable(Executable):
    """For debug mode: padding and unwritten memory are NaN, and a wrong access is an error."""

    def __init__(self, backend: Backend, routine: Routine, layout: Layout, members: int) -> None:
        super().__init__(backend, routine, layout, members)
        self.name = routine.name

    def _allocate(
        self, buffer: Buffer, shape: tuple[int, ...], entries: tuple[slice, ...]
    ) -> np.ndarray:
        array = super()._allocate(buffer, shape, entries)
        if buffer.kind == "real":
            array[...] = np.nan
            array[entries] = 0
        return array

    def _keep(self, name: str, array: np.ndarray) -> None:
        super()._keep(name, array)
        entries = array.size
        if self.buffers[name].scope is Scope.MEMBER:
            entries //= self.blocks
        self.addresses[:, self.columns[name], 1] = entries

    def run(self) -> None:
        source, areas = self.kernel.source, {"scratch": self.scratch, "common": self.common}
        for region in source.unset:
            for memory in areas[region.area]:
                memory[region.start : region.start + region.size] = POISON
        reports = [memory[:8].view(np.int64) for memory in self.scratch]
        for report in reports:
            report[0] = 0
        super().run()
        for (number,) in reports:
            if number:
                array = list(source.arrays.values())[number - 1]
                raise BoundsError(
                    f"in the routine {self.name!r}: {array} is accessed out of bounds."
                )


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
