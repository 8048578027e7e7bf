"""Reading the files that a spec names."""

import csv
import hashlib
import io
import re
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from clengine.errors import SpecError, unknown

T = TypeVar("T")


class Files:
    """Reads the files of one run, and keeps their hashes for the result."""

    def __init__(self) -> None:
        self.hashes: dict[str, str] = {}
        self._kept: dict[Hashable, Any] = {}

    def read(self, path: Path) -> bytes:
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            beside = [other.name for other in path.parent.glob(f"*{path.suffix}")][:50]
            hint = unknown("file", path.name, beside).partition(". ")[2] if beside else ""
            raise SpecError(f"there is no file {path}. {hint}".strip()) from None
        except OSError as error:
            raise SpecError(f"cannot read {path}: {error.strerror}.") from None
        self.hashes[str(path.resolve())] = hashlib.sha256(content).hexdigest()
        return content

    def note(self, path: Path) -> None:
        """Keep the hash of a file that something else reads."""
        with path.open("rb") as file:
            self.hashes[str(path.resolve())] = hashlib.file_digest(file, "sha256").hexdigest()

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """The result of `make()`, shared by all members of a sweep that ask with this key."""
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    def array(self, path: Path) -> np.ndarray:
        """The finite numbers in a `.npy` or `.csv` file. A table always has two dimensions."""
        return self.once(path, lambda: self._array(path))

    def _array(self, path: Path) -> np.ndarray:
        suffix = path.suffix.lower()
        if suffix not in (".npy", ".csv", ".tsv", ".txt"):
            raise SpecError(f"{path.name} is not a .npy or .csv file.")
        content = self.read(path)
        try:
            if suffix == ".npy":
                return numbers(np.lib.format.read_array(io.BytesIO(content), allow_pickle=False))
            return _table(content.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise SpecError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
        except (ValueError, csv.Error, MemoryError) as error:
            raise SpecError(f"in {path}: {error}") from None


def numbers(given: Any) -> np.ndarray:
    """A rectangular array of finite numbers, or a ValueError that says which entry is not."""
    if isinstance(given, list):
        _check_nested(given, ())
    array = np.asarray(given)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"expected real numbers, not {given!r:.60}.")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        raise ValueError(f"{f'entry {index}' if index else 'this'} is not a finite number.")
    return array


def _check_nested(given: Any, index: tuple[int, ...]) -> tuple[int, ...]:
    if not isinstance(given, list):
        if isinstance(given, bool) or not isinstance(given, int | float | np.ndarray):
            raise ValueError(f"entry {list(index)} is {given!r:.40}, not a number.")
        return getattr(given, "shape", ())
    shapes = [_check_nested(item, (*index, k)) for k, item in enumerate(given)]
    for k, shape in enumerate(shapes):
        if shape != shapes[0]:
            raise ValueError(
                f"entry {[*index, k]} has shape {shape}, but entry {[*index, 0]} has {shapes[0]}."
            )
    return (len(given), *(shapes[0] if shapes else ()))


def _table(text: str) -> np.ndarray:
    lines = text.splitlines()
    last = next((line for line in reversed(lines) if re.search(r"\d", line)), "")
    delimiter = next((mark for mark in ";\t,|" if mark in last), " ")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows: list[list[float]] = []
    for cells in reader:
        while cells and not cells[-1].strip():
            cells.pop()
        values = [_number(cell) for cell in cells]
        if not cells or (not rows and all(value is None for value in values)):
            continue  # an empty row, or a title or header above the numbers
        if None in values:
            column = values.index(None)
            raise ValueError(
                f"line {reader.line_num}, column {column + 1}: {cells[column]!r} is not a number."
            )
        if rows and len(cells) != len(rows[0]):
            raise ValueError(
                f"line {reader.line_num} has {len(cells)} columns, and those above {len(rows[0])}."
            )
        rows.append([value for value in values if value is not None])
    if not rows:
        raise ValueError("there is no row of numbers.")
    return np.array(rows)


def _number(cell: str) -> float | None:
    try:
        value = float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None
    return value if np.isfinite(value) else None
