"""The linear solver of the scripts for flow and spring networks."""

import numpy as np
from scipy import sparse
from scipy.linalg import solveh_banded
from scipy.sparse.csgraph import reverse_cuthill_mckee

PINNED = 1e30
"""On the diagonal, it holds an unknown at its right side over this."""


class Banded:
    """Positive definite matrices with entries at the same places, which are put in a band once.

    On lattices of the sizes here, LAPACK's banded Cholesky is faster than `splu`.
    """

    def __init__(self, rows, columns, size):
        pattern = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(size, size))
        self.order = reverse_cuthill_mckee(pattern, symmetric_mode=True)
        self.place = np.argsort(self.order)
        rows, columns = self.place[rows], self.place[columns]
        self.lower = np.flatnonzero(rows >= columns)
        self.width = (rows - columns).max() + 1
        self.slots = (columns * self.width + rows - columns)[self.lower]

    def solve(self, entries, pinned, sides):
        """Entries at one place add up. `sides` is one right side, or a column for each."""
        band = np.bincount(self.slots, entries[self.lower], len(sides) * self.width)
        band = band.reshape(-1, self.width).T
        band[0, self.place[pinned]] = PINNED
        options = {"lower": True, "overwrite_ab": True, "check_finite": False}
        return solveh_banded(band, sides[self.order], **options)[self.place]
