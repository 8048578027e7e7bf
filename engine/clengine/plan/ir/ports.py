"""The ports of a routine: the buffers that it exchanges with its caller.

They are read off its statements, so they cannot drift from what it does:

    only read          INPUT     must be bound before a call
    only written       OUTPUT    is made as long as the call needs
    read and written   STATE     must be bound once, and carries one call over to the next

So the state ports are exactly what a checkpoint has to keep. A port whose first extent is 0 has
as many rows as the call needs, and the statements tell that too. In

    for step < count:   out[step] = data[rows[step]]

`out` and `rows` need `count` rows, and `data` needs one more than the largest entry of `rows`.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum

from sympy import Expr

from clengine.plan.ir.statements import (
    Assign,
    Block,
    Buffer,
    Loop,
    Ref,
    Scope,
    Statement,
    When,
    buffers,
    operands,
    reads,
    refs_in,
    writes,
)
from clengine.system.symbols import Axis


class Role(Enum):
    INPUT = "input"
    OUTPUT = "output"
    STATE = "state"


@dataclass(frozen=True)
class RowAccess:
    """One place where a row of a port is read or written."""

    row: Expr
    """With the last value of each loop in place of its counter."""
    guards: tuple[Expr, ...]
    """It is skipped where one of these is negative."""


@dataclass(frozen=True)
class Port:
    buffer: Buffer
    role: Role
    is_transposed: bool
    """Whether its last two axes lie in memory in another order than the spec's."""
    accesses: frozenset[RowAccess]
    selects_rows: bool
    """Whether its values are the rows of other ports, or count them."""
    is_guard: bool
    """Whether a negative value in it means "none"."""

    @property
    def has_rows(self) -> bool:
        return self.buffer.shape[:1] == (0,)

    @property
    def is_by_member(self) -> bool:
        return self.buffer.scope is Scope.MEMBER

    def rows_needed(self, largest: Mapping[str, int]) -> int:
        """`largest` has the largest value in each port that selects rows."""
        needed = 0
        for access in self.accesses:
            if all(_upper_bound(guard, largest) >= 0 for guard in access.guards):
                needed = max(needed, _upper_bound(access.row, largest) + 1)
        return needed


def ports_of(body: list[Statement], transposed: Collection[str]) -> dict[str, Port]:
    """By name, in the order of the names."""
    read, written = reads(body), writes(body)
    accesses: dict[Buffer, set[RowAccess]] = {}
    selectors: set[Buffer] = set()
    guards: set[Buffer] = set()
    for buffer, access in _row_accesses(body, {}, ()):
        accesses.setdefault(buffer, set()).add(access)
        selectors.update(ref.buffer for ref in refs_in(access.row))
        guards.update(guard.buffer for guard in access.guards)
    ports = {}
    for buffer in buffers(body):
        if not buffer.is_external:
            continue
        role = Role.INPUT
        if buffer in written:
            role = Role.STATE if buffer in read else Role.OUTPUT
        ports[buffer.name] = Port(
            buffer,
            role,
            is_transposed=buffer.name in transposed,
            accesses=frozenset(accesses.get(buffer, ())),
            selects_rows=buffer in selectors or buffer in guards,
            is_guard=buffer in guards,
        )
    return ports


def _row_accesses(
    body: list[Statement], last_values: dict[Expr, Expr], guards: tuple[Expr, ...]
) -> Iterator[tuple[Buffer, RowAccess]]:
    for statement in body:
        mentioned = operands(statement)
        if isinstance(statement, Assign):
            mentioned.append(statement.target)
        for ref in frozenset().union(*map(refs_in, mentioned)):
            if ref.buffer.is_external and ref.buffer.shape[:1] == (0,):
                yield ref.buffer, RowAccess(ref.index[0].xreplace(last_values), guards)
        if isinstance(statement, Loop):
            inner = last_values | {statement.counter: statement.count - 1}
            yield from _row_accesses(statement.body, inner, guards)
        elif isinstance(statement, When) and isinstance(statement.index, Ref):
            yield from _row_accesses(statement.body, last_values, (*guards, statement.index))
        elif isinstance(statement, Block):
            yield from _row_accesses(statement.body, last_values, guards)


def _upper_bound(index: Expr, largest: Mapping[str, int]) -> int:
    """A row is a sum of products of counts, so it is largest where each of those is."""
    if index.is_Integer:
        return int(index)
    if isinstance(index, Axis):
        return index.size - 1
    if isinstance(index, Ref):
        return largest[index.buffer.name]
    if index.is_Add:
        return sum(_upper_bound(part, largest) for part in index.args)
    if index.is_Mul and not index.could_extract_minus_sign():
        return math.prod(_upper_bound(part, largest) for part in index.args)
    raise ValueError(f"the row {index} has no upper bound that a port could be checked against")
