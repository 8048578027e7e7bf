"""What is compiled when, in processes of their own with a cache of their own."""

import os
import subprocess
import sys

import pytest
import xarray as xr

SPEC = """
groups: {"x'); import os #": {size: 2, initial: 1}}
energy:
  leak: {type: integral_leak, group: "x'); import os #", tau: 2}
dynamics: {integrator: {type: euler, dt: 0.5}, duration: 1, tolerance: 0}
"""
GROUP = "x'); import os #"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "decay.yaml").write_text(SPEC)

    def run(cache, *settings):
        command = [sys.executable, "-m", "clengine", "run", "decay.yaml", "-o", "out.nc", "--quiet"]
        environment = os.environ | {"CLENGINE_CACHE": str(cache)}
        subprocess.run([*command, *(f"--set={s}" for s in settings)], env=environment, check=True)
        return xr.load_dataset("out.nc")[f"{GROUP}_u"].isel(time=-1).values.ravel()[0]

    return run


def machine_code(cache):
    return {path: path.stat().st_mtime_ns for path in cache.rglob("*.nbc")}


def test_new_numbers_compile_nothing_and_damage_costs_only_time(run, tmp_path):
    cache = tmp_path / "cache"
    assert run(cache) == 0.75**2
    compiled = machine_code(cache)
    assert len(compiled) == 1
    assert "import" not in next(cache.glob("*.py")).read_text()

    assert run(cache, "energy.leak.tau=4", "dynamics.duration=1.5", "seed=5") == 0.875**3
    assert machine_code(cache) == compiled

    next(iter(compiled)).write_bytes(b"not machine code")
    assert run(cache) == 0.75**2


def test_a_cache_that_cannot_be_made_costs_only_time(run, tmp_path):
    (tmp_path / "a file").touch()
    assert run(tmp_path / "a file" / "cache") == 0.75**2
