"""A sparse matrix as a band, with its unknowns in an order that keeps the band narrow."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.sparse import csgraph, csr_array

from clengine.backend import tuning
from clengine.backend.compiled import band_routines
from clengine.backend.compiled.cache import compile_routines

Solver = Callable[[np.ndarray], np.ndarray]


def narrowed(ends: np.ndarray, size: int) -> tuple[np.ndarray, int]:
    """The unknowns in order, and how far from the diagonal an entry then lies at most.

    `ends` has the row of each entry, and then its column.
    """
    graph = csr_array((np.ones(ends.shape[1]), tuple(ends)), (size, size))
    # A path comes point by point, which may be narrower than what the search finds.
    candidates = np.arange(size), csgraph.reverse_cuthill_mckee(graph)
    widths = [int(np.ptp(np.argsort(order)[ends], axis=0).max(initial=0)) for order in candidates]
    return candidates[np.argmin(widths)], min(widths)


class Band:
    """For all matrices that have their entries at these places."""

    def __init__(self, ends: np.ndarray, size: int) -> None:
        self.order, self.half = narrowed(ends, size)
        self.places = np.argsort(self.order)
        rows, columns = self.places[ends]
        diagonals = 3 * self.half + 1  # with room for the rows that are swapped
        self.slots = columns * diagonals + 2 * self.half + rows - columns
        self.stored = size * diagonals + tuning.WIDEST_VECTOR

    @property
    def is_narrow(self) -> bool:
        """Whether it is factored faster than a sparse matrix, in no unreasonable room."""
        room = max(tuning.BAND_ENTRIES, 4 * len(self.slots))
        return self.half <= tuning.WIDEST_HALF_BAND and self.stored <= room

    def solver(self, values: np.ndarray) -> Solver | None:
        """For sides in columns. None if the matrix is exactly singular, or not finite."""
        if not np.isfinite(values).all():
            return None
        size, (factor, substitute) = len(self.order), self._routines
        band, pivots = np.bincount(self.slots, values, self.stored), np.empty(size, np.int32)
        if factor(band.ctypes.data, size, self.half, pivots.ctypes.data):
            return None

        def solve(sides: np.ndarray) -> np.ndarray:
            rows = np.zeros((sides.shape[1], size + tuning.WIDEST_VECTOR))
            rows[:, :size] = sides.T[:, self.order]
            for row in rows:
                substitute(band.ctypes.data, size, self.half, pivots.ctypes.data, row.ctypes.data)
            return rows[:, self.places].T

        return solve

    @cached_property
    def _routines(self) -> tuple[Callable[..., int], Callable[..., int]]:
        code = compile_routines(band_routines, np.dtype(float))
        return code.function("factor", 4), code.function("substitute", 5)
