"""`P A = L U` for a narrow band, by elimination with the largest pivot of each column.

This is written in the language of kernels, and is never run as Python. LAPACK calls BLAS for each
pair of columns of such a band, and so takes up to half as long again.

    A[i, j] = band[(3 half + 1) j + 2 half + i - j]

The first `half` entries of a column are room for the rows that are swapped up. Vectors may run over
the end of any array of reals, and leave what is there as it was.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from clengine.backend.compiled.language import (
        Indices,
        Reals,
        any_lane,
        below,
        earlier,
        lanes,
        later,
        load,
        offset,
        ramp,
        real,
        store,
        where,
    )


def factor(band: Reals, size: int, half: int, pivots: Indices) -> int:
    """Returns 1 if the matrix is exactly singular. `pivots` tell how far each row moves up."""
    is_singular, reach = 0, 0
    for j in range(size):
        column, rows = offset(band, (3 * half + 1) * j + 2 * half), earlier(half, size - 1 - j)
        down = _place_of_largest(column, rows + 1)
        pivots[j] = down
        if not any_lane(load(column, down, 1)):
            is_singular = 1
            break
        reach = later(reach, earlier(j + down + half, size - 1))
        if down:
            for k in range(reach - j + 1):
                _swap(offset(column, 3 * half * k), down)
        pivot = load(column, 0, 1)
        for i in range(1, rows + 1, lanes):
            is_inside = below(ramp(lanes, real), rows + 1 - i)
            given = load(column, i, lanes)
            shares = given / pivot
            store(column, i, lanes, where(is_inside, shares, given))
            for k in range(1, reach - j + 1):
                other = offset(column, 3 * half * k)
                old = load(other, i, lanes)
                store(other, i, lanes, where(is_inside, old - shares * load(other, 0, 1), old))
    return is_singular


def substitute(band: Reals, size: int, half: int, pivots: Indices, side: Reals) -> None:
    """Replace `side` by the solution."""
    for j in range(size):
        column, rows = offset(band, (3 * half + 1) * j + 2 * half), earlier(half, size - 1 - j)
        _swap(offset(side, j), pivots[j])
        _subtract(offset(side, j + 1), offset(column, 1), offset(side, j), rows)
    for done in range(size):
        j = size - 1 - done
        column, rows = offset(band, (3 * half + 1) * j + 2 * half), earlier(2 * half, j)
        store(side, j, 1, load(side, j, 1) / load(column, 0, 1))
        _subtract(offset(side, j - rows), offset(column, 0 - rows), offset(side, j), rows)


def _place_of_largest(entries: Reals, count: int) -> int:
    place, largest = 0, abs(load(entries, 0, 1))
    for i in range(1, count):
        if any_lane(below(largest, abs(load(entries, i, 1)))):
            place, largest = i, abs(load(entries, i, 1))
    return place


def _swap(entries: Reals, other: int) -> None:
    first = load(entries, 0, 1)
    store(entries, 0, 1, load(entries, other, 1))
    store(entries, other, 1, first)


def _subtract(target: Reals, entries: Reals, multiple: Reals, count: int) -> None:
    times = load(multiple, 0, 1)
    for i in range(0, count, lanes):
        old = load(target, i, lanes)
        new = old - times * load(entries, i, lanes)
        store(target, i, lanes, where(below(ramp(lanes, real), count - i), new, old))
