"""What the driver needs of a backend: memory for the ports of a routine, and a way to run it.

A backend checks nothing. `running/driver.py` is its only caller, and has checked every array.
"""

import os
from abc import ABC, abstractmethod
from importlib import import_module
from importlib.util import find_spec
from numbers import Integral
from typing import Any, Protocol

import numpy as np

from clengine.backend.blas_threads import load_scipy, one_blas_thread
from clengine.errors import SpecError, Worded, unknown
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

    def expect(self, routine: Routine, dtype: str, usual: int) -> None:  # noqa: B027
        """Such an executable will be asked for later. Other cores may prepare it meanwhile."""

    def close(self) -> None:  # noqa: B027
        """End whatever `expect` has begun."""


class _WithOneBlasThread(Backend):
    """For a backend that may reach BLAS in any call. The compiled one knows which kernels do."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend.cores)
        self.name, self._backend = backend.name, backend
        load_scipy()

    def executable(self, routine: Routine, dtype: str, members: int, usual: int) -> Executable:
        executable: Any = _Limited(self._backend.executable(routine, dtype, members, usual))
        return executable


class _Limited:
    def __init__(self, executable: Executable) -> None:
        self._executable, self.run = executable, one_blas_thread()(executable.run)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._executable, name)


def check_threads(threads: int | None) -> None:
    if threads is not None and (not isinstance(threads, Integral) or int(threads) < 1):
        message = f"expected a whole number from 1 up, not {threads!r}."
        raise SpecError(message, origin=Worded.of("--threads", "threads"))


def usable_cores(threads: int | None = None) -> int:
    """Those that this process may run on, within its container's quota and the user's limit.

    That limit is `threads`, or else `OMP_NUM_THREADS`.
    """
    from loky import cpu_count

    check_threads(threads)
    if threads is None:
        # OpenMP's variable is a list, whose later entries are for nested loops.
        outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        threads = int(outermost) if outermost.isdecimal() else None
    return min(int(threads), cpu_count()) if threads else cpu_count()


def check_name(name: str) -> None:
    if name not in MODULES:
        raise SpecError(unknown("backend", name, MODULES))
    if name == "jax" and find_spec("jax") is None:
        raise SpecError("the jax backend needs JAX. Install clengine with its extra [jax].")


def load(name: str, threads: int | None = None) -> Backend:
    """Of the limit on `threads`, only numba takes notice."""
    check_name(name)
    backend = import_module(MODULES[name]).Backend(usable_cores(threads))
    return backend if name == "numba" else _WithOneBlasThread(backend)
