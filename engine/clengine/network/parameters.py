"""The parameters of a live network, which its caller may edit in place at any time.

The network keeps its own arrays, and never changes one: it replaces it. So a driver knows by an
array's identity whether it has the latest values. The caller is lent a copy. Each call begins by
looking for edits in the copies that are on loan, and each step ends by bringing them up to date.
A loan ends when the caller holds no view of it any more, so parameters that nobody looks at cost
nothing.
"""

import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from clengine.errors import SpecError, unknown
from clengine.job.cohorts import Cohort
from clengine.network.arguments import as_numbers, check_finite, entry
from clengine.result.shards import Arrays
from clengine.running.driver import Driver
from clengine.system.values import Source, Symmetry


class Loader:
    """Keeps a driver up to date with the network's arrays."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.loaded: Arrays = {}

    def load(self, arrays: Arrays) -> None:
        for name, array in arrays.items():
            if self.loaded.get(name) is not array:
                if name in self.driver.ports:
                    self.driver.bind(name, array)
                self.loaded[name] = array


@dataclass(slots=True)
class _Loan:
    values: np.ndarray
    known: np.ndarray
    """What the values were when they were last looked at."""
    handed_out: Callable[[], np.ndarray | None] = lambda: None
    """A weak reference to the array that the caller's views are of."""


class Parameters(Mapping[str, np.ndarray]):
    """Every parameter, learned or fixed, by its name in the result."""

    def __init__(
        self, cohort: Cohort, arrays: Arrays, apply: Callable[[str, np.ndarray], None]
    ) -> None:
        """`arrays` are the network's, by port. `apply` puts checked edits into them."""
        self._cohort, self._arrays, self._apply = cohort, arrays, apply
        self._sources = cohort.setup.bindings.parameters
        self._largest = float(np.finfo(cohort.system.dtype).max)
        self._loans: dict[str, _Loan] = {}

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        """The names of each one's axes, as in the result."""
        return {n: tuple(axis.name for axis in each.axes) for n, each in self._sources.items()}

    @property
    def learned(self) -> list[str]:
        return [quantity.name for quantity in self._cohort.system.learned]

    def __getitem__(self, name: str) -> np.ndarray:
        if (loan := self._loans.get(name)) is None:
            if name not in self._sources:
                raise KeyError(unknown("parameter", name, self._sources))
            known = self._known(name)
            loan = self._loans[name] = _Loan(known.copy(), known)
        array = loan.handed_out()
        if array is None:
            # By way of a memoryview, all views of this array keep it alive, and not `values`.
            array = np.asarray(loan.values.data)
            loan.handed_out = weakref.ref(array)
        return array

    def __setitem__(self, name: str, given: Any) -> None:
        array, source = self[name], self._sources[name]
        try:
            values = as_numbers(given)
            if not values.ndim:
                values = source.tied(np.full(source.shape, values))
            if values.shape != source.shape:
                raise ValueError(f"expected the shape {source.shape}, not {values.shape}.")
            check_finite(values, self._largest)
        except ValueError as error:
            raise SpecError(str(error), entry("parameters", name)) from None
        loan = self._loans[name]
        array[...] = values
        try:
            self._take_edit(name, loan)
        except SpecError:
            array[...] = loan.known
            raise

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)

    def __contains__(self, name: object) -> bool:
        return name in self._sources

    def __repr__(self) -> str:
        learned, lines = self.learned, ["<Parameters"]
        for name, source in self._sources.items():
            axes = ", ".join(f"{axis.name}: {axis.size}" for axis in source.axes)
            lines.append(f"  {name} ({axes}) {'learned' if name in learned else 'fixed'}")
        return "\n".join(lines) + ">"

    def take_edits(self) -> None:
        """Before a call. An edit that is refused stays in its array, until it is put right."""
        if not self._loans:
            return
        for name, loan in list(self._loans.items()):
            self._take_edit(name, loan)
            if loan.handed_out() is None:
                del self._loans[name]

    def show_updates(self) -> None:
        """After a step."""
        for name, loan in self._loans.items():
            if (latest := self._arrays.get(f"array:{name}")) is not None:
                loan.values[...] = loan.known = latest[0, ...]

    def _known(self, name: str) -> np.ndarray:
        latest = self._arrays.get(f"array:{name}")
        if latest is None:
            latest = self._cohort.drawn(name).astype(self._cohort.system.dtype)
        return latest[0, ...]

    def _take_edit(self, name: str, loan: _Loan) -> None:
        if loan.values.tobytes() == loan.known.tobytes():
            return
        try:
            check_finite(loan.values, self._largest)
            values = _checked(self._sources[name], loan.values, loan.known)
        except ValueError as error:
            raise SpecError(str(error), entry("parameters", name)) from None
        self._apply(name, values)
        loan.known = values
        if self._sources[name].symmetry:
            loan.values[...] = values


def _checked(source: Source, edited: np.ndarray, before: np.ndarray) -> np.ndarray:
    """A copy of the edited values. Raises `ValueError`."""
    if source.place[0] == "groups" and edited.min() <= 0:
        raise ValueError("a gain must be above 0.")
    return _mirrored(source.symmetry, edited, before) if source.symmetry else edited.copy()


def _mirrored(symmetry: Symmetry, edited: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Within a group `w[i, j]` and `w[j, i]` are one number, so an edit of one changes both."""
    numbers = symmetry.impose(1 + np.arange(edited.size).reshape(edited.shape))
    is_edited, is_entry = edited != before, numbers > 0
    if symmetry.diagonal_acts and len(strays := np.argwhere(is_edited & ~is_entry)):
        raise ValueError(f"entry {strays[0].tolist()} joins a unit to itself, so it must stay 0.")
    by_number = np.full(edited.size + 1, np.nan, edited.dtype)
    by_number[numbers[is_edited]] = edited[is_edited]
    mirrored = np.where(np.isnan(by_number[numbers]), edited, by_number[numbers])
    # Learning may have left the two a few roundings apart.
    slack = np.sqrt(np.finfo(edited.dtype).eps) * np.abs(edited).max()
    if len(parted := np.argwhere(is_edited & is_entry & (np.abs(mirrored - edited) > slack))):
        raise ValueError(
            f"within one group, entry {parted[0].tolist()} and its mirror image are one number, "
            "and they have been given two values."
        )
    return np.where(is_entry, mirrored, 0)
