"""Units with two values. The two sides draw different samples, so their means agree only roughly.

`sampling.py` times lattices and restricted machines beside other libraries.
"""

import numpy as np
from scipy.special import expit

import clengine
from cases.contest import calls
from cases.specs import rows, weights

CHAINS, SWEEPS = 64, 30


def annealed(n):
    """64 chains of n spins, all coupled to each other, are cooled. Their mean is compared."""
    bias = 4 * rows(n)
    net = clengine.Network(
        {
            "groups": {"input": {"size": 1}, "spins": {"size": n, "values": [-1, 1]}},
            "energy": {
                "link": {"type": "quadratic_coupling", "groups": ["spins"] * 2, "w": weights(n)},
                "field": {"type": "quadratic_coupling", "groups": ["input", "spins"], "w": [bias]},
            },
            "dynamics": {
                "integrator": "gibbs",
                "duration": SWEEPS,
                "temperature": "0.5 + 2 * exp(-t / 2)",
            },
            "data": {"inputs": {"input": 1}},
        }
    )
    w, random = np.array(net.parameters["link_w"]), np.random.default_rng(0)

    def script():
        spins = np.full((n, CHAINS), -1.0)
        for temperature in 0.5 + 2 * np.exp(-np.arange(SWEEPS) / 2):
            thresholds = random.logistic(0, temperature / 2, spins.shape) - bias[:, None]
            for unit in range(n):
                spins[unit] = np.sign(w[unit] @ spins - thresholds[unit])
        return {"mean": spins.mean(axis=1)}

    def ours():
        state = net.relax({"input": np.ones((CHAINS, 1))}, forces=False)
        return {"mean": state.v["spins"].mean(axis=0)}

    return calls(ours, script, tolerance=0.2)


def layered(n):
    """Two layers of n units with the values 0 and 1. The mean is over 64 chains."""
    bias = 4 * rows(n)
    group = {"size": n, "values": [0, 1]}
    net = clengine.Network(
        {
            "groups": {"input": {"size": 1}, "lower": group, "upper": group},
            "energy": {
                "link": {"type": "quadratic_coupling", "groups": ["lower", "upper"]},
                "field": {"type": "quadratic_coupling", "groups": ["input", "lower"], "w": [bias]},
            },
            "dynamics": {"integrator": "gibbs", "duration": SWEEPS},
            "data": {"inputs": {"input": 1}},
        }
    )
    w, random = np.array(net.parameters["link_w"]), np.random.default_rng(0)

    def script():
        upper = np.zeros((CHAINS, n))
        for _ in range(SWEEPS):
            lower = 1.0 * (random.random(upper.shape) < expit(upper @ w.T + bias))
            upper = 1.0 * (random.random(upper.shape) < expit(lower @ w))
        return {"mean": lower.mean(axis=0)}

    def ours():
        state = net.relax({"input": np.ones((CHAINS, 1))}, forces=False)
        return {"mean": state.v["lower"].mean(axis=0)}

    return calls(ours, script, tolerance=0.2)


CASES = {
    "gibbs, all pairs, annealed": (annealed, 12, 500),
    "gibbs, two layers": (layered, 12, 1000),
}
