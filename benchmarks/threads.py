"""Whether more cores ever cost time, on an idle machine and beside other jobs.

    python benchmarks/threads.py [--idle | --busy] [--rounds N] [CASE...]

Each case is run with `threads=1` and with all cores, in turn, once its kernels are compiled. The
figures are median ratios of their times, on the clock and of the processor. A busy machine has one
endless loop for each core. The results of the two runs must be the same, bit for bit.
"""

import argparse
import logging
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import xarray as xr
from loky import cpu_count

import clengine
from clengine.checking import Checked

LITTLE = {"weights": "ends", "trajectories": "none", "evaluate": []}


def layered(model: dict, patterns: int, batch: int, epochs: int, dynamics: dict) -> dict:
    """With random rows, of which four entries in five are 0, as in MNIST."""
    random, sizes = np.random.default_rng(0), model["sizes"]
    shape = patterns, sizes[0]
    return {
        "dtype": "float32",
        "model": model,
        "dynamics": dynamics | {"tolerance": 0},
        "data": {
            "inputs": {"input": random.random(shape) * (random.random(shape) < 0.2)},
            "targets": {"output": np.eye(sizes[-1])[random.integers(sizes[-1], size=patterns)]},
        },
        "learning": {
            "rule": {"type": "equilibrium_propagation", "beta": 0.1},
            "optimizer": {"rate": 0.001},
            "batch": batch,
            "epochs": epochs,
        },
        "record": LITTLE,
    }


def hopfield(sizes: list[int], batch: int, epochs: int) -> dict:
    model = {"type": "layered", "sizes": sizes, "activation": "hard_sigmoid"}
    model |= {"w": {"init": {"type": "normal", "std": 0.02}}, "teacher": "teacher_forcing"}
    return layered(model, 1024, batch, epochs, {"integrator": "block_descent", "duration": 15})


def on_edges(term: dict, size: int, dynamics: dict) -> dict:
    return {
        "groups": {"x": {"size": size, "initial": {"type": "uniform", "low": -3, "high": 3}}},
        "energy": {"links": term | {"groups": ["x", "x"]}},
        "dynamics": dynamics | {"tolerance": 0},
        "record": {"stride": 10_000},
    }


CASES = {
    "members": hopfield([2, 6, 2], 1, 12) | {"sweep": {"seed": {"count": 1024}}},
    "wide": hopfield([784, 1024, 10], 16, 40),
    "deep": hopfield([784, 1024, 1024, 10], 128, 2),
    "predictive": layered(
        {"type": "predictive_coding", "sizes": [784, 300, 300, 10]},
        patterns=1024,
        batch=64,
        epochs=3,
        dynamics={"integrator": {"type": "euler", "dt": 0.2}, "duration": 10},
    ),
    "oscillators": on_edges(
        {"type": "cosine_oscillator", "edges": {"type": "random", "count": 500_000}},
        100_000,
        {"integrator": {"type": "rk4", "dt": 0.05}, "duration": 40},
    ),
    "lattice": on_edges(
        {"type": "resistor", "edges": {"type": "lattice", "shape": [100, 100]}},
        10_000,
        {"integrator": "block_descent", "duration": 15_000},
    ),
}


@contextmanager
def other_jobs(count: int) -> Iterator[None]:
    jobs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for job in jobs:
            job.kill()
            job.wait()


def timed(checked: Checked, threads: int) -> tuple[np.ndarray, xr.Dataset]:
    """The seconds on the clock and of the processor."""
    begun = np.array([time.perf_counter(), time.process_time()])
    result = clengine.run(checked, threads=threads)
    return np.array([time.perf_counter(), time.process_time()]) - begun, result


def compare(checked: Checked, rounds: int) -> str:
    ratios = []
    for _ in range(rounds):
        (alone, expected), (together, result) = timed(checked, 1), timed(checked, cpu_count())
        xr.testing.assert_identical(result, expected)
        ratios.append(together / alone)
    gains, costs = 1 / np.array(ratios)[:, 0], np.array(ratios)[:, 1]
    return (
        f"{np.median(gains):.2f} times as fast ({gains.min():.2f} to {gains.max():.2f}), "
        f"for {np.median(costs):.2f} times the processor time. One thread took {alone[0]:.1f} s."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--idle", dest="loads", action="store_const", const=["idle"])
    parser.add_argument("--busy", dest="loads", action="store_const", const=["busy"])
    given = parser.parse_args()
    logging.getLogger("clengine").setLevel(logging.ERROR)  # short phases are not meant to settle
    for name in given.cases:
        checked = clengine.check(CASES[name])
        timed(checked, 1)  # plans and compiles
        for load in given.loads or ["idle", "busy"]:
            with other_jobs(cpu_count() if load == "busy" else 0):
                figures = compare(checked, given.rounds)
            print(f"{name}, {load}, {cpu_count()} cores: {figures}", flush=True)


if __name__ == "__main__":
    main()
