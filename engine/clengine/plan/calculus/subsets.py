"""Between a group and its named subsets. A subset has no state of its own.

    gathered    value[units[k]]                              from the root to the subset
    spread      where(inside[i], value[places[i]], other)    from the subset to the root

A subset lists no unit twice, so the way back is a gather too, and needs no sum.
"""

import numpy as np
from sympy import Expr

from clengine.formula.functions import Where
from clengine.plan.calculus.lowering import Activity, Lowering
from clengine.system.parts import Group


def index_in_root(lowering: Lowering, group: Group, index: Expr) -> Expr:
    """The index within the root of a group's unit."""
    if group.root is None:
        return index
    units = np.array(group.units)
    return lowering.table(f"{group.name}:units", len(units), lambda edges: units).at(index)


def gathered(lowering: Lowering, group: Group, value: Expr) -> Expr:
    """A value on the units of the root, on those of the group."""
    root = lowering.system.root_of(group.name)
    return value.xreplace({root.axis: index_in_root(lowering, group, group.axis)})


def membership(lowering: Lowering, subset: Group) -> tuple[Expr, Expr]:
    """For each unit of the root: whether it is in the subset, and where."""
    axis = lowering.system.root_of(subset.name).axis
    places, inside = np.zeros(axis.size, int), np.zeros(axis.size)
    places[list(subset.units)], inside[list(subset.units)] = np.arange(subset.axis.size), 1
    return (
        lowering.table(f"{subset.name}:inside", axis.size, lambda edges: inside, "real").at(axis),
        lowering.table(f"{subset.name}:places", axis.size, lambda edges: places).at(axis),
    )


def spread(lowering: Lowering, subset: Group, value: Expr, elsewhere: Expr | int) -> Expr:
    """A value on the units of a subset, on those of its root."""
    inside, place = membership(lowering, subset)
    return Where(inside, value.xreplace({subset.axis: place}), elsewhere)


def activity_of(lowering: Lowering, subset: Group, whole: Activity) -> Activity:
    v, x = (gathered(lowering, subset, value) for value in (whole.v, whole.x))
    v = v if whole.changing else lowering.builder.keep("subset", v)
    if whole.tried_for is None:
        return Activity(v, x, whole.changing)
    return Activity(v, x, whole.changing, gathered(lowering, subset, whole.tried_for))


def with_subsets(lowering: Lowering, activities: dict[str, Activity]) -> dict[str, Activity]:
    return activities | {
        name: activity_of(lowering, group, activities[group.root])
        for name, group in lowering.system.groups.items()
        if group.root in activities and name not in activities
    }
