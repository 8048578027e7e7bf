"""Shifting and mirroring the training images, by draws that follow from the seed alone."""

from dataclasses import dataclass

import numpy as np

from clengine.errors import SpecError
from clengine.plugin.sources import Augment
from clengine.spec.schema import Spec
from clengine.system.streams import uniforms_at

MOVES = ("down", "right", "flip")
"""What happens to an image. It is mirrored first, if `flip` is 1, and then shifted."""


@dataclass(frozen=True)
class Augmentation:
    shift: int
    flip: bool
    images: tuple[str, ...]
    """The inputs that it applies to."""

    @classmethod
    def of(cls, given: Augment, inputs: list[str], spec: Spec) -> "Augmentation | None":
        if not (given.shift or given.flip):
            return None
        images = []
        for name in inputs:
            group = spec.groups[name]
            if group.shape and len(group.shape) in (2, 3):
                rows, columns = group.shape[-2:]
                images.append(name)
                if given.shift >= min(rows, columns):
                    message = f"{name!r} is {rows} by {columns}, so this could leave none of it."
                    raise SpecError(message, "shift")
        if not images:
            raise SpecError(
                "no input is an image. Give its group a 'shape' of rows and columns, or of "
                "channels, rows and columns."
            )
        return cls(given.shift, given.flip, tuple(images))

    def moves(self, seeds: np.ndarray, counters: np.ndarray) -> np.ndarray:
        """Each of `MOVES`, for `counters` that are by seed and tell the epoch and the row."""
        down, right, flip = (uniforms_at(seeds, ("data", "augment", n), counters) for n in MOVES)
        down, right = ((u * (2 * self.shift + 1)).astype(int) - self.shift for u in (down, right))
        return np.array([down, right, (flip < 0.5) & self.flip])
