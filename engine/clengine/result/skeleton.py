"""A result's netCDF structure, with room for every variable and nothing in it."""

import io
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import h5netcdf
import h5py
import numpy as np

from clengine.result import attributes
from clengine.result.layout import LETTERS, Layout


class _Sketch(io.RawIOBase):
    """A file of any size that only notes what is written. HDF5 crashes if a real write fails."""

    def __init__(self) -> None:
        self.writes: list[tuple[int, bytes]] = []
        self.place = self.size = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.place = offset + (0, self.place, self.size)[whence]
        return self.place

    def truncate(self, size: int | None = None) -> int:
        self.size = self.place if size is None else size
        return self.size

    def write(self, content: Any) -> int:
        self.writes.append((self.place, content := bytes(content)))
        self.size = max(self.size, self.seek(len(content), io.SEEK_CUR))
        return len(content)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        view[:] = bytes(len(view))
        for start, content in ((start - self.place, content) for start, content in self.writes):
            low, high = max(start, 0), min(start + len(content), len(view))
            if low < high:
                view[low:high] = content[low - start : high - start]
        self.place += len(view)
        return len(view)


def write_skeleton(file: io.BufferedRandom, layout: Layout, of_run: attributes.Attributes) -> None:
    sketch = _Sketch()
    with ThreadPoolExecutor(1) as thread:  # where Ctrl-C cannot make a write fail
        thread.submit(_describe, sketch, layout, of_run).result()
    file.truncate(sketch.size)
    for start, content in sketch.writes:
        file.seek(start)
        file.write(content)
    file.flush()


def numeric_axes(layout: Layout) -> dict:
    axes = layout.swept | layout.coordinates
    return {dim: labels for dim, labels in axes.items() if labels[:1].dtype.kind != "U"}


def _describe(file: _Sketch, layout: Layout, of_run: attributes.Attributes) -> None:
    axes, described = layout.swept | layout.coordinates, attributes.of_variables(layout)
    with h5netcdf.File(file, "w") as result:
        result.attrs.update(of_run)
        letters = np.dtype(layout.variables["status"].dtype).itemsize
        result.dimensions = {dim: len(labels) for dim, labels in axes.items()} | {LETTERS: letters}

        def add(name: str, dims: tuple[str, ...], dtype: np.dtype | str) -> None:
            variable = result.create_variable(name, dims, dtype, fill_time="never")
            variable.attrs.update(described[name])
            if all(shape := variable.shape):  # HDF5 gives a variable its place on the first write
                variable[tuple(size - 1 for size in shape)] = np.zeros((), dtype)

        numeric = numeric_axes(layout)
        for dim, labels in axes.items():
            if dim in numeric:
                add(dim, (dim,), labels[:1].dtype)
            else:
                names = labels[:].astype(object)
                made = result.create_variable(dim, (dim,), h5py.string_dtype(), data=names)
                made.attrs.update(described[dim])
        for name, each in layout.names.items():
            made = result.create_variable(name, each.dims, h5py.string_dtype(), data=each.values)
            made.attrs.update(described[name])
        # Text of a fixed width can be changed in place.
        described["status"]["_Encoding"] = "utf-8"
        for name, variable in layout.variables.items():
            if name == "status":
                add(name, (*layout.swept, LETTERS), "S1")
            else:
                add(name, (*layout.swept, *variable.dims), variable.dtype)
