"""Whether time and memory follow the size of the job, and what a stop costs.

    python benchmarks/size.py [history] [tenfold] [stops]

Every figure is of a whole `clengine run`, with a warm compile cache. It needs Linux, and for
`history` 5 GB free in the temporary folder.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import scipy.sparse
from ordinary import ENSEMBLE, GRAPH, SPECS

import clengine

XOR = [SPECS / "xor.yaml", "--set=dynamics.duration=2", "--set=dynamics.tolerance=0"]
TABLE = """
model: {type: layered, sizes: [50, 100, 5], activation: tanh}
dynamics: {integrator: block_descent, duration: 20, tolerance: 0}
data: {inputs: {input: {file: x.npy}}, targets: {output: {file: y.npy}}, test: {fraction: 0.2}}
learning: {rule: contrastive, optimizer: {rate: 0.001}, epochs: 4}
"""
EVERY_STEP = "--set=record={metrics: 1, weights: 1, trajectories: none}"
# Each with the option that sets its length, and the length that gives 4 GB.
HISTORIES = {
    "weights of a wide network": (
        [*XOR, "--set=groups.hidden.size=200", "--set=learning.optimizer.rate=1e-4", EVERY_STEP],
        ("learning.epochs", 3100),
    ),
    "every step of a tiny one": ([*XOR, EVERY_STEP], ("learning.epochs", 4_200_000)),
    "one simulation": (["graph.yaml", "--set=record.stride=1"], ("dynamics.duration", 125)),
}
LOOK = """
import clengine
with clengine.read("out.nc") as result:
    largest = max(result.data_vars.values(), key=lambda v: v.size)
    assert largest.isel({max(largest.dims, key=largest.sizes.get): -1}).notnull().all()
"""


@contextmanager
def scratch(patterns: int = 10) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("graph.yaml").write_text(GRAPH)
        Path("table.yaml").write_text(TABLE)
        for name, width in (("x", 50), ("y", 5)):
            np.save(name, np.random.default_rng(0).uniform(-0.9, 0.9, (patterns, width)))
        yield


def command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "clengine", "run", *map(str, arguments), "-oout.nc", "--quiet"]


def measured(words: list[str]) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in MB. A small process does the waiting."""
    waiter = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    begun = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-c", waiter, *words])
    return time.perf_counter() - begun, int(peak) / 1e3


def history() -> None:
    print("| history | GB | s | peak MB | to open it and read a slice: s | peak MB |")
    for name, (arguments, (path, length)) in HISTORIES.items():
        for part in (length // 10, length):
            with scratch():
                measured(command(*arguments, f"--set={path}=1"))
                seconds, peak = measured(command(*arguments, f"--set={path}={part}"))
                size = Path("out.nc").stat().st_size / 1e9
                opening, lazy = measured([sys.executable, "-c", LOOK])
            figures = f"{size:.2f} | {seconds:.1f} | {peak:.0f} | {opening:.1f} | {lazy:.0f}"
            print(f"| {name} | {figures} |", flush=True)


def tenfold() -> None:
    cases = {
        "steps": (100_000, lambda n: [SPECS / "xor.yaml", f"--set=learning.epochs={n // 4}"]),
        "members": (
            100_000,
            lambda n: [*ENSEMBLE, f"--set=sweep.seed.count={n}", "--set=learning.epochs=5"],
        ),
        "edges of a ring": (
            500_000,
            lambda n: [
                "graph.yaml",
                "--set=energy.links.edges={type: ring, neighbours: 5}",
                f"--set=groups.ring.size={n // 5}",
                "--set=dynamics.duration=20",
            ],
        ),
        "random edges": (
            500_000,
            lambda n: [
                "graph.yaml",
                f"--set=energy.links.edges.count={n}",
                f"--set=groups.ring.size={n // 5}",
                "--set=dynamics.duration=20",
            ],
        ),
        "patterns": (50_000, lambda n: ["table.yaml"]),
    }
    print("| size | usual | s | peak MB | ten times: time | memory |")
    for name, (usual, arguments) in cases.items():
        found = []
        for size in (usual, 10 * usual):
            with scratch(size if name == "patterns" else 10):
                found.append(min(measured(command(*arguments(size))) for _ in range(2)))
        (seconds, peak), (longer, larger) = found
        ratios = f"{longer / seconds:.1f} | {larger / peak:.1f}"
        print(f"| {name} | {usual:,} | {seconds:.1f} | {peak:.0f} | {ratios} |", flush=True)
    small, large = (sparse_product(edges) for edges in (500_000, 5_000_000))
    print(f"SciPy's sparse product on such random edges: {large / small:.1f} times as long")


def sparse_product(edges: int) -> float:
    ends, size = np.random.default_rng(0).integers(edges // 5, size=(2, edges)), edges // 5
    matrix = scipy.sparse.csr_array((np.ones(edges), ends.astype(np.int32)), (size, size))
    matrix, vectors = matrix + matrix.T, np.ones((size, 2))
    return min(timeit.repeat(lambda: matrix @ vectors, number=3, repeat=5))


def stops() -> None:
    cases = {
        "1,024 XOR networks": [*ENSEMBLE, "--set=learning.epochs=20000"],
        "the same with --jobs 2": [*ENSEMBLE, "--set=learning.epochs=20000", "--jobs=2"],
        "a 4 GB history": [
            *HISTORIES["weights of a wide network"][0],
            "--set=learning.epochs=3100",
            "--set=dynamics.duration=20",  # or it would end before its third checkpoint
        ],
        "100,000 oscillators": ["graph.yaml", "--set=dynamics.duration=1000"],
    }
    print("| run | longest gap between checkpoints, s | SIGTERM to exit, s |")
    for name, arguments in cases.items():
        with scratch():
            process = subprocess.Popen(command(*arguments), stderr=subprocess.DEVNULL)
            seen: dict[Path, float] = {}
            while len(seen) < 3:
                assert process.poll() is None
                for file in Path("out.nc.checkpoint").glob("*.npz"):
                    seen.setdefault(file, time.perf_counter())
                time.sleep(0.02)
            time.sleep(0.4)
            begun = time.perf_counter()
            process.send_signal(signal.SIGTERM)
            process.wait()
            waited = time.perf_counter() - begun
            with clengine.read("out.nc") as result:
                assert (result["status"] == "interrupted").all()
        print(f"| {name} | {np.diff(list(seen.values())).max():.1f} | {waited:.2f} |", flush=True)


if __name__ == "__main__":
    for check in (history, tenfold, stops):
        if check.__name__ in sys.argv[1:] or not sys.argv[1:]:
            check()
