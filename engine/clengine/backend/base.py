"""What a run needs of a backend."""

from collections.abc import Sequence
from importlib import import_module
from typing import Protocol

import numpy as np

from clengine.errors import SpecError, unknown
from clengine.plan.routines import Routine

MODULES = {
    "numba": "clengine.backend.compiled.machine",
    "numpy": "clengine.backend.reference",
}


class Machine(Protocol):
    """Holds the buffers of some members of a sweep, and runs routines on them.

    The array of a member's buffer has the members along a first axis.
    """

    def write(self, name: str, array: np.ndarray) -> None:
        """A buffer that no routine uses is ignored. An array of one member serves all."""

    def reserve(self, name: str, rows: int) -> None:
        """Make room in a buffer that a routine is to fill."""

    def read(self, name: str) -> np.ndarray: ...

    def run(self, routine: Routine) -> None: ...


class Backend(Protocol):
    def machine(self, routines: Sequence[Routine], dtype: str, members: int, usual: int) -> Machine:
        """Buffers of a fixed size start at 0.

        Results may depend, in the last digit, on the `usual` number of members, but not on `members`.
        """


def load(name: str) -> Backend:
    if name not in MODULES:
        raise SpecError(unknown("backend", name, MODULES))
    return import_module(MODULES[name]).Backend()
