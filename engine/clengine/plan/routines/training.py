"""The steps of a rule that compares phases."""

from collections.abc import Callable
from dataclasses import replace

import sympy
from sympy import Expr

from clengine.plan.calculus.fields import with_fields
from clengine.plan.calculus.lowering import Lowering, View
from clengine.plan.calculus.signals import Gradients
from clengine.plan.ir.statements import Scope
from clengine.plan.phases.context import PhaseResult
from clengine.plan.phases.relaxing import measure, relax, steps_of, turns_of
from clengine.plan.routines.batch import Batch
from clengine.plan.routines.directions import Directions, learned_last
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
        _step(lowering, rule.random_phases(lowering.series("coin", Scope.MEMBER).at(step)), update)
        snapshot(lowering)


def step_gradient(lowering: Lowering) -> None:
    """The gradient of one step. Nothing is learned."""
    assert lowering.system.learning
    coin = lowering.series("coin", Scope.MEMBER).at(0)
    _step(lowering, lowering.system.learning.rule.random_phases(coin), _add_gradients)


def estimate(lowering: Lowering) -> None:
    """As `step_gradient`, on average over a rule's coin, with every push multiplied by `SCALE`."""
    assert lowering.system.learning

    def scaled(phase: Phase) -> Phase:
        nudge = None if phase.nudge is None else SCALE * phase.nudge
        return replace(phase, beta=SCALE * phase.beta, nudge=nudge, weight=phase.weight / SCALE)

    phases = [scaled(phase) for phase in lowering.system.learning.rule.phases()]
    _step(lowering, phases, _add_gradients)


def _add_gradients(
    lowering: Lowering,
    gradient_of: Callable[[Quantity], Expr],
    turn: object,
    turns: object,
    quantities: list[Quantity],
) -> None:
    for quantity in quantities:
        total = lowering.stored("gradient", quantity)
        lowering.builder.assign(total, total + gradient_of(quantity))


def _step(lowering: Lowering, phases: list[Phase], apply: Apply) -> None:
    batch = Batch(lowering, phases)
    kept: dict[str, PhaseResult] = {}
    continual = [phase for phase in phases if phase.continual]
    lengths = [steps_of(lowering, phase) for phase in continual]
    turns = turns_of(phases)
    updates = [turn for turn in turns if any(weight != 0 for weight in turn.values())]
    last = learned_last(lowering.system, phases)
    in_turns = [quantity for quantity in lowering.system.learned if quantity not in last]

    def learn(signals: list[tuple[Expr | float, View]], number: Expr | int) -> None:
        weighted = [(weight * batch.share, view) for weight, view in signals if weight != 0]
        signal = Gradients(lowering, weighted, batch.axes)
        apply(lowering, signal, number, len(updates) + sum(lengths), in_turns)

    for turn in turns:
        with batch.patterns() as (slot, position, pattern):
            if kept:
                earlier = {name: batch.recalled(ending, slot) for name, ending in kept.items()}
                endings = relax(lowering, pattern, turn, earlier)
            else:  # the metrics want every phase at the step's first weights
                endings = relax(lowering, pattern, phases)
                measure(lowering, phases, endings, position)
            kept |= {phase.name: batch.kept(endings[phase.name], slot) for phase in turn}
        if turn in updates:
            learn([(w, kept[p.name].signal_view) for p, w in turn.items()], updates.index(turn))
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
        apply(lowering, Directions(lowering, ends, batch.share, batch.axes), 0, 1, last)
    batch.carry([kept[phase.name] for phase in phases])
