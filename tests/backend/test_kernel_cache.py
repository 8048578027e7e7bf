"""What is compiled when, in processes of their own with a cache of their own."""

import os
import subprocess
import sys
from pathlib import Path

import xarray as xr

import clengine
from clengine.backend.compiled import cache as kernels

SPEC = """
groups: {x: {size: 2, initial: 1}}
energy: {well: {type: well, group: x, k: 0.5}}
dynamics: {integrator: {type: euler, dt: 0.5}, duration: 1, tolerance: 0}
"""
PLUGIN = """
from clengine.plugin import SiteTerm, hookimpl

class Well(SiteTerm):
    energy = "k * v**2 / 2"
    k: float

@hookimpl
def clengine_terms():
    return {"well": Well}
"""


def ends(cache, *settings, copies=1, plugin=PLUGIN):
    """The last state of each of so many runs at once."""
    Path("decay.yaml").write_text(SPEC)
    Path("well.py").write_text(plugin)
    command = [sys.executable, "-m", "clengine", "run", "decay.yaml", "--plugin=well.py", "--quiet"]
    command += [f"--set={each}" for each in settings]
    environment = os.environ | {"CLENGINE_CACHE": str(cache)}
    runs = [subprocess.Popen([*command, f"-o{k}.nc"], env=environment) for k in range(copies)]
    assert [run.wait() for run in runs] == [0] * copies
    return {xr.load_dataset(f"{k}.nc")["x_u"].values.ravel()[-1] for k in range(copies)}


def stamps(cache):
    return {path: path.stat().st_mtime_ns for path in cache.iterdir()}


def test_a_shared_cache_serves_new_numbers_but_no_stale_or_damaged_code(tmp_path):
    cache = tmp_path / "cache"
    assert ends(cache, copies=4) == {0.75**2}
    ((kernel, stamp),) = stamps(cache).items()

    assert ends(cache, "energy.well.k=0.25", "dynamics.duration=1.5", "seed=5") == {0.875**3}
    assert stamps(cache) == {kernel: stamp}

    # The file is still well formed, but its machine code is not.
    content = kernel.read_bytes()
    start = content.index(b"\x7fELF" if sys.platform == "linux" else b"") + 64
    kernel.write_bytes(content[:start] + b"\xcc" * 500 + content[start + 500 :])
    assert ends(cache) == {0.75**2}
    assert b"\xcc" * 500 not in kernel.read_bytes()

    assert ends(cache, plugin=PLUGIN.replace("/ 2", "/ 4")) == {0.875**2}


def test_a_cache_that_cannot_be_made_costs_only_time(tmp_path):
    (tmp_path / "a file").touch()
    assert ends(tmp_path / "a file" / "cache") == {0.75**2}


def test_code_that_another_user_could_have_written_is_not_loaded(tmp_path, monkeypatch):
    path, umask = tmp_path / "kernel", os.umask(0)
    try:
        kernels._store(path, b"code")
    finally:
        os.umask(umask)
    assert kernels._stored(path) == b"code"
    for mode in (0o664, 0o646):
        path.chmod(mode)
        assert kernels._stored(path) is None
    path.chmod(0o644)
    if os.geteuid() == 0:  # root's files are trusted by all
        os.chown(path, 12345, -1)
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    assert kernels._stored(path) is None


def test_other_processes_compile_the_later_sizes_of_a_sweep(tmp_path, monkeypatch):
    compiled_here, of_kernel = [], kernels._of_kernel
    monkeypatch.setattr(kernels, "_of_kernel", lambda *a: compiled_here.append(1) or of_kernel(*a))
    monkeypatch.setattr("loky.cpu_count", lambda: 2)
    monkeypatch.setenv("CLENGINE_CACHE", str(tmp_path / "cache"))
    spec = {
        "groups": {"x": {"size": 1, "initial": 1}},
        "energy": {"well": {"type": "site", "group": "x", "formula": "v**2 / 2 + v**6 / 77"}},
        "dynamics": {"integrator": "euler", "duration": 1},
        "sweep": {"n": {"set": "groups.x.size", "values": [3, 5, 9]}},
    }
    result = clengine.run(spec, threads=2)
    assert len(compiled_here) == 1 and len(list((tmp_path / "cache").iterdir())) == 3
    xr.testing.assert_allclose(result, clengine.run(spec, backend="numpy"))
