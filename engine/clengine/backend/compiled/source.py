"""A routine as the source of one kernel.

Its loops are scheduled (`schedule.py`), its assignments gathered into nests (`nests.py`), and the
large ones divided between threads (`team.py`). Then each part is written in order. The text depends
only on the routine and the layout, so it is also the key of the compile cache.
"""

import math
from collections import Counter as Tally
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import cast

from sympy import Expr

from clengine.backend import tuning
from clengine.backend.compiled import blas, gemm
from clengine.backend.compiled.code import Code, Region
from clengine.backend.compiled.layout import Layout
from clengine.backend.compiled.loops import NestWriter, own_range
from clengine.backend.compiled.nests import Nest, nested, with_short_nests
from clengine.backend.compiled.printer import Printer, is_fleeting
from clengine.backend.compiled.schedule import scheduled
from clengine.backend.compiled.team import Team
from clengine.backend.compiled.techniques import Technique
from clengine.plan.ir.listing import quoted
from clengine.plan.ir.statements import (
    Assign,
    BandSolve,
    Block,
    BreakUnless,
    Buffer,
    Cholesky,
    HostSolve,
    If,
    Loop,
    Statement,
    When,
    reads,
    walk,
    writes,
)
from clengine.plan.ir.verify import verify
from clengine.plan.routines.routine import Routine

CALLED = "gemm, gbsv, host, keep, solve, solve_many, multiply"
HEAD = f"def kernel(addresses, first, last, scratch, common, rank, {CALLED}):"


@dataclass(frozen=True)
class Source:
    """`kernel` runs rows `first` to `last` of `addresses`, which point to the external buffers.

    It is the thread `rank` of a team, with `scratch` memory of its own and `common` memory. For
    a guarded kernel, each address is followed by the number of entries there.
    """

    text: str
    scratch_bytes: int
    common_bytes: int
    divides: bool
    """Whether a team of more than one thread gains anything."""
    techniques: frozenset[Technique]
    arrays: dict[str, str]
    """What each pointer of the text points to."""
    unset: tuple[Region, ...]
    """The memory that it must write before it reads it."""
    factors: dict[Buffer, int]
    """For each pattern: where in `scratch` it finds the address of the memory for its factors."""


def table_columns(layout: Layout) -> int:
    """How many numbers `addresses` has for each buffer."""
    return 2 if layout.is_guarded else 1


def generate(routine: Routine, layout: Layout) -> Source:
    return _Writer(routine, layout).write()


def _statements(part: object) -> list[Statement]:
    """All in a nest or block. A block itself is listed without its body."""
    if isinstance(part, Block):
        inside = [statement for inner in part.body for statement in _statements(inner)]
        return [replace(part, body=[]), *inside]
    return list(part.all) if isinstance(part, Nest) else [cast(Statement, part)]


def _last_uses(parts: list, readers: Tally[Expr]) -> dict[int, list[Buffer]]:
    """By the position of a part: the temporaries of this block that it is the last to read."""
    unread: dict[Buffer, int] = {}
    found: dict[int, list[Buffer]] = {}
    for k, part in enumerate(parts):
        for statement in _statements(part):
            if (
                not isinstance(part, Block)
                and isinstance(statement, Assign)
                and is_fleeting(statement.target.buffer)
            ):
                unread[statement.target.buffer] = readers[statement.target.buffer]
            for buffer in sorted(reads([statement]) & unread.keys(), key=str):
                unread[buffer] -= 1
                if not unread[buffer]:
                    found.setdefault(k, []).append(buffer)
    return found


class _Writer:
    def __init__(self, routine: Routine, layout: Layout) -> None:
        techniques: set[Technique] = set()
        statements = scheduled(routine.body, layout, techniques)
        if layout.is_guarded:
            verify(statements, f"in the routine {routine.name!r}, after scheduling", is_masked=True)
        flat = [each for each in walk(statements) if not isinstance(each, Block)]
        heads = [replace(each, body=[]) for each in walk(statements) if isinstance(each, Block)]
        self.readers = Tally(symbol for each in flat + heads for symbol in reads([each]))
        if routine.is_incidental or len(flat) > tuning.LONGEST_IN_ONE_FUNCTION:
            techniques.add(Technique.OUTLINED)
        self.routine, self.layout, self.code = routine, layout, Code(layout, techniques)
        self.body = nested(statements, layout)
        if self.code.is_outlined:
            self.body = with_short_nests(self.body)
        self.team = Team.plan(self.body) if layout.members == 1 else Team()
        self.printer = Printer(layout, self.code, self.team.common)
        self.printer.interleave(flat)
        self.factors: dict[Buffer, int] = {}
        self.alone = not self.team.divided
        """Whether no other thread touches what is written here, so that it needs no barrier."""

    def write(self) -> Source:
        code = self.code
        per_buffer = table_columns(self.layout)
        per_row = per_buffer * len(self.routine.externals)
        for k, buffer in enumerate(self.routine.externals.values()):
            element = "int32" if buffer.kind == "index" else "real"
            name = code.fresh_pointer(buffer.scope.name.lower(), element, quoted(buffer.name))
            self.printer.pointers[buffer] = name
            address, entries = (
                f"pointer(addresses, int64)[{per_row} * row + {column}]"
                for column in (per_buffer * k, per_buffer * k + 1)
            )
            code.line(f"{name} = {code.pointer(name, address, element, entries)}")
        self.block(self.body)
        return Source(
            code.text(HEAD, "for row in range(first, last):"),
            code.bytes["scratch"],
            code.bytes["common"],
            bool(self.team.divided),
            frozenset(code.techniques),
            code.arrays,
            tuple(code.unset),
            self.factors,
        )

    def block(self, parts: list) -> None:
        printer, code = self.printer, self.code
        last_uses = _last_uses(parts, self.readers)
        for k, part in enumerate(parts):
            match part:
                case Nest():
                    self.nest(part)
                case Assign():
                    with self.written_once(part, {part.target.buffer}) as divided:
                        gemm.write_gemm(printer, part, divided)
                case Cholesky():
                    self.cholesky(part)
                case BandSolve():
                    blas.write_band_solve(printer, part)
                case HostSolve():
                    blas.write_host_solve(printer, part)
                case BreakUnless(condition):
                    with code.indented(f"if not any_lane({printer.lanes(condition)}):"):
                        code.line("break")
                case Loop():
                    self.loop(part)
                case When(index):
                    with code.indented(f"if {printer.index(index)} >= 0:"):
                        self.block(part.body)
                case If(condition):
                    with code.indented(f"if any_lane({printer.lanes(condition)}):"):
                        self.block(part.body)
                case Block():
                    self.block(part.body)
            for buffer in last_uses.get(k, ()):
                self.release(buffer)

    def cholesky(self, statement: Cholesky) -> None:
        printer, code, layout = self.printer, self.code, self.layout
        code.techniques.add(Technique.KEPT_FACTORS)
        if statement.pattern not in self.factors:
            self.factors[statement.pattern] = code.room_for_address()
        memory, first = f"pointer(scratch + {self.factors[statement.pattern]}, int64)[0]", 0
        for buffer in statement.couplings:
            *rows, columns = buffer.shape or (1,)
            stride = layout.strides(buffer)[-2] if rows else 0
            given = f"{printer.pointer(buffer)}, {math.prod(rows)}, {columns}, {stride}"
            code.line(f"call(keep, ({memory}, {first}, {given}))")
            first += math.prod(buffer.shape)
        arrays = map(printer.pointer, (statement.pattern, statement.diagonal, statement.sides))
        sizes = [*layout.strides(statement.sides)[:-1], *statement.sides.shape[2:]]
        routine = "solve"
        if statement.sides.shape[2:]:
            routine = "solve_many"
            code.techniques.add(Technique.SHARED_FACTORS)
        code.line(f"call({routine}, ({', '.join([memory, *arrays, *map(str, sizes)])}))")

    def release(self, buffer: Buffer) -> None:
        """In a guarded kernel, whatever gets its memory next finds NaN there."""
        pointer = self.printer.release(buffer)
        if pointer is None or not self.layout.is_guarded:
            return
        if buffer not in self.team.common:
            self.code.line(f"poison({pointer})", only_for=pointer)
        elif not self.alone:
            with self.between_barriers(), self.code.indented("if rank == 0:"):
                self.code.line(f"poison({pointer})", only_for=pointer)

    def loop(self, loop: Loop) -> None:
        name = self.printer.indices[loop.counter] = self.code.fresh(
            loop.counter.name.partition(":")[0]
        )
        count, divided = self.printer.index(loop.count), id(loop) in self.team.divided
        with ExitStack() as stack:
            if divided:
                self.code.techniques.add(Technique.DIVIDED_PATTERNS)
                stack.enter_context(self.between_barriers())
            passes = own_range(count) if divided else f"range({count})"
            stack.enter_context(self.code.indented(f"for {name} in {passes}:"))
            self.block(loop.body)

    def nest(self, nest: Nest) -> None:
        with self.written_once(nest, writes(nest.all)) as divided, ExitStack() as stack:
            if self.code.is_outlined:
                stack.enter_context(self.code.function())
                stack.callback(self.printer.held.clear)
            NestWriter(self.printer, nest, self.readers, divided).write()

    @contextmanager
    def written_once(self, part: Nest | Assign, buffers: set[Buffer]) -> Iterator[bool]:
        """What writes common buffers is divided, or left to the first thread. Yields if divided."""
        divided = id(part) in self.team.divided
        if divided:
            self.code.techniques.add(Technique.DIVIDED_UNITS)
        with ExitStack() as stack:
            if not self.alone and buffers & self.team.common:
                stack.enter_context(self.between_barriers())
                if not divided:
                    stack.enter_context(self.code.indented("if rank == 0:"))
            yield divided

    @contextmanager
    def between_barriers(self) -> Iterator[None]:
        barrier = "barrier(common, rank)"
        if not self.code.ends_with(barrier):
            self.code.line(barrier)
        self.code.line("team = team_size(common)")
        self.alone = True
        yield
        self.alone = False
        self.code.line(barrier)
