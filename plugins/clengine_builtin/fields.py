"""Types of fields."""

import math
from typing import Literal, Self

from pydantic import Field, model_validator
from sympy import Expr

from clengine.plugin import (
    Access,
    Axis,
    Count,
    EdgeField,
    FieldDefinition,
    Formula,
    FormulaField,
    IndexedField,
    Parameter,
    Positive,
    SpecError,
    Uniform,
    Units,
    Whole,
)
from clengine_builtin.terms import NamedParameters

WEIGHT = Parameter(init=Uniform(low=-1.0, high=1.0, scale="fan_in"), learn=True)
BIAS = Parameter(init=0.0, learn=True)


class Linear(IndexedField):
    """A dense layer: `Σ_i w[i, j] x[i] + b[j]`, where `x` is the group or field `of`."""

    size: Count | None = Field(default=None, description="The number of outputs.")
    shape: list[Count] | None = Field(
        default=None, description="The layout of the outputs, in place of `size`."
    )
    w: Parameter = Field(
        default=WEIGHT,
        description="The weights, with a row for each input and a column for each output.",
    )
    b: Parameter = Field(default=BIAS, description="The bias of each output.")

    @model_validator(mode="after")
    def _sized(self) -> Self:
        if not (self.size or self.shape):
            raise ValueError("a linear field needs a 'size'.")
        if self.size and self.shape and math.prod(self.shape) != self.size:
            raise ValueError(f"the shape {self.shape} does not hold {self.size} entries.")
        return self

    def definition(self, source: Units) -> FieldDefinition:
        i, j = source.axis, Axis("entry", self.size or math.prod(self.shape or []))
        return FieldDefinition(
            [j],
            "w * x",
            {"x": source.at(i)},
            [i],
            offset="b",
            parameters={"w": [i, j]},
            shape=self.shape,
        )


def _image_shape(source: Units) -> tuple[int, ...]:
    """Channels, rows and columns."""
    if len(source.shape) not in (2, 3):
        raise SpecError(
            f"{source.name!r} has the shape {list(source.shape)}, and an image has "
            "[channels, rows, columns] or [rows, columns].",
            "of",
        )
    return (1, *source.shape)[-3:]


def _pixel(source: Units, channel: Axis, row: Expr, column: Expr) -> Access:
    return source.at(channel, row, column) if len(source.shape) == 3 else source.at(row, column)


def windows(side: int, kernel: int, stride: int, padding: int = 0) -> int:
    """How many fit along one side of an image."""
    return (side + 2 * padding - kernel) // stride + 1


def _places(source: Units, kernel: int, stride: int, padding: int) -> tuple[Axis, Axis]:
    """The rows and columns at which a window fits."""
    _, *sides = _image_shape(source)
    if kernel > min(sides) + 2 * padding:
        padded = f", padded by {padding}," if padding else ""
        raise SpecError(
            f"a window of the shape {[kernel, kernel]} does not fit {source.name!r}{padded} which "
            f"has the shape {list(source.shape)}.",
            "kernel",
        )
    rows, columns = (windows(side, kernel, stride, padding) for side in sides)
    return Axis("y", rows), Axis("x", columns)


class Convolution(IndexedField):
    """The cross-correlation of an image with some kernels, plus a bias for each channel."""

    channels: Count = Field(description="The number of output channels.")
    kernel: Count = Field(description="The side of the square kernel, in pixels.")
    stride: Count = Field(default=1, description="The step from one window to the next.")
    padding: Whole = Field(
        default=0, description="The number of zeros that are added on each side of the image."
    )
    w: Parameter = Field(
        default=WEIGHT, description="The kernels, by channel, source channel, row and column."
    )
    b: Parameter = Field(default=BIAS, description="The bias of each channel.")

    def definition(self, source: Units) -> FieldDefinition:
        y, x = _places(source, self.kernel, self.stride, self.padding)
        channel, below = Axis("channel", self.channels), Axis("source", _image_shape(source)[0])
        row, column = Axis("row", self.kernel), Axis("column", self.kernel)
        top, left = self.stride * y - self.padding, self.stride * x - self.padding
        return FieldDefinition(
            [channel, y, x],
            "w * v",
            {"v": _pixel(source, below, top + row, left + column)},
            [below, row, column],
            offset="b",
            parameters={"w": [channel, below, row, column], "b": [channel]},
        )


class Pool(IndexedField):
    """The maximum or the mean of each window of an image. A remainder is dropped."""

    kernel: Count = Field(description="The side of the square window. Windows do not overlap.")
    # Every plugin's class has a `kind` already.
    statistic: Literal["max", "mean"] = Field(
        default="max",
        alias="kind",
        description="What is taken of each window. Of equal maxima, the first takes all of the "
        "force.",
    )

    def definition(self, source: Units) -> FieldDefinition:
        y, x = _places(source, self.kernel, self.kernel, 0)
        channel = Axis("channel", _image_shape(source)[0])
        row, column = Axis("row", self.kernel), Axis("column", self.kernel)
        pixel = {"v": _pixel(source, channel, self.kernel * y + row, self.kernel * x + column)}
        axes = [channel, y, x][-len(source.shape) :]
        if self.statistic == "max":
            return FieldDefinition(axes, "v", pixel, [row, column], "max")
        return FieldDefinition(axes, f"v / {self.kernel**2}", pixel, [row, column])


class Difference(EdgeField):
    """The difference `x[i] - x[j]` across each edge, such as a voltage drop.

    If the group `of` has components, so has the difference.
    """

    period: Positive | None = Field(
        default=None,
        description="The side of a periodic box. Each component is wrapped to the nearest image.",
    )

    def field_formula(self, components: int) -> str:
        return "vi - vj" if self.period is None else nearest_image("period")


def nearest_image(side: str) -> str:
    """The formula for `vi - vj` in a periodic box."""
    return f"vi - vj - {side} * floor((vi - vj) / {side} + 0.5)"


class UserField(FormulaField):
    """A formula in groups, earlier fields and parameters, entry by entry.

    The bare text of a formula stands for this type.
    """

    formula: Formula = Field(description="The value of one entry.")
    parameters: NamedParameters = Field(
        default={},
        description="The parameters that the formula names. Each is fixed unless it has `learn: "
        "true`.",
    )

    def field_formula(self) -> str:
        return self.formula

    def declared_parameters(self) -> dict[str, Parameter]:
        return self.parameters
