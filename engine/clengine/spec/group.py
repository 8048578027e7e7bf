"""The keys of one entry of `groups`."""

import re
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PlainValidator, model_validator

from clengine.plugin.base import selected
from clengine.plugin.dynamics import Activation
from clengine.plugin.numeric import numbers
from clengine.plugin.options import Count, Formula, Options, Whole, composed, invalid, written_as
from clengine.plugin.values import Bounds, Parameter, Value, as_value


def _initial(given: Any) -> Any:
    return "forward" if isinstance(given, str) and given == "forward" else as_value(given)


def _as_range(text: str) -> range:
    return range(*map(int, text.split(":")))


def _units(given: Any) -> Any:
    if (
        isinstance(given, str)
        and re.fullmatch(r"\d{1,9}:\d{1,9}(:[1-9]\d{0,8})?", given)
        and _as_range(given)
    ):
        return str(given)
    cells = given.tolist() if isinstance(given, np.ndarray) else given
    if isinstance(cells, list) and any(isinstance(cell, str) for cell in cells):
        return _names(cells)
    units = numbers(given) if isinstance(given, list | np.ndarray) else np.empty(0)
    if (
        units.ndim != 1
        or not units.size
        or (units % 1).any()
        or not 0 <= units.min() <= units.max() < 2**31
    ):
        raise ValueError(
            "expected a list of indices from 0 up, a list of node names, or a range such as 0:512."
        )
    distinct, counts = np.unique(units, return_counts=True)
    if counts.max() > 1:
        raise ValueError(f"unit {distinct[counts.argmax()]:g} is listed twice.")
    return units.astype(int)


def _names(cells: list[Any]) -> np.ndarray:
    seen = set()
    for k, cell in enumerate(cells):
        if not isinstance(cell, str):
            raise ValueError(
                f"entry [{k}] is {cell!r:.40}, among names. If it is a name too, put it in quotes."
            )
        if composed(cell) in seen:
            raise ValueError(f"the node {cell!r} is listed twice.")
        seen.add(composed(cell))
    return np.array(cells, str)


class Group(Options):
    """A set of units, such as a layer. Each unit has a state `u` and an activity `v`.

    A group needs a `size` or a `shape`. A subset of another group needs `of` and `units` instead.
    """

    size: Count | None = Field(None, description="The number of units.")
    shape: list[Count] | None = Field(
        None,
        description="The layout of the units, such as `[28, 28]` or `[channels, rows, columns]` "
        "for an image.",
    )
    activation: Annotated[Activation, selected("activation")] = Field(
        "identity",
        validate_default=True,
        description="The function that gives the activity from the state: `v = activation(gain * "
        "u)`.",
    )
    values: Annotated[list[float], Field(min_length=2, max_length=2)] | None = Field(
        None,
        description="Makes the units discrete. These are the two values that each can take, such "
        "as `[0, 1]`.",
    )
    gain: Parameter = Field(
        Parameter(init=1.0),
        description="The factor on `u` inside the activation. It must be above 0, and it can "
        "learn only if the group has a leak.",
    )
    initial: Annotated[Any, PlainValidator(_initial), written_as("initial")] = Field(
        default=0.0,
        description="The state `u` at the start of a phase. `forward` starts from the forward "
        "pass, where the predictions from earlier groups are met best.",
    )
    mobility: Formula = Field(
        "1",
        description="The factor between the force on a unit and its speed, as a formula in `u`.",
    )
    mass: Value | None = Field(
        None,
        description="Gives the units inertia, so that `mass u'' = force - u' / mobility`. At 0 "
        "they have none.",
    )
    bounds: Bounds | None = Field(
        None,
        description="The least and greatest `u`, each a number or one for every unit. `null` or "
        "an infinity leaves a side open.",
    )

    components: Annotated[Count, Field(le=16)] = Field(
        default=1,
        description="The length of each unit's state. More than 1 makes it a vector, such as a "
        "position.",
    )
    of: str | None = Field(
        default=None, description="Makes this a subset of the named group, whose state it shares."
    )
    units: Annotated[Any, PlainValidator(_units, list[Whole | str] | str)] = Field(
        default=None,
        description="The units of a subset, as a list of indices from 0, a range "
        "`start:stop:step`, or a list of the names that edges give to the nodes.",
    )

    @property
    def count(self) -> int:
        if self.of:
            return len(_as_range(self.units) if isinstance(self.units, str) else self.units)
        return self.size or int(np.prod(self.shape or [], dtype=object))

    @property
    def has_names(self) -> bool:
        """Whether `units` lists nodes by name."""
        return isinstance(self.units, np.ndarray) and self.units.dtype.kind == "U"

    def indices(self) -> np.ndarray:
        """Of its units, within the group that has their state.

        If it `has_names`, this gives the names, which only the edges can turn into indices.
        """
        if not self.of:
            return np.arange(self.count)
        return np.array(_as_range(self.units) if isinstance(self.units, str) else self.units)

    @model_validator(mode="after")
    def _sized(self) -> Self:
        if (self.of is None) != (self.units is None):
            raise ValueError("a subset needs both 'of' and 'units'.")
        if not (self.size or self.shape or self.of):
            raise ValueError("a group needs a 'size'.")
        if self.size not in (None, self.count):
            raise ValueError(f"'units' lists {self.count} units, not {self.size}.")
        if self.shape and np.prod(self.shape, dtype=object) != self.count:
            raise ValueError(f"the shape {self.shape} does not hold {self.count} units.")
        return self

    @model_validator(mode="after")
    def _discrete(self) -> Self:
        if not self.values:
            return self
        if self.values[0] == self.values[1]:
            raise invalid((("values",), "the two values must differ."))
        gain = self.gain.model_dump(exclude_defaults=True)
        is_given = {
            "activation": self.activation.type != "identity",
            "gain": gain != Parameter(init=1.0).model_dump(exclude_defaults=True),
            "bounds": self.bounds is not None,
            "components": self.components > 1,
        }
        reason = "a unit with 'values' is always one of them, so it has no"
        if faults := [((key,), f"{reason} {key}.") for key in is_given if is_given[key]]:
            raise invalid(*faults)
        return self
