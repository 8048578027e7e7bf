"""States of given activities. A rule needs only those, so all else is computed when it is read.

Such a state holds on to the weights that the network had when it was made. Only the last few may
do so, or a list of states would keep every set of weights that a network has had.
"""

import weakref
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from clengine.errors import RunError
from clengine.network.arguments import Form
from clengine.network.state import State
from clengine.result.shards import Arrays

MOST_PENDING = 8
COMPUTED = ("parts", "summary")


class MeasuredState(State):
    __slots__ = ("__weakref__", "_compute", "_computed", "given")

    def __init__(
        self,
        forms: Mapping[str, Form],
        given: Arrays,
        is_many: bool,
        targets: Arrays,
        beta: float,
        compute: Callable[[], State],
    ) -> None:
        self.forms, self.is_many, self.targets, self.beta = forms, is_many, targets, beta
        self.drift, self.given = None, given
        """As `parts`, with NaN for all but the activities."""
        self._compute: Callable[[], State] | None = compute

    def computed(self) -> State:
        if self._compute:
            self._computed, self._compute = self._compute(), None
        return self._computed

    def __getattr__(self, name: str) -> Any:
        """Python comes here for a slot that has no value yet."""
        if name not in COMPUTED:
            raise AttributeError(f"a state has no attribute {name!r}.")
        state = self.computed()
        if np.any(state.failed):
            raise RunError("the energy or a force has no finite value at these activities.", state)
        self.parts, self.summary = state.parts, state.summary
        return getattr(state, name)

    def __repr__(self) -> str:
        return repr(self.computed())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return State, (self.forms, self.parts, self.summary, self.is_many, self.targets, self.beta)


class Pending:
    """The last states of a network. An older one that is still in use is computed."""

    def __init__(self) -> None:
        self._states: deque[weakref.ref[MeasuredState]] = deque()

    def add(self, state: MeasuredState) -> None:
        self._states.append(weakref.ref(state))
        if len(self._states) > MOST_PENDING and (oldest := self._states.popleft()()) is not None:
            oldest.computed()
