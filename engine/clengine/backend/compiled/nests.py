"""Which assignments share a loop nest, and which of its axes fills the lanes."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import sympy
from sympy import Expr

from clengine.backend.compiled.layout import Layout
from clengine.plan.ir import (
    Assign,
    Block,
    Continue,
    Loop,
    Ref,
    Statement,
    Together,
    substituted,
)
from clengine.plan.masks import assignments, masked
from clengine.system.symbols import Axis

# Up to this many entries in its arrays, a loop waits on its own results rather than on arithmetic.
LATENCY_BOUND = 16


def prepare(body: list[Statement], layout: Layout) -> list[Statement]:
    everywhere = assignments(body)
    if layout.members > 1:
        return masked(body, everywhere)

    def visit(statements: list[Statement]) -> Iterator[Statement]:
        for statement in statements:
            if isinstance(statement, Together) and _gains_by_interleaving(statement.body):
                yield from _interleaved(masked(statement.body, everywhere))
            elif isinstance(statement, Block):
                yield replace(statement, body=list(visit(statement.body)))
            else:
                yield statement

    return list(visit(body))


def _gains_by_interleaving(loops: list) -> bool:
    inside = [statement for loop in loops for statement in loop.body]
    return (
        len(loops) > 1
        and len({loop.count for loop in loops}) == 1
        and all(isinstance(statement, Assign | Continue) for statement in inside)
        and all(math.prod(buffer.shape) <= LATENCY_BOUND for buffer in assignments(inside))
    )


def _interleaved(statements: list[Statement]) -> list[Statement]:
    """One loop that takes a statement from each in turn, so their chains of results overlap."""
    loops = [statement for statement in statements if isinstance(statement, Loop)]
    counters = {loop.counter: loops[0].counter for loop in loops}
    stops = [[s for s in loop.body if isinstance(s, Continue)] for loop in loops]
    strands = [[s for s in loop.body if isinstance(s, Assign)] for loop in loops]
    body: list[Statement] = [
        substituted(statement, counters)
        for row in itertools.zip_longest(*strands)
        for statement in row
        if statement
    ]
    if all(stops):
        body.append(Continue(sympy.Add(*(stop[0].condition for stop in stops))))
    return [*(s for s in statements if not isinstance(s, Loop)), replace(loops[0], body=body)]


@dataclass
class Nest:
    axes: tuple[Axis, ...]
    vector: Axis | None
    statements: list[Assign] = field(default_factory=list)

    def accepts(self, statement: Assign, vector: Axis | None) -> bool:
        """Whether entry by entry gives the same as one statement after the other."""
        if (statement.axes, vector) != (self.axes, self.vector):
            return False
        together = [*self.statements, statement]
        if any(each.adds for each in together):
            return False
        targets = {each.target.buffer: each.target for each in together}
        touched = (ref for each in together for ref in (each.target, *each.value.atoms(Ref)))
        return all(targets.get(ref.buffer, ref) == ref for ref in touched)


def nested(statements: list[Statement], layout: Layout) -> list[Statement | Nest]:
    result: list[Statement | Nest] = []
    for statement in statements:
        if not isinstance(statement, Assign):
            result.append(statement)
            continue
        vector = outer_vector(statement, layout)
        last = result[-1] if result else None
        if not (isinstance(last, Nest) and last.accepts(statement, vector)):
            result.append(last := Nest(statement.axes, vector))
        last.statements.append(statement)
    return result


def outer_vector(statement: Assign, layout: Layout) -> Axis | None:
    if not statement.axes or statement.adds or statement.span:
        return None
    last = statement.axes[-1]
    return last if _contiguous(last, (statement.target, statement.value), layout) else None


def inner_vector(statement: Assign, layout: Layout) -> Axis | None:
    """The reduced axis that fills the lanes, where no axis of the target does."""
    if statement.span:
        return None
    usable = [axis for axis in statement.over if _contiguous(axis, (statement.value,), layout)]
    return max(usable, key=lambda axis: axis.size, default=None)


def _contiguous(axis: Axis, values: tuple[Expr, ...], layout: Layout) -> bool:
    refs = [ref for value in values for ref in value.atoms(Ref) if ref.has(axis)]
    return (
        layout.members == 1
        and axis.size > 1
        and all(ref.index[-1] == axis and ref.buffer.kind != "index" for ref in refs)
        and not any(index.has(axis) for ref in refs for index in ref.index[:-1])
    )


def sparse_factor(statement: Assign, axis: Axis, vector: Axis | None) -> Ref | None:
    """An entry along `axis` that is mostly 0, and where it is, so is the summand."""
    for ref in statement.value.atoms(Ref):
        usable = ref.buffer.kind == "sparse" and axis in ref.index and vector not in ref.index
        if usable and statement.value.xreplace({ref: sympy.S.Zero}) in (0, statement.target):
            return ref
    return None


def is_idle_without(nest: Nest, ref: Ref, passing: set) -> bool:
    """Whether the nest changes nothing where `ref` is 0. `passing` buffers never leave it."""
    known: dict[Expr, Expr] = {ref: sympy.S.Zero}
    for statement in nest.statements:
        value = statement.value.xreplace(known)
        if statement.target.buffer in passing and (value == 0 or not statement.over):
            known[statement.target] = value
        elif value != statement.target:
            return False
    return True
