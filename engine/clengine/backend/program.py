"""A routine as a function that changes a state of arrays. `xla/tracing.py` adapts it to JAX."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from clengine.backend.arrays import Grid, State
from clengine.backend.host import Host, solve_band
from clengine.errors import RunError
from clengine.formula.evaluate import Getter
from clengine.plan.ir.statements import (
    Assign,
    BandSolve,
    Block,
    BreakUnless,
    Buffer,
    Cholesky,
    Delegate,
    HostSolve,
    If,
    LinearSolve,
    Loop,
    Ref,
    Scope,
    Statement,
    When,
    walk,
    writes,
)

Action = Callable[[State], Any]
"""Changes the state. What a `BreakUnless` returns is whether any pattern or member goes on."""
# A Python integrator has collapsed if one interval `dt` takes more velocities than this.
MOST_CALLS, MOST_JACOBIANS = 200_000, 100


class Program:
    def __init__(self, grid: Grid, body: list[Statement]) -> None:
        self.grid, self.xp, self.dtype = grid, grid.xp, grid.dtype
        # A Python integrator gets one pattern at a time, so that none sets another's step size.
        self.in_turn = needs_python(body)
        self.host = Host()
        self._scratch = _written(body, (Scope.BATCH, Scope.LOCAL, Scope.TEMPORARY))
        self._action = self.block(body, grid)

    def __call__(self, state: State) -> None:
        self.allocate(state, self._scratch, 1)
        self._action(state)

    def allocate(self, state: State, buffers: list[Buffer], patterns: int) -> None:
        for buffer in buffers:
            state[buffer] = self.grid.zeros(buffer, patterns)

    def block(self, body: list[Statement], grid: Grid) -> Action:
        actions = [self.statement(statement, grid) for statement in body]
        return lambda state: all(action(state) is not False for action in actions)

    def statement(self, statement: Statement, grid: Grid) -> Action:
        match statement:
            case Assign():
                return self.assign(statement, replace(grid, axes=statement.axes))
            case BreakUnless(condition):
                return self.proceed(grid.spread(condition))
            case Loop(independent=True) if not self.in_turn:
                return self.side_by_side(statement, grid)
            case Loop():
                return self.loop(
                    statement, grid.index(statement.count), self.block(statement.body, grid)
                )
            case When():
                index = grid.index(statement.index)
                body = self.block(statement.body, grid)
                return self.when(statement, lambda state: index(state) >= 0, body)
            case If():
                holds = self.proceed(grid.spread(statement.condition))
                return self.when(statement, holds, self.block(statement.body, grid))
            case Cholesky():
                return self.cholesky(statement, grid)
            case BandSolve():
                return self.band_solve(statement)
            case HostSolve():
                return self.host_solve(statement)
            case Delegate():
                return _Delegation(statement, grid, self.block(statement.body, grid))
            case Block():
                return self.block(statement.body, grid)
        raise TypeError(f"{type(statement).__name__} is not a statement.")

    def proceed(self, condition: Getter) -> Action:
        return lambda state: bool(condition(state).any())

    def side_by_side(self, loop: Loop, grid: Grid) -> Action:
        count = grid.index(loop.count)
        body = self.block(loop.body, replace(grid, side_by_side=loop.counter))
        scratch = _written(loop.body, (Scope.LOCAL, Scope.TEMPORARY))

        def action(state: State) -> None:
            state[loop.counter] = int(count(state))
            self.allocate(state, scratch, state[loop.counter])
            body(state)

        return action

    def loop(self, loop: Loop, count: Getter, body: Action) -> Action:
        def action(state: State) -> None:
            for done in range(count(state)):
                state[loop.counter] = done
                if not body(state):
                    break

        return action

    def when(self, block: Block, holds: Getter, body: Action) -> Action:
        return lambda state: body(state) if holds(state) else None

    def assign(self, statement: Assign, grid: Grid) -> Action:
        buffer, value = statement.target.buffer, grid.result(statement)
        sliced = None if statement.adds else grid.slices(statement.target)
        if sliced is None:
            gathers = grid.gathers(statement.target)

            def scatter(state: State) -> None:
                *index, values = self.xp.broadcast_arrays(*gathers(state), value(state))
                self.store(state, buffer, tuple(index), values, statement.adds)

            return scatter
        index, positions = sliced
        others = [k for k in range(grid.rank) if k not in positions]
        order, dropped = others + positions, (0,) * len(others)
        return lambda state: self.store(
            state, buffer, index(state), value(state).transpose(order)[dropped], False
        )

    def store(self, state: State, buffer: Buffer, index: Any, values: Any, adds: bool) -> None:
        if adds:
            np.add.at(state[buffer], index, values)
        else:
            state[buffer][index] = values

    def couplings(self, statement: Cholesky, grid: Grid, state: State) -> Any:
        """All in one row, for each pattern and member."""
        patterns, xp = len(state[statement.sides]), self.xp
        # What has been hoisted out of the loop over patterns has only one.
        parts = [
            xp.broadcast_to(state[b], (patterns, *state[b].shape[1:])) for b in statement.couplings
        ]
        return xp.concatenate([a.reshape(patterns, 1, -1, *grid.members) for a in parts], axis=2)

    def cholesky(self, statement: Cholesky, grid: Grid) -> Action:
        def action(state: State) -> None:
            sides, couplings = state[statement.sides], self.couplings(statement, grid, state)
            pattern = state[statement.pattern].reshape(1, 2, -1, *[1] * len(grid.members))
            pattern = np.broadcast_to(pattern, (len(sides), 2, *couplings.shape[2:]))
            entries = np.concatenate([pattern.astype(self.dtype), couplings], axis=1)
            diagonal = state[statement.diagonal][:, None]
            state[statement.sides] = _each(self.host.cholesky, entries, diagonal, sides)

        return action

    def band_solve(self, statement: BandSolve) -> Action:
        return self.solve(solve_band, statement)

    def host_solve(self, statement: HostSolve) -> Action:
        return self.solve(partial(self.host.solve, statement.method), statement)

    def solve(self, solver: Callable[..., np.ndarray], statement: LinearSolve) -> Action:
        def action(state: State) -> None:
            arrays = [state[buffer] for buffer in statement.buffers]
            state[statement.sides] = self.on_host(partial(_each, solver), arrays)

        return action

    def on_host(self, function: Callable[..., np.ndarray], arrays: list[Any]) -> Any:
        """Call a function whose result is like its last argument."""
        return function(*arrays)


def _written(body: list[Statement], scopes: tuple[Scope, ...]) -> list[Buffer]:
    return [each for each in writes(body) if isinstance(each, Buffer) and each.scope in scopes]


def _each(solver: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """For one pattern and one member at a time. The sides come last."""
    solutions = np.array(arrays[-1])
    for pattern, *member in np.ndindex(len(solutions), *solutions.shape[3:]):
        own = (pattern, slice(None), slice(None), *member)
        solutions[own] = solver(*(array[own] for array in arrays))
    return solutions


def needs_python(body: list[Statement]) -> bool:
    return any(isinstance(statement, Delegate) for statement in walk(body))


class _Stalled(RunError):
    """It passes through a plugin's code unreported, as it is no mistake of the plugin."""


class _Delegation:
    """Keeps a Python integrator going from one interval to the next, if nothing intervenes."""

    def __init__(self, statement: Delegate, grid: Grid, body: Action) -> None:
        self.statement, self.body = statement, body
        self.resumes = grid.spread(statement.resumes)
        self.options = {name: grid.spread(value) for name, value in statement.options.items()}
        self.motion: Any = iter(())
        self.last = np.empty(0)
        self.calls = 0

    def __call__(self, state: State) -> None:
        statement = self.statement

        def flat(refs: tuple[Ref, ...]) -> np.ndarray:
            return np.concatenate([state[ref.buffer].ravel() for ref in refs], dtype=float)

        def spread(refs: tuple[Ref, ...], vector: np.ndarray) -> None:
            for array in (state[ref.buffer] for ref in refs):
                array.flat, vector = vector[: array.size], vector[array.size :]

        def velocity(x: np.ndarray) -> np.ndarray:
            self.calls += 1
            if self.calls > MOST_CALLS + MOST_JACOBIANS * x.size:
                raise _Stalled("the steps have collapsed")
            spread(statement.trials, x)
            self.body(state)
            return flat(statement.rates)

        now = flat(statement.states)
        if not (self.resumes(state).all() and np.array_equal(now, self.last)):
            options = {name: get(state).item() for name, get in self.options.items()}
            integrator = statement.integrator.model_copy(update=options)
            self.motion = integrator.follow(velocity, now) if np.isfinite(now).all() else iter(())
        self.calls = 0
        try:
            spread(statement.states, next(self.motion, now * np.nan))
        except _Stalled:
            spread(statement.states, now * np.nan)
        self.last = flat(statement.states)
