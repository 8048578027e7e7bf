"""Indices: which entry of an array an element of a sum reads.

There are four kinds, and every structure is written with them:

    i                   an axis
    2 * y + k - 1       whole multiples of axes, plus a whole number
    wrap(i + d, n)      the same, around a ring of n
    lookup(table, e)    an entry of a table
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import sympy
from sympy import Expr, Symbol

from clengine.formula.functions import AtMost, Below, FloorDivide, Larger, Remainder, Smaller

Edges = Mapping[str, np.ndarray]
"""The list of each term or field that has one, by its name."""


class Tagged(Symbol):
    """A symbol that carries data. The data is part of its identity."""

    tag: tuple[Any, ...]

    def __new__(cls, name: str, *tag: Any) -> Self:
        symbol = Symbol.__xnew__(cls, name)
        symbol.tag = tag
        symbol._identity = (name, repr(tag))
        symbol._hash = hash((cls.__name__, symbol._identity))
        return symbol

    # Planning compares these very often, and sympy's general comparison is slow.
    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._identity == other._identity

    def __hash__(self) -> int:
        return self._hash

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self.name, *self.tag), {}

    def _hashable_content(self) -> tuple[str, str]:
        return self._identity


class Axis(Tagged):
    """`Axis(name, size)`: an index that runs from 0 to `size`."""

    @property
    def size(self) -> int:
        return self.tag[0]


class Table(Tagged):
    """`Table(name, entries)` holds its entries. `Table(term, k)` is a column of a term's edges."""

    @property
    def entries(self) -> tuple[int, ...] | None:
        return self.tag[0] if isinstance(self.tag[0], tuple) else None

    @property
    def column(self) -> int:
        return self.tag[0]

    def read(self, edges: Edges) -> np.ndarray:
        return edges[self.name][:, self.column] if self.entries is None else np.array(self.entries)


class Lookup(Expr):
    """`Lookup(table, axis)`."""

    is_commutative = True
    is_number = False

    @property
    def table(self) -> Table:
        return self.args[0]

    @property
    def axis(self) -> Axis:
        return self.args[1]


def wrap(index: Expr | int, size: int) -> Expr:
    """The index around a ring, so that `size` is 0 again and -1 is the last."""
    return Remainder(index, size)


def lookup(table: Sequence[int] | np.ndarray, axis: Axis) -> Expr:
    """`table[axis]`, for a table of whole numbers with an entry for each value of the axis."""
    entries = np.asarray(table)
    if (
        not isinstance(axis, Axis)
        or entries.shape != (axis.size,)
        or entries.dtype.kind not in "iu"
    ):
        raise ValueError("lookup needs an axis, and one whole number for each of its values.")
    return Lookup(Table("table", tuple(entries.tolist())), axis)


def extent(index: Expr) -> tuple[int, int]:
    """No value of the index is below the first number, or above the second."""
    if index.is_Integer:
        return int(index), int(index)
    if isinstance(index, Axis):
        return 0, index.size - 1
    if isinstance(index, Lookup):
        # Edges are checked against their groups when they are read.
        return min(index.table.entries or [0]), max(index.table.entries or [0])
    if isinstance(index, Remainder):
        return 0, int(index.args[1]) - 1
    if isinstance(index, FloorDivide):
        low, high = extent(index.args[0])
        return low // int(index.args[1]), high // int(index.args[1])
    if index.is_Add:
        lows, highs = zip(*map(extent, index.args), strict=True)
        return sum(lows), sum(highs)
    factor, rest = index.as_coeff_Mul()
    low, high = sorted(int(factor) * end for end in extent(rest))
    return low, high


def in_range(index: Expr, size: int) -> Expr:
    """1 where the index lies from 0 to `size - 1`, and else 0. It tests only what can fail."""
    low, high = extent(index)
    condition = sympy.S.One
    if low < 0:
        condition *= AtMost(0, index)
    if high >= size:
        condition *= Below(index, size)
    return condition


def clamped(index: Expr, size: int) -> Expr:
    """An element beyond an array is masked, but its entries are read all the same."""
    low, high = extent(index)
    index = Larger(index, 0) if low < 0 else index
    return Smaller(index, size - 1) if high >= size else index


def flat_index(indices: Sequence[Expr], shape: Sequence[int] | None = None) -> Expr:
    """The place of an entry, counted row by row. Axes need no `shape`."""
    place = sympy.S.Zero
    for k, index in enumerate(indices):
        place = place * (shape[k] if shape else index.size) + index
    return place
