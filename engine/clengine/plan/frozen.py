"""The routines that leave the weights alone: scoring patterns, and replaying their phases."""

from collections.abc import Iterator
from contextlib import contextmanager

import sympy
from sympy import Expr

from clengine.formula.functions import Where
from clengine.plan.energy import energy, loss
from clengine.plan.ir import Ref, Scope
from clengine.plan.network import Activity, Network, View
from clengine.plan.pattern import Pattern
from clengine.plan.phases import Relaxation, convergence, length_of, measure, relax, report
from clengine.plan.script import external
from clengine.plan.setting import Setting
from clengine.plan.subsets import gathered
from clengine.plugin.learning import Phase
from clengine.system.parts import System
from clengine.system.symbols import BETA


def frozen_phases(system: System) -> list[Phase]:
    if system.learning:
        return system.learning.rule.phases()
    return [Phase("free" if system.simulated_beta == 0 else "forced", beta=system.simulated_beta)]


@contextmanager
def each_pattern(network: Network) -> Iterator[tuple[Expr, Pattern]]:
    count = network.count("count:patterns")
    with network.script.loop("pattern", count, network.patterns) as position:
        yield position, Pattern.fetch(network, position)


def score(network: Network) -> None:
    phases = frozen_phases(network.system)
    with each_pattern(network) as (position, pattern):
        endings = relax(network, pattern, phases)
        measure(network, phases, endings, position)
        for name in pattern.targets:
            _store(
                network, f"answer:{name}", name, position, endings[phases[0].name].view.seen[name].v
            )


def cost(network: Network) -> None:
    """What a weak push descends, at the free state: the teachers' energy, or else the loss."""
    free, *pushed = frozen_phases(network.system)
    is_taught = any(term.energy.has(BETA) for term in network.system.terms)
    with each_pattern(network) as (position, pattern):
        ending = relax(network, pattern, [free])[free.name]
        if is_taught and any(phase.beta != 0 for phase in pushed):
            value = energy(network, ending.view, lambda term: term.energy.diff(BETA))
        else:
            value = loss(network, ending.view)
        report(network, position, cost=value, residual=ending.verdict.residual)


def replay(network: Network) -> None:
    script, times = network.script, network.count("count:times")
    carried: dict[Ref, Ref] = {}

    def watch(relaxation: Relaxation) -> None:
        setting = relaxation.setting
        carried.update(take_up(relaxation, position))
        owner = length_of(network.system, setting.phase)
        # The steps done before the first moment, and then at each.
        steps = network.series(f"moments:{owner}", Scope.SHARED, "index")
        with script.loop("moment", times) as moment:
            relaxation.advance(steps.at(moment + 1) - steps.at(moment), steps.at(moment))
            own = relaxation.own()
            view = setting.view(own, "others_see_state")
            record_state(network, setting, setting.phase.name, position * times + moment, own, view)

    with each_pattern(network) as (position, pattern):
        endings = relax(network, pattern, frozen_phases(network.system), watch=watch)
        for after, variable in carried.items():
            script.assign(after, variable)
        for name, ending in endings.items():
            found = convergence([ending])
            report(network, position, **{f"{name}:{key}": value for key, value in found.items()})


def take_up(relaxation: Relaxation, position: Expr) -> dict[Ref, Ref]:
    """Let a simulation go on from an earlier call. Returns where to leave what for the next."""
    network, carried = relaxation.setting.network, dict[Ref, Ref]()
    if network.system.learning:
        return carried
    goes_on = external("goes on", Scope.MEMBER)
    for name, variable in relaxation.variables().items():
        before, after = (
            external(f"{side}:{name}", Scope.MEMBER, variable.index, position)
            for side in ("before", "after")
        )
        network.script.assign(variable, Where(goes_on, before, variable))
        carried[after] = variable
    return carried


def record_state(
    network: Network, setting: Setting, label: str, row: Expr, own: dict[str, Activity], view: View
) -> None:
    for name, group in network.system.groups.items():
        if network.system.moves(name):
            root = network.system.root_of(name)
            u = (
                own[root.name].x / setting.gain(root, view.arrays)
                if root.name in own
                else sympy.nan
            )
            u = Where(view.pinned.get(root.name, 0), sympy.nan, u)
            u = gathered(network, group, u)
            _store(network, f"{label}:u:{name}", name, row, u)
            _store(network, f"{label}:v:{name}", name, row, view.seen[name].v)
    report(network, row, **{f"{label}:energy": energy(network, view)})


def _store(network: Network, label: str, group: str, row: Expr, value: Expr) -> None:
    axes = network.system.state_axes(group)
    network.script.assign(external(f"out:{label}", Scope.MEMBER, axes, row), value)
