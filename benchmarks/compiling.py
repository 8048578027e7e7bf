"""The time and memory of a whole `clengine run` with an empty cache, as a network grows.

python benchmarks/compiling.py [NAME...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml

SPECS = Path(__file__).parents[1] / "specs"


def layers(count, integrator="rk4", width=lambda k: 16):
    random, sizes = np.random.default_rng(0), [width(k) for k in range(count)]
    return {
        "model": {
            "type": "layered",
            "sizes": [*sizes, 2],
            "activation": "tanh",
            "teacher": "teacher_forcing",
        },
        "dynamics": {"integrator": integrator, "duration": 20},
        "data": {
            "inputs": {"input": random.normal(size=(4, sizes[0])).tolist()},
            "targets": {"output": random.uniform(-0.5, 0.5, (4, 2)).tolist()},
        },
        "learning": {"rule": "equilibrium_propagation", "epochs": 1},
    }


def terms(count):
    wells = {
        f"well{k}": {"type": "site", "group": "output", "formula": f"cos(v + {k}) / 1000"}
        for k in range(count)
    }
    return layers(2) | {"energy": wells}


def components(count):
    ring = [[k, (k + step) % 20] for k in range(20) for step in (1, 2, 5)]
    beads = {"size": 20, "components": count, "initial": {"type": "normal", "std": 1}}
    return {
        "groups": {"beads": beads},
        "energy": {"springs": {"type": "spring", "groups": ["beads", "beads"], "edges": ring}},
        "dynamics": {"integrator": "newton"},
    }


def sweep_of_sizes(count):
    hidden = {"set": "groups.hidden.size", "values": [8 + 4 * k for k in range(count)]}
    return layers(2) | {"sweep": {"hidden_units": hidden}}


CASES = {
    "layers, rk4": (layers, (4, 12, 36)),
    "layers of different sizes, rk4": (lambda n: layers(n, width=lambda k: 8 + k), (4, 12, 36)),
    "layers, auto": (lambda n: layers(n, "auto"), (4, 12, 36)),
    "terms": (terms, (10, 30, 90)),
    "components, newton": (components, (2, 5, 16)),
    "sweep over so many sizes": (sweep_of_sizes, (1, 9)),
}


def measured(spec, folder):
    """Seconds on the clock, and MB, of one run, with the cache in `folder`."""
    command = [sys.executable, "-m", "clengine", "run", spec, "--quiet", "-o", f"{folder}/out.nc"]
    start = time.perf_counter()
    child = subprocess.Popen(command, env=os.environ | {"CLENGINE_CACHE": folder})
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def row(name, size, spec):
    """Prints the figures, and returns the cold and the warm time."""
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(spec, dict):
            Path(folder, "spec.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
            spec = Path(folder, "spec.yaml")
        (cold, memory), (warm, _) = measured(spec, folder), measured(spec, folder)
    print(f"| {name} | {size} | {cold:.1f} | {warm:.1f} | {memory:.0f} |", flush=True)
    return cold, warm


def added_cost(sizes, times):
    cold, warm = np.subtract(times[-1], times[0]) / (sizes[-1] - sizes[0])
    print(f"| each further size of that sweep | | {cold:.2f} | {warm:.2f} | |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the beginnings of the names of some cases")
    wanted = tuple(parser.parse_args().names) or ""
    print("| case | size | cold, s | warm, s | MB |\n|---|--:|--:|--:|--:|")
    if "oscillators".startswith(wanted):
        row("`oscillators.yaml`", "", SPECS / "oscillators.yaml")
    for name, (make, sizes) in CASES.items():
        if name.startswith(wanted):
            times = [row(name, size, make(size)) for size in sizes]
            if make is sweep_of_sizes:
                added_cost(sizes, times)


if __name__ == "__main__":
    main()
