"""What a large file costs: a text table beside `np.loadtxt`, and an `.npy` through a whole run.

    python benchmarks/reading.py [WORD...]

Only the cases whose names have one of the words are run. Times are processor seconds, and each
figure comes from a process of its own. It needs Linux, and 1.2 GB free in the temporary folder.
"""

import io
import json
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil

TABLE_BYTES = 200_000_000
ARRAY_BYTES = 897_000_000
MEASURE = """
import json, os, resource, sys, time
import numpy as np
import clengine
arguments = json.load(sys.stdin)
for folder in ("small", "../large"):  # the first call pays for the imports
    os.chdir(folder)
    begun = time.process_time()
    {call}
print(time.process_time() - begun, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)
"""


@dataclass
class Table:
    width: int = 100
    cell: str = "%.6f"
    separator: str = ","
    has_header: bool = False
    has_labels: bool = False
    has_decimal_commas: bool = False
    line_end: str = "\n"
    chosen: list[int] = field(default_factory=list)
    """By default all columns of numbers."""


TABLES = {
    "100 columns": Table(),
    "a header and Windows line ends": Table(has_header=True, line_end="\r\n"),
    "10 columns chosen by name": Table(has_header=True, chosen=list(range(0, 100, 10))),
    "a column of labels too": Table(has_header=True, has_labels=True),
    "tabs": Table(separator="\t"),
    "spaces, as np.savetxt writes": Table(separator=" ", cell="%.18e"),
    "semicolons and decimal commas": Table(separator=";", has_decimal_commas=True),
    "2 columns": Table(width=2),
    "784 columns of pixels": Table(width=784, cell="%d"),
}
ARRAYS = {
    "npy, of the run's dtype": {},
    "npy, in rows of 700": {"width": 700},
    "npy, in a float64 run": {"dtype": "float64"},
    "npy, with a test fraction": {"test": {"fraction": 0.1}},
    "npy, with a transform": {"transform": {"input": "(x - mean) / std"}},
}


def write_table(table: Table, decimal_mark: str) -> None:
    """One block of random rows, written again and again."""
    rng = np.random.default_rng(0)
    shape = (200_000 // table.width, table.width)
    if table.cell == "%d":  # four fifths are 0, as in MNIST
        values = rng.integers(256, size=shape) * (rng.random(shape) < 0.2)
    else:
        values = rng.normal(size=shape)
    text = io.StringIO()
    np.savetxt(text, values, table.cell, table.separator)
    rows = text.getvalue().replace(".", decimal_mark).splitlines()
    names = [f"x{k}" for k in range(table.width)]
    if table.has_labels:
        rows = [row + table.separator + rng.choice(["oak", "elm"]) for row in rows]
        names.append("kind")
    block = "\n".join(rows) + "\n"
    for folder, blocks in (("small", 1), ("large", round(TABLE_BYTES / len(block)))):
        Path(folder).mkdir(exist_ok=True)
        with Path(folder, "table.txt").open("w", newline=table.line_end) as file:
            if table.has_header:
                print(*names, sep=table.separator, file=file)
            for _ in range(blocks):
                file.write(block)


def spec_of(inputs: dict, width: int, **data: object) -> dict:
    return {
        "model": {"type": "layered", "sizes": [width, 2]},
        "dynamics": {"integrator": "block_descent", "duration": 2, "tolerance": 0},
        "data": {"inputs": {"input": inputs}, "targets": {"output": 0.5}} | data,
        "learning": {"rule": "contrastive", "optimizer": {"rate": 1e-5}, "epochs": 1},
    }


def measured(call: str, arguments: dict) -> tuple[float, float]:
    """Seconds without start-up, and the peak in MB of the whole process."""
    command = [sys.executable, "-c", MEASURE.format(call=call)]
    printed = subprocess.check_output(command, input=json.dumps(arguments), text=True)
    seconds, peak = map(float, printed.split())
    return seconds, peak


def time_table(table: Table) -> str:
    # np.loadtxt reads no decimal commas, so it gets the same table with points.
    write_table(table, ".")
    options = {"delimiter": table.separator, "skiprows": int(table.has_header)}
    if table.chosen or table.has_labels:
        options["usecols"] = table.chosen or list(range(table.width))
    baseline, _ = measured("np.loadtxt('table.txt', **arguments)", options)

    if table.has_decimal_commas:
        write_table(table, ",")
    inputs: dict = {"file": "table.txt"}
    spec = spec_of(inputs, len(table.chosen) or table.width)
    if table.chosen:
        inputs["columns"] = [f"x{k}" for k in table.chosen]
    if table.has_labels:
        inputs["columns"] = f"0:{table.width}"
        spec["data"]["targets"]["output"] = {
            "file": "table.txt",
            "columns": "kind",
            "one_hot": True,
        }
    else:  # a constant target would be written out for every row
        del spec["learning"], spec["data"]["targets"]
    seconds, peak = measured("clengine.check(arguments)", spec)
    size = Path("large/table.txt").stat().st_size / 1e6
    times = f"{seconds:.1f} | {baseline:.1f} | {seconds / baseline:.1f}"
    return f"{times} | {peak:.0f} | {peak / size:.1f}"


def write_array(width: int) -> None:
    blocks = ARRAY_BYTES // (4000 * width)
    rows = np.lib.format.open_memmap("x.npy", "w+", np.float32, (1000 * blocks, width))
    rows.reshape(blocks, 1000, width)[:] = np.random.default_rng(0).random((1000, width))
    rows.flush()


def own_memory(spec: dict) -> float:
    """The peak in MB of `clengine run`, without the pages of files, which the system can drop."""
    Path("spec.yaml").write_text(json.dumps(spec))
    process = psutil.Popen([sys.executable, "-m", "clengine", "run", "spec.yaml", "--quiet"])
    peak = 0
    while process.poll() is None:
        memory = process.memory_info()
        peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.01)
    assert process.returncode == 0
    return peak / 1e6


def map_array(width: int = 784, dtype: str = "float32", **data: object) -> float:
    write_array(width)
    return own_memory(spec_of({"file": "x.npy"}, width, **data) | {"dtype": dtype})


def is_wanted(name: str) -> bool:
    return not sys.argv[1:] or any(word in name for word in sys.argv[1:])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        print(
            "| table of 200 MB | clengine, s | np.loadtxt, s | ratio | peak MB | times its size |"
        )
        for name in filter(is_wanted, TABLES):
            print(f"| {name} | {time_table(TABLES[name])} |", flush=True)
        print("| float32 array of 897 MB | peak MB of a whole run |")
        for name in filter(is_wanted, ARRAYS):
            print(f"| {name} | {map_array(**ARRAYS[name]):.0f} |", flush=True)
