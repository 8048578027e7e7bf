"""The routines that leave the weights alone: scoring patterns, and replaying their phases."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import sympy
from sympy import Expr

from clengine.formula.functions import Where
from clengine.plan.calculus.energy import energy
from clengine.plan.calculus.lowering import Activity, Lowering, View
from clengine.plan.calculus.subsets import gathered
from clengine.plan.ir.builder import external
from clengine.plan.ir.statements import Ref, Scope
from clengine.plan.phases.averaging import mean
from clengine.plan.phases.context import PhaseContext
from clengine.plan.phases.pattern import Pattern
from clengine.plan.phases.relaxing import (
    Relaxation,
    convergence,
    length_of,
    measure,
    on_its_own,
    relax,
    report,
)
from clengine.plugin.learning import Phase
from clengine.system.dual import cost_terms
from clengine.system.parts import System


def frozen_phases(system: System) -> list[Phase]:
    if system.learning:
        return system.learning.rule.phases()
    return [Phase("free" if system.simulated_beta == 0 else "forced", beta=system.simulated_beta)]


@contextmanager
def each_pattern(lowering: Lowering) -> Iterator[tuple[Expr, Pattern]]:
    count = lowering.count("count:patterns")
    with lowering.builder.loop("pattern", count, lowering.patterns) as position:
        yield position, Pattern.fetch(lowering, position)


def score(lowering: Lowering) -> None:
    phases = frozen_phases(lowering.system)
    with each_pattern(lowering) as (position, pattern):
        endings = relax(lowering, pattern, phases)
        measure(lowering, phases, endings, position)
        if phases[0].start:
            endings = relax(lowering, pattern, [on_its_own(phases[0])])
        for name in pattern.targets:
            answer = mean(lowering, endings[phases[0].name].view.seen[name].v)
            _store(lowering, f"answer:{name}", name, position, answer)


def cost(lowering: Lowering) -> None:
    """What a weak push descends, at the free state: the teachers' energy, or else the loss."""
    free, costs = on_its_own(frozen_phases(lowering.system)[0]), copy.copy(lowering)
    costs.system = replace(lowering.system, terms=tuple(cost_terms(lowering.system)))
    with each_pattern(lowering) as (position, pattern):
        ending = relax(lowering, pattern, [free])[free.name]
        value = energy(costs, replace(ending.view, beta=sympy.S.One))
        report(lowering, position, cost=mean(lowering, value), **convergence([ending]))


def replay(lowering: Lowering) -> None:
    builder, times = lowering.builder, lowering.count("count:times")
    carried: dict[Ref, Ref] = {}

    def watch(relaxation: Relaxation) -> None:
        context = relaxation.context
        carried.update(take_up(relaxation, position))
        owner = length_of(lowering.system, context.phase)
        # The steps done before the first moment, and then at each.
        steps = lowering.series(f"moments:{owner}", Scope.SHARED, "index")
        with builder.loop("moment", times) as moment:
            relaxation.advance(steps.at(moment + 1) - steps.at(moment), steps.at(moment))
            own = relaxation.own()
            view = context.view(own, "others_see_state")
            record_state(
                lowering, context, context.phase.name, position * times + moment, own, view
            )

    with each_pattern(lowering) as (position, pattern):
        endings = relax(lowering, pattern, frozen_phases(lowering.system), watch=watch)
        for after, variable in carried.items():
            builder.assign(after, variable)
        for name, ending in endings.items():
            found = convergence([ending])
            report(lowering, position, **{f"{name}:{key}": value for key, value in found.items()})


def take_up(relaxation: Relaxation, position: Expr) -> dict[Ref, Ref]:
    """Let a simulation go on from an earlier call. Returns where to leave what for the next."""
    lowering, carried = relaxation.context.lowering, dict[Ref, Ref]()
    if lowering.system.learning:
        return carried
    goes_on = external("goes on", Scope.MEMBER)
    for name, variable in relaxation.variables().items():
        before, after = (
            external(f"{side}:{name}", Scope.MEMBER, variable.index, position)
            for side in ("before", "after")
        )
        lowering.builder.assign(variable, Where(goes_on, before, variable))
        carried[after] = variable
    return carried


def record_state(
    lowering: Lowering,
    context: PhaseContext,
    label: str,
    row: Expr,
    own: dict[str, Activity],
    view: View,
) -> None:
    for group in lowering.system.replayed:
        name, root = group.name, lowering.system.root_of(group.name)
        _store(lowering, f"{label}:v:{name}", name, row, view.seen[name].v)
        if group.field:
            continue
        u = own[root.name].x / context.gain(root, view.arrays) if root.name in own else sympy.nan
        u = Where(view.pinned.get(root.name, 0), sympy.nan, u)
        _store(lowering, f"{label}:u:{name}", name, row, gathered(lowering, group, u))
    report(lowering, row, **{f"{label}:energy": energy(lowering, view)})


def _store(lowering: Lowering, label: str, group: str, row: Expr, value: Expr) -> None:
    axes = lowering.system.state_axes(group)
    lowering.builder.assign(external(f"out:{label}", Scope.MEMBER, axes, row), value)
