"""Writing one nest of loops."""

from collections import Counter as Tally
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import sympy
from sympy import Expr

from clengine.backend.compiled.layout import MOST_REGISTERS, SCAN
from clengine.backend.compiled.nests import (
    Nest,
    inner_vector,
    is_idle_without,
    sparse_factor,
    streams,
)
from clengine.backend.compiled.printer import Printer
from clengine.plan.ir import Assign, Ref, Scope, Span, reads
from clengine.system.symbols import Axis

# A polynomial keeps several values alive for each register of its argument.
REGISTERS_WITH_FUNCTIONS = 4
ROWS_AT_ONCE = 4
Listed = tuple[str, str]
"""A list of indices, and its length."""


class NestWriter:
    def __init__(self, printer: Printer, nest: Nest, readers: Tally[Expr], divided: bool) -> None:
        self.printer, self.code, self.layout = printer, printer.code, printer.layout
        self.nest, self.divided = nest, divided
        self.places: dict[Span, str] = {}
        inside = Tally(symbol for statement in nest.all for symbol in reads([statement]))
        self.passing = {
            buffer
            for buffer in (statement.target.buffer for statement in nest.statements)
            if buffer.scope is Scope.TEMPORARY and inside[buffer] == readers[buffer]
        }

    def write(self) -> None:
        nest = self.nest
        vector = nest.vector
        if streams(nest.statements[0], self.layout):
            self._stream()
            return
        sums = [self._start_reduction(reduction) for reduction in nest.fused_reductions]
        with ExitStack() as loops:
            for axis in nest.axes[: len(nest.axes) - (vector is not None)]:
                loops.enter_context(self.along(axis, only=self._rows_that_change(axis)))
                self._follow_stored_order(axis)
            lists = {}
            for statement in nest.statements if vector is not None else ():
                if len(statement.over) == 1 and (
                    ref := sparse_factor(statement, statement.over[0], vector)
                ):
                    lists[statement] = self._nonzero(ref, statement.over[0])
                    if is_idle_without(nest, ref, self.passing):
                        loops.enter_context(self.code.indented(f"if {lists[statement][1]}:"))
            if vector is not None:
                loops.enter_context(self.along(vector, self._width(vector, nest.statements)))
            waiting = list(nest.statements)
            while waiting:
                alike = self._sharing_a_loop(waiting, lists)
                del waiting[: len(alike)]
                first = alike[0]
                values = (
                    self._reduce(alike, lists.get(first))
                    if first.over
                    else [self.printer.lanes(first.value)]
                )
                for statement, value in zip(alike, values, strict=True):
                    self.printer.assign(statement, value)
            for reduction, place in zip(nest.fused_reductions, sums, strict=True):
                self._accumulate(reduction, place)
        for reduction, place in zip(nest.fused_reductions, sums, strict=True):
            with self._each(reduction.axes):
                self.printer.assign(reduction, f"{_fold(reduction)}_of_lanes(load({place()}))")
        self.printer.end_nest()

    def _stream(self) -> None:
        """Add a few rows at a time to the targets, which stay in the nearest cache."""
        printer, code, statements = self.printer, self.code, self.nest.statements
        (column,), (row,) = self.nest.axes, statements[0].over
        width = self.layout.width(column.size, 2)
        sparse = {sparse_factor(statement, row, column) for statement in statements}
        found, count = (
            self._nonzero(ref, row)
            if len(sparse) == 1 and (ref := sparse.pop())
            else ("", str(row.size))
        )
        with self.along(column, width):
            for statement in statements:
                code.line(f"store({printer.place(statement.target)}, 0.0)")
        whole = f"{count} - {count} % {ROWS_AT_ONCE}"
        for limits, together in ((f"0, {whole}", ROWS_AT_ONCE), (f"{whole}, {count}", 1)):
            first, rows = code.fresh("first"), [code.fresh("row") for _ in range(together)]
            with code.indented(f"for {first} in range({limits}, {together}):"):
                for k, name in enumerate(rows):
                    code.line(
                        f"{name} = {found}[{first} + {k}]" if found else f"{name} = {first} + {k}"
                    )
                with self.along(column, width):
                    for statement in statements:
                        summands = [f"load({printer.place(statement.target)})"]
                        for name in rows:
                            printer.indices[row] = name
                            summands.append(printer.real(statement.value))
                        code.line(
                            f"store({printer.place(statement.target)}, {' + '.join(summands)})"
                        )

    @contextmanager
    def along(self, axis: Axis, width: int = 1, only: Listed | None = None) -> Iterator[None]:
        """A loop over an axis in vectors of `width`, or over a list of its indices."""
        printer, code = self.printer, self.code
        before = printer.vector, printer.width
        divided = self.divided and axis == self.nest.axes[0]
        name = printer.indices[axis] = (
            "0" if axis.size <= width and not divided else code.fresh("i")
        )
        with ExitStack() as stack:
            if only:
                stack.enter_context(code.indented(f"for {name}_at in range({only[1]}):"))
                code.line(f"{name} = {only[0]}[{name}_at]")
            elif divided:
                stack.enter_context(
                    code.indented(f"for {name} in {own_share(str(axis.size), width)}:")
                )
            elif name != "0":
                limits = f"0, {axis.size}, {width}" if width > 1 else axis.size
                stack.enter_context(code.indented(f"for {name} in range({limits}):"))
            if width > 1:
                printer.vector, printer.width = axis, width
            yield
        printer.vector, printer.width = before

    @contextmanager
    def _each(self, axes: tuple[Axis, ...]) -> Iterator[None]:
        with ExitStack() as loops:
            for axis in axes:
                loops.enter_context(self.along(axis))
            yield

    def _width(self, axis: Axis, statements: list[Assign]) -> int:
        heavy = any(statement.value.has(sympy.Function) for statement in statements)
        most = REGISTERS_WITH_FUNCTIONS if heavy or self.nest.fused_reductions else MOST_REGISTERS
        sums = max(1, sum(bool(statement.over) for statement in statements))
        return self.layout.width(axis.size, min(most, max(2, 12 // sums)))

    def _rows_that_change(self, axis: Axis) -> Listed | None:
        if self.nest.vector is None or self.divided:
            return None
        for statement in self.nest.statements:
            ref = None if statement.over else sparse_factor(statement, axis, self.nest.vector)
            if ref and ref.index[-1] == axis and is_idle_without(self.nest, ref, self.passing):
                return self._nonzero(ref, axis)
        return None

    def _follow_stored_order(self, axis: Axis) -> None:
        """Let the loop just opened count the places of an edge list's rows, not the rows."""
        printer = self.printer
        for span in [s.span for s in self.nest.statements if s.span and s.span.row == axis][:1]:
            row = self.code.fresh("unit")
            self.code.line(f"{row} = {printer.index(span.rows.at(axis))}")
            self.places[span] = printer.indices[axis]
            printer.indices[axis] = row

    def _nonzero(self, ref: Ref, axis: Axis) -> Listed:
        code = self.code
        found, count = code.memory(axis.size + SCAN, "int32"), code.fresh("count")
        code.line(f"{count} = 0")
        at_once = ref.index[-1] == axis and self.layout.padded(axis.size) % SCAN == 0
        with self.along(axis, SCAN if at_once else 1):
            index, entry = self.printer.index(axis), self.printer.real(ref)
            if at_once:
                code.line(f"{count} = note_nonzero({found}, {count}, {entry}, {index})")
            else:
                code.line(f"{found}[{count}] = {index}")
                code.line(f"{count} = {count} + any_lane({entry})")
        return found, count

    def _sharing_a_loop(self, statements: list[Assign], lists: dict) -> list[Assign]:
        """The first statement, and the reductions after it that can run in its inner loop."""

        def loop_of(statement: Assign) -> tuple:
            return (
                statement.over,
                statement.span,
                inner_vector(statement, self.layout),
                lists.get(statement),
            )

        alike = statements[:1]
        for statement in statements[1:] if alike[0].over else ():
            if loop_of(statement) != loop_of(alike[0]) or statement.value.has(
                *(s.target.buffer for s in alike)
            ):
                break
            alike.append(statement)
        return alike

    def _reduce(self, statements: list[Assign], only: Listed | None) -> list[str]:
        printer, code, first = self.printer, self.code, statements[0]
        inner = inner_vector(first, self.layout) if printer.vector is None else None
        width = (
            max(printer.width, self.layout.members)
            if inner is None
            else self._width(inner, statements)
        )
        totals = [code.fresh("total") for _ in statements]
        for total, statement in zip(totals, statements, strict=True):
            code.line(
                f"{total} = fill({'-0.0' if statement.how == 'sum' else '0.0'}, {width}, real)"
            )

        def accumulate(valid: str = "") -> None:
            for total, statement in zip(totals, statements, strict=True):
                value = printer.real(statement.value)
                value = f"where({valid}, {value}, 0.0)" if valid else value
                code.line(
                    f"{total} = {total} + {value}"
                    if statement.how == "sum"
                    else f"{total} = peak({total}, {value})"
                )

        with ExitStack() as loops:
            for axis in first.over:
                if first.span:
                    span = first.span
                    place = self.places.get(span) or printer.index(span.places.at(span.row))
                    offsets = printer.pointer(span.offsets)
                    name = printer.indices[axis] = code.fresh("entry")
                    entries = f"range({offsets}[{place}], {offsets}[{place} + 1])"
                    loops.enter_context(code.indented(f"for {name} in {entries}:"))
                elif axis != inner:
                    loops.enter_context(self.along(axis, only=only))
            if inner is None:
                accumulate()
                return totals
            whole, rest = divmod(inner.size, width)
            printer.vector, printer.width = inner, width
            if whole:
                name = printer.indices[inner] = code.fresh("i") if whole > 1 else "0"
                with (
                    code.indented(f"for {name} in range(0, {whole * width}, {width}):")
                    if whole > 1
                    else ExitStack()
                ):
                    accumulate()
            if rest:  # the padding holds no units
                printer.indices[inner] = str(whole * width)
                accumulate(f"below(ramp({width}, real), {rest})")
            printer.vector, printer.width = None, 1
        return [
            f"{_fold(s)}_of_lanes({total})" for s, total in zip(statements, totals, strict=True)
        ]

    def _start_reduction(self, reduction: Assign) -> Callable[[], str]:
        """Clear a register of partial results for each entry. Returns where the present one is."""
        native = self.layout.native
        memory = self.code.memory(native * sympy.prod(axis.size for axis in reduction.axes))

        def place() -> str:
            row = self.printer.index(reduction.axes[0]) if reduction.axes else 0
            return f"{memory}, {native} * {row}, {native}"

        with self._each(reduction.axes):
            self.code.line(f"store({place()}, 0.0)")
        return place

    def _accumulate(self, reduction: Assign, place: Callable[[], str]) -> None:
        printer, code, (axis,) = self.printer, self.code, reduction.over

        def accumulate(valid: str = "") -> None:
            with self._each(reduction.axes):
                value = printer.real(reduction.value)
                value = (
                    f"where({valid}, {value}, 0.0)"
                    if valid
                    else f"fill({value}, {printer.width}, real)"
                )
                code.line(f"store({place()}, {_fold(reduction)}_into(load({place()}), {value}))")

        if axis.size % printer.width == 0:
            accumulate()
            return
        with code.indented(f"if {printer.index(axis)} + {printer.width} <= {axis.size}:"):
            accumulate()
        with code.indented("else:"):
            accumulate(f"below(ramp({printer.width}, real), {axis.size % printer.width})")


def _fold(statement: Assign) -> str:
    return "sum" if statement.how == "sum" else "peak"


def own_share(size: str, step: int = 1) -> str:
    """The part of `range(0, size, step)` that falls to the thread `rank` of `team`."""
    count = size if step == 1 else str(-(-int(size) // step))
    first, last = (f"{count} * {rank} // team * {step}" for rank in ("rank", "(rank + 1)"))
    return f"range({first}, {last}, {step})"
