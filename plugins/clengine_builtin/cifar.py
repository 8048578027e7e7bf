"""The CIFAR-10 images, collected by Krizhevsky, Nair and Hinton."""

import io
import math
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import ClassVar

import numpy as np
from pydantic import Field

from clengine.plugin import Files, SpecError, SpecPath
from clengine_builtin.images import Images

SHAPE = (3, 32, 32)
RECORD = 1 + math.prod(SHAPE)
"""Bytes: the class, and then the red, green and blue planes, each row by row."""
BATCHES = {"train": [f"data_batch_{k}.bin" for k in range(1, 6)], "test": ["test_batch.bin"]}
ADVICE = "Use the binary version, cifar-10-binary.tar.gz, and not that for Python or MATLAB."


class Cifar10(Images):
    """Colour images of shape `[3, 32, 32]`: pixels in 0..1 and one-hot targets.

    In its `transform`, `mean` and `std` are those of each channel, so the usual scaling is
    `(x - mean) / (3 * std)`. Nothing is downloaded.
    """

    classes: ClassVar[list[str]] = [
        "airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck",
    ]  # fmt: skip
    by_channel: ClassVar[bool] = True

    path: SpecPath = Field(description="`cifar-10-binary.tar.gz`, or a folder with its files.")

    def images(self, split: str, files: Files) -> tuple[np.ndarray, np.ndarray]:
        records = np.concatenate([self._records(name, files) for name in BATCHES[split]])
        return records[:, 1:].reshape(-1, *SHAPE), records[:, 0]

    def _records(self, name: str, files: Files) -> np.ndarray:
        content = self._content(name, files)
        if not content or len(content) % RECORD:
            raise SpecError(
                f"{name} in {self.path} has {len(content):,} bytes, and not whole records of "
                f"{RECORD:,}. It may be cut short."
            )
        records = np.frombuffer(content, np.uint8).reshape(-1, RECORD)
        if (is_wrong := records[:, 0] >= len(self.classes)).any():
            row = is_wrong.argmax()
            raise SpecError(
                f"image {row} of {name} in {self.path} has the class {records[row, 0]}, and not "
                "one from 0 to 9."
            )
        return records

    def _content(self, name: str, files: Files) -> bytes:
        if self.path.is_dir():
            for path in (self.path / name, *sorted(self.path.glob(f"*/{name}"))):
                if path.is_file():
                    return files.read(path)
        elif name in (
            packed := files.once(("cifar", self.path), lambda: _unpack(self.path, files))
        ):
            return packed[name]
        raise SpecError(f"there is no file {name} in {self.path}. {ADVICE}")


def _unpack(path: Path, files: Files) -> dict[str, bytes]:
    """The batches by name, in memory: nothing of an archive reaches the disk."""
    wanted, found = {name for names in BATCHES.values() for name in names}, {}
    try:
        with tarfile.open(fileobj=io.BytesIO(files.read(path))) as archive:
            for entry in archive:
                name = PurePosixPath(entry.name).name
                if name in wanted and entry.isfile() and (file := archive.extractfile(entry)):
                    found[name] = file.read()
    except (tarfile.TarError, OSError, EOFError, zlib.error):
        raise SpecError(f"{path} is neither a folder nor a whole .tar.gz archive.") from None
    return found
