"""Reading the files that a spec names."""

import hashlib
import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from clengine.errors import SpecError, nearest
from clengine.plugin.formats import Stored, open_table
from clengine.plugin.numeric import numbers
from clengine.plugin.tables import Column, Labels, Table, is_name

__all__ = ["Files", "numbers"]

T = TypeVar("T")
LARGE_FILE = 2**24
"""From so many bytes, a file is read piece by piece, or is mapped."""


class Files:
    """Reads the files of one run, and keeps their hashes for the result.

    `array` and `columns` also take `header`, `encoding` and `sheet`, as `File` describes them.
    """

    def __init__(self) -> None:
        self.hashes: dict[str, str] = {}
        self._kept: dict[Hashable, Any] = {}
        self._stored: dict[Path, Stored] = {}
        self._tables: dict[Hashable, Table] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A worker needs what was read, but not the files again."""
        return vars(self) | {"_stored": {}, "_tables": {}}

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

    def array(self, path: Path, **how: Any) -> np.ndarray:
        """All the numbers in a file, which must be finite. A table always has two dimensions."""
        return self.numbers(path, None, **how)

    def columns(
        self, path: Path, names: Sequence[Column], as_labels: bool = False, **how: Any
    ) -> np.ndarray | Labels:
        """Columns by name, position or range, as numbers, or one of them as class names."""
        return self.labels(path, names, **how) if as_labels else self.numbers(path, names, **how)

    def numbers(
        self, path: Path, columns: Sequence[Column] | None, null: float | None = None, **how: Any
    ) -> np.ndarray:
        def read() -> np.ndarray:
            with self.table(path, columns, **how) as table:
                return table.numbers(columns, null)

        return self.once(("numbers", path, repr((columns, null, how))), read)

    def expanded(self, path: Path, columns: Sequence[Column], **how: Any) -> list[Column]:
        """The columns, with each range written out as its positions."""
        with self.table(path, columns, **how) as table:
            return table.expanded(columns)

    def labels(self, path: Path, columns: Sequence[Column] | None, **how: Any) -> Labels:
        with self.table(path, columns, **how) as table:
            chosen = table.expanded(columns)
            if len(chosen) > 1 and columns is None:  # they may stand in one row
                return Labels.of(table.numbers(None), f" of {path}")
            if len(chosen) > 1:
                raise SpecError("class names come from one column.", "columns")
            labels = table.labels(chosen[0])
            return labels if is_name(chosen[0]) else labels.with_plain_numbers()

    @contextmanager
    def table(
        self,
        path: Path,
        columns: Sequence[Column] | None = None,
        header: bool | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
    ) -> Iterator[Table]:
        """The file as a table that has these columns. A fault in reading it names the file."""
        key = (path, repr((columns, header, encoding, sheet)))
        try:
            if key not in self._tables:
                self._tables[key] = open_table(self._store(path), columns, header, encoding, sheet)
            yield self._tables[key]
        except UnicodeError:
            raise SpecError(
                f"{path} is not {encoding or 'UTF-8'} text. Save it as 'CSV UTF-8', or name its "
                "encoding, as in 'encoding: cp1252' or 'encoding: utf-16'."
            ) from None
        except (ValueError, EOFError, OSError, zlib.error, MemoryError) as error:
            raise SpecError(f"in {path}: {error}") from error

    def _store(self, path: Path) -> Stored:
        """Each file is hashed once, however many of its columns are asked for."""
        if path not in self._stored:
            if path.is_file() and path.stat().st_size >= LARGE_FILE:
                self.note(path)
                self._stored[path] = Stored(path, None)
            else:
                self._stored[path] = Stored(path, self.read(path))
        return self._stored[path]
