"""What passes between a run and its workers: shares of the work, and pieces of the result."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from clengine.running.cohorts import Cohort

STATUSES = ("interrupted", "done", "diverged", "singular", "no minimum")
INTERRUPTED, DONE, DIVERGED, SINGULAR, NO_MINIMUM = range(5)
STEPS_DONE = "/steps_done"


@dataclass(frozen=True)
class Piece:
    """Values of one variable, by member first, and where they start along its other dimensions."""

    name: str
    values: np.ndarray
    starts: dict[str, int] = field(default_factory=dict)


@dataclass
class Position:
    """How far some members have come together. Checkpoints store these fields by name."""

    has_constants: bool = False
    done: int = 0
    """Steps of learning; in a simulation, steps of the integrator in the present call."""
    recorded: int = -1
    """The steps whose scores and replays are complete."""
    pending: list[int] = field(default_factory=list)
    """The later steps whose weights are kept for scores and replays."""
    calls: int = 0
    """How many of the calls that those take are done; in a simulation, portions of patterns."""
    fraction: float = 0.0
    is_finished: bool = False
    cause: str = ""
    """Why the member `blamed`, by its place in the flattened sweep, diverged."""
    blamed: int = 0


@dataclass(frozen=True, eq=False)
class Share:
    """Some members of a cohort, with all that they need to go on exactly as if never stopped."""

    cohort: int
    members: range
    position: Position = field(default_factory=Position)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """By member first."""
    source: Callable[[range], "Share"] | None = None
    """Gives some members' share in full, if all but its `steps_done` is still in a checkpoint."""

    def loaded(self) -> "Share":
        return self.source(self.members) if self.source else self

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    @property
    def steps_recorded(self) -> np.ndarray:
        """What the result says of its members as `steps_done`."""
        return np.minimum(self.arrays.get(STEPS_DONE, 0), max(self.position.recorded, 0))

    def places(self, cohorts: list[Cohort]) -> np.ndarray:
        """Of its members, in the flattened sweep."""
        return cohorts[self.cohort].members[self.members.start : self.members.stop]

    def part(self, members: range) -> "Share":
        rows = slice(members.start - self.members.start, members.stop - self.members.start)
        return replace(self, members=members, arrays={n: a[rows] for n, a in self.arrays.items()})


@dataclass(frozen=True)
class Turn:
    """The outcome of working on a share for a while."""

    share: Share
    pieces: list[Piece]
    loss: float
