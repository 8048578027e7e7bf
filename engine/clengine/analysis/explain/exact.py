"""What is said of a rule that takes the exact gradient, as `system/dual.py` derives it."""

from collections.abc import Iterator

import sympy
from sympy import Expr

from clengine.analysis.explain.document import Block, Equation, say
from clengine.analysis.explain.letters import Letter, Rank, over, phrase
from clengine.analysis.explain.notation import TEACHING, F, Notation, V
from clengine.system.symbols import BETA

COST = Letter("C", "C")


def gradient(notation: Notation) -> Letter:
    return notation.own("G", "gradient")(rank=Rank.STATE)


def derivation(notation: Notation, theta: Letter) -> Iterator[Block]:
    system = notation.system
    is_taught = any(term.energy.has(BETA) for term in system.terms)
    cost = say("the teachers' energy over {}", TEACHING) if is_taught else say("the loss")
    shift, unit = notation.own("delta", "shift"), V("j", notation.time)
    yield say(
        "The rule takes the exact gradient of {}, which is {} at the free state. It solves one "
        "equation for each unit j that is not held or at a bound, and the sums run over those:",
        *(COST, cost),
    )

    def with_forces(letter: Letter) -> Expr:
        forces = shift("i", notation.time) * _partial(F("i", notation.time), letter)
        return _partial(COST, letter) + over(Letter("Σ_{i}", r"\sum_{i}"), forces)

    yield Equation.of(sympy.S.Zero, with_forces(unit))
    yield say("Then the gradient by a parameter {} is the mean of this over the batch:", theta)
    yield Equation.of(gradient(notation), with_forces(theta))
    if any(group.is_input for group in system.groups.values() if group.field):
        yield say("The multipliers of held fields count as units, and their constraints as forces.")


def _partial(above: Letter, below: Letter) -> Letter:
    latex = r"\frac{\partial #}{\partial #}"
    return phrase("∂#/∂#", latex, above, below, rank=Rank.OPERATOR)
