"""The routine that finds where a relaxation diverges."""

import copy
from collections.abc import Iterator
from dataclasses import replace

import sympy
from sympy import Expr

from clengine.formula.functions import Below, absolute
from clengine.plan.energy import energy, local
from clengine.plan.frozen import each_pattern, frozen_phases, take_up
from clengine.plan.ir import Scope
from clengine.plan.network import Network
from clengine.plan.phases import Relaxation, relax, steps_of
from clengine.system.derive import slope

HUGE = 1e30


def blame(network: Network) -> None:
    """Each phase goes on until a reading is huge or NaN, and leaves its last two readings."""
    script = network.script

    def watch(relaxation: Relaxation) -> None:
        phase = relaxation.setting.phase
        take_up(relaxation, position)
        begun, steps = sympy.S.Zero, steps_of(network, phase)
        if not network.system.learning:
            begun, steps = network.count("count:begun"), network.count("count:watched")
        with script.loop("time", steps + 1) as time:
            readings = {name: script.keep("reading", r) for name, r in _readings(relaxation)}
            for name, value in (readings | {"time": time}).items():
                earlier, last = (
                    network.series(f"out:{phase.name}/{age}/{name}", Scope.MEMBER).at(position)
                    for age in ("earlier", "last")
                )
                script.assign(earlier, last)
                script.assign(last, value)
            script.proceed_if(Below(sympy.Add(*readings.values()), HUGE) * Below(time, steps))
            relaxation.advance(sympy.S.One, begun + time)

    with each_pattern(network) as (position, pattern):
        relax(network, pattern, frozen_phases(network.system), watch=watch)


def _readings(relaxation: Relaxation) -> Iterator[tuple[str, Expr]]:
    """The size of the state, and of each term's energy and of its force on each group."""
    network, own = relaxation.setting.network, relaxation.own()
    system, view = network.system, relaxation.setting.view(own, "others_see_state")

    def size(value: Expr, group: str) -> Expr:
        return network.script.reduce("size", absolute(value), system.state_axes(group))

    yield "state", sympy.Add(*(size(activity.x, group) for group, activity in own.items()))
    for term in system.terms:
        alone = copy.copy(network)
        alone.system = replace(system, terms=(term,))
        roots = [system.root_of(name).name for name in term.groups]
        yield f"energy/{term.name}/{roots[-1]}", absolute(energy(alone, view))
        for group in (name for name in own if name in roots):
            force = local(alone, view, group, slope, own[group])
            yield f"force/{term.name}/{group}", size(force, group)
