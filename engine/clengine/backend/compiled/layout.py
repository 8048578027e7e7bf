"""How buffers lie in memory, and so what the lanes of a vector stand for."""

import math
from dataclasses import dataclass

import numpy as np

from clengine.backend.compiled.processor import register_bytes
from clengine.plan.ir import Assign, Buffer, Counter, HostSolve, Scope, Solve, buffers, walk
from clengine.plan.routines import Routine

ALIGNMENT = 64
SCAN = 8
"""How many entries of a sparse input are tested at once."""
MOST_REGISTERS = 8
"""Of one vector: enough independent sums to keep the multipliers busy."""


@dataclass(frozen=True)
class Layout:
    """With `members` above 1, the lanes are members of a sweep. Otherwise they are units."""

    dtype: np.dtype
    members: int = 1

    @classmethod
    def choose(cls, routine: Routine, dtype: np.dtype, members: int) -> "Layout":
        body = routine.body
        largest = max(math.prod(buffer.shape) for buffer in buffers(body))
        unit_by_unit = any(
            s.span or any(isinstance(k, Counter) for k in s.target.index[-1:])
            for s in walk(body)
            if isinstance(s, Assign)
            and not s.target.buffer.is_external
            and s.target.buffer.scope is not Scope.BATCH
        )
        # Members side by side fill every lane, but multiply what has to stay in the cache.
        fits = largest <= (50_000 if unit_by_unit else 400)
        # Lanes that each write to a row of their own would need a scatter.
        fits &= not any(
            buffer.scope is Scope.MEMBER
            for s in walk(body)
            if isinstance(s, Assign)
            for index in s.target.index
            for buffer in index.atoms(Buffer)
        )
        native = cls(dtype).native
        if members < 3 or not fits or any(isinstance(s, Solve | HostSolve) for s in walk(body)):
            return cls(dtype)
        return cls(
            dtype, native * (1 if members < 4 * native else 2 if members < 64 * native else 4)
        )

    @property
    def native(self) -> int:
        return register_bytes() // self.dtype.itemsize

    def padded(self, size: int) -> int:
        """The extent in memory of a last axis: a whole number of equal vectors."""
        if self.members > 1 or size <= 1:
            return size
        if size <= self.native:
            return 1 << (size - 1).bit_length()
        registers = math.ceil(size / self.native)
        while registers > MOST_REGISTERS and all(
            registers % k for k in range(4, MOST_REGISTERS + 1)
        ):
            registers += 1
        return registers * self.native

    def width(self, size: int, most_registers: int) -> int:
        """Of the vectors in which an axis is walked."""
        registers = self.padded(size) // self.native
        if registers == 0:
            return self.padded(size)
        return self.native * max(k for k in range(1, most_registers + 1) if registers % k == 0)

    def lanes(self, buffer: Buffer) -> int:
        return 1 if buffer.scope is Scope.SHARED else self.members

    def extents(self, buffer: Buffer, rows: int = 0) -> tuple[int, ...]:
        shape = [self.padded(size) for size in buffer.shape[-1:]]
        is_matrix = len(buffer.shape) > 1 and buffer.scope is not Scope.SHARED
        if is_matrix and self.members == 1 and shape[0] * self.dtype.itemsize % 1024 == 0:
            shape[0] += ALIGNMENT // self.dtype.itemsize  # or all rows would share a few cache sets
        return tuple(size or rows for size in (*buffer.shape[:-1], *shape))

    def strides(self, buffer: Buffer) -> list[int]:
        extents = self.extents(buffer)
        return [self.lanes(buffer) * math.prod(extents[k + 1 :]) for k in range(len(extents))]

    def entries(self, buffer: Buffer) -> int:
        return self.lanes(buffer) * math.prod(self.extents(buffer))


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    first = -memory.ctypes.data % ALIGNMENT
    return memory[first : first + size].view(dtype).reshape(shape)
