"""The phases of one pattern, and what is measured at their ends."""

from collections.abc import Callable, Iterable

import sympy
from sympy import Expr

from clengine.formula.functions import Below, Larger
from clengine.plan.energy import energy, loss
from clengine.plan.following import Following
from clengine.plan.ir import Scope, Together
from clengine.plan.network import Network
from clengine.plan.pattern import Pattern
from clengine.plan.setting import Ending, Setting
from clengine.plan.solving import Solving
from clengine.plugin.dynamics import Solver
from clengine.plugin.learning import Phase
from clengine.system.parts import System

Relaxation = Following | Solving


def length_of(system: System, phase: Phase) -> str:
    """Whose duration applies to a phase."""
    taught = phase.beta != 0 or phase.nudge is not None
    return "rule" if taught and system.learning and system.learning.has_own_duration else "dynamics"


def steps_of(network: Network, phase: Phase) -> Expr:
    """The most that a phase may take."""
    return network.count(f"steps:{length_of(network.system, phase)}")


def turns_of(phases: list[Phase]) -> list[dict[Phase, Expr | float]]:
    """The phases that relax before each update, with their weights in it. None is continual."""
    turns: dict[int, dict[Phase, Expr | float]] = {}
    for phase in (phase for phase in phases if not phase.continual):
        # A continual phase takes the signal of its start away by itself.
        taken = sum(each.weight for each in phases if each.continual and each.start == phase.name)
        turns.setdefault(phase.update, {})[phase] = phase.weight + taken
    return [turns[update] for update in sorted(turns)]


def relax(
    network: Network,
    pattern: Pattern,
    phases: Iterable[Phase],
    earlier: dict[str, Ending] | None = None,
    advance: Callable[[Relaxation], None] | None = None,
) -> dict[str, Ending]:
    """Run each phase once the one that it starts from has ended."""
    kind = Solving if isinstance(network.system.integrator, Solver) else Following
    endings, waiting = dict(earlier or {}), list(phases)
    while waiting:
        ready = [phase for phase in waiting if phase.start is None or phase.start in endings]
        if not ready:
            raise ValueError(f"phase {waiting[0].name!r} starts from one that does not precede it")
        waiting = [phase for phase in waiting if phase not in ready]
        running: list[Relaxation] = [
            kind(Setting(network, pattern, phase, endings.get(phase.start or "")))
            for phase in ready
        ]
        with network.script.inside(Together()):
            for phase, relaxation in zip(ready, running, strict=True):
                if advance:
                    advance(relaxation)
                else:
                    relaxation.advance(steps_of(network, phase))
        endings |= {phase.name: each.finish() for phase, each in zip(ready, running, strict=True)}
    return endings


def measure(
    network: Network, phases: list[Phase], endings: dict[str, Ending], position: Expr
) -> None:
    free = endings[phases[0].name]
    energies = {
        phase.name: network.script.keep("energy", energy(network, endings[phase.name].view))
        for phase in phases
        if phase.weight != 0 or phase is phases[0]
    }
    contrast = sympy.Add(*(phase.weight * energies.get(phase.name, 0) for phase in phases))
    report(network, position, contrast=contrast, energy=energies[phases[0].name])
    report(
        network, position, loss=loss(network, free.view), **convergence(network, endings.values())
    )


def convergence(network: Network, endings: Iterable[Ending]) -> dict[str, Expr]:
    tolerance = network.system.tolerance
    worst = unconverged = singular = runaway = sympy.S.Zero
    for ending in endings:
        residual = network.script.keep("residual", ending.residual)
        worst = Larger(worst, residual)
        unconverged += Below(0, tolerance) * (1 - Below(residual, tolerance))
        singular += ending.singular
        runaway += ending.runaway
    return {"residual": worst, "unconverged": unconverged, "singular": singular, "runaway": runaway}


def report(network: Network, position: Expr, **metrics: Expr) -> None:
    for name, value in metrics.items():
        network.script.assign(network.series(f"out:{name}", Scope.MEMBER).at(position), value)
