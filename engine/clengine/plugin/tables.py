"""Tables of any format: choosing their columns, and taking these as numbers or as labels."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clengine.errors import SpecError, unknown
from clengine.plugin.cells import NotANumber, number
from clengine.plugin.numeric import numbers

Column = str | int
"""A name, a position from 0, or a range of positions such as `0:8`."""
RANGE = re.compile(r"(\d{0,9}):(\d{0,9})(?::([1-9]\d{0,8}))?")
MISSING_LABEL = re.compile(
    r"|NA|na|N/A|n/a|N\.A\.|n\.a\.|<NA>|#NA|#N/A|#[A-Z/0]+[!?]|-?(NaN|nan|NAN)|NaT"
    r"|NULL|Null|null|None|missing|\\N|\?|\.|--|[–—]"
)
"""What programs and people write for "no value". `Na` and `none` are ordinary names."""


@dataclass(frozen=True)
class Labels:
    """One class name for each pattern. They become one-hot rows."""

    names: np.ndarray
    places: np.ndarray
    """Where each stands, for messages."""
    around: tuple[str, str] = ("", "")
    """The words before and after a place, which can then be a bare number."""

    @classmethod
    def of(cls, values: np.ndarray, what: str = "") -> "Labels":
        if values.squeeze().ndim > 1:
            raise SpecError(f"expected one label for each row, not shape {values.shape}.")
        names = [_label(value) for value in values.ravel().tolist()]
        return cls(np.array(names), np.arange(len(names)), ("row ", what))

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: np.ndarray) -> "Labels":
        return replace(self, names=self.names[rows], places=self.places[rows])

    def place(self, row: int) -> str:
        return f"{self.around[0]}{self.places[row]}{self.around[1]}"

    def missing(self) -> np.ndarray:
        """For each row, whether its label only says that there is none."""
        distinct = set(self.names.tolist())
        markers = [name for name in distinct if MISSING_LABEL.fullmatch(name)]
        if "+" not in distinct:  # beside a plus, a dash is a minus
            markers.append("-")
        return np.isin(self.names, markers)

    def with_plain_numbers(self) -> "Labels":
        """If all are whole numbers, `1.0` and `1.0e+00` become `1`."""
        values = {name: number(name) for name in set(self.names.tolist())}
        if not all(value is not None and value.is_integer() for value in values.values()):
            return self
        plain = {name: name if name.isdecimal() else _label(values[name]) for name in values}
        return replace(self, names=np.array([plain[name] for name in self.names.tolist()]))


def _label(value: Any) -> str:
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:g}"
    return "" if value is None else " ".join(str(value).split())


def plain_name(text: object) -> str:
    """Names of columns and classes match whatever their case and stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).split()).casefold()


def is_name(column: Column) -> bool:
    return isinstance(column, str) and not RANGE.fullmatch(column)


def columns_called(name: str, header: Sequence[str]) -> list[int]:
    """Their positions. The first may stand behind the mark of a comment."""
    plain, wanted = [plain_name(cell) for cell in header], plain_name(name)
    if plain and wanted not in plain:
        plain[0] = plain[0].lstrip("#% ")
    return [k for k, each in enumerate(plain) if each == wanted]


class Table(ABC):
    """Faults are raised as `ValueError`, to which the caller adds the name of the file."""

    names: list[str]
    """Of its columns. It is empty if there is no header."""
    width: int
    header_place = ""

    @abstractmethod
    def numbers(self, columns: Sequence[Column] | None, null: float | None = None) -> np.ndarray:
        """These columns, or all. `null` is the infinity that an entry of a bound may be."""

    @abstractmethod
    def labels(self, column: Column) -> Labels: ...

    def expanded(self, columns: Sequence[Column] | None) -> list[Column]:
        """The same columns, with each range written out as its positions."""
        if columns is None:
            return list(range(self.width))
        found: list[Column] = []
        for column in columns:
            span = RANGE.fullmatch(column) if isinstance(column, str) else None
            if span and not columns_called(str(column), self.names):  # 10:30 may be a name
                found += self._range(span)
            else:
                found.append(column)
        return found

    def _range(self, span: re.Match[str]) -> range:
        start, stop, step = int(span[1] or 0), int(span[2] or self.width), int(span[3] or 1)
        if not start < stop <= self.width:
            raise ValueError(
                f"the range {span[0]} must lie within 0:{self.width}, and hold at least one column."
            )
        return range(start, stop, step)

    def position(self, column: Column) -> int:
        if isinstance(column, int):
            if not 0 <= column < self.width:
                raise ValueError(
                    f"there is no column {column}, as positions go from 0 to {self.width - 1}. "
                    "A name that is a number needs quotes."
                )
            return column
        if not self.names:
            raise ValueError(
                f"there is no header, so no column is called {column!r}. Give its position."
            )
        found = columns_called(column, self.names)
        if len(found) > 1:
            raise ValueError(f"{self.header_place}there are two columns called {column!r}.")
        if not found:
            raise ValueError(self.header_place + unknown("column", column, self.names))
        return found[0]


class ArrayTable(Table):
    """An array. Its columns are the entries along its second axis."""

    def __init__(self, array: np.ndarray, file: str) -> None:
        self.array, self.file = array, file
        self.names = []
        self.width = array.shape[1] if array.ndim > 1 else 1

    def numbers(self, columns: Sequence[Column] | None, null: float | None = None) -> np.ndarray:
        if self.array.dtype.kind in "SU":
            raise NotANumber("it holds text, not numbers.")
        return numbers(self.array if columns is None else self._chosen(columns), null)

    def labels(self, column: Column) -> Labels:
        return Labels.of(self._chosen([column]), f" of {self.file}")

    def _chosen(self, columns: Sequence[Column]) -> np.ndarray:
        positions = [self.position(column) for column in self.expanded(columns)]
        array = self.array if self.array.ndim > 1 else self.array.reshape(-1, 1)
        first, count = positions[0], len(positions)
        if positions == list(range(first, first + count)):
            return array[:, first : first + count]  # a view, so a mapped file stays on the disk
        return array[:, positions]


class NamedArrays(Table):
    """The columns of a data frame, or the arrays of an archive. A gap is None or NaN."""

    def __init__(self, names: list[str], arrays: Sequence[np.ndarray], file: str) -> None:
        self.names, self.arrays, self.file = names, arrays, file
        self.width = len(names)

    def numbers(self, columns: Sequence[Column] | None, null: float | None = None) -> np.ndarray:
        parts = [self._numbers(self.position(each), null) for each in self.expanded(columns)]
        if len(parts) == 1 and parts[0].ndim != 1:
            return parts[0]
        if len({part.shape[:1] for part in parts}) > 1 or any(part.ndim > 2 for part in parts):
            shapes = ", ".join(str(part.shape) for part in parts)
            raise ValueError(f"arrays of the shapes {shapes} cannot stand side by side.")
        return np.column_stack(parts)

    def _numbers(self, position: int, null: float | None) -> np.ndarray:
        array, name = self.arrays[position], self.names[position]
        try:
            return numbers(array if array.dtype.kind in "biuf" else array.tolist(), null)
        except ValueError as error:
            raise NotANumber(f"column {name!r}: {error}") from None

    def labels(self, column: Column) -> Labels:
        position = self.position(column)
        return Labels.of(self.arrays[position], f", column {self.names[position]!r} of {self.file}")
