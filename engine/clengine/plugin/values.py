"""Values (numbers, arrays, files, random draws) and the parameters that start from them."""

from abc import abstractmethod
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from clengine.errors import SpecError, nearest, unknown
from clengine.plugin.files import SUFFIXES, Files, numbers
from clengine.plugin.options import Formula, Options, SpecPath, invalid, untyped, written_as

OMITTED = "omitted array"


class Distribution(Options):
    scale: Literal["fan_in", "fan_sum"] | None = Field(
        default=None,
        description="For pairs: divide by the square root of the first group's size, or of both.",
    )

    @abstractmethod
    def quantile(self, share: np.ndarray) -> np.ndarray: ...


class Normal(Distribution):
    """Drawn from the seed, with a normal distribution."""

    type: Literal["normal"] = "normal"
    mean: float = Field(default=0.0, description="The centre.")
    std: float = Field(default=1.0, ge=0, description="The standard deviation.")

    def quantile(self, share: np.ndarray) -> np.ndarray:
        from scipy.special import ndtri

        return self.mean + self.std * ndtri(share)


class Uniform(Distribution):
    """Drawn from the seed, with an even distribution."""

    type: Literal["uniform"] = "uniform"
    low: float = Field(default=0.0, description="The least value.")
    high: float = Field(default=1.0, description="The greatest value.")

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not 0 <= self.high - self.low < np.inf:
            raise ValueError(f"low ({self.low}) must not be above high ({self.high}).")
        return self

    def quantile(self, share: np.ndarray) -> np.ndarray:
        return self.low + (self.high - self.low) * share


class File(Options):
    """Numbers in a file."""

    file: SpecPath = Field(description="A `.npy` file, or a table: `.csv`, `.tsv` or `.txt`.")


def as_value(given: Any) -> float | np.ndarray | File | Distribution:
    if isinstance(given, File | Distribution):
        return given
    if isinstance(given, dict):
        if "file" in given:
            return File.model_validate(given)
        if "type" not in given:
            expected = "expected {type: normal, ...}, {type: uniform, ...} or {file: path}."
            raise untyped(given, ["type", "file"], expected)
        kinds: dict[str, type[Distribution]] = {"normal": Normal, "uniform": Uniform}
        if not isinstance(given["type"], str) or given["type"] not in kinds:
            raise invalid((("type",), unknown("distribution", given["type"], kinds)))
        return kinds[given["type"]].model_validate(given)
    if isinstance(given, str) and given.startswith(OMITTED):
        raise ValueError("this array was too large to store in the spec. Give it as a .npy file.")
    if isinstance(given, str) and given.lower().endswith(SUFFIXES):
        raise ValueError(f"to read a file, write {{file: {given}}}.")
    if isinstance(given, bool) or not isinstance(given, int | float | list | np.ndarray):
        raise ValueError(f"expected a number, a list, a file or a distribution, not {given!r:.60}.")
    array = numbers(given)
    return array if array.ndim else float(array)


Value = Annotated[
    float | np.ndarray | File | Distribution, PlainValidator(as_value), written_as("value")
]


def fixed_array(value: float | np.ndarray | File, shape: tuple[int, ...], files: Files) -> Any:
    """A value that involves no draw: a number for every entry, or an array of just this shape."""
    if isinstance(value, float):
        return value
    array = files.array(value.file) if isinstance(value, File) else value
    # A table cannot tell a vector from a matrix with one row or column.
    if array.squeeze().shape != tuple(size for size in shape if size != 1):
        hint = " Transpose it?" if array.shape == shape[::-1] else ""
        raise SpecError(f"expected shape {shape}, not {array.shape}.{hint}")
    return array.reshape(shape)


def _ordered_bounds(bounds: list[Any]) -> list[Any]:
    low, high = bounds
    if isinstance(low, float) and isinstance(high, float) and low > high:
        raise ValueError(f"the lower bound {low} is above the upper bound {high}.")
    return bounds


def _open_where_infinite(given: Any) -> Any:
    if not isinstance(given, list) or len(given) != 2:
        raise ValueError(f"expected [low, high], each a value or null, not {given!r:.60}.")
    sides = zip(given, (-np.inf, np.inf), strict=True)
    return [None if isinstance(side, float) and side == end else side for side, end in sides]


Bounds = Annotated[
    list[Value | None],
    Field(min_length=2, max_length=2),
    BeforeValidator(_open_where_infinite),
    AfterValidator(_ordered_bounds),
]


class Parameter(Options):
    """A number per unit, pair or edge of a term. A bare value stands for its `init`.

    What a spec leaves out keeps the term's own default, so `w: 0.2` still learns. The defaults
    here are those of a name under `parameters`.
    """

    init: Value = Field(default=0.0, description="The value at the start.")
    learn: bool = Field(default=False, description="Whether the rule changes it.")
    rate: float | None = Field(
        default=None, ge=0, description="Stands in for the optimizer's rate."
    )
    bounds: Bounds | None = Field(
        default=None,
        description="`[low, high]`, each a value or null. Applied at the start and after updates.",
    )
    shared: bool = Field(default=False, description="One number for the whole term.")
    schedule: Formula | None = Field(
        default=None,
        description="In `step` and `epoch`. It multiplies the rate if learned, and else the value.",
    )
    quantum: float | None = Field(
        default=None,
        ge=0,
        description="The network feels the nearest multiple of this. What is stored stays exact.",
    )
    update_quantum: float | None = Field(
        default=None,
        ge=0,
        description="Each update is rounded at random, without bias, to a multiple of this.",
    )
    mismatch: float | None = Field(
        default=None,
        ge=0,
        description="The spread of a fixed factor around 1 on each entry, unknown to the rule.",
    )

    @model_validator(mode="before")
    @classmethod
    def _from_bare_value(cls, given: Any) -> Any:
        if isinstance(given, Parameter):
            return given
        if not isinstance(given, dict):
            return {"init": given}
        if "init" in given or not given.keys() & {"type", "file"}:
            return given
        # A slip such as `lern` stays with the parameter, where it gets the right suggestion.
        of_values = Normal.model_fields | Uniform.model_fields | File.model_fields
        keys = [*cls.model_fields, *of_values]
        own = {key: item for key, item in given.items() if nearest(key, keys) in cls.model_fields}
        return own | {"init": {key: item for key, item in given.items() if key not in own}}
