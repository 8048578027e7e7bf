"""The weights that an unfinished run has reached, which as a rule lie between two snapshots.

They have variables of their own, `<parameter>_reached`, with their step in `steps_reached`, since
the members of a sweep stop at different steps. A finished result has no use for them.
"""

from dataclasses import replace

import numpy as np

from clengine.result.layout import Layout, Part, Variable, clash
from clengine.result.shards import DONE, INTERRUPTED, Arrays, Record, Shard, weights_in

STEPS_REACHED = "steps_reached"


def reached_name(parameter: str) -> str:
    return f"{parameter}_reached"


def with_reached(layout: Layout) -> Layout:
    """The layout of the unfinished run. It is the same one if every step has a snapshot."""
    parts = list(layout.parts)
    added: dict[str, Variable] = {}
    for k, part in enumerate(layout.parts):
        if not _has_gaps(part):
            continue
        own = {STEPS_REACHED: Variable((), "steps done before the weights reached", "float64")}
        added |= own
        for name in part.learned:
            own[reached_name(name)] = _reached_variable(name, part.variables[name])
            added[reached_name(name)] = _reached_variable(name, layout.variables[name])
        parts[k] = replace(part, variables=part.variables | own)
    for name, variable in added.items():
        if name in layout.variables or name in layout.coordinates or name in layout.swept:
            raise clash(name, variable.place)
    return replace(layout, variables=layout.variables | added, parts=parts) if added else layout


def _has_gaps(part: Part) -> bool:
    snapshots = part.marks["snapshot"]
    return snapshots.every > 1 and snapshots.last > 1


def _reached_variable(name: str, variable: Variable) -> Variable:
    dims = tuple(dim for dim in variable.dims if dim != "snapshot")
    return replace(variable, dims=dims, long_name=f"{name} after {STEPS_REACHED} steps")


def weights_of(arrays: Arrays) -> Arrays:
    """Among the arrays of a shard."""
    return weights_in({name.removeprefix("state/"): array for name, array in arrays.items()})


def weight_records(shard: Shard) -> list[Record]:
    """NaN for the members that have ended."""
    records = []
    for name, values in weights_of(shard.arrays).items():
        is_under_way = _under_way(shard).reshape((-1,) + (1,) * (values.ndim - 1))
        records.append(Record(reached_name(name), np.where(is_under_way, values, np.nan)))
    return records


def step_records(shard: Shard) -> list[Record]:
    return [Record(STEPS_REACHED, np.where(_under_way(shard), shard.steps_reached, np.nan))]


def void_records(shard: Shard) -> list[Record]:
    return [Record(STEPS_REACHED, np.full(len(shard.members), np.nan))]


def _under_way(shard: Shard) -> np.ndarray:
    """One that has stopped is `done` in the result only once its shard is finished."""
    return np.isin(shard.arrays["/status"], (INTERRUPTED, DONE)) & (not shard.position.is_finished)
