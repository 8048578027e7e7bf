"""The matrix that the routine `hessian` leaves as lists."""

from typing import Any

import numpy as np

from clengine.running.driver import Driver


def read_hessian(driver: Driver, free: dict[str, np.ndarray]) -> Any:
    """A SciPy sparse array over the units that are `free`, which has a mask for each group."""
    from scipy import sparse

    from clengine.backend.chain import composed

    entries, links = (driver.read(f"out:{port}")[0] for port in ("entries", "links"))
    unknowns = {name: driver.read(f"out:unknowns:{name}")[0] for name in free}
    whole, _ = composed(entries, links, sum(numbers.size for numbers in unknowns.values()), 0)
    kept = np.concatenate([unknowns[name][free[name]] for name in free]).astype(int)
    matrix = sparse.csr_array(whole, dtype=entries.dtype)[kept][:, kept]
    matrix.eliminate_zeros()
    return matrix
