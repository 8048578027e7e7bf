"""Writing one nest of loops.

The nest's last axis goes in vectors if it can, and its other axes one index at a time. A sum has an
inner loop of its own. A vector may run over into the padding of its axis, so where the summed axis
fills the lanes, the last vector is masked.
"""

import math
from collections import Counter as Tally
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace

import sympy
from sympy import Expr

from clengine.backend import tuning
from clengine.backend.compiled.blas import matrix_product
from clengine.backend.compiled.layout import SCAN
from clengine.backend.compiled.nests import (
    Nest,
    inner_vector,
    is_idle_without,
    sparse_factor,
    sparse_parts,
    streams,
)
from clengine.backend.compiled.printer import Printer
from clengine.backend.compiled.techniques import Technique
from clengine.backend.compiled.tiles import Tile, tile_of
from clengine.backend.compiled.transposes import transpose_of
from clengine.formula.functions import AtMost, Below, FloorDivide, Remainder, Where
from clengine.plan.ir.listing import quoted
from clengine.plan.ir.statements import Assign, Ref, Scope, Span, reads
from clengine.system.symbols import Axis

Listed = tuple[str, str]
"""A list of indices, and its length. One without a name has all indices."""
ListedSummands = dict[Expr, Listed]
"""The parts of a summand, each with the indices at which it is not 0."""
NEUTRAL = {"sum": "-0.0", "max": "0.0", "signed_max": "(-inf)"}


class NestWriter:
    def __init__(self, printer: Printer, nest: Nest, readers: Tally[Expr], divided: bool) -> None:
        """`readers` counts the statements of the whole kernel that read each buffer."""
        self.printer, self.code, self.layout = printer, printer.code, printer.layout
        self.nest, self.divided = nest, divided
        self.places: dict[Span, str] = {}
        inside = Tally(symbol for statement in nest.all for symbol in reads([statement]))
        self.internal = {
            buffer
            for buffer in (statement.target.buffer for statement in nest.statements)
            if buffer.scope is Scope.TEMPORARY and inside[buffer] == readers[buffer]
        }
        """The temporaries that only this nest reads."""

    def write(self) -> None:
        nest = self.nest
        if nest.is_transpose:
            self._transpose(nest.statements[0])
            return
        if streams(nest.statements[0], self.layout):
            self._stream()
            return
        if tile := tile_of(nest, self.layout):
            self._in_tiles(tile)
            self.printer.end_nest()
            return
        sums = [self._start_reduction(reduction) for reduction in nest.fused_reductions]
        outer_axes = nest.axes if nest.vector is None else nest.axes[:-1]
        with ExitStack() as loops:
            for axis in outer_axes:
                loops.enter_context(self.along(axis, only=self._rows_that_change(axis)))
                self._follow_stored_order(axis)
            lists: dict[Assign, ListedSummands] = {}
            if nest.vector is not None:
                lists = self._list_nonzero_summands(loops)
                width = self._width(nest.vector, nest.statements)
                loops.enter_context(self.along(nest.vector, width))
            self._assign_all(lists)
            for reduction, place in zip(nest.fused_reductions, sums, strict=True):
                self._accumulate(reduction, place)
        for reduction, place in zip(nest.fused_reductions, sums, strict=True):
            with self._each(reduction.axes):
                self.printer.assign(reduction, f"{_fold(reduction)}_of_lanes(load({place()}))")
        self.printer.end_nest()

    def _transpose(self, statement: Assign) -> None:
        """Square by square. The last of a row overlaps the one before it."""
        printer, code, side = self.printer, self.code, self.layout.native
        found = transpose_of(statement, self.layout)
        assert found
        code.techniques.add(Technique.TRANSPOSED_BLOCKS)
        printer.indices |= dict.fromkeys(statement.axes, "0")
        into, out_of = [printer.offset(statement.target)], [printer.offset(statement.value)]
        with ExitStack() as loops:
            for run in (*found.others, found.along_source, found.along_target):
                counter, step = code.fresh("i"), 1 if run in found.others else side
                loops.enter_context(
                    code.indented(f"for {counter} in range(0, {run.size}, {step}):")
                )
                first = f"earlier({counter}, {run.size - step})" if run.size % step else counter
                into.append(f"{run.target_step} * {first}")
                out_of.append(f"{run.source_step} * {first}")
            target, source = (
                printer.pointer(ref.buffer) for ref in (statement.target, statement.value)
            )
            target += f", {' + '.join(into)}, {found.along_source.target_step}"
            source += f", {' + '.join(out_of)}, {found.along_target.source_step}"
            code.line(f"transpose({target}, {source}, {side})")

    def _in_tiles(self, tile: Tile) -> None:
        nest, code = self.nest, self.code
        assert nest.vector is not None
        code.techniques.add(Technique.TILES)
        total = next(statement for statement in nest.statements if statement.over)
        sparse = sparse_factor(total, total.over[0], nest.vector) if len(total.over) == 1 else None
        outer = [axis for axis in nest.axes[:-1] if axis != tile.axis]
        whole, rest = divmod(tile.axis.size, tile.length)
        shares_tiles = self.divided and tile.axis == nest.axes[0]
        with ExitStack() as loops:
            listed = None
            if sparse:
                while any(sparse.has(axis) for axis in outer):
                    loops.enter_context(self.along(outer.pop(0)))
                listed = self._nonzero(sparse, total.over[0])
            elif shares_tiles or not self.divided:
                # This part of the shared operand then stays in the cache.
                loops.enter_context(self.along(nest.vector, tile.width))
            for axis in outer:
                loops.enter_context(self.along(axis))
            if self.printer.vector is None:
                loops.enter_context(self.along(nest.vector, tile.width))
            first, passes = code.fresh("i"), f"range(0, {whole * tile.length}, {tile.length})"
            if shares_tiles:
                passes = own_range(str(whole * tile.length), tile.length)
            with code.indented(f"for {first} in {passes}:"):
                self._one_tile(tile.axis, [f"({first} + {k})" for k in range(tile.length)], listed)
            if rest:
                places = range(tile.axis.size - rest, tile.axis.size)
                if shares_tiles:
                    loops.enter_context(code.indented("if rank == 0:"))
                self._one_tile(tile.axis, list(map(str, places)), listed)

    def _one_tile(self, axis: Axis, indices: list[str], only: Listed | None) -> None:
        printer, code = self.printer, self.code
        for statement in self.nest.statements:
            totals = [code.fresh("total") for _ in indices] if statement.over else []
            for total in totals:
                code.line(f"{total} = fill(-0.0, {printer.width}, real)")
            with ExitStack() as loops:
                for summed in statement.over:
                    loops.enter_context(self.along(summed, only=only))
                for total, index in zip(totals, indices, strict=False):
                    printer.indices[axis] = index
                    for summand in sympy.Add.make_args(statement.value):
                        code.line(f"{total} = {total} + {printer.real(summand)}")
            for k, index in enumerate(indices):
                printer.indices[axis] = index
                printer.assign(statement, totals[k] if totals else printer.lanes(statement.value))

    def _list_nonzero_summands(self, loops: ExitStack) -> dict[Assign, ListedSummands]:
        """For each sum with sparse factors. Where empty lists leave nothing to do, it skips."""
        lists = {}
        for statement in self.nest.statements:
            if not (parts := sparse_parts(statement, self.nest.vector)):
                continue
            listed = {part: self._nonzero(ref, statement.over[0]) for part, ref in parts.items()}
            lists[statement] = listed
            if is_idle_without(self.nest, parts.values(), self.internal):
                counts = " + ".join(count for _, count in listed.values())
                loops.enter_context(self.code.indented(f"if {counts}:"))
        return lists

    def _assign_all(self, lists: dict[Assign, ListedSummands]) -> None:
        waiting = list(self.nest.statements)
        while waiting:
            if waiting[0].target.buffer.kind == "index":
                self.printer.assign_index(waiting.pop(0))
                continue
            if waiting[0] in lists:
                alike, values = waiting[:1], [self._sum_of_listed(waiting[0], lists[waiting[0]])]
            elif waiting[0].over:
                alike = self._sharing_a_loop(waiting, lists)
                values = self._reduce(alike)
            else:
                alike, values = waiting[:1], [self.printer.lanes(waiting[0].value)]
            del waiting[: len(alike)]
            for statement, value in zip(alike, values, strict=True):
                self.printer.assign(statement, value)

    def _sum_of_listed(self, statement: Assign, parts: ListedSummands) -> str:
        """A narrow vector has several totals, so that its additions need not wait."""
        printer, code, (axis,) = self.printer, self.code, statement.over
        registers = -(-printer.width // self.layout.native)
        totals = [code.fresh("total") for _ in range(max(1, tuning.LEAST_REGISTERS // registers))]
        for total in totals:
            code.line(f"{total} = fill(-0.0, {printer.width}, real)")
        for part, (found, count) in parts.items():
            if len(totals) > 1:
                whole = f"{count} - {count} % {len(totals)}"
                runs = [(f"0, {whole}", totals), (f"{whole}, {count}", totals[:1])]
            else:
                runs = [(f"0, {count}", totals)]
            for limits, into in runs:
                first = code.fresh("first")
                with code.indented(f"for {first} in range({limits}, {len(into)}):"):
                    for k, total in enumerate(into):
                        printer.indices[axis] = code.fresh("i")
                        index = f"{found}[{first} + {k}]" if found else f"{first} + {k}"
                        code.line(f"{printer.indices[axis]} = {index}")
                        code.line(f"{total} = {total} + {printer.real(part)}")
        return " + ".join(totals)

    def _stream(self) -> None:
        """Add a few rows at a time to the targets, which stay in the nearest cache."""
        printer, code, statements = self.printer, self.code, self.nest.statements
        (column,), (row,) = self.nest.axes, statements[0].over
        code.techniques.add(Technique.STREAMED_ROWS)
        width = self.layout.width(column.size, tuning.REGISTERS_OF_A_ROW)
        sparse = {sparse_factor(statement, row, column) for statement in statements}
        found, count = "", str(row.size)
        if len(sparse) == 1 and (ref := sparse.pop()):
            found, count = self._nonzero(ref, row)
        with self.along(column, width):
            for statement in statements:
                code.line(f"store({printer.place(statement.target)}, 0.0)")
        whole = f"{count} - {count} % {tuning.ROWS_AT_ONCE}"
        for limits, together in ((f"0, {whole}", tuning.ROWS_AT_ONCE), (f"{whole}, {count}", 1)):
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
        is_one_pass = axis.size <= width and not divided
        name = printer.indices[axis] = "0" if is_one_pass else code.fresh("i")
        with ExitStack() as stack:
            if only:
                stack.enter_context(code.indented(f"for {name}_at in range({only[1]}):"))
                code.line(f"{name} = {only[0]}[{name}_at]")
            elif divided:
                stack.enter_context(
                    code.indented(f"for {name} in {own_range(str(axis.size), width)}:")
                )
            elif not is_one_pass:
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
        """Of the vectors along an axis: as wide as leaves the statements' values in registers."""
        most = tuning.MOST_REGISTERS
        has_functions = any(statement.value.has(sympy.Function) for statement in statements)
        if has_functions or self.nest.fused_reductions:
            most = tuning.REGISTERS_WITH_FUNCTIONS
        if sums := [statement for statement in statements if statement.over]:
            for_each = tuning.REGISTERS_FOR_SUMS // len(sums)
            most = min(most, max(tuning.LEAST_REGISTERS_OF_A_SUM, for_each))
        return self.layout.width(axis.size, most)

    def _rows_that_change(self, axis: Axis) -> Listed | None:
        """The indices along an outer axis at which a sparse factor is not 0, if no others count."""
        if self.nest.vector is None or self.divided:
            return None
        for statement in self.nest.statements:
            if statement.over:
                continue
            ref = sparse_factor(statement, axis, self.nest.vector)
            if ref and ref.index[-1] == axis and is_idle_without(self.nest, [ref], self.internal):
                return self._nonzero(ref, axis)
        return None

    def _follow_stored_order(self, axis: Axis) -> None:
        """Walk the rows of an edge list in the order in which it stores them.

        The counter of the loop just opened becomes the place in that order, and `axis` its row.
        """
        printer = self.printer
        span = next((s.span for s in self.nest.statements if s.span and s.span.row == axis), None)
        if span is None:
            return
        row = self.code.fresh("unit")
        self.code.line(f"{row} = {printer.index(span.rows.at(axis))}")
        self.places[span] = printer.indices[axis]
        printer.indices[axis] = row

    def _nonzero(self, ref: Ref, axis: Axis) -> Listed:
        """List the indices along `axis` at which `ref` is not 0."""
        code = self.code
        code.techniques.add(Technique.SKIPPED_ZEROS)
        listed = f"the list of the nonzero entries of {quoted(ref.buffer.name)}"
        found, count = code.memory(listed, axis.size + SCAN, "int32"), code.fresh("count")
        code.line(f"{count} = 0")
        at_once = ref.index[-1] == axis and self.layout.padded(axis.size) % SCAN == 0
        with self.along(axis, SCAN if at_once else 1):
            index, entry = self.printer.index(axis), self.printer.real(ref)
            if at_once and axis.size % SCAN:
                is_inside = f"below({self.printer.real(axis)}, {axis.size})"
                entry = f"where({is_inside}, {entry}, 0.0)"
            if at_once:
                code.line(f"{count} = note_nonzero({found}, {count}, {entry}, {index})")
            else:
                code.line(f"{found}[{count}] = {index}")
                code.line(f"{count} = {count} + any_lane({entry})")
        return found, count

    def _sharing_a_loop(self, statements: list[Assign], lists: dict) -> list[Assign]:
        """The first of these reductions, and those after it that can run in its inner loop."""

        def loop_of(statement: Assign) -> tuple:
            inner = inner_vector(statement, self.layout)
            return statement.over, statement.span, inner, statement in lists

        alike = statements[:1]
        for statement in statements[1:]:
            reads_earlier_sum = statement.value.has(*(s.target.buffer for s in alike))
            if reads_earlier_sum or loop_of(statement) != loop_of(alike[0]):
                break
            alike.append(statement)
        return alike

    def _reduce(self, statements: list[Assign]) -> list[str]:
        """Write the inner loop that some reductions share. Returns the value of each."""
        printer, code, first = self.printer, self.code, statements[0]
        inner = inner_vector(first, self.layout) if printer.vector is None else None
        if inner is None:
            width = max(printer.width, self.layout.members)
        else:
            width = self._width(inner, statements)
        limits: list[Expr] = []
        if len(statements) == 1 and self._waits_on_itself(first):
            return [self._sum_of_listed(first, {first.value: ("", str(first.over[0].size))})]
        if inner is None and len(statements) == 1:
            limits, rest = _limits_of(first, printer.vector)
            statements = [replace(first, value=rest)]
        totals = [code.fresh("total") for _ in statements]
        for total, statement in zip(totals, statements, strict=True):
            code.line(f"{total} = fill({NEUTRAL[statement.how]}, {width}, real)")

        def accumulate(valid: str = "") -> None:
            with printer.naming_sums([statement.value for statement in statements]):
                values = [printer.real(statement.value) for statement in statements]
            for total, statement, value in zip(totals, statements, values, strict=True):
                if valid:
                    value = f"where({valid}, {value}, {NEUTRAL[statement.how]})"
                if statement.how == "sum":
                    code.line(f"{total} = {total} + {value}")
                else:
                    code.line(f"{total} = {_fold(statement)}({total}, {value})")

        with ExitStack() as loops:
            for axis in first.over:
                if first.span:
                    loops.enter_context(self._along_row(first.span, axis))
                elif axis != inner:
                    loops.enter_context(self.along(axis))
            if inner is None:
                for limit in limits:
                    low, high = map(printer.index, limit.args)
                    gap = " + 1" if isinstance(limit, Below) else ""
                    loops.enter_context(code.indented(f"if {low}{gap} <= {high}:"))
                accumulate()
                return totals
            self._in_masked_vectors(inner, width, accumulate)
        return [
            f"{_fold(s)}_of_lanes({total})" for s, total in zip(statements, totals, strict=True)
        ]

    def _waits_on_itself(self, total: Assign) -> bool:
        """Whether it is a long matrix product into a vector that fills few registers."""
        return (
            self.printer.vector is not None
            and 2 * self.printer.width <= tuning.LEAST_REGISTERS * self.layout.native
            and matrix_product(total) is not None
            and total.over[0].size >= tuning.SHORTEST_SPLIT_SUM
        )

    def _along_row(self, span: Span, axis: Axis) -> AbstractContextManager[None]:
        """A loop over the entries in one row of an edge list."""
        printer = self.printer
        place = self.places.get(span) or printer.index(span.places.at(span.row))
        offsets = printer.pointer(span.offsets)
        name = printer.indices[axis] = self.code.fresh("entry")
        entries = f"short_range({offsets}[{place}], {offsets}[{place} + 1])"
        return self.code.indented(f"for {name} in {entries}:")

    def _in_masked_vectors(self, axis: Axis, width: int, accumulate: Callable[[str], None]) -> None:
        """Walk a summed axis. `accumulate` is given the lanes that count, unless all do."""
        printer = self.printer
        whole, rest = divmod(axis.size, width)
        printer.vector, printer.width = axis, width
        if whole == 1:
            printer.indices[axis] = "0"
            accumulate("")
        elif whole > 1:
            name = printer.indices[axis] = self.code.fresh("i")
            with self.code.indented(f"for {name} in range(0, {whole * width}, {width}):"):
                accumulate("")
        if rest:
            printer.indices[axis] = str(whole * width)
            accumulate(f"below(ramp({width}, real), {rest})")
        printer.vector, printer.width = None, 1

    def _start_reduction(self, reduction: Assign) -> Callable[[], str]:
        """Clear a register of partial results for each entry. Returns where the present one is."""
        native = self.layout.native
        self.code.techniques.add(Technique.FUSED_REDUCTIONS)
        entries = native * math.prod(axis.size for axis in reduction.axes)
        name = quoted(reduction.target.buffer.name)
        memory = self.code.memory(f"the partial results of {name}", entries)

        def place() -> str:
            row = self.printer.index(reduction.axes[0]) if reduction.axes else 0
            return f"{memory}, {native} * {row}, {native}"

        with self._each(reduction.axes):
            self.code.line(f"store({place()}, 0.0)")
        return place

    def _accumulate(self, reduction: Assign, place: Callable[[], str]) -> None:
        """Fold the vector at hand into the partial results of a fused reduction."""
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


def _limits_of(statement: Assign, vector: Axis | None) -> tuple[list[Expr], Expr]:
    """The comparisons of indices without which a summand is 0, and the summand where they hold.

    At the border of an image most summands are such, and a branch spares their loads.
    """
    value = statement.value
    if statement.how != "sum" or not isinstance(value, Where) or value.args[2] != 0:
        return [], value
    limits = sympy.Mul.make_args(value.args[0])
    are_of_indices = all(
        isinstance(limit, Below | AtMost) and all(map(_is_whole, limit.args)) for limit in limits
    )
    if not are_of_indices or (vector and value.args[0].has(vector)):
        return [], value
    return list(limits), value.args[1]


def _is_whole(value: Expr) -> bool:
    if isinstance(value, sympy.Add | sympy.Mul | Remainder | FloorDivide):
        return all(map(_is_whole, value.args))
    return isinstance(value, sympy.Integer | Axis)


def _fold(statement: Assign) -> str:
    return {"sum": "sum", "max": "peak", "signed_max": "max"}[statement.how]


def own_range(size: str, step: int = 1) -> str:
    """The part of `range(0, size, step)` that falls to the thread `rank` of `team`."""
    count = size if step == 1 else str(-(-int(size) // step))
    first, last = (f"{count} * {rank} // team * {step}" for rank in ("rank", "(rank + 1)"))
    return f"range({first}, {last}, {step})"
