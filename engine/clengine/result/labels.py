"""The labels along the axes of a result. Long axes are computed a stretch at a time."""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np

from clengine.system.refusals.sizes import check_memory


@dataclass(frozen=True)
class Marks:
    """0, the multiples of `every`, and `last`. They are not listed, as there may be billions."""

    last: int
    """Negative for no marks at all."""
    every: int = 1

    @classmethod
    def of(cls, last: int, every: int | None) -> "Marks":
        return cls(last, every or max(last, 1))

    def __len__(self) -> int:
        return 0 if self.last < 0 else 1 + -(-self.last // self.every)

    def __getitem__(self, places: slice | np.ndarray) -> np.ndarray:
        places = np.arange(*places.indices(len(self))) if isinstance(places, slice) else places
        return np.minimum(places * self.every, self.last)

    def up_to(self, value: int) -> int:
        """How many are no larger than this."""
        return len(self) if value >= self.last else value // self.every + 1


NO_MARKS = Marks(-1)


@dataclass(frozen=True)
class Ticks:
    """The marks times `dt`. With `moments`, the marks count periods, and each has those."""

    marks: Marks
    dt: float = 1
    moments: Marks | None = None

    def __len__(self) -> int:
        return len(self.marks) * (len(self.moments) - 1 if self.moments else 1)

    def __getitem__(self, places: slice) -> np.ndarray:
        if self.moments:
            period, moment = np.divmod(np.arange(*places.indices(len(self))), len(self.moments) - 1)
            steps = self.marks[period] * self.moments.last + self.moments[moment]
        else:
            steps = self.marks[places]
        if isinstance(self.dt, int):
            return steps
        # Rounded, so that 3 steps of 0.1 are at 0.3, and equal times of a sweep over `dt` meet.
        return np.round(steps * self.dt, 9 - math.floor(math.log10(self.dt)))


Labels = Ticks | np.ndarray


def counted(count: int) -> Ticks:
    return Ticks(Marks(count - 1))


def share_spacing(a: Labels, b: Labels) -> bool:
    """Whether they agree as far as both go, but perhaps for the last of the shorter."""
    if not (isinstance(a, Ticks) and isinstance(b, Ticks)):
        return False
    return (a.dt, a.moments, a.marks.every) == (b.dt, b.moments, b.marks.every)


def leads(part: Labels, whole: Labels) -> bool:
    """Whether it is plain, without listing them, that `whole` begins with the labels of `part`."""
    if not share_spacing(part, whole):
        return False
    own, other = cast(Ticks, part).marks, cast(Ticks, whole).marks
    return own == other or (own.last < other.last and not own.last % own.every)


def union(axes: list[Labels]) -> Labels:
    longest = max(axes, key=len)
    if all(leads(axis, longest) for axis in axes):
        return longest
    if not isinstance(longest, Ticks):  # names, in the order in which they appear
        return np.array(list(dict.fromkeys(name for axis in axes for name in axis[:])))
    distinct = list(dict.fromkeys(axes))
    check_memory(32 * sum(map(len, distinct)), "an axis whose labels differ within the sweep")
    return np.unique(np.concatenate([axis[:] for axis in distinct]))


def places_of(labels: np.ndarray, among: np.ndarray) -> np.ndarray:
    order = among.argsort()
    return order[np.searchsorted(among, labels, sorter=order)]
