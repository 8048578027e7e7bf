"""The steps of a continuous rule: periods of one motion of states, memories and parameters."""

from dataclasses import replace
from functools import partial

import sympy
from sympy import Expr

from clengine.formula.functions import Larger
from clengine.plan import starts, velocities
from clengine.plan.energy import energy, gradient, loss
from clengine.plan.frozen import record_state
from clengine.plan.ir import Scope, When
from clengine.plan.network import Activity, Network, View
from clengine.plan.pattern import Pattern
from clengine.plan.phases import report
from clengine.plan.script import external
from clengine.plan.setting import Setting
from clengine.plan.stepping import Part, Stepper
from clengine.plan.update import snapshot, update, within_bounds
from clengine.plugin.dynamics import Follower
from clengine.plugin.learning import ContinuousRule, Phase


def train_continuously(network: Network, rule: ContinuousRule) -> None:
    script = network.script

    def marked(name: str, index: Expr) -> Expr:
        return network.series(name, Scope.SHARED, "index").at(index)

    with script.loop("step", network.count("count:steps")) as step:
        network.step = step
        motion = _Motion(network, rule, Setting(network, Pattern.fetch(network, step), Phase("")))
        with script.inside(When(marked("first", step))):
            for group, state in zip(motion.setting.moving, motion.states, strict=True):
                script.assign(state, starts.first_state(motion.setting, group))
        readings = {
            name: [script.variable(name, 0) for _ in "lh"]
            for name in ("energy", "loss", "residual")
        }
        with script.loop("time", network.count("steps:period")) as tick:
            script.assign(motion.ticks, tick)
            script.assign(motion.clock, tick * motion.dt)
            script.assign(motion.middle, (tick + 0.5) * motion.dt)
            watched, moment = marked("watched", step), marked("moment", tick)
            with script.inside(When(watched)), script.inside(When(moment)):
                own, view, _ = motion.seen(list(motion.stepper.now.parts))
                record_state(network, motion.setting, "motion", watched + moment, own, view)
                beta = network.series("out:motion:beta", Scope.MEMBER)
                script.assign(beta.at(watched + moment), view.beta)
            motion.stepper.advance()
            for k in range(2):
                with script.inside(When(marked(f"reading{k}", tick))):
                    for name, value in motion.read().items():
                        script.assign(readings[name][k], value)
        low, high = readings["energy"]
        report(network, step, contrast=high - low, energy=low, loss=readings["loss"][0])
        report(
            network,
            step,
            residual=Larger(*readings["residual"]),
            unconverged=0,
            singular=0,
            runaway=0,
        )
        if rule.periods_per_update():
            with script.inside(When(marked("due", step))):
                update(network, partial(network.stored, "trace"))
                for memory in motion.memories:
                    script.assign(memory, 0)
        snapshot(network)


class _Motion:
    """The state is the clock, the free groups, a memory for each parameter, and the parameters."""

    def __init__(self, network: Network, rule: ContinuousRule, setting: Setting) -> None:
        self.network, self.rule, self.setting = network, rule, setting
        system, script = network.system, network.script
        assert isinstance(system.integrator, Follower)
        self.dt = system.integrator.dt
        self.clock, self.middle = script.declare("clock", ()), script.declare("middle", ())
        self.ticks = script.declare("ticks", ())
        parts = [Part(self.clock)]
        for group in setting.moving:
            state = external(f"state:{group.name}", Scope.MEMBER, system.state_axes(group.name))
            parts.append(velocities.part(setting, group, state, self.ticks))
        self.states = [part.state for part in parts[1:]]
        self.memories = [network.stored("trace", quantity) for quantity in system.learned]
        parts += [Part(memory) for memory in self.memories]
        self.drifting = [] if rule.periods_per_update() else system.learned
        for quantity in self.drifting:
            parts.append(
                Part(network.stored("array", quantity), partial(within_bounds, network, quantity))
            )
        self.stepper = Stepper(script, system.integrator, parts, self.rates)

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
        read = self.setting.measured(view, self.ticks)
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
        own, view, _ = self.seen(list(self.stepper.now.parts))
        return {
            "energy": energy(self.network, view),
            "loss": loss(self.network, view),
            "residual": velocities.residual(
                self.setting, list(self.states), velocities.velocities(self.setting, view, own)
            ),
        }
