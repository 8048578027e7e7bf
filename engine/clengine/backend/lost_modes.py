"""Telling a mode that rounding has made flat from a true zero mode, in a flow network.

If no coupling of a positive semidefinite matrix is above 0, then holding any one unit of each
connected part makes it definite (Perron and Frobenius). So a part that is joined to a held unit has
no zero mode, and any other part has at most one. A further flat mode is real, but is too soft
beside the stiffest edges for the dtype, and the state along it cannot be trusted.
"""

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from clengine.backend import matrices
from clengine.backend.matrices import Matrix, largest

# As a share of the largest state: what the part of the force that a step has ignored may move.
MOST_IGNORED = 0.01


def lost_mode(
    whole: Matrix, moving: np.ndarray, ignored: np.ndarray, size: float, epsilon: float
) -> np.ndarray:
    """Such a mode over the `moving` units, with 1 as its largest entry, or else zeros.

    `whole` includes the held units, and `ignored` is the force that the step has not balanced.
    """
    mode = np.zeros(len(moving))
    couplings = scipy.sparse.triu(scipy.sparse.csr_array(whole), 1, "csr")
    if (couplings.data > 0).any():
        return mode
    _, parts = connected_components(couplings < 0, directed=False)
    is_floating = ~np.isin(parts, np.delete(parts, moving))[moving]
    _, firsts, part = np.unique(parts[moving], return_index=True, return_inverse=True)
    kept = np.setdiff1d(np.arange(len(moving)), firsts[is_floating[firsts]])
    if not len(kept):
        return mode
    means = np.bincount(part, ignored) / np.bincount(part)
    ignored = ignored - is_floating * means[part]
    grounded = whole[moving[kept]][:, moving[kept]]
    rounding = epsilon * grounded.diagonal()
    solve = matrices.positive_solver(matrices.plus_diagonal(grounded, -rounding))
    if solve and largest(solve(ignored[kept])) <= MOST_IGNORED * size:
        return mode
    solve = matrices.positive_solver(matrices.plus_diagonal(grounded, 16 * rounding))
    mode[kept] = solve(rounding) if solve else 1
    return mode / largest(mode)
