"""What a run needs of a backend."""

from importlib import import_module
from importlib.util import find_spec
from typing import Protocol

import numpy as np

from clengine.errors import SpecError, unknown
from clengine.plan.routines import Routine

MODULES = {
    "numba": "clengine.backend.compiled.machine",
    "numpy": "clengine.backend.reference",
    "jax": "clengine.backend.xla",
}


class Machine(Protocol):
    """Holds the buffers of some members of a sweep, and runs one routine on them.

    The array of a member's buffer has the members along a first axis.
    """

    def write(self, name: str, array: np.ndarray) -> None:
        """A buffer that the routine does not use is ignored. An array of one member serves all."""

    def reserve(self, name: str, rows: int) -> None:
        """Make room in a buffer that a routine is to fill."""

    def read(self, name: str) -> np.ndarray: ...

    def run(self) -> None: ...


class Backend(Protocol):
    def machine(self, routine: Routine, dtype: str, members: int, usual: int) -> Machine:
        """Buffers of a fixed size start at 0.

        The last digits may depend on the `usual` number of members, but not on `members`.
        """


def load(name: str) -> Backend:
    if name not in MODULES:
        raise SpecError(unknown("backend", name, MODULES))
    if name == "jax" and find_spec("jax") is None:
        raise SpecError("the jax backend needs JAX. Install clengine with its extra [jax].")
    return import_module(MODULES[name]).Backend()
