"""What an integrator does, found by calling it with letters in place of a state."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from sympy import Expr, S

from clengine.analysis.explain import sampling
from clengine.analysis.explain.chain import in_energy
from clengine.analysis.explain.document import Block, Equation, Line, Name, enumerated, joined, say
from clengine.analysis.explain.letters import Rank, phrase
from clengine.analysis.explain.notation import TIME, F, Notation
from clengine.analysis.explain.printer import as_letter
from clengine.plugin.base import Plugin
from clengine.plugin.dynamics import AdaptiveStep, FixedStep, Sampler, Solver, State
from clengine.system.refusals.fields import held_fields


def options(notation: Notation, plugin: Plugin) -> Line:
    """Its type, with the options that have a value."""
    given = [
        say("{} = {}", Name(key), notation.value(x) if isinstance(x, Expr) else Name(str(x)))
        for key, x in plugin
        if key != "type" and x is not None
    ]
    return say("{} ({})", Name(plugin.type), joined(given)) if given else (Name(plugin.type),)


def integration(notation: Notation) -> Iterator[Block]:
    system, integrator = notation.system, notation.system.integrator
    name, tolerance = options(notation, integrator), notation.value(system.tolerance)
    if isinstance(integrator, Sampler):
        yield sampling.sweep(notation, name, integrator)
        if system.temperature == 0 and not system.is_driven():
            yield say("A phase ends early once a sweep changes nothing.")
        return
    size = (
        "change of an activity in a sweep" if isinstance(integrator, Solver) else "rate of change"
    )
    if isinstance(integrator, Solver):
        sweep = _Sweep(notation)
        integrator.sweep(sweep)
        yield say("A sweep of {} does this: {}.", name, joined(sweep.moves, "; then "))
        if sweep.keeps_fields:
            yield say(
                "While a group moves, the fields keep their values, and so does the force that "
                "reaches it through them. They are computed anew for the next group."
            )
        if held := [Name(name) for name, *_ in held_fields(notation.setup)]:
            yield say(
                "Where a phase holds {}, each entry is an exact constraint. It adds to {} whatever "
                "multiple of its own gradient keeps it at its value.",
                enumerated(held),
                F("i"),
            )
        if integrator.marches:
            return
    elif isinstance(integrator, FixedStep):
        yield from _step(notation, name, integrator)
    elif isinstance(integrator, AdaptiveStep):
        yield say("{} follows this motion with adaptive steps of order {}.", name, integrator.order)
    else:
        yield say("{} follows this motion in Python code of its own.", name)
    if tolerance and system.is_driven():
        yield say("A phase whose forces depend on {} lasts its whole duration.", TIME)
    if tolerance and not system.is_driven(S.Zero):
        yield say(
            "A phase ends early once it is near its end state, and the largest {} is below {}.",
            size,
            tolerance,
        )
    elif not tolerance:
        yield say("A phase always lasts its whole duration.")


def _step(notation: Notation, name: Line, integrator: FixedStep) -> Iterator[Block]:
    x, flow = notation.own("x")(rank=Rank.STATE), notation.own("Phi")
    stages: list[Equation] = []

    def velocity(state: State) -> State:
        stage = notation.own(f"K{len(stages) + 1}")(rank=Rank.ARRAY)
        argument = as_letter(notation(state.parts[0]))
        stages.append(Equation.of(stage, phrase("#(#)", r"#\!\left(#\right)", flow(), argument)))
        return State((stage,))

    (after,) = integrator.step(velocity, State((x,))).parts
    yield say(
        "With all of this as {} = {}, a step of {} is", notation.rate_of(x), flow("", x), name
    )
    yield from stages
    yield Equation.of(x, notation(after), assigns=True)


@dataclass
class _Sweep:
    """A `Landscape` that moves nothing, and puts each move into words."""

    notation: Notation
    moves: list[Line] = field(default_factory=list)
    keeps_fields: bool = False

    @property
    def groups(self) -> list[str]:
        return [group.name for group in self.notation.system.free]

    def points(self) -> Iterator[Expr | None]:
        if not self.notation.system.path:
            yield None
            return
        first = len(self.moves)
        yield TIME
        inner = joined(self.moves[first:], ", then ")
        self.moves[first:] = [say("at each time {} in order, {}", TIME, inner)]

    def minimise(self, group: str, point: Expr | None) -> None:
        system = self.notation.system
        how = ["unit by unit"] if system.is_coupled_within(group) else []
        if system.groups[group].component:
            how.append("component by component")
        goal = "balance of its forces" if system.has_forces else "minimum of the energy"
        self.moves.append(
            say(
                "{} moves to the nearest {}{}, with the rest fixed",
                *(self.notation.sets[group], goal, "".join(f", {each}" for each in how)),
            )
        )
        self.keeps_fields |= not set(system.downstream([group])).isdisjoint(in_energy(system))

    def newton_step(self) -> None:
        system = self.notation.system
        goal = "" if system.has_action or system.has_forces else "a minimum, where "
        self.moves.append(say("all free units take one Newton step toward {}{} = 0", goal, F("i")))

    def march(self) -> None:
        self.moves.append(
            say("{} = 0 at each time gives the state at the next, along the path", F("i", TIME))
        )
