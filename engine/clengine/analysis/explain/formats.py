"""A document as plain text, as LaTeX and as Markdown."""

import itertools
import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from rich.cells import cell_len

from clengine.analysis.explain.document import Block, Equation, Heading, Line, Name, Table, say
from clengine.analysis.explain.printer import LATEX, TEXT

WIDTH = 100
FORMULA_WIDTH = 64
"""In characters of plain text. A longer sum goes on in the next row."""


class Format(ABC):
    printer = LATEX

    def __call__(self, title: Name, blocks: Sequence[Block]) -> str:
        parts = [self.heading(self.line((title,)), 1)]
        for is_equation, run in itertools.groupby(blocks, lambda b: isinstance(b, Equation)):
            if is_equation:
                parts.append(self.equations([row for each in run for row in self._rows(each)]))
            else:
                parts += map(self._block, run)
        return "\n\n".join(parts)

    def _block(self, block: Any) -> str:
        if isinstance(block, Heading):
            return self.heading(block.text, 2)
        if isinstance(block, Table):
            cells = (block.header, *block.rows)
            header, *rows = ([self.line(say("{}", cell)) for cell in row] for row in cells)
            return self.table(header, rows)
        return self.paragraph(self.line(block))

    def _rows(self, equation: Any) -> Iterator[tuple[str, str, Any]]:
        """The left side, the relation with a part of the right side, and the note."""
        left = self.printer(equation.left)
        relation = "="
        if equation.assigns:
            relation = r"\leftarrow" if self.printer.is_latex else "←"
        for k, (formula, note) in enumerate(equation.rows):
            lines, width = [[relation] if k == 0 else []], 0
            shown = (printer.summands(formula, k == 0) for printer in (self.printer, TEXT))
            for summand, text in zip(*shown, strict=True):
                if width and width + len(text) > FORMULA_WIDTH:
                    lines, width = [*lines, []], 0
                lines[-1].append(summand)
                width += len(text) + 1
            for line in lines:
                yield left, " ".join(line), note
                left, note = "", None

    def line(self, parts: Line) -> str:
        def shown(part: Any) -> str:
            if isinstance(part, Name):
                return self.name("".join(c if c.isprintable() else " " for c in part.text))
            return part if isinstance(part, str) else self.inline(self.printer(part))

        return "".join(map(shown, parts))

    def inline(self, formula: str) -> str:
        return f"${formula}$"

    def paragraph(self, text: str) -> str:
        return text

    @abstractmethod
    def name(self, text: str) -> str: ...

    @abstractmethod
    def heading(self, text: str, level: int) -> str: ...

    @abstractmethod
    def equations(self, rows: list[tuple[str, str, Any]]) -> str: ...

    @abstractmethod
    def table(self, header: list[str], rows: list[list[str]]) -> str: ...


class PlainText(Format):
    printer = TEXT

    def name(self, text: str) -> str:
        return text

    def inline(self, formula: str) -> str:
        return formula

    def heading(self, text: str, level: int) -> str:
        return f"{text}\n{'=-'[level - 1] * cell_len(text)}"

    def paragraph(self, text: str) -> str:
        return textwrap.fill(text, WIDTH, break_on_hyphens=False, break_long_words=False)

    def equations(self, rows: list[tuple[str, str, Any]]) -> str:
        width = max(len(left) for left, _, _ in rows)
        return self._columns(
            [
                [
                    f"{left:>{width}} {'' if left else '  '}{right}",
                    self.line(("" if note is None else note,)),
                ]
                for left, right, note in rows
            ],
            gap=4,
        )

    def table(self, header: list[str], rows: list[list[str]]) -> str:
        return self._columns([header, *rows], gap=2)

    @staticmethod
    def _columns(rows: list[list[str]], gap: int) -> str:
        widths = [max(map(cell_len, column)) + gap for column in zip(*rows, strict=True)][:-1]
        indent, lines = 2 + sum(widths), []
        for *cells, last in rows:
            start = "".join(c + " " * (w - cell_len(c)) for c, w in zip(cells, widths, strict=True))
            rest = textwrap.wrap(last, max(WIDTH - indent, 40), break_long_words=False)
            lines.append(f"  {start}" + ("\n" + " " * indent).join(rest))
        return "\n".join(line.rstrip() for line in lines)


def _aligned(rows: list[tuple[str, str, str]]) -> str:
    return " \\\\\n".join(
        (f"{left} &{right}" if left else rf"&\quad {right}") + (f" && {note}" if note else "")
        for left, right, note in rows
    )


class Latex(Format):
    """The body of a document."""

    def name(self, text: str) -> str:
        # By its code a character is neither a command nor half of a ligature.
        escaped = re.sub(r"[\\{}$&%#^~_<>|`'\"-]|,(?=,)", lambda m: rf"\char{ord(m[0])}{{}}", text)
        return rf"\texttt{{{escaped}}}"

    def heading(self, text: str, level: int) -> str:
        return rf"\{'sub' * (level - 1)}section*{{{text}}}"

    def equations(self, rows: list[tuple[str, str, Any]]) -> str:
        def noted(note: Any) -> str:
            if note is None:
                return ""
            return self.line((note,)) if isinstance(note, Name) else LATEX(note)

        body = _aligned([(left, right, noted(note)) for left, right, note in rows])
        return f"\\begin{{align*}}\n{body}\n\\end{{align*}}"

    def table(self, header: list[str], rows: list[list[str]]) -> str:
        first, *lines = (" & ".join(row) + r" \\" for row in (header, *rows))
        columns = "l" * (len(header) - 1) + r">{\raggedright\arraybackslash}X"
        begin = rf"\begin{{xltabular}}{{\linewidth}}{{@{{}}{columns}@{{}}}}"
        return "\n".join([begin, rf"{first} \hline", *lines, r"\end{xltabular}"])

    @staticmethod
    def document(body: str) -> str:
        # pdflatex stops at a character that it does not know, so it shows the code instead.
        unknown = [
            rf"  \ifcsname u8:\detokenize{{{c}}}\endcsname\else"
            rf"\DeclareUnicodeCharacter{{{ord(c):04X}}}{{[U+{ord(c):04X}]}}\fi"
            for c in sorted(set(body))
            if not c.isascii()
        ]
        return "\n".join(
            [
                r"\documentclass{article}",
                r"\usepackage[margin=2cm]{geometry}",
                r"\usepackage{amsmath,iftex,lmodern,parskip,xltabular}",
                r"\iftutex",
                r"  \usepackage{fontspec} % for names in other scripts, add \setmonofont{...}",
                r"\else",
                r"  \usepackage[T1]{fontenc}",
                *unknown,
                r"\fi",
                r"\allowdisplaybreaks",
                r"\renewcommand{\arraystretch}{1.25}",
                r"\sloppy",
                r"\begin{document}",
                body.replace("\n\n\\begin{align*}", "\n\\begin{align*}"),
                r"\end{document}",
            ]
        )


class Markdown(Format):
    def name(self, text: str) -> str:
        # A notebook looks for dollar signs before and after it reads backslashes, but not in code.
        if re.fullmatch(r"[\w.]+", text):
            return f"`{text}`"
        return "<code>" + "".join(c if c.isalnum() else f"&#{ord(c)};" for c in text) + "</code>"

    def heading(self, text: str, level: int) -> str:
        return f"{'#' * (level + 1)} {text}"

    def equations(self, rows: list[tuple[str, str, Any]]) -> str:
        footnotes: list[str] = []

        def noted(note: Any) -> str:
            if not isinstance(note, Name):
                return LATEX(note) if note is not None else ""
            if re.fullmatch(r"\w+", note.text, re.ASCII):
                return r"\mathtt{" + note.text.replace("_", r"\_") + "}"
            # MathJax and KaTeX share no way to escape text.
            footnotes.append(f"({len(footnotes) + 1}) {self.line((note,))}")
            return f"({len(footnotes)})"

        body = _aligned([(left, right, noted(note)) for left, right, note in rows])
        formulas = f"$$\n\\begin{{aligned}}\n{body}\n\\end{{aligned}}\n$$"
        return "\n\n".join(filter(None, [formulas, ", ".join(footnotes)]))

    def table(self, header: list[str], rows: list[list[str]]) -> str:
        return "\n".join(f"| {' | '.join(row)} |" for row in (header, [":--"] * len(header), *rows))
