"""Reading the files that a spec names."""

import csv
import hashlib
import io
import re
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from clengine.errors import SpecError, nearest

T = TypeVar("T")
SUFFIXES = (".npy", ".csv", ".tsv", ".txt")
MISSING = re.compile(r"[-+]?(nan|inf(inity)?)|n/?a|null|none|#.*[!?]|#n/a|[-?]", re.I)
GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
"""A number such as 1,234, whose mark may set off decimals or thousands."""


class Files:
    """Reads the files of one run, and keeps their hashes for the result."""

    def __init__(self) -> None:
        self.hashes: dict[str, str] = {}
        self._kept: dict[Hashable, Any] = {}

    def read(self, path: Path) -> bytes:
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            close = nearest(path.name, (other.name for other in path.parent.glob("*")))
            hint = f"Did you mean {close!r}?" if close else ""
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
        if suffix not in SUFFIXES:
            raise SpecError(f"{path.name} is not a .npy or .csv file.")
        content = self.read(path)
        try:
            if suffix == ".npy":
                return numbers(np.lib.format.read_array(io.BytesIO(content), allow_pickle=False))
            return _table(content.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise SpecError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
        except (ValueError, EOFError, csv.Error, MemoryError) as error:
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
    numeric = "".join(line for line in lines if re.match(r'[\s",;|]*[-+−]?\.?\d', line))
    delimiter = next((mark for mark in ";\t,|" if mark in numeric), " ")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows: list[list[float]] = []
    written: dict[str, int] = {}
    for cells in reader:
        while cells and not cells[-1].strip():
            cells.pop()
        values = [_number(cell) for cell in cells]
        is_text = all(value is None for value in values)
        is_gap = all(MISSING.fullmatch(cell.strip()) for cell in cells)
        if not cells or (not rows and is_text and not is_gap):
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
        written.update((cell.strip(), reader.line_num) for cell in cells)
    if not rows:
        raise ValueError("there is no row of numbers.")
    _check_decimal_marks(written)
    return np.array(rows)


def _check_decimal_marks(lines: dict[str, int]) -> None:
    """A comma counts as a decimal mark only if some number in the file can be read no other way."""
    has_decimal_commas = any("," in cell and not GROUPED.fullmatch(cell) for cell in lines)
    doubtful = "." if has_decimal_commas else ","
    for cell, line in lines.items():
        if doubtful in cell and GROUPED.fullmatch(cell):
            raise ValueError(
                f"line {line}: the {doubtful!r} in {cell!r} may set off decimals or thousands. "
                "Write every number with a decimal point and no thousands separator."
            )


def _number(cell: str) -> float | None:
    if "_" in cell:  # float would read the label 1_2 as 12
        return None
    try:
        value = float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None
    return value if np.isfinite(value) else None
