"""Reading the files that a spec names."""

import csv
import hashlib
import io
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from clengine.errors import SpecError, nearest
from clengine.plugin.tables import Labels, Table, numeric_table

T = TypeVar("T")
SUFFIXES = (".npy", ".csv", ".tsv", ".txt")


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
        if path.suffix.lower() not in SUFFIXES:
            raise SpecError(f"{path.name} is not a .npy or .csv file.")
        content = self.read(path)
        with _reading(path):
            if path.suffix.lower() == ".npy":
                return numbers(np.lib.format.read_array(io.BytesIO(content), allow_pickle=False))
            return numeric_table(content.decode("utf-8-sig"))

    def columns(self, path: Path, names: list[str], as_labels: bool = False) -> np.ndarray | Labels:
        """Named columns of a `.csv` file as numbers, or one of them as class names."""
        with _reading(path):
            table = Table(self.read(path).decode("utf-8-sig"), names, str(path))
            return table.labels() if as_labels else table.numbers()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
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
