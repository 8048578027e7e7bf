"""Small networks whose answers are known in closed form, or from a few lines of NumPy."""

from pathlib import Path

import numpy as np

SPECS = Path(__file__).parents[2] / "specs"
EDGES = np.array([[0, 1], [1, 2], [2, 3], [3, 4], [4, 5], [0, 3], [1, 4], [2, 5]])
CONDUCTANCES = np.linspace(0.5, 2, len(EDGES))
INCIDENCE = np.eye(6)[EDGES[:, 0]] - np.eye(6)[EDGES[:, 1]]
X = np.array([[0.5, -1.0], [1.0, 0.3], [-0.4, 0.8], [0.2, 0.1], [-0.9, -0.6]])
Y = np.array([[0.3], [-0.5], [0.6], [0.1], [-0.2]])
RANDOM = {"init": {"type": "normal", "std": 0.4}}

RESISTORS = {
    "groups": {
        "nodes": {"size": 6},
        "ground": {"of": "nodes", "units": [0]},
        "sources": {"of": "nodes", "units": [5, 2]},
        "output": {"of": "nodes", "units": [3]},
    },
    "energy": {
        "pipes": {
            "type": "resistor",
            "groups": ["nodes", "nodes"],
            "edges": EDGES,
            "g": {"init": CONDUCTANCES, "bounds": [0.01, 100]},
        }
    },
    "dynamics": {"integrator": "newton", "duration": 3},
    "data": {"inputs": {"ground": 0, "sources": X}, "targets": {"output": Y}},
    "learning": {
        "rule": {"type": "coupled_learning", "nudge": 0.1},
        "optimizer": {"rate": 0.3},
        "order": "cyclic",
    },
    "record": {"trajectories": "none"},
}

# `drive_w` has its longer axis first, so the kernels keep it transposed wherever that axis moves.
LAYERS = {
    "groups": {
        "input": {"size": 2},
        "hidden": {"size": 3, "activation": "tanh"},
        "output": {"size": 1, "activation": "tanh"},
    },
    "energy": {
        "drive": {"type": "quadratic_coupling", "groups": ["hidden", "input"], "w": RANDOM},
        "lateral": {"type": "quadratic_coupling", "groups": ["hidden", "hidden"], "w": RANDOM},
        "readout": {"type": "quadratic_coupling", "groups": ["hidden", "output"], "w": RANDOM},
        "leak": {"type": "integral_leak", "group": ["input", "hidden", "output"], "tau": 0.5},
        "teacher": {"type": "teacher_forcing", "group": "output"},
    },
    "dynamics": {"integrator": "block_descent", "duration": 200, "tolerance": 1e-12},
    "data": {"inputs": {"input": X}, "targets": {"output": Y}},
    "learning": {
        "rule": {"type": "equilibrium_propagation", "beta": 0.1},
        "optimizer": {"rate": 0.1},
        "order": "cyclic",
        "epochs": 2,
    },
    "record": {"trajectories": "none", "weights": "ends", "evaluate": []},
}


def laplacian(conductances=CONDUCTANCES):
    return INCIDENCE.T * conductances @ INCIDENCE


def pressures(units, values, conductances=CONDUCTANCES):
    """Kirchhoff's solution, with these units held."""
    matrix, sides = laplacian(conductances), np.zeros(6)
    matrix[units], sides[units] = np.eye(6)[units], values
    return np.linalg.solve(matrix, sides)


def couplings(parameters):
    """The symmetric matrix of `LAYERS`, over its input, hidden and output units."""
    w = np.zeros((6, 6))
    w[2:5, :2], w[2:5, 5:] = parameters["drive_w"], parameters["readout_w"]
    w += w.T
    w[2:5, 2:5] = parameters["lateral_w"]
    return w


def layered_force(parameters, v):
    return couplings(parameters) @ v - np.r_[v[:2], np.arctanh(v[2:])] / 0.5


def layered_energy(parameters, v):
    t = v[2:]
    integrals = np.r_[v[:2] ** 2 / 2, t * np.arctanh(t) + np.log1p(-(t**2)) / 2]
    return integrals.sum() / 0.5 - v @ couplings(parameters) @ v / 2


def flat(by_group):
    return np.concatenate([by_group[name] for name in ("input", "hidden", "output")], axis=-1)


def copied(net):
    return {name: values.copy() for name, values in net.parameters.items()}


def assert_same_weights(one, other):
    for name in one.parameters:
        np.testing.assert_array_equal(one.parameters[name], other.parameters[name])
