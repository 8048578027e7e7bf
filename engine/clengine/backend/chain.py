"""The chain rule on the two lists of `plan/calculus/chain.py`.

    T = (1 - links)⁻¹        Hessian = T' entries T

`T` is the derivative of every unknown by the units. A field reads only earlier ones, so the series
for the inverse ends after as many terms as fields are stacked.
"""

import numpy as np

from clengine.backend.matrices import Matrix, from_list, in_best_form, values_of


def composed(
    entries: np.ndarray, links: np.ndarray, units: int, held: int
) -> tuple[Matrix, Matrix]:
    """The Hessian in the units, and the gradient of each held entry."""
    size = max(units + held, int(max(entries[:2].max(), links[:2].max())) + 1)
    direct = from_list(links, size)[units:]
    total = term = direct[:, :units]
    among_fields = direct[:, units:]
    # A value that is not finite would never vanish.
    while values_of(term).any() and np.isfinite(values_of(term)).all():
        term = among_fields @ term
        total = total + term
    # A field without second derivatives, such as a mean that is only held, must fill nothing.
    places = entries[:2].compress(entries[2] != 0, axis=1).astype(np.int64)
    curved = units + np.flatnonzero(np.bincount(places.ravel())[units:])
    slopes, second = in_best_form(total[curved - units]), from_list(entries, size)
    # Block by block, an infinite entry of a saturated unit stays in its place.
    reaching = second[:, :units] + second[:, curved] @ slopes
    return in_best_form(reaching[:units] + slopes.T @ reaching[curved]), total[:held]
