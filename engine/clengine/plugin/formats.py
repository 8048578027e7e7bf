"""Opening a file of each format as a table. A library reads each one."""

import codecs
import csv
import gzip
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import numpy as np

from clengine.errors import unknown
from clengine.plugin.sparse import SparseMatrix, sparse_as_data
from clengine.plugin.tables import (
    ArrayTable,
    Column,
    Labels,
    NamedArrays,
    Table,
    columns_called,
    is_name,
    plain_name,
)
from clengine.plugin.text_layout import HEADER_WITHIN, ends_of_an_edge
from clengine.plugin.text_tables import TextTable

SUFFIXES = (".npy", ".npz", ".csv", ".tsv", ".txt", ".mtx", ".parquet", ".xlsx", ".gz")
NOT_READ = (
    ".xls",
    ".ods",
    ".mat",
    ".h5",
    ".hdf5",
    ".nc",
    ".pkl",
    ".pt",
    ".feather",
    ".zip",
    ".json",
)


@dataclass(frozen=True)
class Stored:
    """The bytes of a file. Those of a large one stay on the disk."""

    path: Path
    content: bytes | None

    @property
    def is_compressed(self) -> bool:
        return self.path.suffix.lower() == ".gz"

    @property
    def suffix(self) -> str:
        """That of `x.csv.gz` is `.csv`."""
        return (self.path.with_suffix("") if self.is_compressed else self.path).suffix.lower()

    def open(self) -> Any:
        source = self.path if self.content is None else io.BytesIO(self.content)
        if self.is_compressed:
            return gzip.open(source)
        return source.open("rb") if isinstance(source, Path) else source


class MatrixTable(Table):
    """A sparse matrix. It is written out in full only if its columns are asked for."""

    def __init__(self, matrix: SparseMatrix, file: str) -> None:
        self.matrix, self.file = matrix, file
        self.names, self.width = [], matrix.shape[-1]

    def numbers(self, columns: Sequence[Column] | None, null: float | None = None) -> np.ndarray:
        return ArrayTable(self.matrix.dense(), self.file).numbers(columns, null)

    def labels(self, column: Column) -> Labels:
        return ArrayTable(self.matrix.dense(), self.file).labels(column)


def open_table(
    stored: Stored,
    columns: Sequence[Column] | None,
    header: bool | None,
    encoding: str | None,
    sheet: str | None,
) -> Table:
    file, suffix = str(stored.path), stored.suffix
    if sheet is not None and suffix != ".xlsx":
        raise ValueError("only an .xlsx file has a 'sheet'.")
    if suffix in NOT_READ:
        raise ValueError(f"a {suffix} file cannot be read. Save it as {', '.join(SUFFIXES[:3])}.")
    match suffix:
        case ".npy":
            return _of_array(_npy(stored), file)
        case ".npz":
            return _npz(stored, columns)
        case ".mtx":
            return _matrix_market(stored)
        case ".parquet":
            return _parquet(stored)
        case ".xlsx":
            text = _sheet_as_text(stored, sheet, columns)
            return TextTable(lambda: io.StringIO(text), file, columns, header, delimiter=";")
    return TextTable(_text_opener(stored, encoding), file, columns, header)


def _text_opener(stored: Stored, encoding: str | None) -> Callable[[], IO[str]]:
    is_utf8 = encoding is None or codecs.lookup(encoding).name == "utf-8"
    return lambda: io.TextIOWrapper(stored.open(), "utf-8-sig" if is_utf8 else encoding)


@contextmanager
def _as_format(name: str) -> Iterator[None]:
    """Libraries have many kinds of error for a damaged file."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"it cannot be read as {name}: {str(error).rstrip('.')}.") from None


def _require(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise ValueError(f"this format needs {module}. Install clengine with its extra [{extra}].")


def _of_array(array: np.ndarray, file: str) -> Table:
    if names := list(array.dtype.names or ()):
        return NamedArrays(names, [array[name] for name in names], file)
    return ArrayTable(array, file)


def _npy(stored: Stored) -> np.ndarray:
    with _as_format("a NumPy array"):
        if stored.content is None and not stored.is_compressed:
            return np.asarray(np.lib.format.open_memmap(stored.path, mode="r"))
        with stored.open() as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)


def _npz(stored: Stored, columns: Sequence[Column] | None) -> Table:
    """Names choose among its arrays. Without any, it must have just one."""
    file, wanted = str(stored.path), [str(column) for column in columns or () if is_name(column)]
    with _as_format("a NumPy archive"), stored.open() as stream:
        archive = np.lib.npyio.NpzFile(stream, allow_pickle=False)
        names = list(archive.files)
        if {"format", "shape", "data"} <= set(names):
            from scipy.sparse import load_npz

            stream.seek(0)
            matrix = SparseMatrix.model_validate(sparse_as_data(load_npz(stream)))
            return MatrixTable(matrix, file)
        if not wanted and len(names) == 1:
            return _of_array(archive[names[0]], file)
        # The others are left unread, as they may be large, or be pickles.
        chosen = {k for name in wanted for k in columns_called(name, names)}
        arrays = [archive[name] if k in chosen else np.empty(0) for k, name in enumerate(names)]
    if not wanted or len(wanted) < len(columns or ()):
        raise ValueError(f"choose among its arrays by name in 'columns': {', '.join(names)}.")
    return NamedArrays(names, arrays, file)


def _matrix_market(stored: Stored) -> Table:
    import scipy.io
    import scipy.sparse

    with stored.open() as stream:
        content = stream.read().removeprefix(codecs.BOM_UTF8)
    # SciPy reads 0,5 as 0, and drops the rest.
    if b"," in content and (comma := re.search(rb"^[^%\n]*,", content, re.M)):
        line = content.count(b"\n", 0, comma.end()) + 1
        raise ValueError(f"line {line} has a comma. This format has spaces and decimal points.")
    with _as_format("a Matrix Market file"):
        *_, symmetry = scipy.io.mminfo(io.BytesIO(content))
        entries = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(content)))
    if entries.dtype.kind == "c" or np.isnan(entries.data).any():
        raise ValueError("its entries must be real numbers, none of them NaN.")
    matrix = SparseMatrix.model_validate(sparse_as_data(entries, symmetry == "symmetric"))
    return MatrixTable(matrix, str(stored.path))


def _parquet(stored: Stored) -> Table:
    _require("pyarrow", "parquet")
    import pandas as pd

    with _as_format("a Parquet file"), stored.open() as stream:
        frame = pd.read_parquet(stream)
    arrays = []
    for _, column in frame.items():
        is_plain = column.dtype.kind in "biuf" and not column.hasnans
        arrays.append(column.to_numpy() if is_plain else column.to_numpy(object, na_value=None))
    return NamedArrays([str(name) for name in frame.columns], arrays, str(stored.path))


def _sheet_as_text(stored: Stored, sheet: str | None, columns: Sequence[Column] | None) -> str:
    """With a line for each row, so that it is read, and its faults are placed, as text is."""
    _require("openpyxl", "xlsx")
    import openpyxl

    with _as_format("an Excel workbook"), stored.open() as stream:
        book = openpyxl.load_workbook(io.BytesIO(stream.read()), read_only=True, data_only=True)
        pages = {page.title: page for page in book.worksheets}
    if sheet is not None and sheet not in pages:
        raise ValueError(unknown("sheet", sheet, pages))
    sheets = []
    with _as_format("an Excel workbook"):
        for title, page in pages.items():
            if title == sheet or (sheet is None and page.sheet_state == "visible"):
                page.reset_dimensions()  # some programs state a wrong size
                sheets.append([[*map(_cell_text, row)] for row in page.iter_rows(values_only=True)])
    wanted = {plain_name(column) for column in columns or () if is_name(column)}

    def suitability(rows: list[list[str]]) -> tuple[int, bool, bool]:
        cells = {plain_name(cell) for row in rows[:HEADER_WITHIN] for cell in row if cell}
        return len(wanted & cells), bool(ends_of_an_edge(list(cells))), bool(cells)

    rows = max(sheets, key=suitability, default=[])
    # A table need not begin in column A.
    starts = [next(k for k, cell in enumerate(row) if cell) for row in rows if any(row)]
    margin, width = min(starts, default=0), max(map(len, rows), default=0)
    text = io.StringIO()
    writer = csv.writer(text, delimiter=";", lineterminator="\n")
    writer.writerows([*row, *[""] * (width - len(row))][margin:] for row in rows)
    return text.getvalue()


def _cell_text(value: Any) -> str:
    return "" if value is None else " ".join(str(value).split())
