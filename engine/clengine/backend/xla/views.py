"""Indices that only rearrange an array, as slices and reshapes. A gather would read entry by entry.

    flat[144 * c + 12 * y + x]          a reshape
    image[2 * y + row]                  a slice and a reshape: the windows of a pool
    pooled[y // 2]                      each entry twice
    image[min(max(y - 1, 0), 11)]       the entries at the edges twice

Such an index is a number with **digits**, each of which follows one axis.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import sympy
from sympy import Expr

from clengine.formula.evaluate import evaluate
from clengine.plan.ir.statements import Buffer, Ref, symbols_in
from clengine.system.symbols import Axis, shape_of


@dataclass(frozen=True)
class Digit:
    """Along its axis it counts from 0, and takes each value `repeats` times, but for its ends."""

    axis: Axis
    stride: int
    count: int
    repeats: int
    extra: tuple[int, int]
    """How many more times it takes its first value, and its last."""

    def stretched(self, array: Any, dimension: int) -> Any:
        if self.count == self.axis.size:
            return array
        widths = [self.extra if k == dimension else (0, 0) for k in range(array.ndim)]
        return jnp.pad(jnp.repeat(array, self.repeats, dimension), widths, mode="edge")


@dataclass(frozen=True)
class BufferView:
    """Some entries of a buffer, as an array with one dimension for each digit."""

    buffer: Buffer
    slices: tuple[slice, ...]
    digits: tuple[Digit, ...]

    @property
    def ref(self) -> Ref:
        """Stands for the same entries, with plain axes for indices."""
        buffer, axes = self.buffer, [digit.axis for digit in self.digits]
        return Buffer(f"view of {buffer.name}", shape_of(axes), buffer.scope, buffer.kind).at(*axes)

    @property
    def index(self) -> tuple[slice, ...]:
        return (slice(None), *self.slices) if self.buffer.is_local else self.slices

    @property
    def has_repeats(self) -> bool:
        return any(digit.count < digit.axis.size for digit in self.digits)

    def of(self, array: Any) -> Any:
        first = int(self.buffer.is_local)
        patterns, members = array.shape[:first], array.shape[len(self.index) :]
        array = array[self.index].reshape(*patterns, *(d.count for d in self.digits), *members)
        for dimension, digit in enumerate(self.digits, first):
            array = digit.stretched(array, dimension)
        return array


def view_of(ref: Ref) -> BufferView | None:
    """None if `ref` needs a gather, or not even a view."""
    is_plain = all(isinstance(index, Axis) or index.is_Integer for index in ref.index)
    if is_plain or not all(isinstance(s, Axis) for index in ref.index for s in symbols_in(index)):
        return None
    slices, digits = [], []
    for index, size in zip(ref.index, ref.buffer.shape, strict=True):
        found = _digits(index)
        if found is None:
            return None
        start = int(evaluate(index, dict.fromkeys(symbols_in(index), 0)))
        moving = [digit for digit in found if digit.count > 1]
        step = stride = moving[-1].stride if moving else 1
        for digit in reversed(moving):
            if digit.stride != stride:  # there are gaps between its values, or they overlap
                return None
            stride *= digit.count
        last = start + stride - step
        if start < 0 or last >= size:
            return None
        slices.append(slice(start, last + 1, step))
        digits += found
    if not digits or len({digit.axis for digit in digits}) < len(digits):
        return None
    return BufferView(ref.buffer, tuple(slices), tuple(digits))


def _digits(index: Expr) -> list[Digit] | None:
    """The one with the longest stride comes first."""
    by_axis: dict[Axis, Expr] = {}
    for term in sympy.Add.make_args(index):
        if len(symbols_in(term)) > 1:
            return None
        for axis in symbols_in(term):
            by_axis[axis] = by_axis.get(axis, 0) + term
    digits = []
    for axis, term in by_axis.items():
        values = np.asarray(evaluate(term, {axis: np.arange(axis.size)})).astype(int)
        steps = np.unique(np.diff(values))
        steps = steps[steps != 0]
        if len(steps) > 1 or (steps < 0).any():
            return None
        times = np.unique(values, return_counts=True)[1].tolist()
        repeats = min(times)
        if set(times[1:-1]) - {repeats}:
            return None
        extra = times[0] - repeats, times[-1] - repeats
        digits.append(Digit(axis, math.prod(steps.tolist()), len(times), repeats, extra))
    return sorted(digits, key=lambda digit: (-digit.stride, digit.axis.name))
