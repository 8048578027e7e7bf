"""The section on how a phase moves: the forces, and what the flow makes of them."""

from collections.abc import Iterator
from typing import Any

import sympy
from sympy import Expr

from clengine.analysis.explain import chain, fields, sampling, stated, sums
from clengine.analysis.explain.document import Block, Equation, Heading, Line, Name, Row, say
from clengine.analysis.explain.letters import Letter, Rank, phrase
from clengine.analysis.explain.network import constant, limits, value_of
from clengine.analysis.explain.notation import (
    TEACHING,
    F,
    Notation,
    T,
    U,
    V,
    derivative,
    member,
)
from clengine.analysis.explain.printer import as_letter
from clengine.plugin.dynamics import Follower, Sampler, Unit
from clengine.system import symbols
from clengine.system.parts import Group
from clengine.system.symbols import PATH_DT, Component, X

MOVING_ENDS: dict[str, tuple[sums.Place, ...]] = {
    "free": ("first", "last"),
    "fixed_start": ("last",),
}
ENDS = {
    "fixed": "Both ends of the path stay where they start.",
    "fixed_start": "The first point of the path stays where it starts.",
    "initial": "The path begins at rest, at its starting state.",
}


def motion(notation: Notation) -> Iterator[Block]:
    system, time = notation.system, notation.time
    yield Heading("Motion")
    if isinstance(system.integrator, Sampler):
        yield from _of_discrete_units(notation)
        return
    force = -derivative(V("i", time)) / notation(PATH_DT if system.path else 1)
    ends = ENDS.get(system.path.ends, "") if system.path else ""
    plus = ", plus the stated forces" if system.has_forces else ""
    yield say("The force on a unit is {} = {}{}. {}", F("i", time), force, plus, ends)
    yield from stated.time(notation)
    if system.path and isinstance(system.integrator, Follower):
        yield say("The whole path relaxes in a second time, {}.", notation.clock)
    if notation(system.temperature) != 0:
        yield say("{} is white noise of unit strength, added after each step.", _noise(notation))
    yield from fields.adjoints(notation)
    for group in system.free:
        yield _introduction(notation, group)
        yield from _equations(notation, group, "inside")
        if system.path:
            for place in MOVING_ENDS.get(system.path.ends, ()):
                yield say("At the {} point of its path:", place)
                yield from _equations(notation, group, place)
        if isinstance(system.integrator, Follower):
            for alias in system.aliases(group.name):
                yield from _while_held(notation, alias)


def _of_discrete_units(notation: Notation) -> Iterator[Block]:
    system = notation.system
    yield from sampling.distribution(notation)
    straight = [group for group in system.free if sampling.has_straight_energy(system, group)]
    if straight:
        yield say("The force on a unit is {} = {}.", F("i"), -derivative(V("i")))
        yield from fields.adjoints(notation)
    for group in system.free:
        assert group.values
        low, high = group.values.low, group.values.high
        yield say(
            "{}, {}, takes {} or {}, and starts from the one that is nearer to {}.",
            *(Name(group.name), member("i", notation.sets[group.name]), low, high),
            "the pattern's state" if group.starts_from_data else constant(notation, group.initial),
        )
        if group in straight:
            yield Equation.of(sampling.GAP, (low - high) * F("i", rank=Rank.STATE))
            yield from _equations(notation, group, "inside")


def _while_held(notation: Notation, group: Group) -> Iterator[Block]:
    if group.hold and group.hold.velocity is not None:
        u, target = (stem("i", notation.time, rank=Rank.STATE) for stem in (U, T))
        aim = group.activation.inverse.xreplace({symbols.V: target}) / group.gain
        velocity = group.hold.velocity.xreplace({symbols.U: u, symbols.TARGET_U: aim})
        who = notation.sets[group.name] if group.root else "it"
        yield say("While {} is not 0, {} follows this instead:", TEACHING, who)
        yield Equation.of(notation.rate_of(u), notation(velocity))


def _noise(notation: Notation) -> Letter:
    return notation.own("xi")("i", notation.time)


def _introduction(notation: Notation, group: Group) -> Line:
    start = say("{} = {}", U("i"), constant(notation, group.initial))
    if isinstance(group.initial, symbols.Array):
        start = constant(notation, group.initial)
    if group.starts_forward:
        start = say("where its terms on earlier groups are least (the forward pass)")
    if group.starts_from_data:
        start = say("the pattern's {}", U("i"))
    line = say(
        "{}, {}, starts from {}", Name(group.name), member("i", notation.sets[group.name]), start
    )
    if group.mass is not None:
        line = say("{}, at rest", line)
    for subset in notation.system.aliases(group.name)[1:]:
        if subset.starts_from_data:
            line = say("{}, but {} from the pattern's state", line, notation.sets[subset.name])
        elif subset.is_input:
            line = say("{}; {} is held", line, notation.sets[subset.name])
    for alias in notation.system.aliases(group.name):
        if bounds := _bounds(notation, alias):
            line = say("{}; in {}, {} is {}", line, notation.sets[alias.name], U("i"), bounds)
    return say("{}:", line)


def _bounds(notation: Notation, group: Group) -> Line | None:
    """As the spec gives them. The system has only those of a whole group, merged."""
    given, bindings = notation.setup.spec.groups[group.name].bounds, notation.bindings
    if not given or all(side is None for side in given):
        return None
    return limits(
        *(None if s is None else value_of(bindings.source((), (group.axis,), s)) for s in given)
    )


def _equations(notation: Notation, group: Group, place: sums.Place) -> Iterator[Equation]:
    for component, slopes in chain.slopes_by_component(notation, group, place).items():
        yield from _of_one(notation, group, slopes, component)


def _of_one(
    notation: Notation, group: Group, slopes: list[chain.Slope], component: Any
) -> Iterator[Equation]:
    system, time = notation.system, notation.time
    u, v = (stem("i", time, component, Rank.STATE) for stem in (U, V))
    force, drive = (stem("i", time, component, Rank.COMPOUND) for stem in (F, notation.own("f")))
    x, gain = X if component is None else Component(X.name, component), notation(group.gain)
    follows = isinstance(system.integrator, Follower)
    if follows and system.flow.moves == "v":
        u = notation(group.activation.inverse.xreplace({symbols.V: v})) / gain

    def equation(left: Letter, x_is: Expr) -> Equation:
        shown = ((-s.shown(s.formula.xreplace({x: x_is})), s.source) for s in slopes)
        rows: list[Row] = [(formula, Name(name)) for formula, name in shown if formula != 0]
        return Equation(left, rows or [(sympy.S.Zero, None)])

    if not follows:
        yield equation(force, gain * u)
        return
    leak = sympy.Add(*(s.shown(s.formula.diff(x)) for s in slopes))
    unit = Unit(
        u=u,
        v=v,
        gain=gain,
        mobility=notation(group.mobility.xreplace({symbols.U: u})),
        slope=-force,
        force=drive,
        tau=1 / (leak * gain),
        activation=lambda x: notation(group.activation.function.xreplace({X: x})),
    )
    velocity = notation(system.flow.velocity(unit))
    if heat := notation(2 * system.temperature * unit.mobility):
        strength = phrase("√(#)", r"\sqrt{#}", as_letter(heat), rank=Rank.NUMBER)
        velocity += strength * _noise(notation)
    moved = notation.rate_of(v if system.flow.moves == "v" else u)
    if group.mass is not None:
        yield stated.with_mass(notation, group, u, velocity, unit.mobility)
    elif velocity == force:
        yield equation(phrase("# = #", "#=#", moved, force), gain * u)
        return
    else:
        yield Equation.of(moved, velocity)
    if velocity.has(force):
        yield equation(force, gain * u)
    if velocity.has(drive):
        yield equation(drive, sympy.S.Zero)
