"""The memory of a routine on the device, and the calls of its program."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clengine.backend import base, reference, tuning
from clengine.backend.xla import ordering
from clengine.backend.xla.tracing import compiled
from clengine.plan.ir.statements import Buffer, Loop, Scope, walk, writes
from clengine.plan.routines.routine import Routine


class Backend(base.Backend):
    name = "jax"

    def __init__(self, cores: int) -> None:
        super().__init__(cores)
        self.compiled = cache(compiled)

    def executable(self, routine: Routine, dtype: str, members: int, usual: int) -> "Executable":
        return Executable(routine, np.dtype(dtype), members, partial(self.compiled, routine, dtype))


class Executable(reference.Executable):
    def __init__(
        self, routine: Routine, dtype: np.dtype, members: int, compiled: Callable[[int], Any]
    ) -> None:
        """`compiled` gives the program for so many members."""
        self.compiled, self.rows = compiled, dict[str, int]()
        self.on_device: dict[tuple[str, int], tuple[np.ndarray, Any]] = {}
        self.given_tables: dict[Buffer, list[np.ndarray]] = {}
        self.changed = {b.name for b in writes(routine.body) if b in routine.externals.values()}
        loops = (each for each in walk(routine.body) if isinstance(each, Loop) and each.independent)
        self.static = {buffer.name for loop in loops for buffer in loop.count.atoms(Buffer)}
        self.routine, self.is_ordered = routine, False
        super().__init__(routine, dtype, members)

    def write_tables(self, name: str, tables: list[np.ndarray]) -> None:
        super().write_tables(name, tables)
        self.given_tables[self.buffers[name]], self.is_ordered = tables, False

    def _order_unknowns(self) -> None:
        given, body = self.given_tables, self.routine.body
        count = self.members if self.tables else 1
        graphs = [
            {buffer: tables[member % len(tables)] for buffer, tables in given.items()}
            for member in range(count)
        ]
        for buffer, solve in ordering.sparse_solves(body).items():
            orders = ordering.orders(solve, body, graphs)
            self.arrays[buffer] = self._sent(orders[0])
            if self.tables:
                self.tables[buffer] = list(orders)
        self.is_ordered = True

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
            # Each new shape is compiled anew, so the rows only grow, and by powers of two.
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
        if not self.is_ordered:
            self._order_unknowns()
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
        by_member = [buffer.name for buffer in self.arrays if buffer.scope is Scope.MEMBER]
        results = []
        for member in range(self.members):
            own = {name: jnp.take(arrays[name], jnp.array([member]), -1) for name in by_member}
            own |= {buffer.name: tables[member] for buffer, tables in self.tables.items()}
            results.append(self._called(1, arrays | own, counts))
        return {name: jnp.concatenate([r[name] for r in results], -1) for name in self.changed}
