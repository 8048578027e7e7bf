"""The steps of a rule that compares phases."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import sympy
from sympy import Expr

from clengine.plan.batch import Batch
from clengine.plan.energy import gradient
from clengine.plan.ir import Scope
from clengine.plan.network import Network, View
from clengine.plan.phases import measure, relax, steps_of, turns_of
from clengine.plan.setting import Ending
from clengine.plan.update import snapshot, update
from clengine.plugin.learning import Phase
from clengine.system.parts import Quantity
from clengine.system.symbols import Number

Apply = Callable[[Network, Callable[[Quantity], Expr], Expr | int, Expr | int], None]
SCALE = Number("scale")


def train(network: Network) -> None:
    assert network.system.learning
    rule = network.system.learning.rule
    with network.script.loop("step", network.count("count:steps")) as step:
        network.step = step
        _step(network, rule.random_phases(network.series("coin", Scope.MEMBER).at(step)), update)
        snapshot(network)


def estimate(network: Network) -> None:
    """The gradient of one step, with every push multiplied by `SCALE`. Nothing is learned."""
    assert network.system.learning

    def add(network: Network, gradient_of: Callable[[Quantity], Expr], *turn: object) -> None:
        for quantity in network.system.learned:
            total = network.stored("gradient", quantity)
            network.script.assign(total, total + gradient_of(quantity))

    def scaled(phase: Phase) -> Phase:
        nudge = None if phase.nudge is None else SCALE * phase.nudge
        return replace(phase, beta=SCALE * phase.beta, nudge=nudge, weight=phase.weight / SCALE)

    _step(network, [scaled(phase) for phase in network.system.learning.rule.phases()], add)


def _step(network: Network, phases: list[Phase], apply: Apply) -> None:
    batch = Batch(network)
    kept: dict[str, Ending] = {}
    continual = [phase for phase in phases if phase.continual]
    lengths = [steps_of(network, phase) for phase in continual]
    turns = turns_of(phases)
    updates = [turn for turn in turns if any(weight != 0 for weight in turn.values())]

    def learn(signals: list[tuple[Expr | float, View]], number: Expr | int) -> None:
        weighted = [(weight * batch.share, view) for weight, view in signals if weight != 0]
        signal = partial(gradient, network, weighted=weighted, batch=batch.axes)
        apply(network, signal, number, len(updates) + sum(lengths))

    for turn in turns:
        with batch.patterns() as (slot, position, pattern):
            if kept:
                earlier = {name: batch.recalled(ending, slot) for name, ending in kept.items()}
                endings = relax(network, pattern, turn, earlier)
            else:  # the metrics want every phase at the step's first weights
                endings = relax(network, pattern, phases)
                measure(network, phases, endings, position)
            kept |= {phase.name: batch.kept(endings[phase.name], slot) for phase in turn}
        if turn in updates:
            learn([(w, kept[p.name].signal_view) for p, w in turn.items()], updates.index(turn))
    for k, phase in enumerate(continual):
        assert phase.start
        before = batch.as_variables(kept[phase.start])
        with network.script.loop("time", lengths[k]) as time:
            with batch.patterns() as (slot, _, pattern):
                pattern = replace(pattern, noise=replace(pattern.noise, elapsed=time))
                start = {phase.start: batch.recalled(before, slot)}
                once = relax(network, pattern, [phase], start, length=sympy.S.One)
                after = batch.kept(once[phase.name], slot)
            earlier_view = replace(before.signal_view, beta=after.view.beta)
            signals = [(phase.weight, after.signal_view), (-phase.weight, earlier_view)]
            learn(signals, len(updates) + sum(lengths[:k]) + time)
            batch.overwrite(before, after)
        kept[phase.name] = before
    batch.carry([kept[phase.name] for phase in phases])
