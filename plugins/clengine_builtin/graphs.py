"""Generators of edges."""

import math
from collections import Counter

import numpy as np

from clengine.plugin import Count, Graph, SpecError


class RandomGraph(Graph):
    """`count` distinct edges, each equally likely, with no unit joined to itself."""

    count: Count

    def edges(self, sizes: list[int], groups: list[str], random: np.random.Generator) -> np.ndarray:
        legs = Counter(groups)
        possible = math.prod(math.comb(sizes[groups.index(g)], n) for g, n in legs.items())
        if self.count > possible:
            raise SpecError(f"these groups have only {possible} distinct edges.", "count")
        found = np.empty((0, len(groups)), np.int64)
        while len(found) < self.count:
            # Enough draws to finish in a few rounds, however few edges are left.
            crowding = possible / (possible - len(found))
            draws = int(1.1 * (self.count - len(found)) * crowding) + 16
            drawn = random.integers(sizes, size=(draws, len(groups)))
            for group in legs:
                columns = [k for k, name in enumerate(groups) if name == group]
                drawn[:, columns] = np.sort(drawn[:, columns], axis=1)
                drawn = drawn[np.diff(drawn[:, columns], axis=1).all(axis=1)]
            found = np.concatenate([found, drawn])
            found = found[np.sort(_first_of_each(found))]
        found = found[: self.count]
        return found[_first_of_each(found)]


def _first_of_each(rows: np.ndarray) -> np.ndarray:
    """Where each distinct row first stands, in the sorted order of the rows."""
    order = np.lexsort(rows.T[::-1])
    return order[np.diff(rows[order], axis=0, prepend=-1).any(axis=1)]
