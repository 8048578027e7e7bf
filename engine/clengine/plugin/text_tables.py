"""Text tables as users save them: any usual separator, a title, empty rows, decimal commas.

The text is read in blocks, so only the result is ever held in full. `np.loadtxt` reads a block if
it can. One that it refuses is read cell by cell, which accepts more, and places any fault.
"""

import array
import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import numpy as np

from clengine.plugin.cells import GROUPED, NotANumber, is_open_bound, number, why_no_number
from clengine.plugin.tables import Column, Labels, Table
from clengine.plugin.text_layout import COMMENT, HEADER_WITHIN, find_layout, split, trimmed

BLOCK_SIZE = 2**19
"""In characters."""
SAMPLED_ROWS = 2 * HEADER_WITHIN
EDGE_ATTRIBUTES = re.compile(r"[ \t]\{('.*)?\}$", re.M)
"""What networkx writes after each edge."""
POINT_BEFORE_THOUSANDS = re.compile(r"\.\d{3}(?!\d)")


class DecimalComma(Exception):
    """A cell such as 0,5 shows that commas are decimal marks in this table."""


@dataclass(frozen=True)
class TextBlock:
    first_line: int
    text: str
    """Whole lines."""

    @cached_property
    def lines(self) -> list[str]:
        return self.text.removesuffix("\n").split("\n")


class TextTable(Table):
    def __init__(
        self,
        open_text: Callable[[], IO[str]],
        file: str,
        columns: Sequence[Column] | None = None,
        header: bool | None = None,
        delimiter: str | None = None,
    ) -> None:
        """The names among `columns` help to find the header."""
        self.open_text, self.file = open_text, file
        with open_text() as text:
            lines = _first_lines(text)
        self.has_attributes = any(map(EDGE_ATTRIBUTES.search, lines[-3:]))
        self.is_one_line_of_text = len(lines) == 1 and not re.search(r"(?i)\d|inf|null", lines[0])
        self.layout = find_layout(list(map(self._cleaned, lines)), columns or (), header, delimiter)
        self.names, self.width = self.layout.names, self.layout.width
        self.header_place = f"line {self.layout.header_line}: "

    def numbers(self, columns: Sequence[Column] | None, null: float | None = None) -> np.ndarray:
        chosen = self.expanded(columns)
        if self.is_one_line_of_text:
            raise NotANumber("there is no row of numbers.")
        try:
            values = self._numbers(chosen, null, decimal_mark=".")
        except DecimalComma:
            values = self._numbers(chosen, null, decimal_mark=",")
        if not values:
            raise ValueError("there is no row of numbers.")
        return np.frombuffer(values).reshape(-1, len(chosen))

    def labels(self, column: Column) -> Labels:
        index = self._index(column)
        cells: list[str] = []
        lines = array.array("q")
        for block in self._blocks():
            loaded = self._loaded(block, [index], object)
            if loaded is not None and all(map(_is_plain_text, set(loaded[:, 0]))):
                cells += loaded[:, 0].tolist()
                numbered = enumerate(block.lines, block.first_line)
                lines.extend(line for line, text in numbered if text)
                continue
            for line, (cell,) in self._rows(block, [index]):
                cells.append(cell)
                lines.append(line)
        if not cells:
            raise ValueError("there is no row below the header.")
        tidy = {cell: " ".join(cell.split()) for cell in set(cells)}
        names = np.array([tidy[cell] for cell in cells])
        around = (f"in {self.file}, line ", f", column {self._shown(column)}")
        return Labels(names, np.array(lines), around)

    def _numbers(self, chosen: list[Column], null: float | None, decimal_mark: str) -> array.array:
        indices = [self._index(column) for column in chosen]
        values = array.array("d")  # it grows in place, where joining arrays would copy them
        doubt = ""
        for block in self._blocks():
            loaded = self._loaded_numbers(block, indices, decimal_mark)
            if loaded is not None:
                values.frombytes(loaded.tobytes())
                continue
            for line, cells in self._rows(block, indices):
                for column, cell in zip(chosen, cells, strict=True):
                    values.append(self._value(cell, null, line, column))
                    doubt = doubt or _doubt(cell, line, decimal_mark)
                    if decimal_mark == "." and "," in cell and not GROUPED.fullmatch(cell):
                        raise DecimalComma
        if doubt:
            raise ValueError(doubt)
        return values

    def _value(self, cell: str, null: float | None, line: int, column: Column) -> float:
        if (value := number(cell)) is not None:
            return value
        if null is not None and is_open_bound(cell, null):
            return null
        raise NotANumber(f"line {line}, column {self._shown(column)}: {why_no_number(cell, null)}")

    def _index(self, column: Column) -> int:
        """Among the cells of a line."""
        return self.layout.row_names + self.position(column)

    def _shown(self, column: Column) -> str:
        """In a message, columns count from 1, as lines do."""
        return repr(column) if isinstance(column, str) else str(self._index(column) + 1)

    def _cleaned(self, text: str) -> str:
        return EDGE_ATTRIBUTES.sub("", text) if self.has_attributes else text

    def _blocks(self) -> Iterator[TextBlock]:
        """The lines below the header. No block ends within a quoted cell."""
        with self.open_text() as stream:
            for _ in range(self.layout.lines_above):
                stream.readline()
            line = self.layout.lines_above + 1
            while text := stream.read(BLOCK_SIZE) + stream.readline():
                if _ends_within_quotes(text, self.layout.delimiter):
                    text += _rest_of_row(stream, self.layout.delimiter)
                block = TextBlock(line, self._cleaned(text))
                yield block
                line += len(block.lines)

    def _loaded_numbers(
        self, block: TextBlock, indices: list[int], decimal_mark: str
    ) -> np.ndarray | None:
        if decimal_mark == ",":
            if self.layout.delimiter == "," or POINT_BEFORE_THOUSANDS.search(block.text):
                return None
            block = TextBlock(block.first_line, block.text.replace(",", "."))
        loaded = self._loaded(block, indices, float)
        return loaded if loaded is not None and np.isfinite(loaded).all() else None

    def _loaded(self, block: TextBlock, indices: list[int], kind: type) -> np.ndarray | None:
        """These cells of each line that is not empty, or None unless all lines are regular."""
        delimiter, count = self.layout.delimiter, self.layout.row_names + self.width
        filled = list(filter(None, block.lines))
        if not filled or _ends_within_quotes(filled[-1], delimiter):
            return None
        if "#" in block.text and any(map(_is_comment, filled)):
            return None
        written = split(filled[:1], 0, delimiter).written
        if written < count:
            return None
        # With a field for every cell, loadtxt checks the length of each row. One of size 0 is
        # skipped, and those beyond the table's width are kept to see that they are blank.
        kinds: list[Any] = ["U0"] * count + ["U1"] * (written - count)
        for k in indices:
            kinds[k] = kind
        try:
            rows = np.loadtxt(
                filled,
                dtype=[(str(k), each) for k, each in enumerate(kinds)],
                delimiter=None if delimiter == " " else delimiter,
                comments=None,
                quotechar='"',
                ndmin=1,
            )
        except ValueError:
            return None
        if len(rows) != len(filled) or any(rows[str(k)].any() for k in range(count, written)):
            return None
        return np.column_stack([rows[str(k)] for k in indices])

    def _rows(self, block: TextBlock, indices: list[int]) -> Iterator[tuple[int, list[str]]]:
        """The line and the chosen cells of each row that is not empty."""
        delimiter = self.layout.delimiter
        lines = ["\n" if _is_comment(line) else line + "\n" for line in block.lines]
        # Unless it is strict, the reader takes all that follows an open quote as one cell.
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        line = block.first_line
        try:
            for cells in reader:
                if filled := trimmed(cells):
                    self._check_length(line, len(filled), len(cells))
                    yield line, [cells[k].strip() if k < len(cells) else "" for k in indices]
                line = block.first_line + reader.line_num
        except csv.Error as error:
            raise ValueError(f"line {line}: {error}. Check its quotes.") from None

    def _check_length(self, line: int, filled: int, written: int) -> None:
        count = self.layout.row_names + self.width
        if self.layout.delimiter == " ":  # a gap would shift the cells after it
            is_short = filled < count
        else:  # below a header, blank cells at the end may be left out
            is_short = written < count and not self.names
        if is_short or filled > count:
            others = "the header" if self.names else "those above"
            raise ValueError(f"line {line} has {filled} columns, and {others} {count}.")


def _is_plain_text(cell: str) -> bool:
    """A blank cell may be part of an empty row, and loadtxt leaves quotes that follow a space."""
    return bool(cell.strip()) and '"' not in cell


def _is_comment(line: str) -> bool:
    """Among the rows, only `#` begins one. A `%` may begin a label."""
    return line.lstrip().startswith("#") and bool(COMMENT.match(line))


def _ends_within_quotes(text: str, delimiter: str) -> bool:
    # Counting is quick, and a line with an odd number of quotes is rare.
    if '"' not in text or not any(line.count('"') % 2 for line in text.split("\n")):
        return False
    # A quote opens a cell only at its start. One elsewhere, as in 5", is text.
    quoted = re.compile(rf'(?:^|(?<={re.escape(delimiter)})) *"(?:[^"]|"")*+(")?', re.M)
    return any(cell[1] is None for cell in quoted.finditer(text))


def _rest_of_row(stream: IO[str], delimiter: str) -> str:
    """The lines up to the end of a row, from within one of its quoted cells."""
    lines = []
    while line := stream.readline():
        lines.append(line)
        if not _ends_within_quotes('"' + line, delimiter):
            break
    return "".join(lines)


def _first_lines(text: IO[str]) -> list[str]:
    lines, rows = [], 0
    for line in text:
        lines.append(line)
        if line.strip() and not COMMENT.match(line):
            rows += 1
        if rows == SAMPLED_ROWS:
            break
    return lines


def _doubt(cell: str, line: int, decimal_mark: str) -> str:
    """A comma is a decimal mark only if some number in the table can be read no other way."""
    other = "," if decimal_mark == "." else "."
    if other not in cell or not GROUPED.fullmatch(cell):
        return ""
    return (
        f"line {line}: the {other!r} in {cell!r} may set off decimals or thousands. "
        "Write every number with a decimal point and no thousands separator."
    )
