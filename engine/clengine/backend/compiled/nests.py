"""Which assignments share a loop nest, and which of its axes fills the lanes.

Assignments over the same axes run in one nest if each reads, of what the nest writes, only the
entry at hand. Entry by entry then gives the same as one assignment after the other, and the values
pass between them in registers:

    a[i] = tanh(u[i])                for i:
    b[i] = a[i] * w[i]       ->          x = tanh(u[i]);  b[i] = x * w[i]
"""

import math
from dataclasses import dataclass, field, replace

import sympy
from sympy import Expr

from clengine.backend import tuning
from clengine.backend.compiled.blas import for_gemm
from clengine.backend.compiled.layout import Layout
from clengine.plan.ir.statements import Assign, Block, Ref, Statement, reads, refs_in, writes
from clengine.system.symbols import Axis


@dataclass(eq=False)
class Nest:
    axes: tuple[Axis, ...]
    vector: Axis | None
    statements: list[Assign] = field(default_factory=list)
    fused_reductions: list[Assign] = field(default_factory=list)
    """Reductions over `vector`, which take their summands as the nest makes them."""

    @property
    def all(self) -> list[Assign]:
        return self.statements + self.fused_reductions

    def take(self, statement: Assign, layout: Layout) -> bool:
        """Add a statement, if entry by entry gives the same as one statement after the other."""
        together = [*self.all, statement]
        targets = {each.target.buffer: each.target for each in together}
        touched = (ref for each in together for ref in (each.target, *refs_in(each.value)))
        if (
            any(each.adds for each in together)
            or len({streams(each, layout) for each in together}) > 1
            or not reads([statement]).isdisjoint(writes(self.fused_reductions))
            or statement.target.buffer in reads(self.fused_reductions)
            or any(targets.get(ref.buffer, ref) != ref for ref in touched)
        ):
            return False
        if (statement.axes, outer_vector(statement, layout)) == (self.axes, self.vector):
            self.statements.append(statement)
        elif self._can_fuse(statement, layout):
            self.fused_reductions.append(statement)
        else:
            return False
        return True

    def _can_fuse(self, statement: Assign, layout: Layout) -> bool:
        """Whether it reduces over the nest's one axis, into few enough sums."""
        return (
            self.vector is not None
            and statement.how != "signed_max"
            and self.axes == statement.over == (inner_vector(statement, layout),)
            and tuning.MOST_REGISTERS * layout.native < self.vector.size < tuning.MANY_UNITS
            and math.prod(axis.size for axis in statement.axes) <= tuning.MOST_FUSED_SUMS
            and len(statement.axes) < 2
        )


def nested(statements: list[Statement], layout: Layout) -> list:
    """The statements with their assignments in nests. Those for BLAS stay as they are."""
    result: list = []
    contents: list[list[Statement]] = []
    for statement in statements:
        if isinstance(statement, Block):
            result.append(replace(statement, body=nested(statement.body, layout)))
        elif not isinstance(statement, Assign) or (layout.members == 1 and for_gemm(statement)):
            result.append(statement)
        elif _joins_a_nest(statement, list(zip(result, contents, strict=True)), layout):
            continue
        else:
            result.append(Nest(statement.axes, outer_vector(statement, layout), [statement]))
        contents.append([statement])
    return result


def _joins_a_nest(statement: Assign, earlier: list[tuple], layout: Layout) -> bool:
    """Add the statement to the latest earlier nest that takes it, if it can be moved up so far.

    It moves past other nests whose buffers it does not depend on. One that streams a matrix moves
    past any number of them, and past blocks too, as sharing that pass over memory saves the most.
    """
    read, written = reads([statement]), statement.target.buffer
    goes_far = bool(streams(statement, layout))
    candidates = earlier if goes_far else earlier[-tuning.LOOK_BACK :]
    for part, contents in reversed(candidates):
        if isinstance(part, Nest) and part.take(statement, layout):
            contents.append(statement)
            return True
        if not (isinstance(part, Nest) or (goes_far and isinstance(part, Block))):
            break
        if (read | {written}) & writes(contents) or written in reads(contents):
            break
    return False


def streams(statement: Assign, layout: Layout) -> tuple[Axis, ...]:
    """The axis of rows, if this adds up the long rows of a matrix that the cache cannot hold.

    Such a matrix is best read row after row, rather than in strips of a few columns.
    """
    if len(statement.axes) == len(statement.over) == 1 and outer_vector(statement, layout):
        row = statement.axes[0].size * layout.dtype.itemsize
        is_large = (
            row >= tuning.LONG_ROW_BYTES and row * statement.over[0].size >= tuning.CACHE_BYTES
        )
        if is_large and statement.how == "sum":
            return statement.over
    return ()


def outer_vector(statement: Assign, layout: Layout) -> Axis | None:
    """The axis of the target that fills the lanes, if one can."""
    if not statement.axes or statement.adds or statement.span:
        return None
    last = statement.axes[-1]
    return last if _contiguous(last, (statement.target, statement.value), layout) else None


def inner_vector(statement: Assign, layout: Layout) -> Axis | None:
    """The reduced axis that fills the lanes, where no axis of the target does."""
    if statement.span:
        return None
    usable = [axis for axis in statement.over if _contiguous(axis, (statement.value,), layout)]
    return max(usable, key=lambda axis: axis.size, default=None)


def _contiguous(axis: Axis, values: tuple[Expr, ...], layout: Layout) -> bool:
    """Whether every entry that depends on the axis has it as its last index, and only there."""
    refs = [ref for value in values for ref in refs_in(value) if ref.has(axis)]
    return (
        layout.members == 1
        and axis.size > 1
        and all(ref.index[-1] == axis and ref.buffer.kind != "index" for ref in refs)
        # Only a whole row ends in padding that a vector may overwrite.
        and all(ref.buffer.shape[-1] == axis.size for ref in refs)
        and not any(index.has(axis) for ref in refs for index in ref.index[:-1])
    )


def sparse_factor(statement: Assign, axis: Axis, vector: Axis | None) -> Ref | None:
    """A factor along `axis` that is mostly 0, such that the statement can skip its zeros."""
    for ref in sorted(refs_in(statement.value), key=str):
        usable = ref.buffer.kind == "sparse" and axis in ref.index and vector not in ref.index
        if usable and statement.value.xreplace({ref: sympy.S.Zero}) in (0, statement.target):
            return ref
    return None


def is_idle_without(nest: Nest, ref: Ref, internal: set) -> bool:
    """Whether the nest can be skipped where `ref` is 0.

    That is so if each statement then leaves its target as it is, apart from those that write the
    `internal` buffers, which nothing outside the nest reads.
    """
    known: dict[Expr, Expr] = {ref: sympy.S.Zero}
    for statement in nest.statements:
        value = statement.value.xreplace(known)
        if statement.target.buffer in internal and (value == 0 or not statement.over):
            known[statement.target] = value
        elif value != statement.target:
            return False
    return not nest.fused_reductions
