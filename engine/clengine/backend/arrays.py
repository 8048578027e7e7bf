"""One assignment of a plan as operations on whole arrays, for NumPy and for JAX.

Every array spans the same grid: the patterns that run side by side, the axes of the statement, and
the members, if there are several. Where a value does not depend on one of these, its extent there
is 1.
"""

import math
import operator
import string
from dataclasses import dataclass, replace
from functools import reduce
from types import ModuleType
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from clengine.backend import tuning
from clengine.backend.threefry import threefry, usable_bits
from clengine.formula.evaluate import Getter, compiled
from clengine.formula.functions import FloorDivide, Remainder
from clengine.plan.ir.statements import Assign, Buffer, Counter, Logistic, Random, Ref, Scope, Span
from clengine.system.symbols import Axis, shape_of

State = dict[Buffer | Counter, Any]
"""The array of each buffer, and the value of each counter."""

OF_WHOLE_NUMBERS = {Remainder: operator.mod, FloorDivide: operator.floordiv}


@dataclass(frozen=True)
class Grid:
    """Turns expressions into functions of the state."""

    xp: ModuleType
    dtype: np.dtype
    members: tuple[int, ...]
    """Their number, or nothing for one: a last dimension of extent 1 keeps XLA from vectorising."""
    side_by_side: Counter | None = None
    """The counter of the patterns that the first dimension runs over. Its state is their number."""
    axes: tuple[Axis, ...] = ()

    @property
    def rank(self) -> int:
        return 1 + len(self.axes) + len(self.members)

    def zeros(self, buffer: Buffer, patterns: int) -> Any:
        shape = (patterns, *buffer.shape) if buffer.is_local else buffer.shape
        return self.xp.zeros(shape + self.members, self.dtype)

    def index(self, formula: Expr) -> Getter:
        def leaf(part: Expr) -> Getter | None:
            if part.func not in OF_WHOLE_NUMBERS:
                return self._leaf(part)
            divide, (get, divisor) = OF_WHOLE_NUMBERS[part.func], map(self.index, part.args)
            return lambda state: divide(get(state), divisor(state))

        return compiled(formula, leaf, self.xp)

    def real(self, formula: Expr) -> Getter:
        def leaf(part: Expr) -> Getter | None:
            if isinstance(part, Logistic):
                return self._logistic(part)
            if isinstance(part, Random):
                return self._uniform(part)
            get = self._leaf(part)
            if get is None or (isinstance(part, Ref) and part.buffer.kind != "index"):
                return get
            return lambda state: self.xp.asarray(get(state), self.dtype)

        return compiled(formula, leaf, self.xp)

    def _uniform(self, draw: Random) -> Getter:
        word, getters = int(draw.args[0]), [self._words(each) for each in draw.args[1:]]

        def uniform(state: State) -> Any:
            words = [get(state) for get in getters]
            return self._as_fraction(threefry((words[0], words[1]), (words[2], words[3]))[word])

        return uniform

    def _logistic(self, draw: Logistic) -> Getter:
        xp, getters = self.xp, [self._words(each) for each in draw.args]

        def logistic(state: State) -> Any:
            *key, counter, n = (get(state) for get in getters)
            even, odd = threefry((key[0], key[1]), (counter, n >> 1))
            r = self._as_fraction(xp.where(n & 1, odd, even))
            return xp.log(r / (1 - r))

        return logistic

    def _words(self, index: Expr) -> Getter:
        get = self.index(index)
        return lambda state: self.xp.asarray(get(state)).astype(self.xp.uint32)

    def _as_fraction(self, word: Any) -> Any:
        bits = usable_bits(self.dtype.itemsize)
        return ((word >> (32 - bits)).astype(self.dtype) + 0.5) * 2.0**-bits

    def spread(self, formula: Expr, over: tuple[Axis, ...] = ()) -> Getter:
        """The value as an array of the grid's rank, with its full extent along `over`."""
        get = self.real(formula)
        shape = (
            1,
            *(axis.size if axis in over else 1 for axis in self.axes),
            *[1] * len(self.members),
        )
        if formula.has(Axis) and all(formula.has(axis) for axis in over):
            return get
        # Adding zeros would not do: XLA takes 0 + -0 for -0, and its reciprocal is then negative.
        ones = np.broadcast_to(self.dtype.type(1), shape)
        return lambda state: self.xp.asarray(get(state), self.dtype) * ones

    def _along(self, position: int, size: int) -> np.ndarray:
        return np.arange(size).reshape([-1 if k == position else 1 for k in range(self.rank)])

    def _leaf(self, leaf: Expr) -> Getter | None:
        if isinstance(leaf, Axis):
            steps = self._along(1 + self.axes.index(leaf), leaf.size)
            return lambda state: steps
        if leaf == self.side_by_side:
            return lambda state: self._along(0, state[leaf])
        if isinstance(leaf, Counter):
            return operator.itemgetter(leaf)
        return self.read(leaf) if isinstance(leaf, Ref) else None

    def read(self, ref: Ref) -> Getter:
        buffer, sliced = ref.buffer, self.slices(ref)
        if sliced is None:
            gathers = self.gathers(ref)
            return lambda state: state[buffer][gathers(state)]
        index, positions = sliced
        if not positions:
            return lambda state: state[buffer][index(state)]
        order = sorted(range(len(positions)), key=positions.__getitem__)
        opened = tuple(slice(None) if k in positions else None for k in range(self.rank))
        if (
            ref.index == self.axes
            and len(positions) == self.rank
            and buffer.shape == shape_of(self.axes)
        ):
            return operator.itemgetter(buffer)
        return lambda state: state[buffer][index(state)].transpose(order)[opened]

    def slices(self, ref: Ref) -> tuple[Getter, list[int]] | None:
        """A basic index for `ref`, and the place on the grid of each dimension that it leaves."""
        positions = [0] if ref.buffer.is_local else []
        entries: list[Getter] = [_constant(slice(None))] * len(positions)
        for entry in ref.index:
            if isinstance(entry, Axis) and 1 + self.axes.index(entry) not in positions:
                positions.append(1 + self.axes.index(entry))
                entries.append(_constant(slice(entry.size)))
            elif self._varies(entry):
                return None
            else:
                entries.append(self.index(entry))
        if self._is_per_member(ref.buffer):
            positions.append(self.rank - 1)
        return (lambda state: tuple([entry(state) for entry in entries])), positions

    def _is_per_member(self, buffer: Buffer) -> bool:
        return bool(self.members) and buffer.scope is not Scope.SHARED

    def _varies(self, index: Expr) -> bool:
        return any(
            isinstance(s, Axis)
            or s == self.side_by_side
            or (isinstance(s, Buffer) and self._is_per_member(s))
            for s in index.free_symbols
        )

    def gathers(self, ref: Ref) -> Getter:
        """An index of arrays on the grid."""
        buffer, entries = ref.buffer, [self.index(entry) for entry in ref.index]
        if buffer.is_local:
            entries.insert(0, lambda state: self._along(0, len(state[buffer])))
        if self._is_per_member(buffer):
            entries.append(lambda state: self._along(self.rank - 1, state[buffer].shape[-1]))
        return lambda state: tuple([entry(state) for entry in entries])

    def result(self, statement: Assign) -> Getter:
        """The value of an assignment, on this grid of its own axes."""
        if not statement.over:
            return self.spread(statement.value)
        if statement.span:
            return self._by_rows(statement, statement.span)
        wide = replace(self, axes=self.axes + statement.over)
        reduced = tuple(range(1 + len(self.axes), 1 + len(wide.axes)))
        if (
            statement.how != "sum"
            or math.prod(axis.size for axis in wide.axes) < tuning.LEAST_EINSUM_WORK
        ):
            summands = wide.spread(statement.value, statement.over)
            return lambda state: self.fold(statement.how, summands(state), reduced)
        parts = [wide._contracted(p, reduced) for p in sympy.Add.make_args(statement.value)]
        return lambda state: reduce(operator.add, [part(state) for part in parts])

    def fold(self, how: str, array: Any, dimensions: tuple[int, ...]) -> Any:
        return array.sum(axis=dimensions) if how == "sum" else array.max(axis=dimensions)

    def _contracted(self, product: Expr, reduced: tuple[int, ...]) -> Getter:
        """The sum of a product over some dimensions, without forming the product."""
        getters = [self.spread(factor) for factor in sympy.Mul.make_args(product)]
        kept = [k for k in range(self.rank) if k not in reduced]

        def contract(state: State) -> Any:
            factors = [get(state) for get in getters]
            spans = [[k for k, size in enumerate(factor.shape) if size > 1] for factor in factors]
            present = {k for span in spans for k in span}
            *words, out = (
                "".join(string.ascii_letters[k] for k in s if k in present) for s in [*spans, kept]
            )
            total = self.einsum(
                f"{','.join(words)}->{out}", [factor.squeeze() for factor in factors]
            )
            absent = math.prod(self.axes[k - 1].size for k in reduced if k not in present)
            return absent * total[tuple(slice(None) if k in present else None for k in kept)]

        return contract

    def einsum(self, subscripts: str, factors: list[Any]) -> Any:
        return np.einsum(subscripts, *factors, optimize=True)

    def _by_rows(self, statement: Assign, span: Span) -> Getter:
        (entry,) = statement.over
        if not span.row.has(Axis):
            mine = replace(self, axes=(*self.axes, entry))
            other = mine.index(span.owners.at(entry) - span.row)
            summands = mine.spread(statement.value)
            return lambda state: self.xp.where(other(state) == 0, summands(state), 0).sum(
                axis=len(mine.axes)
            )
        by_entry = replace(self, axes=(*self.axes[:-1], entry))
        summands = by_entry.spread(
            statement.value.xreplace({span.row: span.owners.at(entry)}), (entry,)
        )
        if isinstance(span.row, Axis):
            return lambda state: self.row_sums(summands(state), span, state)
        rows = self.index(span.row)  # only some are wanted, as a table lists them
        return lambda state: self.xp.take(
            self.row_sums(summands(state), span, state), rows(state).ravel(), len(self.axes)
        )

    def row_sums(self, summands: Any, span: Span, state: State) -> Any:
        offsets, rows = state[span.offsets], state[span.rows]
        filled = np.diff(offsets) > 0
        sums = np.zeros(self.by_rows(summands, span), self.dtype)
        before = (slice(None),) * len(self.axes)
        sums[*before, rows[filled]] = np.add.reduceat(
            summands, offsets[:-1][filled], len(self.axes)
        )
        return sums

    def by_rows(self, summands: Any, span: Span) -> tuple[int, ...]:
        """The shape of the summands, with rows in place of entries."""
        return tuple(
            span.rows.shape[0] if k == len(self.axes) else n for k, n in enumerate(summands.shape)
        )


def _constant(value: Any) -> Getter:
    return lambda state: value
