"""Values (numbers, arrays, files, random draws) and the parameters that start from them."""

import math
from abc import abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PlainValidator, ValidationError, field_validator, model_validator

from clengine.errors import SpecError, nearest, unknown
from clengine.plugin.files import Files
from clengine.plugin.formats import SUFFIXES, MatrixTable
from clengine.plugin.numeric import numbers
from clengine.plugin.options import (
    Formula,
    Options,
    Positive,
    SpecPath,
    UpdateFormula,
    invalid,
    one_or_list,
    untyped,
    written_as,
)
from clengine.plugin.sparse import SparseMatrix, is_sparse
from clengine.plugin.tables import Column
from clengine.plugin.text_layout import UnclearHeader

OMITTED = "omitted array"
DISTANCE = "initial_distance"
TIE = ("same_as", "transpose")
"""All the keys of a parameter that is another one."""


class Distribution(Options):
    scale: Literal["fan_in", "fan_sum"] | None = Field(
        default=None,
        description="The values are divided by the square root of how many units feed each unit, "
        "or of that number plus how many it feeds.",
    )

    @abstractmethod
    def quantile(self, share: np.ndarray) -> np.ndarray: ...


class Normal(Distribution):
    """Drawn from the seed, with a normal distribution."""

    type: Literal["normal"] = "normal"
    mean: float = Field(default=0.0, description="The mean of the distribution.")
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


Sides = Annotated[list[Positive], one_or_list(Positive)]
"""Of a box: one for all components, or one for each."""


def by_component(given: list[Any], components: int, key: str) -> list[Any]:
    """From the option `key`, which has one item for all components, or one for each."""
    if len(given) not in (1, components):
        raise SpecError(f"expected one, or one for each of {components} components.", key)
    return given * (components // len(given))


class InitialDistance(Options):
    """Of a parameter on edges: the distance between the `initial` states of each edge's ends."""

    type: Literal["initial_distance"] = "initial_distance"
    period: Sides | None = Field(
        default=None,
        description="The sides of a periodic box. Distances are then to the nearest image.",
    )


class File(Options):
    """Numbers in a file."""

    file: SpecPath = Field(
        description="The path of a text table, or of a `.npy`, `.npz`, `.mtx`, `.parquet` or "
        "`.xlsx` file. Any of them may end in `.gz`."
    )
    columns: list[Column] | None = Field(
        default=None,
        description="The columns to read, as names, positions from 0 or ranges such as `0:8`. "
        "By default, all are read.",
    )
    header: bool | None = Field(
        default=None, description="Whether a line names the columns. By default, this is detected."
    )
    encoding: str | None = Field(
        default=None,
        description="The encoding of a text file, such as `cp1252`. The default is UTF-8.",
    )
    sheet: str | None = Field(
        default=None,
        description="The sheet of a workbook. The default is the first with the named columns.",
    )
    null: ClassVar[float | None] = None
    """The infinity that an entry may be, and that `null` stands for."""

    @field_validator("columns", mode="before", json_schema_input_type=Column | list[Column] | None)
    @classmethod
    def _as_list(cls, given: Any) -> Any:
        if given is None:
            return None
        given = given.tolist() if isinstance(given, np.ndarray) else given
        columns = given if isinstance(given, list) and given else [given]
        for column in columns:
            if not (isinstance(column, str) or (type(column) is int and column >= 0)):
                raise ValueError(
                    "expected a name, a position from 0, or a range such as 0:8 or '1:', not "
                    f"{column!r:.60}."
                )
        return [str(column) if isinstance(column, str) else column for column in columns]

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, given: str | None) -> str | None:
        try:
            "a".encode(given or "utf-8")
        except LookupError:
            usual = ["utf-8", "utf-16", "cp1252", "latin-1", "shift_jis", "gbk"]
            raise ValueError(unknown("encoding", given, usual)) from None
        return given

    @property
    def reading(self) -> dict[str, Any]:
        """Those of `header`, `encoding` and `sheet` that are given, as `Files` takes them."""
        options = {"header": self.header, "encoding": self.encoding, "sheet": self.sheet}
        return {key: value for key, value in options.items() if value is not None}

    def numbers(self, files: Files) -> np.ndarray:
        return files.numbers(self.file, self.columns, self.null, **self.reading)


class LowerBoundFile(File):
    null = -np.inf


class UpperBoundFile(File):
    null = np.inf


Fixed = float | np.ndarray | File | SparseMatrix
"""A value that involves no draw."""


def as_value(given: Any) -> float | np.ndarray | File | Distribution:
    value = _as_entries(given)
    return value.dense() if isinstance(value, SparseMatrix) else value


def _as_entries(given: Any, file: type[File] = File) -> Fixed | Distribution:
    """A value, in which a sparse matrix stays sparse: a term with edges needs little of it."""
    if isinstance(given, File):
        return given if isinstance(given, file) else file.model_construct(**dict(given))
    if isinstance(given, Distribution):
        return given
    if isinstance(given, SparseMatrix) or is_sparse(given):
        matrix = SparseMatrix.model_validate(given)
        numbers(matrix.values, file.null)
        return matrix
    if isinstance(given, dict):
        if "file" in given:
            return file.model_validate(given)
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
    array = numbers(given, file.null)
    return array if array.ndim else float(array)


Value = Annotated[
    float | np.ndarray | File | Distribution, PlainValidator(as_value), written_as("value")
]


def _as_init(given: Any) -> Fixed | Distribution | InitialDistance:
    if isinstance(given, InitialDistance):
        return given
    options = {"type": given} if isinstance(given, str) else given
    name = options.get("type") if isinstance(options, dict) else None
    if isinstance(name, str) and nearest(name, [DISTANCE]):
        if name != DISTANCE:
            raise ValueError(unknown("value", name, [DISTANCE]))
        return InitialDistance.model_validate(options)
    return _as_entries(given)


Init = Annotated[
    Fixed | Distribution | InitialDistance, PlainValidator(_as_init), written_as("init")
]


def contents(
    value: np.ndarray | File | SparseMatrix, sizes: Collection[int], files: Files
) -> np.ndarray | SparseMatrix:
    """What a value holds. `sizes` are the numbers of entries that would fit its place."""
    if not isinstance(value, File):
        return value
    try:
        with files.table(value.file, value.columns, **value.reading) as table:
            if isinstance(table, MatrixTable) and value.columns is None:
                numbers(table.matrix.values, value.null)  # which refuses an infinity
                return table.matrix
    except SpecError as error:
        if not isinstance(error.__cause__, UnclearHeader):
            raise
        # If the size is right only with the doubtful line as a row, it is one.
        with suppress(SpecError):
            array = value.model_copy(update={"header": False}).numbers(files)
            if array.size in sizes:
                return array
        raise
    return value.numbers(files)


def fixed_array(value: Fixed, shape: tuple[int, ...], files: Files) -> Any:
    """A number for every entry, or an array of just this shape."""
    if isinstance(value, float):
        return value
    array = contents(value, [math.prod(shape)], files)
    given = tuple(array.shape)
    if not fits(given, shape):
        hint = " Transpose it?" if given == shape[::-1] else ""
        raise SpecError(f"expected shape {shape}, not {given}.{hint}")
    if isinstance(array, SparseMatrix):
        return array.dense().reshape(shape)
    return array.reshape(shape)


def fits(given: Sequence[int], shape: Sequence[int]) -> bool:
    """A table cannot tell a vector from a matrix with one row or column."""
    return [size for size in given if size != 1] == [size for size in shape if size != 1]


def _lower_and_upper(given: Any) -> list[Any]:
    if isinstance(given, np.ndarray) and given.ndim:
        given = list(given) if given.ndim > 1 else given.tolist()
    if not isinstance(given, list) or len(given) != 2:
        raise ValueError(f"expected [low, high], each a value or null, not {given!r:.60}.")
    low, high = _bound(given, 0, LowerBoundFile), _bound(given, 1, UpperBoundFile)
    if isinstance(low, float) and isinstance(high, float) and low > high:
        raise ValueError(f"the lower bound {low} is above the upper bound {high}.")
    return [low, high]


def _bound(bounds: list[Any], side: int, file: type[File]) -> Fixed | Distribution | None:
    """None if this side is open for every entry."""
    try:
        value = None if bounds[side] is None else _as_entries(bounds[side], file)
    except ValidationError as error:
        raise invalid(*(((side, *e["loc"]), e["msg"]) for e in error.errors())) from None
    except ValueError as error:
        raise invalid(((side,), str(error))) from None
    return None if isinstance(value, float) and value == file.null else value


Bounds = Annotated[list[Any], PlainValidator(_lower_and_upper), written_as("bounds")]


class Parameter(Options):
    """A number per unit, pair or edge of a term. A bare value stands for its `init`.

    What a spec leaves out keeps the term's own default, so `w: 0.2` still learns. The defaults
    here are those of a name under `parameters`.
    """

    init: Init = Field(default=0.0, description="The value at the start.")
    learn: bool = Field(default=False, description="Whether the rule changes it.")
    rate: float | None = Field(
        default=None, ge=0, description="Its own learning rate, in place of the optimizer's."
    )
    bounds: Bounds | None = Field(
        default=None,
        description="It is clipped to `[low, high]` at the start and after each update. Each "
        "bound is a value, and null or an infinity leaves a side or an entry open.",
    )
    shared: bool = Field(default=False, description="Whether the whole term shares one number.")
    schedule: Formula | None = Field(
        default=None,
        description="A formula in `step`, `epoch`, `steps` and `epochs`. It multiplies the rate "
        "of a learned parameter, and the value of a fixed one.",
    )
    update: UpdateFormula | None = Field(
        default=None,
        description="The direction in which each entry moves, in place of minus the gradient. It "
        "may use `free(x)` and the rule's other phases, the term's parameters, `gradient`, `step`, "
        "`epoch` and `random()`.",
    )
    quantum: float | None = Field(
        default=None,
        ge=0,
        description="The network uses the nearest multiple of this, while the stored value stays "
        "exact.",
    )
    update_quantum: float | None = Field(
        default=None,
        ge=0,
        description="Each update is rounded at random, without bias, to a multiple of this.",
    )
    mismatch: float | None = Field(
        default=None,
        ge=0,
        description="Each entry is multiplied by a fixed random factor, which has this spread "
        "around 1. The rule does not know the factors.",
    )
    same_as: str | None = Field(
        default=None,
        description="The name of another parameter, as the result has it. The two are then one "
        "array.",
    )
    transpose: bool | None = Field(
        default=None, description="Whether it is the transpose of the parameter in `same_as`."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_bare_value(cls, given: Any) -> Any:
        if isinstance(given, Parameter):
            return given
        if not isinstance(given, dict):
            return {"init": given}
        is_tied = given.get("same_as") is not None
        if is_tied and (others := sorted(given.keys() - set(TIE), key=str)):
            message = f"this is the same array as {given['same_as']!r:.80}, so set it there."
            raise invalid(*(((key,), message) for key in others))
        if given.get("transpose") and not is_tied:
            raise invalid((("transpose",), "this needs 'same_as'."))
        if "init" in given or not given.keys() & {"type", "file"}:
            return given
        # A slip such as `lern` stays with the parameter, where it gets the right suggestion.
        of_values = Normal.model_fields | Uniform.model_fields | File.model_fields
        keys = [*cls.model_fields, *of_values, *SparseMatrix.model_fields, "period"]
        own = {key: item for key, item in given.items() if nearest(key, keys) in cls.model_fields}
        return own | {"init": {key: item for key, item in given.items() if key not in own}}
