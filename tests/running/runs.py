"""Runs in processes of their own, which a test can watch, signal and kill."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import xarray as xr

import clengine
from tiny import SPEC, write

# Everything that a step hands to the next, and every kind of record.
LONG = (
    SPEC.replace("order: cyclic", "order: shuffled\n  reset: pattern\n  measurement_noise: 0.01")
    .replace("rate: 0.1}", "rate: 0.01, momentum: 0.5, schedule: 0.999**epoch}")
    .replace("duration: 1}", "duration: 2, temperature: 0.001}")
    .replace("epochs: 2", "epochs: 200")
    + "record: {metrics: 7, weights: 30, trajectories: 100, evaluate: train}\n"
    + "sweep: {seed: {count: 6}}\n"
)
# The command as it is, but with one step to a chunk and a checkpoint ten times a second.
HURRIED = """
from clengine.result import store
from clengine.running import runner
runner.TURN_SECONDS = 0
store.CHECKPOINT_SECONDS, store.PATIENCE = 0.1, 0
"""


def long_spec():
    return write(LONG, "long.yaml")


def start(*arguments, prelude=HURRIED, wrapper=(), **options):
    script = f"{prelude}\nfrom clengine.__main__ import main\nmain()"
    command = [*wrapper, sys.executable, "-c", script, "run", *map(str, arguments), "--quiet"]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def until(condition, process=None):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    return found


def once_under_way(action):
    """A `progress` that acts after the first turn, and keeps what it is told."""

    def progress(done, loss):
        progress.seen.append(done)
        if len(progress.seen) == 1:
            assert done < 1
            action()

    progress.seen = []
    return progress


def steps_in(path):
    if not Path(path).exists():
        return 0
    with clengine.read(path) as result:
        return int(result["steps_done"].min())


def checkpoints_of(path):
    return sorted(Path(f"{path}.checkpoint").glob("*.npz"))


def assert_same_bits(result, reference):
    xr.testing.assert_identical(result, reference)
    for name, values in reference.drop_vars("status").data_vars.items():
        known = ~np.isnan(values.values)
        assert result[name].values[known].tobytes() == values.values[known].tobytes(), name


def assert_begins_like(result, reference):
    """An unfinished result has every record up to its `steps_done`."""
    done = int(result["steps_done"].min())
    assert done > 0
    limits = {"step": done - 7, "snapshot": done, "trace": done, "epoch": done // 2}
    early = {dim: slice(0, limit) for dim, limit in limits.items()}
    records = list(reference.drop_vars(["status", "steps_done"]))
    assert {name for name in result if not name.endswith("_reached")} == set(reference)
    xr.testing.assert_equal(*(each[records].sel(early) for each in (result, reference)))
