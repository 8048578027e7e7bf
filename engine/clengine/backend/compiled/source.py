"""A routine as the source of one kernel."""

from collections import Counter as Tally
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import cast

from sympy import Expr

from clengine.backend.compiled import blas
from clengine.backend.compiled.code import Code
from clengine.backend.compiled.layout import Layout
from clengine.backend.compiled.loops import NestWriter, own_share
from clengine.backend.compiled.nests import Nest, nested
from clengine.backend.compiled.printer import Printer, is_fleeting
from clengine.backend.compiled.schedule import scheduled
from clengine.backend.compiled.team import Team
from clengine.plan.ir import (
    Assign,
    Block,
    BreakUnless,
    Buffer,
    HostSolve,
    If,
    Loop,
    Solve,
    Statement,
    When,
    reads,
    walk,
    writes,
)
from clengine.plan.routines import Routine

# In one function, values stay in registers, and a small network runs 10 to 45% faster. LLVM takes
# about two seconds for so many statements, and ten times that for three times as many.
LONGEST_IN_ONE_FUNCTION = 600
HEAD = "def kernel(addresses, first, last, scratch, common, rank, team, gemm, gbsv, pbsv, host):"


@dataclass(frozen=True)
class Source:
    """`kernel` runs rows `first` to `last` of `addresses`, which point to the external buffers.

    It is the thread `rank` of a `team`, with `scratch` memory of its own and `common` memory.
    """

    text: str
    scratch_bytes: int
    common_bytes: int
    divides: bool
    """Whether a team of more than one thread gains anything."""


def generate(routine: Routine, layout: Layout) -> Source:
    return _Writer(routine, layout).write()


def _statements(part: object) -> list[Statement]:
    if isinstance(part, Block):
        inside = [statement for inner in part.body for statement in _statements(inner)]
        return [replace(part, body=[]), *inside]
    return list(part.all) if isinstance(part, Nest) else [cast(Statement, part)]


def _last_uses(parts: list, readers: Tally[Expr]) -> dict[int, list[Buffer]]:
    """After each part: the temporaries of this block that nothing reads any more."""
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
        statements = scheduled(routine.body, layout)
        flat = [each for each in walk(statements) if not isinstance(each, Block)]
        heads = [replace(each, body=[]) for each in walk(statements) if isinstance(each, Block)]
        self.readers = Tally(symbol for each in flat + heads for symbol in reads([each]))
        self.routine, self.code = routine, Code(layout, len(flat) > LONGEST_IN_ONE_FUNCTION)
        self.body = nested(statements, layout)
        self.team = Team.plan(self.body) if layout.members == 1 else Team()
        self.printer = Printer(layout, self.code, self.team.common)
        self.printer.interleave([each for each in flat if isinstance(each, Assign)])
        self.alone = not self.team.divided

    def write(self) -> Source:
        code = self.code
        for k, buffer in enumerate(self.routine.externals.values()):
            element = "int32" if buffer.kind == "index" else "real"
            name = code.fresh_pointer(buffer.scope.name.lower(), element)
            self.printer.pointers[buffer] = name
            address = f"pointer(addresses, int64)[{len(self.routine.externals)} * row + {k}]"
            code.line(f"{name} = pointer({address}, {element})")
        self.block(self.body)
        text = code.text(HEAD, "for row in range(first, last):")
        return Source(text, code.bytes["scratch"], code.bytes["common"], bool(self.team.divided))

    def block(self, parts: list) -> None:
        printer, code = self.printer, self.code
        last_uses = _last_uses(parts, self.readers)
        for k, part in enumerate(parts):
            match part:
                case Nest():
                    self.nest(part)
                case Assign():
                    blas.write_gemm(printer, part)
                case Solve():
                    blas.write_solve(printer, part)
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
                printer.release(buffer)

    def loop(self, loop: Loop) -> None:
        name = self.printer.indices[loop.counter] = self.code.fresh(
            loop.counter.name.partition(":")[0]
        )
        count, divided = self.printer.index(loop.count), id(loop) in self.team.divided
        with ExitStack() as stack:
            if divided:
                stack.enter_context(self.between_barriers())
            passes = own_share(count) if divided else f"range({count})"
            stack.enter_context(self.code.indented(f"for {name} in {passes}:"))
            self.block(loop.body)

    def nest(self, nest: Nest) -> None:
        divided = id(nest) in self.team.divided
        with ExitStack() as stack:
            if not self.alone and writes(nest.all) & self.team.common:
                stack.enter_context(self.between_barriers())
                if not divided:
                    stack.enter_context(self.code.indented("if rank == 0:"))
            if self.code.is_outlined:
                stack.enter_context(self.code.function())
                stack.callback(self.printer.held.clear)
            NestWriter(self.printer, nest, self.readers, divided).write()

    @contextmanager
    def between_barriers(self) -> Iterator[None]:
        barrier = "barrier(common, team)"
        if not self.code.ends_with(barrier):
            self.code.line(barrier)
        self.alone = True
        yield
        self.alone = False
        self.code.line(barrier)
