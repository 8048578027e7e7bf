"""Transposed copies: which matrices are worth one, and how a copy is made in whole vectors."""

from dataclasses import dataclass, replace

import sympy

from clengine.backend import tuning
from clengine.backend.compiled.blas import MatrixProduct, matrix_product
from clengine.backend.compiled.layout import Layout
from clengine.plan.ir.statements import (
    Assign,
    Block,
    Buffer,
    Loop,
    Ref,
    Scope,
    Statement,
    substituted,
    walk,
    writes,
)
from clengine.system.symbols import Axis


def with_transposes(loop: Loop, layout: Layout, in_lockstep: bool) -> tuple[list[Assign], Loop]:
    """Copies of matrices along whose rows the patterns sum, and the loop that reads those."""
    changing, copies = writes([loop]), {}

    def wanted(statement: Statement) -> MatrixProduct | None:
        product = matrix_product(statement) if isinstance(statement, Assign) else None
        if not (product and product.is_transposed) or product.right.buffer in changing:
            return None
        if in_lockstep:  # a sparse product copies its strips anyway
            return None if product.is_sparse else product
        is_narrow = product.inner.size <= tuning.NARROW_ROW_REGISTERS * layout.native
        is_worth_it = loop.usual >= tuning.LEAST_PATTERNS_FOR_A_COPY
        is_long = product.columns.size >= tuning.LEAST_ROWS_FOR_A_COPY
        return product if is_narrow and is_worth_it and is_long else None

    for product in filter(None, map(wanted, walk(loop.body))):
        axes = product.inner, product.columns
        name = f"{product.right.buffer.name} as {axes} for {loop.counter.name}"
        shape = tuple(axis.size for axis in axes)
        copies[product.right] = Buffer(name, shape, Scope.TEMPORARY, "real").at(*axes)

    def reading(statement: Statement) -> Statement:
        if isinstance(statement, Block):
            return replace(statement, body=list(map(reading, statement.body)))
        product = wanted(statement)
        return (
            substituted(statement, {product.right: copies[product.right]}) if product else statement
        )

    body = list(map(reading, loop.body)) if copies else loop.body
    return [Assign(copy, ref) for ref, copy in copies.items()], replace(loop, body=body)


@dataclass(frozen=True)
class Run:
    """Some axes of a copy that can be walked as one."""

    size: int
    target_step: int
    source_step: int

    def continues(self, inner: "Run") -> bool:
        """Whether one step of it is the whole length of `inner`, in both arrays."""
        return (
            self.target_step == inner.size * inner.target_step
            and self.source_step == inner.size * inner.source_step
        )


@dataclass(frozen=True)
class Transpose:
    along_target: Run
    along_source: Run
    others: list[Run]


def transpose_of(statement: Assign, layout: Layout) -> Transpose | None:
    """If it only copies, and its two arrays run along different axes, both long enough."""
    target, source = statement.target, statement.value
    if not isinstance(source, Ref) or statement.over or statement.adds or layout.members > 1:
        return None
    if source.buffer.kind == "index" or len(statement.axes) < 2:
        return None
    target_steps, source_steps = (_steps(ref, statement.axes, layout) for ref in (target, source))
    if not (target_steps and source_steps):
        return None
    runs: list[Run] = []
    for axis in sorted(statement.axes, key=target_steps.__getitem__):
        run = Run(axis.size, target_steps[axis], source_steps[axis])
        if runs and run.continues(runs[-1]):
            runs[-1] = replace(runs[-1], size=runs[-1].size * run.size)
        elif axis.size > 1:
            runs.append(run)
    long = [run for run in runs if run.size >= layout.native]
    along_target = next((run for run in long if run.target_step == 1), None)
    along_source = next((run for run in long if run.source_step == 1), None)
    if not (along_target and along_source) or along_target is along_source:
        return None
    others = [run for run in reversed(runs) if run not in (along_target, along_source)]
    return Transpose(along_target, along_source, others)


def _steps(ref: Ref, axes: tuple[Axis, ...], layout: Layout) -> dict[Axis, int] | None:
    """How far each axis moves in memory, if the entry's place is a plain sum of them."""
    strides = layout.strides(ref.buffer)
    place = sympy.Add(*(index * stride for index, stride in zip(ref.index, strides, strict=True)))
    steps = dict.fromkeys(axes, 0)
    for summand in sympy.Add.make_args(place):
        factor, rest = summand.as_coeff_Mul()
        if rest in steps:
            steps[rest] += int(factor)
        elif rest.has(Axis):
            return None
    return steps
