"""Which assignments share a loop nest, and which of its axes fills the lanes.

Assignments over the same axes run in one nest if each reads, of what the nest writes, only the
entry at hand. Entry by entry then gives the same as one assignment after the other, and the values
pass between them in registers:

    a[i] = tanh(u[i])                for i:
    b[i] = a[i] * w[i]       ->          x = tanh(u[i]);  b[i] = x * w[i]
"""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import sympy
from sympy import Expr

from clengine.backend import tuning
from clengine.backend.compiled.blas import for_gemm, matrix_products
from clengine.backend.compiled.layout import Layout
from clengine.backend.compiled.transposes import transpose_of
from clengine.formula.functions import Larger, Remainder, Smaller
from clengine.plan.ir.statements import (
    Assign,
    Block,
    Buffer,
    Logistic,
    Ref,
    Statement,
    reads,
    refs_in,
    symbols_in,
    writes,
)
from clengine.system.symbols import Axis


@dataclass(eq=False)
class Nest:
    axes: tuple[Axis, ...]
    vector: Axis | None
    statements: list[Assign] = field(default_factory=list)
    fused_reductions: list[Assign] = field(default_factory=list)
    """Reductions over `vector`, which take their summands as the nest makes them."""
    is_transpose: bool = False
    """Whether it is one copy, as `transposes.py` makes them."""
    targets: dict[Buffer, Ref] = field(init=False, default_factory=dict)
    touched: dict[Buffer, set[Ref]] = field(init=False, default_factory=dict)
    """The entries of each buffer that it reads or writes."""

    def __post_init__(self) -> None:
        for statement in self.all:
            self._note(statement)

    def _note(self, statement: Assign) -> None:
        self.targets[statement.target.buffer] = statement.target
        for ref in (statement.target, *refs_in(statement.value)):
            self.touched.setdefault(ref.buffer, set()).add(ref)

    def _touches_other_entries(self, statement: Assign) -> bool:
        """Whether, with this statement, a buffer that is written would be used at two entries."""
        target, read = statement.target, refs_in(statement.value)
        return (
            any(self.targets.get(ref.buffer, ref) != ref for ref in read)
            or any(ref.buffer == target.buffer and ref != target for ref in read)
            or not self.touched.get(target.buffer, set()) <= {target}
        )

    @property
    def all(self) -> list[Assign]:
        return self.statements + self.fused_reductions

    def take(self, statement: Assign, layout: Layout) -> bool:
        """Add a statement, if entry by entry gives the same as one statement after the other."""
        first = self.statements[0]
        if (
            first.adds
            or statement.adds
            or self.is_transpose
            or (statement.over and self._would_spoil_tiles(statement, layout))
            or (statement.over and self._would_slow_draws(layout))
            or streams(first, layout) != streams(statement, layout)
            or not reads([statement]).isdisjoint(writes(self.fused_reductions))
            or statement.target.buffer in reads(self.fused_reductions)
            or self.touched[first.target.buffer] != {first.target}
            or self._touches_other_entries(statement)
        ):
            return False
        if (statement.axes, outer_vector(statement, layout)) == (self.axes, self.vector):
            self.statements.append(statement)
        elif self._can_fuse(statement, layout):
            self.fused_reductions.append(statement)
        else:
            return False
        self._note(statement)
        return True

    def _would_spoil_tiles(self, total: Assign, layout: Layout) -> bool:
        """A tile has the registers for one sum."""
        sums = [statement for statement in self.statements if statement.over]
        return bool(sums) and any(is_dense_product(each, layout) for each in (*sums, total))

    def _would_slow_draws(self, layout: Layout) -> bool:
        """A draw is one long chain. In the narrow vectors of a sum, too few of them overlap."""
        if self.vector is None or not any(each.value.has(Logistic) for each in self.statements):
            return False
        narrow = layout.width(self.vector.size, tuning.REGISTERS_WITH_FUNCTIONS)
        wide = layout.width(self.vector.size, tuning.MOST_REGISTERS)
        return narrow < min(wide, tuning.REGISTERS_WITH_FUNCTIONS * layout.native)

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


@dataclass(frozen=True)
class _Uses:
    read: set[Expr]
    written: set[Expr]


def nested(statements: list[Statement], layout: Layout) -> list:
    """The statements with their assignments in nests. Those for BLAS stay as they are."""
    result: list = []
    uses: list[_Uses] = []
    for statement in statements:
        if isinstance(statement, Block):
            result.append(replace(statement, body=nested(statement.body, layout)))
        elif not isinstance(statement, Assign) or (layout.members == 1 and for_gemm(statement)):
            result.append(statement)
        elif transpose_of(statement, layout):
            result.append(Nest(statement.axes, None, [statement], is_transpose=True))
        elif _joins_a_nest(statement, result, uses, layout):
            continue
        else:
            result.append(Nest(statement.axes, outer_vector(statement, layout), [statement]))
        uses.append(_Uses(reads([statement]), writes([statement])))
    return result


def with_short_nests(parts: list) -> list:
    """Long nests are cut up. Their pieces are mostly alike, and so are compiled only once."""
    result: list = []
    for part in parts:
        if isinstance(part, Block):
            result.append(replace(part, body=with_short_nests(part.body)))
        elif isinstance(part, Nest):
            result += _pieces(part)
        else:
            result.append(part)
    return result


def _pieces(nest: Nest) -> list[Nest]:
    if not nest.axes and len(nest.statements) > tuning.LONGEST_SCALAR_NEST:
        # Only reductions over the same axes share a loop, so no pass over memory is added.
        runs = itertools.groupby(nest.statements, lambda statement: statement.over)
        return [Nest((), None, list(run)) for _, run in runs]
    if len(nest.statements) > tuning.LONGEST_NEST and not nest.fused_reductions:
        return [Nest(nest.axes, nest.vector, [statement]) for statement in nest.statements]
    return [nest]


def _joins_a_nest(statement: Assign, parts: list, uses: list[_Uses], layout: Layout) -> bool:
    """Add the statement to the latest earlier nest that takes it, if it can be moved up so far.

    It moves past other nests whose buffers it does not depend on. One that streams a matrix moves
    past any number of them, and past blocks too, as sharing that pass over memory saves the most.
    """
    read, written = reads([statement]), statement.target.buffer
    goes_far = bool(streams(statement, layout))
    earlier = zip(reversed(parts), reversed(uses), strict=True)
    reach = None if goes_far else tuning.LOOK_BACK
    for part, used in itertools.islice(earlier, reach):
        if isinstance(part, Nest) and part.take(statement, layout):
            used.read.update(read)
            used.written.add(written)
            return True
        if not (isinstance(part, Nest) or (goes_far and isinstance(part, Block))):
            break
        if (read | {written}) & used.written or written in used.read:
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
        if is_large and statement.how == "sum" and not statement.span:
            return statement.over
    return ()


def is_dense_product(statement: Assign, layout: Layout) -> bool:
    """Whether it multiplies two matrices that are large enough for tiles (`tiles.py`)."""
    products = matrix_products(statement) if layout.members == 1 else []
    work = math.prod(axis.size for axis in (*statement.axes, *statement.over))
    is_plain = not any(each.is_sparse or each.is_transposed for each in products)
    return bool(products) and is_plain and work >= tuning.LEAST_TILED_WORK


def outer_vector(statement: Assign, layout: Layout) -> Axis | None:
    """The axis of the target that fills the lanes, if one can."""
    if not statement.axes or statement.target.buffer.kind == "index":
        return None
    last = statement.axes[-1]
    if statement.adds and not statement.target.has(last):  # the lanes would meet in one entry
        return None
    if statement.span and statement.span.row.has(last):
        return None
    return last if _contiguous(last, statement.value, layout, statement.target) else None


def inner_vector(statement: Assign, layout: Layout) -> Axis | None:
    """The reduced axis that fills the lanes, where no axis of the target does."""
    if statement.span:
        return None
    usable = [axis for axis in statement.over if _contiguous(axis, statement.value, layout)]
    return max(usable, key=lambda axis: axis.size, default=None)


def _contiguous(axis: Axis, value: Expr, layout: Layout, target: Ref | None = None) -> bool:
    """Whether every entry that depends on the axis has it as its last index, and only there.

    One that is only read may have it shifted.
    """
    refs = [r for r in refs_in(value) if axis in symbols_in(r) and not _is_shifted(r, axis)]
    if target is not None:
        refs += [ref for ref in refs_in(target) if axis in symbols_in(ref)]
    return (
        layout.members == 1
        and axis.size > 1
        and all(ref.index[-1] == axis for ref in refs)
        # Only the keys of draws are read as vectors of indices, from their local copies.
        and all(ref.buffer.kind != "index" or ref.buffer.is_local for ref in refs)
        # Only a whole row ends in padding that a vector may overwrite.
        and all(ref.buffer.shape[-1] == axis.size for ref in refs)
        and not any(axis in symbols_in(index) for ref in refs for index in ref.index[:-1])
    )


def _is_shifted(ref: Ref, axis: Axis) -> bool:
    """Whether it is read along a long axis, as in `v[(i + k) % size]` or `v[min(i + k, last)]`."""
    *others, last = ref.index
    return (
        axis.size >= tuning.SHORTEST_SHIFTED_AXIS
        and ref.buffer.kind != "index"
        and last != axis
        and not any(index.has(axis) for index in others)
        and _rises_by_at_most_one(last, axis)
    )


def _rises_by_at_most_one(index: Expr, axis: Axis) -> bool:
    """From one value of the axis to the next."""
    if isinstance(index, Remainder):
        dividend, divisor = index.args
        return not divisor.has(axis) and not (dividend - axis).has(axis)
    if isinstance(index, sympy.Add | Smaller | Larger):
        varying = [part for part in index.args if part.has(axis)]
        return len(varying) == 1 and _rises_by_at_most_one(varying[0], axis)
    return index == axis


def sparse_factor(statement: Assign, axis: Axis, vector: Axis | None) -> Ref | None:
    """A factor along `axis` that is mostly 0, such that the statement can skip its zeros."""
    for ref in sorted(refs_in(statement.value), key=str):
        is_in_lanes = vector is not None and ref.has(vector)
        usable = ref.buffer.kind == "sparse" and axis in ref.index and not is_in_lanes
        if usable and statement.value.xreplace({ref: sympy.S.Zero}) in (0, statement.target):
            return ref
    return None


def sparse_parts(statement: Assign, vector: Axis | None) -> dict[Expr, Ref]:
    """The summand of a sum in parts, each with a sparse factor. Nothing unless all have one."""
    if len(statement.over) != 1 or statement.how != "sum" or statement.span:
        return {}
    if ref := sparse_factor(statement, statement.over[0], vector):
        return {statement.value: ref}
    parts = {}
    for part in sympy.Add.make_args(statement.value):
        ref = sparse_factor(replace(statement, value=part), statement.over[0], vector)
        if ref is None:
            return {}
        parts[part] = ref
    return parts


def is_idle_without(nest: Nest, refs: Iterable[Ref], internal: set) -> bool:
    """Whether the nest can be skipped where all `refs` are 0.

    That is so if each statement then leaves its target as it is, apart from those that write the
    `internal` buffers, which nothing outside the nest reads.
    """
    known: dict[Expr, Expr] = dict.fromkeys(refs, sympy.S.Zero)
    for statement in nest.statements:
        value = statement.value.xreplace(known)
        if statement.target.buffer in internal and (value == 0 or not statement.over):
            known[statement.target] = value
        elif value != statement.target:
            return False
    return not nest.fused_reductions
