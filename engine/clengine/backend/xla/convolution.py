"""Finds the sums of products that are convolutions, and hands them to XLA's own.

The **image** is read at an index that joins an axis of the result, the **place**, to a summed one,
the **tap**. The other factors are the **kernel**, which does not depend on the place.

    out[y]       = Σ_r image[s * y + r] · w[r]             the value, with the stride s
    gradient[r]  = Σ_y image[s * y + r] · adjoint[y]       here the kernel is the adjoint
    passed[n]    = Σ_r adjoint[(n - r) / s] · w[r]         the way back, where that index exists

An index only suggests a window. Its values and its mask are then compared with the window's, so it
does not matter how a plan spells them.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import sympy
from sympy import Expr

from clengine.backend.arrays import Grid, State
from clengine.formula.evaluate import Getter, evaluate
from clengine.formula.functions import FloorDivide, Larger, Smaller, Where
from clengine.plan.ir.statements import Assign, Block, Ref, Scope, Statement, refs_in, symbols_in
from clengine.system.symbols import Axis

MOST_WINDOWS = 3
"""A GPU has no convolution in more dimensions."""


@dataclass(frozen=True)
class Window:
    """One dimension: `pixel = (stride * place + dilation * tap + offset) / spacing`.

    A summand counts if that is a whole number within the axis `pixel`.
    """

    place: Axis
    tap: Axis
    pixel: Axis
    stride: int
    dilation: int
    offset: int
    spacing: int

    @property
    def padding(self) -> tuple[int, int]:
        span = self.dilation * (self.tap.size - 1)
        first = self.offset + min(span, 0)
        last = self.offset + max(span, 0) + self.stride * (self.place.size - 1)
        return -first, last - self.spacing * (self.pixel.size - 1)


@dataclass(frozen=True)
class RecognisedConvolution:
    image: Expr
    """Over the pixels of the windows."""
    kernel: Expr
    windows: tuple[Window, ...]
    over: tuple[Axis, ...]

    def on(self, grid: Grid) -> Getter:
        """The sum, as an array on the grid of the result's axes."""
        wide = replace(grid, axes=grid.axes + self.over)
        pixels = {window.place: window.pixel for window in self.windows}
        of_pixels = replace(wide, axes=tuple(pixels.get(axis, axis) for axis in wide.axes))
        image = of_pixels.spread(self.image, tuple(pixels.values()))
        kernel = wide.spread(self.kernel, self.over)
        places = [1 + wide.axes.index(window.place) for window in self.windows]
        taps = [1 + wide.axes.index(window.tap) for window in self.windows]
        summed = tuple(range(1 + len(grid.axes), 1 + len(wide.axes)))

        def convolve(state: State) -> Any:
            return self._of_arrays(image(state), kernel(state), places, taps, summed)

        return convolve

    def _of_arrays(
        self, image: Any, kernel: Any, places: list[int], taps: list[int], summed: tuple[int, ...]
    ) -> Any:
        """Both have the rank of the grid. Their extents tell what each other dimension is for."""
        sources = [k for k in summed if k not in taps]
        kernel = kernel.sum([k for k in sources if image.shape[k] == 1], keepdims=True)
        others = [k for k in range(image.ndim) if k not in (*places, *summed)]
        batch = [k for k in others if kernel.shape[k] == 1]
        channels = [k for k in others if k not in batch and image.shape[k] == 1]
        groups = [k for k in others if k not in (*batch, *channels)]  # as the members of a sweep
        backward = [tap for tap, w in zip(taps, self.windows, strict=True) if w.dilation < 0]
        letters = "XYZ"[: len(places)]
        one_group = partial(
            jax.lax.conv_general_dilated,
            window_strides=[window.stride for window in self.windows],
            padding=[window.padding for window in self.windows],
            lhs_dilation=[window.spacing for window in self.windows],
            rhs_dilation=[abs(window.dilation) for window in self.windows],
            dimension_numbers=(f"N{letters}C", f"{letters}IO", f"N{letters}C"),
            precision="highest",  # on a GPU, float32 products would otherwise keep only 10 bits
        )
        found = jax.vmap(one_group)(
            _merged(image, [groups, batch, *([k] for k in places), sources]),
            _merged(jnp.flip(kernel, backward), [groups, *([k] for k in taps), sources, channels]),
        )
        shape = [image.shape[k] for k in (*groups, *batch)]
        shape += [window.place.size for window in self.windows]
        shape += [kernel.shape[k] for k in channels]
        return found.reshape(shape).transpose(np.argsort([*groups, *batch, *places, *channels]))


def _merged(array: Any, parts: list[list[int]]) -> Any:
    """With one dimension for each part. Those that are in no part have the extent 1."""
    order = [k for part in parts for k in part]
    order += [k for k in range(array.ndim) if k not in order]
    return array.transpose(order).reshape([math.prod(array.shape[k] for k in p) for p in parts])


def convolution_in(product: Expr, over: tuple[Axis, ...]) -> RecognisedConvolution | None:
    """The sum of a product over some axes, if it is one."""
    factors, masks = _factors_and_masks(product)
    for ref in sorted(refs_in(product), key=str):
        windows = {index: w for index in ref.index if (w := _window(index, over, masks))}
        places, taps = ({getattr(w, end) for w in windows.values()} for end in ("place", "tap"))
        if not 0 < len(places) == len(taps) == len(windows) <= MOST_WINDOWS:
            continue
        # The windows stand for their own masks.
        left = [m for m in masks if not any(_is_of(m, w.place, w.tap) for w in windows.values())]
        image = sympy.Mul(*(factor for factor in factors if places & symbols_in(factor)))
        image = image.xreplace({index: window.pixel for index, window in windows.items()})
        kernel = sympy.Mul(*(factor for factor in factors if not places & symbols_in(factor)))
        kernel = Where(sympy.Mul(*left), kernel, 0)
        if (places | taps) & symbols_in(image):
            continue
        if (places | taps) & symbols_in(kernel) == taps:
            return RecognisedConvolution(image, kernel, tuple(windows.values()), over)
    return None


def _factors_and_masks(product: Expr) -> tuple[list[Expr], list[Expr]]:
    """It is the product of the factors where no mask is 0, and else 0."""
    factors, masks = [], []
    for factor in sympy.Mul.make_args(product):
        if isinstance(factor, Where) and factor.args[2] == 0 and not refs_in(factor.args[0]):
            inner, inner_masks = _factors_and_masks(factor.args[1])
            factors += inner
            masks += [*inner_masks, *sympy.Mul.make_args(factor.args[0])]
        else:
            factors.append(factor)
    return factors, masks


def _is_of(mask: Expr, place: Axis, tap: Axis) -> bool:
    return place in symbols_in(mask) and symbols_in(mask) <= {place, tap}


def _window(index: Expr, over: tuple[Axis, ...], masks: list[Expr]) -> Window | None:
    axes = sorted(symbols_in(index), key=lambda axis: axis in over)
    is_summed = [isinstance(axis, Axis) and axis in over for axis in axes]
    if is_summed != [False, True]:  # a window has one place and one tap
        return None
    place, tap = axes
    linear, spacing = index, sympy.S.One
    while isinstance(linear, Larger | Smaller):
        linear = linear.args[0]
    if isinstance(linear, FloorDivide):
        linear, spacing = linear.args
    stride, dilation = linear.coeff(place), linear.coeff(tap)
    numbers = stride, dilation, linear - stride * place - dilation * tap, spacing
    if not (isinstance(place, Axis) and all(number.is_Integer for number in numbers)):
        return None
    if stride < 1 or dilation == 0 or spacing < 1:
        return None
    values = dict(zip(axes, np.indices((place.size, tap.size)), strict=True))
    mask = sympy.Mul(*(each for each in masks if _is_of(each, place, tap)))
    read, counts = np.broadcast_arrays(evaluate(index, values), evaluate(mask, values) != 0)
    size = int(read[counts].max(initial=0)) + 1
    pixel, rest = np.divmod(evaluate(linear, values), int(spacing))
    exists = (rest == 0) & (pixel >= 0) & (pixel < size)
    if not (counts.any() and (counts == exists).all() and (read == pixel)[counts].all()):
        return None
    return Window(place, tap, Axis(f"{place.name}.pixel", size), *map(int, numbers))


def is_plain_sum(statement: Assign) -> bool:
    return bool(statement.over) and statement.how == "sum" and not statement.span


def with_joined_sums(body: list[Statement]) -> list[Statement]:
    """A convolution may come as two sums: first over the channels, and then over the taps.

    The second is rewritten to do both. The first is then of no use, unless something else reads it.
    """
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, Block):
            statement = replace(statement, body=with_joined_sums(statement.body))
        elif result and isinstance(statement, Assign) and isinstance(result[-1], Assign):
            statement = _joined(result[-1], statement) or statement
        result.append(statement)
    return result


def _joined(first: Assign, second: Assign) -> Assign | None:
    buffer, axes = first.target.buffer, first.target.index
    if not (is_plain_sum(first) and is_plain_sum(second) and buffer.scope is Scope.TEMPORARY):
        return None
    if axes != first.axes or set(first.over) & {*second.axes, *second.over}:
        return None
    # Only as a plain factor can one sum be moved into another.
    for factor in _factors_and_masks(second.value)[0]:
        is_read = isinstance(factor, Ref) and factor.buffer == buffer
        if is_read and second.value.count(buffer) == 1:
            summand = first.value.xreplace(dict(zip(axes, factor.index, strict=True)))
            value, over = second.value.xreplace({factor: summand}), second.over + first.over
            if convolution_in(value, over):
                return replace(second, value=value, over=over)
    return None
