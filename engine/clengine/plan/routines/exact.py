"""The exact gradient of a batch, and the angle that a rule's estimate makes with it."""

import math

import sympy
from sympy import Expr

from clengine.plan.calculus.lowering import Lowering, stored_axes
from clengine.plan.calculus.signals import Gradients
from clengine.plan.ir.statements import Ref, Scope
from clengine.plan.phases.adjoint import dual_lowering
from clengine.plan.phases.context import PhaseContext, PhaseResult
from clengine.plan.phases.held_adjoint import with_shifts
from clengine.plan.phases.relaxing import measure, relax
from clengine.plan.routines.batch import Batch
from clengine.plugin.learning import Phase
from clengine.system.parts import Quantity
from clengine.system.symbols import Array


def exact_gradients(
    lowering: Lowering, batch: Batch, free: Phase, reports: bool
) -> tuple[dict[Quantity, Ref], PhaseResult]:
    """Each is stored before any parameter changes. Also returns the batch's free states."""
    system, dual = lowering.system, dual_lowering(lowering)
    with batch.patterns() as (slot, position, pattern):
        ending = relax(lowering, pattern, [free])[free.name]
        ending = with_shifts(PhaseContext(lowering, pattern, free), dual, ending)
        if reports:
            measure(lowering, [free], {free.name: ending}, position)
        kept = batch.kept(ending, slot)
    gradient_of = Gradients(dual, [(batch.share, kept.signal_view)], batch.axes)
    gradients = {}
    for quantity in system.learned:
        # Unlike a rule, it knows the factor of a `mismatch`. It looks through a `quantum`.
        factors = quantity.effective.atoms(Array) if quantity.effective else ()
        gradient = lowering.resolve(sympy.Mul(*factors)) * gradient_of(quantity)
        gradients[quantity] = lowering.builder.copy(
            "exact", gradient, stored_axes(system, quantity)
        )
    return gradients, kept


def report_angle(lowering: Lowering, quantity: Quantity, one: Ref, other: Ref, row: Expr) -> None:
    """In degrees, and NaN if either is 0. Unlike `acos`, this keeps its digits at small angles."""
    builder = lowering.builder

    def length(value: Expr) -> Expr:
        return builder.copy("length", sympy.sqrt(builder.reduce("sum", value**2, one.index)))

    a, b = one / length(one), other / length(other)
    angle = 2 * sympy.atan(length(a - b) / length(a + b)) * 180 / math.pi
    builder.assign(lowering.series(f"out:angle:{quantity.name}", Scope.MEMBER).at(row), angle)
