"""Activations, flows and integrators: how an energy becomes motion.

    v = activation(gain * u)        du/dt = flow(dE/dv, ...)        integrator: u(t) -> u(t + dt)

Apart from `External.follow`, the methods here are called with symbols while a run is planned. What
they compute is recorded, and then runs on every backend. So they may use arithmetic and sympy's
functions, but cannot branch on a state, or on a `float` option, which is a symbol too.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol

import numpy as np
from pydantic import Field
from sympy import Expr

from clengine.plugin.base import Plugin
from clengine.plugin.options import Positive


class Activation(Plugin):
    """The activity `v = function(x)` of a unit, where `x = gain * u`. It must never decrease.

    A subclass sets three formulas as text. `clengine.testing.check_activation` tests that they
    agree.
    """

    kind = "activation"
    function: ClassVar[str]
    """The activity, as a formula in `x`."""
    inverse: ClassVar[str]
    """The `x` that gives an activity, as a formula in `v`."""
    integral: ClassVar[str]
    """The integral of `inverse` from `function(0)` to `v`, which is the energy of a leak.

    It is a formula in `x` and `v`, and must be finite for any `x`.
    """
    limits: ClassVar[tuple[float | None, float | None]] = (None, None)
    """The least and greatest `v`, with None for a side that has no limit."""


@dataclass(frozen=True)
class Unit:
    """What a flow may use, each as the formula for one unit."""

    u: Expr
    """The state."""
    v: Expr
    """The activity, `activation(gain * u)`."""
    gain: Expr
    """The group's `gain`."""
    mobility: Expr
    """The group's `mobility` at this state."""
    slope: Expr
    """dE/dv, less any stated forces. It is minus the whole force on the unit."""
    force: Expr
    """The force on the unit without that of its leak."""
    tau: Expr
    """The time constant of the leak."""
    activation: Callable[[Expr], Expr]
    """The group's activation, as a function of `x = gain * u`."""


class Flow(Plugin):
    """An equation of motion, which turns the force on a unit into its rate of change."""

    kind = "flow"
    moves: ClassVar[Literal["u", "v"]] = "u"
    """Whether `velocity` is the rate of change of the state or of the activity."""
    needs_leak: ClassVar[bool] = False
    """Set this if `velocity` uses `unit.tau`. A free group without a leak is then refused."""

    @abstractmethod
    def velocity(self, unit: Unit) -> Expr:
        """The rate of change of one unit's `u`, or of its `v` if that is what the flow `moves`.

        The engine applies bounds, clamps and noise afterwards.

        Args:
            unit: The unit's state and the forces on it, as sympy expressions.

        Example:
            Descent whose speed saturates:

                def velocity(self, unit):
                    return -unit.mobility * sympy.tanh(unit.slope)
        """


@dataclass(frozen=True)
class State:
    """Everything that moves, as one vector: states add, and scale by numbers."""

    parts: tuple[Expr, ...]

    def __add__(self, other: "State") -> "State":
        return State(tuple(a + b for a, b in zip(self.parts, other.parts, strict=True)))

    def __sub__(self, other: "State") -> "State":
        return self + -other

    def __neg__(self) -> "State":
        return self * -1

    def __mul__(self, factor: Expr | float) -> "State":
        return State(tuple(factor * part for part in self.parts))

    def __truediv__(self, divisor: Expr | float) -> "State":
        return State(tuple(part / divisor for part in self.parts))

    __rmul__ = __mul__


Velocity = Callable[[State], State]
"""dx/dt at a state. Each call costs one evaluation of all forces."""


class Integrator(Plugin):
    """The numerical method of a phase.

    Subclass `FixedStep`, `AdaptiveStep`, `External`, `Solver` or `Sampler`, and not this class.
    """

    kind = "integrator"


class Follower(Integrator):
    """An integrator that follows the flow in time, and reports on a grid of `dt`."""

    dt: Positive = Field(
        default=0.1,
        description="The step of a fixed-step method. An adaptive method chooses its own steps, "
        "and reports the state every `dt`.",
    )


class FixedStep(Follower):
    """An integrator that takes one step of `dt` at a time. The engine detects unstable steps."""

    @abstractmethod
    def step(self, velocity: Velocity, x: State) -> State:
        """The state `self.dt` later, without noise or bounds: the engine adds those.

        Args:
            velocity: Gives dx/dt at any state. It clips that state to the bounds first.
            x: The present state of all that moves.

        Example:
            The midpoint method:

                def step(self, velocity, x):
                    return x + velocity(x + velocity(x) * self.dt / 2) * self.dt
        """


class AdaptiveStep(Follower):
    """An integrator that estimates its error, from which the engine chooses each step's length."""

    order: ClassVar[int]
    """The estimate of the error shrinks as this power of the step."""
    stabilised: ClassVar[bool] = False
    """Where only stability limits its steps, the engine takes Chebyshev steps in their place."""
    rtol: Positive = Field(default=1e-6, description="The relative error allowed in a step.")
    atol: Positive | None = Field(
        default=1e-9,
        description="The absolute error allowed in a step. With null there is none, and `rtol` is "
        "relative to how far each group has moved.",
    )
    max_step: Positive | None = Field(
        default=None, description="The longest step that it may take."
    )

    @abstractmethod
    def attempt(self, velocity: Velocity, x: State, slope: State, h: Expr) -> tuple[State, State]:
        """The state `h` later, and an estimate of its error. The engine may reject the step.

        Args:
            velocity: Gives dx/dt at any state.
            x: The state at the start of the step.
            slope: `velocity(x)`, which is known from the step before.
            h: The length of the step. It is not `self.dt`.

        Example:
            Heun's step, whose difference from Euler's is of `order = 2`:

                def attempt(self, velocity, x, slope, h):
                    ahead = velocity(x + slope * h)
                    return x + (slope + ahead) * h / 2, (ahead - slope) * h / 2
        """


class External(Follower):
    """An integrator in ordinary Python on NumPy arrays. The run moves to the `numpy` backend."""

    @abstractmethod
    def follow(
        self, velocity: Callable[[np.ndarray], np.ndarray], x: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yield the state after `dt`, `2 dt` and so on, for as long as it is asked.

        Args:
            velocity: Gives dx/dt at any state, as an array like `x`.
            x: The first state: all that moves in one pattern of one member, as one flat array.

        Example:
            Euler's method:

                def follow(self, velocity, x):
                    while True:
                        x = x + self.dt * velocity(x)
                        yield x
        """


class Landscape(Protocol):
    """The moves that a `Solver` may make on the energy."""

    @property
    def groups(self) -> list[str]:
        """The groups that move in this phase, in the order of the spec."""

    def points(self) -> Iterable[Expr | None]:
        """Loop over the points of the path in order. Without a path, there is one pass.

        Use it in a `for` statement, and hand each point to `minimise`.
        """

    def minimise(self, group: str, point: Expr | None) -> None:
        """Move a group to the nearest minimum within its bounds, given everything else.

        Units that act on one another move one by one, and so do the components of a unit.

        Args:
            group: One of `groups`.
            point: The present one of `points()`.
        """

    def newton_step(self) -> None:
        """Move all groups by one step of Newton's method: toward a minimum, or with an action
        or a stated force toward a stationary state."""

    def march(self) -> None:
        """Solve dE/dv = 0 point after point along the path: an initial-value problem."""


class Solver(Integrator):
    """An integrator that seeks a stationary state directly, by one sweep per time unit."""

    marches: ClassVar[bool] = False
    """Set this for a solver of `path.ends: initial`, which is done after one sweep."""
    keeps_bounds: ClassVar[bool] = True
    """Whether its moves respect a group's `bounds`. If not, bounds are refused."""
    finds_saddles: ClassVar[bool] = False
    """Whether it can make an action stationary. With an action, bounds are then refused."""
    holds_fields: ClassVar[bool] = False
    """Whether a field can be held, as it can if every move is a `newton_step`."""

    @abstractmethod
    def sweep(self, landscape: Landscape) -> None:
        """Make the moves of one time unit. The engine repeats them until the phase has settled.

        Args:
            landscape: Its methods move the state in place, in the order in which they are called.

        Example:
            Block descent, there and back:

                def sweep(self, landscape):
                    for point in landscape.points():
                        for group in landscape.groups + landscape.groups[::-1]:
                            landscape.minimise(group, point)
        """


class MarkovChain(Protocol):
    """The moves that a `Sampler` may make on discrete units."""

    @property
    def groups(self) -> list[str]:
        """The groups that move in this phase, in the order of the spec."""

    def draw(self, group: str) -> None:
        """Draw each unit of a group from its exact distribution, given all other units.

        Units that do not act on one another are drawn at once.

        Args:
            group: One of `groups`.
        """


class Sampler(Integrator):
    """An integrator that draws states in proportion to `exp(-E / temperature)`."""

    @abstractmethod
    def sweep(self, chain: MarkovChain) -> None:
        """Make the draws of one time unit.

        Args:
            chain: Its methods change the state in place, in the order in which they are called.

        Example:
            The last group first:

                def sweep(self, chain):
                    for group in reversed(chain.groups):
                        chain.draw(group)
        """
