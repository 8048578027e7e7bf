"""A linear layer under a clamp. It learns by the delta rule, which a NumPy loop can follow."""

import numpy as np

import clengine

RANDOM = np.random.default_rng(5)
X = RANDOM.normal(size=(12, 3))
Y = X @ [[1.0], [-2.0], [0.5]] + 0.3 * RANDOM.normal(size=(12, 1))
FIRST = RANDOM.normal(size=(3, 1))


def spec(x=X, y=Y, first=FIRST, **learning):
    return {
        "groups": {"x": {"size": len(first)}, "y": {"size": first.shape[1]}},
        "energy": {
            "link": {"type": "quadratic_coupling", "groups": ["x", "y"], "w": first},
            "leak": {"type": "integral_leak", "group": "y"},
            "teacher": {"type": "clamp", "group": "y"},
        },
        "dynamics": {"integrator": "block_descent", "duration": 2},
        "data": {"inputs": {"x": x}, "targets": {"y": y}},
        "learning": {"rule": "contrastive", "optimizer": {"rate": 0.1}, "order": "cyclic"}
        | learning,
        "record": {"weights": 1, "trajectories": "none"},
    }


def run(given, changes=None, backend="numpy", **options):
    return clengine.run(given, set=changes or {}, backend=backend, **options)


def gradient(w, x=X, y=Y):
    return x.T @ (x @ w - y) / len(x)


def loss(w, x=X, y=Y):
    return ((x @ w - y) ** 2).sum() / 2 / len(x)
