"""A dense network written with `linear` fields, beside the same one with couplings.

    python benchmarks/fields.py

Each figure is the least processor time of three epochs, on made-up sparse images.
"""

import time

import numpy as np

import clengine

SWEEPS = {"integrator": "block_descent", "duration": 15, "tolerance": 0}
STEPS = {"integrator": {"type": "euler", "dt": 0.5}, "duration": 10, "tolerance": 0}
CASES = [(30, 1, SWEEPS), (30, 1, STEPS), (700, 16, SWEEPS), (700, 32, STEPS)]
ROWS = 6000
WEIGHTS = {"type": "uniform", "low": -1, "high": 1, "scale": "fan_in"}


def specs(hidden, batch, dynamics):
    random = np.random.default_rng(0)
    images = random.random((ROWS, 784)) * (random.random((ROWS, 784)) < 0.2)
    free = ["hidden", "output"]
    common = {
        "dtype": "float32",
        "groups": {
            "input": {"size": 784},
            "hidden": {"size": hidden, "activation": "hard_sigmoid"},
            "output": {"size": 10},
        },
        "dynamics": dynamics,
        "data": {"inputs": {"input": images}, "targets": {"output": random.integers(0, 10, ROWS)}},
        "learning": {"rule": {"type": "equilibrium_propagation", "beta": 0.2}, "batch": batch},
    }
    rest = {
        "leak": {"type": "integral_leak", "group": free},
        "teacher": {"type": "teacher_forcing", "group": "output"},
    }
    couplings = {
        "first": {"type": "quadratic_coupling", "groups": ["input", "hidden"], "w": WEIGHTS},
        "second": {"type": "quadratic_coupling", "groups": free, "w": WEIGHTS},
        "bias": {"type": "bias", "group": free},
    }
    fields = {
        "first": {"type": "linear", "of": "input", "size": hidden},
        "second": {"type": "linear", "of": "hidden", "size": 10},
    }
    links = {
        "link1": {"type": "site", "group": "hidden", "formula": "-v * first"},
        "link2": {"type": "site", "group": "output", "formula": "-v * second"},
    }
    return common | {"energy": rest | couplings}, common | {
        "fields": fields,
        "energy": rest | links,
    }


def microseconds_per_row(spec):
    network = clengine.Network(spec)
    network.train(steps=2)
    times = []
    for _ in range(3):
        begun = time.process_time()
        network.train(1)
        times.append(time.process_time() - begun)
    return min(times) / ROWS * 1e6


if __name__ == "__main__":
    print("hidden  batch  moves   couplings   fields  ratio")
    for hidden, batch, dynamics in CASES:
        coupled, computed = map(microseconds_per_row, specs(hidden, batch, dynamics))
        moves = "sweeps" if dynamics is SWEEPS else "steps"
        figures = f"{coupled:6.1f} µs {computed:5.1f} µs  {computed / coupled:5.2f}"
        print(f"{hidden:6}  {batch:5}  {moves:6}  {figures}", flush=True)
