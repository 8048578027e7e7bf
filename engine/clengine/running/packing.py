"""Packing a runner for workers in other processes, with one copy of its data."""

import importlib.metadata
import io
import pickle
from typing import Any

import cloudpickle
import numpy as np

from clengine.plugin.files import Files
from clengine.running.parcel import Parcel
from clengine.running.runner import Runner
from clengine.spec.load import Variant

LEAST_BYTES_APART = 2**16
"""Smaller arrays are copied into the pickle."""


def packed(runner: Runner) -> Parcel:
    stream, buffers = io.BytesIO(), []

    def is_copied(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < LEAST_BYTES_APART:
            return True
        buffers.append(np.frombuffer(buffer.raw(), np.uint8))
        return False

    _Packer(stream, protocol=5, buffer_callback=is_copied).dump(runner)
    return Parcel(stream.getvalue(), buffers, importlib.metadata.version("clengine"))


class _Packer(cloudpickle.Pickler):
    """cloudpickle sends the classes of plugin files, which a worker cannot import.

    A worker needs the data as it was prepared. As it was read or given, it stays behind.
    """

    def reducer_override(self, part: Any) -> Any:
        if isinstance(part, Files):
            return Files, ()
        if isinstance(part, Variant):
            return Variant, (part.position, part.spec.model_copy(update={"data": None}), None)
        return super().reducer_override(part)
