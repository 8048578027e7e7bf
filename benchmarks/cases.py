"""One workload for each term, integrator and rule, at a small and a large size.

A case gives a spec and the setting that makes its run longer.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Spec = dict[str, Any]
Case = tuple[Spec, str]
EPOCHS, DURATION = "learning.epochs", "dynamics.duration"
DESCENT = {"integrator": "block_descent", "duration": 10, "tolerance": 0}
NEWTON = {"integrator": "newton", "duration": 3, "tolerance": 0}
WITHIN = {"groups": ["hidden", "hidden"]}


def rows(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(-0.8, 0.8, shape)


def weights(fan_in: int) -> Spec:
    return {"init": {"type": "normal", "std": 0.3 / fan_in**0.5}, "learn": True}


def network(n: int, patterns: int = 4, points: tuple[int, ...] = (), **changes: Any) -> Case:
    """n inputs, n hidden units coupled to each other, and 2 outputs. `a__b=c` sets a.b to c."""
    coupling = {"type": "quadratic_coupling", "w": weights(n)}
    spec = {
        "groups": {
            "input": {"size": n},
            "hidden": {"size": n, "activation": "tanh"},
            "output": {"size": 2, "activation": "tanh"},
        },
        "energy": {
            "drive": {**coupling, "groups": ["input", "hidden"]},
            "lateral": {**coupling, **WITHIN},
            "readout": {**coupling, "groups": ["hidden", "output"]},
            "bias": {"type": "bias", "group": ["hidden", "output"]},
            "leak": {"type": "integral_leak", "group": ["hidden", "output"]},
            "teacher": {"type": "teacher_forcing", "group": "output"},
        },
        "dynamics": {"integrator": "rk4", "duration": 2, "tolerance": 0},
        "data": {
            "inputs": {"input": rows(patterns, *points, n)},
            "targets": {"output": rows(patterns, *points, 2)},
        },
        "learning": {"rule": "contrastive", "optimizer": {"rate": 1e-9}, "order": "cyclic"},
        "record": {"metrics": 100, "weights": "ends", "trajectories": "none"},
    }
    for path, value in changes.items():
        *parents, key = path.split("__")
        section = spec
        for parent in parents:
            section = section[parent]
        section[key] = value
    return spec, EPOCHS


def varied(**changes: Any) -> Callable[[int], Case]:
    return lambda n: network(n, **changes)


def linear(n: int, **changes: Any) -> Case:
    return network(n, groups__hidden={"size": n}, groups__output={"size": 2}, **changes)


def resistors(n: int) -> Case:
    return linear(n, dynamics=NEWTON, energy__lateral={"type": "resistor", **WITHIN})


def nudged(n: int) -> Case:
    return linear(n, learning__rule="coupled_learning", energy__teacher=None)


def oscillators(n: int) -> Case:
    teacher = {"type": "cosine_teacher", "group": "output"}
    return linear(
        n, energy__teacher=teacher, energy__lateral={"type": "cosine_oscillator", **WITHIN}
    )


def gaussian(n: int) -> Case:
    pair = {"type": "pair", "formula": "k * exp(-(vi - vj)**2)", "parameters": {"k": weights(n)}}
    return network(n, energy__lateral=pair | WITHIN)


def triples(n: int) -> Case:
    term = {"type": "higher_order", "groups": ["hidden"] * 3, "w": weights(n * n)}
    return network(n, energy__lateral=term)


def cycle(n: int) -> Case:
    term = {"type": "delayed_cyclic", "w": weights(8 * n), **WITHIN}
    return network(n, points=(8,), path={"points": 8}, dynamics=DESCENT, energy__lateral=term)


def motion(n: int, points: int, ends: str, **changes: Any) -> Case:
    action = {"type": "action", "group": ["hidden", "output"], "lagrangian": "v_dot**2/2 - v**4/40"}
    path = {"points": points, "dt": 4 / points, "ends": ends}
    return linear(n, points=(points,), path=path, energy__action=action, **changes)


def population(n: int, term: Spec, activation: str = "identity", **dynamics: Any) -> Case:
    spec = {
        "groups": {"x": {"size": n, "activation": activation, "initial": {"type": "uniform"}}},
        "energy": {
            "coupling": {"type": "cosine_oscillator", **term, "groups": ["x", "x"]},
            "bias": {"type": "bias", "group": "x", "b": 0.1},
            "leak": {"type": "integral_leak", "group": "x"},
        },
        "dynamics": {"tolerance": 0, **dynamics},
        "record": {"stride": 10**9},
    }
    return spec, DURATION


def rates(n: int) -> Case:
    return population(n, {"type": "quadratic_coupling", "w": weights(n)}, "relu", flow="rate")


def deep(n: int, patterns: int = 512, **learning: Any) -> Case:
    model = {"type": "layered", "sizes": [n, n, n, 10], "activation": "hard_sigmoid"}
    model |= {"output_activation": "identity", "teacher": "teacher_forcing", "w": weights(n)}
    spec, _ = network(n, patterns, dynamics=DESCENT, learning__rule="equilibrium_propagation")
    spec["data"]["targets"] = {"output": rows(patterns, 10)}
    spec["learning"] |= learning
    return {**spec, "groups": {}, "energy": {}, "model": model, "dtype": "float32"}, EPOCHS


def scoring(n: int) -> Case:
    spec, _ = deep(n, 1)
    spec["data"]["test"] = {
        "inputs": {"input": rows(1000, n)},
        "targets": {"output": rows(1000, 10)},
    }
    return spec, EPOCHS


def flow_network(side: int) -> Case:
    lattice = {"type": "lattice", "shape": [side, side]}
    subsets = {
        name: {"of": "nodes", "units": [k, side * side - 1 - k]}
        for k, name in enumerate(["input", "output"])
    }
    pipes = {"pipes": {"type": "resistor", "groups": ["nodes"] * 2, "edges": lattice}}
    groups = {"nodes": {"size": side * side}, **subsets}
    return network(
        2, groups=groups, energy=pipes, dynamics=NEWTON, learning__rule="coupled_learning"
    )


def springs(side: int) -> Case:
    spec, _ = flow_network(side)
    places = np.indices((side, side)).reshape(2, -1).T * 1.0
    spec["groups"]["nodes"] |= {"components": 2, "initial": places}
    spec["energy"]["pipes"]["type"] = "spring"
    spec["dynamics"] = {"integrator": "euler", "duration": 4, "tolerance": 0}
    spec["data"] = {
        "inputs": {"input": places[None, [0, -1]]},
        "targets": {"output": places[None, [1, -2]] + 0.1},
    }
    return spec, EPOCHS


def predictive(n: int) -> Case:
    spec, _ = deep(n, 128, batch=64, optimizer={"type": "adam", "rate": 1e-9})
    model = {"type": "predictive_coding", "sizes": [n, n, n, 10]}
    return spec | {"model": model, "dynamics": {"integrator": "euler", "duration": 1}}, EPOCHS


def imperfect(n: int) -> Case:
    w = weights(n) | {"quantum": 1e-3, "update_quantum": 1e-6, "mismatch": 0.01}
    noise = {"dynamics__temperature": 1e-4, "learning__measurement_noise": 0.01}
    return network(n, energy__lateral__w=w, dynamics__integrator="euler", **noise)


CLAMP = {"type": "clamp", "group": "output"}
OSCILLATING = {"type": "oscillating", "period": 2, "tau_s": 5, "tau_w": 1e6}
WELL = {"type": "site", "group": "hidden", "formula": "v**4 + cos(3 * v) / 10"}
EVERYTHING = {"metrics": 1, "weights": 1, "trajectories": 1, "patterns": 4}

CASES: dict[str, tuple[Callable[[int], Case], int, int]] = {
    "additive network, rk4, contrastive": (network, 5, 300),
    "euler": (varied(dynamics__integrator="euler"), 5, 300),
    "heun, clamp": (varied(dynamics__integrator="heun", energy__teacher=CLAMP), 5, 300),
    "tsit5": (varied(dynamics__integrator={"type": "tsit5", "dt": 1}), 5, 300),
    "block_descent within a group": (varied(dynamics=DESCENT), 5, 300),
    "newton, resistor": (resistors, 5, 300),
    "alternating": (varied(learning__rule="alternating"), 5, 300),
    "coupled_learning": (nudged, 5, 300),
    "oscillating": (varied(learning__rule=OSCILLATING, learning__optimizer={}), 5, 300),
    "terminal teacher": (varied(energy__teacher__alpha=1 / 3), 5, 300),
    "cosine_teacher": (oscillators, 5, 300),
    "site": (varied(energy__well=WELL), 5, 300),
    "pair that does not separate": (gaussian, 5, 200),
    "higher_order": (triples, 5, 50),
    "delayed_cyclic": (cycle, 5, 120),
    "newton on a path of so many points": (
        lambda p: motion(3, p, "periodic", dynamics=NEWTON),
        400,
        4000,
    ),
    "verlet, echo": (
        lambda n: motion(n, 40, "initial", dynamics={}, learning__rule="echo"),
        5,
        120,
    ),
    "dense oscillators": (lambda n: population(n, {"w": weights(n)}), 30, 2000),
    "all-to-all oscillators, shared": (
        lambda n: population(n, {"w": {"init": 0.1 / n, "shared": True}}),
        10_000,
        100_000,
    ),
    "oscillators on edges": (
        lambda n: population(n, {"edges": {"type": "random", "count": 4 * n}}),
        300,
        30_000,
    ),
    "rate flow": (rates, 30, 2000),
    "equilibrium_propagation, deep, batch 256": (lambda n: deep(n, batch=256), 60, 700),
    "scoring a test set of 1,000": (scoring, 60, 400),
    "continual_propagation, reset": (
        varied(learning__rule="continual_propagation", learning__reset="pattern"),
        5,
        300,
    ),
    "flow network on a lattice of this side": (flow_network, 8, 80),
    "springs on a lattice of this side": (springs, 4, 60),
    "projection, adam, batch 64": (predictive, 30, 400),
    "imperfect hardware": (imperfect, 5, 300),
    "recording everything": (varied(record=EVERYTHING), 5, 100),
}
