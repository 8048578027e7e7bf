"""Terms that pull a group toward its target."""

from typing import Literal

import numpy as np
from pydantic import Field, field_validator

from clengine.plugin import Hold, HoldTerm, Parameter, SiteTerm


class TeacherForcing(SiteTerm):
    """Pulls each unit toward its target. By default its energy is half the squared error.

    The force is `gamma abs(error)**alpha`. Below `alpha: 1` the target is a terminal attractor.
    """

    energy = "gamma / (alpha + 1) * abs(target - v)**(alpha + 1)"
    gamma: Parameter = Field(
        default=Parameter(init=1.0), description="The strength of the pull, which multiplies β."
    )
    alpha: Parameter = Field(
        default=Parameter(init=1.0), description="The power of the error in the force, above 0."
    )

    @field_validator("alpha")
    @classmethod
    def _positive(cls, alpha: Parameter) -> Parameter:
        if isinstance(alpha.init, float | np.ndarray) and (least := np.min(alpha.init)) <= 0:
            raise ValueError(f"alpha must be above 0, not {least}.")
        return alpha


class CosineTeacher(SiteTerm):
    """Couples each oscillator to one at its target phase. The loss is `1 - cos(target - v)`."""

    # This is 1 - cos. Written so, it is exact near the target, and 0 there for a vector too.
    loss = "2 * sin((target - v) / 2)**2"
    energy = f"gamma * {loss}"
    score = "sin(v)"
    gamma: Parameter = Field(
        default=Parameter(init=1.0), description="The strength of the pull, which multiplies β."
    )


class CrossEntropy(SiteTerm):
    """The cross-entropy of the targets and the softmax of `v`. It is also the loss."""

    energy = "target * (logsumexp(v) - v)"
    loss_is_energy = True


class Clamp(HoldTerm):
    """Holds `v` at the target while β is not 0, and adds no energy.

    - `hard`: the group has no `u`. Other units and the rule see the target.
    - `relaxing`: `u` decays toward the target's. Other units see `v`, and the rule the target.
    - `soft`: `u` follows the flow. Other units see the target, and the rule `v`.

    The result's `<group>_v` is what other units see.
    """

    mode: Literal["hard", "relaxing", "soft"] = Field(
        default="hard", description="How the group is tied to its target."
    )

    def hold(self) -> Hold:
        return {
            "hard": Hold(),
            "relaxing": Hold(others_see_state=True, velocity="target_u - u"),
            "soft": Hold(rule_sees_state=True),
        }[self.mode]
