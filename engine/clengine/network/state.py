"""The state of a whole network, for one row or for many. It is a value: nothing changes it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from clengine.errors import unknown
from clengine.network.arguments import Form
from clengine.plan.integration.verdicts import Trouble
from clengine.plan.routines.live import FORCE_PART, SUMMARY, U_PART, V_PART

ENERGY, RESIDUAL, UNCONVERGED, TROUBLE = map(
    SUMMARY.index, ("energy", "residual", "unconverged", "trouble")
)


class State:
    """What `Network.relax` and `Network.state` give. Of many rows, `state[k]` is one.

    `v`, `u` and `force` are by group, with the shapes that a result has for one moment. If the
    call had many rows, these lie along a first axis, and `energy` and `residual` are arrays.
    """

    __slots__ = ("beta", "drift", "forms", "is_many", "parts", "summary", "targets")

    def __init__(
        self,
        forms: Mapping[str, Form],
        parts: dict[str, np.ndarray],
        summary: np.ndarray,
        is_many: bool,
        targets: dict[str, np.ndarray],
        beta: float,
        drift: dict[str, np.ndarray] | None = None,
    ) -> None:
        """`parts` and `summary` are by row, as `plan/routines/live.py` lays them out."""
        self.forms, self.parts, self.summary, self.is_many = forms, parts, summary, is_many
        self.targets, self.beta = targets, beta
        self.drift = drift
        """Of the first row that met a singular problem: the direction of any drift."""

    @property
    def v(self) -> Mapping[str, np.ndarray]:
        """The activities."""
        return _ByGroup(self, V_PART)

    @property
    def u(self) -> Mapping[str, np.ndarray]:
        """The states behind the activities. A held unit has none, and shows NaN."""
        return _ByGroup(self, U_PART)

    @property
    def force(self) -> Mapping[str, np.ndarray]:
        """`-dE/dv`. On a held unit, it is what the network pushes back with."""
        return _ByGroup(self, FORCE_PART)

    @property
    def energy(self) -> Any:
        """With that of the teachers, times β."""
        return self._by_row(self.summary[:, ENERGY])

    @property
    def residual(self) -> Any:
        """The largest speed of a unit, or under a solver its largest change in the last sweep.

        Of a state that was not relaxed, it is the largest force on a free unit.
        """
        return self._by_row(self.summary[:, RESIDUAL])

    @property
    def unconverged(self) -> Any:
        """Whether the time ran out before the spec's `tolerance` was met."""
        return self._by_row(self.summary[:, UNCONVERGED] != 0)

    @property
    def adrift(self) -> Any:
        """Whether the time ran out far from the end state."""
        return self._by_row(self.summary[:, TROUBLE] == Trouble.ADRIFT)

    @property
    def failed(self) -> Any:
        """Whether the relaxation diverged, was unstable or had no solution. All is NaN then."""
        return self._by_row(self.summary[:, TROUBLE] > Trouble.ADRIFT)

    def __getitem__(self, rows: Any) -> "State":
        if not self.is_many:
            raise TypeError("this is the state of one row. Its activities are state.v[group].")
        if isinstance(rows, str):
            raise TypeError(f"a state is indexed by row. Write state.v[{rows!r}].")
        chosen = np.arange(len(self.summary))[rows]
        places = np.ravel(chosen)
        parts = {name: array[places] for name, array in self.parts.items()}
        targets = {name: array[places] for name, array in self.targets.items()}
        return State(self.forms, parts, self.summary[places], chosen.ndim > 0, targets, self.beta)

    def __repr__(self) -> str:
        groups = ", ".join(self.forms)
        if self.is_many:
            return f"<State of {groups}: {len(self.summary)} rows>"
        return f"<State of {groups}: energy {self.energy:.6g}, residual {self.residual:.3g}>"

    def _by_row(self, values: np.ndarray) -> Any:
        return values.copy() if self.is_many else values[0]


class _ByGroup(Mapping[str, np.ndarray]):
    """A subset is gathered only when it is asked for. The arrays are read-only."""

    def __init__(self, state: State, part: int) -> None:
        self._state, self._part = state, part

    def __getitem__(self, name: str) -> np.ndarray:
        state = self._state
        if name not in state.forms:
            raise KeyError(unknown("group", name, state.forms))
        form = state.forms[name]
        array = state.parts[form.root][slice(None) if state.is_many else 0, self._part]
        if form.place:
            array = array[form.place]
        array.setflags(write=False)
        return array

    def __iter__(self) -> Iterator[str]:
        return iter(self._state.forms)

    def __len__(self) -> int:
        return len(self._state.forms)

    def __repr__(self) -> str:
        return repr(dict(self))
