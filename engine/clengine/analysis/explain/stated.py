"""What is said of stated forces and updates, of time, and of mass."""

from collections.abc import Iterator

import sympy
from sympy import Expr

from clengine.analysis.explain import sums
from clengine.analysis.explain.document import Block, Equation, Line, Name, enumerated, say
from clengine.analysis.explain.letters import Contrasted, Letter, Rank, listed, phrase
from clengine.analysis.explain.notation import DELAY, ENERGY, TIME, Notation, derivative
from clengine.system.definition import Term
from clengine.system.parts import Group, Quantity
from clengine.system.symbols import GRADIENT, Array, Component, Draw, InPhase, V, leg


def no_energy(notation: Notation) -> Iterator[Block]:
    terms = notation.system.terms
    if not (stated := [Name(term.name) for term in terms if term.work != 0]):
        return
    recorded = "is 0" if len(stated) == len(terms) else "counts only the other terms"
    yield say(
        "This network has no energy, as the forces of {} are stated. The recorded {} {}, and the "
        "motion need not lower it.",
        *(enumerated(stated), ENERGY, recorded),
    )


def time(notation: Notation) -> Iterator[Block]:
    if notation.system.reads_time:
        yield say("{} is the time since the phase began.", TIME)


def with_mass(notation: Notation, group: Group, u: Letter, drift: Expr, mobility: Expr) -> Equation:
    """`drift` is what du/dt would be without the mass."""
    mass = sums.as_letter(notation(group.mass))
    left = phrase("# d²#/d#²", r"#\,\frac{d^2#}{d#^2}", mass, u, notation.clock)
    parts = (*sympy.Add.make_args(drift), -notation.rate_of(u))
    return Equation.of(left, sympy.Add(*(part / mobility for part in parts)))


def direction(notation: Notation, entry: Letter) -> Letter:
    return phrase(
        "#[#]", r"#\!\left[#\right]", notation.own("U", "update")(), entry, rank=Rank.COMPOUND
    )


def updates(notation: Notation) -> Iterator[Block]:
    stated = [quantity for quantity in notation.system.learned if quantity.update]
    if not stated:
        return
    theta = direction(notation, notation.own("theta")())
    yield say(
        "A stated update {} is the direction in which a parameter moves, once in each step. A "
        "phase's name reads a value at the end of that phase:",
        theta,
    )
    for quantity in stated:
        yield from _update(notation, quantity)
    yield say("The optimizer gets its mean over the batch, with the sign reversed.")


def _update(notation: Notation, quantity: Quantity) -> Iterator[Equation | Line]:
    assert quantity.update
    home, formula = sums.element_of(notation, Array(quantity.name)), quantity.update.formula
    entry, term = home.parameter(Array(quantity.name)), quantity.update.elements
    element = sums.Element.of(notation, term) if term.legs and term.is_per_unit else home
    draws = sorted(formula.atoms(Draw), key=str)
    meanings: dict[Expr, Expr] = {
        each: notation.own("xi", (quantity.name, each))() for each in draws
    }
    meanings[GRADIENT] = Contrasted(derivative(entry))
    for symbol, clock in notation.bindings.schedules.items():
        if symbol.name.endswith(f".update.{clock}"):
            meanings[symbol] = clock
    for part in formula.atoms(InPhase):
        meanings[part] = _in_phase(_read(element, term, part.args[0]), part.args[1].name)
    ranges = [each for each in home.ranges(quantity.axes) if each != DELAY] if quantity.axes else []
    right = element(formula.xreplace(meanings))
    yield Equation.of(direction(notation, entry), right, listed(ranges) if ranges else None)
    if draws:
        letters = enumerated(meanings[draw] for draw in draws)
        yield say("{}: uniform from 0 to 1, and drawn anew for each entry and step.", letters)
    if notation.system.path or not set(term.axes) - set(term.summed) <= set(quantity.axes):
        yield say("That is averaged over all that shares an entry of {}.", Name(quantity.name))


def _read(element: sums.Element, term: Term, meaning: Expr) -> Expr:
    """A variable of the term, or an array of size 1 that only the update names."""
    for k in range(len(element.term.legs), len(term.legs)):
        if getattr(meaning, "name", None) == leg(k).name:
            alone = sums.Element.of(element.notation, Term("", (term.legs[k],), (), ()))
            return alone(Component(V.name, meaning.place) if type(meaning) is Component else V)
    return element(meaning)


def _in_phase(value: Expr, phase: str) -> Letter:
    latex = r"\mathrm{" + phase.replace("_", r"\_") + r"}\!\left(#\right)"
    return phrase(f"{phase}(#)", latex, sums.as_letter(sympy.sympify(value)), rank=Rank.STATE)
