"""Generators of edges."""

import math
from collections import Counter

import numpy as np
from pydantic import Field

from clengine.plugin import Count, Graph, SpecError


class RandomGraph(Graph):
    """A random graph of `count` distinct edges, in which no unit is joined to itself."""

    count: Count = Field(description="How many edges to draw from the seed.")
    connected: bool = Field(
        False, description="Start from a random tree, so that all units of one group are connected."
    )

    def edges(self, sizes: list[int], groups: list[str], random: np.random.Generator) -> np.ndarray:
        legs = Counter(groups)
        possible = math.prod(math.comb(sizes[groups.index(g)], n) for g, n in legs.items())
        if self.count > possible:
            raise SpecError(f"these groups have only {possible} distinct edges.", "count")
        found = np.empty((0, len(groups)), np.int64)
        if self.connected:
            size = _one_group(sizes, groups)
            if self.count < size - 1:
                raise SpecError(f"it takes {size - 1} edges to connect {size} units.", "count")
            units = random.permutation(size)
            found = np.sort(
                np.column_stack([units[1:], units[random.integers(np.arange(1, size))]])
            )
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


class Ring(Graph):
    """Each unit is joined to the next `neighbours` around a circle."""

    neighbours: Count = Field(default=1, description="The number of neighbours on each side.")

    def edges(self, sizes: list[int], groups: list[str], random: np.random.Generator) -> np.ndarray:
        size = _one_group(sizes, groups)
        if 2 * self.neighbours >= size:
            raise SpecError(f"a ring of {size} has room for {(size - 1) // 2}.", "neighbours")
        units, ahead = np.divmod(np.arange(size * self.neighbours), self.neighbours)
        return np.column_stack([units, (units + ahead + 1) % size])


class Lattice(Graph):
    """Nearest neighbours on a grid whose units are numbered row by row."""

    shape: list[Count] = Field(
        min_length=1, max_length=16, description="The number of units along each side."
    )
    periodic: bool = Field(default=False, description="Join opposite sides.")
    triangular: bool = Field(
        False, description="Add one diagonal to each cell of a two-dimensional lattice."
    )

    def edges(self, sizes: list[int], groups: list[str], random: np.random.Generator) -> np.ndarray:
        if math.prod(self.shape) != (size := _one_group(sizes, groups)):
            raise SpecError(f"this does not hold the group's {size} units.", "shape")
        if self.triangular and len(self.shape) != 2:
            raise SpecError("a triangular lattice has two dimensions.", "shape")
        if self.periodic and min(self.shape) < 3:
            raise SpecError("a periodic lattice needs 3 units along each side.", "shape")
        steps = np.eye(len(self.shape), dtype=int).tolist() + [[1, -1]] * self.triangular
        there = np.indices(self.shape).reshape(-1, size).T[:, None] + steps
        units, ways = np.nonzero(((there >= 0) & (there < self.shape)).all(axis=-1) | self.periodic)
        others = np.ravel_multi_index(tuple(there[units, ways].T), self.shape, mode="wrap")
        return np.column_stack([units, others])


def _one_group(sizes: list[int], groups: list[str]) -> int:
    if groups != groups[:1] * 2:
        raise SpecError("this joins pairs of units within one group.")
    return sizes[0]


def _first_of_each(rows: np.ndarray) -> np.ndarray:
    """Where each distinct row first stands, in the sorted order of the rows."""
    order = np.lexsort(rows.T[::-1])
    return order[np.diff(rows[order], axis=0, prepend=-1).any(axis=1)]
