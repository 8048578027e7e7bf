"""Carrying the records and shards of a run over to the same run with more epochs."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from clengine.result.collect import Collector, compact
from clengine.result.labels import Labels, places_of, share_spacing
from clengine.result.layout import Part
from clengine.result.netcdf import BLOCK
from clengine.result.shards import Record, Shard
from clengine.result.store import MOST_UNSAVED, FileStore
from clengine.result.windows import FOLDS, OBSERVED, Windows, as_stored, is_mean, padded, sizes_of

log = logging.getLogger("clengine")
GROWING = ("step", "epoch", "snapshot", "trace", "motion", "angle_step")
SHARDS_IN_A_FILE = 64
"""Loading one shard reads the index of its whole file."""
Places = range | np.ndarray


def extend(shorter: FileStore, store: FileStore) -> bool:
    """Returns whether the longer run has all the records of the shorter one.

    Those that the shorter run took only because it ended there do not count.
    """
    batch: list[Shard] = []
    size = lost = 0
    for k, earlier in enumerate(shorter.shards, 1):
        if shard := _carried_over(earlier.loaded(), shorter.collector, store.collector):
            batch.append(shard)
            size += shard.nbytes
        else:
            lost += 1
        if size > MOST_UNSAVED or len(batch) == SHARDS_IN_A_FILE or k == len(shorter.shards):
            store.sync_records(batch)
            store.file.sync()
            store.checkpoint.save(batch)
            batch, size = [], 0
    if lost:
        log.warning("The checkpoints of %s do not suffice, so some work is done again.", store.path)
    store.recover()
    return not lost and not any(map(_is_thinned_more, shorter.layout.parts, store.layout.parts))


def _is_thinned_more(before: Part, after: Part) -> bool:
    for dim, marks in before.marks.items():
        has_more_than_its_ends = len(marks) > 2
        if has_more_than_its_ends and marks.every != after.marks[dim].every:
            return True
    patterns = [len(part.coordinates.get("pattern", ())) for part in (before, after)]
    has_smaller_replays = after.moments < before.moments or patterns[1] < patterns[0]
    return after.window != before.window or has_smaller_replays


def _carried_over(shard: Shard, old: Collector, new: Collector) -> Shard | None:
    """Copy its records. None if it has to start again, as the longer run needs what it lacks."""
    if not shard.arrays or shard.cohort >= len(new.layout.parts):
        return None
    before, after = old.layout.parts[shard.cohort], new.layout.parts[shard.cohort]
    windows, done = (before.window, after.window), shard.position.done
    if windows[1] % windows[0] or not np.array_equal(before.members, after.members):
        return None
    kept: dict[str, Places] = {"step": range(-(-done // windows[0]))}
    for dim in {*GROWING[1:], "pattern", "time"} & after.coordinates.keys():
        wanted = after.coordinates[dim]
        count = _reached(after, dim, done) if dim in GROWING else len(wanted)
        if (places := _places(wanted, count, before.coordinates[dim])) is None:
            return None
        kept[dim] = places
    arrays = {name: array for name, array in shard.arrays.items() if not name.startswith("sum/")}
    for name, variable in after.variables.items():
        if variable.dims[:1] and variable.dims[0] in GROWING:
            records = _records(old, before, shard.members, name, kept)
            if variable.dims == ("step",) and windows[0] != windows[1]:
                records = _merged(records, *windows, shard.steps_reached, arrays)
            for record in records:
                new.put(after, shard.members, record)
    new.put(after, shard.members, Record("steps_done", shard.steps_recorded))
    position = replace(shard.position, has_constants=False, calls=0, is_finished=False)
    position.fraction = done / max(after.marks["snapshot"].last, 1)
    return replace(shard, position=position, arrays=arrays)


def _places(wanted: Labels, count: int, earlier: Labels) -> Places | None:
    """Where the first so many labels stand among the earlier ones, if all of them do."""
    if share_spacing(wanted, earlier) and count <= len(earlier):
        is_same = np.array_equal(wanted[count - 1 : count], earlier[count - 1 : count])
        return range(count) if is_same or not count else None
    labels, among = wanted[:count], earlier[:]
    return places_of(labels, among) if np.isin(labels, among).all() else None


def _reached(part: Part, dim: str, done: int) -> int:
    """How many labels of an axis these steps have filled."""
    if dim == "motion":
        return part.marks[dim].up_to(done - 1) * (part.moments - 1)
    return part.marks[dim].up_to(done - 1 if dim == "angle_step" else done)


def _records(
    old: Collector, part: Part, members: range, name: str, kept: dict[str, Places]
) -> Iterator[Record]:
    own, dims = part.variables[name].dims, old.layout.variables[name].dims
    rows = compact(part.members[members.start : members.stop])
    stride = max(1, BLOCK // 8 // (len(members) * math.prod(old.layout.shape(name)[1:])))
    for first in range(0, len(kept[own[0]]), stride):
        some = kept | {own[0]: kept[own[0]][first : first + stride]}
        index = [
            old.places(part, dim, compact(np.asarray(some[dim])) if dim in some else None)
            if dim in own
            else slice(0, 1)
            for dim in dims
        ]
        values = old.storage.read(name, [rows, *index])
        values = values.squeeze(tuple(k for k, dim in enumerate(dims, 1) if dim not in own))
        order = [dim for dim in dims if dim in own]
        yield Record(name, values.transpose(0, *(1 + order.index(d) for d in own)), {own[0]: first})


def _merged(
    records: Iterator[Record],
    short: int,
    long: int,
    ends: np.ndarray,
    arrays: dict[str, np.ndarray],
) -> Iterator[Record]:
    """Windows of metrics joined into longer ones. The last is left unfinished in `arrays`."""
    if not (blocks := list(records)):
        return
    variable = blocks[0].name
    name = variable if variable in FOLDS else OBSERVED + variable
    folded = np.hstack([block.values for block in blocks]).astype(float)
    starts = np.arange(folded.shape[1]) * short
    sizes = sizes_of(starts, short, ends)
    folded *= sizes if is_mean(name) else 1
    folded[:, -1:] = arrays.get(f"window/{name}", np.nan)  # none, if all stopped at step 0
    windows = Windows(long // short, {})
    merged = windows.fold(name, 0, padded(name, folded, sizes > 0))
    arrays[f"window/{name}"] = windows.unfinished[name]
    yield Record(variable, as_stored(name, merged, sizes_of(starts[:: long // short], long, ends)))
