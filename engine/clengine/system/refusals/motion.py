"""Flows, integrators and paths that do not suit the energy."""

from collections.abc import Iterator

import numpy as np
from sympy import Expr, Pow

from clengine.errors import Fault, nearest
from clengine.formula.evaluate import evaluate
from clengine.formula.functions import Where
from clengine.plugin.dynamics import Follower, Solver
from clengine.plugin.learning import ContinuousRule
from clengine.system.definition import Term
from clengine.system.parts import Group
from clengine.system.setup import Setup
from clengine.system.symbols import INTEGRAL, Array, Number, Schedule, V, leg
from clengine.system.terms import instances, option_keys


def faults(setup: Setup) -> Iterator[Fault]:
    yield from _dynamics(setup)
    yield from _path(setup)
    yield from list(_leaks(setup)) or _constants(setup)


def _dynamics(setup: Setup) -> Iterator[Fault]:
    system, spec = setup.system, setup.spec
    integrator = system.integrator
    free = system.free
    if not free:
        yield Fault("every group is an input, so nothing can move.", ("groups",))
    for group in free:
        terms = [term for term in system.terms if group.name in system.roots_under(term.moved)]
        if not terms:
            close = nearest(group.name, system.groups.keys() - {group.name})
            hint = f" Did you mean {close!r}?" if close else ""
            yield Fault(
                f"no term acts on this group, and it is no input.{hint}", ("groups", group.name)
            )
        elif system.flow.needs_leak and not _leaks_everywhere(setup, group):
            yield Fault(f"this flow needs a leak on {group.name!r}.", ("dynamics", "flow"))
        bounded = group.bounds != (None, None)
        if bounded and isinstance(integrator, Solver) and not integrator.keeps_bounds:
            yield Fault(f"{integrator.type} cannot keep bounds.", ("groups", group.name, "bounds"))
        elif bounded and system.has_action and getattr(integrator, "finds_saddles", False):
            message = f"with an action, {integrator.type} cannot keep bounds."
            yield Fault(message, ("groups", group.name, "bounds"))
        if group.mobility != 1 and system.flow.moves == "v":
            yield Fault("this flow has no mobility.", ("groups", group.name, "mobility"))
        if group.mass is not None and system.flow.moves == "v":
            yield Fault(
                "a mass needs a flow of u, such as gradient.", ("groups", group.name, "mass")
            )
        if group.mass is not None and group.mobility.is_Number and group.mobility <= 0:
            message = "with a mass it must be above 0, as the friction is its inverse."
            yield Fault(message, ("groups", group.name, "mobility"))
    if spec.learning and isinstance(spec.learning.rule, ContinuousRule):
        if not isinstance(integrator, Follower):
            message = "a continuous rule needs an integrator that follows time, such as rk4."
            yield Fault(message, ("dynamics", "integrator"))
        if spec.learning.batch > 1:
            yield Fault("a continuous rule sees one pattern at a time.", ("learning", "batch"))
    if not spec.learning and spec.record.trajectories == "none":
        message = "without 'learning' the trajectories are the whole result."
        yield Fault(message, ("record", "trajectories"))


def _leaks_everywhere(setup: Setup, root: Group) -> bool:
    """Whether each of its units has a leak or is an input."""
    leaky = {term.groups[0] for term in setup.system.terms if term.is_leak}
    covered = [g for g in setup.system.aliases(root.name) if g.name in leaky or g.is_input]
    return root in covered or len({unit for g in covered for unit in g.units}) == root.axis.size


def _path(setup: Setup) -> Iterator[Fault]:
    system, rule = setup.system, setup.spec.learning and setup.spec.learning.rule
    integrator = system.integrator
    from_rest = bool(system.path and system.path.ends == "initial")
    if from_rest != (isinstance(integrator, Solver) and integrator.marches):
        message = "'path.ends: initial' and the integrator verlet each need the other."
        yield Fault(message, ("dynamics", "integrator"))
    if rule and from_rest and rule.is_exact:
        message = "this rule needs a stationary state, and 'path.ends: initial' gives a motion."
        yield Fault(f"{message} Use the rule echo, or other ends.", ("learning", "rule"))
    elif rule and from_rest != any(phase.backward for phase in rule.phases()):
        yield Fault(
            "on 'ends: initial' the two motions part at the final time, which leaves a boundary "
            "term as large as the signal. Use the rule echo, or other ends."
            if from_rest
            else "this rule retraces a motion from rest, so it needs 'path.ends: initial'.",
            ("learning", "rule"),
        )
    links = [term for term in system.terms if term.is_action]
    if from_rest:
        yield from _of_motion_from_rest(setup, links)
    if not (isinstance(integrator, Solver) and integrator.finds_saddles):
        for term in links:
            # A positive mass makes the energy fall without end as neighbouring points part.
            mass = term.energy.diff(V, leg(1))
            values = {symbol: _typical(symbol, setup) for symbol in mass.free_symbols}
            with np.errstate(all="ignore"):
                if evaluate(mass, values) > 0:
                    yield Fault(
                        f"the action {term.name!r} has a saddle and no minimum, so "
                        f"{integrator.type} would diverge. Use newton.",
                        ("dynamics", "integrator"),
                    )


def _of_motion_from_rest(setup: Setup, links: list[Term]) -> Iterator[Fault]:
    system = setup.system
    for group in system.free:
        later = group.components_of(leg(1))
        own = [term.energy for term in links if group.name in term.groups]
        has_inertia = all(any(energy.has(each) for energy in own) for each in later)
        if not (has_inertia and group.activation.inverse == V):
            message = "a motion from rest needs the identity activation and an action with v_dot."
            yield Fault(message, ("groups", group.name))
        if group.hold and system.keeps_state(group.hold):
            message = (
                "a motion from rest cannot have a soft clamp, as each point would see the next at "
                "its target. Use a hard one, or teacher_forcing."
            )
            yield Fault(message, ("groups", group.name))


def _typical(symbol: object, setup: Setup) -> np.float64:
    if isinstance(symbol, Array):
        if (same_as := setup.system.quantities[symbol.name].same_as) is not None:
            return evaluate(same_as, {each: _typical(each, setup) for each in same_as.free_symbols})
        return setup.bindings.sources[symbol.name].draw(np.array([setup.spec.seed])).mean()
    if isinstance(symbol, Number):
        return np.float64(setup.bindings.numbers[symbol])
    return np.float64(isinstance(symbol, Schedule))


def _constants(setup: Setup) -> Iterator[Fault]:
    """Such as a division by a parameter that is fixed at 0."""
    for key, entry in setup.spec.energy.items():
        names = dict(instances(key, entry))
        for energy in (term.formula for term in setup.system.terms if term.name in names):
            if not _has_value(energy, setup.bindings.numbers):
                message = "with these values of its parameters, the formula has no finite value."
                yield Fault(message, ("energy", key))


def _has_value(part: Expr, numbers: dict[Number, float]) -> bool:
    if part.is_Atom or isinstance(part, Where):  # which may guard against just such a value
        return True
    if not all(_has_value(argument, numbers) for argument in part.args):
        return False
    with np.errstate(all="ignore"):
        return not part.free_symbols <= numbers.keys() or np.isfinite(evaluate(part, numbers))


def _leaks(setup: Setup) -> Iterator[Fault]:
    """A leak that is divided by zero has no value, and a negative one drives its units away."""
    leaks = {term.name: term.energy.diff(INTEGRAL) for term in setup.system.terms}
    for key, entry in setup.spec.energy.items():
        for name, _ in instances(key, entry):
            if name not in leaks:
                continue
            for option in entry.declared_parameters():
                tie = setup.bindings.ties.get(f"{name}_{option}")
                source = setup.bindings.parameters[tie.target if tie else f"{name}_{option}"]
                symbols = Array(f"{name}_{option}"), Number(f"energy.{name}.{option}")
                divisors = {p.base for p in leaks[name].atoms(Pow) if p.exp.is_negative}
                if divisors & {*symbols} and source.draw(np.array([setup.spec.seed])).min() <= 0:
                    place = ("energy", key, *option_keys(entry, option))
                    yield Fault(f"{option} divides the leak, so it must be above 0.", place)
