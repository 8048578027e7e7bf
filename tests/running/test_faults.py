import resource
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from runs import assert_begins_like, assert_same_bits, long_spec, start, steps_in, until

import clengine
from tiny import command, decay, learn, write


def assert_one_message(process, *words):
    _, told = process.communicate(timeout=60)
    assert process.returncode == 1 and told.count("\n") == 1 and told.startswith("error: ")
    assert all(word in told for word in words)


def test_a_write_that_fails_during_the_run_keeps_the_earlier_records():
    whole = clengine.run(long_spec())
    process = start("long.yaml", "-o", "a.nc")
    until(lambda: steps_in("a.nc") > 40, process)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1000, 1000))
    assert_one_message(process, "a.nc", "File too large", "--resume")
    assert_begins_like(xr.load_dataset("a.nc"), whole)
    assert_same_bits(clengine.run("long.yaml", output="a.nc", resume=True), whole)


def test_a_write_that_fails_at_the_start_leaves_the_earlier_result_in_place():
    earlier = decay(output="a.nc")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))"
    for spec in (long_spec(), write()):  # the second is too large only with HDF5's own structures
        assert_one_message(start(spec, "-o", "a.nc", prelude=limit), "a.nc", "nothing is lost")
        assert_same_bits(xr.load_dataset("a.nc"), earlier)
    assert sorted(path.name for path in Path().iterdir()) == ["a.nc", "long.yaml", "tiny.yaml"]


def test_a_disk_that_fills_up():
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("this needs a mount namespace")
    whole = clengine.run(long_spec())
    Path("disk").mkdir()
    # The small disk is seen only by the run and its shell, which copies the result out at the end.
    script = 'mount -t tmpfs -o size=2m none disk; "$@"; code=$?; cp disk/a.nc .; exit $code'
    wrapper = ["unshare", "-rm", "sh", "-c", script, "sh"]
    process = start("long.yaml", "-o", "disk/a.nc", wrapper=wrapper)
    disk = Path(f"/proc/{process.pid}/cwd/disk")
    until(lambda: steps_in(disk / "a.nc") > 40, process)
    with (disk / "other").open("wb", buffering=0) as other:
        while process.poll() is None:  # whatever a checkpoint frees is taken too
            with pytest.raises(OSError, match="No space"):
                while True:
                    other.write(bytes(4096))
    assert_one_message(process, "disk/a.nc", "No space left on device")
    assert_begins_like(xr.load_dataset("a.nc"), whole)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["learning.epochs=1e13", "record.weights=1"], ["(record)", "lateral_w", "on disk"]),
        (["groups.hidden.size=1e7"], ["(energy.lateral.w)", "of memory"]),
        (
            ["groups.hidden.size=2e3", "dynamics.duration=1e9", "record.stride=1"],
            ["(record)", "trajectory of one pattern"],
        ),
    ],
)
@pytest.mark.parametrize("verb", ["run", "check"])
def test_what_cannot_fit_is_refused_and_named(verb, settings, words):
    done = command(verb, write(), *(f"--set={each}" for each in settings))
    assert done.exit_code == 2 and all(word in done.stderr for word in words)
    assert list(Path().iterdir()) == [Path("tiny.yaml")]


def test_a_result_that_needs_a_file_is_refused_without_one():
    with pytest.raises(clengine.SpecError, match=r"without an output file.*lateral_w"):
        learn("learning.epochs=1e12", "record.weights=1")


def failure(run, *settings, **options):
    with pytest.raises(clengine.RunError) as caught:
        run(*settings, **options)
    return str(caught.value), caught.value.result


def test_a_simulation_that_blows_up_names_its_step_group_and_term(step_by_step):
    step_by_step()
    settings = ["groups.y={size: 2, initial: 1}", "energy.leak.group=[x, y]"]
    settings += ["energy.hill={type: site, group: y, formula: -v**4}", "dynamics.duration=50"]
    message, result = failure(decay, *settings)
    u, sound = [1.0], result["y_u"].squeeze().isel(y=0).dropna("time").values
    while abs(u[-1]) < 1e77:  # beyond it, the energy overflows
        u.append(u[-1] + 0.5 * (4 * u[-1] ** 3 - u[-1]))
    np.testing.assert_allclose(sound, u[:-1])
    assert f"step {len(u) - 2} of the integrator" in message
    assert "group 'y'" in message and "term 'hill'" in message


def test_a_formula_without_a_value_is_named(backend):
    spec = {
        "groups": {"x": {"size": 1, "initial": 0.3}},
        "energy": {
            "push": {"type": "bias", "group": "x", "b": -50},
            "wall": {"type": "site", "group": "x", "formula": "-0.01 * log(v)"},
        },
    }
    message, _ = failure(clengine.run, spec, backend=backend)
    assert "term 'wall'" in message and "no finite value" in message


def test_learning_that_blows_up_names_its_step_and_keeps_all_before_it(caplog):
    settings = ["groups.output.activation=identity", "learning.epochs=200"]
    message, result = failure(learn, *settings, "energy.readout.w.rate=1e3")
    done = int(result["steps_done"])
    assert f"at step {done}," in message and "group 'hidden'" in message
    assert "term 'readout'" in message and "readout_w has reached" in message
    assert result["loss"].notnull().values.tolist() == [step < done for step in range(400)]
    swept = learn(*settings, "sweep.rate={set: energy.readout.w.rate, values: [0.01, 1e3]}")
    assert swept["status"].values.tolist() == ["done", "diverged"]
    assert (
        f"1 of 2 members failed. The one with rate=1000.0 diverged at step {done}," in caplog.text
    )
