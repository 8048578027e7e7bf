"""Named families of networks."""

import math
from itertools import pairwise
from typing import Any

from pydantic import Field

from clengine.plugin import Count, Formula, Model


class Layers(Model):
    """Groups: input, hidden (or hidden1, hidden2, ...), output. Terms: layer1, layer2, ..."""

    sizes: list[Count] = Field(min_length=2)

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
    """Each layer is coupled to the next. Further terms: bias, leak, teacher."""

    activation: Any = "sigmoid"
    output_activation: Any = Field(None, description="The same as the others, unless given.")
    w: Any = Field(None, description="The parameter w of every layer.")
    teacher: Any = "clamp"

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
    """A deep Hopfield network for equilibrium propagation: clipped units and a linear output."""

    activation: Any = "hard_sigmoid"
    output_activation: Any = "identity"
    w: Any = {"init": _by_fan_in(0.7)}
    teacher: Any = "teacher_forcing"


class Resistive(Layers):
    """Layers of nodes joined by resistors. Ideal diodes keep half of each hidden layer above 0 V,
    and half below. Further terms: bias, teacher."""

    g: Any = Field({"init": _by_fan_in(1), "bounds": [0, None]}, description="Of every layer.")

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
    """Each layer pays for how far it is from what the one before predicts. The last is linear."""

    prediction: Formula = Field("max(drive + b, 0)", description="Of a hidden layer.")
    teacher: Any = "teacher_forcing"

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
    """Layers of coupled phases, each in a learned field. Further terms: field, teacher."""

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
    """dx/dt = -x + max(b + alpha x - beta sum(x), 0), whose energy is its Lyapunov function.

    Group: x. Terms: inhibition, excitation, input, leak.
    """

    size: Count
    b: Any = Field(description="The input to each unit.")
    alpha: float = Field(1.5, description="Self-excitation.")
    beta: float = Field(1.0, description="Inhibition by all units, itself included.")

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
