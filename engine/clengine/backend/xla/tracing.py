"""A routine as one XLA program: what JAX does differently from the array code of NumPy."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import sympy

from clengine.backend import tuning
from clengine.backend.arrays import Grid, State
from clengine.backend.program import Action, Program
from clengine.backend.xla import ordering, solvers
from clengine.backend.xla.convolution import convolution_in, is_plain_sum, with_joined_sums
from clengine.backend.xla.views import view_of
from clengine.formula.evaluate import Getter
from clengine.plan.ir.masks import assignments, masked
from clengine.plan.ir.passes import eliminate_dead
from clengine.plan.ir.statements import (
    Assign,
    BandSolve,
    Block,
    Buffer,
    Cholesky,
    Counter,
    HostMethod,
    HostSolve,
    Loop,
    Ref,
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
from clengine.system.symbols import shape_of

LARGEST_CONSTANT = 100
"""XLA would compute all that follows from a larger array of constants while it compiles, entry by
entry. For the initial states of some hundred images that takes seconds."""


class JaxGrid(Grid):
    def read(self, ref: Ref) -> Getter:
        view = view_of(ref)
        if view is None:
            return super().read(ref)
        buffer, get = view.ref.buffer, super().read(view.ref)
        return lambda state: get({buffer: view.of(state[ref.buffer])})

    def result(self, statement: Assign) -> Getter:
        if statement.value.is_number and math.prod(shape_of(self.axes)) > LARGEST_CONSTANT:
            get = super().result(statement)
            return lambda state: jax.lax.optimization_barrier(get(state))
        products = sympy.Add.make_args(statement.value) if is_plain_sum(statement) else ()
        found = {p: each for p in products if (each := convolution_in(p, statement.over))}
        if not found:
            return super().result(statement)
        parts = [convolution.on(self) for convolution in found.values()]
        if others := [product for product in products if product not in found]:
            parts.append(super().result(replace(statement, value=sympy.Add(*others))))
        return lambda state: reduce(operator.add, [part(state) for part in parts])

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
        return jax.named_scope("when")(self.loop(once, lambda s: jnp.int32(holds(s)), body))

    def assign(self, statement: Assign, grid: Grid) -> Action:
        view = view_of(statement.target)
        if view is None or view.has_repeats or statement.adds:
            return super().assign(statement, grid)
        buffer, viewed = view.buffer, view.ref.buffer
        assign = super().assign(replace(statement, target=view.ref), grid)

        def action(state: State) -> None:
            state[viewed] = view.of(state[buffer])
            assign(state)
            values = state.pop(viewed).reshape(state[buffer][view.index].shape)
            self.store(state, buffer, view.index, values, False)

        return action

    def store(self, state: State, buffer: Buffer, index: Any, values: Any, adds: bool) -> None:
        place, values = state[buffer].at[index], jnp.asarray(values, self.dtype)
        state[buffer] = place.add(values) if adds else place.set(values)

    def cholesky(self, statement: Cholesky, grid: Grid) -> Action:
        def action(state: State) -> None:
            order, pattern = state[ordering.order_of(statement)], state[statement.pattern]
            couplings = self.couplings(statement, grid, state)[:, 0]
            arrays = [couplings, state[statement.diagonal], state[statement.sides]]
            entries = len(pattern) // 2
            room = solvers.stored(*order.shape) if solvers.suits_blocks(order, entries) else entries
            solver = partial(solvers.positive, order, pattern)
            state[statement.sides] = solvers.each(solver, arrays, room)

        return action

    def band_solve(self, statement: BandSolve) -> Action:
        size, diagonals = statement.band.shape
        room = solvers.stored(*ordering.blocks_for(size, diagonals // 3))

        def action(state: State) -> None:
            arrays = [state[statement.band], state[statement.sides]]
            state[statement.sides] = solvers.each(solvers.banded, arrays, room)

        return action

    def host_solve(self, statement: HostSolve) -> Action:
        by_scipy = super().host_solve(statement)
        if statement.method is not HostMethod.SPARSE:
            return by_scipy

        def action(state: State) -> None:
            order = state[ordering.order_of(statement)]
            # No iteration is sure to converge on a general matrix.
            if not solvers.suits_blocks(order, statement.matrix.shape[1]):
                by_scipy(state)
                return
            arrays = [state[statement.matrix], state[statement.sides]]
            solver, room = partial(solvers.general, order), solvers.stored(*order.shape)
            state[statement.sides] = solvers.each(solver, arrays, room)

        return action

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


def compiled(routine: Routine, dtype: str, members: int) -> Callable[..., dict[str, Any]]:
    body = eliminate_dead(with_joined_sums(routine.body))
    body = masked(body, assignments(body))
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
    buffers = routine.externals | {order.name: order for order in ordering.sparse_solves(body)}
    grid = JaxGrid(jnp, np.dtype(dtype), (members,) if members > 1 else ())
    program = JaxProgram(grid, _transposed(body, tall))

    def run(changed: dict[str, Any], given: dict[str, Any], counts: tuple) -> dict[str, Any]:
        state: State = {}
        for name, array in (changed | given | dict(counts)).items():
            buffer = buffers[name]
            array = array[..., 0] if members == 1 and buffer.scope is Scope.MEMBER else array
            state[tall.get(buffer, buffer)] = array.mT if buffer in tall else array
        program(state)
        state |= {buffer: state[turned].mT for buffer, turned in tall.items()}
        return {
            name: state[routine.externals[name]].reshape(old.shape) for name, old in changed.items()
        }

    return jax.jit(run, static_argnums=2, donate_argnums=0)
