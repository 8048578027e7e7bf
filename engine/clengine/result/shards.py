"""What passes between a run and its workers: shards of the work, and records of the result.

A shard holds all that its members need to go on, as plain arrays. So the shards are the checkpoint,
and resuming, replacing a dead worker and dividing work are one thing: taking a turn on a shard.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from clengine.result.layout import Part

STATUSES = ("interrupted", "done", "diverged", "singular", "no minimum")
INTERRUPTED, DONE, DIVERGED, SINGULAR, NO_MINIMUM = range(5)
STEPS_DONE = "/steps_done"
Arrays = dict[str, np.ndarray]
"""Each by member first."""


def state_of(weights: Mapping[str, np.ndarray]) -> Arrays:
    return {f"array:{name}": values for name, values in weights.items()}


def weights_in(state: Arrays) -> Arrays:
    return {n.removeprefix("array:"): a for n, a in state.items() if n.startswith("array:")}


@dataclass(frozen=True)
class Record:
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
    has_stopped: bool = False
    """Whether `learning.stop` has left no member that learns. Only their weights are carried on."""
    cause: str = ""
    """Why the member `blamed`, by its place in the flattened sweep, diverged."""
    blamed: int = 0


@dataclass(frozen=True, eq=False)
class Shard:
    """Some members of a cohort, with all that they need to go on exactly as if never stopped."""

    cohort: int
    """Its number, which is also that of its part of the result."""
    members: range
    position: Position = field(default_factory=Position)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """By member first."""
    source: Callable[[range], "Shard"] | None = None
    """Gives some members' shard in full, if all but its `steps_done` is still in a checkpoint."""

    def loaded(self) -> "Shard":
        return self.source(self.members) if self.source else self

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    @property
    def steps_recorded(self) -> np.ndarray:
        """What the result says of its members as `steps_done`."""
        return np.minimum(self.arrays.get(STEPS_DONE, 0), max(self.position.recorded, 0))

    @property
    def steps_reached(self) -> np.ndarray:
        """Those that the weights in its state are of. A member that has stopped keeps its own."""
        has_stopped = self.arrays["/status"] == DONE
        return np.where(has_stopped, self.arrays.get(STEPS_DONE, 0), self.position.done)

    def places(self, parts: list[Part]) -> np.ndarray:
        """Of its members, in the flattened sweep."""
        return parts[self.cohort].members[self.members.start : self.members.stop]

    def part(self, members: range) -> "Shard":
        rows = slice(members.start - self.members.start, members.stop - self.members.start)
        return replace(self, members=members, arrays={n: a[rows] for n, a in self.arrays.items()})


@dataclass(frozen=True)
class WorkResult:
    """The outcome of working on a shard for a while."""

    shard: Shard
    records: list[Record]
    loss: float
