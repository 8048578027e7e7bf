"""The schema of a result: its variables and coordinates, which are known before the run starts.

This is all that storage knows of a run. `job/schema.py` derives it from the cohorts.
"""

import math
from dataclasses import dataclass

import numpy as np

from clengine.errors import Place, SpecError
from clengine.result.labels import Labels, Marks
from clengine.spec.tree import Section

FORMAT_VERSION = 2

BY_STEP = {
    "contrast": "contrast, mean over the batch and window",
    "loss": "loss of the free phase, mean over the batch and window",
    "energy": "energy of the free phase, mean over the batch and window",
    "loss_max": "largest loss of a step in the window",
    "contrast_min": "smallest contrast of a step in the window",
    "residual": "largest residual of a relaxation in the window",
    "unconverged": "relaxations in the window that missed the tolerance",
}
OF_TARGETS = ("loss", "loss_max")
"""The metrics that a run without targets does not have."""
RESERVED = {
    "step": "steps done before the window",
    "epoch": "epochs done",
    "snapshot": "steps done before the snapshot",
    "trace": "steps done before the replay",
    "angle_step": "steps done before the angle was taken",
    "pattern": "row of the training data",
    "phase": "phase of the rule",
    "time": "time since the start of the phase",
    "motion": "time since the start of the run",
    "point": "time along the path",
    "component": "component of a vector state",
    "delay": "delay d, which joins point k to point k - d - 1",
}
LETTERS = "status_letter"
KEPT_FOR_THE_RESULT = {*BY_STEP, *RESERVED, "status", "steps_done", LETTERS}


@dataclass(frozen=True)
class Variable:
    """The sweep's dimensions go before `dims`."""

    dims: tuple[str, ...]
    long_name: str
    dtype: str = ""
    place: Place = ()
    """Where the spec gives rise to its name."""


@dataclass(frozen=True, eq=False)
class Part:
    """What some members of the sweep contribute, which all have the same variables and axes."""

    variables: dict[str, Variable]
    coordinates: dict[str, Labels]
    members: np.ndarray
    """Their places in the flattened sweep."""
    learned: tuple[str, ...]
    """The parameters that have snapshots."""
    marks: dict[str, Marks]
    """By dimension: after how many steps each of its labels is recorded."""
    moments: int
    """How many a trajectory has."""
    window: int
    """The steps in one entry of a metric."""
    state_bytes: int
    """About how much a checkpoint has to keep of them."""
    scores_bits: bool
    """Whether its accuracy is of several units that are not one-hot."""


@dataclass(frozen=True, eq=False)
class Names:
    """The names of a group's units: text that is known before the run."""

    dims: tuple[str, ...]
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class Layout:
    """The union of the parts. An axis has every label that any member has."""

    variables: dict[str, Variable]
    coordinates: dict[str, Labels]
    parts: list[Part]
    long_names: dict[str, str]
    swept: dict[str, np.ndarray]
    """The labels of the sweep's dimensions."""
    names: dict[str, Names]
    pictures: dict[str, list[int]]
    """The `shape` of each group that has one."""
    spec: Section
    """Of the first member, so that a fault can be given its line."""

    @property
    def members(self) -> int:
        return math.prod(map(len, self.swept.values()))

    def sizes(self) -> dict[str, int]:
        """The bytes of each variable and coordinate."""
        return {
            name: self.members * math.prod(self.shape(name)) * np.dtype(v.dtype).itemsize
            for name, v in self.variables.items()
        } | {dim: 8 * len(labels) for dim, labels in self.coordinates.items()}

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(len(self.coordinates[dim]) for dim in self.variables[name].dims)


def clash(name: str, place: Place) -> SpecError:
    return SpecError(f"the result would have two things called {name!r}. Rename this one.", *place)
