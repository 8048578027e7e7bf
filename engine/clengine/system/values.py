"""The arrays behind a system: given, read from files, or drawn from a seed."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from clengine.errors import Place, SpecError
from clengine.plugin.values import Distribution
from clengine.system.definition import Mirror, Term
from clengine.system.streams import uniforms
from clengine.system.symbols import Axis, shape_of


def differ(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Where two arrays are further apart than rounding. An infinity equals itself."""
    sizes = np.abs(1.0 * one)
    slack = 1e-12 * sizes.max(where=np.isfinite(sizes), initial=0)
    return ~np.isclose(one, other, rtol=0, atol=slack)


@dataclass(frozen=True)
class Symmetry:
    """Which entries of a term's parameter are one number, and which are always zero.

    It applies to the last axes of an array, so members and snapshots may lead.
    """

    term: Term
    diagonal_acts: bool = True
    """Whether an entry that joins a unit to itself would change a force."""
    has_diagonal_key: bool = False
    """Whether `diagonal: true` would give such an entry a meaning."""

    @cached_property
    def _mirrors(self) -> list[tuple[Mirror, np.ndarray]]:
        """Each with a mask of the entries that stand for their images too."""
        index, found = np.indices(shape_of(self.term.axes), sparse=True), []
        for mirror in self.term.mirrors:
            keep = index[mirror.swapped[0]] <= index[mirror.swapped[1]]
            if mirror.reversed is not None:
                late = 2 * index[mirror.reversed] - (self.term.axes[mirror.reversed].size - 1)
                keep = (late < 0) | ((late == 0) & keep)
            found.append((mirror, keep))
        return found

    def _image(self, mirror: Mirror, array: np.ndarray) -> np.ndarray:
        rank = len(self.term.axes)
        if mirror.reversed is not None:
            array = np.flip(array, mirror.reversed - rank)
        return array.swapaxes(mirror.swapped[0] - rank, mirror.swapped[1] - rank)

    @cached_property
    def _distinct(self) -> Any:
        index = np.indices(shape_of(self.term.axes), sparse=True)
        distinct: Any = True
        if not self.term.diagonal:
            for a, b in self.term.distinct:
                distinct = distinct & (index[a] != index[b])
        return distinct

    def impose(self, array: np.ndarray) -> np.ndarray:
        for mirror, keep in self._mirrors:
            array = np.where(keep, array, self._image(mirror, array))
        return np.where(self._distinct, array, 0)

    def is_kept_by(self, other: "Symmetry | None") -> bool:
        """Whether an array with that symmetry has this one too."""
        if other is None or not (self.term.is_ordered or other.term.mirrors == self.term.mirrors):
            return False
        if self.term.is_ordered:
            return other.term.skips_self_pairs
        return self.term.diagonal or not other.term.diagonal

    def check(self, array: np.ndarray) -> None:
        filled = np.argwhere(np.where(self._distinct, 0, array))
        if len(filled) and self.diagonal_acts:
            hint = ", or add 'diagonal: true'" if self.has_diagonal_key else ""
            raise SpecError(
                f"entry {filled[0].tolist()} joins a unit to itself. Set it to 0{hint}."
            )
        self.check_mirrored(array)

    def check_mirrored(self, array: np.ndarray) -> None:
        """Whatever stands on the diagonal."""
        array = np.where(self._distinct, array, 0)
        for mirror, _ in self._mirrors:
            if len(unequal := np.argwhere(differ(array, self._image(mirror, array)))):
                is_delay = mirror.reversed is not None
                rule = "w[d, i, j] = w[points - 2 - d, j, i]" if is_delay else "symmetric"
                raise SpecError(
                    f"within one group this must be {rule}, but entry {unequal[0].tolist()} "
                    "differs from its mirror image."
                )


class Derived(ABC):
    """Entries that follow from other parts of the spec, which may be drawn."""

    @abstractmethod
    def of(self, seeds: np.ndarray) -> np.ndarray:
        """For each seed, along a new first axis."""


@dataclass(frozen=True, eq=False)
class Source:
    """Where the entries of a quantity come from."""

    place: Place
    axes: tuple[Axis, ...]
    value: float | np.ndarray | Distribution | Derived
    symmetry: Symmetry | None = None
    bounds: tuple["Source | None", "Source | None"] = (None, None)
    fan_in: int | None = None
    """How many entries feed one unit, unless those are all but the last axis."""

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.axes)

    def draw(self, seeds: np.ndarray) -> np.ndarray:
        """The value for each seed, along a new first axis."""
        if isinstance(self.value, Distribution):
            drawn = uniforms(seeds, self.place, math.prod(self.shape))
            array = self.value.quantile(drawn).reshape(len(seeds), *self.shape)
            if self.value.scale:
                fan = self.fan_in or math.prod(self.shape[:-1])
                if self.value.scale == "fan_sum":
                    fan += math.prod(self.shape) // fan
                array /= math.sqrt(fan)
        elif isinstance(self.value, Derived):
            array = self.value.of(seeds)
        else:
            array = np.broadcast_to(self.value, (1, *self.shape))
        return np.broadcast_to(self.tied(self.clipped(array, seeds)), (len(seeds), *self.shape))

    def clipped(self, array: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """Values by seed, within the bounds of each seed."""
        if not any(self.bounds):
            return array
        low, high = (bound.draw(seeds) if bound else None for bound in self.bounds)
        return np.clip(array, low, high)

    def tied(self, array: np.ndarray) -> np.ndarray:
        """An array that ends in these axes, with their symmetry imposed if they have one."""
        return self.symmetry.impose(array) if self.symmetry else array
