"""The MNIST digits, collected by NIST and prepared by LeCun, Cortes and Burges."""

import gzip
import hashlib
import math
import re
import struct
import zlib
from pathlib import Path
from typing import ClassVar

import numpy as np
import platformdirs
from pydantic import Field

from clengine.plugin import Files, SpecError, SpecPath
from clengine_builtin.images import Images

RETRIES = 2


class Mnist(Images):
    """Pixels in 0..1 and one-hot targets, from IDX files, packed or not."""

    url: ClassVar[str] = "https://ossci-datasets.s3.amazonaws.com/mnist/"
    classes: ClassVar[list[str]] = list("0123456789")
    # Of the unpacked bytes, as mirrors pack them in different ways.
    md5: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
        "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
        "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
        "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
    }

    path: SpecPath | None = Field(
        None,
        description="A folder with the four files. By default they are downloaded to the cache.",
    )

    def images(self, split: str, files: Files) -> tuple[np.ndarray, np.ndarray]:
        prefix = "train" if split == "train" else "t10k"
        images = self._array(f"{prefix}-images-idx3-ubyte", 3, files)
        labels = self._array(f"{prefix}-labels-idx1-ubyte", 1, files)
        if len(images) != len(labels) or labels.max(initial=0) >= len(self.classes):
            raise SpecError(f"the {prefix} files do not hold one digit for each image.")
        return images[:, None], labels

    def _array(self, name: str, rank: int, files: Files) -> np.ndarray:
        path = _find(self.path, name) if self.path else self._download(name)
        content = _unpack(path, files.read(path))
        header = 4 + 4 * rank
        if len(content) >= header and content[:4] == bytes([0, 0, 8, rank]):
            shape = struct.unpack(f">{rank}I", content[4:header])
            if len(content) == header + math.prod(shape):
                return np.frombuffer(content, np.uint8, offset=header).reshape(shape)
        raise SpecError(f"{path} is not a whole IDX file of bytes with {rank} dimension(s).")

    def _download(self, name: str) -> Path:
        import pooch

        def fetch(url: str, destination: str, owner: object) -> None:
            pooch.HTTPDownloader(timeout=30)(url, destination, owner)
            # pooch tries again after a ValueError.
            try:
                content = _unpack(Path(name), Path(destination).read_bytes())
            except SpecError:
                raise ValueError("what came is not a whole .gz file") from None
            if hashlib.md5(content, usedforsecurity=False).hexdigest() != self.md5[name]:
                raise ValueError("its content has the wrong hash")

        folder, packed = platformdirs.user_cache_path("clengine") / self.type, f"{name}.gz"
        store = pooch.create(folder, self.url, registry={packed: None}, retry_if_failed=RETRIES)
        try:
            # pooch moves the file into the cache only once `fetch` has accepted it.
            return Path(store.fetch(packed, downloader=fetch))
        except (OSError, ValueError) as error:
            raise SpecError(
                f"could not download {self.url}{packed}: {_cause(error)}. Put the four IDX files "
                "in a folder, and set data.path to that folder."
            ) from None


class FashionMnist(Mnist):
    """Zalando's pictures of clothes (Xiao, Rasul and Vollgraf 2017), in the format of `mnist`."""

    url: ClassVar[str] = "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/"
    classes: ClassVar[list[str]] = [
        "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
        "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
    ]  # fmt: skip
    md5: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte": "f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "train-labels-idx1-ubyte": "9018921c3c673c538a1fc5bad174d6f9",
        "t10k-images-idx3-ubyte": "8181f5470baa50b63fa0f6fddb340f0a",
        "t10k-labels-idx1-ubyte": "15d484375f8d13e6eb1aabb0c3f46965",
    }


def _cause(error: Exception) -> str:
    if (answer := getattr(error, "response", None)) is not None:
        return f"the server answered {answer.status_code} {answer.reason}"
    # The errors of a connection wrap each other, and the innermost says what happened.
    root: BaseException = error
    while isinstance(error, OSError) and root.__context__:
        root = root.__context__
    return getattr(root, "strerror", None) or str(root)


def _find(folder: Path, name: str) -> Path:
    # Browsers and archives turn `-idx3` into `.idx3`, or wrap a file in a folder of its name.
    pattern = re.compile(name.replace("-", "[-._]") + r"(\.gz)?", re.I)
    for level in ("*", "*/*"):
        for path in sorted(folder.glob(level)):
            if pattern.fullmatch(path.name) and path.is_file():
                return path
    raise SpecError(f"there is no file {name} or {name}.gz in {folder}.")


def _unpack(path: Path, content: bytes) -> bytes:
    try:
        return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (OSError, EOFError, zlib.error) as error:
        raise SpecError(f"{path} is damaged: {error}.") from None
