"""The steps of a continuous rule: periods of one motion of states, memories and parameters."""

from dataclasses import replace
from functools import partial

import sympy
from sympy import Expr

from clengine.formula.functions import Larger, Where
from clengine.plan import starts, velocities
from clengine.plan.energy import (
    energy,
    energy_change,
    gradient,
    loss,
    of_teachers,
    without_teachers,
)
from clengine.plan.frozen import record_state
from clengine.plan.ir import Ref, Scope, When
from clengine.plan.motion import Motion, Part
from clengine.plan.network import Activity, Network, View
from clengine.plan.pattern import Pattern
from clengine.plan.phases import report
from clengine.plan.script import external
from clengine.plan.setting import Setting
from clengine.plan.stepping import stepper_of
from clengine.plan.update import exists, snapshot, update
from clengine.plan.verdicts import StabilityWatch, Verdict, is_watchable
from clengine.plugin.dynamics import Follower, State
from clengine.plugin.learning import ContinuousRule, Phase


def train_continuously(network: Network, rule: ContinuousRule) -> None:
    script = network.script

    def marked(name: str, index: Expr) -> Expr:
        return network.series(name, Scope.SHARED, "index").at(index)

    with script.loop("step", network.count("count:steps")) as step:
        network.step = step
        setting = Setting(network, Pattern.fetch(network, step), Phase(""))
        states = [
            external(f"state:{group.name}", Scope.MEMBER, network.system.state_axes(group.name))
            for group in setting.moving
        ]
        with script.inside(When(marked("first", step))):
            for group, state in zip(setting.moving, states, strict=True):
                script.assign(state, starts.first_state(setting, group))
        motion = _Period(network, rule, setting, states)
        readings = {
            name: [script.variable(name, 0) for _ in "lh"]
            for name in ("energy", "teachers", "loss", "residual", "bad_steps")
        }
        read_at = [motion.whole.variable("reading", motion.whole.now) for _ in "lh"]
        with script.loop("time", network.count("steps:period")) as tick:
            motion.tick = tick
            script.assign(motion.clock, tick * motion.dt)
            script.assign(motion.middle, (tick + 0.5) * motion.dt)
            watched, moment = marked("watched", step), marked("moment", tick)
            with script.inside(When(watched)), script.inside(When(moment)):
                own, view, _ = motion.seen(list(motion.whole.now.parts))
                record_state(network, motion.setting, "motion", watched + moment, own, view)
                beta = network.series("out:motion:beta", Scope.MEMBER)
                script.assign(beta.at(watched + moment), view.beta)
            motion.advance()
            for k in range(2):
                with script.inside(When(marked(f"reading{k}", tick))):
                    motion.whole.assign(read_at[k], motion.whole.now)
                    for name, value in motion.read().items():
                        script.assign(readings[name][k], value)
        low, high = (motion.seen(list(state.parts))[1] for state in read_at)
        contrast = energy_change(network, low, high, without_teachers)
        report(network, step, contrast=contrast + readings["teachers"][1] - readings["teachers"][0])
        report(network, step, energy=readings["energy"][0], loss=readings["loss"][0])
        verdict = Verdict(Larger(*readings["residual"]), bad_steps=Larger(*readings["bad_steps"]))
        report(network, step, residual=verdict.residual, unconverged=verdict.bad_steps)
        report(network, step, trouble=verdict.trouble(sympy.S.Zero))
        if rule.periods_per_update():
            with script.inside(When(marked("due", step))):
                update(network, partial(network.stored, "trace"))
                for memory in motion.memories:
                    script.assign(memory, 0)
        snapshot(network)


class _Period:
    """The state is the clock, the free groups, a memory for each parameter, and the parameters."""

    def __init__(
        self, network: Network, rule: ContinuousRule, setting: Setting, states: list[Ref]
    ) -> None:
        self.network, self.rule, self.setting, self.states = network, rule, setting, states
        system, script = network.system, network.script
        assert isinstance(system.integrator, Follower)
        self.dt = system.integrator.dt
        self.clock, self.middle = script.variable("clock", 0), script.declare("middle", ())
        self.tick: Expr = sympy.S.Zero
        """The index of the present interval `dt`."""
        units = [
            velocities.part(setting, *each) for each in zip(setting.moving, states, strict=True)
        ]
        self.memories = [network.stored("trace", quantity) for quantity in system.learned]
        parts = [Part(self.clock), *units, *(Part(memory) for memory in self.memories)]
        self.drifting = [] if rule.periods_per_update() else system.learned
        for quantity in self.drifting:
            is_unused = Where(exists(network, quantity), 0, 1)
            low, high = network.limits(quantity.bounds)
            parts.append(Part(network.stored("array", quantity), low, high, is_unused))
        self.whole = Motion(script, parts, self.rates)
        self.units = Motion(script, units, self.rates)
        self.stepper = stepper_of(self.whole, system, is_driven=True)
        self.watch: StabilityWatch | None = None
        if is_watchable(system.integrator):
            self.watch = StabilityWatch(self.units, system, self.dt)

    def advance(self) -> None:
        if self.watch:
            rates = self.whole.velocity(self.whole.now).parts
            self.watch.note(State(rates[1 : 1 + len(self.states)]))
        self.stepper.interval(self.tick)

    def seen(self, parts: list[Expr]) -> tuple[dict[str, Activity], View, Expr]:
        """The activities, the view and the rule's factor on dE/dθ, for a value of the state."""
        values = parts[len(parts) - len(self.drifting) :]
        arrays = {
            quantity.name: value for quantity, value in zip(self.drifting, values, strict=True)
        }
        # The state outlives its pattern, and a gain may drift, so held units are set each time.
        states = zip(self.setting.moving, parts[1:], strict=False)
        held = [starts.with_held(self.setting, group, state, arrays) for group, state in states]
        own = self.setting.activities(held, arrays)
        keep = self.network.script.keep
        beta, sign = (
            keep("wave", sympy.sympify(w)) for w in self.rule.teaching(parts[0], self.middle)
        )
        return own, replace(self.setting.view(own), beta=beta, arrays=arrays), sign

    def rates(self, parts: list[Expr]) -> list[Expr]:
        own, view, sign = self.seen(parts)
        read = self.setting.measured(view, self.tick)
        memories = parts[1 + len(self.states) :]
        learning = [
            self.rule.rates(gradient(self.network, quantity, [(sign, read)]), memory)
            for quantity, memory in zip(self.network.system.learned, memories, strict=False)
        ]
        drifts = [drift for _, drift in learning] if self.drifting else []
        return [
            sympy.S.One,
            *velocities.velocities(self.setting, view, own),
            *(m for m, _ in learning),
            *drifts,
        ]

    def read(self) -> dict[str, Expr]:
        units, bad_steps = self.units, self.stepper.collapsed
        own, view, _ = self.seen(list(self.whole.now.parts))
        velocity = units.copy("rate", State(tuple(velocities.velocities(self.setting, view, own))))
        if self.watch:
            # The teacher has just been switched or is changing, so no step counts as a late one.
            bad_steps = self.watch.is_unstable(velocity, units.size(units.now), sympy.S.Zero)
        return {
            "energy": energy(self.network, view),
            "teachers": energy(self.network, view, of_teachers),
            "loss": loss(self.network, view),
            "residual": units.size(units.unblocked(velocity, units.now)),
            "bad_steps": bad_steps,
        }
