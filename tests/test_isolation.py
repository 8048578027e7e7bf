"""A run leaves nothing behind that another run, or other code, could notice."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import xarray as xr

import clengine
from tiny import write

PLUGIN = """
from clengine.plugin import Activation, hookimpl

class Mine(Activation):
    function, inverse, integral = "{0} * x", "v / {0}", "v**2 / 2 / {0}"

@hookimpl
def clengine_activations():
    return {{"mine": Mine}}
"""
RUN = """
import clengine

def run(k, **options):
    settings = ["groups.hidden.activation=mine", f"seed={k}", "learning.order=shuffled"]
    settings += ["energy.lateral=null", "learning.epochs=1", "record.trajectories=none"]
    return clengine.run("tiny.yaml", set=settings, plugins=[f"{k}/mine.py"], **options)
"""
WATCH = """
import copy, logging, os, random, sys, warnings
import jax, numpy as np, yaml

def state():
    classes = [each for each in vars(yaml).values() if hasattr(each, "yaml_implicit_resolvers")]
    return repr([
        [(name, getattr(each, name)) for each in classes for name in dir(each) if name[:5] == "yaml_"],
        np.geterr(), np.get_printoptions(), np.random.get_state()[1].tolist(), np.random.get_state()[2],
        jax.config.jax_enable_x64, jax.numpy.ones(1).dtype, os.environ.get("XLA_FLAGS"),
        random.getstate(), logging.root.handlers, sys.getrecursionlimit(),
    ])

before = state()
{run}
run(3, backend="numpy", output="apart.nc")
clengine.run("tiny.yaml", set=["learning=null"], backend="jax")
import clengine.backend.compiled.machine, clengine.cli
print(state() == before)
"""  # noqa: E501


def test_runs_in_one_process_give_what_they_give_apart_and_change_no_library():
    write()
    for k in (2, 3):
        write(PLUGIN.format(k), f"{k}/mine.py")
    script = WATCH.replace("{run}", RUN)
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True\n"

    exec(RUN, scope := {})
    first, second = (scope["run"](k, backend="numpy") for k in (2, 3))
    xr.testing.assert_equal(second, clengine.read("apart.nc"))
    assert not np.allclose(first["loss"], second["loss"])

    # Each waits for the other at its first report, so both are under way at once.
    meeting = threading.Barrier(2, timeout=60)

    def interleaved(k):
        waits = [meeting.wait]
        return scope["run"](k, backend="numpy", progress=lambda *_: waits and waits.pop()())

    with ThreadPoolExecutor(2) as pool:
        for found, alone in zip(pool.map(interleaved, (2, 3)), (first, second), strict=True):
            xr.testing.assert_equal(found, alone)
