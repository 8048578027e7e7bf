"""A routine as the source of one numba function."""

import itertools
from collections import Counter as Tally
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import sympy
from sympy import Expr

from clengine.backend.compiled.layout import ALIGNMENT, MOST_REGISTERS, SCAN, Layout
from clengine.backend.compiled.nests import (
    Nest,
    inner_vector,
    is_idle_without,
    nested,
    prepare,
    sparse_factor,
)
from clengine.backend.compiled.printer import Printer
from clengine.plan.ir import (
    Assign,
    Block,
    Buffer,
    Continue,
    Loop,
    Ref,
    Scope,
    Solve,
    Statement,
    When,
    reads,
    walk,
)
from clengine.plan.routines import Routine
from clengine.system.symbols import Axis

LARGEST_ON_STACK = 1024
STACK_BYTES = 200_000
# A polynomial keeps several values alive for each register of its argument.
REGISTERS_WITH_FUNCTIONS = 4


@dataclass(frozen=True)
class Source:
    """Defines `kernel(addresses, scratch, first, last)`, which runs those rows of `addresses`.

    A row holds the address of each of the routine's external buffers, and then that of `gbsv`.
    """

    text: str
    scratch_bytes: int


def generate(routine: Routine, layout: Layout) -> Source:
    return _Writer(layout).write(routine)


class _Writer:
    def __init__(self, layout: Layout) -> None:
        self.layout, self.printer = layout, Printer(layout)
        self.lines: list[str] = []
        self.declarations: list[str] = []
        self.depth = 2
        self.serial = itertools.count(1)
        self.stack_bytes = self.scratch_bytes = 0
        self.readers: Tally[Expr] = Tally()

    def write(self, routine: Routine) -> Source:
        body = prepare(routine.body, self.layout)
        self.readers = Tally(
            s for each in walk(body) if not isinstance(each, Block) for s in reads([each])
        )
        for k, buffer in enumerate(routine.externals.values()):
            name = self.printer.pointers[buffer] = self.fresh(buffer.scope.name.lower())
            element = "int32" if buffer.kind == "index" else "real"
            self.line(f"{name} = pointer(addresses[row, {k}], {element})")
        self.gbsv = f"addresses[row, {len(routine.externals)}]"
        self.block(body)
        head = ["def kernel(addresses, scratch, first, last):", *self.declarations]
        text = "\n".join([*head, "    for row in range(first, last):", *self.lines, ""])
        return Source(text, self.scratch_bytes)

    def fresh(self, stem: str) -> str:
        return f"{stem}{next(self.serial)}"

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    @contextmanager
    def indented(self, head: str) -> Iterator[None]:
        self.line(head)
        self.depth += 1
        count = len(self.lines)
        yield
        if len(self.lines) == count:
            self.line("pass")
        self.depth -= 1

    def memory(self, entries: int, element: str = "real") -> str:
        name = self.fresh("local")
        size = entries * (self.layout.dtype.itemsize if element == "real" else 4)
        if size <= LARGEST_ON_STACK * self.layout.members and self.stack_bytes < STACK_BYTES:
            self.stack_bytes += size
            self.declarations.append(f"    {name} = stack({entries}, {element})")
        else:
            self.declarations.append(
                f"    {name} = pointer(scratch + {self.scratch_bytes}, {element})"
            )
            # One spare line keeps arrays of a round size from meeting in the same cache sets.
            self.scratch_bytes += (size // ALIGNMENT + 2) * ALIGNMENT
        return name

    def allocate(self, buffer: Buffer) -> None:
        if buffer not in self.printer.pointers:
            self.printer.pointers[buffer] = self.memory(self.layout.entries(buffer))

    def block(self, statements: list[Statement]) -> None:
        printer = self.printer
        for statement in nested(statements, self.layout):
            match statement:
                case Nest():
                    self.nest(statement)
                case Continue(condition):
                    with self.indented(f"if not any_lane({self.lanes(condition)}):"):
                        self.line("break")
                case Loop(counter, count):
                    name = printer.indices[counter] = self.fresh(counter.name.partition(":")[0])
                    with self.indented(f"for {name} in range({printer.index(count)}):"):
                        self.block(statement.body)
                case When(index):
                    with self.indented(f"if {printer.index(index)} >= 0:"):
                        self.block(statement.body)
                case Solve():
                    self.solve(statement)
                case Block():
                    self.block(statement.body)

    def lanes(self, value: Expr) -> str:
        text = self.printer.real(value)
        return text if value.free_symbols else f"fill({text}, 1, real)"

    def solve(self, statement: Solve) -> None:
        band, sides = (self.printer.pointers[b] for b in (statement.band, statement.sides))
        band_row, side_row = (self.layout.strides(b)[0] for b in (statement.band, statement.sides))
        size, half = statement.band.shape[0], statement.band.shape[1] // 3
        pivots = self.memory(size, "int32")
        arguments = f"{size}, {half}, {half}, 2, {band}, {band_row}, {pivots}, {sides}, {side_row}"
        with self.indented(f"if call_fortran({self.gbsv}, ({arguments})):"):
            self.line(f"store({sides}, {side_row}, 1, nan)")

    @contextmanager
    def along(
        self, axis: Axis, width: int = 1, only: tuple[str, str] | None = None
    ) -> Iterator[None]:
        """A loop over an axis in vectors of `width`, or over `only` a list and its length."""
        printer = self.printer
        before = printer.vector, printer.width
        with ExitStack() as stack:
            name = printer.indices[axis] = "0" if axis.size <= width else self.fresh("i")
            if only:
                stack.enter_context(self.indented(f"for {name}_at in range({only[1]}):"))
                self.line(f"{name} = {only[0]}[{name}_at]")
            elif name != "0":
                limits = f"0, {axis.size}, {width}" if width > 1 else axis.size
                stack.enter_context(self.indented(f"for {name} in range({limits}):"))
            if width > 1:
                printer.vector, printer.width = axis, width
            yield
        printer.vector, printer.width = before

    def width(self, axis: Axis, statements: list[Assign]) -> int:
        heavy = any(statement.value.has(sympy.Function) for statement in statements)
        sums = max(1, sum(bool(statement.over) for statement in statements))
        most = min(REGISTERS_WITH_FUNCTIONS if heavy else MOST_REGISTERS, max(2, 12 // sums))
        return self.layout.width(axis.size, most)

    def nonzero(self, ref: Ref, axis: Axis) -> tuple[str, str]:
        """List where along `axis` an entry is not 0."""
        found, count = self.memory(axis.size + SCAN, "int32"), self.fresh("count")
        self.line(f"{count} = 0")
        at_once = (
            ref.index[-1] == axis and self.layout.padded(axis.size) >= -(-axis.size // SCAN) * SCAN
        )
        with self.along(axis, SCAN if at_once else 1):
            index, entry = self.printer.index(axis), self.printer.real(ref)
            if at_once:
                self.line(f"{count} = note_nonzero({found}, {count}, {entry}, {index})")
            else:
                self.line(f"{found}[{count}] = {index}")
                self.line(f"{count} += any_lane({entry})")
        return found, count

    def nest(self, nest: Nest) -> None:
        printer = self.printer
        inside = Tally(symbol for statement in nest.statements for symbol in reads([statement]))
        passing = {
            buffer
            for buffer in (statement.target.buffer for statement in nest.statements)
            if buffer.scope is Scope.TEMPORARY and inside[buffer] == self.readers[buffer]
        }
        skips = nest.vector is not None
        with ExitStack() as loops:
            for axis in nest.axes[: len(nest.axes) - skips]:
                sparse = skips and [
                    ref
                    for statement in nest.statements
                    if not statement.over and (ref := sparse_factor(statement, axis, nest.vector))
                    if ref.index[-1] == axis and is_idle_without(nest, ref, passing)
                ]
                loops.enter_context(
                    self.along(axis, only=self.nonzero(sparse[0], axis) if sparse else None)
                )
            lists = {}
            for statement in nest.statements if skips else ():
                if len(statement.over) == 1 and (
                    ref := sparse_factor(statement, *statement.over, nest.vector)
                ):
                    lists[statement] = self.nonzero(ref, *statement.over)
                    if is_idle_without(nest, ref, passing):
                        loops.enter_context(self.indented(f"if {lists[statement][1]}:"))
            if nest.vector is not None:
                loops.enter_context(
                    self.along(nest.vector, self.width(nest.vector, nest.statements))
                )
            waiting = list(nest.statements)
            while waiting:
                alike = self.sharing_a_loop(waiting, lists)
                del waiting[: len(alike)]
                values = (
                    self.reductions(alike, lists.get(alike[0]))
                    if alike[0].over
                    else [self.lanes(alike[0].value)]
                )
                for statement, value in zip(alike, values, strict=True):
                    self.assign(statement, value, statement.target.buffer in passing)
        printer.held.clear()

    def sharing_a_loop(self, statements: list[Assign], lists: dict) -> list[Assign]:
        """The first statement, and the reductions after it that can run in its inner loop."""

        def loop_of(statement: Assign) -> tuple:
            inner = inner_vector(statement, self.layout)
            return statement.over, statement.span, inner, lists.get(statement)

        alike = statements[:1]
        for statement in statements[1:] if alike[0].over else ():
            if loop_of(statement) != loop_of(alike[0]) or statement.value.has(
                *(s.target.buffer for s in alike)
            ):
                break
            alike.append(statement)
        return alike

    def assign(self, statement: Assign, value: str, passing: bool) -> None:
        printer, target = self.printer, statement.target
        name = self.fresh("x")
        self.line(
            f"{name} = {f'load({printer.place(target)}) + ' if statement.adds else ''}{value}"
        )
        printer.held[target], printer.ages[target.buffer] = name, next(self.serial)
        if not passing:
            self.allocate(target.buffer)
            self.line(f"store({printer.place(target)}, {name})")

    def reductions(self, statements: list[Assign], only: tuple[str, str] | None) -> list[str]:
        printer, first = self.printer, statements[0]
        inner = None if printer.vector is not None else inner_vector(first, self.layout)
        width = (
            self.width(inner, statements)
            if inner is not None
            else max(printer.width, self.layout.members)
        )
        totals = [self.fresh("total") for _ in statements]
        for total in totals:
            self.line(f"{total} = fill(0.0, {width}, real)")

        def accumulate(valid: str = "") -> None:
            for total, statement in zip(totals, statements, strict=True):
                value = printer.real(statement.value)
                new = f"{total} + {value}" if statement.how == "sum" else f"peak({total}, {value})"
                self.line(f"{total} = {f'where({valid}, {new}, {total})' if valid else new}")

        with ExitStack() as loops:
            for axis in first.over:
                if first.span:
                    ends = (
                        printer.index(first.span.offsets.at(first.span.row + k)) for k in (0, 1)
                    )
                    name = printer.indices[axis] = self.fresh("entry")
                    loops.enter_context(self.indented(f"for {name} in range({', '.join(ends)}):"))
                elif axis != inner:
                    loops.enter_context(self.along(axis, only=only))
            if inner is None:
                accumulate()
                return totals
            whole, rest = divmod(inner.size, width)
            printer.vector, printer.width = inner, width
            if whole:
                name = printer.indices[inner] = self.fresh("i")
                with self.indented(f"for {name} in range(0, {whole * width}, {width}):"):
                    accumulate()
            if rest:  # the padding holds no units
                printer.indices[inner] = str(whole * width)
                accumulate(f"below(ramp({width}, real), {rest})")
            printer.vector, printer.width = None, 1
        return [
            f"{'sum' if s.how == 'sum' else 'peak'}_of_lanes({t})"
            for s, t in zip(statements, totals, strict=True)
        ]
