"""Orders the unknowns of a sparse matrix so that its entries lie in a narrow band.

That is done on the host, once for each graph. An **order** is a table of the unknowns with one row
for each block, such that entries join only neighbouring blocks. Numbers from the count of unknowns
up fill its last row. The program is compiled for its shape, and takes its contents as an input.
"""

import numpy as np

from clengine.backend import band
from clengine.backend.arrays import Grid, State
from clengine.backend.program import Program
from clengine.plan.ir.statements import (
    Assign,
    Buffer,
    Cholesky,
    HostMethod,
    HostSolve,
    Scope,
    Statement,
    reads,
    walk,
    writes,
)
from clengine.system.symbols import Axis

NARROWEST_BLOCK = 16
"""A narrower one saves less than its calls of the library cost."""


def order_of(solve: Cholesky | HostSolve) -> Buffer:
    matrix = solve.pattern if isinstance(solve, Cholesky) else solve.matrix
    return Buffer(f"order of {matrix.name}", (1, solve.sides.shape[1]), Scope.SHARED, "index")


def sparse_solves(body: list[Statement]) -> dict[Buffer, Cholesky | HostSolve]:
    """One statement for each order that a routine needs."""
    return {
        order_of(each): each
        for each in walk(body)
        if isinstance(each, Cholesky)
        or (isinstance(each, HostSolve) and each.method is HostMethod.SPARSE)
    }


def blocks_for(size: int, half_width: int) -> tuple[int, int]:
    """The number of blocks that hold a band, and their width."""
    count = max(1, size // max(half_width, NARROWEST_BLOCK))
    return count, -(-size // count)


def orders(solve: Cholesky | HostSolve, body: list[Statement], graphs: list[State]) -> np.ndarray:
    """One for the tables of each graph. All have one shape, so that they share a program."""
    size = solve.sides.shape[1]
    listed = (_ends(solve, body, tables) for tables in graphs)
    narrowed = [
        (np.arange(size), size) if ends is None else band.narrowed(ends, size) for ends in listed
    ]
    count, width = blocks_for(size, max(half_width for _, half_width in narrowed))
    filled = [np.append(order, np.arange(size, count * width)) for order, _ in narrowed]
    return np.reshape(filled, (len(graphs), count, width)).astype(np.int32)


def _ends(solve: Cholesky | HostSolve, body: list[Statement], tables: State) -> np.ndarray | None:
    """The rows and the columns of the entries, if they follow from the tables."""
    if isinstance(solve, Cholesky):
        ends = tables[solve.pattern].reshape(2, -1)
        return ends[:, ends[0] >= 0]
    # The plan lists them beside the values, so the statements that do that are run here.
    assignments = [each for each in walk(body) if isinstance(each, Assign)]
    needed: list[Statement] = []
    wanted = {solve.matrix}
    for each in reversed(assignments):
        buffer = each.target.buffer
        # The matrix is three lists: rows, columns and values.
        is_value = buffer == solve.matrix and each.target.index[0] == 2
        if buffer in wanted and not is_value:
            if buffer != solve.matrix and buffer.scope is not Scope.TEMPORARY:
                return None
            needed.insert(0, each)
            wanted |= reads([each])
    given = wanted - writes(needed)
    if not all(isinstance(each, Axis) or each in tables for each in given):
        return None
    state = dict(tables)
    Program(Grid(np, np.dtype(float), ()), needed)(state)
    return state[solve.matrix][0, :2].astype(np.int32)
