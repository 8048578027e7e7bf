"""Carrying the records and shares of a run over to the same run with more epochs."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from clengine.result.collect import Collector, compact
from clengine.result.labels import places_of
from clengine.result.netcdf import BLOCK
from clengine.running.cohorts import Cohort
from clengine.running.shares import Piece, Share
from clengine.running.windows import FOLDS, MEANS, Windows

GROWING = ("step", "epoch", "snapshot", "trace", "motion")


def carried_over(share: Share, old: Collector, new: Collector) -> Share | None:
    """Copy its records. None if it has to start again, as the longer run needs what it lacks."""
    cohorts = [list(each.layout.parts)[share.cohort :][:1] for each in (old, new)]
    if not all(cohorts) or not share.arrays:
        return None
    (before,), (after,) = cohorts
    if not np.array_equal(before.members, after.members):
        return None
    parts = old.layout.parts[before], new.layout.parts[after]
    is_thinned = before.recording.metrics != after.recording.metrics
    if after.recording.metrics % before.recording.metrics:
        return None
    kept: dict[str, np.ndarray] = {}
    """For each label that the longer run has up to here, its place among the earlier labels."""
    for dim in {*GROWING, "pattern", "time"} & parts[1].coordinates.keys():
        labels, wanted = parts[0].coordinates[dim][:], parts[1].coordinates[dim]
        wanted = wanted[: _reached(after, dim, share.position.done)]
        if not np.isin(wanted, labels).all():
            return None
        kept[dim] = places_of(wanted, labels)
    arrays = {name: array for name, array in share.arrays.items() if not name.startswith("sum/")}
    for name, variable in parts[1].variables.items():
        if variable.dims[:1] and variable.dims[0] in GROWING:
            chosen = kept | {"step": np.arange(-(-share.position.done // before.recording.metrics))}
            pieces = _pieces(old, before, share.members, name, chosen)
            if name in FOLDS and is_thinned:
                pieces = _merged(pieces, before, after, share, arrays)
            for piece in pieces:
                new.put(after, share.members, piece)
    position = replace(share.position, has_constants=False, calls=0, is_finished=False)
    return replace(share, position=position, arrays=arrays)


def _reached(cohort: Cohort, dim: str, done: int) -> int | None:
    """How many labels of an axis these steps have filled."""
    if dim == "step":
        return -(-done // cohort.recording.metrics)
    if dim == "motion":
        return cohort.marks[dim].up_to(done - 1) * (len(cohort.moments) - 1)
    return cohort.marks[dim].up_to(done) if dim in GROWING else None


def _pieces(
    old: Collector, cohort: Cohort, members: range, name: str, kept: dict[str, np.ndarray]
) -> Iterator[Piece]:
    own, dims = old.layout.parts[cohort].variables[name].dims, old.layout.variables[name].dims
    rows = compact(cohort.members[members.start : members.stop])
    stride = max(1, BLOCK // 8 // (len(members) * math.prod(old.layout.shape(name)[1:])))
    for first in range(0, len(kept[own[0]]), stride):
        some = kept | {own[0]: kept[own[0]][first : first + stride]}
        index = [
            old.places(cohort, dim, compact(some[dim]) if dim in some else None)
            if dim in own
            else slice(0, 1)
            for dim in dims
        ]
        values = old.arrays.read(name, [rows, *index])
        values = values.squeeze(tuple(k for k, dim in enumerate(dims, 1) if dim not in own))
        order = [dim for dim in dims if dim in own]
        yield Piece(name, values.transpose(0, *(1 + order.index(d) for d in own)), {own[0]: first})


def _merged(
    pieces: Iterator[Piece], before: Cohort, after: Cohort, share: Share, arrays: dict
) -> Iterator[Piece]:
    """Windows of metrics joined into longer ones. The last is left unfinished in `arrays`."""
    blocks, done = list(pieces), share.position.done
    if not blocks:
        return
    name, short, long = blocks[0].name, before.recording.metrics, after.recording.metrics
    folded = np.hstack([block.values for block in blocks]).astype(float)
    folded *= short if name in MEANS else 1
    folded[:, -1:] = arrays[f"window/{name}"]
    windows = Windows(long // short, {})
    merged = windows.fold(name, 0, folded)
    arrays[f"window/{name}"] = windows.unfinished[name]
    sizes = np.minimum(long, done - np.arange(0, done, long))
    yield Piece(name, merged / sizes if name in MEANS else merged)
