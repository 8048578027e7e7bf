import os
import pickle
import platform
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from runs import assert_begins_like, assert_same_bits, long_spec, start, steps_in, until

import clengine
from clengine.result import files, netcdf
from clengine.result.collect import selection
from tiny import command, decay

FLOCK = {"x86_64": 73, "aarch64": 32}
# Has the kernel answer every flock of this process as a file system without locks does.
NO_LOCKS = f"""
import ctypes, errno, struct
LOAD, IF_EQUAL, RETURN, FAIL, ALLOW = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000
rules = [(LOAD, 0, 0, 0), (IF_EQUAL, 0, 1, {FLOCK.get(platform.machine())}),
         (RETURN, 0, 0, FAIL | errno.ENOLCK), (RETURN, 0, 0, ALLOW)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
program = struct.pack("HP", len(rules), ctypes.addressof(code))
prctl, zero = ctypes.CDLL(None).prctl, ctypes.c_ulong(0)
assert prctl(38, ctypes.c_ulong(1), zero, zero, zero) == 0 == prctl(22, ctypes.c_ulong(2), program)
"""


def test_a_result_is_read_during_its_run_and_a_second_run_is_kept_away():
    whole = clengine.run(long_spec())
    process = start("long.yaml", "-o", "a.nc")
    until(lambda: steps_in("a.nc") > 40, process)
    process.send_signal(signal.SIGSTOP)
    with xr.open_dataset("a.nc") as holder, clengine.read("a.nc") as early:
        assert (early["status"] == "interrupted").all()
        assert_begins_like(early, whole)
        assert holder["loss"].isel(step=-1).isnull().all()
        for flags in ([], ["--resume"]):
            second = command("run", "long.yaml", "-o", "a.nc", "--set=seed=9", *flags)
            assert second.exit_code == 2 and f"process {process.pid}" in second.stderr
        process.send_signal(signal.SIGCONT)
        assert process.wait() == 0
        with clengine.read("a.nc") as late:
            assert_same_bits(late, whole)
    assert not list(Path().glob("a.1.*"))


def test_what_is_read_can_be_pickled_and_saved():
    result = decay(output="a.nc")
    with clengine.read("a.nc") as lazy, warnings.catch_warnings(action="error"):
        with pickle.loads(pickle.dumps(lazy)) as copy:
            assert_same_bits(copy, result)
        lazy.to_netcdf("b.nc")
    assert_same_bits(clengine.read("b.nc"), result)


def test_the_claim_of_a_run_on_a_dead_machine_expires(monkeypatch):
    monkeypatch.setattr(files, "LEASE_SECONDS", 0.3)
    with files.claimed(Path("a.nc")):
        marker = Path(".a.nc.lock").read_text()
    Path(".a.nc.lock").write_text(marker.replace(platform.node(), "elsewhere"))
    assert decay(output="a.nc")["status"] == "done"


def test_a_run_whose_claim_was_taken_writes_no_more(monkeypatch, step_by_step):
    monkeypatch.setattr(files, "LEASE_SECONDS", 0.1)
    step_by_step()

    def take_over(done, loss):
        Path(".a.nc.lock").unlink(missing_ok=True)

    with pytest.raises(clengine.RunError, match="taken over"):
        decay("dynamics.duration=1e5", output="a.nc", progress=take_over)


@pytest.mark.skipif(sys.platform != "linux" or platform.machine() not in FLOCK, reason="seccomp")
def test_a_file_system_without_locks():
    short = [long_spec(), "-o", "a.nc", "--resume"]
    assert start(*short, "--set=learning.epochs=9", prelude=NO_LOCKS).wait() == 0
    assert start(*short, prelude=NO_LOCKS).wait() == 0
    script = f"""{NO_LOCKS}
import clengine, netCDF4
print(int(clengine.read("a.nc")["steps_done"].min()), flush=True)
netCDF4.Dataset("a.nc")"""
    environment = os.environ | {"HDF5_USE_FILE_LOCKING": "TRUE"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, env=environment)
    assert done.stdout == b"400\n"
    assert b"OSError" in done.stderr  # so locks were really refused


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.data())
def test_any_selection_is_written_to_its_place(tmp_path_factory, data):
    shape = tuple(data.draw(st.lists(st.integers(1, 6), min_size=1, max_size=4)))
    index = []
    for size in shape:
        places = data.draw(st.lists(st.integers(0, size - 1), min_size=1, unique=True))
        index.append(data.draw(st.sampled_from([np.array(places), slice(min(places), size)])))
    expected = -np.arange(1.0 * np.prod(shape)).reshape(shape)
    path = tmp_path_factory.getbasetemp() / "array"
    path.write_bytes(b"odd" + expected.tobytes())
    values = 1 - expected[np.ix_(*(np.r_[k] for k in index))]
    expected[selection(index)] = values
    with path.open("r+b") as file, pytest.MonkeyPatch.context() as patch:
        patch.setattr(netcdf, "NEAR", data.draw(st.sampled_from([0, 16, 4096])))
        patch.setattr(netcdf, "BLOCK", data.draw(st.sampled_from([64, 2**24])))
        netcdf.InFile(file, {"a": netcdf.Slot(3, shape, expected.dtype)}).write("a", index, values)
    assert path.read_bytes() == b"odd" + expected.tobytes()
