"""What a kernel and `backend/subproblem.py` hand each other, in the `sides` of a `HostSolve`.

A row has a column for each unit, and then one for each entry of a held field.
"""

from enum import IntEnum

# A matrix worse than this leaves fewer than about three digits of a solution.
WORST_CONDITION = {"float64": 1e12, "float32": 1e5}
# A force along a zero mode is real if it exceeds so many roundings of the other forces.
HIDDEN_FORCE = 100


def least_shift(epsilon: float) -> float:
    """As a share of the matrix. A mode that is softer than this counts as a zero mode."""
    return epsilon ** (2 / 3)


class Terrain(IntEnum):
    """What `backend/downhill.py` finds the energy to be like."""

    FADING = -1
    """Flat, with a force along it that rounding will hide once the state has gone a little on."""
    CONVEX = 0
    """Or flat."""
    CONCAVE = 1


class Given(IntEnum):
    FORCE = 0
    """Of a held entry: how far it is below its value."""
    PROBE = 1
    """Arbitrary numbers, and 0 for a unit that stands still or an entry that is not held."""
    LOW = 2
    HIGH = 3
    """The bounds on the step."""
    SCALE = 4
    """The step for a change of 1 in a unit's `x`. It is tiny where the unit is saturated."""
    SETTINGS = 5


class Setting(IntEnum):
    UNITS = 0
    HELD = 1
    """How many columns each kind has."""
    SIZE = 2
    """Of the largest state."""


class Found(IntEnum):
    STEP = 0
    """Of a held entry: the change of its multiplier."""
    ESCAPE = 1
    """See `backend/downhill.py`."""
    LENGTH = 2
    """Of the gradient of each held entry."""
    REPORT = 3


class Report(IntEnum):
    CONDITION = 0
    """It is infinite if a stationary state was sought, and the matrix is singular."""
    TERRAIN = 1
    DEPENDENT = 2
    """Whether the gradients of the held entries are."""
    STIFFEST = 3
    """The largest diagonal entry."""
    DISTANCE = 4
    """How far the units must move to meet the farthest constraint."""
