"""What one phase holds, what moves in it, and how fast."""

from dataclasses import dataclass, field, replace

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Larger, Where, absolute, clip
from clengine.plan.energy import local
from clengine.plan.ir import Ref, Scope
from clengine.plan.network import Activity, Network, View
from clengine.plan.script import external
from clengine.plan.stepping import largest
from clengine.plugin.dynamics import Follower, Unit
from clengine.plugin.learning import Phase
from clengine.system.derive import slope
from clengine.system.parts import Group, Hold
from clengine.system.symbols import TARGET_U, U, X


@dataclass(frozen=True)
class Pattern:
    """One row of the data, by group."""

    inputs: dict[str, Ref]
    targets: dict[str, Expr]
    initial: dict[str, Ref]

    @classmethod
    def fetch(cls, network: Network, position: Expr) -> "Pattern":
        system, script = network.system, network.script
        row = network.series("rows", Scope.MEMBER, "index").at(position)

        def part(name: str, groups: list[Group]) -> dict:
            found = {}
            for group in groups:
                axes = system.state_axes(group.name)
                shape = (0, *(axis.size for axis in axes))
                data = external(f"{name}:{group.name}", shape, Scope.SHARED).at(row, *axes)
                kind = "sparse" if group.is_sparse else "real"
                found[group.name] = script.assign(
                    script.declare(name, axes, Scope.TEMPORARY, kind), data
                )
            return found

        groups = system.groups.values()
        return cls(
            part("inputs", [group for group in groups if group.is_input]),
            part("targets", [group for group in groups if group.has_target]),
            part("initial", [group for group in groups if group.starts_from_data]),
        )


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
            if name not in self.held or name in self.holds:
                self.moving.append(group)

    def gain(self, group: Group, arrays: dict[str, Expr] | None = None) -> Expr:
        return self.network.resolve(group.gain, View({}, {}, arrays=arrays or {}))

    def first_u(self, group: Group) -> Expr:
        if self.start:
            return self.start.own[group.name].x / self.gain(group)
        given = self.pattern.initial.get(group.name) or self.network.resolve(group.initial)
        return self.network.bounded(group, given)

    def moves_v(self, group: Group) -> bool:
        hold = self.holds.get(group.name)
        return self.network.system.flow.moves == "v" and not (hold and hold.velocity is not None)

    def first_state(self, group: Group) -> Expr:
        """The first value of the variable that the flow moves."""
        if not self.moves_v(group):
            return self.first_u(group)
        if self.start:
            return self.start.own[group.name].v
        return group.activation.function.xreplace({X: self.gain(group) * self.first_u(group)})

    def limits(self, group: Group) -> list[Expr | None]:
        """The bounds on the variable that the flow moves."""
        sides = [None if side is None else self.network.resolve(side) for side in group.bounds]
        if not self.moves_v(group):
            return sides
        function, gain = group.activation.function, self.gain(group)
        return [None if side is None else function.xreplace({X: gain * side}) for side in sides]

    def limit(self, group: Group, value: Expr) -> Expr:
        return clip(value, *self.limits(group))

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
        return View(own | self.held | shown, self.pattern.targets, self.beta)

    def velocities(self, view: View, own: dict[str, Activity]) -> list[Expr]:
        return [
            self.network.unless_pinned(self._velocity(group, view, own[group.name]), 0)
            for group in self.moving
        ]

    def _velocity(self, group: Group, view: View, own: Activity) -> Expr:
        network, flow = self.network, self.network.system.flow
        gain = self.gain(group, view.arrays)
        u = own.x / gain
        if (hold := self.holds.get(group.name)) and hold.velocity is not None:
            return hold.velocity.xreplace({U: u, TARGET_U: self.held[group.name].x / gain})

        def around(operator: object) -> Expr:
            return local(network, view, group.name, operator, own)  # type: ignore[arg-type]

        leak = around(lambda formula, v: slope(formula, v).diff(X))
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

    def ending(self, own: dict[str, Activity], **rest: Expr) -> Ending:
        own = {name: replace(activity, changing=False) for name, activity in own.items()}
        inputs = self.pattern.inputs
        everyone = {
            name: activity for name, activity in self.held.items() if name not in inputs
        } | own
        return Ending(self.view(own), self.view(own, "rule_sees_state"), everyone, **rest)
