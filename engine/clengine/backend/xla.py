"""The jax backend: the array code of the numpy backend, traced into one XLA program per routine."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import sympy

from clengine.backend import base, reference, tuning
from clengine.backend.arrays import Grid, State
from clengine.backend.program import Action, Program
from clengine.formula.evaluate import Getter
from clengine.plan.ir.masks import assignments, masked
from clengine.plan.ir.statements import (
    Assign,
    Block,
    Buffer,
    Counter,
    Loop,
    Scope,
    Span,
    Statement,
    refs_in,
    substituted,
    walk,
    writes,
)
from clengine.plan.ir.verify import is_debug_mode, verify
from clengine.plan.routines.routine import Routine


class Backend(base.Backend):
    name = "jax"

    def __init__(self, cores: int) -> None:
        super().__init__(cores)
        self.compiled = cache(_compiled)

    def executable(self, routine: Routine, dtype: str, members: int, usual: int) -> "Executable":
        return Executable(routine, np.dtype(dtype), members, partial(self.compiled, routine, dtype))


class JaxGrid(Grid):
    def fold(self, how: str, array: Any, dimensions: tuple[int, ...]) -> Any:
        if math.prod(array.shape[k] for k in dimensions) > tuning.LONGEST_WRITTEN_OUT_SUM:
            return super().fold(how, array, dimensions)
        for dimension in reversed(dimensions):
            array = reduce(
                operator.add if how == "sum" else jnp.maximum, jnp.unstack(array, axis=dimension)
            )
        return array

    def einsum(self, subscripts: str, factors: list[Any]) -> Any:
        # On a GPU, float32 products would otherwise keep only 10 bits.
        return jnp.einsum(subscripts, *factors, precision="highest")

    def row_sums(self, summands: Any, span: Span, state: State) -> Any:
        sums = jnp.zeros(self.by_rows(summands, span), self.dtype)
        return sums.at[*(slice(None),) * len(self.axes), state[span.owners]].add(summands)


class JaxProgram(Program):
    def block(self, body: list[Statement], grid: Grid) -> Action:
        # Stopping is by masks, so a pass can run to its end before its loop is left.
        actions = [self.statement(statement, grid) for statement in body]

        def run(state: State) -> Any:
            verdicts = [verdict for action in actions if (verdict := action(state)) is not None]
            return reduce(operator.and_, verdicts) if verdicts else None

        return run

    def proceed(self, condition: Getter) -> Action:
        return lambda state: condition(state).any()

    def loop(self, loop: Loop, count: Getter, body: Action) -> Action:
        carried = _carried(loop)

        def action(state: State) -> None:
            def step(carry: tuple) -> tuple:
                inner = state | dict(zip(carried, carry[2], strict=True)) | {loop.counter: carry[0]}
                goes_on = body(inner)
                return (
                    carry[0] + 1,
                    carry[1] if goes_on is None else goes_on,
                    [inner[b] for b in carried],
                )

            start = (jnp.int32(0), jnp.bool_(True), [state[buffer] for buffer in carried])
            passes = count(state)
            *_, arrays = jax.lax.while_loop(lambda c: (c[0] < passes) & c[1], step, start)
            state.update(zip(carried, arrays, strict=True))

        return action

    def when(self, block: Block, holds: Getter, body: Action) -> Action:
        # A loop of one pass or none: unlike a conditional, it changes its arrays in place.
        once = Loop(Counter("once"), sympy.S.One, body=block.body)
        return self.loop(once, lambda state: jnp.int32(holds(state)), body)

    def store(self, state: State, buffer: Buffer, index: Any, values: Any, adds: bool) -> None:
        place, values = state[buffer].at[index], jnp.asarray(values, self.dtype)
        state[buffer] = place.add(values) if adds else place.set(values)

    def on_host(self, function: Callable[..., np.ndarray], arrays: list[Any]) -> Any:
        # JAX calls back on a thread that is not in 64-bit mode, so the numbers go as bytes.
        def on_bytes(*given: Any) -> np.ndarray:
            return function(*(np.array(array).view(self.dtype) for array in given)).view(np.uint8)

        sent = [array.view(np.uint8) for array in arrays]
        return jax.pure_callback(on_bytes, jax.typeof(sent[-1]), *sent).view(self.dtype)


def _carried(block: Block) -> list[Buffer]:
    written = (
        b for b in writes(block.body) if isinstance(b, Buffer) and b.scope is not Scope.TEMPORARY
    )
    inside = {
        b for s in walk(block.body) if isinstance(s, Loop) and s.independent for b in writes(s.body)
    }
    return sorted((b for b in written if b not in inside or b.scope is not Scope.LOCAL), key=str)


def _transposed(body: list[Statement], turned: dict[Buffer, Buffer]) -> list[Statement]:
    def each(statement: Statement) -> Statement:
        if isinstance(statement, Block):
            return replace(statement, body=_transposed(statement.body, turned))
        if not isinstance(statement, Assign):
            return statement
        refs = (
            ref for ref in refs_in(statement.value) | {statement.target} if ref.buffer in turned
        )
        return substituted(
            statement, {r: turned[r.buffer].at(*r.index[:-2], *r.index[:-3:-1]) for r in refs}
        )

    return [each(statement) for statement in body]


def _compiled(routine: Routine, dtype: str, members: int) -> Callable[..., dict[str, Any]]:
    body = masked(routine.body, assignments(routine.body))
    if is_debug_mode():
        verify(body, f"in the routine {routine.name!r}, after masking", is_masked=True)
    # XLA vectorises along the last axis only, so the long side of a tall matrix goes there.
    tall = {
        buffer: Buffer(
            buffer.name, (*buffer.shape[:-2], *buffer.shape[:-3:-1]), buffer.scope, buffer.kind
        )
        for buffer in routine.externals.values()
        if members == 1 and buffer.scope is Scope.MEMBER and len(buffer.shape) > 1
        if buffer.shape[-1] < tuning.NARROW < buffer.shape[-2]
    }
    grid = JaxGrid(jnp, np.dtype(dtype), (members,) * (members > 1))
    program = JaxProgram(grid, _transposed(body, tall))

    def run(changed: dict[str, Any], given: dict[str, Any], counts: tuple) -> dict[str, Any]:
        state: State = {}
        for name, array in (changed | given | dict(counts)).items():
            buffer = routine.externals[name]
            array = array[..., 0] if members == 1 and buffer.scope is Scope.MEMBER else array
            state[tall.get(buffer, buffer)] = array.mT if buffer in tall else array
        program(state)
        state |= {buffer: state[turned].mT for buffer, turned in tall.items()}
        return {
            name: state[routine.externals[name]].reshape(old.shape) for name, old in changed.items()
        }

    return jax.jit(run, static_argnums=2, donate_argnums=0)


class Executable(reference.Executable):
    def __init__(
        self, routine: Routine, dtype: np.dtype, members: int, compiled: Callable[[int], Any]
    ) -> None:
        """`compiled` gives the program for so many members."""
        self.compiled, self.rows = compiled, dict[str, int]()
        self.on_device: dict[tuple[str, int], tuple[np.ndarray, Any]] = {}
        self.changed = {b.name for b in writes(routine.body) if b in routine.externals.values()}
        loops = (each for each in walk(routine.body) if isinstance(each, Loop) and each.independent)
        self.static = {buffer.name for loop in loops for buffer in loop.count.atoms(Buffer)}
        super().__init__(routine, dtype, members)

    def attach(self, name: str, array: np.ndarray) -> None:
        key = name, id(array)  # the training and test sets take turns in one buffer
        if key not in self.on_device:
            self.on_device[key] = array, self._sent(np.asarray(array, self.element(name)))
        self.arrays[self.buffers[name]] = self.on_device[key][1]

    def keep(self, name: str, array: np.ndarray) -> None:
        buffer = self.buffers[name]
        if name in self.static:
            self.arrays[buffer] = np.array(array)
        elif buffer.scope is Scope.SHARED and len(buffer.shape) > 1:  # rows of data, as they are
            self.arrays[buffer] = self._sent(array)
        elif buffer.shape[:1] == (0,):
            self.rows[name] = len(array)
            least = max(
                1,
                tuning.LEAST_CAPACITY // math.prod(array.shape[1:]),
                len(self.arrays.get(buffer, ())),
            )
            spare = max(least, 1 << (len(array) - 1).bit_length()) - len(array)
            self.arrays[buffer] = self._sent(
                np.pad(array, [(0, spare)] + [(0, 0)] * (array.ndim - 1))
            )
        else:
            self.arrays[buffer] = self._sent(array)

    @staticmethod
    def _sent(array: np.ndarray) -> Any:
        with jax.enable_x64(True):
            return jnp.array(array)

    def read(self, name: str) -> np.ndarray:
        array = np.asarray(self.arrays[self.buffers[name]])[: self.rows.get(name)]
        return np.moveaxis(array, -1, 0).copy()

    def run(self) -> None:
        arrays = {buffer.name: array for buffer, array in self.arrays.items()}
        counts = tuple((name, np.int32(arrays.pop(name))) for name in sorted(self.static))
        with jax.enable_x64(True):
            if self.tables:
                results = self._in_turn(arrays, counts)
            else:
                results = self._called(self.members, arrays, counts)
            jax.block_until_ready(results)
        self.arrays.update({self.buffers[name]: array for name, array in results.items()})

    def _called(self, members: int, arrays: dict[str, Any], counts: tuple) -> dict[str, Any]:
        changed = {name: arrays.pop(name) for name in self.changed}
        return self.compiled(members)(changed, arrays, counts)

    def _in_turn(self, arrays: dict[str, Any], counts: tuple) -> dict[str, Any]:
        """Members with graphs of their own share one program."""
        by_member = [name for name in arrays if self.buffers[name].scope is Scope.MEMBER]
        results = []
        for member in range(self.members):
            own = {name: jnp.take(arrays[name], jnp.array([member]), -1) for name in by_member}
            own |= {buffer.name: tables[member] for buffer, tables in self.tables.items()}
            results.append(self._called(1, arrays | own, counts))
        return {name: jnp.concatenate([r[name] for r in results], -1) for name in self.changed}
