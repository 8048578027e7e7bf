"""Data sources and models: plugins that supply parts of an experiment."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    Field,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
)

from clengine.errors import SpecError, nearest, within
from clengine.plugin.base import Plugin
from clengine.plugin.files import Files
from clengine.plugin.numeric import numbers
from clengine.plugin.options import Formula, Name, Options, Whole, one_or_list, written_as


@dataclass(frozen=True, eq=False)
class Patterns:
    """Arrays with one row per pattern, by group.

    A source may also give `Labels`, or one number that stands for every row and unit.
    """

    inputs: dict[str, Any] = field(default_factory=dict)
    targets: dict[str, Any] = field(default_factory=dict)
    initial: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        every = (rows for part in vars(self).values() for rows in part.values())
        return next((len(rows) for rows in every if not isinstance(rows, float)), 1)

    def mapped(self, change: Callable[[str, str, Any], Any]) -> "Patterns":
        """With `change(part, group, rows)` for each array. It raises the faults of all."""
        parts: dict[str, dict[str, Any]] = {part: {} for part in vars(self)}
        faults = []
        for part, groups in vars(self).items():
            for group, rows in groups.items():
                try:
                    with within(part, group):
                        parts[part][group] = change(part, group, rows)
                except SpecError as error:
                    faults += error.faults
        if faults:
            raise SpecError.of(faults)
        return Patterns(**parts)

    def taken(self, chosen: Any) -> "Patterns":
        return self.mapped(lambda _, __, rows: rows if isinstance(rows, float) else rows[chosen])


@dataclass(frozen=True)
class About:
    """What a source knows of one array, and `predict` needs for new rows."""

    columns: Sequence[str | int] = field(default_factory=list)
    """The names or positions that it was read by."""
    classes: list[str] = field(default_factory=list)
    """If it is one-hot already."""
    limits: list[float] = field(default_factory=list)
    """If it is on a fixed scale, as pixels are: the least and greatest value."""
    reading: dict[str, Any] = field(default_factory=dict)
    """The `header`, `encoding` or `sheet` that its file was read with."""
    image: list[int] = field(default_factory=list)
    """If each row is a flat image: its channels, rows and columns. A group's `shape` must agree."""
    by_channel: bool = False
    """Whether `mean` and `std` in a `transform` are those of each channel of the `image`."""


HELD_OUT = ("validation", "test")
"""The sets that are scored, and never learned from."""


@dataclass(frozen=True, eq=False)
class Data:
    train: Patterns
    test: Patterns | None = None
    about: dict[tuple[str, str], About] = field(default_factory=dict)
    """By part and group."""
    validation: Patterns | None = None

    @property
    def sets(self) -> dict[str, Patterns]:
        """Those that there are, by name."""
        every = {name: getattr(self, name) for name in ("train", *HELD_OUT)}
        return {name: patterns for name, patterns in every.items() if patterns is not None}


class HeldOut(Options):
    """A set that is drawn from the training rows. It is the same for every seed of a sweep."""

    fraction: float = Field(gt=0, lt=1, description="The share of the rows to hold out.")
    seed: Whole = Field(default=0, description="Of the split, apart from the spec's seed.")

    def rows(self, count: int, taken: Sequence[int] | np.ndarray = ()) -> np.ndarray:
        """Those to hold out, in order. None is among the rows that another set has `taken`."""
        held = round(self.fraction * count)
        if not 0 < held < count - len(taken):
            raise SpecError(f"of {count} rows, this leaves one set empty.", "fraction")
        order = np.random.default_rng(self.seed).permutation(count)
        return np.sort(order[~np.isin(order, taken)][:held])


def _or_held_out(given: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    is_fraction = isinstance(given, dict) and any(
        nearest(key, HeldOut.model_fields) for key in given
    )
    return HeldOut.model_validate(given) if is_fraction else handler(given)


class _OrHeldOut(WrapValidator):
    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        return {"anyOf": [handler(schema), written_as("held_out").json_schema]}


OR_HELD_OUT = _OrHeldOut(_or_held_out)
"""Annotates a source's `test` or `validation`, so that it may be `HeldOut` too.

The engine applies that.
"""


class Augment(Options):
    """Changes to each training image, drawn anew in each epoch. Scores see the plain images."""

    shift: Whole = Field(
        default=0, description="Move it by up to so many pixels along each axis, and fill with 0."
    )
    flip: bool = Field(default=False, description="Mirror it left to right, half of the time.")


class Fitted(Options):
    """What is known of one group's rows. `from` a result sets it, as its weights expect it."""

    mean: list[Any] = Field(default=[], description="Of each column.")
    std: list[Any] = Field(default=[], description="Of each column.")
    classes: list[str] = Field(default=[], description="The class of each unit.")

    @field_validator("mean", "std")
    @classmethod
    def _finite(cls, given: list[Any]) -> list[Any]:
        return numbers(given).tolist()


class DataSource(Plugin):
    kind = "data source"
    transform: dict[Name, Annotated[list[Formula], Field(min_length=1), one_or_list(Formula)]] = (
        Field(
            default={},
            description="By group: a formula in `x`, `mean` and `std`, or a list of them to join.",
        )
    )

    fitted: dict[Literal["inputs", "targets", "initial"], dict[Name, Fitted]] = Field(
        default={},
        description="By part and group: what to use in place of the training rows' statistics.",
    )

    validation: HeldOut | None = Field(
        default=None, description="A fraction of the training rows, to score and not learn from."
    )
    augment: Augment | None = Field(
        default=None, description="Random changes to the inputs whose `shape` is that of an image."
    )

    @abstractmethod
    def load(self, files: Files, dtype: np.dtype) -> Data:
        """Read every file through `files`, and raise `SpecError` for bad input."""


class Model(Plugin):
    """A named family of networks."""

    kind = "model"

    @abstractmethod
    def expand(self) -> dict[str, Any]:
        """Part of a spec, as plain data. The user's own keys add to it or override it."""
