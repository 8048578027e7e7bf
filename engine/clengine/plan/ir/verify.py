"""The rules that every plan obeys, and that the passes and the backends rely on.

A kernel checks no index, and the backends agree only on plans that obey these rules. So in debug
mode a plan is verified as it is written, after the passes, and after a backend has scheduled it:

    verify([Assign(x.at(i), y.at(i, i))], "in an example")
    # PlanError: in an example: y has 1 dimensions, and y[i, i] has 2 indices. ...

Only what can be told from the statements is checked here. An index that is read from a table is
checked by the kernel as it runs (`backend/compiled/guards.py`).
"""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from sympy import Expr

from clengine.formula.evaluate import evaluate
from clengine.formula.functions import Where
from clengine.plan.ir.listing import line_of
from clengine.plan.ir.statements import (
    Assign,
    Block,
    BreakUnless,
    Buffer,
    Counter,
    Delegate,
    If,
    Loop,
    Ref,
    Scope,
    Statement,
    When,
    axes_of,
    buffers,
    operands,
    refs_in,
    symbols_in,
    writes,
)
from clengine.system.symbols import Axis

MOST_TRIED = 2**22
"""Values of one index. One that has more is left to the kernel's checks."""


class PlanError(Exception):
    """A plan breaks a rule. That is a mistake in clengine, not in a spec."""


def is_debug_mode() -> bool:
    """Whether plans are verified and kernels guarded. Worker processes inherit the variable."""
    return os.environ.get("CLENGINE_DEBUG", "") not in ("", "0")


def verify(body: list[Statement], where: str, is_masked: bool = False) -> None:
    """Raise `PlanError` at the first statement that breaks a rule.

    In a plan that `is_masked`, `x = where(live, value, x)` may be the first assignment to `x`. It
    leaves `x` as it was for those that have stopped, and they never use it.
    """
    names: set[str] = set()
    for buffer in buffers(body):
        if buffer.name in names:
            raise PlanError(f"{where}: two different buffers are called {buffer.name}.")
        names.add(buffer.name)
    _Verifier(where, is_masked).block(body, _Context(), parent=None)


@dataclass(frozen=True)
class _Context:
    """What a statement may use, because of the blocks around it."""

    counters: dict[Counter, int | None] = field(default_factory=dict)
    """Of the open loops, each with its count if that is a number."""
    temporaries: set[Buffer] = field(default_factory=set)
    """Those that are assigned on every way here."""


@dataclass
class _Verifier:
    where: str
    is_masked: bool
    written: set[Expr] = field(default_factory=set)
    """By any earlier statement, whether or not it runs."""

    def block(self, body: list[Statement], context: _Context, parent: Block | None) -> None:
        for statement in body:
            head = replace(statement, body=[]) if isinstance(statement, Block) else statement
            if fault := next(self._faults(head, context, parent), None):
                raise PlanError(f"{self.where}: {fault} The statement is: {line_of(head)}")
            written = writes([head])
            self.written |= written
            context.temporaries.update(filter(_is_temporary, written))
            if isinstance(statement, Block):
                self.block(statement.body, _inside(statement, context), statement)

    def _faults(self, head: Statement, context: _Context, parent: Block | None) -> Iterator[str]:
        """`head` is a statement without its body."""
        read = operands(head)
        mentioned = [*read, head.target] if isinstance(head, Assign) else read
        for value in mentioned:
            yield from _of_symbols(value, context)
            for ref in sorted(refs_in(value), key=str):
                yield from _of_entry(ref, context)
        yield from _of_axes(head)
        yield from _of_control(head, context, parent)
        if self.is_masked and isinstance(head, Assign):
            read = operands(_without_mask(head))
        if not isinstance(head, Delegate):  # it reads the rates only once its body has run
            yield from self._of_reads(read, context)
        yield from self._of_writes(head)

    def _of_reads(self, values: list[Expr], context: _Context) -> Iterator[str]:
        for buffer in _buffers_in(values):
            if not buffer.is_external and buffer not in self.written:
                yield f"{buffer.name} is read before it is written."
            if _is_temporary(buffer) and buffer not in context.temporaries:
                yield f"the temporary {buffer.name} is read outside the block that assigns it."

    def _of_writes(self, head: Statement) -> Iterator[str]:
        for buffer in _buffers_in(list(writes([head]))):
            if buffer.scope is Scope.SHARED:
                yield f"{buffer.name} is shared by all members, so it cannot be written."
            if buffer.kind == "index" and not self.is_masked:  # a schedule may copy some
                yield f"{buffer.name} holds indices, which only the run supplies."
            if _is_temporary(buffer) and buffer in self.written:
                yield f"the temporary {buffer.name} is assigned twice."
        if isinstance(head, Assign) and (head.axes or head.over):
            # A kernel goes entry by entry, and NumPy reads all before it writes any.
            for ref in refs_in(head.value):
                if ref.buffer != head.target.buffer or _are_apart(ref, head.target):
                    continue
                if head.adds or ref != head.target:
                    yield f"{ref} may be overwritten before this statement has read it."


def _without_mask(statement: Assign) -> Assign:
    value = statement.value
    if isinstance(value, Where) and value.args[2] == statement.target:
        return replace(statement, value=Where(*value.args[:2], 0))
    return statement


def _inside(block: Block, context: _Context) -> _Context:
    if isinstance(block, Loop):
        count = int(block.count) if block.count.is_Integer else None
        return _Context(context.counters | {block.counter: count}, set(context.temporaries))
    if isinstance(block, If | When):
        return _Context(context.counters, set(context.temporaries))
    return context  # its body always runs


def _of_symbols(value: Expr, context: _Context) -> Iterator[str]:
    for symbol in sorted(symbols_in(value), key=str):
        if not isinstance(symbol, Buffer | Axis | Counter):
            yield f"{symbol} is a symbol of the system, and not an entry of a buffer."
        if isinstance(symbol, Counter) and symbol not in context.counters:
            yield f"the counter {symbol} is used outside its loop."


def _of_entry(ref: Ref, context: _Context) -> Iterator[str]:
    name, shape = ref.buffer.name, ref.buffer.shape
    if len(ref.index) != len(shape):
        yield f"{name} has {len(shape)} dimensions, and {ref} has {len(ref.index)} indices."
        return
    for index, extent in zip(ref.index, shape, strict=True):
        for table in _buffers_in([index]):
            if table.kind != "index":
                yield f"{table.name} holds real numbers, so it cannot be an index of {name}."
        values = _interval(index, context)
        last = extent - 1 if extent else math.inf  # the run chooses an extent of 0
        if values and not 0 <= values[0] <= values[1] <= last:
            yield f"in {ref}, {index} runs from {values[0]} to {values[1]}, outside 0 to {last}."


def _of_axes(head: Statement) -> Iterator[str]:
    if isinstance(head, Delegate):  # it takes whole arrays
        return
    bound: set[Axis] = set()
    if isinstance(head, Assign):
        bound = {*head.axes, *head.over}
        for axis in head.over:
            if axis in head.axes:
                yield f"the axis {axis} is both reduced and kept."
        if head.span and len(head.over) != 1:
            yield "a span limits a sum over exactly one axis."
    for value in operands(head):
        for axis in axes_of(value):
            if axis not in bound:
                yield f"the axis {axis} is neither one of the target nor reduced."


def _of_control(head: Statement, context: _Context, parent: Block | None) -> Iterator[str]:
    if isinstance(head, BreakUnless) and not isinstance(parent, Loop):
        yield "a break must stand directly in a loop."
    if isinstance(head, BreakUnless) and isinstance(parent, Loop) and parent.independent:
        yield "a pattern cannot end the loop over the others."
    if isinstance(head, Loop) and head.counter in context.counters:
        yield f"the counter {head.counter} is that of an enclosing loop."
    if isinstance(head, Loop | When):
        for buffer in _buffers_in(operands(head)):
            if buffer.scope is not Scope.SHARED or buffer.kind != "index":
                yield f"{buffer.name} is not an index that is the same for all members."


def _interval(index: Expr, context: _Context) -> tuple[int, int] | None:
    """The least and the greatest value of an index. None if it depends on the run.

    It tries every value, as bounds on the parts of `i - min(i + 1, 3)` would be too wide.
    """
    counts = {}
    for symbol in symbols_in(index):
        count = symbol.size if isinstance(symbol, Axis) else context.counters.get(symbol)
        if not count:
            return None
        counts[symbol] = count
    if math.prod(counts.values()) > MOST_TRIED:
        return None
    grids = np.indices(tuple(counts.values()), float, sparse=True)
    values = evaluate(index, dict(zip(counts, grids, strict=True)))
    return int(np.min(values)), int(np.max(values))


def _are_apart(one: Ref, other: Ref) -> bool:
    """Whether they lie in different rows, as `x[k, i]` and `x[k + 1, i]` do."""
    return any(
        not axes_of(a) and (a - b).is_Integer and a != b
        for a, b in zip(one.index, other.index, strict=True)
    )


def _buffers_in(values: list[Expr]) -> list[Buffer]:
    symbols = {symbol for value in values for symbol in symbols_in(value)}
    return sorted((symbol for symbol in symbols if isinstance(symbol, Buffer)), key=str)


def _is_temporary(symbol: Expr) -> bool:
    return isinstance(symbol, Buffer) and symbol.scope is Scope.TEMPORARY
