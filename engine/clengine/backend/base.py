"""What the driver needs of a backend: memory for the ports of a routine, and a way to run it.

A backend checks nothing. `running/driver.py` is its only caller, and has checked every array.
"""

import os
from abc import ABC, abstractmethod
from importlib import import_module
from importlib.util import find_spec
from typing import Protocol

import numpy as np

from clengine.errors import SpecError, unknown
from clengine.plan.routines.routine import Routine

MODULES = {
    "numba": "clengine.backend.compiled.machine",
    "numpy": "clengine.backend.reference",
    "jax": "clengine.backend.xla",
}
KEEP_MEMBERS_APART = {"numba"}
"""There, a member's last digits are the same whichever others share its executable."""


class Executable(Protocol):
    """Holds the ports of one routine for some members of a sweep, and runs it on them.

    The array of a port that is by member has the members along a first axis.
    """

    def write(self, name: str, array: np.ndarray) -> None:
        """Copy the array in. An array of one member serves all."""

    def write_tables(self, name: str, tables: list[np.ndarray]) -> None:
        """What follows from a graph: one table for all members, or one for each.

        Members may have graphs of their own only where the `usual` number of them is 1.
        """

    def attach(self, name: str, array: np.ndarray) -> None:
        """As `write`, for a data set: it never changes, so it is converted once at most."""

    def reserve(self, name: str, rows: int) -> None:
        """Fill a port with zeros, in so many rows if it has rows."""

    def read(self, name: str) -> np.ndarray:
        """A copy, which later calls leave alone."""

    def run(self) -> None: ...


class Backend(ABC):
    name: str

    def __init__(self, cores: int) -> None:
        self.cores = cores

    @abstractmethod
    def executable(self, routine: Routine, dtype: str, members: int, usual: int) -> Executable:
        """Its memory is arranged for the `usual` number of members that share a graph."""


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
