"""Telling what a run is doing, for its progress bar."""

from collections.abc import Callable
from typing import Any, cast

from clengine.backend.base import Backend, Executable
from clengine.plan.routines.routine import Routine

Activity = Callable[[str], None]
"""Is told a few words whenever the work changes, perhaps from another thread."""
RUNNING = {
    "train": "training",
    "score": "scoring",
    "replay": "replaying",
    "blame": "finding why it diverged",
}


class AnnouncingBackend(Backend):
    """A backend that tells which routine it is compiling or running."""

    def __init__(self, backend: Backend, activity: Activity, learns: bool) -> None:
        super().__init__(backend.cores)
        self.name, self._backend, self._activity = backend.name, backend, activity
        self._running = RUNNING if learns else RUNNING | {"replay": "simulating"}

    def executable(self, routine: Routine, dtype: str, members: int, usual: int) -> Executable:
        self._activity(f"compiling {routine.name}")
        executable = self._backend.executable(routine, dtype, members, usual)
        words, compiles_in_call = self._running[routine.name], self.name == "jax"
        return cast(Executable, _Announcing(executable, self._activity, words, compiles_in_call))


class _Announcing:
    def __init__(
        self, executable: Executable, activity: Activity, words: str, compiles_in_call: bool
    ) -> None:
        self._executable, self._activity, self._words = executable, activity, words
        self._is_compiled = not compiles_in_call

    def run(self) -> None:
        if self._is_compiled:
            self._activity(self._words)
        self._executable.run()
        self._is_compiled = True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._executable, name)
