"""What one call of a live network costs, beside the same step in plain NumPy, and `train` beside
`run`.

    python benchmarks/network.py

Each figure is the best of several repeats, with the kernels compiled.
"""

import logging
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

import clengine

SPECS = Path(__file__).parents[1] / "specs"
X, Y = np.array([0.35, -1.3, 0.91, 0.45, -0.54]), np.array([0.12, -0.15, 0.26])


class FlowNetwork:
    """`specs/allostery.yaml`, as one would write it by hand."""

    def __init__(self, net: clengine.Network) -> None:
        layout = net.result()
        self.g = layout["pipes_g"].values[0].copy()
        self.incidence = np.eye(64)[layout["pipes_i"]] - np.eye(64)[layout["pipes_j"]]
        self.inputs = np.r_[layout["ground_unit"], layout["sources_unit"]]
        self.outputs = layout["targets_unit"].values
        self.both = np.r_[self.inputs, self.outputs]

    def relax(self, held: np.ndarray, values: np.ndarray) -> np.ndarray:
        matrix, sides = self.incidence.T * self.g @ self.incidence, np.zeros(64)
        matrix[held] = 0
        matrix[held, held], sides[held] = 1, values
        return np.linalg.solve(matrix, sides)

    def step(self, inputs: np.ndarray, targets: np.ndarray, nudge: float = 1e-3) -> None:
        free = self.relax(self.inputs, inputs)
        nudged = free[self.outputs] + nudge * (targets - free[self.outputs])
        clamped = self.relax(self.both, np.concatenate([inputs, nudged]))
        gradient = ((self.incidence @ clamped) ** 2 - (self.incidence @ free) ** 2) / (2 * nudge)
        self.g = np.clip(self.g - gradient, 1e-4, 1e6)


def microseconds(call: Callable[[], object]) -> str:
    call()
    return f"{min(timeit.repeat(call, number=100, repeat=30)) * 1e4:6.1f} µs"


def calls() -> None:
    net = clengine.Network(SPECS / "allostery.yaml")
    plain, inputs = FlowNetwork(net), np.r_[0, X]
    for _ in range(100):
        net.step(X, Y)
        plain.step(inputs, Y)
    assert np.allclose(net.parameters["pipes_g"], plain.g)
    print("allostery.yaml: 64 nodes, newton")
    print("  relax", microseconds(lambda: net.relax({"ground": [0], "sources": X})), end="")
    print("   NumPy", microseconds(lambda: plain.relax(plain.inputs, inputs)))
    print("  step ", microseconds(lambda: net.step(X, Y)), end="")
    print("   NumPy", microseconds(lambda: plain.step(inputs, Y)))
    xor, row, target = clengine.Network(SPECS / "xor.yaml"), np.array([1.0, -1]), np.array([0.99])
    print("xor.yaml: 4 free units, up to 500 steps of rk4 in a phase")
    print("  relax", microseconds(lambda: xor.relax({"input": row})))
    print("  step ", microseconds(lambda: xor.step(row, target)))


def seconds(call: Callable[[], object]) -> float:
    call()
    return min(timeit.repeat(call, timer=time.process_time, number=1, repeat=3))


def training(name: str, epochs: int) -> None:
    record = {"weights": "ends", "trajectories": "none", "evaluate": []}
    checked = clengine.check(SPECS / name, set={"learning.epochs": epochs, "record": record})
    train = seconds(lambda: clengine.Network(checked).train())
    run = seconds(lambda: clengine.run(checked))
    print(f"{name}, {epochs:,} epochs: train {train:.2f} s, run {run:.2f} s of processor time")


if __name__ == "__main__":
    logging.getLogger("clengine").setLevel(logging.ERROR)
    calls()
    training("allostery.yaml", 20_000)
    training("xor.yaml", 10_000)
    training("iris.yaml", 1000)
