"""Rearrangements of a routine's loops that suit the processor.

Each lets things share a loop that the plan runs one after the other: members in the lanes of a
vector, the phases of a tiny network, or the patterns of a large one. The statements are masked
first (`plan/ir/masks.py`), so each still stops at its own time, with the values that it had alone.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import sympy
from sympy import Expr

from clengine.backend import tuning
from clengine.backend.compiled.blas import matrix_product
from clengine.backend.compiled.layout import Layout
from clengine.backend.compiled.techniques import Technique
from clengine.formula.functions import FloorDivide, Smaller
from clengine.plan.ir.masks import assignments, masked
from clengine.plan.ir.passes import propagate_copies
from clengine.plan.ir.statements import (
    Assign,
    Block,
    BreakUnless,
    Buffer,
    Counter,
    If,
    LinearSolve,
    Loop,
    Ref,
    Scope,
    Statement,
    Together,
    refs_in,
    substituted,
    walk,
    writes,
)
from clengine.system.symbols import Axis


def scheduled(body: list[Statement], layout: Layout, used: set[Technique]) -> list[Statement]:
    """The techniques that it applies are added to `used`."""
    everywhere = assignments(body)
    if layout.members > 1:
        used.add(Technique.MEMBERS_IN_LANES)
        return masked(body, everywhere)

    def visit(statements: list[Statement]) -> Iterator[Statement]:
        for statement in statements:
            if isinstance(statement, Together) and _gains_by_interleaving(statement.body):
                used.add(Technique.INTERLEAVED_PHASES)
                yield from _interleaved(masked(statement.body, everywhere))
            elif isinstance(statement, Loop) and _gains_by_lockstep(statement):
                used.add(Technique.LOCKSTEP)
                yield from _in_lockstep(replace(statement, body=masked(statement.body, everywhere)))
            elif isinstance(statement, Loop) and (copies := _transposes(statement, layout)):
                used.add(Technique.TRANSPOSED_COPY)
                yield from (Assign(copy, ref) for ref, copy in copies.items())
                yield from visit([_reading(statement, copies)])
            elif isinstance(statement, Block):
                yield replace(statement, body=list(visit(statement.body)))
            else:
                yield statement

    statements = list(visit(body))
    return propagate_copies(statements) if Technique.LOCKSTEP in used else statements


def _transposes(loop: Loop, layout: Layout) -> dict[Ref, Ref]:
    """Of the narrow matrices along whose rows the patterns sum."""
    if loop.usual < tuning.LEAST_PATTERNS_FOR_A_COPY:
        return {}
    changing, found = writes([loop]), {}
    for statement in walk(loop.body):
        product = matrix_product(statement) if isinstance(statement, Assign) else None
        if not (product and product.is_transposed) or product.right.buffer in changing:
            continue
        ref, inner, columns = product.right, product.inner, product.columns
        if inner.size <= tuning.NARROW_ROW_REGISTERS * layout.native < columns.size / 2:
            name = f"{ref.buffer.name} transposed for {loop.counter.name} as {inner}, {columns}"
            copy = Buffer(name, (inner.size, columns.size), Scope.TEMPORARY, "real")
            found[ref] = copy.at(inner, columns)
    return found


def _reading(statement: Statement, copies: dict[Ref, Ref]) -> Statement:
    if isinstance(statement, Block):
        return replace(statement, body=[_reading(inner, copies) for inner in statement.body])
    product = matrix_product(statement) if isinstance(statement, Assign) else None
    if product and product.is_transposed and product.right in copies:
        return substituted(statement, {product.right: copies[product.right]})
    return statement


def _gains_by_interleaving(loops: list) -> bool:
    inside = [statement for loop in loops for statement in loop.body]
    return (
        len(loops) > 1
        and len({loop.count for loop in loops}) == 1
        and all(isinstance(statement, Assign | BreakUnless) for statement in inside)
        and all(math.prod(buffer.shape) <= tuning.LATENCY_BOUND for buffer in assignments(inside))
    )


def _interleaved(statements: list[Statement]) -> list[Statement]:
    """One loop that takes a statement from each in turn, so their chains of results overlap."""
    loops = [statement for statement in statements if isinstance(statement, Loop)]
    counters = {loop.counter: loops[0].counter for loop in loops}
    stops = [[s for s in loop.body if isinstance(s, BreakUnless)] for loop in loops]
    strands = [[s for s in loop.body if isinstance(s, Assign)] for loop in loops]
    body: list[Statement] = [
        substituted(statement, counters)
        for row in itertools.zip_longest(*strands)
        for statement in row
        if statement
    ]
    if all(stops):
        body.append(BreakUnless(sympy.Add(*(stop[0].condition for stop in stops))))
    return [*(s for s in statements if not isinstance(s, Loop)), replace(loops[0], body=body)]


def _gains_by_lockstep(loop: Loop) -> bool:
    if loop.usual < tuning.LEAST_PATTERNS_IN_LOCKSTEP:
        return False
    inside = list(walk(loop.body))
    if any(isinstance(s, LinearSolve) or (isinstance(s, Assign) and s.span) for s in inside):
        return False
    products = (matrix_product(s) for s in inside if isinstance(s, Assign))
    return any(
        product.columns.size * product.inner.size >= tuning.LARGE_MATRIX
        and min(product.columns.size, product.inner.size) >= tuning.SHORTEST_SIDE
        # A sparse input is multiplied only once, but a state in every sweep.
        and not (product.is_sparse and product.left.buffer.scope is Scope.TEMPORARY)
        for product in products
        if product
    )


def _in_lockstep(loop: Loop) -> list[Statement]:
    """Patterns become an axis of each statement, so products with vectors become ones for BLAS."""
    is_batch = loop.count.is_Integer
    tile = Counter(f"tile:{loop.counter.name}")
    if is_batch:
        pattern = axis = Axis(".pattern", loop.usual)
    else:
        power_of_two = 1 << (loop.usual - 1).bit_length()
        axis = Axis(".pattern", min(power_of_two, tuning.MOST_PATTERNS_IN_LOCKSTEP))
        # The last tile repeats the last pattern, which writes the same values again.
        pattern = Smaller(tile * axis.size + axis, loop.count - 1)
    widened = {
        buffer: Buffer(buffer.name, (axis.size, *buffer.shape), buffer.scope, buffer.kind)
        for buffer in assignments(loop.body)
        if buffer.is_local
    }

    def each(value: Expr) -> Expr:
        value = value.xreplace({loop.counter: pattern})
        refs = (ref for ref in refs_in(value) if ref.buffer in widened)
        return value.xreplace({ref: widened[ref.buffer].at(axis, *ref.index) for ref in refs})

    def visit(statements: list[Statement]) -> Iterator[Statement]:
        for statement in statements:
            match statement:
                case Assign(target, value):
                    yield replace(statement, target=each(target), value=each(value))
                case BreakUnless(condition) | If(condition=condition):
                    left = Buffer(f"any {condition}", (), Scope.LOCAL, "real").at()
                    yield Assign(left, each(condition), (axis,), "max")
                    if isinstance(statement, If):
                        yield If(left, body=list(visit(statement.body)))
                    else:
                        yield BreakUnless(left)
                case Block():
                    yield replace(statement, body=list(visit(statement.body)))

    body = list(visit(loop.body))
    if is_batch:
        return body
    return [Loop(tile, FloorDivide(loop.count + axis.size - 1, axis.size), body=body)]
