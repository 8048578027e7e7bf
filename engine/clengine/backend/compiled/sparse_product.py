"""`target = left · right`, where many entries of `left` are 0. It serves every spec.

This is written in the language of kernels, and is never run as Python.

A row of the target is a sum of those rows of `right` that its list of nonzeros names. A narrow
strip of `right` is copied to the nearest cache, and serves all rows from there. Where all nonzeros
are 1, as for units that are off or on, nothing is multiplied. That changes no digit.

A sum over the patterns of a batch may have only one value besides 0 on each side, as a Boltzmann
machine's has. Then it is a count of coincidences, and a word holds the bits of many patterns.

A matrix comes with the step from one row to the next, and from one column to the next. One of
these is 1, and in that direction it is padded to whole vectors.
"""

from __future__ import annotations

from enum import IntEnum, auto
from typing import TYPE_CHECKING

from clengine.backend.compiled.layout import SCAN

if TYPE_CHECKING:
    from clengine.backend.compiled.language import (
        Indices,
        Reals,
        address,
        any_lane,
        as_reals,
        below,
        earlier,
        fill,
        int32,
        lanes,
        load,
        note_nonzero,
        offset,
        peak,
        plus_common_bits,
        pointer,
        ramp,
        real,
        register_of,
        store,
        transpose,
        where,
        with_bit,
        word_bits,
    )

REGISTERS, DEPTH = 4, 128
"""The width of a strip, and its most rows. With 64 bytes to a register, it fills 32 kB."""
ROWS = 1024
"""So many rows of `left` are listed together."""


class Shape(IntEnum):
    """The numbers that describe a product."""

    ROWS = 0
    COLUMNS = auto()
    INNER = auto()
    ADDS = auto()
    """Whether the product is added to the target."""
    TARGET_ROW = auto()
    LEFT_ROW = auto()
    LEFT_COLUMN = auto()
    RIGHT_ROW = auto()
    RIGHT_COLUMN = auto()


def multiply(memory: Reals, shape: Indices, target: Reals, left: Reals, right: Reals) -> None:
    """`gemm.py` knows how much `memory` it needs."""
    is_counted = 0
    if shape[Shape.LEFT_ROW] == 1 and shape[Shape.RIGHT_COLUMN] == 1:
        is_counted = _by_counting(memory, shape, target, left, right)
    if not is_counted:
        _by_lists(memory, shape, target, left, right)


def _by_lists(memory: Reals, shape: Indices, target: Reals, left: Reals, right: Reals) -> None:
    rows, columns, inner = shape[Shape.ROWS], shape[Shape.COLUMNS], shape[Shape.INNER]
    row_step, column_step = shape[Shape.LEFT_ROW], shape[Shape.LEFT_COLUMN]
    strip, values = memory, offset(memory, DEPTH * REGISTERS * lanes)
    starts = pointer(address(offset(values, earlier(rows, ROWS) * DEPTH)), int32)
    found = offset(starts, earlier(rows, ROWS) + 1)
    pieces = (inner + DEPTH - 1) // DEPTH
    usual_depth = (inner + pieces * lanes - 1) // (pieces * lanes) * lanes
    for top in range(0, rows, ROWS):
        count = earlier(ROWS, rows - top)
        for first in range(0, inner, usual_depth):
            depth = earlier(usual_depth, inner - first)
            part = offset(left, top * row_step + first * column_step)
            has_values = _list(part, shape, count, depth, strip, starts, found)
            if has_values:
                for row in range(count):
                    for entry in range(starts[row], starts[row + 1]):
                        place = row * row_step + found[entry] * column_step
                        store(values, entry, 1, load(part, place, 1))
            for column in range(0, columns, REGISTERS * lanes):
                corner = first * shape[Shape.RIGHT_ROW] + column * shape[Shape.RIGHT_COLUMN]
                _copy(strip, offset(right, corner), shape, depth, columns - column)
                sums = offset(target, top * shape[Shape.TARGET_ROW] + column)
                adds = shape[Shape.ADDS] or first > 0
                for row in range(count):
                    own = offset(sums, row * shape[Shape.TARGET_ROW])
                    span = offset(starts, row)
                    _add(own, columns - column, adds, strip, span, found, values, has_values)


def _list(
    left: Reals,
    shape: Indices,
    rows: int,
    depth: int,
    spare: Reals,
    starts: Indices,
    found: Indices,
) -> int:
    """Where each row is not 0. Returns whether any of those entries is not 1."""
    row_step, column_step = shape[Shape.LEFT_ROW], shape[Shape.LEFT_COLUMN]
    count, others, whole = 0, fill(0.0, SCAN, real), depth - depth % SCAN
    starts[0] = 0
    for row in range(rows):
        entries = offset(left, row * row_step)
        if column_step != 1:
            if row % lanes == 0:
                for k in range(0, depth, lanes):
                    transpose(spare, k, DEPTH, entries, k * column_step, column_step, depth - k)
            entries = offset(spare, row % lanes * DEPTH)
        for k in range(0, whole, SCAN):
            some = load(entries, k, SCAN)
            count = note_nonzero(found, count, some, k)
            others = peak(others, where(some, some - 1.0, 0.0))
        for k in range(whole, depth):
            single = load(entries, k, 1)
            found[count] = k
            count = count + any_lane(single)  # a branch would often be mispredicted
            others = peak(others, where(single, single - 1.0, 0.0))
        starts[row + 1] = count
    return any_lane(others)


def _copy(strip: Reals, right: Reals, shape: Indices, depth: int, columns: int) -> None:
    row_step, column_step = shape[Shape.RIGHT_ROW], shape[Shape.RIGHT_COLUMN]
    width = REGISTERS * lanes
    if column_step != 1:
        for column in range(0, earlier(width, columns), lanes):
            for k in range(0, depth, lanes):
                into, out_of = k * width + column, column * column_step + k
                transpose(strip, into, width, right, out_of, column_step, columns - column)
    elif columns >= width:
        for k in range(depth):
            store(strip, k * width, width, load(right, k * row_step, width))
    else:
        for k in range(depth):
            for column in range(0, columns, lanes):
                store(strip, k * width + column, lanes, load(right, k * row_step + column, lanes))


def _add(
    target: Reals,
    columns: int,
    adds: int,
    strip: Reals,
    starts: Indices,
    found: Indices,
    values: Reals,
    has_values: int,
) -> None:
    """One row of one strip. Unless it `has_values`, its nonzeros are all 1."""
    width, first, end = REGISTERS * lanes, starts[0], starts[1]
    even, odd = fill(0.0, width, real), fill(0.0, width, real)
    if has_values:
        for k in range(first, end - 1, 2):
            even = even + load(strip, found[k] * width, width) * load(values, k, 1)
            odd = odd + load(strip, found[k + 1] * width, width) * load(values, k + 1, 1)
        if (end - first) % 2:
            even = even + load(strip, found[end - 1] * width, width) * load(values, end - 1, 1)
    else:
        for k in range(first, end - 1, 2):
            even = even + load(strip, found[k] * width, width)
            odd = odd + load(strip, found[k + 1] * width, width)
        if (end - first) % 2:
            even = even + load(strip, found[end - 1] * width, width)
    total = even + odd
    for k in range(REGISTERS):
        if k * lanes < columns:
            part = register_of(total, k)
            if adds:
                part = part + load(target, k * lanes, lanes)
            store(target, k * lanes, lanes, part)


def _by_counting(memory: Reals, shape: Indices, target: Reals, left: Reals, right: Reals) -> int:
    """Returns 0, with the target untouched, unless each side has only one value besides 0."""
    rows, columns, inner = shape[Shape.ROWS], shape[Shape.COLUMNS], shape[Shape.INNER]
    words = (inner + word_bits - 1) // word_bits
    left_bits = offset(memory, lanes)
    right_bits = offset(left_bits, (rows + lanes - 1) // lanes * lanes * words)
    if not _pack(right_bits, memory, right, shape[Shape.RIGHT_ROW], inner, columns):
        return 0
    factor = load(memory, 0, 1)
    if not _pack(left_bits, memory, left, shape[Shape.LEFT_COLUMN], inner, rows):
        return 0
    factor = factor * load(memory, 0, 1)
    for row in range(rows):
        own = offset(left_bits, (row - row % lanes) * words + row % lanes)
        sums = offset(target, row * shape[Shape.TARGET_ROW])
        for column in range(0, columns, lanes):
            counts = fill(0.0, lanes, real)
            for word in range(0, words * lanes, lanes):
                theirs = load(right_bits, column * words + word, lanes)
                counts = plus_common_bits(counts, load(own, word, 1), theirs)
            total = as_reals(counts) * factor
            if shape[Shape.ADDS]:
                total = total + load(sums, column, lanes)
            store(sums, column, lanes, total)
    return 1


def _pack(bits: Reals, value: Reals, matrix: Reals, step: int, inner: int, size: int) -> int:
    """The words of each vector of columns. Returns whether all nonzeros are one `value`."""
    words = (inner + word_bits - 1) // word_bits
    store(value, 0, 1, 0.0)
    for place in range(inner * size):
        first = load(matrix, place // size * step + place % size, 1)
        if any_lane(first):
            store(value, 0, 1, first)
            break
    only = load(value, 0, 1)
    for word in range(words):
        for column in range(0, size, lanes):
            packed, others = fill(0.0, lanes, real), fill(0.0, lanes, real)
            for k in range(word * word_bits, earlier((word + 1) * word_bits, inner)):
                some = load(matrix, k * step + column, lanes)
                packed = with_bit(packed, some)
                others = peak(others, where(some, some - only, 0.0))
            if any_lane(where(below(ramp(lanes, real), size - column), others, 0.0)):
                return 0
            store(bits, column * words + word * lanes, lanes, packed)
    return 1
