"""Units with two values. The two sides draw different samples, so their means agree only roughly.

`sampling.py` times lattices and restricted machines beside other libraries.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, logsumexp

import clengine
from cases.contest import Contest, calls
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


def triples(n):
    """Each of n spins is in about nine triples. The mean is over 64 chains."""
    random, bias = np.random.default_rng(0), 4 * rows(n)
    sets = np.unique(np.sort([random.choice(n, 3, replace=False) for _ in range(3 * n)]), axis=0)
    w = rows(len(sets)) / 2
    net = clengine.Network(
        {
            "groups": {"input": {"size": 1}, "spins": {"size": n, "values": [-1, 1]}},
            "energy": {
                "link": {"type": "higher_order", "groups": ["spins"] * 3, "edges": sets, "w": w},
                "field": {"type": "quadratic_coupling", "groups": ["input", "spins"], "w": [bias]},
            },
            "dynamics": {"integrator": "gibbs", "duration": SWEEPS},
            "data": {"inputs": {"input": 1}},
        }
    )
    colours = np.full(n, -1)
    for unit in range(n):
        taken = colours[sets[(sets == unit).any(axis=1)]]
        colours[unit] = np.setdiff1d(np.arange(n), taken)[0]
    blocks = []  # of each colour: its units, their weights by triple, and each triple's partners
    for units in (np.flatnonzero(colours == colour) for colour in range(colours.max() + 1)):
        which, place = np.nonzero(np.isin(sets, units))
        ends = np.searchsorted(units, sets[which, place]), np.arange(len(which))
        own = csr_array((w[which], ends), (len(units), len(which)))
        blocks.append((units, own, sets[which, place - 1], sets[which, place - 2]))

    def script():
        spins = np.full((n, CHAINS), -1.0)
        for _ in range(SWEEPS):
            thresholds = random.logistic(0, 0.5, spins.shape) - bias[:, None]
            for units, own, one, other in blocks:
                spins[units] = np.sign(own @ (spins[one] * spins[other]) - thresholds[units])
        return {"mean": spins.mean(axis=1)}

    def ours():
        state = net.relax({"input": np.ones((CHAINS, 1))}, forces=False)
        return {"mean": state.v["spins"].mean(axis=0)}

    return calls(ours, script, tolerance=0.2)


def likelihood(n, hidden=12):
    """A restricted machine with n visible units. A unit is one row, whose input has its own sum."""
    w, drive = rows(n, hidden) / 4, rows(1, hidden)
    result = clengine.run(
        {
            "groups": {
                "input": {"size": 1},
                "visible": {"size": n, "values": [0, 1]},
                "hidden": {"size": hidden, "values": [0, 1]},
            },
            "energy": {
                "link": {"type": "quadratic_coupling", "groups": ["visible", "hidden"], "w": w},
                "field": {"type": "quadratic_coupling", "groups": ["input", "hidden"], "w": drive},
            },
            "dynamics": {"integrator": "gibbs", "duration": 1},
            "data": {"inputs": {"input": 1}},
        }
    )
    states = 1.0 * ((np.arange(2**hidden)[:, None] >> np.arange(hidden)) & 1)

    def given(units):
        return {"input": rows(units, 1), "visible": 1.0 * (rows(units, n) > 0)}

    def script(units):
        found = []
        for x, image in zip(*given(units).values(), strict=True):
            whole = logsumexp(np.logaddexp(0, states @ w.T).sum(axis=1) + states @ (x @ drive))
            found.append(np.logaddexp(0, image @ w + x @ drive).sum() - whole)
        return {"log p": np.array(found)}

    def ours(units):
        return {"log p": clengine.log_likelihood(result, given(units)).values}

    return Contest(ours, script, plans=True)


CASES = {
    "gibbs, triples": (triples, 12, 2000),
    "log_likelihood": (likelihood, 20, 784),
    "gibbs, all pairs, annealed": (annealed, 12, 500),
    "gibbs, two layers": (layered, 12, 1000),
}
