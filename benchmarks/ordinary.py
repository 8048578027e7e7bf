"""Whether everyday use keeps the speed: start-up, default settings, own formulas, a second core.

    python benchmarks/ordinary.py [startup] [settings] [formulas] [cores]

Every figure is a ratio of whole processes, each the best of three. Pinning cores needs Linux.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SPECS = Path(__file__).parents[1] / "specs"
CORES = sorted(os.sched_getaffinity(0))
ENSEMBLE = [
    SPECS / "xor.yaml",
    "--set=sweep={seed: {count: 1024}}",
    "--set=dynamics.duration=10",
    "--set=dynamics.tolerance=0",
    "--set=record={metrics: 40, weights: ends, trajectories: none}",
]
GRAPH = """
groups: {ring: {size: 100000, initial: {type: uniform, low: -3.14, high: 3.14}}}
energy:
  links: {type: cosine_oscillator, groups: [ring, ring], edges: {type: random, count: 500000}}
dynamics: {integrator: {type: rk4, dt: 0.05}, tolerance: 0}
record: {stride: 1000}
"""
OWN_FORMULAS = [
    "--set=energy.teacher={type: site, group: output, formula: (target - v)**2 / 2}",
    "--set=energy.lateral={type: pair, groups: [hidden, hidden], formula: -w * vi * vj, "
    "parameters: {w: {init: {type: normal, std: 0.707}, learn: true}}}",
]


def seconds(*arguments: object, cores: int = 1, cold: bool = False) -> float:
    times = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | ({"CLENGINE_CACHE": folder} if cold else {})
            (Path(folder) / "graph.yaml").write_text(GRAPH)
            os.sched_setaffinity(0, CORES[-cores:])
            begun = time.perf_counter()
            command = [sys.executable, *map(str, arguments)]
            subprocess.run(command, cwd=folder, env=environment, check=True)
            times.append(time.perf_counter() - begun)
    return min(times)


def run(*arguments: object, cores: int = 1, cold: bool = False) -> float:
    return seconds("-m", "clengine", "run", *arguments, "--quiet", cores=cores, cold=cold)


def work(length: str, short: int, long: int, *arguments: object, cores: int = 1) -> float:
    """What a long run takes beyond a short one."""
    brief, lengthy = (run(*arguments, f"--set={length}={n}", cores=cores) for n in (short, long))
    return lengthy - brief


def ensemble(*changes: str, cores: int = 1) -> float:
    return work("learning.epochs", 20, 320, *ENSEMBLE, *changes, cores=cores)


def startup() -> None:
    bare = seconds("-c", "import xarray", cores=len(CORES))
    warm = run(SPECS / "xor.yaml", "--set=learning.epochs=1", cores=len(CORES))
    cold = run(SPECS / "oscillators.yaml", cores=len(CORES), cold=True)
    print(f"import xarray: {bare:.2f} s")
    print(f"warm run of one epoch of xor.yaml: {warm:.2f} s, {warm / bare:.1f} imports")
    print(f"cold run of oscillators.yaml: {cold:.2f} s, {cold / bare:.1f} imports")


def settings() -> None:
    usual = ["--set=learning.order=shuffled", "--set=dynamics.tolerance=1e-5", "--set=record={}"]
    tuned, ordinary = (run(*ENSEMBLE, *c, "--set=learning.epochs=320") for c in ([], usual))
    print(f"shuffled, a tolerance and the default record: {ordinary / tuned:.2f} times as long")


def formulas() -> None:
    print(f"site and pair formulas: {ensemble(*OWN_FORMULAS) / ensemble():.2f} times as long")


def cores() -> None:
    print(f"1,024 XOR networks on two cores: {ensemble() / ensemble(cores=2):.2f} times as fast")
    one, two = (work("dynamics.duration", 5, 65, "graph.yaml", cores=n) for n in (1, 2))
    print(f"100,000 oscillators on two cores: {one / two:.2f} times as fast")


if __name__ == "__main__":
    for check in (startup, settings, formulas, cores):
        if check.__name__ in sys.argv[1:] or not sys.argv[1:]:
            check()
