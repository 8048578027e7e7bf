"""What passes between a run and its workers: shards of the work, and records of the result."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from clengine.job.cohorts import Cohort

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
    cause: str = ""
    """Why the member `blamed`, by its place in the flattened sweep, diverged."""
    blamed: int = 0


@dataclass(frozen=True, eq=False)
class Shard:
    """Some members of a cohort, with all that they need to go on exactly as if never stopped."""

    cohort: int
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

    def places(self, cohorts: list[Cohort]) -> np.ndarray:
        """Of its members, in the flattened sweep."""
        return cohorts[self.cohort].members[self.members.start : self.members.stop]

    def part(self, members: range) -> "Shard":
        rows = slice(members.start - self.members.start, members.stop - self.members.start)
        return replace(self, members=members, arrays={n: a[rows] for n, a in self.arrays.items()})


@dataclass(frozen=True)
class WorkResult:
    """The outcome of working on a shard for a while."""

    shard: Shard
    records: list[Record]
    loss: float


def constants(cohort: Cohort) -> Iterator[Record]:
    """The records that no step changes."""
    train = cohort.setup.data.train
    for name in cohort.setup.ledger.parameters.keys() - {q.name for q in cohort.system.learned}:
        yield Record(name, cohort.drawn(name))
    for name, subset in cohort.system.groups.items():
        if subset.root:
            yield Record(f"{name}_unit", np.array([subset.units]))
    for term, edges in cohort.edges.items():
        for letter, ends in zip("ijklmnop", edges.T, strict=False):
            yield Record(f"{term}_{letter}", ends[None])
    if cohort.marks["trace"]:
        for kind, groups in (("input", train.inputs), ("target", train.targets)):
            for group, rows in groups.items():
                yield Record(f"{group}_{kind}", rows[None, : cohort.recording.patterns])
