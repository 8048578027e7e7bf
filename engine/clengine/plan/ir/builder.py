"""Records statements, so that the rest of the plan reads like the computation itself."""

import itertools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import sympy
from sympy import Expr

from clengine.formula.functions import Larger
from clengine.formula.guards import without_overflow
from clengine.plan.ir.statements import (
    Assign,
    Block,
    BreakUnless,
    Buffer,
    Counter,
    If,
    Loop,
    Reduce,
    Ref,
    Scope,
    Span,
    Statement,
    axes_of,
    symbols_in,
)
from clengine.system.symbols import Axis, Number, shape_of


def external(name: str, scope: Scope, axes: tuple[Axis, ...] = (), *rows: Expr) -> Ref:
    """An entry of a real buffer of the run, whose `rows` lead and are counted by the run."""
    return Buffer(name, (0,) * len(rows) + shape_of(axes), scope, "real").at(*rows, *axes)


def with_arguments(value: Expr | float) -> Expr:
    """`value` with each number of the spec read from its argument."""
    value = sympy.sympify(value, strict=True)
    numbers = [symbol for symbol in symbols_in(value) if isinstance(symbol, Number)]
    return value.xreplace({n: external(f"number:{n.name}", Scope.MEMBER) for n in numbers})


class Builder:
    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self._open = self.statements
        self._serial = itertools.count()

    def emit(self, statement: Statement) -> None:
        self._open.append(statement)

    def declare(
        self, label: str, axes: tuple[Axis, ...], scope: Scope = Scope.LOCAL, kind: str = "real"
    ) -> Ref:
        return Buffer(f"{label}:{next(self._serial):04}", shape_of(axes), scope, kind).at(*axes)

    def assign(self, target: Ref, value: Expr | float, **how: Any) -> Ref:
        self.emit(Assign(target, without_overflow(with_arguments(value)), **how))
        return target

    def variable(self, label: str, value: Expr | float, axes: tuple[Axis, ...] = ()) -> Ref:
        return self.assign(self.declare(label, axes), value)

    def copy(self, label: str, value: Expr, axes: tuple[Axis, ...] | None = None) -> Ref:
        """The present value, which no later assignment changes."""
        axes = axes_of(value) if axes is None else axes
        return self.assign(self.declare(label, axes, Scope.TEMPORARY), value)

    def keep(self, label: str, value: Expr) -> Expr:
        """`value`, computed once here unless it is a plain entry or number already."""
        return value if value.is_Atom or isinstance(value, Ref) else self.copy(label, value)

    def reduce(
        self,
        label: str,
        value: Expr,
        over: tuple[Axis, ...],
        how: Reduce = "sum",
        span: Span | None = None,
        axes: tuple[Axis, ...] | None = None,
    ) -> Expr:
        if not over or value == 0:
            return value
        if axes is None:
            rows = axes_of(span.row) if span else ()
            axes = tuple(a for a in axes_of(value) if a not in over + rows) + rows
        target = self.declare(label, axes, Scope.TEMPORARY)
        return self.assign(target, value, over=over, how=how, span=span)

    def total(self, product: Expr, over: tuple[Axis, ...], span: Span | None = None) -> Expr:
        """The sum of a product. Factors stay outside the sums that they do not depend on."""
        if span and len(over) > 1:  # it limits the first axis, so the others are summed before
            if isinstance(span.row, Axis):
                product = product.xreplace({span.row: span.owners.at(over[0])})
            return self.total(self.total(product, over[1:]), over[:1], span)
        sums: dict[frozenset[Axis], Expr] = {frozenset([axis]): sympy.S.One for axis in over}
        outside = sympy.S.One
        for factor in sympy.Mul.make_args(product):
            if joined := [axes for axes in sums if axes & symbols_in(factor)]:
                inside = sympy.Mul(factor, *(sums.pop(axes) for axes in joined))
                sums[frozenset().union(*joined)] = inside
            else:
                outside *= factor
        for axes, inside in sums.items():
            ordered = tuple(axis for axis in over if axis in axes)
            if inside == 1 and not span:
                outside *= sympy.Mul(*(axis.size for axis in ordered))
            elif outside != 0:
                outside *= self.reduce("field", inside, ordered, span=span)
        return outside

    def largest(self, *arrays: tuple[Expr, tuple[Axis, ...]]) -> Expr:
        """The greatest entry of some arrays that are not negative, each given with its axes."""
        result = sympy.S.Zero
        for k, (value, axes) in enumerate(arrays):
            greatest = self.reduce("largest", value, axes, "max")
            result = Larger(result, greatest) if k else greatest
        return result

    def break_unless(self, condition: Expr) -> None:
        self.emit(BreakUnless(with_arguments(condition)))

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        self.emit(block)
        outer, self._open = self._open, block.body
        try:
            yield
        finally:
            self._open = outer

    def when(self, condition: Expr) -> AbstractContextManager[None]:
        return self.inside(If(self.copy("condition", condition)))

    @contextmanager
    def loop(self, label: str, count: Expr | int, patterns: int = 0) -> Iterator[Counter]:
        """With `patterns`, the passes are independent, and there are about so many."""
        counter = Counter(f"{label}:{next(self._serial):04}")
        with self.inside(Loop(counter, sympy.sympify(count), patterns)):
            yield counter
