"""Rearrangements of a routine's loops that suit the processor.

Each lets things share a loop that the plan runs one after the other: members in the lanes of a
vector, the phases of a tiny network, or many patterns (`lockstep.py`). The statements are masked
first (`plan/ir/masks.py`), so each still stops at its own time, with the values that it had alone.
"""

import itertools
import math
from collections import Counter as Tally
from collections.abc import Iterator
from dataclasses import replace

import sympy

from clengine.backend import tuning
from clengine.backend.compiled.blas import matrix_product
from clengine.backend.compiled.layout import Layout, goes_unit_by_unit
from clengine.backend.compiled.lockstep import differing, in_lockstep, is_solving
from clengine.backend.compiled.techniques import Technique
from clengine.backend.compiled.transposes import with_transposes
from clengine.plan.ir.masks import assignments, masked
from clengine.plan.ir.passes import propagate_copies
from clengine.plan.ir.statements import (
    Assign,
    BandSolve,
    Block,
    BreakUnless,
    Buffer,
    Cholesky,
    Loop,
    Scope,
    Statement,
    Together,
    substituted,
    walk,
)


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
            elif isinstance(statement, Loop) and statement.independent:
                yield from over_patterns(statement)
            elif isinstance(statement, Block):
                yield replace(statement, body=list(visit(statement.body)))
            else:
                yield statement

    def over_patterns(loop: Loop) -> list[Statement]:
        if lanes := _patterns_in_lanes(loop, layout) or _sides_in_lanes(loop, layout, everywhere):
            used.add(Technique.PATTERNS_IN_LANES)
            loop = replace(loop, body=masked(loop.body, everywhere))
            return in_lockstep(loop, lanes, in_lanes=True)
        is_in_lockstep = _gains_by_lockstep(loop)
        copies, loop = with_transposes(loop, layout, is_in_lockstep)
        if copies:
            used.add(Technique.TRANSPOSED_COPY)
        if not is_in_lockstep:
            return [*copies, replace(loop, body=list(visit(loop.body)))]
        used.add(Technique.LOCKSTEP)
        loop = replace(loop, body=masked(loop.body, everywhere))
        return [*copies, *in_lockstep(loop, tuning.MOST_PATTERNS_IN_LOCKSTEP, in_lanes=False)]

    statements = list(visit(body))
    return propagate_copies(statements) if Technique.LOCKSTEP in used else statements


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


def _can_move_together(loop: Loop) -> bool:
    return loop.usual >= tuning.LEAST_PATTERNS_IN_LOCKSTEP and not is_solving(loop)


def _patterns_in_lanes(loop: Loop, layout: Layout) -> int:
    """How many, or 0 if the lanes are better left to the units."""
    inside = [statement for statement in walk(loop.body) if isinstance(statement, Assign)]
    if not (_can_move_together(loop) and any(map(goes_unit_by_unit, inside))):
        return 0
    largest = max(math.prod(buffer.shape) for buffer in assignments(loop.body) if buffer.is_local)
    if largest > tuning.LARGEST_BUFFER_IN_LANES_UNIT_BY_UNIT:
        return 0
    is_small = largest <= tuning.LARGEST_BUFFER_IN_WIDE_LANES
    return layout.native * (tuning.REGISTERS_WITH_FUNCTIONS if is_small else 1)


def _sides_in_lanes(loop: Loop, layout: Layout, everywhere: Tally[Buffer]) -> int:
    """How many patterns, or 0 unless they solve with the same matrices."""
    inside = list(walk(loop.body))
    solves = [statement for statement in inside if isinstance(statement, Cholesky)]
    if not solves or any(isinstance(statement, BandSolve) for statement in inside):
        return 0
    # The solver takes whole registers, and fewer patterns would be padded to a part of one.
    if loop.usual < tuning.LEAST_PATTERNS_IN_LOCKSTEP or 2 * loop.usual <= layout.native:
        return 0
    own = differing(replace(loop, body=masked(loop.body, everywhere)))
    if not own or any(own & {*each.couplings, each.diagonal} for each in solves):
        return 0
    largest = max(math.prod(buffer.shape) for buffer in own)
    if largest > tuning.LARGEST_BUFFER_IN_LANES_UNIT_BY_UNIT:
        return 0
    is_small = largest <= tuning.LARGEST_BUFFER_IN_WIDE_LANES
    # Each pattern has two sides, so half as many registers still keep the solver busy.
    return layout.native * tuning.REGISTERS_OF_SIDES // (1 if is_small else 2)


def _gains_by_lockstep(loop: Loop) -> bool:
    inside = [statement for statement in walk(loop.body) if isinstance(statement, Assign)]
    if not _can_move_together(loop) or any(statement.span for statement in inside):
        return False
    return any(
        product.columns.size * product.inner.size >= tuning.LARGE_MATRIX
        and min(product.columns.size, product.inner.size) >= tuning.SHORTEST_SIDE
        # A sparse input is multiplied only once, but a state in every sweep.
        and not (product.is_sparse and product.left.buffer.scope is Scope.TEMPORARY)
        for product in filter(None, map(matrix_product, inside))
    )
