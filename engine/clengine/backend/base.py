"""What a run needs of a backend."""

import os
from abc import ABC, abstractmethod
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
KEEP_MEMBERS_APART = {"numba"}
"""There, a member's last digits are the same whichever others share its machine."""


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


class Backend(ABC):
    name: str

    def __init__(self, cores: int) -> None:
        self.cores = cores

    @abstractmethod
    def machine(self, routine: Routine, dtype: str, members: int, usual: int) -> Machine:
        """Buffers of a fixed size start at 0. It is arranged for the `usual` number of members."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_name(name: str) -> None:
    if name not in MODULES:
        raise SpecError(unknown("backend", name, MODULES))
    if name == "jax" and find_spec("jax") is None:
        raise SpecError("the jax backend needs JAX. Install clengine with its extra [jax].")


def load(name: str, cores: int | None = None) -> Backend:
    """Of the `cores`, by default all that may be used, only numba takes notice."""
    check_name(name)
    return import_module(MODULES[name]).Backend(cores or usable_cores())
