"""From a caller's arrays to rows for a kernel.

An array for a group is one row, in the shape of the group's state, or many along a first axis.
One row, or a single number, serves all rows of a call. What passes here is finite and has the
right shape, and every refusal names the argument, as in `held['sources']`.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from clengine.errors import SpecError, unknown
from clengine.system.data import layouts
from clengine.system.setup import Setup

REALS = (int, float, np.floating, np.integer)


def check_whole(name: str, value: object, low: int, high: int) -> None:
    if not isinstance(value, int | np.integer) or not low <= value <= high:
        raise SpecError(f"expected a whole number from {low} to {high:,}, not {value!r}.", name)


def check_real(name: str, value: object) -> None:
    if not isinstance(value, REALS) or not math.isfinite(value):
        raise SpecError(f"expected a finite number, not {value!r:.60}.", name)


def entry(argument: str, name: object) -> str:
    return f"{argument}[{name!r}]"


def as_numbers(given: Any) -> np.ndarray:
    """Raises `ValueError`, with a message for the caller."""
    try:
        array = np.asarray(given)
    except ValueError:
        raise ValueError("these rows are not all of one length.") from None
    if array.dtype.kind == "f":
        return array
    if array.dtype.kind not in "iub":
        raise ValueError(f"expected real numbers, not {given!r:.60}.")
    return array.astype(float)


def is_finite(array: np.ndarray, largest: float) -> bool:
    """Whether all entries are numbers, and no larger than this."""
    # One call settles nearly every case, and takes a third of the time of the full test.
    return float(np.vdot(array, array)) < largest or float(np.abs(array).max()) <= largest


def check_finite(array: np.ndarray, largest: float) -> None:
    """Raises `ValueError`, with a message for the caller."""
    if not is_finite(array, largest):
        place = np.argwhere(~(np.abs(array, dtype=float) <= largest))[0].tolist()
        value = array[tuple(place)]
        fault = "too large for the spec's dtype" if np.isfinite(value) else "not a finite number"
        raise ValueError(f"{f'entry {place}' if place else 'this'} is {value}, which is {fault}.")


def blank(shape: tuple[int, ...]) -> np.ndarray:
    """All NaN, in a third of the time of `np.full`."""
    array = np.empty(shape)
    array.fill(np.nan)
    return array


class Form:
    """What an array for one group looks like."""

    def __init__(self, setup: Setup, name: str) -> None:
        system, group = setup.system, setup.system.groups[name]
        self.name, self.root = name, system.root_of(name).name
        self.is_field = group.field is not None
        self.shape = tuple(axis.size for axis in system.state_axes(name))
        before = self.shape[:1] if system.path else ()
        after = self.shape[len(before) + 1 :]
        self.spellings = {self.shape}
        """The shapes in which one row may come."""
        if picture := list(group.layout):
            self.spellings.update((*before, *each, *after) for each in layouts(picture))
        if group.axis.size == 1:
            self.spellings.add((*before, *after))
        self.place: tuple[Any, ...] = ()
        """Of a subset: the index of its units in an array over its root."""
        if group.root:
            self.place = (..., np.array(group.units), *(slice(None) for _ in after))
        self.limits = group.activation.limits
        leaky = {system.root_of(term.groups[0]).name for term in system.terms if term.is_leak}
        self.needs_u = self.root in leaky or bool(group.root)
        """Whether a value that it is held at must be one that its activation can have."""
        self.largest = float(np.finfo(system.dtype).max)

    def rows(self, array: np.ndarray) -> tuple[np.ndarray, bool]:
        """With an axis of rows, and whether it had one. Raises `ValueError`."""
        if array.shape == self.shape:
            return array[None], False
        if array.shape in self.spellings:
            return array.reshape(1, *self.shape), False
        if not array.ndim:
            return np.full((1, *self.shape), array), False
        if array.shape[1:] in self.spellings and len(array):
            return array.reshape(-1, *self.shape), True
        many = ", ".join(["rows", *map(str, self.shape)])
        raise ValueError(f"expected the shape {self.shape}, or ({many}), not {array.shape}.")

    def check_limits(self, rows: np.ndarray, argument: str) -> None:
        """A NaN stands for a unit that has no value here."""
        low, high = self.limits
        if (low is not None and (rows < low).any()) or (high is not None and (rows > high).any()):
            raise SpecError(
                f"these values go from {np.nanmin(rows):g} to {np.nanmax(rows):g}, but the "
                f"activation of {self.name!r} stays within ({low}, {high}).",
                entry(argument, self.name),
            )


class Rows:
    """The arrays of one call. All that have many rows must have equally many."""

    def __init__(self, forms: Mapping[str, Form]) -> None:
        self.forms = forms
        self.count, self.is_many = 1, False
        self.masked: list[str] = []
        """The groups that were given with masked entries, which are NaN in their rows."""
        self._counted_by = ""

    def by_group(self, argument: str, given: Any, masks: bool = False) -> dict[str, np.ndarray]:
        if not isinstance(given, dict) and not isinstance(given, Mapping):
            example = f"{{{next(iter(self.forms))!r}: ...}}"
            message = f"expected a dict by group, such as {example}, not {given!r:.60}."
            raise SpecError(message, argument)
        found = {}
        for name, values in given.items():
            if name not in self.forms:
                raise SpecError(unknown("group", name, self.forms), argument)
            try:
                found[name], is_many = self._rows(self.forms[name], values, masks)
            except ValueError as error:
                raise SpecError(str(error), entry(argument, name)) from None
            if is_many:
                self.note(entry(argument, name), len(found[name]))
        return found

    def note(self, argument: str, count: int) -> None:
        """This argument has so many rows."""
        if self.is_many and count != self.count:
            message = f"there are {count} rows here, and {self.count} in {self._counted_by}."
            raise SpecError(message, argument)
        self.count, self.is_many, self._counted_by = count, True, argument

    def filled(self, array: np.ndarray) -> np.ndarray:
        """With as many rows as the call."""
        if len(array) == self.count:
            return array
        return np.broadcast_to(array, (self.count, *array.shape[1:]))

    def by_root(self, argument: str, given: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Subsets are put in their places. NaN stands where nothing was given."""
        found: dict[str, np.ndarray] = {}
        for name, rows in given.items():
            form = self.forms[name]
            if form.root not in found and not form.place:
                found[name] = self.filled(rows)
                continue
            if form.root not in found:
                whole = found[form.root] = blank((self.count, *self.forms[form.root].shape))
                if self.count == 1 and len(form.shape) == 1:  # one axis is indexed far faster
                    whole[0][form.place[1]] = rows[0]
                else:
                    whole[form.place] = rows
                continue
            whole = found[form.root] = found[form.root].astype(float)  # and so a copy
            earlier = whole[form.place]
            if np.count_nonzero(np.abs(earlier - rows) > 0):
                message = f"another group gives other values to the same units of {form.root!r}."
                raise SpecError(message, entry(argument, name))
            whole[form.place] = np.fmax(earlier, rows)
        return found

    def _rows(self, form: Form, given: Any, masks: bool) -> tuple[np.ndarray, bool]:
        if type(given) is not np.ndarray or given.dtype.kind != "f":
            if isinstance(given, list | tuple) and any(map(np.ma.isMaskedArray, given)):
                given = np.ma.stack(given)
            if isinstance(given, np.ma.MaskedArray) and np.ma.is_masked(given):
                return self._masked_rows(form, given, masks)
            given = as_numbers(given)
        found = form.rows(given)
        check_finite(given, form.largest)
        return found

    def _masked_rows(self, form: Form, given: Any, masks: bool) -> tuple[np.ndarray, bool]:
        if not masks:
            raise ValueError("only what 'relax' holds can be masked.")
        array = as_numbers(given.filled(0))
        found = form.rows(np.where(given.mask, np.nan, array))
        check_finite(array, form.largest)
        self.masked.append(form.name)
        return found
