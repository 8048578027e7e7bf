"""A netCDF file that is made whole before the run, and then filled in place.

Every variable is stored contiguously, so a record is plain bytes at a known offset. HDF5's own
structures never change after the file has its name. So a kill cannot damage it, its room on the
disk is taken from the start, and neither readers nor the writer need a lock.
"""

import itertools
import math
import os
from dataclasses import dataclass
from io import BufferedRandom
from pathlib import Path

import h5py
import numpy as np

from clengine.result import attributes
from clengine.result.collect import Index, blank, selection
from clengine.result.layout import Layout
from clengine.result.skeleton import numeric_axes, write_skeleton

BLOCK = 2**24
"""The most bytes that are handled at once."""
NEAR = 4096
"""To read and write back a gap of so many bytes costs less than a call of its own."""
MOST_UNSYNCED = 2**27
"""So that a checkpoint, as after Ctrl-C, never has much to wait for."""


@dataclass(frozen=True)
class Slot:
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


class InFile:
    def __init__(self, file: BufferedRandom, slots: dict[str, Slot]) -> None:
        self.file, self.slots, self._unsynced = file, slots, 0

    @classmethod
    def of(cls, file: BufferedRandom, layout: Layout) -> "InFile":
        """Raises `ValueError` unless the file has this layout, as `create` makes it."""
        slots = {}
        wanted: dict[str, tuple] = {
            dim: ((len(a),), a[:1].dtype) for dim, a in numeric_axes(layout).items()
        }
        for name, variable in layout.variables.items():
            wanted[name] = (layout.members, *layout.shape(name)), np.dtype(variable.dtype)
        with h5py.File(file, "r") as stored:
            for name, (shape, dtype) in wanted.items():
                size, found = math.prod(shape) * dtype.itemsize, stored.get(name)
                offset = found.id.get_offset() if isinstance(found, h5py.Dataset) else None
                if size and (offset is None or found.nbytes != size):
                    raise ValueError(f"its variable {name!r} is not as the run left it")
                slots[name] = Slot(offset or 0, shape, dtype)
        return cls(file, slots)

    @classmethod
    def create(
        cls,
        path: Path,
        layout: Layout,
        of_run: attributes.Attributes,
        original: "InFile | None" = None,
    ) -> "InFile":
        """It is blank, but for the variables that it can copy from an `original`."""
        file = path.open("x+b")
        try:
            write_skeleton(file, layout, of_run)
            made = cls.of(file, layout)
            for name in layout.variables:
                slot = made.slots[name]
                if original and name in original.slots:
                    made._copy(name, original)
                else:
                    made.write(name, [slice(0, size) for size in slot.shape], blank(slot.dtype))
            for dim, labels in numeric_axes(layout).items():
                for first in range(0, len(labels), BLOCK // 8):
                    some = labels[first : first + BLOCK // 8]
                    made.write(dim, [slice(first, first + len(some))], some)
        except BaseException:
            file.raw.close()  # with no second attempt to flush
            raise
        return made

    def _copy(self, name: str, original: "InFile") -> None:
        slot = self.slots[name]
        size = math.prod(slot.shape) * slot.dtype.itemsize
        original.file.seek(original.slots[name].offset)
        self.file.seek(slot.offset)
        for first in range(0, size, BLOCK):
            self.file.write(original.file.read(min(BLOCK, size - first)))
        self.file.flush()

    def read(self, name: str, index: Index | None = None) -> np.ndarray:
        slot = self.slots[name]
        if not math.prod(slot.shape):
            return np.empty(slot.shape, slot.dtype)[selection(index or [])]
        mapped = np.memmap(self.file, slot.dtype, "r", slot.offset, slot.shape)
        return np.array(mapped[selection(index or [])])

    def write(self, name: str, index: Index, values: np.ndarray) -> None:
        slot = self.slots[name]
        sizes = [k.stop - k.start if isinstance(k, slice) else len(k) for k in index]
        values = np.broadcast_to(values, sizes)
        if values.size * slot.dtype.itemsize > BLOCK:
            axis = next(k for k, size in enumerate(sizes) if size > 1)
            for half in (slice(0, sizes[axis] // 2), slice(sizes[axis] // 2, sizes[axis])):
                part = [*index[:axis], _narrowed(index[axis], half), *index[axis + 1 :]]
                self.write(name, part, values[(slice(None),) * axis + (half,)])
        elif values.size:
            starts = _starts(index, slot.shape)
            self._write_runs(slot, starts, np.ascontiguousarray(values, slot.dtype))

    def _write_runs(self, slot: Slot, starts: np.ndarray, values: np.ndarray) -> None:
        runs, size, file = values.reshape(len(starts), -1), slot.dtype.itemsize, self.file
        if (np.diff(starts) < 0).any():
            starts, runs = np.sort(starts), runs[starts.argsort()]
        length = runs.shape[1]
        apart = ((np.diff(starts) - length) * size > NEAR) | (np.diff(starts * size // BLOCK) > 0)
        offsets = (slot.offset + starts * size).tolist()
        for first, stop in itertools.pairwise([0, *(1 + apart.nonzero()[0]).tolist(), len(runs)]):
            block = runs[first]
            if stop > first + 1:
                places = starts[first:stop] - starts[first]
                block = np.empty(places[-1] + length, slot.dtype)
                file.seek(offsets[first])
                file.readinto(block.view(np.uint8).data)
                windows = np.lib.stride_tricks.sliding_window_view(block, length, writeable=True)
                windows[places] = runs[first:stop]
            file.seek(offsets[first])
            file.write(block.view(np.uint8).data)
            self._unsynced += block.nbytes
        file.flush()
        if self._unsynced > MOST_UNSYNCED:
            self.sync()

    def sync(self) -> None:
        os.fsync(self.file.fileno())
        self._unsynced = 0

    def close(self) -> None:
        self.file.raw.close()

    def reopen(self, path: Path) -> None:
        """Go on with the closed file, which is now at `path`. Windows renames no open file."""
        self.file = path.open("r+b")


def _narrowed(places: slice | np.ndarray, some: slice) -> slice | np.ndarray:
    if isinstance(places, slice):
        return slice(places.start + some.start, places.start + some.stop)
    return places[some]


def _starts(index: Index, shape: tuple[int, ...]) -> np.ndarray:
    """The flat places at which the unbroken runs of a selection begin, in its own order."""
    places = list(index)
    for axis in reversed(range(len(shape))):
        if not isinstance(last := index[axis], slice):
            break
        places[axis] = np.array([last.start])
        if last.stop - last.start < shape[axis]:
            break
    return np.ravel_multi_index(np.ix_(*(np.r_[k] for k in places)), shape).ravel()
