"""A phase that follows its flow in time."""

from functools import partial

from sympy import Expr

from clengine.formula.functions import AtMost
from clengine.plan.network import Activity
from clengine.plan.setting import Ending, Setting
from clengine.plan.stepping import Part, Stepper


class Following:
    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        network = setting.network
        parts = [
            Part(
                network.script.variable(
                    "state", setting.first_state(group), network.system.state_axes(group.name)
                ),
                partial(setting.limit, group),
            )
            for group in setting.moving
        ]
        self.stepper = Stepper(network.script, network.system.integrator, parts, self._rates)
        self.states = list(self.stepper.now.parts)

    def _rates(self, states: list[Expr]) -> list[Expr]:
        own = self.setting.activities(states, {})
        return self.setting.velocities(self.setting.view(own, "others_see_state"), own)

    def _residual(self) -> Expr:
        rates = self.stepper.velocity(self.stepper.now)
        return self.setting.residual(self.states, list(rates.parts))

    def own(self) -> dict[str, Activity]:
        return self.setting.activities(self.states, {})

    def advance(self, steps: Expr) -> None:
        network = self.setting.network
        with network.script.loop("time", steps):
            if network.system.tolerance != 0:
                network.script.proceed_if(AtMost(network.system.tolerance, self._residual()))
            self.stepper.advance()

    def finish(self) -> Ending:
        return self.setting.ending(self.own(), residual=self._residual())
