"""The lines of a kernel as they are written, and the memory that they use."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from clengine.backend.compiled.layout import ALIGNMENT, Layout

LARGEST_ON_STACK = 1024
STACK_BYTES = 200_000


class Code:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.lines: list[tuple[str, str | None]] = []
        """Each line, and the memory that must be read somewhere for the line to be needed."""
        self.declarations: dict[str, str] = {}
        self.loaded: set[str] = set()
        # The start of the common memory is where the threads meet.
        self.bytes = {"stack": 0, "scratch": 0, "common": 2 * ALIGNMENT}
        self._rooms: dict[str, tuple[tuple[str, int], int]] = {}
        self._vacant: dict[tuple[str, int], list[int]] = {}
        self._depth = 2
        self._serial = itertools.count(1)

    def fresh(self, stem: str) -> str:
        return f"{stem}{next(self._serial)}"

    def line(self, text: str, only_for: str | None = None) -> None:
        self.lines.append(("    " * self._depth + text, only_for))

    def ends_with(self, text: str) -> bool:
        return self.lines[-1][0] == "    " * self._depth + text

    @contextmanager
    def indented(self, head: str) -> Iterator[None]:
        self.line(head)
        self._depth += 1
        first = len(self.lines)
        yield
        if all(only_for for _, only_for in self.lines[first:]):
            self.line("pass")
        self._depth -= 1

    def memory(
        self, entries: int, element: str = "real", common: bool = False, lasts: bool = True
    ) -> str:
        """A pointer to room for so many entries. `common` room is seen by all threads of a team.

        Room that `lasts` from one pass of a loop to the next is never shared with another array.
        """
        name = self.fresh("local")
        size = entries * (self.layout.dtype.itemsize if element == "real" else 4)
        small = size <= LARGEST_ON_STACK * self.layout.members and self.bytes["stack"] < STACK_BYTES
        area = "common" if common else "stack" if small else "scratch"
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
            self.declarations[name] = f"pointer({area} + {start}, {element})"
            self._rooms[name] = room, start
        return name

    def release(self, name: str) -> None:
        """Let a later array have this memory, while it is still in the cache."""
        if name in self._rooms:
            room, start = self._rooms.pop(name)
            self._vacant.setdefault(room, []).append(start)

    def text(self, head: str, loop: str) -> str:
        dead = {only_for for _, only_for in self.lines if only_for} - self.loaded
        declared = [
            f"    {n} = {memory}" for n, memory in self.declarations.items() if n not in dead
        ]
        body = [line for line, only_for in self.lines if only_for not in dead]
        return "\n".join([head, *declared, f"    {loop}", *body, ""])
