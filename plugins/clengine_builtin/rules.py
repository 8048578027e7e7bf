"""Rules that read the ends of separate phases."""

from abc import abstractmethod
from typing import Literal

from pydantic import Field
from sympy import Expr

from clengine.plugin import Phase, Positive, Rule

Variant = Literal["centred", "positive", "negative", "random_sign"]


class Contrastive(Rule):
    """Contrastive Hebbian learning, which descends `E(β=1) - E(β=0)`.

    Its phases are `free` and `forced`, and one update is made from both.
    """

    start: Literal["initial", "free"] = Field(
        default="initial",
        description="Where the forced phase starts: from the same state as the free phase, or "
        "from that phase's end.",
    )

    def phases(self) -> list[Phase]:
        return [Phase("free", weight=-1), self.forced(update=0)]

    def forced(self, update: int) -> Phase:
        start = "free" if self.start == "free" else None
        return Phase("forced", beta=1, weight=1, start=start, update=update)


class Alternating(Contrastive):
    """An anti-Hebbian update after the free phase, then a Hebbian one after the forced phase."""

    def phases(self) -> list[Phase]:
        return [Phase("free", weight=-1), self.forced(update=1)]


class ContrastiveDivergence(Rule):
    """Contrastive divergence: the phase `forced` runs first, and `free` goes on from its end."""

    persistent: bool = Field(
        default=False,
        description="The free phase goes on from its own end in the step before. Each row of the "
        "batch has a chain of its own.",
    )

    def phases(self) -> list[Phase]:
        free = Phase("free", weight=-1, start="forced", persistent=self.persistent)
        return [free, Phase("forced", beta=1, weight=1)]


class Echo(Rule):
    """The rule for `path.ends: initial`, whose forced phase retraces the free motion backward."""

    def phases(self) -> list[Phase]:
        forced = Phase("forced", beta=1, weight=1, start="free", backward=True)
        return [Phase("free", weight=-1), forced]


class Local(Rule):
    """Runs only the free phase. Each learned parameter moves by its own stated `update`."""

    has_gradient = False

    def phases(self) -> list[Phase]:
        return [Phase("free")]


class RecurrentBackprop(Rule):
    """Recurrent backpropagation, which gives the exact gradient at the free state.

    It is the gradient of the teachers' energy, or of the loss if they have none. The adjoint is
    solved to `dynamics.tolerance`, within the rule's `duration`. Stated updates are ignored, so a
    sweep can compare them with this rule.
    """

    is_exact = True

    def phases(self) -> list[Phase]:
        return [Phase("free")]


class FiniteDifference(Rule):
    """Estimates a gradient from small pushes on the free state."""

    variant: Variant

    @abstractmethod
    def size(self) -> Expr | float: ...

    @abstractmethod
    def pushed(self, name: str, push: Expr | float, weight: Expr | float) -> Phase: ...

    def phases(self) -> list[Phase]:
        size = self.size()
        if self.variant in ("positive", "negative"):
            return self._one_sided(self.variant, size if self.variant == "positive" else -size)
        # Frozen weights are scored as `centred`, which is what random signs come to on average.
        return [
            Phase("free"),
            self.pushed("positive", size, 1 / (2 * size)),
            self.pushed("negative", -size, -1 / (2 * size)),
        ]

    def random_phases(self, coin: Expr) -> list[Phase]:
        if self.variant == "random_sign":
            return self._one_sided("pushed", coin * self.size())
        return self.phases()

    def _one_sided(self, name: str, push: Expr | float) -> list[Phase]:
        return [Phase("free", weight=-1 / push), self.pushed(name, push, 1 / push)]


class EquilibriumPropagation(FiniteDifference):
    """Equilibrium propagation, which nudges the free state with a weak teacher.

    As `beta` shrinks, it follows the gradient of the teacher's formula. Its phases are `free`, and
    `positive`, `negative` or both.
    """

    beta: Positive = Field(default=0.1, description="The teaching strength β in a nudged phase.")
    variant: Variant = Field(
        default="centred",
        description="The sign of the nudge. `positive` nudges toward the target, and `negative` "
        "away from it. `centred` runs both phases, and `random_sign` draws one of them in each "
        "step.",
    )

    def size(self) -> Expr | float:
        return self.beta

    def pushed(self, name: str, push: Expr | float, weight: Expr | float) -> Phase:
        return Phase(name, beta=push, weight=weight, start="free")


class ContinualPropagation(Rule):
    """Positive equilibrium propagation, with an update after each step of the nudged phase."""

    beta: Positive = Field(default=0.1, description="The teaching strength β in the nudged phase.")

    def phases(self) -> list[Phase]:
        nudged = Phase("positive", self.beta, 1 / self.beta, start="free", continual=True)
        return [Phase("free", weight=-1 / self.beta), nudged]


class CoupledLearning(FiniteDifference):
    """Coupled learning, which holds the outputs a little nearer to their targets.

    It needs no teacher. Its phases are `free`, and `positive`, `negative` or both.
    """

    nudge: Positive = Field(
        default=0.1,
        description="The share of the way to the target: the outputs are held at `v + nudge "
        "(target - v)`.",
    )
    variant: Variant = Field(
        default="positive",
        description="The sign of the nudge. `positive` nudges toward the target, and `negative` "
        "away from it. `centred` runs both phases, and `random_sign` draws one of them in each "
        "step.",
    )

    def size(self) -> Expr | float:
        return self.nudge

    def pushed(self, name: str, push: Expr | float, weight: Expr | float) -> Phase:
        return Phase(name, nudge=push, weight=weight, start="free")
