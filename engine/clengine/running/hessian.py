"""The matrix that the routine `hessian` leaves as lists."""

import copy
from typing import Any

import numpy as np

from clengine.running.driver import Driver

# With more entries in a row, adding them up in a dense matrix costs less than sorting them once.
MOST_SORTED_PER_ROW = 100

Masks = dict[str, np.ndarray]


class _Assembly:
    """Where the listed entries go in a sparse matrix. That depends only on the graph."""

    def __init__(self, places: np.ndarray, kept: np.ndarray, units: int, dtype: np.dtype) -> None:
        from scipy import sparse

        size, numbers = len(kept), np.full(max(units, int(places.max()) + 1), -1)
        numbers[kept] = np.arange(size)
        rows, columns = numbers[places.astype(np.int64)]
        sources = np.flatnonzero((rows >= 0) & (columns >= 0))
        filled, targets = np.unique(rows[sources] * size + columns[sources], return_inverse=True)
        ends = (each.astype(np.int32) for each in np.divmod(filled, size))
        self.pattern = sparse.csr_array((np.ones(len(filled), dtype), tuple(ends)), (size, size))
        self.sums = sparse.csr_array(
            (np.ones(len(sources), dtype), (targets.astype(np.int32), sources.astype(np.int32))),
            (len(filled), places.shape[1]),
        )

    def matrix(self, values: np.ndarray) -> Any:
        # SciPy's constructor would check the pattern anew, which takes longer than all the rest.
        matrix, pattern = copy.copy(self.pattern), self.pattern
        matrix.indices, matrix.indptr = pattern.indices.copy(), pattern.indptr.copy()
        matrix.data = self.sums @ values
        return matrix


def read_hessian(driver: Driver, free: Masks) -> Any:
    """A SciPy sparse array over the units that are `free`, which has a mask for each group."""
    entries, links = (driver.read(f"out:{port}")[0] for port in ("entries", "links"))
    units = sum(mask.size for mask in free.values())
    if links[2].any() or entries.shape[1] > MOST_SORTED_PER_ROW * units:
        matrix = _multiplied_out(entries, links, _unknowns(driver, free), units)
    else:
        masks, known = [mask.tobytes() for mask in free.values()], driver.kept.get("hessian")
        if not known or known[0] != masks:
            assembly = _Assembly(entries[:2], _unknowns(driver, free), units, entries.dtype)
            known = driver.kept["hessian"] = masks, assembly
        matrix = known[1].matrix(entries[2])
    if not matrix.data.all():
        matrix.eliminate_zeros()
    return matrix


def _unknowns(driver: Driver, free: Masks) -> np.ndarray:
    numbers = (driver.read(f"out:unknowns:{name}")[0][mask] for name, mask in free.items())
    return np.concatenate(list(numbers)).astype(int)


def _multiplied_out(entries: np.ndarray, links: np.ndarray, kept: np.ndarray, units: int) -> Any:
    from scipy import sparse

    from clengine.backend.chain import composed

    whole, _ = composed(entries, links, units, 0)
    return sparse.csr_array(whole, dtype=entries.dtype)[kept][:, kept]
