"""The patterns of a loop as one more axis of each of its statements, which must be masked.

    for p:   h[j] = Σ_i x[i] w[i, j]       ->       h[p, j] = Σ_i x[p, i] w[i, j]

As the first axis, they make matrix products out of products with vectors. As the last, they fill
the lanes where units cannot: along edges, and where units move one at a time.

Patterns that solve with one matrix fill the lanes too. What is the same for all of them then gets
no such axis, so the matrix is made and factored once.
"""

from collections.abc import Iterator
from dataclasses import replace

import sympy
from sympy import Expr

from clengine.backend import tuning
from clengine.formula.functions import FloorDivide, Smaller
from clengine.plan.ir.masks import assignments
from clengine.plan.ir.statements import (
    Assign,
    Block,
    BreakUnless,
    Buffer,
    Cholesky,
    Counter,
    HostSolve,
    If,
    LinearSolve,
    Loop,
    Random,
    Ref,
    Scope,
    Statement,
    reads,
    refs_in,
    walk,
    writes,
)
from clengine.system.symbols import Axis


def in_lockstep(loop: Loop, most: int, in_lanes: bool) -> list[Statement]:
    """Up to `most` patterns move together. A batch moves as a whole, unless it solves."""
    if loop.count.is_Integer and (loop.count <= most or not is_solving(loop)):
        axis = Axis(".pattern", loop.usual)
        return _Widening(loop, axis, axis, in_lanes).body()
    tile = Counter(f"tile:{loop.counter.name}")
    axis = Axis(".pattern", min(1 << (loop.usual - 1).bit_length(), most))
    # The last tile repeats the last pattern, which writes the same values again.
    pattern = Smaller(tile * axis.size + axis, loop.count - 1)
    body = _Widening(loop, axis, pattern, in_lanes).body()
    # Threads cannot share the lanes of a vector, so they share the tiles.
    usual = tuning.MANY_PATTERNS if in_lanes else 0
    return [Loop(tile, FloorDivide(loop.count + axis.size - 1, axis.size), usual, body=body)]


def is_solving(loop: Loop) -> bool:
    return any(isinstance(statement, LinearSolve) for statement in walk(loop.body))


def differing(loop: Loop) -> set[Buffer]:
    """The local buffers of a masked loop whose values may differ between its patterns."""
    writers = [each for each in walk(loop.body) if isinstance(each, Assign | LinearSolve)]
    readers: dict[Expr, list[Statement]] = {}
    for statement in writers:
        for symbol in reads([statement]):
            readers.setdefault(symbol, []).append(statement)
    found: set[Expr] = set()
    waiting: list[Expr] = [loop.counter]
    while waiting:
        changed = writes(readers.pop(waiting.pop(), []))
        waiting += changed - found
        found |= changed
    return {buffer for buffer in found if isinstance(buffer, Buffer) and buffer.is_local}


class _Widening:
    def __init__(self, loop: Loop, axis: Axis, pattern: Expr, in_lanes: bool) -> None:
        self.loop, self.axis, self.pattern, self.in_lanes = loop, axis, pattern, in_lanes
        self.widened = {
            buffer: Buffer(
                buffer.name, self._with(buffer.shape, axis.size), buffer.scope, buffer.kind
            )
            for buffer in (differing(loop) if is_solving(loop) else assignments(loop.body))
            if buffer.is_local
        }
        self.keys = {key: self._copy_of(key) for key in _keys_in(loop)} if in_lanes else {}

    def _with(self, own: tuple, of_patterns: object) -> tuple:
        """A shape or an index, with an entry for the patterns' axis."""
        return (*own, of_patterns) if self.in_lanes else (of_patterns, *own)

    def _copy_of(self, key: Ref) -> Ref:
        """The keys of the draws have to stand side by side too."""
        name = f"{key.buffer.name} for {self.loop.counter.name}"
        return Buffer(name, (self.axis.size,), Scope.LOCAL, "index").at(self.axis)

    def body(self) -> list[Statement]:
        own = {self.loop.counter: self.pattern}
        copies = [Assign(copy, key.xreplace(own)) for key, copy in self.keys.items()]
        return [*copies, *self._statements(self.loop.body, sympy.S.One)]

    def _each(self, value: Expr) -> Expr:
        """An expression for one pattern, as one along the patterns' axis."""
        value = value.xreplace(self.keys | {self.loop.counter: self.pattern})
        changes = {
            ref: self.widened[ref.buffer].at(*self._with(ref.index, self.axis))
            for ref in refs_in(value)
            if ref.buffer in self.widened
        }
        return value.xreplace(changes)

    def _statements(self, statements: list[Statement], live: Expr) -> Iterator[Statement]:
        """`live` is the condition of the innermost `If`."""
        for statement in statements:
            match statement:
                case Assign(target, value):
                    yield replace(statement, target=self._each(target), value=self._each(value))
                case BreakUnless(condition) | If(condition=condition):
                    left = Buffer(f"any {condition}", (), Scope.LOCAL, "real").at()
                    yield Assign(left, self._each(condition), (self.axis,), "max")
                    if isinstance(statement, If):
                        yield If(left, body=list(self._statements(statement.body, condition)))
                    else:
                        yield BreakUnless(left)
                case Block():
                    yield replace(statement, body=list(self._statements(statement.body, live)))
                case Cholesky(sides=sides):
                    yield replace(statement, sides=self.widened.get(sides, sides))
                case HostSolve():
                    yield self._in_turn(statement, live)

    def _in_turn(self, solve: HostSolve, live: Expr) -> Statement:
        """SciPy gets copies, for one of the `live` patterns at a time."""
        if solve.sides not in self.widened:
            return solve
        lane = Counter(f"lane:{solve.sides.name}")
        copies: dict[Buffer, Ref] = {}
        entries: dict[Buffer, Expr] = {}
        for buffer in filter(self.widened.__contains__, solve.buffers):
            axes = [Axis(f".copy{k}", size) for k, size in enumerate(buffer.shape)]
            name = f"{buffer.name} in {lane.name}"
            copies[buffer] = Buffer(name, buffer.shape, Scope.LOCAL, "real").at(*axes)
            entries[buffer] = self.widened[buffer].at(*axes, lane)
        own = (copies[each].buffer if each in copies else each for each in solve.buffers)
        body: list[Statement] = [Assign(copies[each], entries[each]) for each in copies]
        body += [HostSolve(solve.method, *own), Assign(entries[solve.sides], copies[solve.sides])]
        is_live = self._each(live).xreplace({self.axis: lane})
        return Loop(lane, sympy.Integer(self.axis.size), body=[If(is_live, body=body)])


def _keys_in(loop: Loop) -> list[Ref]:
    values = (each.value for each in walk(loop.body) if isinstance(each, Assign))
    draws = (draw for value in values for draw in value.atoms(Random))
    return sorted(
        {ref for draw in draws for ref in refs_in(draw) if ref.has(loop.counter)}, key=str
    )
