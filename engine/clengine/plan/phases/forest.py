"""The graph whose edges are held differences between two units, as tables for a kernel.

Units that it joins form a **cluster**, and the first of each is its **leader**.
"""

import hashlib
import math
from collections.abc import Callable

import numpy as np
import sympy
from sympy import Expr

from clengine.formula.indices import Edges
from clengine.plan.calculus.chain import Chain
from clengine.plan.calculus.expanded import ExpandedFields
from clengine.plan.ir.statements import Buffer, axes_of
from clengine.system.symbols import shape_of

Difference = tuple[Expr, Expr, Expr]
"""The numbers of some held entries, the unit that each adds, and the one that it subtracts."""


def differences_in(chain: Chain) -> list[Difference]:
    """None, unless all held entries are such differences, in every state and with no mask."""
    fields = ExpandedFields(chain, dict.fromkeys(chain.own, sympy.S.One))
    by_row: dict[Expr, list[tuple[Expr, Expr]]] = {}
    for row, unit, slope in fields.in_units(chain.links_of_held()):
        by_row.setdefault(row, []).append((slope, unit))
    found = []
    for row, links in by_row.items():
        units = dict(links)
        if len(links) != 2 or units.keys() != {1, -1}:
            return []
        found.append((row - chain.size, units[1], units[-1]))
    count = sum(math.prod(shape_of(axes_of(numbers))) for numbers, _, _ in found)
    return found if count == chain.held_count else []


class Forest:
    def __init__(self, chain: Chain) -> None:
        self._lowering, self._differences = chain.lowering, differences_in(chain)
        count, size = self._count, self._size = chain.held_count, chain.size
        name = hashlib.sha256(repr((self._differences, size)).encode()).hexdigest()[:8]

        def table(label: str, length: int, make: Callable, kind: str = "real") -> Buffer:
            return chain.lowering.table(f"held {name}:{label}", length, make, kind)

        self.plus = table("plus", count, lambda edges: self._ends(edges)[0], "index")
        self.minus = table("minus", count, lambda edges: self._ends(edges)[1], "index")
        self.pattern = table("pattern", 4 * count, self._pattern, "index")
        """Of its Laplacian, as a `Cholesky` statement takes it."""
        self.leaders = table("leaders", size, self._leaders, "index")
        self.degrees = table("degrees", size, self._degrees)
        self.sizes = table("sizes", size, self._sizes)
        """Of each unit's cluster."""
        self.loops = table("loops", 1, self._loops)
        """How many edges it has more than a forest would."""

    def _ends(self, edges: Edges) -> np.ndarray:
        ends = np.empty((2, self._count), np.int64)
        for parts in self._differences:
            axes = axes_of(parts[0])
            numbers, *units = (self._lowering.values_of(part, axes, edges) for part in parts)
            ends[:, numbers] = units
        return ends

    def _pattern(self, edges: Edges) -> np.ndarray:
        ends = self._ends(edges)
        return np.concatenate([ends, ends[::-1]]).ravel()

    def _leaders(self, edges: Edges) -> np.ndarray:
        from scipy.sparse import csgraph, csr_array  # they are slow to import

        graph = csr_array((np.ones(self._count), tuple(self._ends(edges))), (self._size,) * 2)
        clusters = csgraph.connected_components(graph, directed=False)[1]
        return np.unique(clusters, return_index=True)[1][clusters]

    def _degrees(self, edges: Edges) -> np.ndarray:
        return np.bincount(self._ends(edges).ravel(), minlength=self._size).astype(float)

    def _sizes(self, edges: Edges) -> np.ndarray:
        leaders = self._leaders(edges)
        return np.bincount(leaders)[leaders].astype(float)

    def _loops(self, edges: Edges) -> np.ndarray:
        clusters = len(np.unique(self._leaders(edges)))
        return np.array([self._count - (self._size - clusters)], float)
