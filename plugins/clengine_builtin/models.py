"""Named families of networks."""

from itertools import pairwise
from typing import Any

from pydantic import Field

from clengine.plugin import Count, Model


class Layered(Model):
    """A chain of layers, each coupled to the next, with the output clamped by the teacher.

    Groups: input, hidden (or hidden1, hidden2, ...), output.
    Terms: layer1, layer2, ..., bias, leak, teacher.
    """

    sizes: list[Count] = Field(min_length=2)
    activation: Any = "sigmoid"
    output_activation: Any = Field(None, description="The same as the others, unless given.")
    w: Any = Field(None, description="The parameter w of every layer.")
    teacher: Any = "clamp"

    def expand(self) -> dict[str, Any]:
        depth = len(self.sizes) - 2
        hidden = ["hidden"] if depth == 1 else [f"hidden{k + 1}" for k in range(depth)]
        names = ["input", *hidden, "output"]
        groups: dict[str, Any] = {n: {"size": s} for n, s in zip(names, self.sizes, strict=True)}
        for name in hidden:
            groups[name]["activation"] = self.activation
        groups["output"]["activation"] = self.output_activation or self.activation
        w = {} if self.w is None else {"w": self.w}
        teacher = self.teacher if isinstance(self.teacher, dict) else {"type": self.teacher}
        energy = {
            f"layer{k + 1}": {"type": "quadratic_coupling", "groups": pair, **w}
            for k, pair in enumerate(pairwise(names))
        }
        energy["bias"] = {"type": "bias", "group": names[1:]}
        energy["leak"] = {"type": "integral_leak", "group": names[1:]}
        energy["teacher"] = {**teacher, "group": "output"}
        return {"groups": groups, "energy": energy}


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
