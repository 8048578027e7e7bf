"""One assignment of a plan as operations on whole arrays.

Every array spans the same grid: the members, the patterns that run side by side, and then the axes
of the statement. Where a value does not depend on one of these, its extent there is 1.
"""

import math
import string
from dataclasses import dataclass
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from clengine.formula.evaluate import evaluate
from clengine.plan.ir import Assign, Buffer, Counter, Ref, Scope
from clengine.system.symbols import Axis

MEMBERS, PATTERNS = 0, 1
# Below this many products, planning a matrix product costs more than it saves.
FEW = 20_000


def leading_dimensions(buffer: Buffer) -> int:
    """How many of members and patterns come before a buffer's own shape."""
    return {Scope.SHARED: 0, Scope.MEMBER: 1, Scope.BATCH: 1}.get(buffer.scope, 2)


@dataclass
class Grid:
    xp: ModuleType
    dtype: np.dtype
    arrays: dict[Buffer, Any]
    counters: dict[Counter, Any]
    """A number for a loop that runs in order, and a `range` for one that runs side by side."""
    axes: tuple[Axis, ...] = ()

    def value(self, formula: Expr, as_index: bool = False) -> Any:
        leaves = {leaf: self._leaf(leaf) for leaf in _leaves(formula)}
        if not as_index:
            leaves = {leaf: self.xp.asarray(x, self.dtype) for leaf, x in leaves.items()}
        return evaluate(formula, leaves, self.xp)

    def full(self, formula: Expr) -> Any:
        """The value, spread over every axis of the statement."""
        value = self.xp.asarray(self.value(formula), self.dtype)
        shape = (1, 1, *(axis.size for axis in self.axes))
        return self.xp.broadcast_to(value, np.broadcast_shapes(value.shape, shape))

    def _along(self, position: int, size: int) -> Any:
        return self.xp.arange(size).reshape([-1 if k == position else 1 for k in range(self.rank)])

    @property
    def rank(self) -> int:
        return 2 + len(self.axes)

    def _leaf(self, leaf: Expr) -> Any:
        if isinstance(leaf, Axis):
            return self._along(2 + self.axes.index(leaf), leaf.size)
        if isinstance(leaf, Counter):
            count = self.counters[leaf]
            return self._along(PATTERNS, len(count)) if isinstance(count, range) else count
        array = self.arrays[leaf.buffer]
        if (sliced := self.slices(leaf)) is None:
            return array[self.gathers(leaf)]
        index, positions = sliced
        if not positions:
            return array[index]
        spread = tuple(slice(None) if k in positions else None for k in range(self.rank))
        return array[index].transpose(sorted(range(len(positions)), key=positions.__getitem__))[
            spread
        ]

    def slices(self, ref: Ref) -> tuple[tuple[Any, ...], list[int]] | None:
        """A basic index for `ref`, and the place on the grid of each dimension that it leaves."""
        positions = list(range(leading_dimensions(ref.buffer)))
        index: list[Any] = [slice(None)] * len(positions)
        for entry in ref.index:
            if isinstance(entry, Axis) and 2 + self.axes.index(entry) not in positions:
                positions.append(2 + self.axes.index(entry))
                index.append(slice(None))
            elif np.ndim(fixed := self.value(entry, as_index=True)) == 0:
                index.append(fixed)
            else:
                return None
        return tuple(index), positions

    def gathers(self, ref: Ref) -> tuple[Any, ...]:
        """An index of arrays on the grid."""
        sizes = self.arrays[ref.buffer].shape[: leading_dimensions(ref.buffer)]
        leading = [self._along(position, size) for position, size in enumerate(sizes)]
        return (*leading, *(self.value(entry, as_index=True) for entry in ref.index))

    def result(self, statement: Assign) -> Any:
        """The value of an assignment, on this grid of its own axes."""
        if not statement.over:
            return self.full(statement.value)
        if statement.span:
            return self._by_rows(statement)
        wide = self._with(self.axes + statement.over)
        reduced = tuple(range(self.rank, wide.rank))
        if statement.how == "max":
            return wide.full(statement.value).max(axis=reduced)
        if math.prod(axis.size for axis in wide.axes) < FEW:
            return wide.full(statement.value).sum(axis=reduced)
        total = self.full(sympy.S.Zero)
        for product in sympy.Add.make_args(statement.value):
            total = total + wide._contracted(product, self.rank)
        return total

    def _with(self, axes: tuple[Axis, ...]) -> "Grid":
        return Grid(self.xp, self.dtype, self.arrays, self.counters, axes)

    def _contracted(self, product: Expr, kept: int) -> Any:
        """The sum of a product over the last axes, without forming the product."""
        factors = [self.xp.asarray(self.value(f), self.dtype) for f in sympy.Mul.make_args(product)]
        spans = [[k for k, size in enumerate(factor.shape) if size > 1] for factor in factors]
        present = {k for span in spans for k in span}
        words = ["".join(string.ascii_letters[k] for k in span) for span in spans]
        out = "".join(string.ascii_letters[k] for k in range(kept) if k in present)
        total = self.xp.einsum(
            f"{','.join(words)}->{out}", *(f.squeeze() for f in factors), optimize=True
        )
        absent = math.prod(
            self.axes[k - 2].size for k in range(kept, self.rank) if k not in present
        )
        return absent * total[tuple(slice(None) if k in present else None for k in range(kept))]

    def _by_rows(self, statement: Assign) -> Any:
        assert statement.span
        span, (entry,) = statement.span, statement.over
        if not isinstance(span.row, Axis):
            mine = self._with((*self.axes, entry))
            owned = mine.value(span.owners.at(entry) - span.row, as_index=True) == 0
            return self.xp.where(owned, mine.full(statement.value), 0).sum(axis=-1)
        by_entry = self._with((*self.axes[:-1], entry))
        summands = by_entry.full(statement.value.xreplace({span.row: span.owners.at(entry)}))
        return self.row_sums(summands, self.arrays[span.offsets], self.arrays[span.owners])

    def row_sums(self, summands: Any, offsets: Any, owners: Any) -> Any:
        filled = np.diff(offsets) > 0
        sums = np.zeros((*summands.shape[:-1], len(filled)), self.dtype)
        sums[..., filled] = np.add.reduceat(summands, offsets[:-1][filled], axis=-1)
        return sums


@lru_cache(maxsize=4096)
def _leaves(formula: Expr) -> frozenset[Expr]:
    if isinstance(formula, Ref | Axis | Counter):
        return frozenset([formula])
    return frozenset().union(*map(_leaves, formula.args))
