"""The lines of a kernel as they are written, and the memory that they use.

LLVM's time grows far faster than the length of one function. So a long kernel is **outlined**: each
loop nest becomes a function of its own, whose arguments are the arrays and counters that it uses.
Nests that differ only in those are then one function. A force is compiled once, however many stages
and phases evaluate it, and however many layers have its shape.

Many nests that differ only in an offset, as the entries of a Hessian do, are one function too. The
offset is then an argument.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from clengine.backend import tuning
from clengine.backend.compiled.layout import ALIGNMENT, REPORT_BYTES, Layout
from clengine.backend.compiled.techniques import Technique

INDENT = "    "
NAME = re.compile(r"\b(?:[a-z]+\d+|rank\b|team\b)")
# A whole number that begins a sum, or ends a sum of indices. A width or a power is neither.
OFFSET = re.compile(r"(?<=\()\d+(?:\.0)?(?= \+ )|(?<= \+ )\d+(?=[,)])")


@dataclass(frozen=True)
class Line:
    depth: int
    text: str
    only_for: str | None = None
    """The memory that must be read somewhere for the line to be needed."""


@dataclass
class OutlinedNest:
    """Lines that go into a function of their own."""

    depth: int
    lines: list[Line] = field(default_factory=list)
    own_names: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class NestFunction:
    """Of a function, apart from its name."""

    parameters: tuple[str, ...]
    body: str


@dataclass(frozen=True)
class Region:
    """Some bytes of the `scratch` or the `common` memory."""

    area: str
    start: int
    size: int


class Code:
    def __init__(self, layout: Layout, techniques: set[Technique]) -> None:
        self.layout, self.techniques = layout, techniques
        self.is_outlined = Technique.OUTLINED in techniques
        self.arrays: dict[str, str] = {}
        """What each pointer points to. A guarded kernel reports its place here, from 1."""
        self.unset: list[Region] = []
        """The memory that the kernel must write before it reads it."""
        self.lines: list[Line | OutlinedNest] = []
        self.written = 0
        """How many lines there have been."""
        self.declarations: dict[str, str] = {}
        self.loaded: set[str] = set()
        # The start of the common memory is the team's barrier.
        self.bytes = {"stack": 0, "scratch": 0, "common": 2 * ALIGNMENT}
        if layout.is_guarded:
            self.bytes["scratch"] = REPORT_BYTES
        self._rooms: dict[str, tuple[tuple[str, int], int]] = {}
        self._vacant: dict[tuple[str, int], list[int]] = {}
        self._kinds = {"rank": "index", "team": "index"}
        """Of each name that may be passed to a function: an index, or what it points to."""
        self._call: OutlinedNest | None = None
        self._depth = 2
        self._serial = itertools.count(1)

    def fresh(self, stem: str) -> str:
        name = f"{stem}{next(self._serial)}"
        if self._call:
            self._call.own_names.add(name)
        else:
            self._kinds[name] = "index"
        return name

    def fresh_pointer(self, stem: str, element: str, array: str) -> str:
        name = f"{stem}{next(self._serial)}"
        self._kinds[name] = "reals" if element == "real" else "indices"
        self.arrays[name] = array
        return name

    def pointer(self, name: str, address: str, element: str, entries: int | str) -> str:
        """The value of a pointer that `fresh_pointer` has named."""
        plain = f"pointer({address}, {element})"
        if not self.layout.is_guarded:
            return plain
        return f"guarded({plain}, {entries}, {list(self.arrays).index(name) + 1}, scratch)"

    def line(self, text: str, only_for: str | None = None) -> None:
        self.written += 1
        if self._call:
            self._call.lines.append(Line(self._depth, text, only_for))
        else:
            self.lines.append(Line(self._depth, text, only_for))

    def ends_with(self, text: str) -> bool:
        return self.lines[-1] == Line(self._depth, text)

    @contextmanager
    def indented(self, head: str) -> Iterator[None]:
        self.line(head)
        self._depth += 1
        lines = self._call.lines if self._call else self.lines
        first = len(lines)
        yield
        if not any(isinstance(line, Line) and not line.only_for for line in lines[first:]):
            self.line("pass")
        self._depth -= 1

    @contextmanager
    def function(self) -> Iterator[None]:
        """What is written inside may use no value from outside but pointers and indices."""
        depth, self._depth = self._depth, 1
        self._call = OutlinedNest(depth)
        yield
        self.lines.append(self._call)
        self._call, self._depth = None, depth

    def memory(
        self,
        array: str,
        entries: int,
        element: str = "real",
        common: bool = False,
        lasts: bool = True,
        needs_zeros: bool = False,
    ) -> str:
        """A pointer to room for so many entries. `common` room is seen by all threads of a team.

        Room that `lasts` from one pass of a loop to the next is never shared with another array.
        Only room that `needs_zeros` may be read before it is written.
        """
        name = self.fresh_pointer("local", element, array)
        size = entries * (self.layout.dtype.itemsize if element == "real" else 4)
        small = (
            size <= tuning.LARGEST_ON_STACK * self.layout.members
            and self.bytes["stack"] < tuning.STACK_BYTES
        )
        area = "scratch"
        if common:
            area = "common"
        elif small and not self.is_outlined and not self.layout.is_guarded:
            area = "stack"  # where it may stay in registers
        # One spare line keeps arrays of a round size from meeting in the same cache sets.
        room = area, (size // ALIGNMENT + 2) * ALIGNMENT
        if not lasts and self._vacant.get(room):
            start = self._vacant[room].pop()
        else:
            start = self.bytes[area]
            self.bytes[area] += room[1]
        if area == "stack":
            self.declarations[name] = f"stack({entries}, {element})"
        else:
            self.declarations[name] = self.pointer(name, f"{area} + {start}", element, entries)
            self._rooms[name] = room, start
            if not needs_zeros:
                self.unset.append(Region(area, start, size))
        return name

    def room_for_address(self) -> int:
        """Where in the scratch memory the caller is to leave one."""
        self.bytes["scratch"] += ALIGNMENT
        return self.bytes["scratch"] - ALIGNMENT

    def release(self, name: str) -> None:
        """Let a later array have this memory, while it is still in the cache."""
        if name in self._rooms:
            room, start = self._rooms.pop(name)
            self._vacant.setdefault(room, []).append(start)

    def text(self, head: str, loop: str) -> str:
        """The outlined functions, and then the kernel, with all lines inside its `loop`."""
        calls = {
            id(line): self._definition(line)
            for line in self.lines
            if isinstance(line, OutlinedNest)
        }
        general = _with_offsets_passed(dict.fromkeys(each for each, _ in calls.values()))
        functions: dict[NestFunction, str] = {}
        body = []
        for line in self.lines:
            if isinstance(line, OutlinedNest):
                definition, arguments = calls[id(line)]
                definition, offsets = general.get(definition, (definition, []))
                if definition.body:
                    name = functions.setdefault(definition, f"nest_{len(functions)}")
                    body.append(f"{INDENT * line.depth}{name}({', '.join(arguments + offsets)})")
            elif self._is_needed(line):
                body.append(INDENT * line.depth + line.text)
        used = set(NAME.findall("\n".join(body)))
        declared = [
            f"{INDENT}{n} = {memory}" for n, memory in self.declarations.items() if n in used
        ]
        defined = [
            f"def {name}({', '.join(definition.parameters)}):\n{definition.body}\n"
            for definition, name in functions.items()
        ]
        return "\n".join([*defined, head, *declared, INDENT + loop, *body, ""])

    def _is_needed(self, line: Line) -> bool:
        return line.only_for is None or line.only_for in self.loaded

    def _definition(self, call: OutlinedNest) -> tuple[NestFunction, list[str]]:
        """With its names numbered as they appear, and what to pass to it."""
        parameters: dict[str, str] = {}
        variables: dict[str, str] = {}

        def renamed(match: re.Match[str]) -> str:
            name = match[0]
            if name in call.own_names:
                return variables.setdefault(name, f"{name.rstrip('0123456789')}{len(variables)}")
            if name in self._kinds:
                return parameters.setdefault(name, f"{self._kinds[name]}{len(parameters)}")
            return name

        lines = (INDENT * line.depth + line.text for line in call.lines if self._is_needed(line))
        body = NAME.sub(renamed, "\n".join(lines))
        arguments = [self.declarations.get(name, name) for name in parameters]
        return NestFunction(tuple(parameters.values()), body), arguments


def _with_offsets_passed(
    definitions: Iterable[NestFunction],
) -> dict[NestFunction, tuple[NestFunction, list[str]]]:
    """For each of many that differ only in offsets: one function for all, and its own offsets."""
    families: dict[tuple[str, ...], list[NestFunction]] = {}
    for definition in definitions:
        families.setdefault(tuple(OFFSET.split(definition.body)), []).append(definition)
    found = {}
    for (body, *pieces), variants in families.items():
        if len(variants) <= tuning.MOST_VARIANTS:
            continue
        # For each offset in the body, its value in each variant. Equal columns share a parameter.
        columns = zip(*(OFFSET.findall(variant.body) for variant in variants), strict=True)
        passed: dict[tuple[str, ...], str] = {}
        for column, piece in zip(columns, pieces, strict=True):
            offset = column[0]
            if len(set(column)) > 1:
                name = f"index{len(variants[0].parameters) + len(passed)}"
                name = passed.setdefault(tuple(each.removesuffix(".0") for each in column), name)
                offset = f"fill({name}, 1, real)" if offset.endswith(".0") else name
            body += offset + piece
        general = NestFunction((*variants[0].parameters, *passed.values()), body)
        for k, variant in enumerate(variants):
            found[variant] = general, [column[k] for column in passed]
    return found
