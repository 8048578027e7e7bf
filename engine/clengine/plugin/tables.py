"""CSV text as users save it: any usual separator, a title, empty rows, decimal commas."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from clengine.errors import SpecError, unknown

MISSING = re.compile(r"[-+]?(nan|inf(inity)?)|n/?a|null|none|#.*[!?]|#n/a|[-?]", re.I)
GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
"""A number such as 1,234, whose mark may set off decimals or thousands."""
THOUSANDS = re.compile(r"[-+−]?\d{1,3}([.,'’\s]\d{3})+([.,]\d+)?")
DELIMITERS = ";\t,|"
HEADER_WITHIN = 50


@dataclass(frozen=True)
class Labels:
    """One class name for each pattern. They become one-hot rows."""

    names: np.ndarray
    places: np.ndarray
    """Where each stands, for messages."""

    @classmethod
    def of(cls, values: np.ndarray, what: str = "") -> "Labels":
        if values.squeeze().ndim > 1:
            raise SpecError(f"expected one label for each row, not shape {values.shape}.")
        names = [
            f"{v:g}" if isinstance(v, float) else str(v).strip() for v in values.ravel().tolist()
        ]
        return cls(np.array(names), np.array([f"row {k}{what}" for k in range(len(names))]))

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: np.ndarray) -> "Labels":
        return Labels(self.names[rows], self.places[rows])


def plain_name(text: object) -> str:
    """Names of columns and classes match whatever their case and stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).split()).casefold()


class Table:
    """Named columns. The header is the first row that has all the names."""

    def __init__(self, text: str, names: Sequence[str], file: str) -> None:
        self.names, self.file = names, file
        wanted = {plain_name(name) for name in names}
        lines = _lines(text)
        candidates = [
            (len(wanted & set(map(plain_name, cells))), len(cells), -line, -k, cells)
            for k, delimiter in enumerate(DELIMITERS)
            for line, each in enumerate(lines[:HEADER_WITHIN], 1)
            for cells in csv.reader([each], delimiter=delimiter, skipinitialspace=True)
        ]
        *_, line, k, header = max(candidates, default=(0, 0, 0, 0, []))
        found = [plain_name(cell) for cell in header]
        for name in names:
            if found.count(plain_name(name)) != 1:
                twice = f"there are two columns called {name!r}."
                problem = twice if plain_name(name) in found else unknown("column", name, header)
                raise SpecError(f"in {file}, line {max(-line, 1)}: {problem}")
        places = [found.index(plain_name(name)) for name in names]
        self.rows: dict[int, list[str]] = {}
        for row, cells in _rows(lines, -line, DELIMITERS[-k]):
            if len(cells) > len(header):
                counts = f"{len(cells)} columns, and the header {len(header)}"
                raise SpecError(f"in {file}: line {row} has {counts}.")
            self.rows[row] = [cells[p].strip() if p < len(cells) else "" for p in places]
        if not self.rows:
            raise SpecError(f"in {file}: there is no row below the header.")
        for row, cells in self.rows.items():
            if "" in cells:
                raise SpecError(f"{self._place(row, cells.index(''))}: the cell is blank.")

    def _place(self, line: int, column: int) -> str:
        return f"in {self.file}, line {line}, column {self.names[column]!r}"

    def numbers(self) -> np.ndarray:
        rows = [[_number(cell) for cell in cells] for cells in self.rows.values()]
        for (line, cells), values in zip(self.rows.items(), rows, strict=True):
            if None in values:
                column = values.index(None)
                raise SpecError(f"{self._place(line, column)}: {_no_number(cells[column])}")
        _check_decimal_marks({cell: line for line, cells in self.rows.items() for cell in cells})
        return np.array(rows)

    def labels(self) -> Labels:
        names = np.array([" ".join(cells[0].split()) for cells in self.rows.values()])
        return Labels(names, np.array([self._place(line, 0) for line in self.rows]))


def numeric_table(text: str) -> np.ndarray:
    lines = _lines(text)
    numeric = "".join(line for line in lines if re.match(r'[\s",;|]*[-+−]?\.?\d', line))
    delimiter = next((mark for mark in DELIMITERS if mark in numeric), " ")
    rows: list[list[float]] = []
    written: dict[str, int] = {}
    for line, cells in _rows(lines, _header_line(lines, delimiter), delimiter):
        values = [_number(cell) for cell in cells]
        if None in values:
            column = values.index(None)
            raise ValueError(f"line {line}, column {column + 1}: {_no_number(cells[column])}")
        if rows and len(cells) != len(rows[0]):
            raise ValueError(
                f"line {line} has {len(cells)} columns, and those above {len(rows[0])}."
            )
        rows.append([value for value in values if value is not None])
        written.update((cell.strip(), line) for cell in cells)
    if not rows:
        raise ValueError("there is no row of numbers.")
    _check_decimal_marks(written)
    return np.array(rows)


def _header_line(lines: list[str], delimiter: str) -> int:
    """The last line of text above the numbers. A title above that line may have numbers in it."""
    header = 0
    for line, each in enumerate(lines, 1):
        cells = next(csv.reader([each], delimiter=delimiter, skipinitialspace=True), [])
        filled = [cell.strip() for cell in cells if cell.strip()]
        words = [cell for cell in filled if _number(cell) is None and not MISSING.fullmatch(cell)]
        if filled and not words:
            break
        if words and all(
            _number(cell) is None and not THOUSANDS.fullmatch(cell) for cell in filled
        ):
            header = line
    return header


def _lines(text: str) -> list[str]:
    return list(io.StringIO(text, newline=None))


def _rows(lines: list[str], above: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The line and cells of each row that is not empty, less empty cells at its end."""
    # Unless it is strict, the reader takes all that follows an open quote as one cell.
    reader = csv.reader(lines[above:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield line, cells
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line}: {error}. Check its quotes.") from None


def _no_number(cell: str) -> str:
    if THOUSANDS.fullmatch(cell.strip()):
        return f"write {cell!r} without its thousands separator."
    return f"{cell!r} is not a number." if cell.strip() else "the cell is blank."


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
