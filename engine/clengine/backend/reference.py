"""The numpy backend: plain array code, against which the others are tested."""

import numpy as np

from clengine.backend import base
from clengine.backend.arrays import Grid, State
from clengine.backend.program import Program, needs_python
from clengine.plan.ir import Scope
from clengine.plan.masks import assignments, masked
from clengine.plan.routines import Routine


class Backend(base.Backend):
    name = "numpy"

    def machine(self, routine: Routine, dtype: str, members: int, usual: int) -> "Machine":
        return Machine(routine, np.dtype(dtype), members)


class Machine:
    def __init__(self, routine: Routine, dtype: np.dtype, members: int) -> None:
        self.dtype, self.members, self.buffers = dtype, members, routine.externals
        self.body = masked(routine.body, assignments(routine.body))
        self.arrays: State = {}
        for name in self.buffers:
            self.reserve(name, 0)

    def write(self, name: str, array: np.ndarray) -> None:
        if buffer := self.buffers.get(name):
            array = np.asarray(array, np.int32 if buffer.kind == "index" else self.dtype)
            if buffer.scope is Scope.MEMBER:
                array = np.broadcast_to(
                    np.moveaxis(array, 0, -1), (*array.shape[1:], self.members)
                ).copy()
            self.keep(name, array)

    def keep(self, name: str, array: np.ndarray) -> None:
        self.arrays[self.buffers[name]] = array

    def reserve(self, name: str, rows: int) -> None:
        if buffer := self.buffers.get(name):
            element = np.int32 if buffer.kind == "index" else self.dtype
            shape = [size or rows for size in buffer.shape]
            self.keep(
                name, np.zeros(shape + [self.members] * (buffer.scope is Scope.MEMBER), element)
            )

    def read(self, name: str) -> np.ndarray:
        return np.moveaxis(self.arrays[self.buffers[name]], -1, 0).copy()

    def run(self) -> None:
        in_turn = self.members == 1 or needs_python(self.body)
        program = Program(Grid(np, self.dtype, () if in_turn else (self.members,)), self.body)
        with np.errstate(all="ignore"):
            for own in range(self.members) if in_turn else [slice(None)]:
                program(
                    {
                        b: a[..., own] if b.scope is Scope.MEMBER else a
                        for b, a in self.arrays.items()
                    }
                )
