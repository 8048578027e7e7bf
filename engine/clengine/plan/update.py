"""From gradients to new parameters."""

from collections.abc import Callable

import sympy
from sympy import Expr

from clengine.formula.functions import Divide, Floor, Larger, Smaller, Where, clip
from clengine.plan.frames import multiplicity
from clengine.plan.ir import Scope, When
from clengine.plan.network import Network, stored_axes
from clengine.plan.noise import Noise
from clengine.plan.script import Script
from clengine.plugin.learning import Entry
from clengine.system.parts import Quantity, Term
from clengine.system.symbols import Array, Axis


def update(
    network: Network,
    gradient_of: Callable[[Quantity], Expr],
    turn: Expr | int = 0,
    turns: Expr | int = 1,
) -> None:
    """The update number `turn`, from 0, of the `turns` that a step makes."""
    system, script = network.system, network.script
    learned = [Array(quantity.name) for quantity in system.learned]
    # A gradient that reads learned parameters is stored before any of them changes. The others
    # are computed right where they are applied, so that a backend need never store them.
    early = {
        quantity.name: script.copy("gradient", gradient_of(quantity), stored_axes(system, quantity))
        for quantity in system.learned
        if any(_reads_parameters(term, Array(quantity.name), learned) for term in system.terms)
    }
    for quantity in system.learned:
        _apply(network, quantity, early.get(quantity.name) or gradient_of(quantity), turn, turns)


def _reads_parameters(term: Term, symbol: Array, learned: list[Array]) -> bool:
    # A leak's signal reads the gain, through x.
    return term.energy.has(symbol) and (term.is_leak or term.energy.diff(symbol).has(*learned))


def _apply(
    network: Network, quantity: Quantity, gradient: Expr, turn: Expr | int, turns: Expr | int
) -> None:
    assert network.system.learning and quantity.rate is not None
    script, optimizer = network.script, network.system.learning.optimizer
    value = network.stored("array", quantity)
    memory = {name: network.stored(f"memory {name}", quantity) for name in optimizer.memory}
    count = (network.series("count", Scope.SHARED).at(network.step) - 1) * turns + turn + 1
    rate = network.resolve(quantity.rate)
    change, after = optimizer.update(Entry(value, gradient, rate, memory, count))
    if any(formula.has(*memory.values()) for formula in (change, *after.values())):
        gradient = script.keep("gradient", gradient)
        change, after = optimizer.update(Entry(value, gradient, rate, memory, count))
        kept = {name: script.copy("memory", after[name], value.index) for name in memory}
        change = script.copy("change", _with_scalars_kept(script, change), value.index)
        for name, entry in memory.items():
            script.assign(entry, kept[name])
    if quantity.update_quantum is not None:
        change = _quantised(network, quantity, change, value.index, turn)
    script.assign(value, within_bounds(network, quantity, value + change))


def _with_scalars_kept(script: Script, value: Expr) -> Expr:
    """Powers that are the same for every entry are computed once."""
    powers = sorted(
        (p for p in value.atoms(sympy.Pow) if not p.has(Axis)), key=sympy.default_sort_key
    )
    return value.xreplace({power: script.keep("power", power) for power in powers})


def _quantised(
    network: Network, quantity: Quantity, change: Expr, axes: tuple[Axis, ...], turn: Expr | int
) -> Expr:
    """Rounded up or down at random, so that on average no small change is lost."""
    assert network.system.learning and quantity.update_quantum is not None
    noise = Noise.at(network, network.step * network.system.learning.batch)
    draw = noise.uniform(f"update {quantity.name}", axes, turn)
    steps = network.script.copy(
        "quanta", Floor(Divide(change, quantity.update_quantum) + draw), axes
    )
    if (
        any(t.repeats > 1 and t.energy.has(Array(quantity.name)) for t in network.system.terms)
        and axes
    ):
        steps = steps.buffer.at(Smaller(*axes), Larger(*axes))  # both halves move as one
    return quantity.update_quantum * steps


def within_bounds(network: Network, quantity: Quantity, value: Expr) -> Expr:
    if quantity.bounds == (None, None):
        return value
    return Where(exists(network, quantity), clip(value, *network.limits(quantity.bounds)), 0)


def exists(network: Network, quantity: Quantity) -> Expr:
    """0 for an entry that stands for no element, such as that of a unit with itself."""
    owners = [term for term in network.system.terms if term.energy.has(Array(quantity.name))]
    return multiplicity(owners[0]) if owners and quantity.axes else sympy.S.One


def snapshot(network: Network) -> None:
    row = network.series("snapshot", Scope.SHARED, "index").at(network.step)
    with network.script.inside(When(row)):
        for quantity in network.system.learned:
            value = network.stored("array", quantity)
            network.script.assign(network.stored("out:snapshot", quantity, row), value)
