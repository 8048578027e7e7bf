"""Named families of networks."""

import math
from itertools import pairwise
from typing import Annotated, Any

from pydantic import Field, PlainValidator

from clengine.plugin import Activation, Count, Formula, Model, Parameter, SpecError, Term, Whole
from clengine_builtin.fields import windows

# Editors are told their types. They are checked at the places that a model puts them in.
AnActivation = Annotated[Any, PlainValidator(lambda given: given, Activation)]
AParameter = Annotated[Any, PlainValidator(lambda given: given, Parameter)]
ATerm = Annotated[Any, PlainValidator(lambda given: given, Term)]


class Layers(Model):
    """Groups: input, hidden (or hidden1, hidden2, ...), output. Terms: layer1, layer2, ..."""

    sizes: list[Count] = Field(
        min_length=2, description="The number of units in each layer, from the input to the output."
    )

    @property
    def names(self) -> list[str]:
        depth = len(self.sizes) - 2
        return [
            "input",
            *(["hidden"] if depth == 1 else [f"hidden{k + 1}" for k in range(depth)]),
            "output",
        ]

    def groups(self) -> dict[str, Any]:
        return {name: {"size": size} for name, size in zip(self.names, self.sizes, strict=True)}

    def layers(self, **term: Any) -> dict[str, Any]:
        given = {key: value for key, value in term.items() if value is not None}
        return {
            f"layer{k + 1}": {**given, "groups": pair}
            for k, pair in enumerate(pairwise(self.names))
        }


def _on_output(teacher: Any) -> dict[str, Any]:
    return {**(teacher if isinstance(teacher, dict) else {"type": teacher}), "group": "output"}


def _by_fan_in(limit: float) -> dict[str, Any]:
    return {"type": "uniform", "low": -limit, "high": limit, "scale": "fan_in"}


class Layered(Layers):
    """Each layer is coupled to the next.

    Groups: `input`, `hidden` (or `hidden1`, `hidden2`, ...), `output`.
    Terms: `layer1`, `layer2`, ..., `bias`, `leak`, `teacher`.
    """

    activation: AnActivation = Field(
        default="sigmoid", description="The activation of every layer but the input."
    )
    output_activation: AnActivation | None = Field(
        None, description="The activation of the output, if it differs from the others."
    )
    w: AParameter | None = Field(
        None, description="The settings of the weights `w` of every layer."
    )
    teacher: ATerm = Field(
        default="clamp", description="The term that pulls the output toward its target."
    )

    def expand(self) -> dict[str, Any]:
        groups, free = self.groups(), self.names[1:]
        for name in free:
            groups[name]["activation"] = self.activation
        groups["output"]["activation"] = self.output_activation or self.activation
        energy = self.layers(type="quadratic_coupling", w=self.w)
        energy["bias"] = {"type": "bias", "group": free}
        energy["leak"] = {"type": "integral_leak", "group": free}
        return {"groups": groups, "energy": energy | {"teacher": _on_output(self.teacher)}}


class Hopfield(Layered):
    """A deep Hopfield network for equilibrium propagation: clipped units and a linear output.

    It has the groups and terms of `layered`.
    """

    activation: AnActivation = Field(
        default="hard_sigmoid", description="The activation of the hidden layers."
    )
    output_activation: AnActivation = Field(
        default="identity", description="The activation of the output."
    )
    w: AParameter = Field(
        default={"init": _by_fan_in(0.7)},
        description="The settings of the weights `w` of every layer.",
    )
    teacher: ATerm = Field(
        default="teacher_forcing", description="The term that pulls the output toward its target."
    )


class Convolutional(Model):
    """A convolutional Hopfield network: each map is driven by the pooled filters of the one before.

    Groups: `input`, `hidden1`, `hidden2`, ... Fields: the convolutions `layer1`, ..., their
    `pooled1`, ..., and the linear read-out `output`. Terms: `link1`, ..., `leak`, `teacher`.
    """

    shape: list[Count] = Field(
        min_length=2,
        max_length=3,
        description="The shape of an input image, such as `[1, 28, 28]`.",
    )
    channels: list[Count] = Field(
        min_length=1, description="The number of channels in each hidden layer."
    )
    outputs: Count = Field(
        description="The size of the linear read-out, which has one entry for each class."
    )
    kernel: Count | list[Count] = Field(
        default=3,
        description="The side of the square kernels: one number for all layers, or one for each.",
    )
    padding: Whole | list[Whole] = Field(
        default=0,
        description="The zeros that are added on each side: one number for all layers, or one for "
        "each.",
    )
    pool: Count | list[Count] = Field(
        default=2,
        description="The side of the max-pooling window: one number for all layers, or one for "
        "each. At 1 there is no pooling.",
    )
    activation: AnActivation = Field(
        default="hard_sigmoid", description="The activation of the hidden layers."
    )
    teacher: ATerm = Field(
        default="cross_entropy", description="The term that pulls the output toward its target."
    )

    def _by_layer(self, option: str) -> list[int]:
        given, count = getattr(self, option), len(self.channels)
        if isinstance(given, list) and len(given) != count:
            raise SpecError(f"there are {count} layers, and {len(given)} values here.", option)
        return given if isinstance(given, list) else [given] * count

    def expand(self) -> dict[str, Any]:
        groups: dict[str, Any] = {"input": {"shape": self.shape}}
        fields: dict[str, Any] = {}
        energy: dict[str, Any] = {}
        below, sides = "input", self.shape[-2:]
        options = (self._by_layer(option) for option in ("kernel", "padding", "pool"))
        layers = zip(self.channels, *options, strict=True)
        for k, (channels, kernel, padding, pool) in enumerate(layers, 1):
            name, drive = f"hidden{k}", f"layer{k}"
            fields[drive] = {"type": "convolution", "of": below, "channels": channels}
            fields[drive] |= {"kernel": kernel, "padding": padding}
            if pool > 1:
                drive = f"pooled{k}"
                fields[drive] = {"type": "pool", "of": f"layer{k}", "kernel": pool}
            pooled = [windows(side, kernel, 1, padding) // pool for side in sides]
            if min(pooled) < 1:
                raise SpecError(
                    f"layer {k} needs a window of the shape {[kernel + pool - 1] * 2}, and "
                    f"{below!r} has {sides}, padded by {padding}.",
                    "channels",
                )
            groups[name] = {"shape": [channels, *pooled], "activation": self.activation}
            energy[f"link{k}"] = {"type": "site", "group": name, "formula": f"-v * {drive}"}
            below, sides = name, pooled
        fields["output"] = {"type": "linear", "of": below, "size": self.outputs}
        energy["leak"] = {"type": "integral_leak", "group": list(groups)[1:]}
        energy["teacher"] = _on_output(self.teacher)
        return {"groups": groups, "fields": fields, "energy": energy}


class Resistive(Layers):
    """Layers of nodes joined by resistors, with ideal diodes on the hidden ones.

    Groups: those of `layered`, and the halves of each hidden layer that stay above and below 0 V,
    such as `hidden_above` and `hidden_below`. Terms: `layer1`, ..., `bias`, `teacher`.
    """

    g: AParameter = Field(
        {"init": _by_fan_in(1), "bounds": [0, None]},
        description="The settings of the conductances `g` of every layer.",
    )

    def expand(self) -> dict[str, Any]:
        groups = self.groups()
        for name, size in zip(self.names[1:-1], self.sizes[1:-1], strict=True):
            halves = {"above": (0, size // 2, [0, None]), "below": (size // 2, size, [None, 0])}
            for half, (start, stop, bounds) in halves.items():
                if start < stop:
                    groups[f"{name}_{half}"] = {
                        "of": name,
                        "units": f"{start}:{stop}",
                        "bounds": bounds,
                    }
        energy = self.layers(type="resistor", g=self.g)
        energy["bias"] = {"type": "bias", "group": self.names[1:]}
        return {"groups": groups, "energy": energy | {"teacher": _on_output("teacher_forcing")}}


class PredictiveCoding(Layers):
    """Predictive coding: the energy of a layer is half its squared prediction error.

    The prediction of the output is linear. Groups: those of `layered`. Terms: `layer1`, ...,
    `teacher`.
    """

    prediction: Formula = Field(
        "max(drive + b, 0)",
        description="The prediction of a hidden unit, as a formula in its weighted input `drive` "
        "and its bias `b`.",
    )
    teacher: ATerm = Field(
        default="teacher_forcing", description="The term that pulls the output toward its target."
    )

    def expand(self) -> dict[str, Any]:
        groups = self.groups()
        energy = self.layers(
            type="projection", w={"init": _by_fan_in(1)}, parameters={"b": {"learn": True}}
        )
        for name, layer in zip(self.names[1:], energy.values(), strict=True):
            groups[name]["initial"] = "forward"
            layer["formula"] = (
                f"(v - ({'drive + b' if name == 'output' else self.prediction}))**2 / 2"
            )
        return {"groups": groups, "energy": energy | {"teacher": _on_output(self.teacher)}}


class XY(Layers):
    """Layers of coupled phases that start at random, each in a learned field.

    Groups: those of `layered`. Terms: `layer1`, ..., `field`, `teacher`.
    """

    def expand(self) -> dict[str, Any]:
        groups, angle = self.groups(), {"type": "uniform", "low": -math.pi, "high": math.pi}
        for name in self.names[1:]:
            groups[name]["initial"] = angle
        energy = self.layers(
            type="cosine_oscillator", w={"init": {"type": "normal", "scale": "fan_sum"}}
        )
        energy["field"] = {
            "type": "site",
            "group": self.names[1:],
            "formula": "-h * cos(v - psi)",
            "parameters": {"h": {"learn": True}, "psi": {"init": angle, "learn": True}},
        }
        # Unlike a cosine, this pushes hardest on a phase that is opposite its target.
        teacher = {"type": "site", "formula": "-log(1.00001 + cos(v - target))"}
        metrics = {"loss": "1 - cos(v - target)", "score": "sin(v)"}
        return {
            "groups": groups,
            "energy": energy | {"teacher": _on_output(teacher)},
            "metrics": metrics,
        }


class WinnerTakeAll(Model):
    """A winner-take-all network: `dx/dt = -x + max(b + alpha x - beta sum(x), 0)`.

    Its energy is its Lyapunov function. Group: `x`. Terms: `inhibition`, `excitation`, `input`,
    `leak`.
    """

    size: Count = Field(description="The number of units.")
    b: AParameter = Field(description="The input to each unit.")
    alpha: float = Field(1.5, description="The strength with which each unit excites itself.")
    beta: float = Field(
        1.0, description="The strength with which all units, itself included, inhibit each one."
    )

    def expand(self) -> dict[str, Any]:
        everyone = {"init": -self.beta, "shared": True}
        return {
            "groups": {"x": {"size": self.size, "activation": "relu"}},
            "energy": {
                "inhibition": {
                    "type": "quadratic_coupling",
                    "groups": ["x", "x"],
                    "diagonal": True,
                    "w": everyone,
                },
                "excitation": {
                    "type": "site",
                    "group": "x",
                    "formula": "-alpha * v**2 / 2",
                    "parameters": {"alpha": {"init": self.alpha, "shared": True}},
                },
                "input": {"type": "bias", "group": "x", "b": self.b},
                "leak": {"type": "integral_leak", "group": "x"},
            },
            "dynamics": {"flow": "rate"},
        }
