"""Groups with a mass: `mass u'' = force - u' / mobility`.

    du/dt = speed          d speed/dt = (velocity - speed) / (mass mobility)

where `velocity` is what the flow would give without a mass. Thermal noise then acts on the speed.

A unit that runs into a bound loses its speed there. Under thermal noise it bounces, which keeps
Boltzmann's distribution. The integrator is not told of these bounds, so that its estimate of the
error sees a collision, and finds its time.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sympy import Expr

from clengine.formula.functions import Where
from clengine.plan.integration.motion import Part
from clengine.plan.ir.statements import Ref
from clengine.plan.phases.context import PhaseContext
from clengine.system.parts import Group
from clengine.system.symbols import U


class Inertia:
    """Its `parts` are one for each moving group, and then the speed of each that has a mass."""

    def __init__(
        self, context: PhaseContext, positions: list[Part], speed_of: Callable[[Group], Ref]
    ) -> None:
        self.lowering, self.builder = context.lowering, context.lowering.builder
        self.groups, self.walls = context.moving, positions
        self.heavy = [k for k, group in enumerate(self.groups) if group.mass is not None]
        self.parts = list(positions)
        for k in self.heavy:
            position, heat = positions[k], positions[k].heat
            if heat:
                heat = replace(heat, variance=heat.variance / self._lag(k, position.state) ** 2)
            self.parts[k] = Part(position.state, pinned=position.pinned)
            self.parts.append(Part(speed_of(self.groups[k]), pinned=position.pinned, heat=heat))

    def _lag(self, k: int, u: Expr) -> Expr:
        """The time in which the speed follows the flow."""
        group = self.groups[k]
        return self.lowering.resolve(group.mass) * group.mobility.xreplace({U: u})

    def _places(self) -> list[tuple[int, int]]:
        """Among the parts: of each position that has a speed, and of that speed."""
        return [(k, place) for place, k in enumerate(self.heavy, len(self.groups))]

    @property
    def speeds(self) -> dict[str, Ref]:
        return {self.groups[k].speed_key: self.parts[place].state for k, place in self._places()}

    def positions(self, states: Sequence[Expr]) -> list[Expr]:
        """What the flow moves in each group, within its bounds."""
        pairs = enumerate(zip(self.walls, states, strict=False))
        return [wall.bounded(state) if k in self.heavy else state for k, (wall, state) in pairs]

    def rates(self, states: Sequence[Expr], velocities: list[Expr]) -> list[Expr]:
        """Of all parts, given the flow's velocity in each group."""
        rates, positions = list(velocities), self.positions(states)
        for k, place in self._places():
            wall, u, speed = self.walls[k], positions[k], states[place]
            if not wall.heat:
                speed = wall.unblocked(speed, u)
            acceleration = (velocities[k] - speed) / self._lag(k, u)
            if not wall.heat and self.groups[k].bounds != (None, None):
                acceleration = self.builder.keep("acceleration", acceleration)
                acceleration = Where(speed, acceleration, wall.unblocked(acceleration, u))
            rates[k] = speed
            rates.append(acceleration)
        return rates

    def for_all_parts(self, roundings: list[Expr]) -> list[Expr]:
        """The rounding of each rate, from that of each velocity."""
        return [*roundings, *(roundings[k] / self._lag(k, self.walls[k].state) for k in self.heavy)]

    def meet_walls(self) -> None:
        """After each step."""
        for k, place in self._places():
            wall, u, speed = self.walls[k], self.walls[k].state, self.parts[place].state
            if self.groups[k].bounds == (None, None):
                continue
            if wall.heat:
                self.builder.assign(speed, Where(wall.bounded(u) - u, -speed, speed))
                self.builder.assign(u, wall.folded(u))
            else:
                self.builder.assign(speed, wall.unblocked(speed, u))
                self.builder.assign(u, wall.bounded(u))
