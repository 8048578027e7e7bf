"""The faults of a spec, collected by stages that each go on past a fault.

A part of the spec that is at fault is **left out**: later stages work on the rest. A check runs
only if nothing that it reads was left out, so no reported fault merely follows from another.

    with collecting() as findings:
        with findings.part("groups", "hidden"):      # if this raises, the group is left out
            ...
        if findings.has(("groups", "hidden")):       # so the terms on it are skipped
            ...
    # SpecError, with all faults in the order of their lines
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from clengine.errors import Fault, Place, SpecError, within
from clengine.spec.tree import Section, distinct, located, with_origins

MOST_FAULTY_VARIANTS = 100
"""Once there is a fault, no more variants of a sweep are checked. Most would only repeat it."""
# What can be left out without being a key of the spec. A key has no dot.
ALL_VARIANTS: Place = (".variants",)
ROLES: Place = (".roles",)
"""Which groups have inputs, targets or initial states, and whether there is a test set."""
ROWS: Place = (".rows",)
"""The numbers in the data, and how many rows they have."""
SUITED: Place = (".suited",)
"""That the network, the method and the rule suit each other."""


class Findings:
    def __init__(self) -> None:
        self.faults: list[Fault] = []
        self._left_out: set[Place] = set()
        self._around_left_out: set[Place] = set()
        """Each place that is left out or holds one that is."""

    def leave_out(self, *place: str | int) -> None:
        self._left_out.add(place)
        self._around_left_out.update(_with_parents(place))

    def has(self, *places: Place) -> bool:
        """Whether all of these are as the user wrote them, with nothing in them left out."""
        return all(
            place not in self._around_left_out and not self.is_left_out(place) for place in places
        )

    def is_left_out(self, place: Place) -> bool:
        """Whether all of it is."""
        return not self._left_out.isdisjoint(_with_parents(place))

    def add(self, faults: Iterable[Fault]) -> None:
        """What is said of a part that was left out is about its stand-in, and is dropped."""
        self.faults += [fault for fault in faults if not self.is_left_out(fault.place)]

    @contextmanager
    def noting(self, *place: str | int) -> Iterator[None]:
        """Go on after a `SpecError`, whose places are within `place`."""
        try:
            with within(*place):
                yield
        except SpecError as error:
            self.add(error.faults)

    @contextmanager
    def part(self, *place: str | int) -> Iterator[None]:
        """As `noting`, and a fault leaves `place` out."""
        try:
            with within(*place):
                yield
        except SpecError as error:
            self.add(error.faults)
            self.leave_out(*place)

    @contextmanager
    def located(self, tree: Section) -> Iterator[None]:
        """Give the faults that are found inside the file and line of their places in `tree`."""
        first = len(self.faults)
        try:
            with located(tree):
                yield
        finally:
            self.faults[first:] = with_origins(self.faults[first:], tree)

    def require(self, *places: Place) -> None:
        """Stop here with the faults so far, unless all of these are there."""
        if not self.has(*places):
            raise self.error()

    def error(self) -> SpecError:
        assert self.faults, "only a fault leaves a part out"
        return SpecError.of(sorted(distinct(self.faults), key=_reading_order))


@contextmanager
def collecting(outer: Findings | None = None) -> Iterator[Findings]:
    """Raise all faults at the end. With `outer`, they join those of a caller who goes on."""
    if outer is not None:
        yield outer
        return
    findings = Findings()
    with findings.noting():
        yield findings
    if findings.faults:
        raise findings.error()


def _with_parents(place: Place) -> list[Place]:
    return [place[:depth] for depth in range(1, len(place) + 1)]


def _reading_order(fault: Fault) -> tuple[str, int]:
    """By file and line. What has no line, such as a `--set`, comes first."""
    file, _, line = fault.origin.rpartition(":")
    if line.isdecimal() and len(line) < 10:
        return file, int(line)
    return "", 0
