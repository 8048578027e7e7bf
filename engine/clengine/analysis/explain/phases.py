"""The section on the phases of a step, and on the order of its updates."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import sympy
from sympy import Expr

from clengine.analysis.explain.document import (
    Block,
    Equation,
    Heading,
    Line,
    Name,
    Table,
    counted,
    enumerated,
    joined,
    say,
)
from clengine.analysis.explain.integration import options
from clengine.analysis.explain.letters import Contrasted, Letter, Rank
from clengine.analysis.explain.notation import ENERGY, TEACHING, Notation, T, V
from clengine.job.timetable import StepCounts
from clengine.plan.phases.context import where_held
from clengine.plan.phases.relaxing import length_of, phases_by_update
from clengine.plan.routines.frozen import frozen_phases
from clengine.plugin.dynamics import Follower
from clengine.plugin.learning import ContinuousRule, Phase

ANYTHING = Letter("X", "X", Rank.STATE)
ORDERS = {
    "cyclic": "in their given order",
    "shuffled": "in a new random order in each epoch",
    "random": "at random, with replacement",
}
RESETS = {
    "initial": "the starting state",
    "fresh": "the starting state, drawn anew",
    "previous": "the end of the last step's last phase",
    "pattern": "this pattern's last free state",
    "each_phase": "the starting state",
}


def phases(notation: Notation, timetable: StepCounts) -> Iterator[Block]:
    learning = notation.system.learning
    yield Heading("Phases")
    if not learning:
        yield say("Nothing learns. One phase is run on {}.", counted(timetable.patterns, "pattern"))
        system = replace(notation.system, simulated_beta=notation(notation.system.simulated_beta))
        yield _table(notation, timetable, _folded(notation, frozen_phases(system)))
        return
    assert notation.setup.spec.learning
    batch, order = timetable.batch, ORDERS[notation.setup.spec.learning.order]
    taken = say("{} of the {} patterns, taken {}", batch, timetable.patterns, order)
    yield say(
        "The rule is {}. The run has {} of {}, each on {}.",
        options(notation, learning.rule),
        *(counted(timetable.epochs, "epoch"), counted(timetable.steps_per_epoch, "step")),
        taken if timetable.patterns > 1 else "the one pattern",
    )
    if isinstance(learning.rule, ContinuousRule):
        yield from _wave(notation, learning.rule)
        return
    coin = notation.own("sigma")()
    found = _folded(notation, learning.rule.random_phases(coin))
    yield _table(notation, timetable, found)
    if learning.samples > 1:
        yield say(
            "Whatever is read at the end of a phase, such as a signal or the loss, is the mean "
            "over its last {} states.",
            learning.samples,
        )
    if found != _folded(notation, learning.rule.phases()):
        yield say("{} is 1 or {}, drawn once for each step.", coin, sympy.S.NegativeOne)
    contrast = sum(p.weight * _at(notation, ENERGY, p) for p in found)
    if contrast != 0:
        yield say(
            "A subscript names the phase at whose end a value is read. The contrast has every "
            "phase at the parameters that the step begins with:"
        )
        yield Equation.of(Letter("C", "C"), sympy.together(contrast))
    yield from _updates(notation, found)


def _folded(notation: Notation, found: list[Phase]) -> list[Phase]:
    return [
        replace(
            phase,
            beta=notation(phase.beta),
            weight=notation(phase.weight),
            nudge=None if phase.nudge is None else notation(phase.nudge),
        )
        for phase in found
    ]


def _at(notation: Notation, letter: Letter, phase: Phase | str) -> Letter:
    name = phase if isinstance(phase, str) else phase.name
    mark = notation.label(name)
    return Letter(f"{letter.name}_{mark}", rf"{letter.latex}_{{\mathrm{{{mark}}}}}", Rank.STATE)


def _table(notation: Notation, timetable: StepCounts, found: list[Phase]) -> Table:
    system, rows = notation.system, []
    for phase in found:
        start: Any = RESETS[system.learning.reset if system.learning else "initial"]
        if phase.start:
            direction = ", backward" if phase.backward else ""
            start = say("the end of {}{}", Name(phase.start), direction)
        if system.learning and system.learning.goes_on(phase):
            start = say("its own last end, and at first {}", start)
        steps = getattr(timetable, f"{length_of(system, phase)}_steps")
        length = counted(steps, "step" if isinstance(system.integrator, Follower) else "sweep")
        name: Any = Name(phase.name)
        if notation.label(phase.name) != phase.name:
            name = say("{} ({})", name, notation.label(phase.name))
        rows.append(
            [name, phase.beta, start, length, joined(_held(notation, phase), "; ") or "nothing"]
        )
    return Table(["phase", TEACHING, "starts from", "at most", "holds"], rows)


def _held(notation: Notation, phase: Phase) -> Iterator[Line]:
    groups = [group for group in notation.system.groups.values() if not group.is_hidden]
    v, target = (stem("i", rank=Rank.STATE) for stem in (V, T))
    held_at = {group.name: where_held(group, phase, group.has_target) for group in groups}
    if inputs := [notation.sets[name] for name in held_at if held_at[name] == "input"]:
        yield joined(inputs)
    for group in groups:
        units, hold = notation.sets[group.name], group.hold
        if held_at[group.name] == "nudge":
            yield say("{} at {}, with {} as it starts", units, v + phase.nudge * (target - v), v)
        elif held_at[group.name] == "target":
            assert hold
            readers = {"the other units": hold.others_see_state, "the rule": hold.rule_sees_state}
            has_state = notation.system.keeps_state(hold)
            aware = [who for who, sees in readers.items() if sees and has_state]
            but = (
                say(", but it keeps a moving state, seen by {}", enumerated(aware)) if aware else ""
            )
            yield say("{} at {}{}", units, target, but)


def _updates(notation: Notation, found: list[Phase]) -> Iterator[Block]:
    """In the order of `plan.training`."""
    assert notation.system.learning
    stages: list[tuple[Line, Expr]] = []
    for weights in phases_by_update(found):
        contrast = sum(weight * _at(notation, ANYTHING, p) for p, weight in weights.items())
        names = enumerated(Name(phase.name) for phase in weights)
        stages.append((say("relaxes {}{}", names, ", and" if contrast != 0 else ""), contrast))
    for phase in (phase for phase in found if phase.continual):
        change = _at(notation, ANYTHING, "after") - _at(notation, ANYTHING, "before")
        follows = say("follows {}, and after each of the integrator's steps", Name(phase.name))
        stages.append((follows, phase.weight * change))
    for k, (what, contrast) in enumerate(stages):
        opening = "Then it" if k else "A step"
        if contrast == 0:
            yield say("{} {}.", opening, what)
        else:
            mean = ", averaged over the batch" if notation.system.learning.batch > 1 else ""
            yield say("{} {} updates the parameters with this difference{}:", opening, what, mean)
            yield Equation.of(Contrasted(ANYTHING), sympy.together(contrast))


def _wave(notation: Notation, rule: ContinuousRule) -> Iterator[Block]:
    assert notation.setup.spec.learning
    clock, numeric = notation.clock, notation.setup.spec.learning.rule
    assert isinstance(numeric, ContinuousRule)
    yield say(
        "States and parameters move together, and are never reset. A step is one period, within "
        "which {} runs from 0 to {}, and a pattern stays for {}.",
        *(clock, numeric.period, counted(rule.periods_per_pattern, "period")),
    )
    beta, sign = rule.teaching(clock, clock)
    yield Equation.of(TEACHING, notation(beta))
    yield Equation.of(notation.own("sigma")(), notation(sign))
    yield say(
        "The energy and the loss are read at {} = {}. The contrast is the energy at {} = {} less "
        "that one.",
        *(value for time in numeric.readings() for value in (clock, float(time))),
    )
