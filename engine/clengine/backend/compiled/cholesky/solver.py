"""Calling the routines: from a kernel, and from Python."""

import threading
from functools import lru_cache

import numpy as np

from clengine.backend import tuning
from clengine.backend.compiled.cache import MachineCode, compile_routines
from clengine.backend.compiled.cholesky import routines
from clengine.backend.compiled.cholesky.routines import Note
from clengine.backend.compiled.cholesky.tables import Head, Pattern, tables_of
from clengine.backend.compiled.layout import ALIGNMENT, Layout, aligned_zeros

DOUBLE = np.dtype(np.float64)


def compiled(dtype: np.dtype) -> MachineCode:
    return compile_routines(routines, dtype)


def plan_of(pattern: Pattern, dtype: np.dtype, may_iterate: bool = True) -> np.ndarray:
    listed = (np.asarray(each, np.int32).tobytes() for each in (pattern.rows, pattern.columns))
    return _plan(*listed, pattern.size, pattern.last, Layout(dtype).native, may_iterate)


@lru_cache(maxsize=tuning.KEPT_FACTORISATIONS)
def _plan(
    rows: bytes, columns: bytes, size: int, last: tuple[int, ...], lanes: int, may_iterate: bool
) -> np.ndarray:
    ends = [np.frombuffer(each, np.int32).astype(np.int64) for each in (rows, columns)]
    return tables_of(Pattern(ends[0], ends[1], size, last), lanes, may_iterate)


def memory_for(plans: list[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """Working memory that is large enough for any of `plans`. Each thread needs its own."""
    entries = max(int(plan[Head.END]) for plan in plans)
    return aligned_zeros((ALIGNMENT + entries * dtype.itemsize,), np.dtype(np.uint8))


class CholeskySolver:
    """For matrices that have one pattern and one set of couplings."""

    def __init__(
        self,
        pattern: Pattern,
        couplings: np.ndarray,
        dtype: np.dtype = DOUBLE,
        may_iterate: bool = True,
    ) -> None:
        self.dtype, self.plan = dtype, plan_of(pattern, dtype, may_iterate)
        self.memory, code = memory_for([self.plan], dtype), compiled(dtype)
        self._solve = code.function("solve", 5)
        given, keep = np.ascontiguousarray(couplings, dtype), code.function("keep", 6)
        keep(self.memory.ctypes.data, 0, given.ctypes.data, 1, len(given), 0)
        self._in_use = threading.Lock()

    @property
    def is_exhausted(self) -> bool:
        """Whether the last solve iterated, and came to no end."""
        return bool(self.memory[:ALIGNMENT].view(np.int64)[Note.IS_EXHAUSTED])

    def solve(self, diagonal: np.ndarray, sides: np.ndarray) -> np.ndarray:
        """`sides` has two rows."""
        diagonal, found = np.array(diagonal, self.dtype), np.array(sides, self.dtype, order="C")
        arrays = self.memory, self.plan, diagonal, found
        with self._in_use:
            self._solve(*(each.ctypes.data for each in arrays), found.shape[1])
        return found
