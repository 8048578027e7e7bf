"""The last few things that were made, by their keys."""

from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from clengine.backend import tuning

Made = TypeVar("Made")


class Recent(Generic[Made]):
    """A key may hold a whole matrix, which is compared far faster than it is hashed.

    Threads may share it.
    """

    def __init__(self) -> None:
        self._kept: deque[tuple[object, Made]] = deque(maxlen=tuning.KEPT_FACTORISATIONS)

    def get(self, key: object, make: Callable[[], Made]) -> Made:
        for known, made in tuple(self._kept):
            if known == key:
                return made
        made = make()
        self._kept.appendleft((key, made))
        return made
