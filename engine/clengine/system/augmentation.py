"""Shifting and mirroring the training images, by draws that follow from the seed alone."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from clengine.errors import SpecError
from clengine.plugin.sources import Augment
from clengine.spec.schema import Spec
from clengine.system.streams import uniforms_at


@dataclass(frozen=True)
class Moves:
    """For each of some presentations. An image is mirrored first, and then shifted."""

    down: np.ndarray
    right: np.ndarray
    is_flipped: np.ndarray


@dataclass(frozen=True)
class Augmentation:
    shift: int
    flip: bool
    images: dict[str, tuple[int, int, int]]
    """The inputs that it applies to, each with its rows, columns and components."""

    @classmethod
    def of(cls, given: Augment, inputs: list[str], spec: Spec) -> "Augmentation | None":
        if not (given.shift or given.flip):
            return None
        images = {}
        for name in inputs:
            group = spec.groups[name]
            if group.shape and len(group.shape) in (2, 3):
                rows, columns = group.shape[-2:]
                images[name] = rows, columns, spec.groups[group.of or name].components
                if given.shift >= min(rows, columns):
                    message = f"{name!r} is {rows} by {columns}, so this could leave none of it."
                    raise SpecError(message, "shift")
        if not images:
            raise SpecError(
                "no input is an image. Give its group a 'shape' of rows and columns, or of "
                "channels, rows and columns."
            )
        return cls(given.shift, given.flip, images)

    def moves(self, seeds: np.ndarray, counters: np.ndarray) -> Moves:
        """`counters` are by seed, and tell the epoch and the row. The result is flat."""
        down, right, flip = (
            uniforms_at(seeds, ("data", "augment", name), counters).ravel()
            for name in ("down", "right", "flip")
        )
        down, right = ((u * (2 * self.shift + 1)).astype(int) - self.shift for u in (down, right))
        return Moves(down, right, (flip < 0.5) & self.flip)

    def moved(self, group: str, rows: np.ndarray, moves: Moves) -> np.ndarray:
        """All channels of a row move alike, and so do all points of a path."""
        (height, width, components), margin = self.images[group], self.shift
        images = rows.reshape(len(rows), -1, height, width, components)
        framed = (*images.shape[:2], height + 2 * margin, width + 2 * margin, components)
        padded = np.zeros(framed, rows.dtype)
        inside = padded[:, :, margin : margin + height, margin : margin + width]
        inside[...] = images
        inside[moves.is_flipped] = images[moves.is_flipped, :, :, ::-1]
        windows = sliding_window_view(padded, (height, width), axis=(2, 3))
        chosen = windows[np.arange(len(rows)), :, margin - moves.down, margin - moves.right]
        return np.moveaxis(chosen, 2, -1).reshape(rows.shape)
