"""The numpy backend: a plain interpreter, against which the others are tested."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sympy import Expr

from clengine.backend.arrays import Grid, leading_dimensions
from clengine.plan.ir import (
    Assign,
    Block,
    Buffer,
    Continue,
    Counter,
    Delegate,
    Loop,
    Ref,
    Scope,
    Solve,
    Statement,
    When,
    walk,
    writes,
)
from clengine.plan.masks import assignments, masked
from clengine.plan.routines import Routine
from clengine.system.symbols import Axis


class Backend:
    def machine(
        self, routines: Sequence[Routine], dtype: str, members: int, usual: int
    ) -> "Machine":
        return Machine(routines, np.dtype(dtype), members)


class Machine:
    def __init__(self, routines: Sequence[Routine], dtype: np.dtype, members: int) -> None:
        self.dtype, self.members = dtype, members
        self.buffers = {name: b for routine in routines for name, b in routine.externals.items()}
        self.arrays: dict[Buffer, Any] = {}
        self.bodies = {
            routine: masked(routine.body, assignments(routine.body)) for routine in routines
        }
        for name in self.buffers:
            self.reserve(name, 0)

    def write(self, name: str, array: np.ndarray) -> None:
        if buffer := self.buffers.get(name):
            array = np.asarray(array, np.int64 if buffer.kind == "index" else self.dtype)
            if buffer.scope is Scope.MEMBER:
                array = np.broadcast_to(array, (self.members, *array.shape[1:])).copy()
            self.arrays[buffer] = array

    def reserve(self, name: str, rows: int) -> None:
        if buffer := self.buffers.get(name):
            shape = (1,) * leading_dimensions(buffer) + tuple(size or rows for size in buffer.shape)
            self.write(name, np.zeros(shape))

    def read(self, name: str) -> np.ndarray:
        return np.array(self.arrays[self.buffers[name]])

    def run(self, routine: Routine) -> None:
        body = self.bodies[routine]
        alone = any(isinstance(statement, Delegate) for statement in walk(body))
        with np.errstate(all="ignore"):
            # A Python integrator gets one pattern of one member at a time, so that none sets
            # the step size of another.
            for members in (
                [slice(k, k + 1) for k in range(self.members)] if alone else [slice(None)]
            ):
                arrays = {
                    b: a[members] if b.scope is Scope.MEMBER else a for b, a in self.arrays.items()
                }
                Interpreter(arrays, self.dtype, 1 if alone else self.members, alone).run(body)


class Interpreter:
    xp: Any = np

    def __init__(
        self, arrays: dict[Buffer, Any], dtype: np.dtype, members: int, alone: bool
    ) -> None:
        self.arrays, self.dtype, self.members, self.alone = arrays, dtype, members, alone
        self.counters: dict[Counter, Any] = {}
        self.motions: dict[int, tuple[Iterator[np.ndarray], np.ndarray]] = {}

    def grid(self, axes: tuple[Axis, ...] = ()) -> Grid:
        return Grid(self.xp, self.dtype, self.arrays, self.counters, axes)

    def index(self, formula: Expr) -> Any:
        return self.grid().value(formula, as_index=True)

    def run(self, body: list[Statement]) -> None:
        self.allocate(body, 1, Scope.BATCH, Scope.LOCAL, Scope.TEMPORARY)
        self.block(body)

    def allocate(self, body: list[Statement], patterns: int, *scopes: Scope) -> None:
        """Make the buffers that `body` writes, with room for so many patterns."""
        for buffer in writes(body):
            if isinstance(buffer, Buffer) and buffer.scope in scopes:
                leading = (self.members, patterns)[: leading_dimensions(buffer)]
                self.arrays[buffer] = self.xp.zeros(leading + buffer.shape, self.dtype)

    def block(self, body: list[Statement]) -> bool:
        """False if the enclosing loop is to end."""
        for statement in body:
            match statement:
                case Assign():
                    self.assign(statement)
                case Continue(condition):
                    if not np.any(self.grid().value(condition)):
                        return False
                case Loop(counter, count, independent=True) if not self.alone:
                    patterns = self.counters[counter] = range(int(self.index(count)))
                    self.allocate(statement.body, len(patterns), Scope.LOCAL, Scope.TEMPORARY)
                    self.block(statement.body)
                case Loop():
                    self.loop(statement)
                case When():
                    self.when(statement)
                case Solve():
                    self.solve(statement)
                case Delegate():
                    self.delegate(statement)
                case Block():
                    self.block(statement.body)
        return True

    def loop(self, loop: Loop) -> None:
        for count in range(self.index(loop.count)):
            self.counters[loop.counter] = count
            if not self.block(loop.body):
                break

    def when(self, when: When) -> None:
        if self.index(when.index) >= 0:
            self.block(when.body)

    def assign(self, statement: Assign) -> None:
        grid, target = self.grid(statement.axes), statement.target
        value = grid.result(statement)
        sliced = None if statement.adds else grid.slices(target)
        if sliced is None:
            *index, value = self.xp.broadcast_arrays(*grid.gathers(target), value)
            self.store(target.buffer, tuple(index), value, statement.adds)
        else:
            index, positions = sliced
            others = [k for k in range(grid.rank) if k not in positions]
            value = value.transpose(others + positions)[(0,) * len(others)]
            self.store(target.buffer, index, value, False)

    def store(self, buffer: Buffer, index: Any, value: Any, adds: bool) -> None:
        if adds:
            np.add.at(self.arrays[buffer], index, value)
        else:
            self.arrays[buffer][index] = value

    def solve(self, statement: Solve) -> None:
        from scipy.linalg import get_lapack_funcs

        bands, sides = self.arrays[statement.band], self.arrays[statement.sides]
        gbsv, half = get_lapack_funcs("gbsv", (bands,)), statement.band.shape[1] // 3
        for each in np.ndindex(bands.shape[:2]):
            *_, solution, failed = gbsv(half, half, bands[each].T, sides[each].T)
            sides[each] = np.nan if failed else solution.T

    def delegate(self, statement: Delegate) -> None:
        def flat(refs: tuple[Ref, ...]) -> np.ndarray:
            return np.concatenate([self.arrays[ref.buffer].ravel() for ref in refs], dtype=float)

        def spread(refs: tuple[Ref, ...], vector: np.ndarray) -> None:
            for array in (self.arrays[ref.buffer] for ref in refs):
                array.flat, vector = vector[: array.size], vector[array.size :]

        def velocity(x: np.ndarray) -> np.ndarray:
            spread(statement.trials, x)
            self.block(statement.body)
            return flat(statement.rates)

        now = flat(statement.states)
        motion, last = self.motions.get(id(statement), (iter(()), np.empty(0)))
        if not (self.grid().value(statement.resumes).all() and np.array_equal(now, last)):
            options = {k: self.grid().full(v).item() for k, v in statement.options.items()}
            integrator = statement.integrator.model_copy(update=options)
            motion = integrator.follow(velocity, now) if np.isfinite(now).all() else iter(())
        spread(statement.states, next(motion, now * np.nan))
        self.motions[id(statement)] = motion, flat(statement.states)
