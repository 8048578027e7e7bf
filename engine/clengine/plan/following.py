"""A phase that follows its flow in time."""

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Below
from clengine.plan import starts, velocities
from clengine.plan.ir import Ref
from clengine.plan.network import Activity
from clengine.plan.setting import Ending, Setting
from clengine.plan.stepping import Stepper

# A residual that has grown so many times over belongs to no motion that will settle.
RUNAWAY = 100


class Following:
    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        network = setting.network
        script, axes = network.script, network.system.state_axes
        self.time = script.variable("time", 0)
        parts = [
            velocities.part(
                setting,
                group,
                script.variable("state", starts.first_state(setting, group), axes(group.name)),
                self.time,
            )
            for group in setting.moving
        ]
        self.stepper = Stepper(network.script, network.system.integrator, parts, self._rates)
        self.states = list(self.stepper.now.parts)
        # Only a push away from the target can take the minimum away.
        pushes_away = setting.start and (
            setting.beta.could_extract_minus_sign() or setting.beta.has(Ref)
        )
        self.first_residual = script.keep("residual", self._residual()) if pushes_away else sympy.oo

    def variables(self) -> dict[str, Ref]:
        """All that one step hands to the next."""
        states = zip(self.setting.moving, self.states, strict=True)
        named = {f"state:{group.name}": state for group, state in states}
        return named | {"time": self.time} | self.stepper.variables

    def _rates(self, states: list[Expr]) -> list[Expr]:
        own = self.setting.activities(states, {})
        return velocities.velocities(self.setting, self.setting.view(own, "others_see_state"), own)

    def _residual(self) -> Expr:
        rates = self.stepper.velocity(self.stepper.now)
        return velocities.residual(self.setting, self.states, list(rates.parts))

    def own(self) -> dict[str, Activity]:
        return self.setting.activities(self.states, {})

    def advance(self, steps: Expr) -> None:
        network = self.setting.network
        with network.script.loop("time", steps):
            if network.system.tolerance != 0:
                network.script.proceed_if(AtMost(network.system.tolerance, self._residual()))
            self.stepper.advance()
            network.script.assign(self.time, self.time + 1)

    def finish(self) -> Ending:
        residual = self._residual()
        is_watched = self.first_residual != sympy.oo
        runaway = (
            Below(RUNAWAY * (self.first_residual + 0.1), residual) if is_watched else sympy.S.Zero
        )
        return self.setting.ending(self.own(), residual=residual, runaway=runaway)
