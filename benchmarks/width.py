"""Time every feature on the numba backend, beside the numpy backend as the baseline.

    python benchmarks/width.py [WORD...]     only the cases whose names hold one of the words

A unit is an epoch, or one unit of time of a simulation. Its cost is the difference between a long
and a short run through `clengine.run`, which leaves out planning and compiling. The last column is
one whole warm `clengine run` of two units, start-up and the result file included.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from cases import CASES, Spec

import clengine

ENOUGH_SECONDS = 0.3


def seconds_per_unit(spec: Spec, length: str, backend: str) -> float:
    def seconds(units: int) -> float:
        return clengine.run(spec, set={length: units}, backend=backend).attrs["seconds"]

    if backend == "numba":
        seconds(2)  # compiles
    short, units = seconds(2), 4 if backend == "numpy" else 64
    while True:
        extra = seconds(units) - short
        # A second look keeps a hiccup of the machine from ending the search.
        if (
            extra >= ENOUGH_SECONDS
            and (extra := min(extra, seconds(units) - short)) >= ENOUGH_SECONDS
        ):
            break
        units *= 16 if extra < ENOUGH_SECONDS / 8 else 4
    return extra / (units - 2)


def with_files(part: Any, folder: Path) -> Any:
    if isinstance(part, np.ndarray):
        path = folder / f"{id(part)}.npy"
        np.save(path, part)
        return {"file": str(path)}
    return {k: with_files(v, folder) for k, v in part.items()} if isinstance(part, dict) else part


def command_seconds(spec: Spec, length: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        text = yaml.safe_dump(with_files(spec, Path(folder)), sort_keys=False)
        (Path(folder) / "case.yaml").write_text(text)
        command = ["-m", "clengine", "run", "case.yaml", f"--set={length}=2", "--quiet"]
        begun = time.perf_counter()
        subprocess.run([sys.executable, *command], cwd=folder, check=True)
        return time.perf_counter() - begun


def main(words: list[str]) -> int:
    print("| case | size | numba, ms per unit | numpy / numba | command, s |")
    print("|---|--:|--:|--:|--:|")
    slower = False
    for name, (make, *sizes) in CASES.items():
        for size in sizes if not words or any(word in name for word in words) else ():
            spec, length = make(size)
            ours, baseline = (seconds_per_unit(spec, length, b) for b in ("numba", "numpy"))
            figures = f"{1000 * ours:.3g} | {baseline / ours:,.1f}"
            print(
                f"| {name} | {size:,} | {figures} | {command_seconds(spec, length):.1f} |",
                flush=True,
            )
            slower |= ours > baseline
    return slower


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
