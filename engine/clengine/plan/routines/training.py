"""The steps of a rule that has separate phases."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import sympy
from sympy import Expr

from clengine.plan.calculus.fields import with_fields
from clengine.plan.calculus.lowering import Lowering, View, stored_axes
from clengine.plan.calculus.signals import Gradients
from clengine.plan.ir.statements import Ref, Scope, When
from clengine.plan.phases.context import PhaseResult
from clengine.plan.phases.relaxing import measure, on_its_own, phases_by_update, relax, steps_of
from clengine.plan.routines.batch import Batch
from clengine.plan.routines.directions import Directions, learned_last
from clengine.plan.routines.exact import exact_gradients, report_angle
from clengine.plan.routines.update import snapshot, update
from clengine.plugin.learning import Phase
from clengine.system.parts import Quantity
from clengine.system.symbols import Number

Apply = Callable[
    [Lowering, Callable[[Quantity], Expr], Expr | int, Expr | int, list[Quantity]], None
]
SCALE = Number("scale")


def train(lowering: Lowering) -> None:
    assert lowering.system.learning
    rule = lowering.system.learning.rule
    with lowering.builder.loop("step", lowering.count("count:steps")) as step:
        lowering.step = step
        phases = rule.random_phases(lowering.series("coin", Scope.MEMBER).at(step))
        if lowering.system.learning.records_angles:
            _record_angles(lowering, phases)
        _step(lowering, phases, update)
        snapshot(lowering)


def _record_angles(lowering: Lowering, phases: list[Phase]) -> None:
    """At the marked steps, before them and with no effect on them."""
    system, builder = lowering.system, lowering.builder
    row = lowering.series("angle", Scope.SHARED, "index").at(lowering.step)
    with builder.inside(When(row)):
        estimates = {
            q: builder.variable("estimate", 0, stored_axes(system, q)) for q in system.learned
        }
        _step(lowering, phases, partial(_add_gradients, estimates.__getitem__), is_trial=True)
        free = on_its_own(phases[0])
        exact, _ = exact_gradients(lowering, Batch(lowering, phases), free, reports=False)
        for quantity, estimate in estimates.items():
            report_angle(lowering, quantity, estimate, exact[quantity], row)


def step_gradient(lowering: Lowering) -> None:
    """The gradient of one step. Nothing is learned."""
    assert lowering.system.learning
    coin = lowering.series("coin", Scope.MEMBER).at(0)
    _step(lowering, lowering.system.learning.rule.random_phases(coin), _into_ports(lowering))


def estimate(lowering: Lowering) -> None:
    """As `step_gradient`, on average over a rule's coin, with every push multiplied by `SCALE`."""
    assert lowering.system.learning

    def scaled(phase: Phase) -> Phase:
        nudge = None if phase.nudge is None else SCALE * phase.nudge
        return replace(phase, beta=SCALE * phase.beta, nudge=nudge, weight=phase.weight / SCALE)

    phases = [scaled(phase) for phase in lowering.system.learning.rule.phases()]
    _step(lowering, phases, _into_ports(lowering))


def _into_ports(lowering: Lowering) -> Apply:
    return partial(_add_gradients, partial(lowering.stored, "gradient"))


def _add_gradients(
    total_of: Callable[[Quantity], Ref],
    lowering: Lowering,
    gradient_of: Callable[[Quantity], Expr],
    number: object,
    per_step: object,
    quantities: list[Quantity],
) -> None:
    for quantity in quantities:
        total = total_of(quantity)
        lowering.builder.assign(total, total + gradient_of(quantity))


def _step(lowering: Lowering, phases: list[Phase], apply: Apply, is_trial: bool = False) -> None:
    """A trial reports no metrics, and leaves no state for later steps."""
    assert lowering.system.learning
    batch = Batch(lowering, phases)
    if lowering.system.learning.rule.is_exact:
        gradients, free = exact_gradients(lowering, batch, phases[0], reports=not is_trial)
        apply(lowering, gradients.__getitem__, 0, 1, lowering.system.learned)
        ends = [free]
    else:
        ends = _compare_phases(lowering, batch, phases, apply, reports=not is_trial)
    if not is_trial:
        batch.carry(ends)


def _compare_phases(
    lowering: Lowering, batch: Batch, phases: list[Phase], apply: Apply, reports: bool
) -> list[PhaseResult]:
    kept: dict[str, PhaseResult] = {}
    continual = [phase for phase in phases if phase.continual]
    lengths = [steps_of(lowering, phase) for phase in continual]
    by_update = phases_by_update(phases)
    updates = [weights for weights in by_update if any(weight != 0 for weight in weights.values())]
    last = learned_last(lowering.system, phases)
    at_every_update = [quantity for quantity in lowering.system.learned if quantity not in last]
    share, axes = batch.share * batch.share_of_sample(), batch.axes + lowering.system.sample_axes

    def learn(signals: list[tuple[Expr | float, View]], number: Expr | int) -> None:
        weighted = [(weight * share, view) for weight, view in signals if weight != 0]
        signal = Gradients(lowering, weighted, axes)
        apply(lowering, signal, number, len(updates) + sum(lengths), at_every_update)

    for weights in by_update:
        with batch.patterns() as (slot, position, pattern):
            if kept:
                earlier = {name: batch.recalled(ending, slot) for name, ending in kept.items()}
                endings = relax(lowering, pattern, weights, earlier)
            else:  # the metrics want every phase at the step's first weights
                endings = relax(lowering, pattern, phases)
                if reports:
                    measure(lowering, phases, endings, position)
            kept |= {phase.name: batch.kept(endings[phase.name], slot) for phase in weights}
        if weights in updates:
            signals = [(weight, kept[phase.name].signal_view) for phase, weight in weights.items()]
            learn(signals, updates.index(weights))
    for k, phase in enumerate(continual):
        assert phase.start
        before = batch.as_variables(kept[phase.start])
        with lowering.builder.loop("time", lengths[k]) as time:
            with batch.patterns() as (slot, _, pattern):
                pattern = replace(pattern, noise=replace(pattern.noise, elapsed=time))
                start = {phase.start: batch.recalled(before, slot)}
                once = relax(lowering, pattern, [phase], start, length=sympy.S.One)
                after = batch.kept(once[phase.name], slot)
            # Its fields were computed before the last update.
            earlier_view = with_fields(lowering, replace(before.signal_view, beta=after.view.beta))
            signals = [(phase.weight, after.signal_view), (-phase.weight, earlier_view)]
            learn(signals, len(updates) + sum(lengths[:k]) + time)
            batch.overwrite(before, after)
        kept[phase.name] = before
    if last:
        ends = {p: replace(kept[p.name].signal_view, beta=sympy.sympify(p.beta)) for p in phases}
        apply(lowering, Directions(lowering, ends, share, axes), 0, 1, last)
    return [kept[phase.name] for phase in phases]
