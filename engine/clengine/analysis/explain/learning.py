"""The sections on what a parameter learns from, how it changes, and the loss."""

from collections.abc import Iterator

import sympy
from sympy import Expr

from clengine.analysis.explain import exact, stated, sums
from clengine.analysis.explain.document import (
    Block,
    Equation,
    Heading,
    Name,
    counted,
    enumerated,
    joined,
    say,
)
from clengine.analysis.explain.letters import Contrasted, Letter, Rank, listed, phrase, pulled_apart
from clengine.analysis.explain.notation import TEACHING, Notation, derivative
from clengine.analysis.explain.signals import signals as signals_of
from clengine.plugin.learning import ContinuousRule, Entry, decay_of
from clengine.system.definition import Term
from clengine.system.symbols import BETA, GRADIENT, Array


def rule(notation: Notation) -> Iterator[Block]:
    learning = notation.system.learning
    if not learning:
        return
    yield Heading("Learning")
    if learning.rule.is_exact:
        theta = notation.own("theta")(rank=Rank.ARRAY)
        yield from exact.derivation(notation, theta)
        yield from _optimizer(notation, theta, exact.gradient(notation), [])
        return
    signals = [
        (quantity, *signal)
        for quantity in notation.system.learned
        if not quantity.update or quantity.update.formula.has(GRADIENT)
        for signal in signals_of(notation, Array(quantity.name))
    ]
    if signals:
        yield say("The signal of a parameter is the derivative of the energy at fixed activities:")
    for _, entry, signal, ranges in signals:
        yield Equation.of(derivative(entry), signal, listed(ranges) if ranges else None)
    if any(
        mirror.reversed is not None and term.axes[mirror.reversed].size % 2
        for term in notation.system.terms
        for mirror in term.mirrors
    ):
        yield say("An entry that is its own mirror image has half of this.")
    if noise := notation.value(learning.measurement_noise):
        yield say("Each free activity in it is read with normal noise of std {}.", noise)
    theta = notation.own("theta")(rank=Rank.ARRAY)
    yield from stated.updates(notation)
    gradient: Expr = Contrasted(derivative(theta))
    if all(quantity.update for quantity in notation.system.learned):
        gradient = -stated.direction(notation, theta)
    if isinstance(learning.rule, ContinuousRule):
        gradient = notation.own("s")(rank=Rank.STATE)
        rates = learning.rule.rates(notation.own("sigma")() * derivative(theta), gradient)
        yield say("Each parameter {} has a memory {}, which starts at 0:", theta, gradient)
        yield Equation.of(notation.rate_of(gradient), notation(rates[0]))
        if not (window := learning.rule.periods_per_update()):
            yield Equation.of(notation.rate_of(theta), notation(rates[1]))
            return
        yield say(
            "After every {} it is used for an update, and cleared.", counted(window, "period")
        )
    yield from _optimizer(notation, theta, gradient, signals)


def _optimizer(notation: Notation, theta: Letter, gradient: Expr, signals: list) -> Iterator[Block]:
    assert notation.system.learning
    optimizer, learned = notation.system.learning.optimizer, notation.system.learned
    rates = {quantity.name: notation(quantity.rate) for quantity in learned}
    is_common = len(set(rates.values())) == 1
    rate = rates[learned[0].name] if is_common else notation.own("eta")()
    old = {name: notation.own(name, "memory")(rank=Rank.STATE) for name in optimizer.memory}
    new = {name: phrase("#'", "{#}'", letter, rank=Rank.STATE) for name, letter in old.items()}
    count = notation.own("n")()
    decay = decay_of(optimizer) if notation(decay_of(optimizer)) != 0 else 0
    change, after = optimizer.update(Entry(theta, gradient + decay * theta, rate, old, count))
    other = "other " if isinstance(gradient, Contrasted) and any(q.update for q in learned) else ""
    opening = say(
        "The optimizer {} changes each {}parameter {}", Name(optimizer.type), other, theta
    )
    if notation(sympy.Tuple(change)).has(*old.values()):
        change = change.xreplace({formula: new[name] for name, formula in after.items()})
        yield say(
            "{} in this way. It keeps {}, from 0, and a prime marks the new value.",
            *(opening, enumerated(old.values())),
        )
        yield from (Equation.of(new[name], notation(formula)) for name, formula in after.items())
        yield Equation.of(_change_of(theta), notation(change))
    elif not isinstance(gradient, Contrasted):
        yield say("{} by {}.", opening, notation(change))
    else:
        yield say("{} by {}, which is", opening, notation(change))
        for quantity, entry, signal, _ in (each for each in signals if not each[0].update):
            factor, rest = pulled_apart(signal)
            if factor.has(TEACHING):  # which differs between phases
                factor, rest = sympy.S.One, signal
            slope = factor * Contrasted(rest) + decay * entry
            own, _ = optimizer.update(Entry(entry, slope, rates[quantity.name], old, count))
            yield Equation.of(_change_of(entry), notation(own))
    if sympy.Tuple(change, *after.values()).has(count):
        yield say("{} counts the updates from 1.", count)
    entries = {
        q.name: sums.element_of(notation, Array(q.name)).parameter(Array(q.name)) for q in learned
    }
    if not is_common:
        users: dict[Expr, list[Letter]] = {}
        for name, entry in entries.items():
            users.setdefault(rates[name], []).append(entry)
        each = (say("{} for {}", own, enumerated(alike)) for own, alike in users.items())
        yield say("The rate {} is {}.", rate, joined(each, "; "))
    for quantity in (quantity for quantity in learned if quantity.update_quantum is not None):
        yield say(
            "A change of {} is rounded up or down at random to a multiple of {}.",
            *(entries[quantity.name], notation.value(quantity.update_quantum)),
        )
    if bounded := [entries[q.name] for q in learned if q.bounds != (None, None)]:
        yield say("The bounds of {} apply after each update.", enumerated(bounded))


def _change_of(entry: Letter) -> Letter:
    return phrase("Δ#", r"\Delta #", entry)


def loss(notation: Notation, is_scored: bool) -> Iterator[Block]:
    groups = [group for group in notation.system.groups.values() if group.has_target]
    if not groups or not notation.system.learning:
        return
    yield Heading("Loss")
    terms = [Term.on_units(g.name, g.name, g.axis, g.loss) for g in groups]
    yield say("What the result calls the loss is measured in the free phase:")
    parts = [(term, term.energy) for g, term in zip(groups, terms, strict=True) if not g.loss_terms]
    teachers = {name for group in groups for name in group.loss_terms}
    parts += [(t, t.energy.diff(BETA)) for t in notation.system.terms if t.name in teachers]
    rows = [(sums.total(notation, term, formula), Name(term.name)) for term, formula in parts]
    yield Equation(Letter("L", "L"), rows)
    for group, term in zip(groups, terms, strict=True):
        if is_scored and group.axis.size > 1 and not (group.component or notation.system.path):
            score = sums.Element.of(notation, term)(group.score)
            yield say(
                "The predicted class is the unit of {} with the largest {}.",
                notation.sets[group.name],
                score,
            )
