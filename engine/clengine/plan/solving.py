"""A phase that a solver takes toward a stationary state, sweep by sweep."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Below, Larger, absolute
from clengine.plan import descent, marching, newton, starts
from clengine.plan.ir import Buffer, Ref
from clengine.plan.network import Activity, View
from clengine.plan.setting import Ending, Setting
from clengine.plugin.dynamics import Solver
from clengine.system.parts import Group
from clengine.system.symbols import Axis, X


class Solving:
    """This is the `Landscape` that a solver is given."""

    def __init__(self, setting: Setting) -> None:
        self.setting, self.network = setting, setting.network
        script, system = self.network.script, self.network.system
        self.u: dict[str, Ref] = {}
        self.v: dict[str, Ref] = {}
        for group in setting.moving:
            name, axes = group.name, system.state_axes(group.name)
            self.u[name] = script.variable("u", starts.first_u(setting, group), axes)
            self.v[name] = script.variable("v", starts.first_v(setting, group, self.u[name]), axes)
        self.change = script.variable("change", sympy.oo)
        self.singular: Expr = sympy.S.Zero
        self.hessian: Buffer | None = None
        solver = system.integrator
        assert isinstance(solver, Solver)
        self.solver = solver
        if solver.finds_saddles:
            self.singular = script.variable("singular", 0)

    def variables(self) -> dict[str, Ref]:
        """All that one sweep hands to the next."""
        named = {f"u:{n}": u for n, u in self.u.items()} | {f"v:{n}": v for n, v in self.v.items()}
        flags = {"change": self.change, "singular": self.singular}
        return named | {name: flag for name, flag in flags.items() if isinstance(flag, Ref)}

    def own(self) -> dict[str, Activity]:
        return {
            group.name: Activity(self.v[group.name], self.setting.gain(group) * self.u[group.name])
            for group in self.setting.moving
        }

    def advance(self, steps: Expr) -> None:
        script, tolerance = self.network.script, self.network.system.tolerance
        with script.loop("sweep", steps):
            # After a sweep that changed nothing, the rest would change nothing either.
            script.proceed_if(
                Below(0, self.change) if tolerance == 0 else AtMost(tolerance, self.change)
            )
            script.assign(self.change, 0)
            self.solver.sweep(self)

    def finish(self) -> Ending:
        return self.setting.ending(
            self.own(), residual=self.change, singular=self.singular, hessian=self.hessian
        )

    @property
    def groups(self) -> list[str]:
        return list(self.u)

    def points(self) -> Iterator[Expr | None]:
        if path := self.network.system.path:
            with self.network.script.loop("point", path.axis.size) as point:
                yield point
        else:
            yield None

    def minimise(self, group: str, point: Expr | None) -> None:
        network, system = self.network, self.network.system
        moved = system.groups[group]
        at = {system.path.axis: point} if system.path else {}
        changing = self.groups if system.path else []
        with ExitStack() as loops:
            if system.is_coupled_within(group):
                at[moved.axis] = loops.enter_context(network.script.loop("unit", moved.axis.size))
                changing = [*changing, group]
            for place in range(moved.width):
                at |= {moved.component: sympy.Integer(place)} if moved.component else {}
                view = self._view(changing)
                self._move(
                    view, moved, *descent.minimum(network, view, moved, self.own()[group], at), at
                )

    def newton_step(self) -> None:
        script, start, view = self.network.script, self.setting.start, self._view([])
        step = newton.step(self.network, view, self.own(), start.hessian if start else None)
        self.hessian = step.hessian
        script.assign(self.singular, Larger(self.singular, step.singular))
        for group in self.setting.moving:
            u = script.copy(
                "u", self.u[group.name] + step.changes[group.name], self.u[group.name].index
            )
            v = group.activation.function.xreplace({X: self.setting.gain(group) * u})
            self._move(view, group, u, v, {})

    def march(self) -> None:
        start = self.setting.start
        retraced = start.view if start and self.setting.phase.backward else None
        # Only v is marched, and with the identity activation it is also the x that a leak reads.
        view = self.setting.view({name: Activity(v, v, True) for name, v in self.v.items()})
        marching.march(self.network, view, self.v, retraced, self.change)
        for group in self.setting.moving:
            self.network.script.assign(
                self.u[group.name], self.v[group.name] / self.setting.gain(group)
            )

    def _view(self, changing: list[str]) -> View:
        own = {n: replace(activity, changing=n in changing) for n, activity in self.own().items()}
        return self.setting.view(own)

    def _move(self, view: View, group: Group, u: Expr, v: Expr, at: Mapping[Axis, Expr]) -> None:
        network, script = self.network, self.network.script
        old_u, old_v = self.u[group.name], self.v[group.name]
        axes = tuple(axis for axis in old_u.index if axis not in at)
        u = script.copy("u", network.unless_pinned(view, group.name, u, old_u).xreplace(at), axes)
        v = script.copy("v", network.unless_pinned(view, group.name, v, old_v).xreplace(at), axes)
        moved = script.copy("moved", absolute(v - old_v.xreplace(at)), axes)
        script.assign(old_u.xreplace(at), u)
        script.assign(old_v.xreplace(at), v)
        # The new value comes first, so that a NaN in it is kept.
        script.assign(self.change, Larger(script.largest((moved, axes)), self.change))
