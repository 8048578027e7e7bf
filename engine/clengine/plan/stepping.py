"""One interval `dt` of any motion, by an integrator that follows time."""

from collections.abc import Callable
from dataclasses import dataclass

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Below, Smaller, Where, absolute, clip
from clengine.plan.ir import Delegate, Ref
from clengine.plan.script import Script, with_arguments
from clengine.plugin.dynamics import AdaptiveStep, External, FixedStep, Integrator, State

MOST_ATTEMPTS = 10**7
SHORTEST_STEP = 1e-12  # of dt


@dataclass(frozen=True)
class Part:
    """One array of a moving state."""

    state: Ref
    limit: Callable[[Expr], Expr] = lambda value: value
    kick: Expr = sympy.S.Zero
    """Added after each fixed step."""


class Stepper:
    def __init__(
        self,
        script: Script,
        integrator: Integrator,
        parts: list[Part],
        rates: Callable[[list[Expr]], list[Expr]],
    ) -> None:
        self.script, self.integrator, self.parts, self.rates = script, integrator, parts, rates
        self.now = State(tuple(part.state for part in parts))
        self.variables: dict[str, Ref] = {}
        if isinstance(integrator, AdaptiveStep):
            self.variables["step"] = script.variable("step", integrator.dt)
        if isinstance(integrator, External):
            self.resumes = script.variable("resumes", 0)

    def velocity(self, state: State) -> State:
        # Stages are kept within bounds too, or the neighbours of a clipped unit would feel a
        # position that it never has, and settle in the wrong place.
        stage = [
            value
            if value == part.state
            else self.script.copy("stage", part.limit(value), part.state.index)
            for part, value in zip(self.parts, state.parts, strict=True)
        ]
        rates = zip(self.parts, self.rates(stage), strict=True)
        return State(
            tuple(self.script.copy("rate", rate, part.state.index) for part, rate in rates)
        )

    def advance(self) -> None:
        match self.integrator:
            case FixedStep() as integrator:
                kicks = State(tuple(part.kick for part in self.parts))
                self._move_to(integrator.step(self.velocity, self.now) + kicks)
            case AdaptiveStep() as integrator:
                self._adapt(integrator)
            case External() as integrator:
                self._delegate(integrator)

    def _move_to(self, state: State) -> None:
        for part, value in zip(self.parts, state.parts, strict=True):
            if (limited := part.limit(value)) != part.state:
                self.script.assign(part.state, limited)

    def _adapt(self, integrator: AdaptiveStep) -> None:
        script, proposal = self.script, self.variables["step"]
        slopes = [
            script.variable("slope", rate, rate.index) for rate in self.velocity(self.now).parts
        ]
        left = script.variable("left", integrator.dt)
        with script.loop("attempt", MOST_ATTEMPTS):
            script.proceed_if(Below(0, left) * Below(SHORTEST_STEP * integrator.dt, proposal))
            h = script.copy("h", Smaller(proposal, left))
            new, error = integrator.attempt(self.velocity, self.now, State(tuple(slopes)), h)
            ahead = self.velocity(new)
            ratios = [
                (absolute(e) / (integrator.atol + integrator.rtol * absolute(x)), x.index)
                for e, x in zip(error.parts, self.now.parts, strict=True)
            ]
            ratio = script.copy("error", sum(script.largest(each) for each in ratios))
            accepted = script.copy("accepted", AtMost(ratio, 1))
            moved = zip(new.parts, self.now.parts, strict=True)
            self._move_to(State(tuple(Where(accepted, there, here) for there, here in moved)))
            for slope, rate in zip(slopes, ahead.parts, strict=True):
                script.assign(slope, Where(accepted, rate, slope))
            growth = clip(0.9 * ratio ** (-1 / integrator.order), 0.2, 5)
            wanted = h * Where(AtMost(0, ratio), growth, 0.2)
            # A step that the grid cut short says nothing against the longer one.
            script.assign(proposal, Where(accepted * Below(h, proposal), proposal, wanted))
            script.assign(left, Where(accepted, left - h, left))
        for state in self.now.parts:
            script.assign(state, Where(Below(0, left), sympy.nan, state))

    def _delegate(self, integrator: External) -> None:
        script = self.script
        trials = tuple(script.declare("trial", state.index) for state in self.now.parts)
        rates = tuple(script.declare("rate", state.index) for state in self.now.parts)
        options = {k: with_arguments(v) for k, v in integrator if isinstance(v, Expr)}
        with script.inside(
            Delegate(integrator, options, self.now.parts, trials, rates, self.resumes)
        ):
            for rate, value in zip(rates, self.velocity(State(trials)).parts, strict=True):
                script.assign(rate, value)
        script.assign(self.resumes, 1)
        self._move_to(self.now)
