"""What one phase holds, what moves in it, and how fast."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Larger, Where, absolute, clip
from clengine.plan.energy import Operator, local
from clengine.plan.frames import frames
from clengine.plan.ir import Buffer, Ref
from clengine.plan.network import Activity, Network, View
from clengine.plan.pattern import Pattern
from clengine.plan.placing import contract
from clengine.plan.stepping import Part, largest
from clengine.plan.subsets import gathered, membership, spread, with_subsets
from clengine.plugin.dynamics import Follower, Unit
from clengine.plugin.learning import Phase
from clengine.system import derive
from clengine.system.derive import slope
from clengine.system.parts import Group, Hold
from clengine.system.symbols import TARGET_U, U, X, leg


@dataclass(frozen=True)
class Ending:
    """The end of a phase."""

    view: View
    """As the energy sees it."""
    signal_view: View
    """As the rule sees it."""
    own: dict[str, Activity]
    """Of every group but the inputs: its state if it has one, and else what it is held at."""
    residual: Expr = sympy.S.Zero
    singular: Expr = sympy.S.Zero
    runaway: Expr = sympy.S.Zero
    """Whether a push away from the target has left the energy without a minimum."""
    hessian: Buffer | None = None


@dataclass
class Setting:
    network: Network
    pattern: Pattern
    phase: Phase
    start: Ending | None = None
    held: dict[str, Activity] = field(default_factory=dict)
    holds: dict[str, Hold] = field(default_factory=dict)
    """Of the groups that are held, and yet have a state."""
    moving: list[Group] = field(default_factory=list)

    def __post_init__(self) -> None:
        network, phase = self.network, self.phase
        self.beta = sympy.sympify(phase.beta)
        follows = isinstance(network.system.integrator, Follower)
        for name, group in network.system.groups.items():
            target, hold = self.pattern.targets.get(name), group.hold
            if group.is_input:
                self.held[name] = network.held(group, self.pattern.inputs[name])
            elif target is not None and phase.nudge is not None:
                assert self.start
                free = self.start.own[name].v
                nudged = network.script.copy("nudged", free + phase.nudge * (target - free))
                self.held[name] = network.held(group, nudged)
            elif target is not None and hold and self.beta != 0:
                self.held[name] = network.held(group, target)
                # A solver goes straight to where a hold's own velocity would lead.
                if hold.rule_sees_state or (hold.velocity is not None and follows):
                    self.holds[name] = hold
            if not group.root and (name not in self.held or name in self.holds):
                self.moving.append(group)

    def gain(self, group: Group, arrays: dict[str, Expr] | None = None) -> Expr:
        return self.network.resolve(group.gain, View({}, {}, arrays=arrays or {}))

    def first_u(self, group: Group) -> Expr:
        if self.start:
            u = self.start.own[group.name].x / self.gain(group)
        else:
            forward = self._forward(group) / self.gain(group) if group.starts_forward else None
            u = self.network.bounded(group, self.pattern.first_u(self.network, group, forward))
        return self._holding(group, u, lambda subset: self._held_u(subset, {}))

    def _held_u(self, subset: Group, arrays: dict[str, Expr]) -> Expr:
        return self.held[subset.name].x / gathered(self.network, subset, self.gain(subset, arrays))

    def _holding(self, group: Group, value: Expr, held: Callable[[Group], Expr]) -> Expr:
        for subset in self._held_subsets(group.name):
            value = spread(self.network, subset, held(subset), value)
        return value

    def with_held(self, group: Group, state: Expr, arrays: dict[str, Expr]) -> Expr:
        """The variable that the flow moves, with the values of this pattern in its held units."""
        if self.moves_v(group):
            return self._holding(group, state, lambda subset: self.held[subset.name].v)
        return self._holding(group, state, lambda subset: self._held_u(subset, arrays))

    def first_v(self, group: Group, u: Expr) -> Expr:
        v = group.activation.function.xreplace({X: self.gain(group) * u})
        v = self.start.own[group.name].v if self.start else v
        return self._holding(group, v, lambda subset: self.held[subset.name].v)

    def _forward(self, group: Group) -> Expr:
        """The `x` at which the projections into a group are least, given the groups before it."""
        network, seen = self.network, dict(self.held)
        terms = network.system.projections_into(group.name)
        for source in (network.system.root_of(term.groups[0]) for term in terms):
            if source.name not in seen:
                seen[source.name] = network.activated(
                    source, self.gain(source) * self.first_u(source)
                )
        view = View(
            with_subsets(network, seen) | {group.name: Activity(sympy.S.Zero, sympy.S.Zero)}, {}
        )
        point = network.system.path.axis if network.system.path else None
        pull, stiffness = (
            sum(
                part
                for term in terms
                for frame in frames(network, term, term.energy, group.name, group.axis, point)
                for part in contract(network, view, term, frame, term.energy.diff(leg(1), order))
            )
            for order in (1, 2)
        )
        return network.held(group, network.script.keep("forward", -pull / stiffness)).x

    def _held_subsets(self, root: str) -> list[Group]:
        return [group for group in self.network.system.aliases(root)[1:] if group.name in self.held]

    def _pinned(self, root: str) -> Expr:
        return sympy.Add(*(membership(self.network, each)[0] for each in self._held_subsets(root)))

    def moves_v(self, group: Group) -> bool:
        hold = self.holds.get(group.name)
        return self.network.system.flow.moves == "v" and not (hold and hold.velocity is not None)

    def first_state(self, group: Group) -> Expr:
        """The first value of the variable that the flow moves."""
        u = self.first_u(group)
        return self.first_v(group, u) if self.moves_v(group) else u

    def limits(self, group: Group) -> list[Expr | None]:
        """The bounds on the variable that the flow moves."""
        sides = [None if side is None else self.network.resolve(side) for side in group.bounds]
        if not self.moves_v(group):
            return sides
        function, gain = group.activation.function, self.gain(group)
        return [None if side is None else function.xreplace({X: gain * side}) for side in sides]

    def limit(self, group: Group, value: Expr) -> Expr:
        return Where(self._pinned(group.name), value, clip(value, *self.limits(group)))

    def part(self, group: Group, state: Ref, time: Expr) -> Part:
        """`time` counts the integrator's steps, so that each has thermal noise of its own."""
        system = self.network.system
        noise = self.pattern.noise.normal(f"heat {self.phase.name} {group.name}", state.index, time)
        kick = (
            sympy.sqrt(
                2 * system.temperature * group.mobility * getattr(system.integrator, "dt", 0)
            )
            * noise
        )
        pins = View({}, {}, pinned={group.name: self._pinned(group.name)})
        return Part(
            state, partial(self.limit, group), self.network.unless_pinned(pins, group.name, kick, 0)
        )

    def activities(self, states: list[Expr], arrays: dict[str, Expr]) -> dict[str, Activity]:
        return {
            group.name: self.network.held(group, state)
            if self.moves_v(group)
            else self.network.activated(group, self.gain(group, arrays) * state)
            for group, state in zip(self.moving, states, strict=True)
        }

    def view(self, own: dict[str, Activity], showing: str = "") -> View:
        """Held groups show their targets, or their state if their hold has the flag `showing`."""
        shown = {n: own[n] for n, hold in self.holds.items() if getattr(hold, showing, False)}
        seen = with_subsets(self.network, own | self.held | shown)
        return View(seen, self.pattern.targets, self.beta, pinned={n: self._pinned(n) for n in own})

    def measured(self, view: View, time: Expr | int = 0) -> View:
        """The view with the noise of a measurement on the activity of every free group."""
        system = self.network.system
        if not system.learning or system.learning.measurement_noise == 0:
            return view
        seen = {
            name: activity for name, activity in view.seen.items() if not system.groups[name].root
        }
        for name in (group.name for group in system.free):
            noise = self.pattern.noise.normal(
                f"reading {self.phase.name} {name}", system.state_axes(name), time
            )
            v = self.network.script.keep(
                "read", seen[name].v + system.learning.measurement_noise * noise
            )
            seen[name] = Activity(v, seen[name].x)
        return replace(view, seen=with_subsets(self.network, seen))

    def velocities(self, view: View, own: dict[str, Activity]) -> list[Expr]:
        return [
            self.network.unless_pinned(
                view, group.name, self._velocity(group, view, own[group.name]), 0
            )
            for group in self.moving
        ]

    def _velocity(self, group: Group, view: View, own: Activity) -> Expr:
        network, flow = self.network, self.network.system.flow
        gain = self.gain(group, view.arrays)
        u = own.x / gain
        if (hold := self.holds.get(group.name)) and hold.velocity is not None:
            return hold.velocity.xreplace({U: u, TARGET_U: self.held[group.name].x / gain})

        def around(operator: Operator) -> Expr:
            return local(network, view, group.name, operator, own)

        leak = around(derive.leak)
        force = -around(lambda formula, v: slope(formula, v).xreplace({X: sympy.S.Zero}))
        unit = Unit(
            u=u,
            v=own.v,
            gain=gain,
            mobility=group.mobility.xreplace({U: u}),
            slope=leak * own.x - force,
            force=force,
            tau=1 / (leak * gain),
            activation=lambda x: group.activation.function.xreplace({X: x}),
        )
        return flow.velocity(unit)

    def residual(self, states: list[Expr], rates: list[Expr]) -> Expr:
        """The largest rate, leaving out what only presses a unit against its bound."""
        sizes = []
        for group, state, rate in zip(self.moving, states, rates, strict=False):
            low, high = self.limits(group)
            size = absolute(rate)
            if low is not None:
                size = Where(AtMost(state, low), Larger(rate, 0), size)
            if high is not None:
                size = Where(AtMost(high, state), Larger(-rate, 0), size)
            sizes.append((size, self.network.system.state_axes(group.name)))
        return largest(self.network.script, sizes)

    def ending(self, own: dict[str, Activity], **rest: Any) -> Ending:
        own = {name: replace(activity, changing=False) for name, activity in own.items()}
        view = self.view(own)
        everyone = {n: a for n, a in (view.seen | own).items() if n not in self.pattern.inputs}
        return Ending(view, self.measured(self.view(own, "rule_sees_state")), everyone, **rest)
