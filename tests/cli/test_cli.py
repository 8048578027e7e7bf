import importlib.metadata
import json
import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr

from tiny import SPEC, command, decay, write


def test_a_run_saves_and_sums_up():
    done = command("run", write(), "--backend", "numpy", "--set", "record.trajectories=none")
    loss = xr.load_dataset("results/tiny.nc")["loss"].values
    assert done.exit_code == 0
    assert f"{loss[0]:.3g} at the start, {loss[-1]:.3g} at the end" in done.stdout
    assert str(Path("results/tiny.nc")) in done.stdout


def test_a_member_without_steps_is_left_out_of_the_summary():
    sweep = ["--set", "sweep.n={set: learning.epochs, values: [0, 1]}"]
    done = command("run", write(), "--backend", "numpy", *sweep)
    first = xr.load_dataset("results/tiny.nc")["loss"].sel(n=1, step=0).item()
    assert f"{first:.3g} at the start" in done.stdout


def test_check_counts_and_writes_nothing():
    done = command("check", write(), "--set", "sweep.seed.count=3")
    assert (done.exit_code, done.stdout) == (0, "tiny.yaml is fine: 3 member(s), 4 step(s).\n")
    assert list(Path().iterdir()) == [Path("tiny.yaml")]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["slip.yaml"], "slip.yaml:18 (learning.epoch): unknown key 'epoch'. Did you mean"),
        (["tiny.yml"], "Did you mean 'tiny.yaml'?"),
        (["."], "cannot read"),
        (["tiny.yaml", "--backend", "numpi"], "Did you mean 'numpy'?"),
        (["tiny.yaml", "-o", "tiny.yaml/"], "is not a folder"),
        (["tiny.yaml", "--plugin", "absent.py"], "plugin absent.py"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(arguments, expected):
    before = {write(), write(SPEC.replace("epochs", "epoch"), "slip.yaml")}
    done = command("run", *arguments, "--quiet")
    assert done.exit_code == 2 and done.stderr.startswith("error: ") and expected in done.stderr
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize("folder", [".", "new/"])
def test_a_folder_as_the_output_gets_the_usual_file(folder):
    assert command("run", write(), "--backend=numpy", "-o", folder).exit_code == 0
    decay(output=folder)
    assert Path(folder, "tiny.nc").is_file() and Path(folder, "experiment.nc").is_file()


def test_a_command_that_leaves_its_result_open_exits_cleanly():
    decay(output="a.nc").close()
    done = subprocess.run([sys.executable, "-m", "clengine", "probe", "a.nc"], capture_output=True)
    assert done.returncode == 0 and b"attractor" in done.stdout


@pytest.mark.parametrize(("fields", "has_newton"), [("null", True), ("{m: mean(hidden)}", False)])
def test_newton_is_suggested_only_without_fields(fields, has_newton):
    settings = ["dynamics.integrator=block_descent", "learning=null", f"fields={fields}"]
    done = command("run", write(), "--backend=numpy", *(f"--set={each}" for each in settings))
    assert "far from settled" in done.stdout and ("newton" in done.stdout) == has_newton


def test_a_diverged_run_exits_1_and_keeps_its_result():
    settings = ["--set", "learning=null", "--set", "energy.leak.tau=1e-300", "--set"]
    done = command("run", write(), "--backend", "numpy", *settings, "dynamics.duration=3")
    assert done.exit_code == 1 and "diverged" in done.stderr
    assert xr.load_dataset("results/tiny.nc")["status"] == "diverged"


def test_init_keeps_an_edited_spec():
    edited = write("mine", "specs/xor.yaml")
    assert command("init").exit_code == 0
    assert edited.read_text() == "mine" and Path("specs/oscillators.yaml").is_file()


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from clengine.cli import app; app(['--help'], standalone_mode=False);"
        "print({'numba', 'xarray', 'sympy'} & sys.modules.keys())"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "Usage" in output and output.endswith("set()\n")


def test_a_regression_reports_its_test_loss_and_its_held_out_rows():
    rows = [[k / 10, 0] for k in range(9)]
    data = {"inputs": {"input": rows}, "targets": {"output": [row[:1] for row in rows]}}
    settings = [
        f"--set=data={data | {'test': {'fraction': 0.3}}}",
        "--set=record.trajectories=ends",
    ]
    done = command("run", write(), "--backend=numpy", *settings)
    assert "test loss" in done.stdout and "accuracy" not in done.stdout
    result = xr.load_dataset("results/tiny.nc")
    held = json.loads(result.attrs["encodings"])["distinct"][0]["held_out"]
    assert result["input_input"].values.tolist() == [r for k, r in enumerate(rows) if k not in held]
    assert len(held) == 3


def test_a_run_needs_no_xarray():
    arguments = ["run", str(write()), "--backend=numpy", "--set=learning.epochs=0"]
    script = (
        f"import sys; from clengine.cli import app; app({arguments}, standalone_mode=False);"
        "print({'xarray', 'dask', 'matplotlib'} & sys.modules.keys())"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "results" in output and output.endswith("set()\n")


def test_the_version():
    assert command("--version").stdout.strip() == importlib.metadata.version("clengine")
