"""The phases of one pattern, and what is measured at their ends."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import sympy
from sympy import Expr

from clengine.formula.functions import Larger
from clengine.plan.calculus.energy import energy, energy_change, loss, of_teachers, without_teachers
from clengine.plan.calculus.lowering import Activity, Lowering, View
from clengine.plan.integration.motion import greatest
from clengine.plan.integration.verdicts import Verdict
from clengine.plan.ir.statements import Ref, Scope, Together
from clengine.plan.phases.averaging import Samples, mean
from clengine.plan.phases.context import PhaseContext, PhaseResult
from clengine.plan.phases.following import AdaptiveRelaxation, FlowRelaxation, GridRelaxation
from clengine.plan.phases.pattern import Pattern
from clengine.plan.phases.sampling import Sampling
from clengine.plan.phases.solving import SolverRelaxation
from clengine.plugin.dynamics import AdaptiveStep, Sampler, Solver
from clengine.plugin.learning import Phase
from clengine.system.parts import System


@dataclass(frozen=True)
class Standstill:
    """A phase that holds every group."""

    context: PhaseContext

    def variables(self) -> dict[str, Ref]:
        return self.context.clock.variables

    def own(self) -> dict[str, Activity]:
        return {}

    def advance(self, steps: Expr, elapsed: Expr) -> None:
        self.context.clock.set(elapsed + steps)

    def finish(self) -> PhaseResult:
        return self.context.ending({}, {}, Verdict())


Relaxation = FlowRelaxation | SolverRelaxation | Sampling | Standstill


def length_of(system: System, phase: Phase) -> str:
    """Whose duration applies to a phase."""
    taught = phase.beta != 0 or phase.nudge is not None
    return "rule" if taught and system.learning and system.learning.has_own_duration else "dynamics"


def steps_of(lowering: Lowering, phase: Phase) -> Expr:
    """The most that a phase may take."""
    return lowering.count(f"steps:{length_of(lowering.system, phase)}")


def on_its_own(free: Phase) -> Phase:
    """A free phase that has not seen the targets, as one that starts from a taught phase has."""
    return replace(free, start=None, persistent=False)


def phases_by_update(phases: list[Phase]) -> list[dict[Phase, Expr | float]]:
    """The phases that relax before each update, with their weights in it. None is continual."""
    by_update: dict[int, dict[Phase, Expr | float]] = {}
    for phase in (phase for phase in phases if not phase.continual):
        # A continual phase takes the signal of its start away by itself.
        taken = sum(each.weight for each in phases if each.continual and each.start == phase.name)
        by_update.setdefault(phase.update, {})[phase] = phase.weight + taken
    return [by_update[update] for update in sorted(by_update)]


def relax(
    lowering: Lowering,
    pattern: Pattern,
    phases: Iterable[Phase],
    earlier: dict[str, PhaseResult] | None = None,
    watch: Callable[[Relaxation], None] | None = None,
    length: Expr | None = None,
) -> dict[str, PhaseResult]:
    """Run each phase once the one that it starts from has ended.

    `watch` advances a phase itself, to see it on its way. `length` stands in for a phase's steps.
    """
    endings, waiting = dict(earlier or {}), list(phases)
    is_averaged = bool(lowering.system.sample_axes) and not watch
    while waiting:
        ready = [phase for phase in waiting if phase.start is None or phase.start in endings]
        if not ready:
            raise ValueError(f"phase {waiting[0].name!r} starts from one that does not precede it")
        waiting = [phase for phase in waiting if phase not in ready]
        running = []
        for phase in ready:
            start, is_fresh = endings.get(phase.start or ""), phase.start not in (earlier or {})
            context = PhaseContext(lowering, pattern, phase, start, is_fresh)
            steps = steps_of(lowering, phase) if length is None else length
            running.append((_relaxation(context, steps, bool(watch) or is_averaged), steps))
        if is_averaged:
            endings |= {each.context.phase.name: _averaged(each, steps) for each, steps in running}
            continue
        with lowering.builder.inside(Together()):
            for relaxation, steps in running:
                if watch:
                    watch(relaxation)
                else:
                    relaxation.advance(steps, sympy.S.Zero)
        endings |= {each.context.phase.name: each.finish() for each, _ in running}
    return endings


def _averaged(relaxation: Relaxation, steps: Expr) -> PhaseResult:
    samples = Samples(relaxation.context)
    samples.take(relaxation.advance, relaxation.own, steps)
    return samples.seen_in(relaxation.finish())


def _relaxation(context: PhaseContext, steps: Expr, is_watched: bool) -> Relaxation:
    system = context.lowering.system
    if not context.moving:
        return Standstill(context)
    if isinstance(system.integrator, Sampler):
        return Sampling(context)
    if isinstance(system.integrator, Solver):
        return SolverRelaxation(context)
    if isinstance(system.integrator, AdaptiveStep) and system.temperature == 0:
        return AdaptiveRelaxation(context, steps, is_watched)
    return GridRelaxation(context)


def measure(
    lowering: Lowering, phases: list[Phase], endings: dict[str, PhaseResult], position: Expr
) -> None:
    free = endings[phases[0].name].view
    metrics = {"energy": energy(lowering, free), "loss": loss(lowering, free)}
    metrics |= {"contrast": _contrast(lowering, phases, endings), **observed(lowering, free)}
    report(lowering, position, **{name: mean(lowering, value) for name, value in metrics.items()})
    report(lowering, position, **convergence(endings.values()))


def observed(lowering: Lowering, view: View) -> dict[str, Expr]:
    """The fields that are metrics. On a path each is its integral, as the loss is."""
    system, found = lowering.system, {}
    for name, group in system.groups.items():
        if group.is_metric:
            value = lowering.point_weight(system.point) * view.seen[name].v
            found[f"observed:{name}"] = lowering.builder.reduce(
                "sum", value, system.unit_axes(name)
            )
    return found


def _contrast(lowering: Lowering, phases: list[Phase], endings: dict[str, PhaseResult]) -> Expr:
    """The sum of `weight * E`. The energies may be far larger, so only their changes are added."""

    weighted = [(phase.weight, endings[phase.name].view) for phase in phases if phase.weight != 0]
    if not weighted:
        return sympy.S.Zero
    if isinstance(lowering.system.integrator, Sampler) and lowering.system.temperature != 0:
        # Samples differ by far more than a rounding, and their energies are mostly at hand.
        return sympy.Add(*(weight * energy(lowering, view) for weight, view in weighted))
    first = weighted[0][1]
    total = sympy.Add(*(weight * energy(lowering, view, of_teachers) for weight, view in weighted))
    for weight, view in weighted[1:]:
        total += weight * energy_change(lowering, first, view, without_teachers)
    if (net_weight := sympy.Add(*(weight for weight, _ in weighted))) != 0:
        total += net_weight * energy(lowering, first, without_teachers)
    return total


def convergence(endings: Iterable[PhaseResult]) -> dict[str, Expr]:
    """The worst residual, the number of phases that missed their end, and the worst `Trouble`."""
    endings = list(endings)
    verdicts = [ending.verdict for ending in endings]
    return {
        "residual": greatest([verdict.residual for verdict in verdicts]),
        "unconverged": sympy.Add(*(Larger(each.unsettled, each.bad_steps) for each in verdicts)),
        "trouble": greatest([ending.trouble for ending in endings]),
    }


def report(lowering: Lowering, position: Expr, **metrics: Expr) -> None:
    for name, value in metrics.items():
        lowering.builder.assign(lowering.series(f"out:{name}", Scope.MEMBER).at(position), value)
