"""From gradients to new parameters."""

from collections.abc import Callable
from functools import partial

import numpy as np
import sympy
from sympy import Expr

from clengine.formula.functions import Divide, Floor, Larger, Smaller, Where, clip
from clengine.formula.indices import Edges, flat_index
from clengine.plan.calculus.frames import multiplicity
from clengine.plan.calculus.lowering import Lowering, stored_axes
from clengine.plan.ir.builder import Builder
from clengine.plan.ir.statements import Scope, When
from clengine.plan.phases.noise import Noise
from clengine.plugin.learning import Entry, decay_of
from clengine.system.definition import Term
from clengine.system.derive import Drive
from clengine.system.parts import Quantity, System
from clengine.system.symbols import INTEGRAL, Array, Axis, shape_of
from clengine.system.values import Symmetry


def update(
    lowering: Lowering,
    gradient_of: Callable[[Quantity], Expr],
    number: Expr | int = 0,
    per_step: Expr | int = 1,
    quantities: list[Quantity] | None = None,
) -> None:
    """Move `quantities`, by default all that learn, by the optimizer.

    A step makes `per_step` updates, and `number` counts them from 0.
    """
    system, builder = lowering.system, lowering.builder
    quantities = system.learned if quantities is None else quantities
    # A gradient that reads learned parameters is stored before any of them changes. The others
    # are computed right where they are applied, so that a backend need never store them.
    early = {
        quantity.name: builder.copy(
            "gradient", gradient_of(quantity), stored_axes(system, quantity)
        )
        for quantity in quantities
        if _reads_parameters(system, quantity)
    }
    for quantity in quantities:
        gradient = early.get(quantity.name) or gradient_of(quantity)
        _apply(lowering, quantity, gradient, number, per_step)


def _reads_parameters(system: System, quantity: Quantity) -> bool:
    learned = [Array(use.name) for each in system.learned for use in system.uses_of(each)]
    if quantity.update:
        formula = quantity.update.formula
        # An entry may read itself. A drive reads all of them, and an integral reads the gain.
        if formula.has(Drive, INTEGRAL, *set(learned) - {Array(quantity.name)}):
            return True
    for symbol in (Array(use.name) for use in system.uses_of(quantity)):
        for term in system.terms:
            # A leak's signal reads the gain, through x.
            if term.energy.has(symbol) and (term.is_leak or term.energy.diff(symbol).has(*learned)):
                return True
        for field in (each for each in system.fields.values() if symbol in each.arrays):
            slopes = sympy.Tuple(*(each.diff(symbol) for each in (field.offset, *field.formulas)))
            if field.reduce == "logsumexp" or slopes.has(*learned):
                return True
    return False


def _apply(
    lowering: Lowering, quantity: Quantity, gradient: Expr, number: Expr | int, per_step: Expr | int
) -> None:
    assert lowering.system.learning and quantity.rate is not None
    builder, optimizer = lowering.builder, lowering.system.learning.optimizer
    value = lowering.stored("array", quantity)
    memory = {name: lowering.stored(f"memory {name}", quantity) for name in optimizer.memory}
    count = (lowering.series("count", Scope.SHARED).at(lowering.step) - 1) * per_step + number + 1
    rate = lowering.resolve(quantity.rate)
    gradient += decay_of(optimizer) * value
    change, after = optimizer.update(Entry(value, gradient, rate, memory, count))
    if any(formula.has(*memory.values()) for formula in (change, *after.values())):
        gradient = builder.keep("gradient", gradient)
        change, after = optimizer.update(Entry(value, gradient, rate, memory, count))
        kept = {name: builder.copy("memory", after[name], value.index) for name in memory}
        change = builder.copy("change", _with_scalars_kept(builder, change), value.index)
        for name, entry in memory.items():
            builder.assign(entry, kept[name])
    if quantity.update_quantum is not None:
        change = _quantised(lowering, quantity, change, value.index, number)
    if not (value + change).has(value):  # a parameter that nothing reads would be no state
        change = builder.copy("change", change, value.index)
    builder.assign(value, within_bounds(lowering, quantity, value + change))


def _with_scalars_kept(builder: Builder, value: Expr) -> Expr:
    """Powers that are the same for every entry are computed once."""
    powers = sorted(
        (p for p in value.atoms(sympy.Pow) if not p.has(Axis)), key=sympy.default_sort_key
    )
    return value.xreplace({power: builder.keep("power", power) for power in powers})


def _quantised(
    lowering: Lowering, quantity: Quantity, change: Expr, axes: tuple[Axis, ...], number: Expr | int
) -> Expr:
    """Rounded up or down at random, so that on average no small change is lost."""
    assert quantity.update_quantum is not None
    draw = _noise_of_step(lowering).uniform(f"update {quantity.name}", axes, number)
    steps = lowering.builder.copy(
        "quanta", Floor(Divide(change, quantity.update_quantum) + draw), axes
    )
    return quantity.update_quantum * _as_one(lowering, quantity, steps)


def drawn(lowering: Lowering, quantity: Quantity, purpose: str) -> Expr:
    """Between 0 and 1, for each entry in this step."""
    axes = stored_axes(lowering.system, quantity)
    draw = _noise_of_step(lowering).uniform(f"{purpose} {quantity.name}", axes)
    return _as_one(lowering, quantity, lowering.builder.copy("draw", draw, axes))


def _noise_of_step(lowering: Lowering) -> Noise:
    assert lowering.system.learning
    return Noise.at(lowering, lowering.step * lowering.system.learning.batch)


def _as_one(lowering: Lowering, quantity: Quantity, value: Expr) -> Expr:
    """Entries that are one number all get the value of the first."""
    owner = lowering.system.owner_of(quantity)
    if quantity.axes and owner and owner.repeats > 1:
        return value.xreplace(_first_of_tied(lowering, owner))
    return value


def _first_of_tied(lowering: Lowering, term: Term) -> dict[Axis, Expr]:
    """For each entry of a parameter: the indices of the entry that stands for it."""
    axes = term.axes
    if len(axes) == 2:
        return {axes[0]: Smaller(*axes), axes[1]: Larger(*axes)}
    found: dict[Axis, Expr] = {}
    for axis, index in zip(axes, Symmetry(term).impose(np.indices(shape_of(axes))), strict=True):
        found[axis] = lowering.table(
            f"{term.name}:tied {len(found)}", index.size, partial(_entries, index)
        ).at(flat_index(axes))
    return found


def _entries(index: np.ndarray, edges: Edges) -> np.ndarray:
    return index.ravel()


def within_bounds(lowering: Lowering, quantity: Quantity, value: Expr) -> Expr:
    if quantity.bounds == (None, None):
        return value
    return Where(exists(lowering, quantity), clip(value, *lowering.limits(quantity.bounds)), 0)


def exists(lowering: Lowering, quantity: Quantity) -> Expr:
    """0 for an entry that stands for no element, such as that of a unit with itself."""
    owner = lowering.system.owner_of(quantity)
    return multiplicity(owner) if owner and quantity.axes else sympy.S.One


def snapshot(lowering: Lowering) -> None:
    row = lowering.series("snapshot", Scope.SHARED, "index").at(lowering.step)
    with lowering.builder.inside(When(row)):
        for quantity in lowering.system.learned:
            value = lowering.stored("array", quantity)
            lowering.builder.assign(lowering.stored("out:snapshot", quantity, row), value)
