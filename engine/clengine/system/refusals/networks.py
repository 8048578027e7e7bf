"""What subsets, vector states, projections and noise cannot be combined with."""

import itertools
from collections.abc import Iterator

from sympy import Expr

from clengine.errors import Fault, SpecError, unknown
from clengine.plugin.dynamics import AdaptiveStep, FixedStep, Sampler
from clengine.spec.schema import Spec
from clengine.system.definition import Term
from clengine.system.parts import Group, System
from clengine.system.setup import Setup
from clengine.system.symbols import leg
from clengine.system.terms import instances


def check_group(name: str, spec: Spec) -> None:
    """Before anything is built on it."""
    group = spec.groups[name]
    if group.components > 1:
        widths = sorted({each.components for each in spec.groups.values()} - {1})
        if group.components != widths[0]:
            message = f"vector states must all have one number of components, not {widths}."
            raise SpecError(message, "components")
    if group.of is None:
        return
    if group.of not in spec.groups:
        roots = [root for root, each in spec.groups.items() if not each.of]
        raise SpecError(unknown("group", group.of, roots), "of")
    if spec.groups[group.of].of:
        raise SpecError("a subset cannot have subsets.", "of")
    if group.has_names:  # they are checked against the edges
        return
    size = spec.groups[group.of].count
    if group.count > size or group.indices().max() >= size:
        raise SpecError(f"{group.of!r} has {size} units, and indices start at 0.", "units")


def faults(setup: Setup) -> Iterator[Fault]:
    yield from _subsets(setup)
    yield from of_moving_groups(setup)


def of_moving_groups(setup: Setup) -> Iterator[Fault]:
    """Those that may appear when an input is set free."""
    yield from _terms(setup)
    yield from _starts(setup)
    yield from _noise(setup)


def _overlap(system: System, one: Group, other: Group) -> bool:
    if system.root_of(one.name) is not system.root_of(other.name):
        return False
    return not (one.root and other.root) or not set(one.units).isdisjoint(other.units)


def _subsets(setup: Setup) -> Iterator[Fault]:
    system = setup.system
    given = [group for group in system.groups.values() if group.is_input or group.has_target]
    for one, other in itertools.combinations(given, 2):
        if _overlap(system, one, other):
            message = f"{one.name!r} and {other.name!r} share units, and both have data."
            yield Fault(message, ("groups", other.name))
    for name, group in system.groups.items():
        relaxes = group.hold and group.hold.velocity is not None and system.keeps_state(group.hold)
        if group.root and relaxes and system.flow.moves == "v":
            message = "under this flow, a clamp on a subset cannot be relaxing."
            yield Fault(message, ("groups", name))
        if group.root and group.starts_from_data and not system.moves(name):
            yield Fault(
                f"{group.root!r} is an input, so it is always held.", ("data", "initial", name)
            )
        is_from_rest = system.path and system.path.ends == "initial"
        if is_from_rest and group.root and (group.is_input or group.hold):
            yield Fault("a motion from rest can have no held subsets.", ("groups", name))


def _terms(setup: Setup) -> Iterator[Fault]:
    keys = {
        name: key for key, entry in setup.spec.energy.items() for name, _ in instances(key, entry)
    }
    for term in setup.system.terms:
        for message in _faults_of(term, setup.system):
            yield Fault(message, ("energy", keys[term.name]))


def _faults_of(term: Term, system: System) -> Iterator[str]:
    groups = [system.groups[name] for name in term.groups]
    for one, other in itertools.combinations(groups, 2):
        # Where each unit meets all others, one that is in both groups would meet itself.
        is_twice = (term.is_dense or term.is_listed) and one is not other
        if (is_twice or term.is_projection) and _overlap(system, one, other):
            yield f"{one.name!r} and {other.name!r} share units, so some would meet themselves."


def _starts(setup: Setup) -> Iterator[Fault]:
    system, order = setup.system, list(setup.system.groups)
    for group in (group for group in system.free if group.starts_forward):
        terms = system.predictions_of(group.name)
        read = [name for term, own in terms for k, name in enumerate(term.groups) if k != own]
        sources = [system.groups[name] for name in system.roots_under(read)]
        in_order = all(s.is_input or order.index(s.name) < order.index(group.name) for s in sources)
        are_parabolas = all(_is_parabola(t.energy, group.components_of(leg(k))) for t, k in terms)
        if any(system.projections_into(subset.name) for subset in system.aliases(group.name)[1:]):
            message = "'forward' needs projections into the whole group, not into a subset."
            yield Fault(message, ("groups", group.name, "initial"))
        elif not (terms and in_order and are_parabolas):
            message = (
                "'forward' needs a projection from an earlier group that is quadratic in v, or "
                "such a site term that names a field of earlier groups."
            )
            if group.component:
                message += " It may not multiply two components of v."
            yield Fault(message, ("groups", group.name, "initial"))


def _is_parabola(energy: Expr, parts: list[Expr]) -> bool:
    """Whether it is one in each of these components of a unit, whatever the others are."""
    curvatures = [energy.diff(part, 2) for part in parts]
    is_coupled = any(energy.diff(a, b) != 0 for a, b in itertools.combinations(parts, 2))
    return not is_coupled and all(each != 0 and not each.has(*parts) for each in curvatures)


def _noise(setup: Setup) -> Iterator[Fault]:
    dynamics = setup.spec.dynamics
    is_compiled = isinstance(dynamics.integrator, FixedStep | AdaptiveStep | Sampler)
    if dynamics.temperature and not (is_compiled and dynamics.flow.moves == "u"):
        message = (
            "thermal noise needs a flow of u, such as gradient, and a compiled integrator in time."
        )
        yield Fault(message, ("dynamics", "temperature"))
    for group in setup.system.free:
        if dynamics.temperature and not (group.mobility.is_Number and group.mobility >= 0):
            message = "with thermal noise, a mobility must be one number from 0 up."
            yield Fault(message, ("groups", group.name, "mobility"))
    if dynamics.temperature and dynamics.tolerance:
        message = "a thermal motion never comes to rest, so it must run for the whole duration."
        yield Fault(f"{message} Set this to 0.", ("dynamics", "tolerance"))
