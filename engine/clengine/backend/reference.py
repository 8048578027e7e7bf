"""The numpy backend: plain array code, against which the others are tested."""

import numpy as np

from clengine.backend import base
from clengine.backend.arrays import Grid, State
from clengine.backend.program import Program, needs_python
from clengine.plan.ir.masks import assignments, masked
from clengine.plan.ir.statements import Buffer, Scope
from clengine.plan.routines.routine import Routine


class Backend(base.Backend):
    name = "numpy"

    def executable(self, routine: Routine, dtype: str, members: int, usual: int) -> "Executable":
        return Executable(routine, np.dtype(dtype), members)


class Executable:
    def __init__(self, routine: Routine, dtype: np.dtype, members: int) -> None:
        self.dtype, self.members, self.buffers = dtype, members, routine.externals
        self.body = masked(routine.body, assignments(routine.body))
        self.arrays: State = {}
        self.tables: dict[Buffer, list[np.ndarray]] = {}
        """Those of which each member has its own."""
        for name in self.buffers:
            self.reserve(name, 0)

    def write(self, name: str, array: np.ndarray) -> None:
        array = np.array(array, self.element(name))
        if self.buffers[name].scope is Scope.MEMBER:
            by_member = np.moveaxis(array, 0, -1)
            array = np.broadcast_to(by_member, (*array.shape[1:], self.members)).copy()
        self.keep(name, array)

    def write_tables(self, name: str, tables: list[np.ndarray]) -> None:
        self.write(name, tables[0])
        if len(tables) > 1:
            self.tables[self.buffers[name]] = [np.asarray(t, self.element(name)) for t in tables]

    def attach(self, name: str, array: np.ndarray) -> None:
        self.keep(name, np.asarray(array, self.element(name)))

    def element(self, name: str) -> np.dtype:
        return np.dtype(np.int32) if self.buffers[name].kind == "index" else self.dtype

    def keep(self, name: str, array: np.ndarray) -> None:
        self.arrays[self.buffers[name]] = array

    def reserve(self, name: str, rows: int) -> None:
        buffer = self.buffers[name]
        shape = [size or rows for size in buffer.shape]
        if buffer.scope is Scope.MEMBER:
            shape.append(self.members)
        self.keep(name, np.zeros(shape, self.element(name)))

    def read(self, name: str) -> np.ndarray:
        return np.moveaxis(self.arrays[self.buffers[name]], -1, 0).copy()

    def run(self) -> None:
        in_turn = self.members == 1 or needs_python(self.body) or self.tables
        program = Program(Grid(np, self.dtype, () if in_turn else (self.members,)), self.body)
        with np.errstate(all="ignore"):
            if not in_turn:
                program(dict(self.arrays))
                return
            for member in range(self.members):
                program(self.arrays_of(member))

    def arrays_of(self, member: int) -> State:
        """Views, without the axis of the members."""
        own = {b: a[..., member] if b.scope is Scope.MEMBER else a for b, a in self.arrays.items()}
        return own | {buffer: tables[member] for buffer, tables in self.tables.items()}
