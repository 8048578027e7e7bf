"""BLAS has one thread while clengine calls it.

Its last digits depend on the number of its threads, and beside other jobs they spend most of their
time waiting for each other. The compiled backend divides large products itself
(`compiled/gemm.py`).
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


class _Limit:
    """The setting is the whole process's, so the last thread to leave gives it back."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._usual: dict[str, tuple[Any, int]] = {}
        """By its file: each library that is limited now, and the threads that it had."""

    def enter(self) -> None:
        libraries = _libraries("scipy.linalg" in sys.modules)
        with self._lock:
            self._users += 1
            for library in libraries:
                if (threads := library.num_threads) != 1:
                    self._usual.setdefault(library.filepath, (library, threads))
                    _set_threads(library, 1)

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            while self._usual and not self._users:
                _, (library, threads) = self._usual.popitem()
                _set_threads(library, threads)


def _set_threads(library: Any, count: int) -> None:
    """threadpoolctl ignores all threads but the first that has set OpenBLAS, until told not to."""
    from threadpoolctl import OpenBLASController

    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()


_LIMIT = _Limit()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit each BLAS that is loaded. SciPy has one of its own, so call `load_scipy` first."""
    _LIMIT.enter()
    try:
        yield
    finally:
        _LIMIT.leave()


def load_scipy() -> None:
    import scipy.linalg  # noqa: F401


@cache
def _libraries(has_scipy: bool) -> list[Any]:
    """The search takes milliseconds, so it is repeated only once SciPy's has been loaded."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers
