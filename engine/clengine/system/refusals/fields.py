"""Fields that cannot be held."""

from collections.abc import Iterator

from clengine.errors import Fault, Place
from clengine.plugin import terms as declared
from clengine.plugin.dynamics import Solver
from clengine.system.parts import System
from clengine.system.setup import Setup
from clengine.system.terms import instances


def faults(setup: Setup) -> Iterator[Fault]:
    system = setup.system
    for name, holder, place in held_fields(setup):
        hold = system.groups[name].hold
        if reason := why_not_held(system, name):
            yield Fault(f"{holder} holds the field {name!r}. {reason}", place)
        elif hold and system.keeps_state(hold):
            yield Fault(f"the field {name!r} has no state, so its clamp cannot be soft.", place)


def why_not_held(system: System, name: str) -> str | None:
    integrator = system.integrator
    if not (isinstance(integrator, Solver) and integrator.holds_fields):
        return f"That is a constraint, which {integrator.type} cannot keep. Use newton."
    if not system.moves(name):
        return "It is computed only from units that are held, so nothing can move to meet it."
    return None


def held_fields(setup: Setup) -> Iterator[tuple[str, str, Place]]:
    """Each field that a phase holds, with what holds it and where."""
    spec, groups = setup.spec, setup.system.groups
    nudges = spec.learning and any(p.nudge is not None for p in spec.learning.rule.phases())
    for name in setup.system.fields:
        if groups[name].is_input:
            yield name, "an input", ("fields", name)
        elif groups[name].has_target and nudges:
            yield name, "the rule's nudge", ("fields", name)
    for key, term in spec.energy.items():
        if not isinstance(term, declared.HoldTerm):
            continue
        for _, (name, *_) in instances(key, term):
            if groups[name].field:
                yield name, "this", ("energy", key)
