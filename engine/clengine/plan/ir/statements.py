"""The statements of a plan.

A plan describes one member of a sweep, in index notation. An assignment holds for every value of
the axes in its target. A backend may run many members, or the patterns of a batch, side by side.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum
from functools import cached_property, lru_cache
from typing import Any, Literal

import sympy
from sympy import Expr

from clengine.plugin.dynamics import External
from clengine.system.symbols import Axis, Tagged

Reduce = Literal["sum", "max", "signed_max"]
"""`max` is for values from 0 up, and costs less."""


class Scope(Enum):
    SHARED = "supplied by the run, the same for all members"
    MEMBER = "exchanged with the run, one for each member"
    BATCH = "carries the patterns of a batch to its update"
    LOCAL = "a variable of the pattern at hand"
    TEMPORARY = "local, and assigned by one statement only"


class Buffer(Tagged):
    """`Buffer(name, shape, scope, kind)`. A first extent of 0 is left for the run to choose."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tag[0]

    @property
    def scope(self) -> Scope:
        return self.tag[1]

    @property
    def kind(self) -> Literal["real", "sparse", "index"]:
        """`sparse` is real and mostly zero."""
        return self.tag[2]

    @property
    def is_external(self) -> bool:
        return self.scope in (Scope.SHARED, Scope.MEMBER)

    @property
    def is_local(self) -> bool:
        return self.scope in (Scope.LOCAL, Scope.TEMPORARY)

    def at(self, *index: Expr | int) -> "Ref":
        return Ref(self, *map(sympy.sympify, index))


class Counter(Tagged):
    """The variable of a loop."""


class Ref(Expr):
    """One entry of a buffer."""

    is_commutative = True
    is_number = False

    @property
    def buffer(self) -> Buffer:
        return self.args[0]

    @property
    def index(self) -> tuple[Expr, ...]:
        return self.args[1:]

    def _sympystr(self, printer: Any) -> str:
        return f"{self.buffer.name}[{', '.join(map(printer.doprint, self.index))}]"


class Random(Expr):
    """`Random(word, key, key, counter, counter)`: a uniform draw, strictly between 0 and 1.

    The arguments are indices, and so are exact in any dtype. A key and a counter give two words.
    """

    is_commutative = True
    is_number = False


class Logistic(Random):
    """`Logistic(key, key, counter, n)`: `log(r / (1 - r))` for a uniform draw `r`.

    That is `Random(n % 2, key, key, counter, n // 2)`, so neighbours share a call of the generator.
    """


@dataclass(frozen=True)
class Span:
    """Limits a sum to the entries of one row: `offsets[place]` to `offsets[place + 1]`."""

    offsets: Buffer
    rows: Buffer
    """The row at each place."""
    places: Buffer
    """The place of each row."""
    owners: Buffer
    """The row of each entry."""
    row: Expr


@dataclass(frozen=True)
class Assign:
    target: Ref
    value: Expr
    over: tuple[Axis, ...] = ()
    """The axes that `value` is reduced over."""
    how: Reduce = "sum"
    span: Span | None = None
    adds: bool = False
    """Add to the target, for every value of every axis. Entries may be hit many times."""

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        own = [a for index in self.target.index for a in axes_of(index)]
        return tuple(dict.fromkeys(own + (list(axes_of(self.value)) if self.adds else [])))

    @cached_property
    def mentioned(self) -> frozenset[Expr]:
        return _mentioned(self)


@dataclass(frozen=True)
class BreakUnless:
    """Leave the enclosing loop unless the condition holds."""

    condition: Expr


class LinearSolve:
    """A statement that replaces each row of its `sides` by the solution for it."""

    sides: Buffer

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        raise NotImplementedError


@dataclass(frozen=True)
class Cholesky(LinearSolve):
    """For a symmetric matrix and two sides. Unless it is positive definite, some entries are NaN.

    A backend may analyse the `pattern` once, and keep the factors while the matrix stays the same.
    """

    pattern: Buffer
    """A table: the row of each coupling, and then its column. Those in row -1 do not count."""
    couplings: tuple[Buffer, ...]
    """Their values, buffer after buffer and row by row. Entries at one place add up."""
    diagonal: Buffer
    """It adds to them. An infinite entry holds its unknown at 0."""
    sides: Buffer
    last: tuple[int, ...] = ()
    """The unknowns whose diagonal may change while all else stays."""

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return self.pattern, *self.couplings, self.diagonal, self.sides


@dataclass(frozen=True)
class BandSolve(LinearSolve):
    """LAPACK's `gbsv`, which overwrites the band too. An exactly singular matrix gives NaN."""

    band: Buffer
    sides: Buffer

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return self.band, self.sides


class HostMethod(IntEnum):
    SPARSE = 0
    """As `BandSolve`, for rows, columns and values. The matrix is nearly that of `base`."""
    DOWNHILL = 1
    """`backend/downhill.py`, for rows, columns and values."""
    THROUGH_FIELDS = 2
    """`backend/subproblem.py`, for the entries of a chain. Its links are in `base`."""
    THROUGH_FIELDS_DEFINITE = 3
    """The same, toward a minimum."""


@dataclass(frozen=True)
class HostSolve(LinearSolve):
    """Linear algebra by SciPy, whatever the backend."""

    method: HostMethod
    matrix: Buffer
    base: Buffer
    sides: Buffer

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return self.matrix, self.base, self.sides


@dataclass(frozen=True)
class Block:
    body: list["Statement"] = field(default_factory=list, kw_only=True)


@dataclass(frozen=True)
class Loop(Block):
    counter: Counter
    count: Expr
    """The same for all members."""
    usual: int = 0
    """If the passes are patterns: about how many there are."""

    @property
    def independent(self) -> bool:
        """The passes are patterns, and none sees another's local variables."""
        return self.usual > 0


@dataclass(frozen=True)
class Together(Block):
    """Loops that do not depend on one another, and so may be interleaved."""


@dataclass(frozen=True)
class When(Block):
    """Runs if `index`, which is the same for all members, is not negative."""

    index: Expr


@dataclass(frozen=True)
class If(Block):
    """Runs where the condition, which may differ between patterns and members, is not 0."""

    condition: Expr


@dataclass(frozen=True)
class Delegate(Block):
    """A Python integrator advances `states` by its `dt`. The body gives `rates` from `trials`."""

    integrator: External
    options: dict[str, Expr]
    states: tuple[Ref, ...]
    trials: tuple[Ref, ...]
    rates: tuple[Ref, ...]
    resumes: Expr
    """0 where the motion does not go on from the last call."""


Statement = Assign | BreakUnless | LinearSolve | Block


@lru_cache(maxsize=2**16)
def axes_of(value: Expr) -> tuple[Axis, ...]:
    """The axes of an expression, in the order in which its buffers store them."""
    depth = {symbol: 0 for symbol in symbols_in(value) if isinstance(symbol, Axis)}
    for ref in refs_in(value):
        for behind, index in enumerate(reversed(ref.index)):
            for axis in symbols_in(index) & depth.keys():
                depth[axis] = max(depth[axis], behind)
    return tuple(sorted(depth, key=lambda axis: (-depth[axis], axis.name)))


def walk(statements: Iterable[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, Block):
            yield from walk(statement.body)


def operands(statement: Statement) -> list[Expr]:
    """What a statement itself evaluates, apart from its body."""
    match statement:
        case Assign(target, value, span=span, adds=adds):
            rows = list(vars(span).values()) if span else []
            return [value, *target.index, *rows, *([target] if adds else [])]
        case BreakUnless(value) | Loop(count=value) | When(index=value) | If(condition=value):
            return [value]
        case LinearSolve():
            return list(statement.buffers)
        case Delegate():
            return [
                *statement.states,
                *statement.rates,
                statement.resumes,
                *statement.options.values(),
            ]
    return []


def reads(statements: Iterable[Statement]) -> set[Expr]:
    """The buffers, counters and axes that the statements mention."""
    found: set[Expr] = set()
    for each in walk(statements):
        found |= each.mentioned if isinstance(each, Assign) else _mentioned(each)
    return found


def _mentioned(statement: Statement) -> frozenset[Expr]:
    return frozenset().union(*map(symbols_in, operands(statement)))


@lru_cache(maxsize=2**16)
def symbols_in(value: Expr) -> frozenset[Expr]:
    """sympy's `free_symbols`, remembered."""
    return (
        frozenset([value]) if value.is_Symbol else frozenset().union(*map(symbols_in, value.args))
    )


@lru_cache(maxsize=2**16)
def refs_in(value: Expr) -> frozenset[Ref]:
    return frozenset([value] if isinstance(value, Ref) else []).union(*map(refs_in, value.args))


def writes(statements: Iterable[Statement]) -> set[Expr]:
    """The buffers and counters that the statements change."""
    written: set[Expr] = set()
    for statement in walk(statements):
        match statement:
            case Assign(target):
                written.add(target.buffer)
            case Loop(counter):
                written.add(counter)
            case BandSolve(band, sides):
                written |= {band, sides}
            case LinearSolve(sides=sides):
                written.add(sides)
            case Delegate(states=states, trials=trials):
                written |= {ref.buffer for ref in states + trials}
    return written


def buffers(statements: list[Statement]) -> list[Buffer]:
    used = reads(statements) | writes(statements)
    return sorted((s for s in used if isinstance(s, Buffer)), key=lambda buffer: buffer.name)


def substituted(statement: Statement, changes: dict[Expr, Expr]) -> Statement:
    """The statement with `changes` made in what it evaluates, apart from its body."""
    match statement:
        case Assign(target, value, span=span):
            span = span and replace(span, row=span.row.xreplace(changes))
            value = value.xreplace(changes)
            return replace(statement, target=target.xreplace(changes), value=value, span=span)
        case BreakUnless(condition) | If(condition=condition):
            return replace(statement, condition=condition.xreplace(changes))
        case Cholesky(couplings=couplings):
            return replace(statement, couplings=tuple(changes.get(b, b) for b in couplings))
    return statement
