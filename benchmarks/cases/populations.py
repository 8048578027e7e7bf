"""Simulations of n units that do not learn. A unit of work is one phase from a random state."""

import numpy as np
from scipy import sparse
from scipy.integrate import solve_ivp

import clengine
from cases.contest import calls
from cases.specs import rows, weights
from cases.steps import DT, STEPS, rk4

BIAS = 0.1


def population(n, term, activation="identity", **dynamics):
    spec = {
        "groups": {"x": {"size": n, "activation": activation, "initial": np.abs(rows(n))}},
        "energy": {
            "coupling": {"type": "cosine_oscillator", "groups": ["x", "x"], **term},
            "bias": {"type": "bias", "group": "x", "b": BIAS},
            "leak": {"type": "integral_leak", "group": "x"},
        },
        "dynamics": {"integrator": "rk4", "duration": STEPS * DT, "tolerance": 0, **dynamics},
    }
    return clengine.Network(spec), spec["groups"]["x"]["initial"]


def simulation(net, script, **options):
    return calls(
        lambda: {"x": net.relax({}, forces=False).v["x"]}, lambda: {"x": script()}, **options
    )


def kuramoto(net, first, product):
    def velocity(x):
        cos, sin = np.cos(x), np.sin(x)
        return cos * product(sin) - sin * product(cos) + BIAS - x

    return simulation(net, lambda: rk4(velocity, first))


def dense(n):
    net, first = population(n, {"w": weights(n)})
    return kuramoto(net, first, np.array(net.parameters["coupling_w"]).dot)


def shared(n):
    net, first = population(n, {"w": {"init": 0.1 / n, "shared": True}})
    return kuramoto(net, first, lambda wave: 0.1 / n * wave.sum())


def couplings(net, name):
    """The symmetric matrix of a parameter on edges."""
    layout = net.result()
    ends, size = (layout["coupling_i"].values, layout["coupling_j"].values), layout.sizes["x"]
    upper = sparse.csr_array((net.parameters[name], ends), shape=(size, size))
    return upper + upper.T


def on_edges(n):
    net, first = population(n, {"edges": {"type": "random", "count": 4 * n}})
    return kuramoto(net, first, couplings(net, "coupling_w").dot)


def rates(n):
    term = {"type": "quadratic_coupling", "w": weights(n)}
    net, first = population(n, term, "relu", flow="rate")
    w = np.array(net.parameters["coupling_w"])
    return simulation(net, lambda: rk4(lambda v: np.maximum(w @ v + BIAS, 0) - v, first))


def stiff(n, duration=2):
    """Conductances from 1 to 10,000 on a square lattice, beside an implicit method of SciPy."""
    side = round(n**0.5)
    g = 10 ** np.random.default_rng(0).uniform(0, 4, 2 * side * (side - 1))
    term = {"type": "resistor", "edges": {"type": "lattice", "shape": [side, side]}, "g": g}
    net, first = population(n, term, integrator="auto", duration=duration)
    wires = couplings(net, "coupling_g")
    jacobian = (wires - sparse.diags_array(1 + wires.sum(axis=0))).tocsr()
    band = np.zeros((2 * side + 1, n))
    entries = jacobian.tocoo()
    band[side + entries.row - entries.col, entries.col] = entries.data
    method = {"method": "LSODA", "jac": lambda *_: band, "lband": side, "uband": side}

    def script():
        span, errors = (0, duration), {"rtol": 1e-6, "atol": 1e-7}
        motion = solve_ivp(lambda _, x: jacobian @ x + BIAS, span, first, **method, **errors)
        return motion.y[:, -1]

    return simulation(net, script, tolerance=1e-4)


CASES = {
    "dense oscillators": (dense, 30, 2000),
    "all-to-all oscillators, shared": (shared, 100, 100_000),
    "oscillators on edges": (on_edges, 300, 30_000),
    "rate flow": (rates, 30, 2000),
    "auto, stiff": (stiff, 16, 900),
}
