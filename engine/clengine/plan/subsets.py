"""Between a group and its named subsets. A subset has no state of its own."""

import numpy as np
from sympy import Expr

from clengine.formula.functions import Where
from clengine.plan.network import Activity, Network
from clengine.system.parts import Group


def unit_of(network: Network, group: Group, index: Expr) -> Expr:
    """The index within the root of a group's unit."""
    if group.root is None:
        return index
    units = np.array(group.units)
    return network.table(f"{group.name}:units", len(units), lambda edges: units).at(index)


def gathered(network: Network, group: Group, value: Expr) -> Expr:
    """A value on the units of the root, on those of the group."""
    root = network.system.root_of(group.name)
    return value.xreplace({root.axis: unit_of(network, group, group.axis)})


def membership(network: Network, subset: Group) -> tuple[Expr, Expr]:
    """For each unit of the root: whether it is in the subset, and where."""
    axis = network.system.root_of(subset.name).axis
    places, inside = np.zeros(axis.size, int), np.zeros(axis.size)
    places[list(subset.units)], inside[list(subset.units)] = np.arange(subset.axis.size), 1
    return (
        network.table(f"{subset.name}:inside", axis.size, lambda edges: inside, "real").at(axis),
        network.table(f"{subset.name}:places", axis.size, lambda edges: places).at(axis),
    )


def spread(network: Network, subset: Group, value: Expr, elsewhere: Expr | int) -> Expr:
    """A value on the units of a subset, on those of its root."""
    inside, place = membership(network, subset)
    return Where(inside, value.xreplace({subset.axis: place}), elsewhere)


def activity_of(network: Network, subset: Group, whole: Activity) -> Activity:
    v, x = (gathered(network, subset, value) for value in (whole.v, whole.x))
    return Activity(v if whole.changing else network.script.keep("subset", v), x, whole.changing)


def with_subsets(network: Network, activities: dict[str, Activity]) -> dict[str, Activity]:
    return activities | {
        name: activity_of(network, group, activities[group.root])
        for name, group in network.system.groups.items()
        if group.root in activities and name not in activities
    }
