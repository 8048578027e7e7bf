"""`Network.train` beside `run`, on shipped specs.

    python benchmarks/network.py

Each figure is the best of several repeats, with the kernels compiled. `width.py Network` times the
single calls of a live network, beside scripts.
"""

import logging
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import clengine

SPECS = Path(__file__).parents[1] / "specs"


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
    training("allostery.yaml", 20_000)
    training("xor.yaml", 10_000)
    training("iris.yaml", 1000)
