"""The routine that finds where a relaxation diverges."""

import copy
from collections.abc import Iterator
from dataclasses import replace

import sympy
from sympy import Expr

from clengine.formula.functions import Below, absolute
from clengine.plan.calculus.energy import energy, sum_over_incident
from clengine.plan.calculus.lowering import Lowering
from clengine.plan.ir.builder import external
from clengine.plan.ir.statements import Scope
from clengine.plan.phases.relaxing import Relaxation, relax, steps_of
from clengine.plan.routines.frozen import each_pattern, frozen_phases, take_up
from clengine.system.derive import slope

HUGE = 1e30


def blame(lowering: Lowering) -> None:
    """Each phase goes on until a reading is huge or NaN, and leaves its last two readings."""
    builder = lowering.builder

    def watch(relaxation: Relaxation) -> None:
        phase = relaxation.context.phase
        take_up(relaxation, position)
        begun, steps = sympy.S.Zero, steps_of(lowering, phase)
        if not lowering.system.learning:
            begun, steps = lowering.count("count:begun"), lowering.count("count:watched")
        with builder.loop("time", steps + 1) as time:
            readings = {name: builder.keep("reading", r) for name, r in _readings(relaxation)}
            for name, value in (readings | {"time": time}).items():
                earlier, last = (
                    lowering.series(f"out:{phase.name}/{age}/{name}", Scope.MEMBER).at(position)
                    for age in ("earlier", "last")
                )
                builder.assign(earlier, last)
                builder.assign(last, value)
            builder.break_unless(Below(sympy.Add(*readings.values()), HUGE) * Below(time, steps))
            relaxation.advance(sympy.S.One, begun + time)

    with each_pattern(lowering) as (position, pattern):
        endings = relax(lowering, pattern, frozen_phases(lowering.system), watch=watch)
        for phase, ending in endings.items():
            for group, drift in ending.verdict.drift.items():
                axes = lowering.system.state_axes(group)
                port = external(f"out:{phase}/drift/{group}", Scope.MEMBER, axes, position)
                builder.assign(port, drift)


def _readings(relaxation: Relaxation) -> Iterator[tuple[str, Expr]]:
    """The size of the state, and of each term's energy and of its force on each group."""
    lowering, own = relaxation.context.lowering, relaxation.own()
    system, view = lowering.system, relaxation.context.view(own, "others_see_state")

    def size(value: Expr, group: str) -> Expr:
        return lowering.builder.reduce("size", absolute(value), system.state_axes(group))

    yield "state", sympy.Add(*(size(activity.x, group) for group, activity in own.items()))
    for term in system.terms:
        alone = copy.copy(lowering)
        alone.system = replace(system, terms=(term,))
        roots = system.roots_under(term.moved)
        yield (
            f"energy/{term.name}/{system.root_of(term.groups[-1]).name}",
            absolute(energy(alone, view)),
        )
        for group in (name for name in own if name in roots):
            force = sum_over_incident(alone, view, group, slope, own[group])
            yield f"force/{term.name}/{group}", size(force, group)
