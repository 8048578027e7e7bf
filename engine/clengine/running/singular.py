"""Saying why Newton's method has found no state."""

import numpy as np

from clengine.plan.integration.verdicts import Trouble
from clengine.result.shards import Arrays
from clengine.system.setup import Setup

MOST_NAMED = 8
# A unit drifts if it moves by this share of the fastest.
NOTICEABLE = 1e-3

UNMET = (
    "the held fields cannot all be met, or some of their entries follow from the others, as drops "
    "around a loop do. Each needs a free unit to move, within its bounds, and a gradient that is "
    "not 0 where the phase starts."
)
NO_SOLUTION = (
    "the forces have no balance, or many. On a path, a natural frequency may match a mode of the "
    "interval. Elsewhere, a force may act on units that nothing holds."
)


def reason_for(setup: Setup, trouble: Trouble, drift: Arrays) -> str:
    """`drift` has the part of the force along zero modes, by group, if that is known."""
    if trouble is Trouble.UNMET:
        return UNMET
    sizes = {name: _by_unit(setup, name, values) for name, values in drift.items()}
    fastest = max((each.max() for each in sizes.values()), default=0)
    if not fastest > 0:
        return NO_SOLUTION
    units = {name: np.flatnonzero(each > NOTICEABLE * fastest) for name, each in sizes.items()}
    named = " and ".join(_named(setup, name, each) for name, each in units.items() if len(each))
    return (
        f"a force acts along a zero mode, so {named} would drift without end. Hold one of them, or "
        f"balance the force. If edges do hold them, those are too weak beside the stiffest for "
        f"{setup.system.dtype}."
    )


def _by_unit(setup: Setup, name: str, values: np.ndarray) -> np.ndarray:
    group = setup.system.groups[name]
    return np.abs(values).reshape(-1, group.axis.size, group.width).max(axis=(0, 2))


def _named(setup: Setup, group: str, units: np.ndarray) -> str:
    if len(units) == setup.system.groups[group].axis.size:
        return f"all units of {group!r}"
    names = dict(enumerate(setup.bindings.unit_names.get(group, ())))
    listed = ", ".join(str(names.get(unit) or unit) for unit in units[:MOST_NAMED].tolist())
    more = f" and {len(units) - MOST_NAMED:,} more" if len(units) > MOST_NAMED else ""
    noun = "units" if len(units) > 1 else "unit"
    return f"the {noun} {listed}{more} of {group!r}"
