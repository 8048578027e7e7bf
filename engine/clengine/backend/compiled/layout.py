"""How buffers lie in memory, and so what the lanes of a vector stand for.

The lanes are either members of a sweep or units. If they are members, every buffer of a member has
one more axis, the last, along them. If they are units, the last axis of each buffer is padded to a
whole number of vectors. A loop may then read and write the padding, but no sum may count it.
"""

import math
from dataclasses import dataclass

import numpy as np
from sympy import Expr

from clengine.backend import tuning
from clengine.backend.compiled.processor import register_bytes
from clengine.plan.ir.statements import (
    Assign,
    Buffer,
    Counter,
    LinearSolve,
    Random,
    Ref,
    Scope,
    buffers,
    refs_in,
    walk,
)
from clengine.plan.ir.verify import is_debug_mode
from clengine.plan.routines.routine import Routine

ALIGNMENT = 64
"""In bytes: one line of the cache."""
SCAN = 8
"""How many entries of a sparse input are tested at once."""
POISON = 0xFF
"""Bytes of this value are NaN as reals of any width, and -1 as indices."""
SPARE_BYTES = 4096
REPORT_BYTES = ALIGNMENT + SPARE_BYTES
"""A guarded kernel's scratch memory starts with its report, and then room for a wrong access."""


@dataclass(frozen=True)
class Layout:
    """With `members` above 1, the lanes are members of a sweep. Otherwise they are units."""

    dtype: np.dtype
    members: int = 1
    is_guarded: bool = False
    """Whether every access is checked, and what may not be read is NaN. See `guards.py`."""

    @classmethod
    def choose(cls, routine: Routine, dtype: np.dtype, members: int) -> "Layout":
        lanes = 1
        if members >= tuning.LEAST_MEMBERS_IN_LANES and _suits_members_in_lanes(routine):
            native = cls(dtype).native
            widths = tuning.REGISTERS_OF_MEMBERS
            lanes = native * next(width for least, width in widths if members >= least * native)
        return cls(dtype, lanes, is_debug_mode())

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
        if registers > tuning.MOST_REGISTERS:
            while _largest_divisor(registers, tuning.MOST_REGISTERS) < tuning.LEAST_REGISTERS:
                registers += 1
        return registers * self.native

    def width(self, size: int, most_registers: int) -> int:
        """Of the vectors in which an axis is walked."""
        registers = self.padded(size) // self.native
        if registers == 0:
            return self.padded(size)
        count = _largest_divisor(registers, most_registers)
        if count == 1 < most_registers:  # too many registers cost less than one long chain
            count = _largest_divisor(registers, tuning.MOST_REGISTERS)
        return self.native * count

    def lanes(self, buffer: Buffer) -> int:
        return 1 if buffer.scope is Scope.SHARED else self.members

    def extents(self, buffer: Buffer, rows: int = 0) -> tuple[int, ...]:
        """In memory, with `rows` for a first extent that the run chooses."""
        if not buffer.shape:
            return ()
        last = self.padded(buffer.shape[-1])
        is_matrix = len(buffer.shape) > 1 and buffer.scope is not Scope.SHARED
        shares_cache_sets = last * self.dtype.itemsize % tuning.CACHE_SET_BYTES == 0
        if is_matrix and self.members == 1 and shares_cache_sets:
            last += ALIGNMENT // self.dtype.itemsize
        return tuple(size or rows for size in (*buffer.shape[:-1], last))

    def strides(self, buffer: Buffer) -> list[int]:
        extents = self.extents(buffer)
        return [self.lanes(buffer) * math.prod(extents[k + 1 :]) for k in range(len(extents))]

    def entries(self, buffer: Buffer) -> int:
        return self.lanes(buffer) * math.prod(self.extents(buffer))


def _largest_divisor(number: int, most: int) -> int:
    return max(k for k in range(1, most + 1) if number % k == 0)


def _suits_members_in_lanes(routine: Routine) -> bool:
    statements = list(walk(routine.body))
    if any(isinstance(statement, LinearSolve) for statement in statements):
        return False
    assignments = [statement for statement in statements if isinstance(statement, Assign)]
    if any(map(_indexes_by_member, assignments)):
        return False
    largest = max(math.prod(buffer.shape) for buffer in buffers(routine.body))
    if any(map(goes_unit_by_unit, assignments)):
        return largest <= tuning.LARGEST_BUFFER_IN_LANES_UNIT_BY_UNIT
    return largest <= tuning.LARGEST_BUFFER_IN_LANES


def _indexes_by_member(statement: Assign) -> bool:
    """In lanes, an index of a member can only be the row that it reads, or the key of a draw."""

    def has_one(value: Expr) -> bool:
        if isinstance(value, Random) or not any(map(is_of_a_member, refs_in(value))):
            return False
        if not isinstance(value, Ref):
            return any(map(has_one, value.args))
        is_whole_row = bool(value.index) and isinstance(value.index[0], Ref)
        return is_of_a_member(value) or any(map(has_one, value.index[is_whole_row:]))

    def is_of_a_member(ref: Ref) -> bool:
        return ref.buffer.kind == "index" and ref.buffer.scope is Scope.MEMBER

    return any(map(has_one, (*statement.target.index, statement.value)))


def goes_unit_by_unit(statement: Assign) -> bool:
    """Whether it sums along edges, or sets the one unit that a loop has come to."""
    target = statement.target
    if not target.buffer.is_local:
        return False
    if statement.span:
        return True
    return bool(target.index) and isinstance(target.index[-1], Counter)


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    first = -memory.ctypes.data % ALIGNMENT
    return memory[first : first + size].view(dtype).reshape(shape)
