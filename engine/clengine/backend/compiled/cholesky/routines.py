"""`A x = b` for two sides `b` at once, or two for each of many patterns, by `A = L D L'`.

`L` has 1 on its diagonal. This is written in the language of kernels, and is never run as Python.
`tables.py` explains `plan`.

The memory keeps the last matrix and its factors. If only the diagonal of the last panel has changed
since, only that panel is factored anew. Its diagonal is always added after all updates, so no digit
depends on what was kept. An infinite diagonal entry holds its unit at 0.

Where the factors would fill in, conjugate gradients serve, with the diagonal as preconditioner.
"""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING

from clengine.backend.compiled.cholesky.tables import STRIP, TILE, Head, Panel, PanelTile
from clengine.backend.compiled.layout import ALIGNMENT

if TYPE_CHECKING:
    from clengine.backend.compiled.language import (
        Indices,
        Reals,
        address,
        any_lane,
        below,
        earlier,
        epsilon,
        fill,
        int64,
        lanes,
        load,
        load_apart,
        nan,
        offset,
        peak,
        pointer,
        ramp,
        real,
        store,
        store_apart,
        sum_of_lanes,
        unequal,
        where,
    )

INDICES_ARE_FIXED = True
MOST_ITERATIONS = 5000
RESIDUAL_IN_ROUNDINGS = 32.0
"""Iterating ends when the residual has fallen to so many roundings of the side."""
HARMLESS_SPREAD = 100.0
"""That measure weighs the error of a unit by its diagonal entry, so stiff units hide the errors of
soft ones. Where those entries differ by more than this factor, iterating goes further."""


class Note(IntEnum):
    """The numbers in the first cache line of the memory. Its areas follow that."""

    PLAN = 0
    """The address of the plan that the factors belong to."""
    HAS_CHANGED = 1
    IS_EXHAUSTED = 2
    """Whether iterating has come to no end."""


def keep(memory: int, first: int, source: Reals, rows: int, columns: int, stride: int) -> None:
    """Take over some couplings, from the place `first` on, and note whether any is new."""
    notes = pointer(memory, int64)
    whole = columns - columns % lanes
    for row in range(rows):
        given = offset(source, row * stride)
        kept = offset(pointer(memory + ALIGNMENT, real), first + row * columns)
        for i in range(0, whole, lanes):
            if any_lane(unequal(load(given, i, lanes), load(kept, i, lanes))):
                store(kept, i, lanes, load(given, i, lanes))
                notes[Note.HAS_CHANGED] = 1
        for i in range(whole, columns):
            if any_lane(unequal(load(given, i, 1), load(kept, i, 1))):
                store(kept, i, 1, load(given, i, 1))
                notes[Note.HAS_CHANGED] = 1


def solve(memory: int, plan: Indices, diagonal: Reals, sides: Reals, stride: int) -> None:
    """Replace `sides` by the solutions. `A` is `diagonal` plus the couplings given to `keep`.

    Unless `A` is positive definite, some entries of the solutions are NaN.
    """
    _prepare(memory, plan, diagonal)
    _solve_two(memory, plan, sides, stride, 1)


def solve_many(
    memory: int, plan: Indices, diagonal: Reals, sides: Reals, stride: int, step: int, patterns: int
) -> None:
    """As `solve`, where each entry of `sides` is a row of `step` numbers, one for each pattern."""
    _prepare(memory, plan, diagonal)
    if plan[Head.ITERATES]:
        _solve_in_turn(memory, plan, sides, stride, step, patterns)
    else:
        _solve_in_strips(memory, plan, sides, stride, step, (patterns + lanes - 1) // lanes)


def _prepare(memory: int, plan: Indices, diagonal: Reals) -> None:
    notes, areas = pointer(memory, int64), pointer(memory + ALIGNMENT, real)
    size, units = plan[Head.SIZE], offset(plan, plan[Head.UNITS])
    kept = offset(areas, plan[Head.DIAGONAL])
    is_last_new = 0
    for column in range(plan[Head.INNER], size):
        entry = load(diagonal, units[column], 1)
        if any_lane(unequal(entry, load(kept, units[column], 1))):
            is_last_new = 1
        store(kept, units[column], 1, entry)
    keep(memory, plan[Head.DIAGONAL], diagonal, 1, size, 0)
    is_new = notes[Note.HAS_CHANGED] or notes[Note.PLAN] != address(plan)
    notes[Note.PLAN] = address(plan)
    notes[Note.HAS_CHANGED] = 0
    if plan[Head.ITERATES]:
        if is_new:
            _sort_by_row(plan, areas)
    else:
        if is_new:
            _assemble(plan, areas)
            _factor_thin_columns(plan, areas)
            _factor_panels(plan, areas)
        if is_new or is_last_new:
            _factor_last_panel(plan, areas)


def _solve_two(memory: int, plan: Indices, sides: Reals, stride: int, step: int) -> None:
    areas, units = pointer(memory + ALIGNMENT, real), offset(plan, plan[Head.UNITS])
    x = offset(areas, plan[Head.VECTORS])
    for column in range(plan[Head.SIZE]):
        store(x, 2 * column, 2, load_apart(sides, step * units[column], 2, stride))
    if plan[Head.ITERATES]:
        _iterate(plan, areas, memory)
    else:
        _substitute(plan, areas)
    for column in range(plan[Head.SIZE]):
        store_apart(sides, step * units[column], 2, load(x, 2 * column, 2), stride)


def _solve_in_turn(
    memory: int, plan: Indices, sides: Reals, stride: int, step: int, patterns: int
) -> None:
    """Repeats of the last pattern, which only fill the lanes, get its solution."""
    last = 0
    for row in range(0, plan[Head.SIZE] * step, step):
        for pattern in range(last + 1, patterns):
            own = load_apart(sides, row + pattern, 2, stride)
            if any_lane(unequal(own, load_apart(sides, row + pattern - 1, 2, stride))):
                last = pattern
    for pattern in range(last + 1):
        _solve_two(memory, plan, offset(sides, pattern), stride, step)
    for row in range(0, plan[Head.SIZE] * step, step):
        for pattern in range(last + 1, patterns):
            store_apart(sides, row + pattern, 2, load_apart(sides, row + last, 2, stride), stride)


def _solve_in_strips(
    memory: int, plan: Indices, sides: Reals, stride: int, step: int, registers: int
) -> None:
    """The patterns fill so many `registers`. If the second side is 0 for all, it stays so."""
    areas, units = pointer(memory + ALIGNMENT, real), offset(plan, plan[Head.UNITS])
    x, size = offset(areas, plan[Head.STRIP]), plan[Head.SIZE]
    total = registers
    for i in range(stride, stride + size * step, lanes):
        if any_lane(load(sides, i, lanes)):
            total = 2 * registers
            break
    for first in range(0, total, STRIP):
        for k in range(STRIP):
            # A strip is filled with repeats.
            own = earlier(first + k, total - 1)
            given = offset(sides, own // registers * stride + own % registers * lanes)
            for column in range(size):
                entries = load(given, step * units[column], lanes)
                store(x, (STRIP * column + k) * lanes, lanes, entries)
        _forward_strip(plan, areas)
        _backward_strip(plan, areas)
        for own in range(first, earlier(first + STRIP, total)):
            given = offset(sides, own // registers * stride + own % registers * lanes)
            for column in range(size):
                entries = load(x, (STRIP * column + own - first) * lanes, lanes)
                store(given, step * units[column], lanes, entries)


def _panel(plan: Indices, number: int) -> Indices:
    return offset(plan, plan[Head.PANEL] + Panel.NEXT * number)


def _assemble(plan: Indices, areas: Reals) -> None:
    factor, diagonal = offset(areas, plan[Head.FACTOR]), offset(areas, plan[Head.DIAGONAL])
    units, pivots = offset(plan, plan[Head.UNITS]), offset(plan, plan[Head.PIVOTS])
    sources, targets = offset(plan, plan[Head.SOURCES]), offset(plan, plan[Head.TARGETS])
    for i in range(0, plan[Head.INVERSES] - plan[Head.FACTOR], lanes):
        store(factor, i, lanes, 0.0)
    for column in range(plan[Head.INNER]):
        store(factor, pivots[column], 1, load(diagonal, units[column], 1))
    for k in range(plan[Head.LISTED]):
        store(factor, targets[k], 1, load(factor, targets[k], 1) + load(areas, sources[k], 1))


def _factor_thin_columns(plan: Indices, areas: Reals) -> None:
    factor, inverses = offset(areas, plan[Head.FACTOR]), offset(areas, plan[Head.INVERSES])
    starts, targets = offset(plan, plan[Head.STARTS]), offset(plan, plan[Head.THIN_TARGETS])
    for column in range(plan[Head.THIN]):
        pivot, end = load(factor, starts[column], 1), starts[column + 1]
        inverse = where(below(0.0, pivot), 1.0 / pivot, nan)
        store(inverses, column, 1, inverse)
        for entry in range(starts[column] + 1, end):
            scaled = load(factor, entry, 1) * inverse
            for other in range(entry, end):
                place = targets[other - entry]
                store(factor, place, 1, load(factor, place, 1) - scaled * load(factor, other, 1))
            targets = offset(targets, end - entry)
            store(factor, entry, 1, scaled)


def _factor_panels(plan: Indices, areas: Reals) -> None:
    for number in range(plan[Head.PANELS]):
        panel = _panel(plan, number)
        _factor_panel(plan, areas, panel)
        for tile in range(panel[Panel.TILES], panel[Panel.END_OF_TILES]):
            _update(plan, areas, panel, offset(plan, plan[Head.TILES] + PanelTile.NEXT * tile))
    last = _panel(plan, plan[Head.PANELS])
    block = offset(areas, plan[Head.FACTOR] + last[Panel.BASE])
    for i in range(0, last[Panel.WIDTH] * last[Panel.STRIDE], lanes):
        store(areas, plan[Head.LAST_PANEL] + i, lanes, load(block, i, lanes))


def _factor_last_panel(plan: Indices, areas: Reals) -> None:
    last, factor = _panel(plan, plan[Head.PANELS]), offset(areas, plan[Head.FACTOR])
    units, pivots = offset(plan, plan[Head.UNITS]), offset(plan, plan[Head.PIVOTS])
    for i in range(0, last[Panel.WIDTH] * last[Panel.STRIDE], lanes):
        store(factor, last[Panel.BASE] + i, lanes, load(areas, plan[Head.LAST_PANEL] + i, lanes))
    for column in range(plan[Head.INNER], plan[Head.SIZE]):
        entry = load(areas, plan[Head.DIAGONAL] + units[column], 1)
        store(factor, pivots[column], 1, load(factor, pivots[column], 1) + entry)
    _factor_panel(plan, areas, last)


def _factor_panel(plan: Indices, areas: Reals, panel: Indices) -> None:
    """The panel becomes `L`, with zeros on and above the diagonal. `unscaled` gets `L D`."""
    block = offset(areas, plan[Head.FACTOR] + panel[Panel.BASE])
    inverses = offset(areas, plan[Head.INVERSES] + panel[Panel.FIRST])
    unscaled, stride = offset(areas, plan[Head.UNSCALED]), panel[Panel.STRIDE]
    for j in range(panel[Panel.WIDTH]):
        top = j - j % lanes
        for i in range(top, stride, 2 * lanes):
            left = load(block, j * stride + i, 2 * lanes)
            for k in range(0, j * stride, stride):
                left = left - load(block, k + i, 2 * lanes) * load(unscaled, k + j, 1)
            store(unscaled, j * stride + i, 2 * lanes, left)
        pivot = load(unscaled, j * stride + j, 1)
        inverse = where(below(0.0, pivot), 1.0 / pivot, nan)
        store(inverses, j, 1, inverse)
        is_below = below(j - top, ramp(lanes, real))
        scaled = load(unscaled, j * stride + top, lanes) * inverse
        store(block, j * stride + top, lanes, where(is_below, scaled, 0.0))
        for i in range(j * stride + top + lanes, (j + 1) * stride, lanes):
            store(block, i, lanes, load(unscaled, i, lanes) * inverse)


def _update(plan: Indices, areas: Reals, panel: Indices, tile: Indices) -> None:
    """Subtract `L D L'` from the columns of a tile. Above a diagonal, that does no harm."""
    factor, unscaled = offset(areas, plan[Head.FACTOR]), offset(areas, plan[Head.UNSCALED])
    block, spare = offset(factor, panel[Panel.BASE]), offset(areas, plan[Head.SPARE])
    places = offset(plan, plan[Head.PLACES] + tile[PanelTile.PLACES])
    row, height, stride = tile[PanelTile.ROW], panel[Panel.HEIGHT], panel[Panel.STRIDE]
    for first in range(row, height, 2 * lanes):
        zero = fill(0.0, 2 * lanes, real)
        a, b, c, d = zero, zero, zero, zero
        for k in range(0, panel[Panel.WIDTH] * stride, stride):
            entries = load(block, k + first, 2 * lanes)
            a = a + entries * load(unscaled, k + row, 1)
            b = b + entries * load(unscaled, k + row + 1, 1)
            c = c + entries * load(unscaled, k + row + 2, 1)
            d = d + entries * load(unscaled, k + row + 3, 1)
        store(spare, 0, 2 * lanes, a)
        store(spare, 2 * lanes, 2 * lanes, b)
        store(spare, 4 * lanes, 2 * lanes, c)
        store(spare, 6 * lanes, 2 * lanes, d)
        for i in range(first, earlier(first + 2 * lanes, height), lanes):
            count = earlier(lanes, height - i)
            _subtract(factor, tile, offset(places, i), offset(spare, i - first), count)


def _subtract(factor: Reals, tile: Indices, places: Indices, amounts: Reals, count: int) -> None:
    """From up to one vector's worth of rows, in each column of a tile."""
    if places[count - 1] - places[0] == count - 1:
        is_wanted = below(ramp(lanes, real), count)
        for column in range(TILE):
            place = tile[PanelTile.COLUMNS + column] + places[0]
            amount = where(is_wanted, load(amounts, 2 * lanes * column, lanes), 0.0)
            store(factor, place, lanes, load(factor, place, lanes) - amount)
    else:
        for i in range(count):
            for column in range(TILE):
                place = tile[PanelTile.COLUMNS + column] + places[i]
                single = load(amounts, 2 * lanes * column + i, 1)
                store(factor, place, 1, load(factor, place, 1) - single)


def _substitute(plan: Indices, areas: Reals) -> None:
    factor, inverses = offset(areas, plan[Head.FACTOR]), offset(areas, plan[Head.INVERSES])
    starts, rows = offset(plan, plan[Head.STARTS]), offset(plan, plan[Head.ROWS])
    x, thin, panels = offset(areas, plan[Head.VECTORS]), plan[Head.THIN], plan[Head.PANELS]
    for column in range(thin):
        own = load(x, 2 * column, 2)
        for entry in range(starts[column] + 1, starts[column + 1]):
            place = 2 * rows[entry]
            store(x, place, 2, load(x, place, 2) - load(factor, entry, 1) * own)
    for number in range(panels + 1):
        _forward(plan, areas, _panel(plan, number))
    for number in range(panels + 1):
        _backward(plan, areas, _panel(plan, panels - number))
    for done in range(thin):
        column = thin - 1 - done
        left = load(x, 2 * column, 2) * load(inverses, column, 1)
        # The nearest row has only just been solved for, so it comes last.
        end = starts[column + 1] - 1
        for back in range(end - starts[column]):
            left = left - load(factor, end - back, 1) * load(x, 2 * rows[end - back], 2)
        store(x, 2 * column, 2, left)


def _forward(plan: Indices, areas: Reals, panel: Indices) -> None:
    """Solve with a panel of `L`, and divide by `D`. In `spare`, each side's rows are adjacent."""
    block = offset(areas, plan[Head.FACTOR] + panel[Panel.BASE])
    rows = offset(plan, plan[Head.ROWS] + panel[Panel.ROWS])
    x, inverses = offset(areas, plan[Head.VECTORS]), offset(areas, plan[Head.INVERSES])
    spare, apart, stride = offset(areas, plan[Head.SPARE]), plan[Head.TALLEST], panel[Panel.STRIDE]
    for i in range(0, stride, lanes):
        store(spare, i, lanes, 0.0)
        store(spare, apart + i, lanes, 0.0)
    for j in range(panel[Panel.WIDTH]):
        column = panel[Panel.FIRST] + j
        one = load(x, 2 * column, 1) + load(spare, j, 1)
        two = load(x, 2 * column + 1, 1) + load(spare, apart + j, 1)
        store(x, 2 * column, 1, one * load(inverses, column, 1))
        store(x, 2 * column + 1, 1, two * load(inverses, column, 1))
        for i in range(j - j % lanes, stride, lanes):
            entries = load(block, j * stride + i, lanes)
            store(spare, i, lanes, load(spare, i, lanes) - entries * one)
            store(spare, apart + i, lanes, load(spare, apart + i, lanes) - entries * two)
    for i in range(panel[Panel.WIDTH], panel[Panel.HEIGHT]):
        store(x, 2 * rows[i], 2, load(x, 2 * rows[i], 2) + load_apart(spare, i, 2, apart))


def _backward(plan: Indices, areas: Reals, panel: Indices) -> None:
    block = offset(areas, plan[Head.FACTOR] + panel[Panel.BASE])
    rows, x = offset(plan, plan[Head.ROWS] + panel[Panel.ROWS]), offset(areas, plan[Head.VECTORS])
    spare, apart, stride = offset(areas, plan[Head.SPARE]), plan[Head.TALLEST], panel[Panel.STRIDE]
    width = panel[Panel.WIDTH]
    if width > 0:
        store(spare, stride - lanes, lanes, 0.0)
        store(spare, apart + stride - lanes, lanes, 0.0)
    for i in range(panel[Panel.HEIGHT]):
        store_apart(spare, i, 2, load(x, 2 * rows[i], 2), apart)
    for done in range(width):
        j = width - 1 - done
        ones, twos = fill(0.0, lanes, real), fill(0.0, lanes, real)
        for back in range(0, stride - j, lanes):
            i = stride - lanes - back
            entries = load(block, j * stride + i, lanes)
            ones = ones + entries * load(spare, i, lanes)
            twos = twos + entries * load(spare, apart + i, lanes)
        one = load(spare, j, 1) - sum_of_lanes(ones)
        two = load(spare, apart + j, 1) - sum_of_lanes(twos)
        store(spare, j, 1, one)
        store(spare, apart + j, 1, two)
        store(x, 2 * (panel[Panel.FIRST] + j), 1, one)
        store(x, 2 * (panel[Panel.FIRST] + j) + 1, 1, two)


def _forward_strip(plan: Indices, areas: Reals) -> None:
    """Solve with `L`. The lanes are sides, so each entry of the factor is read once for all."""
    factor, x = offset(areas, plan[Head.FACTOR]), offset(areas, plan[Head.STRIP])
    starts, rows = offset(plan, plan[Head.STARTS]), offset(plan, plan[Head.ROWS])
    width = STRIP * lanes
    for column in range(plan[Head.THIN]):
        own = load(x, width * column, width)
        for entry in range(starts[column] + 1, starts[column + 1]):
            place = width * rows[entry]
            store(x, place, width, load(x, place, width) - load(factor, entry, 1) * own)
    for number in range(plan[Head.PANELS] + 1):
        panel = _panel(plan, number)
        block, solved = offset(factor, panel[Panel.BASE]), offset(x, width * panel[Panel.FIRST])
        for i in range(1, panel[Panel.HEIGHT]):
            place = width * rows[panel[Panel.ROWS] + i]
            left = load(x, place, width)
            for j in range(earlier(i, panel[Panel.WIDTH])):
                factor_entry = load(block, j * panel[Panel.STRIDE] + i, 1)
                left = left - factor_entry * load(solved, width * j, width)
            store(x, place, width, left)


def _backward_strip(plan: Indices, areas: Reals) -> None:
    """Solve with `D L'`."""
    factor = offset(areas, plan[Head.FACTOR])
    starts, rows = offset(plan, plan[Head.STARTS]), offset(plan, plan[Head.ROWS])
    for number in range(plan[Head.PANELS] + 1):
        panel = _panel(plan, plan[Head.PANELS] - number)
        for done in range(panel[Panel.WIDTH]):
            j = panel[Panel.WIDTH] - 1 - done
            entries = offset(factor, panel[Panel.BASE] + j * panel[Panel.STRIDE] + j)
            own_rows = offset(rows, panel[Panel.ROWS] + j)
            _backward_column(plan, areas, entries, own_rows, panel[Panel.HEIGHT] - j)
    for done in range(plan[Head.THIN]):
        start, end = starts[plan[Head.THIN] - 1 - done], starts[plan[Head.THIN] - done]
        _backward_column(plan, areas, offset(factor, start), offset(rows, start), end - start)


def _backward_column(
    plan: Indices, areas: Reals, entries: Reals, rows: Indices, count: int
) -> None:
    """Its `entries` and their `rows` begin at the diagonal."""
    x, width = offset(areas, plan[Head.STRIP]), STRIP * lanes
    left = load(x, width * rows[0], width) * load(areas, plan[Head.INVERSES] + rows[0], 1)
    for back in range(1, count):
        left = left - load(entries, count - back, 1) * load(x, width * rows[count - back], width)
    store(x, width * rows[0], width, left)


def _sort_by_row(plan: Indices, areas: Reals) -> None:
    """In place of a factor: the couplings, and then the diagonal, in which a held unit has 0."""
    matrix, inverses = offset(areas, plan[Head.FACTOR]), offset(areas, plan[Head.INVERSES])
    sources, units = offset(plan, plan[Head.SOURCES]), offset(plan, plan[Head.UNITS])
    starts, columns = offset(plan, plan[Head.STARTS]), offset(plan, plan[Head.TARGETS])
    for row in range(plan[Head.SIZE]):
        given = load(areas, plan[Head.DIAGONAL] + units[row], 1)
        whole = given
        for entry in range(starts[row], starts[row + 1]):
            store(matrix, entry, 1, load(areas, sources[entry], 1))
            if columns[entry] == row:
                whole = whole + load(matrix, entry, 1)
        inverse = where(below(0.0, whole), 1.0 / whole, nan)
        store(inverses, row, 1, inverse)
        store(matrix, plan[Head.LISTED] + row, 1, where(inverse, given, 0.0))


def _iterate(plan: Indices, areas: Reals, memory: int) -> None:
    """Conjugate gradients. The two lanes of a vector are the sides, and each ends by itself."""
    size, inverses = plan[Head.SIZE], offset(areas, plan[Head.INVERSES])
    diagonal = offset(areas, plan[Head.FACTOR] + plan[Head.LISTED])
    x = offset(areas, plan[Head.VECTORS])
    residual, direction, product = offset(x, 2 * size), offset(x, 4 * size), offset(x, 6 * size)
    scale, stiffest, softest = fill(0.0, 2, real), fill(0.0, 1, real), fill(0.0, 1, real)
    for row in range(size):
        inverse = load(inverses, row, 1)
        scale = peak(scale, where(inverse, load(x, 2 * row, 2), 0.0))
        stiffest = peak(stiffest, where(inverse, 1.0 / inverse, 0.0))
        softest = peak(softest, inverse)
    scale = where(scale, scale, 1.0)  # so that no square underflows
    squares = fill(0.0, 2, real)
    for row in range(size):
        inverse = load(inverses, row, 1)
        side = where(inverse, load(x, 2 * row, 2) / scale, 0.0)
        store(x, 2 * row, 2, 0.0)
        store(residual, 2 * row, 2, side)
        store(direction, 2 * row, 2, side * inverse)
        squares = squares + side * side * inverse
    enough = squares * (RESIDUAL_IN_ROUNDINGS * epsilon) * (RESIDUAL_IN_ROUNDINGS * epsilon)
    enough = enough * min(max(HARMLESS_SPREAD / (stiffest * softest), epsilon), 1.0)
    for _ in range(MOST_ITERATIONS):
        goes_on = below(enough, squares)
        if not any_lane(goes_on):
            break
        _multiply(plan, areas, direction, product)
        curvature, of_diagonal = fill(0.0, 2, real), fill(0.0, 2, real)
        for row in range(size):
            along = load(direction, 2 * row, 2)
            curvature = curvature + along * load(product, 2 * row, 2)
            of_diagonal = of_diagonal + along * along * abs(load(diagonal, row, 1))
        is_curved = below(RESIDUAL_IN_ROUNDINGS * epsilon * of_diagonal, curvature)
        length = where(goes_on, where(is_curved, squares / curvature, nan), 0.0)
        before, squares = squares, fill(0.0, 2, real)
        for row in range(size):
            store(x, 2 * row, 2, load(x, 2 * row, 2) + length * load(direction, 2 * row, 2))
            left = load(residual, 2 * row, 2) - length * load(product, 2 * row, 2)
            store(residual, 2 * row, 2, left)
            squares = squares + left * left * load(inverses, row, 1)
        kept = where(goes_on, squares / before, 0.0)
        for row in range(size):
            steepest = load(residual, 2 * row, 2) * load(inverses, row, 1)
            store(direction, 2 * row, 2, steepest + kept * load(direction, 2 * row, 2))
    pointer(memory, int64)[Note.IS_EXHAUSTED] = any_lane(below(enough, squares))
    scale = where(below(enough, squares), nan, scale)
    scale = where(unequal(squares, squares), nan, scale)  # the matrix is not definite
    for row in range(size):
        store(x, 2 * row, 2, load(x, 2 * row, 2) * scale)


def _multiply(plan: Indices, areas: Reals, vector: Reals, product: Reals) -> None:
    matrix = offset(areas, plan[Head.FACTOR])
    diagonal = offset(matrix, plan[Head.LISTED])
    starts, columns = offset(plan, plan[Head.STARTS]), offset(plan, plan[Head.TARGETS])
    for row in range(plan[Head.SIZE]):
        total = load(diagonal, row, 1) * load(vector, 2 * row, 2)
        for entry in range(starts[row], starts[row + 1]):
            total = total + load(matrix, entry, 1) * load(vector, 2 * columns[entry], 2)
        store(product, 2 * row, 2, total)
