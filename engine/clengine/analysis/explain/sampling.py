"""What is said of discrete units, and of the sampler that draws them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from sympy import Expr, S

from clengine.analysis.explain.document import Block, Equation, Line, joined, say
from clengine.analysis.explain.letters import Rank, phrase
from clengine.analysis.explain.notation import ENERGY, TIME, Notation, V
from clengine.formula.functions import exp
from clengine.plugin.dynamics import Sampler
from clengine.system import derive, neighbours, symbols
from clengine.system.parts import Group, System

GAP = phrase("Δ#_i", r"\Delta #_{i}", ENERGY, rank=Rank.STATE)


def distribution(notation: Notation) -> Iterator[Block]:
    temperature: Expr = notation(notation.system.temperature.xreplace({symbols.TIME: TIME}))
    yield say(
        "The gap {} of a unit is the energy with it at its high value, less that with it at its "
        "low one. All other units stay as they are.",
        GAP,
    )
    if temperature == 0:
        yield say("A unit takes the value with the lower energy, and stays if they are equal.")
        return
    if temperature.has(TIME):
        letter = notation.own("Theta")()
        yield say("In sweep {}, counted from 1, the temperature is", TIME)
        yield Equation.of(letter, temperature)
        temperature = letter
    chance = phrase("P(# is high)", r"P(#\text{ is high})", V("i"))
    yield Equation.of(chance, 1 / (1 + exp(GAP / temperature)))


def has_straight_energy(system: System, group: Group) -> bool:
    """Whether the energy is of first degree in each of its units, so that a force gives the gap."""
    legs = (
        (term, symbols.leg(k))
        for term in system.terms
        for k, name in enumerate(term.groups)
        if system.root_of(name) is group
    )
    return neighbours.is_local(system, group.name) and not any(
        term.diagonal or term.is_leak or derive.curvature(term.energy, own) != S.Zero
        for term, own in legs
    )


def sweep(notation: Notation, name: Line, sampler: Sampler) -> Line:
    draws = _Draws(notation.system)
    sampler.sweep(draws)
    moves = (say("{}, {}", notation.sets[group], how) for group, how in draws.found)
    return say("A sweep of {} draws {}.", name, joined(moves, "; then "))


@dataclass
class _Draws:
    """A `MarkovChain` that only notes what it is asked to draw."""

    system: System
    found: list[tuple[str, str]] = field(default_factory=list)

    @property
    def groups(self) -> list[str]:
        return [group.name for group in self.system.free]

    def draw(self, group: str) -> None:
        width = neighbours.drawn_at_once(self.system, group)
        how = "unit by unit" if width == 1 else "in sets of units that are not coupled"
        self.found.append((group, "all at once" if width is None else how))
