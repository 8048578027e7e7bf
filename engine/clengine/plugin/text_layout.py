"""Finding the separator, the header and the first row of a text table, from its first lines.

Rows are never dropped or shifted on a guess. Where the first lines can be read in two ways, the
error asks for `header: true` or `header: false`.
"""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from clengine.plugin.cells import is_numeral, is_word, why_no_number
from clengine.plugin.tables import Column, is_name, plain_name

DELIMITERS = ";\t,|"
HEADER_WITHIN = 50
COMMENT = re.compile(r"\s*[#%]+(\s|$)")
STARTS_WITH_NUMBER = re.compile(r'[\s",;|]*[-+−]?\.?\d')
QUOTED = re.compile(r'"[^"]*"')
WHOLE = re.compile(r"[-+−]?\d+")
DECIMAL_COMMA = re.compile(r"[-+−]?\d+(,\d+([eE][-+]?\d+)?)?")
ENDS_OF_AN_EDGE = [("from", "to"), ("source", "target"), ("src", "dst"), ("node1", "node2")]
LONG_COUNT = 16
"""A first row that counts this far is suspect above whole numbers too."""


class UnclearHeader(ValueError):
    def __init__(self, doubt: str) -> None:
        super().__init__(
            f"{doubt} Write 'header: true' if this line names the columns, and else "
            "'header: false'."
        )


@dataclass(frozen=True)
class TextLayout:
    delimiter: str
    """A space stands for any number of them."""
    lines_above: int
    """Of the first row."""
    width: int
    """The number of columns, without those of row names."""
    names: list[str]
    header_line: int = 0
    row_names: int = 0
    """How many cells at the start of a row only name it."""


@dataclass(frozen=True)
class Row:
    line: int
    last_line: int
    text: str
    cells: list[str]
    """Without blank ones at the end."""
    written: int
    """The number of cells, with those."""

    @property
    def is_comment(self) -> bool:
        return bool(COMMENT.match(self.text))

    @cached_property
    def has_number(self) -> bool:
        return any(map(is_numeral, self.cells))


def find_layout(
    lines: list[str], columns: Sequence[Column], header: bool | None, delimiter: str | None
) -> TextLayout:
    """The header must have the names among `columns`. `header` is the user's word, if any."""
    names = [str(column) for column in columns if is_name(column)]
    sample = Sample(lines, delimiter or _delimiter(lines))
    if not sample.rows:
        raise ValueError("there is no row of numbers.")
    if names and header is not False:
        others = [Sample(lines, mark) for mark in DELIMITERS if delimiter is None]
        if layout := _by_names(sample, others, names):
            return layout
        if not sample.numeric:  # so that the error lists the names that there are
            header = True
    if header is not False and (name := _name_above_decimal_commas(sample)):
        if header:
            return Sample(lines, ";").with_header(name)
        if list(columns) == [0]:  # no wrong shape would show that the decimals are lost
            raise ValueError(
                f"line {name.line} may name one column with decimal commas, or be a title above "
                "two columns. Write 'header: true' for the former, and else 'header: false'."
            )
    if header is False:
        return sample.without_header(sample.below_titles(sample.rows))
    if sample.numeric:
        return _above_numbers(sample, header)
    return _above_text(sample, header)


def ends_of_an_edge(header: list[str]) -> list[str]:
    """The usual names of the two columns of an edge list, if the header has them."""
    plain = [plain_name(cell) for cell in header]
    return next((list(ends) for ends in ENDS_OF_AN_EDGE if set(ends) <= set(plain)), [])


def _delimiter(lines: list[str]) -> str:
    """The mark that most rows have. A comma loses a tie with those that go with decimal commas."""
    rows = [line for line in lines if line.strip() and not COMMENT.match(line)]
    # Titles have punctuation of their own, so only what looks like the body counts.
    body = [row for row in rows if STARTS_WITH_NUMBER.match(row)]
    if not rows or (rows[-1] not in body and 2 * len(body) < len(rows)):
        body = rows[len(rows) // 2 :]
    unquoted = [QUOTED.sub("", row) for row in body]
    counts = {mark: sum(mark in row for row in unquoted) for mark in DELIMITERS}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else " "


def split(lines: list[str], start: int, delimiter: str) -> Row:
    """The row that begins at `lines[start]`."""
    text = lines[start].lstrip() if delimiter == " " else lines[start]
    reader = csv.reader(
        [text, *lines[start + 1 :]], delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        cells, count = next(reader), reader.line_num
    except csv.Error:  # a title may have a stray quote
        cells, count = text.split(delimiter), 1
    cells = [cell.strip() for cell in cells]
    filled = trimmed(cells)
    written = len(filled) if delimiter == " " else len(cells)
    return Row(start + 1, start + count, text, filled, written)


def trimmed(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


class Sample:
    """The first lines of a table, split at one delimiter."""

    def __init__(self, lines: list[str], delimiter: str) -> None:
        self.delimiter = delimiter
        self.comments: list[Row] = []
        self.rows: list[Row] = []
        start = 0
        while start < len(lines):
            row = split(lines, start, delimiter)
            if row.cells:
                (self.comments if row.is_comment else self.rows).append(row)
            start = row.last_line

    @cached_property
    def body(self) -> list[Row]:
        """Rows that are typical of the table: those of its usual width, with numbers if it has."""
        last, numbered = self.rows[-1], [row for row in self.rows if row.has_number]
        if last.has_number:  # a title above the header may have numbers too
            numbered = list(itertools.takewhile(lambda row: row.has_number, self.rows[::-1]))[::-1]
        if last.has_number or 2 * len(numbered) > len(self.rows):
            width = _usual_width(numbered)
        else:
            width = _usual_width(self.rows[len(self.rows) // 2 :])
        rows = [row for row in self.rows if len(row.cells) == width]
        numbered = [row for row in rows if row.has_number]
        # A few numbers among names are names too.
        if numbered and (2 * len(numbered) >= len(rows) or all(map(is_numeral, last.cells))):
            return numbered
        return rows

    @property
    def width(self) -> int:
        return len(self.body[0].cells)

    @cached_property
    def numeric(self) -> list[int]:
        """The columns with numbers, and no more words than numbers."""
        columns = zip(*(row.cells for row in self.body[:20]), strict=True)
        return [
            k
            for k, cells in enumerate(columns)
            if sum(map(is_numeral, cells)) >= max(sum(map(is_word, cells)), 1)
        ]

    def numeric_cells(self, row: Row) -> list[str]:
        return [row.cells[k] for k in self.numeric if k < len(row.cells)]

    def above(self, row: Row) -> list[Row]:
        return [other for other in self.rows if other.line < row.line]

    def below(self, row: Row) -> list[Row]:
        return [other for other in self.rows if other.line > row.line]

    def below_titles(self, rows: list[Row]) -> Row:
        """The first row that is not a title, which is narrower and begins with a word."""
        return next(
            (row for row in rows if len(row.cells) >= self.width or not is_word(row.cells[0])),
            rows[-1],
        )

    def spans(self, header: Row) -> bool:
        """Whether it has a name for each column of the rows below it."""
        rows = self.below(header)
        if not rows:
            return False
        longest = max(len(row.cells) for row in rows)
        return len(header.cells) in (_usual_width(rows), longest, rows[0].written)

    def lacks_first_name(self, header: Row) -> bool:
        """Whether each row below has a name of its own that the header leaves out, as in R."""
        rows = self.below(header)
        if header.is_comment or not rows or len({row.cells[0] for row in rows}) < len(rows):
            return False
        return all(len(row.cells) == len(header.cells) + 1 for row in rows)

    def has_quoted_row_names(self, header: Row) -> bool:
        """R quotes them. A program that quotes every cell does not separate by spaces."""
        row = self.below(header)[0]
        quotes_all = len(QUOTED.findall(row.text)) == len(row.cells) and self.delimiter != " "
        return row.text.startswith('"') and not quotes_all

    def comment_as_header(self, first: Row) -> Row | None:
        """The last comment right above `first` that has a name for each column."""
        start = max((row.line for row in self.above(first)), default=0)
        for comment in reversed(self.comments):
            header = _uncommented(comment, self.width)
            if start < comment.line < first.line and self.spans(header):
                return header
        return None

    def with_header(self, header: Row, lacks_first_name: bool = False) -> TextLayout:
        # pandas and R's write.csv leave the cell above the row names blank.
        blanks = next(k for k, cell in enumerate(header.cells) if cell)
        names = header.cells[blanks:]
        row_names = 1 if lacks_first_name else blanks
        rows = self.below(header)
        lines_above = rows[0].line - 1 if rows else header.last_line
        return TextLayout(self.delimiter, lines_above, len(names), names, header.line, row_names)

    def without_header(self, first: Row) -> TextLayout:
        width = len(first.cells)
        if width < self.width <= first.written:  # it ends in a blank cell that others fill
            width = self.width
        return TextLayout(self.delimiter, first.line - 1, width, [])


def _usual_width(rows: list[Row]) -> int:
    """Of equally usual ones the lowest row's, as titles come first."""
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def _uncommented(row: Row, width: int) -> Row:
    """A `#` that is a cell by itself is dropped, unless it is needed as the name of a column."""
    if row.cells[0].strip("#%") or len(row.cells) == 1:
        return row
    if len(row.cells) == width and " " not in row.text[:2]:
        return row
    return replace(row, cells=row.cells[1:], written=row.written - 1)


def _by_names(likely: Sample, others: list[Sample], names: Sequence[str]) -> TextLayout | None:
    """With the line as header that has most of the names. None if no line has any."""
    candidates: list[tuple[Sample, Row]] = []
    for sample in (*others, likely):
        candidates += [(sample, row) for row in sample.rows if row.line <= HEADER_WITHIN]
    # np.savetxt writes a header as it is given, whatever separates the numbers.
    for comment, mark in itertools.product(likely.comments, DELIMITERS + " "):
        row = replace(split([comment.text], 0, mark), line=comment.line, last_line=comment.line)
        row = _uncommented(row, likely.width)
        if likely.spans(row) and not any(each.has_number for each in likely.above(row)):
            candidates.append((likely, row))
    wanted = {plain_name(name) for name in names}
    best, best_rank = None, None
    for sample, row in candidates:
        found = wanted & {plain_name(row.cells[0].lstrip("#% ")), *map(plain_name, row.cells)}
        if not found or _is_within_the_rows(sample, row):
            continue
        has_row_names = _confirms_row_names(sample, row)
        fits = has_row_names or (len(row.cells) > 1 and sample.spans(row))
        if sample.delimiter == " " and not (fits or row.is_comment):
            continue  # the words of a title, or of one name
        below = sample.below(row)
        is_last = bool(below) and below[0].has_number
        rank = (len(found), not row.is_comment, fits, is_last, len(row.cells), -row.line)
        if best_rank is None or rank > best_rank:
            best, best_rank = sample.with_header(row, has_row_names), rank
    return best


def _is_within_the_rows(sample: Sample, row: Row) -> bool:
    """A row with numbers below one as wide is data, even if a cell of it has a wanted name."""
    above, below = sample.above(row), sample.below(row)
    pairs = zip(row.cells, below[0].cells if below else [], strict=False)
    if any(is_word(cell) and is_numeral(under) for cell, under in pairs):
        return False
    if len(row.cells) == 1:  # any title is as wide
        above = [other for other in above if not any(map(is_word, other.cells))]
    return row.has_number and any(len(other.cells) >= len(row.cells) for other in above)


def _confirms_row_names(sample: Sample, header: Row) -> bool:
    if not sample.lacks_first_name(header):
        return False
    # Between commas, one cell too many in each row may also come from decimal commas.
    first = sample.below(header)[0]
    return sample.delimiter != "," or first.text.startswith('"') or is_word(first.cells[0])


def _name_above_decimal_commas(sample: Sample) -> Row | None:
    """A single column has no separator, so its `0,5` looks like two whole numbers."""
    name, *rows = sample.rows
    if sample.delimiter != "," or name.written != 1 or not is_word(name.cells[0]):
        return None
    if not rows or _counts_from_one([row.cells[0] for row in rows]):  # as the row names of R do
        return None
    return name if all(DECIMAL_COMMA.fullmatch(row.text.strip()) for row in rows) else None


def _above_numbers(sample: Sample, header: bool | None) -> TextLayout:
    """The header is the last line of text above the numbers."""
    text: Row | None = None
    for row in sample.rows:
        cells = sample.numeric_cells(row)
        if any(map(is_word, cells)):
            if _recurs(sample, row, row.cells) or (text and _is_faulty_row(sample, text, row)):
                break
            if not any(map(is_numeral, cells)):
                text = row
        elif len(row.cells) > sample.width and any(map(is_word, row.cells)):
            continue  # a title that begins with a number
        elif any(cells) or (text and sample.spans(text)):
            break
        else:
            text = row
    rows = sample.below(text) if text else sample.rows
    if text and (layout := _as_header(sample, text, header)):
        return layout
    first = sample.below_titles(rows or sample.rows)
    if _has_unnamed_index(sample, first):
        return sample.with_header(first)
    words = [k for k in sample.numeric if k < len(first.cells) and is_word(first.cells[k])]
    comment = sample.comment_as_header(first)
    if comment and not (header and words):
        return sample.with_header(comment)
    if header:
        return sample.with_header(first, sample.lacks_first_name(first))
    if words and not _recurs(sample, first, [first.cells[k] for k in words]):
        reason = why_no_number(first.cells[words[0]])
        raise UnclearHeader(f"line {first.line}, column {words[0] + 1}: {reason}")
    if _may_number_the_columns(sample, first):
        raise UnclearHeader(f"line {first.line} counts from 0, as a header of pandas does.")
    return sample.without_header(first)


def _is_faulty_row(sample: Sample, header: Row, row: Row) -> bool:
    """Whether text just below a possible header is a first row with a slip, not more header."""
    below = sample.below(row)
    is_last_text = not below or below[0].has_number
    if not (is_last_text and sample.spans(header) and len(row.cells) == sample.width):
        return False
    if ends_of_an_edge(row.cells):
        return False
    has_text_columns = len(sample.numeric) < sample.width
    return has_text_columns or any(map(STARTS_WITH_NUMBER.match, row.cells))


def _above_text(sample: Sample, header: bool | None) -> TextLayout:
    """In a table of names alone, a header is told from a row by what the other rows hold."""
    first = sample.below_titles(sample.rows)
    above = sample.above(first)
    if above and (layout := _as_header(sample, above[-1], header)):
        return layout
    if not first.cells[0] or ends_of_an_edge(first.cells):
        return sample.with_header(first)
    if comment := sample.comment_as_header(first):
        return sample.with_header(comment)
    if header:
        return sample.with_header(first)
    # A class may well fill two rows, and then they are equal.
    is_repeated = sample.width == 1 and any(row.cells == first.cells for row in sample.below(first))
    if is_repeated or not sample.below(first) or _recurs(sample, first, first.cells):
        return sample.without_header(first)
    raise UnclearHeader(f"line {first.line} is text, like the lines below it.")


def _as_header(sample: Sample, text: Row, header: bool | None) -> TextLayout | None:
    """None if this line of text is only a title."""
    if sample.spans(text):
        return sample.with_header(text)
    if not sample.lacks_first_name(text):
        return None
    if header or sample.has_quoted_row_names(text):
        return sample.with_header(text, lacks_first_name=True)
    starts = [row.cells[0] for row in sample.below(text)]
    if _counts_from_one(starts) or all(map(is_word, starts)):
        raise UnclearHeader(f"line {text.line} may be a title, or a header above named rows.")
    return None


def _recurs(sample: Sample, row: Row, cells: list[str]) -> bool:
    """Whether one of these cells stands in another row too, as a class or a node does."""
    if len(row.cells) != sample.width:
        return False
    words = set(filter(is_word, cells))
    others = [other for other in sample.below(row) if len(other.cells) == sample.width]
    return any(words.intersection(other.cells) for other in others if other.cells != row.cells)


def _counts_from_zero(cells: list[str]) -> bool:
    return bool(cells) and cells == [str(k) for k in range(len(cells))]


def _counts_from_one(cells: list[str]) -> bool:
    return len(cells) > 1 and _counts_from_zero(["0", *cells])


def _has_unnamed_index(sample: Sample, first: Row) -> bool:
    """The `,0,1,2` that pandas writes above the row names and columns of a plain array."""
    starts = [row.cells[0] for row in sample.below(first)]
    is_index = bool(starts) and len(set(starts)) == len(starts)
    return is_index and not first.cells[0] and _counts_from_zero(first.cells[1:])


def _may_number_the_columns(sample: Sample, first: Row) -> bool:
    numerals = [cell for cell in first.cells if is_numeral(cell)]
    below = [cell for row in sample.below(first) for cell in row.cells]
    if not below or not _counts_from_zero(numerals):
        return False
    if len(numerals) >= LONG_COUNT:
        return True
    if len(numerals) == 1:  # a column may well begin with 0, but pandas writes 1 as 1.0
        return any(map(is_numeral, below)) and not any(map(WHOLE.fullmatch, below))
    if len(numerals) == len(first.cells) and len(sample.numeric) < sample.width:
        return True  # a number stands above a column of text
    return any(is_numeral(cell) and not WHOLE.fullmatch(cell) for cell in below)
