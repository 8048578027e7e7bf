"""What one phase holds, what moves in it, and what each side sees."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Below, Floor, Where, absolute, sign
from clengine.plan.calculus.fields import with_fields
from clengine.plan.calculus.lowering import SATURATED, Activity, Lowering, View
from clengine.plan.calculus.subsets import membership, spread, with_subsets
from clengine.plan.integration.verdicts import Verdict
from clengine.plan.ir.statements import Buffer, Ref
from clengine.plan.phases.clock import Clock
from clengine.plan.phases.pattern import Pattern
from clengine.plugin.learning import Phase
from clengine.system.parts import Group, Hold
from clengine.system.symbols import V

# The x of a unit held at the limit of its activation is infinite. From here it can come back.
NEARLY_SATURATED = 20


def where_held(
    group: Group, phase: Phase, has_target: bool
) -> Literal["input", "nudge", "target"] | None:
    """What a phase holds a group at, if it does. `explain` prints this too."""
    if group.is_input:
        return "input"
    if has_target and phase.nudge is not None:
        return "nudge"
    if has_target and group.hold and phase.beta != 0:
        return "target"
    return None


@dataclass(frozen=True)
class PhaseResult:
    """The end of a phase."""

    view: View
    """As the energy sees it."""
    signal_view: View
    """As the rule sees it."""
    own: dict[str, Activity]
    """Of every group but the inputs: its state if it has one, and else what it is held at."""
    u: dict[str, Expr]
    """Of every free group, for a phase that goes on from here. A gain may have changed by then.

    A group with a mass has its speed here too, under its `speed_key`.
    """
    verdict: Verdict = field(default_factory=Verdict)
    trouble: Expr = sympy.S.Zero
    hessian: Buffer | None = None


@dataclass
class PhaseContext:
    lowering: Lowering
    pattern: Pattern
    phase: Phase
    start: PhaseResult | None = None
    has_weights_of_start: bool = False
    """Whether no update lies between that phase's end and this one's beginning."""
    held: dict[str, Activity] = field(default_factory=dict)
    holds: dict[str, Hold] = field(default_factory=dict)
    """Of the groups that are held, and yet have a state."""
    moving: list[Group] = field(default_factory=list)
    held_fields: dict[str, tuple[Expr, Expr]] = field(default_factory=dict)
    """Which entries of a field are held, and at what. A view has what the units give it."""
    multipliers: dict[str, Expr] = field(default_factory=dict)
    """Of those fields, once a solver has made them."""

    def __post_init__(self) -> None:
        lowering, phase = self.lowering, self.phase
        self.beta = sympy.sympify(phase.beta)
        self.clock = Clock(lowering, self.beta, self.pattern.noise.elapsed)
        for name, group in lowering.system.groups.items():
            target = self.pattern.targets.get(name)
            held_at = where_held(group, phase, has_target=target is not None)
            if held_at == "input":
                self.held[name] = lowering.held(group, self.pattern.inputs[name])
            elif held_at == "nudge":
                assert self.start
                free = self.start.own[name].v
                error = target - free
                if group.is_angle:  # the short way round
                    error -= math.tau * Floor(error / math.tau + 0.5)
                nudged = lowering.builder.copy("nudged", free + phase.nudge * error)
                self.held[name] = lowering.held(group, nudged)
            elif held_at == "target":
                self.held[name] = lowering.held(group, target)
                if group.hold and lowering.system.keeps_state(group.hold):
                    self.holds[name] = group.hold
            if not (group.root or group.field) and (name not in self.held or name in self.holds):
                self.moving.append(group)
            if group.field and name in self.held:
                self.held_fields[name] = sympy.S.One, self.held.pop(name).v
            elif group.field and name in self.pattern.masks:
                is_held, activity = self.pattern.masks[name]
                self.held_fields[name] = is_held, activity.v

    @property
    def pushes_away(self) -> Expr:
        """Whether β is below 0. The numbers of a rule are taken to be positive."""
        if self.beta.has(Ref) or self.beta.is_Number:
            return Below(self.beta, 0)
        return sympy.Integer(self.start is not None and self.beta.could_extract_minus_sign())

    def gain(self, group: Group, arrays: dict[str, Expr] | None = None) -> Expr:
        return self.lowering.resolve(group.gain, View({}, {}, arrays=arrays or {}))

    def held_subsets(self, root: str) -> list[Group]:
        """Those that are held, and have no state of their own meanwhile."""
        subsets = self.lowering.system.aliases(root)[1:]
        return [each for each in subsets if each.name in self.held and each.name not in self.holds]

    def pinned(self, root: str) -> Expr:
        masks = [membership(self.lowering, each)[0] for each in self.held_subsets(root)]
        if root in self.pattern.masks:
            masks.append(self.pattern.masks[root][0])
        return sympy.Add(*masks)

    def held_at(self, group: Group) -> Activity:
        """Of a held subset, or of the units of a group that a mask holds."""
        return self.held.get(group.name) or self.pattern.masks[group.name][1]

    def moves_v(self, group: Group) -> bool:
        hold = self.holds.get(group.name)
        return self.lowering.system.flow.moves == "v" and not (hold and hold.velocity is not None)

    def activities(self, states: list[Expr], arrays: dict[str, Expr]) -> dict[str, Activity]:
        return {
            group.name: self.lowering.held(group, state)
            if self.moves_v(group)
            else self._activated(group, self.gain(group, arrays) * state)
            for group, state in zip(self.moving, states, strict=True)
        }

    def _activated(self, group: Group, x: Expr) -> Activity:
        """A nudge may hold a subset where its activation does not reach, as below 0 for relu."""
        v = self.lowering.activated(group, x).v
        if self.phase.nudge is not None and group.activation.limits != (None, None):
            for subset in self.held_subsets(group.name):
                v = spread(self.lowering, subset, self.held[subset.name].v, v)
        return Activity(self.lowering.builder.keep("v", v), x)

    def view(
        self,
        own: dict[str, Activity],
        showing: str = "",
        arrays: dict[str, Expr] | None = None,
        known: View | None = None,
        time: Expr | None = None,
    ) -> View:
        """Held groups show their targets, or their state if their hold has the flag `showing`.

        The fields that `known` has are taken from there, and the others are computed.
        """
        held = {
            n: a for n, a in self.held.items() if not getattr(self.holds.get(n), showing, False)
        }
        seen = own | held
        for subset in (self.lowering.system.groups[n] for n in self.holds if n in held):
            if subset.root:
                whole, target = seen[subset.root], held[subset.name]
                v = spread(self.lowering, subset, target.v, whole.v)
                x = spread(self.lowering, subset, target.x, whole.x)
                v = v if whole.changing else self.lowering.builder.keep("seen", v)
                seen[subset.root] = Activity(v, x, whole.changing)
        seen = with_subsets(self.lowering, seen)
        known, pinned = known or View({}, {}), {name: self.pinned(name) for name in own}
        view = View(
            seen | known.seen, self.pattern.targets, self.beta, arrays or {}, pinned, known.inner
        )
        view = replace(view, time=self.clock.time if time is None else time)
        missing = [name for name in self.lowering.system.fields if name not in known.seen]
        return with_fields(self.lowering, view.with_multipliers(self.multipliers), missing)

    def measured(self, view: View, time: Expr | int = 0) -> View:
        """The view with the noise of a measurement on the activity of every free group."""
        system = self.lowering.system
        if not system.learning or system.learning.measurement_noise == 0:
            return view
        seen = {
            name: activity for name, activity in view.seen.items() if not system.groups[name].root
        }
        for name in (group.name for group in system.free):
            noise = self.pattern.noise.normal(
                f"reading {self.phase.name} {name}", system.state_axes(name), time
            )
            v = self.lowering.builder.keep(
                "read", seen[name].v + system.learning.measurement_noise * noise
            )
            seen[name] = Activity(v, seen[name].x)
        return with_fields(self.lowering, replace(view, seen=with_subsets(self.lowering, seen)))

    def ending(
        self,
        own: dict[str, Activity],
        u: dict[str, Expr],
        verdict: Verdict,
        hessian: Buffer | None = None,
        known: View | None = None,
    ) -> PhaseResult:
        """`own` and `u` are of the groups that move. What reads a parameter is computed here."""
        builder, system = self.lowering.builder, self.lowering.system
        own = {name: Activity(each.v, builder.keep("x", each.x)) for name, each in own.items()}
        view = self.view(own, known=known)
        everyone = {n: a for n, a in (view.seen | own).items() if n not in self.pattern.inputs}
        last_u = {}
        for group in system.free:
            x, gain = everyone[group.name].x, self.gain(group)
            value = u.get(group.name, x / gain)
            if group.activation.inverse != V:
                is_saturated = AtMost(SATURATED / 2, absolute(x))
                value = Where(is_saturated, NEARLY_SATURATED * sign(x) / gain, value)
            last_u[group.name] = builder.copy("u", value, system.state_axes(group.name))
            if group.mass is not None:
                speed = u.get(group.speed_key, sympy.S.Zero)
                last_u[group.speed_key] = builder.copy("speed", speed, last_u[group.name].index)
        signal_view = self.measured(self.view(own, "rule_sees_state") if self.holds else view)
        trouble = builder.keep("trouble", verdict.trouble(self.pushes_away))
        return PhaseResult(view, signal_view, everyone, last_u, verdict, trouble, hessian)
