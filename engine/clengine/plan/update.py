"""From gradients to new parameters."""

from collections.abc import Callable
from functools import partial

import sympy
from sympy import Expr

from clengine.formula.functions import Where, clip
from clengine.plan.frames import multiplicity
from clengine.plan.ir import Scope, When
from clengine.plan.network import Network, stored_axes
from clengine.system.parts import Quantity
from clengine.system.symbols import INTEGRAL, Array


def update(network: Network, gradient_of: Callable[[Quantity], Expr]) -> None:
    system, script = network.system, network.script
    learned = [Array(quantity.name) for quantity in system.learned]
    # A gradient that reads learned parameters is stored before any of them changes. The others
    # are computed right where they are applied, so that a backend need never store them.
    early = {
        quantity.name: script.copy("gradient", gradient_of(quantity), stored_axes(system, quantity))
        for quantity in system.learned
        if any(t.energy.diff(Array(quantity.name)).has(INTEGRAL, *learned) for t in system.terms)
    }
    for quantity in system.learned:
        _apply(network, quantity, early.get(quantity.name) or gradient_of(quantity))


def _apply(network: Network, quantity: Quantity, gradient: Expr) -> None:
    assert network.system.learning and quantity.rate is not None
    script, optimizer = network.script, network.system.learning.optimizer
    value = network.stored("array", quantity)
    memory = {name: network.stored(f"memory {name}", quantity) for name in optimizer.memory}
    count = network.series("count", Scope.SHARED).at(network.step)
    rule = partial(
        optimizer.update, rate=network.resolve(quantity.rate), memory=memory, count=count
    )
    change, after = rule(gradient)
    if any(formula.has(*memory.values()) for formula in (change, *after.values())):
        change, after = rule(script.keep("gradient", gradient))
        kept = {name: script.copy("memory", after[name], value.index) for name in memory}
        change = script.copy("change", change, value.index)
        for name, entry in memory.items():
            script.assign(entry, kept[name])
    script.assign(value, within_bounds(network, quantity, value + change))


def within_bounds(network: Network, quantity: Quantity, value: Expr) -> Expr:
    if quantity.bounds == (None, None):
        return value
    clipped = clip(value, *(None if s is None else network.resolve(s) for s in quantity.bounds))
    owners = [term for term in network.system.terms if term.energy.has(Array(quantity.name))]
    exists = multiplicity(owners[0]) if owners and quantity.axes else sympy.S.One
    return Where(exists, clipped, 0)


def snapshot(network: Network) -> None:
    row = network.series("snapshot", Scope.SHARED, "index").at(network.step)
    with network.script.inside(When(row)):
        for quantity in network.system.learned:
            value = network.stored("array", quantity)
            network.script.assign(network.stored("out:snapshot", quantity, row), value)
