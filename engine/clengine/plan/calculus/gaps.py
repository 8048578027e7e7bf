"""The gap of a discrete unit: how far the energy rises as it goes from its low value to its high.

    gap[n] = E(v[n] = high) - E(v[n] = low)        with all other units as they are

Where a group is local (`system/neighbours.py`), that is the sum of a slope with a difference in
place of each derivative. Otherwise the unit is set to both values, and the energies are compared.
"""

from dataclasses import replace

from sympy import Expr

from clengine.formula.functions import Where
from clengine.plan.calculus.energy import Fixed, energy_change, sum_over_incident
from clengine.plan.calculus.fields import with_fields
from clengine.plan.calculus.lowering import Activity, Lowering, View
from clengine.plan.calculus.subsets import with_subsets
from clengine.system.neighbours import is_local
from clengine.system.parts import Group
from clengine.system.symbols import INTEGRAL, V, Variable, X


def local_gap(lowering: Lowering, view: View, group: Group, at: Fixed) -> Expr:
    assert group.values
    low, high = group.values.low, group.values.high

    def difference(formula: Expr, own: Variable) -> Expr:
        if own == V:
            formula = formula.xreplace({INTEGRAL: group.activation.integral}).xreplace({X: V})
        return formula.xreplace({own: high}) - formula.xreplace({own: low})

    return sum_over_incident(lowering, view, group.name, difference, at=at).xreplace(at)


def gap_of_one(lowering: Lowering, view: View, group: Group, unit: Expr) -> Expr:
    """For any energy, at the cost of all the fields and terms that read the group."""
    assert group.values
    system = lowering.system
    stale = system.downstream([group.name])
    gone = {*stale, *(alias.name for alias in system.aliases(group.name))}
    others = {name: activity for name, activity in view.seen.items() if name not in gone}

    def with_value(value: Expr) -> View:
        v = Where(group.axis - unit, view.seen[group.name].v, value)
        v = lowering.builder.copy("tried", v, (group.axis,))
        seen = with_subsets(lowering, others | {group.name: Activity(v, v)})
        return with_fields(lowering, replace(view, seen=seen), stale)

    return energy_change(lowering, with_value(group.values.low), with_value(group.values.high))


def mean_slope(lowering: Lowering, view: View, group: Group) -> Expr:
    """Of each unit: its gap, over the way between its values."""
    assert group.values
    way, builder = group.values.high - group.values.low, lowering.builder
    if is_local(lowering.system, group.name):
        return local_gap(lowering, view, group, {}) / way
    gaps = builder.variable("gaps", 0, (group.axis,))
    with builder.loop("unit", group.axis.size) as unit:
        builder.assign(gaps.buffer.at(unit), gap_of_one(lowering, view, group, unit))
    return gaps / way
