"""The rules of Windows, macOS and containers, as far as they can be imitated."""

import errno
import json
import os
import shutil
from pathlib import Path, PureWindowsPath

import h5py
import numpy as np
import psutil
import pytest
import xarray as xr

import clengine
from clengine.running import runner
from clengine.system.refusals import sizes
from tiny import learn, write

THINNED = "record.weights=2"
"""Such a run ends by copying its result without the weights reached."""


@pytest.fixture
def windows(monkeypatch):
    """No open file can be moved, replaced or deleted, and no folder can be opened."""

    def refusing(call, is_refused):
        def guarded(*arguments, **options):
            paths = [each for each in arguments if isinstance(each, str | Path)]
            if any(os.path.exists(path) and is_refused(path) for path in paths):
                raise PermissionError(errno.EACCES, "Access is denied")
            return call(*arguments, **options)

        return guarded

    def is_open(path):
        opened = [Path(file.path) for file in psutil.Process().open_files()]
        return any(
            file.exists() and (file.samefile(path) or Path(path).absolute() in file.parents)
            for file in opened
        )

    for name in ("rename", "replace", "unlink"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name), is_open))
    monkeypatch.setattr(os, "open", refusing(os.open, os.path.isdir))


def names():
    return sorted(path.name for path in Path().iterdir() if path.suffix != ".yaml")


def stop(done, loss):
    raise KeyboardInterrupt


def test_windows_runs_resumes_extends_and_replaces(windows, monkeypatch):
    whole = learn(THINNED, "learning.epochs=3")
    monkeypatch.setattr(runner, "TURN_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        learn(THINNED, output="a.nc", progress=stop)
    learn(THINNED, output="a.nc", resume=True)
    clengine.predict("a.nc", [[1, 1]])
    learn(THINNED, "learning.epochs=3", output="a.nc", resume=True)
    clengine.run({"from": "a.nc", "learning": {"epochs": 0}}, output="a.nc", backend="numpy")
    assert names() == ["a.1.nc", "a.1.nc.checkpoint", "a.nc", "a.nc.checkpoint"]
    xr.testing.assert_identical(xr.load_dataset("a.1.nc"), whole)


def test_windows_keeps_a_result_that_a_reader_has_open(windows):
    learn(output="a.nc")
    before = Path("a.nc").read_bytes()
    with clengine.read("a.nc"):
        for resume in (False, True):
            with pytest.raises(clengine.SpecError, match="while a program has it open"):
                learn("learning.epochs=3", output="a.nc", resume=resume)
    assert names() == ["a.nc", "a.nc.checkpoint"] and Path("a.nc").read_bytes() == before


def test_windows_ends_a_run_under_a_reader(windows):
    readers = []
    learn(THINNED, output="a.nc", progress=lambda *_: readers.append(clengine.read("a.nc")))
    for reader in readers:
        reader.close()
    with clengine.read("a.nc") as result:
        assert result["status"] == "done" and result["steps_reached"].isnull()
    assert names() == ["a.nc", "a.nc.checkpoint"]


def test_a_file_is_synced_before_it_is_renamed_and_its_folder_after(monkeypatch):
    events, fsync, replace = [], os.fsync, os.replace

    def synced(descriptor):
        events.append(("sync", os.fstat(descriptor).st_ino))
        fsync(descriptor)

    def renamed(source, target):
        if source != target:
            events.append(("rename", os.stat(source).st_ino, os.stat(target.parent).st_ino))
        replace(source, target)

    monkeypatch.setattr(os, "fsync", synced)
    monkeypatch.setattr(os, "replace", renamed)
    learn(THINNED, output="a.nc")
    renames = [k for k, event in enumerate(events) if event[0] == "rename"]
    assert len(renames) == 3  # the result, its checkpoint, and the finished copy
    for k in renames:
        _, file, folder = events[k]
        assert (events[k - 1], events[k + 1]) == (("sync", file), ("sync", folder))


def test_a_result_from_windows_finds_its_files():
    Path("data").mkdir()
    np.save("data/x.npy", [[-1.0, 1], [1, 1]])
    reading = "data.inputs.input={file: data/x.npy}"
    learn(reading, output="a.nc")
    expected = clengine.gradcheck("a.nc", backend="numpy")
    with h5py.File("a.nc", "r+") as result:
        moved = {}
        for path, digest in json.loads(result.attrs["file_hashes"]).items():
            there = str(PureWindowsPath("C:/Users/Ada", Path(path).relative_to(Path.cwd())))
            moved[there] = digest
            for key in ("spec", "spec_as_given"):
                result.attrs[key] = result.attrs[key].replace(path, f"'{there}'")
        result.attrs["file_hashes"] = json.dumps(moved)
        assert r"C:\Users\Ada\data\x.npy" in result.attrs["spec_as_given"]
    xr.testing.assert_equal(clengine.gradcheck("a.nc", backend="numpy"), expected)
    assert learn(reading, output="a.nc", resume=True)["status"] == "done"
    shutil.rmtree("data")
    with pytest.raises(clengine.SpecError, match="no longer there"):
        clengine.gradcheck("a.nc", backend="numpy")


@pytest.mark.parametrize("folder", ["Users", "data"])
def test_a_windows_path_in_double_quotes_gets_a_hint(folder):
    with pytest.raises(clengine.SpecError, match="Windows path with /"):
        clengine.check(write(rf'from: "C:\{folder}\a.nc"'))


def test_a_spec_in_the_code_page_of_windows_is_refused_at_its_line():
    Path("a.yaml").write_bytes("seed: 1\r\n# für später\r\n".encode("cp1252"))
    with pytest.raises(clengine.SpecError, match=r"a\.yaml:2: .*Save the file as UTF-8"):
        clengine.check("a.yaml")


def test_a_name_that_the_file_system_cannot_spell_is_refused():
    with pytest.raises(clengine.SpecError, match="Choose another output"):
        learn(output="\ud800.nc")


@pytest.mark.parametrize(
    ("own", "limits"),
    [
        ("0::/job/step", {"job/memory.max": "1000", "job/step/memory.max": "max"}),
        (
            "5:cpu,cpuacct:/\n4:memory:/job/step\n0::/",
            {
                "memory/job/memory.limit_in_bytes": "1000",
                "memory/job/step/memory.limit_in_bytes": "9223372036854771712",
            },
        ),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": "1000"}),
    ],
    ids=["version 2", "version 1", "version 1 in a container"],
)
def test_the_memory_limit_of_a_control_group(own, limits, monkeypatch):
    monkeypatch.setattr(sizes, "OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(sizes, "CGROUPS", Path("groups"))
    assert sizes.usable_memory() == psutil.virtual_memory().total
    write(own + "\n", "own")
    for name, limit in limits.items():
        write(limit + "\n", f"groups/{name}")
    assert sizes.usable_memory() == 1000
