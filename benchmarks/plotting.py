"""Time `clengine plot` on results of about 1 GB, each large in another way.

    python benchmarks/plotting.py [NAME...]

Each is made by `clengine run` in a temporary folder. The times and peaks are those of the whole
command, with the file in the system's cache. `small` shows what any plot costs.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

QUICK = {"integrator": {"type": "euler", "dt": 0.5}, "duration": 1.5}
XOR = {
    "model": {"type": "layered", "sizes": [2, 3, 1], "teacher": "teacher_forcing"},
    "dynamics": QUICK,
    "data": {
        "inputs": {"input": [[0, 0], [0, 1], [1, 0], [1, 1]]},
        "targets": {"output": [[0.1], [0.9], [0.9], [0.1]]},
    },
    "learning": {"rule": "contrastive", "epochs": 100},
    "record": {"metrics": 1, "weights": "ends", "trajectories": "ends"},
}
CASES = {
    "small": XOR,
    "steps": XOR | {"learning": {"rule": "contrastive", "epochs": 4_000_000}},
    "seeds": XOR
    | {"learning": {"rule": "contrastive", "epochs": 4500}, "sweep": {"seed": {"count": 1000}}},
    "weights": XOR
    | {
        "model": XOR["model"] | {"sizes": [2, 400, 400, 1]},
        "learning": {"rule": "contrastive", "epochs": 195},
        "record": XOR["record"] | {"weights": 1},
    },
    "snapshots": XOR
    | {
        "learning": {"rule": "contrastive", "epochs": 2_200_000},
        "record": XOR["record"] | {"metrics": 1000, "weights": 1},
    },
    "motion": {
        "groups": {"ring": {"size": 1000, "initial": {"type": "uniform", "low": -3, "high": 3}}},
        "energy": {
            "pull": {
                "type": "cosine_oscillator",
                "groups": ["ring", "ring"],
                "edges": {"type": "ring"},
                "w": 1,
            }
        },
        "dynamics": {"integrator": {"type": "euler", "dt": 0.01}, "duration": 630, "tolerance": 0},
        "record": {"stride": 1},
    },
}


def command(*arguments: str, folder: str) -> tuple[float, float, float]:
    """Its seconds on the clock and on the processor, and its peak memory in MB."""
    begun = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "clengine", *arguments], cwd=folder, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"clengine {arguments[0]} failed.")
    return time.perf_counter() - begun, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


if __name__ == "__main__":
    print(f"{'result':10}{'file MB':>10}{'seconds':>10}{'CPU':>10}{'peak MB':>10}")
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "case.yaml").write_text(yaml.safe_dump(CASES[name], sort_keys=False))
            command("run", "case.yaml", "-o", "case.nc", "--quiet", folder=folder)
            seconds, cpu, peak = min(command("plot", "case.nc", folder=folder) for _ in range(2))
            size = Path(folder, "case.nc").stat().st_size / 1e6
            print(f"{name:10}{size:10,.0f}{seconds:10.1f}{cpu:10.1f}{peak:10,.0f}", flush=True)
