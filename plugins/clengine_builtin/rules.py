"""Rules that read the ends of separate phases."""

from abc import abstractmethod
from typing import Literal

from pydantic import Field
from sympy import Expr

from clengine.plugin import Phase, Positive, Rule

Variant = Literal["centred", "positive", "negative", "random_sign"]


class Contrastive(Rule):
    """Descends `E(β=1) - E(β=0)`, with one update from both phases."""

    start: Literal["initial", "free"] = Field(
        default="initial",
        description="Where the forced phase starts: as the free one did, or at its end.",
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
    """As `contrastive`, but the forced phase runs first, and the free one goes on from its end."""

    persistent: bool = Field(
        default=False,
        description="The free phase goes on from its own end in the step before. Each row of the "
        "batch has a chain of its own.",
    )

    def phases(self) -> list[Phase]:
        free = Phase("free", weight=-1, start="forced", persistent=self.persistent)
        return [free, Phase("forced", beta=1, weight=1)]


class Echo(Rule):
    """The forced phase retraces the free motion backward in time."""

    def phases(self) -> list[Phase]:
        forced = Phase("forced", beta=1, weight=1, start="free", backward=True)
        return [Phase("free", weight=-1), forced]


class Local(Rule):
    """Only the free phase. Each learned parameter moves by its own `update`."""

    has_gradient = False

    def phases(self) -> list[Phase]:
        return [Phase("free")]


class RecurrentBackprop(Rule):
    """The exact gradient of the teachers' energy at the free state, or else of the loss.

    It solves for the adjoint, within `dynamics.tolerance` and its `duration`. It ignores stated
    updates, so a sweep can set it beside them.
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
    """Pushes with a weak teacher. As beta shrinks, it follows the gradient of the loss."""

    beta: Positive = Field(default=0.1, description="The strength of the teacher.")
    variant: Variant = Field(default="centred", description="Which way to push.")

    def size(self) -> Expr | float:
        return self.beta

    def pushed(self, name: str, push: Expr | float, weight: Expr | float) -> Phase:
        return Phase(name, beta=push, weight=weight, start="free")


class ContinualPropagation(Rule):
    """Positive equilibrium propagation, with an update after each step of the nudged phase."""

    beta: Positive = Field(default=0.1, description="The strength of the teacher.")

    def phases(self) -> list[Phase]:
        nudged = Phase("positive", self.beta, 1 / self.beta, start="free", continual=True)
        return [Phase("free", weight=-1 / self.beta), nudged]


class CoupledLearning(FiniteDifference):
    """Pushes by holding the outputs a little nearer to their targets. It needs no teacher."""

    nudge: Positive = Field(
        default=0.1, description="The outputs are held at `v + nudge (target - v)`."
    )
    variant: Variant = Field(default="positive", description="Which way to push.")

    def size(self) -> Expr | float:
        return self.nudge

    def pushed(self, name: str, push: Expr | float, weight: Expr | float) -> Phase:
        return Phase(name, nudge=push, weight=weight, start="free")
