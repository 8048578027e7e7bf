"""Parts of specs that several families share."""

import numpy as np

from cases.contest import Spec

PATTERNS = 4
RATE = 1e-7
"""Large enough to compare the changes of weights, and so small that the work stays the same."""
DESCENT = {"integrator": "block_descent", "duration": 10, "tolerance": 0}
WITHIN = {"groups": ["hidden", "hidden"]}
CLAMP = {"type": "clamp", "group": "output"}
LINEAR = {"groups__hidden__activation": "identity", "groups__output__activation": "identity"}


def rows(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).uniform(-0.8, 0.8, shape)


def weights(fan_in: int) -> Spec:
    return {"init": {"type": "normal", "std": 0.3 / fan_in**0.5}, "learn": True}


def changed(spec: Spec, **changes: object) -> Spec:
    """The spec, edited in place: `a__b=c` sets a.b to c, and None removes it."""
    for path, value in changes.items():
        *parents, key = path.split("__")
        section = spec
        for parent in parents:
            section = section[parent]
        section[key] = value
        if value is None:
            del section[key]
    return spec


def additive(n: int, points: tuple[int, ...] = (), **changes: object) -> Spec:
    """n inputs, n hidden units coupled to each other, and 2 outputs."""

    def coupling(*groups: str) -> Spec:
        return {"type": "quadratic_coupling", "groups": list(groups), "w": weights(n)}

    spec = {
        "groups": {
            "input": {"size": n},
            "hidden": {"size": n, "activation": "tanh"},
            "output": {"size": 2, "activation": "tanh"},
        },
        "energy": {
            "drive": coupling("input", "hidden"),
            "lateral": coupling("hidden", "hidden"),
            "readout": coupling("hidden", "output"),
            "bias": {"type": "bias", "group": ["hidden", "output"]},
            "leak": {"type": "integral_leak", "group": ["hidden", "output"]},
            "teacher": {"type": "teacher_forcing", "group": "output"},
        },
        "dynamics": {"integrator": "rk4", "duration": 2, "tolerance": 0},
        "data": {
            "inputs": {"input": rows(PATTERNS, *points, n)},
            "targets": {"output": rows(PATTERNS, *points, 2)},
        },
        "learning": {"rule": "contrastive", "optimizer": {"rate": RATE}, "order": "cyclic"},
    }
    return changed(spec, **changes)
