import errno
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import xarray as xr

import clengine
from tiny import decay, learn


def names():
    return sorted(path.name for path in Path().iterdir() if path.suffix != ".yaml")


def test_extending_epoch_by_epoch_leaves_one_result():
    for epochs in (1, 2, 3):
        learn(f"learning.epochs={epochs}", output="a.nc", resume=True)
    assert names() == ["a.nc", "a.nc.checkpoint"]
    assert len(list(Path("a.nc.checkpoint").iterdir())) == 1


def test_records_that_must_be_made_again_keep_their_backup():
    short = learn(output="a.nc")
    shutil.rmtree("a.nc.checkpoint")
    learn("learning.epochs=3", output="a.nc", resume=True)
    xr.testing.assert_identical(xr.load_dataset("a.1.nc"), short)


def test_a_backup_never_takes_a_name_that_differs_only_in_case():
    Path("A.1.nc").touch()
    Path("a.nc").touch()
    decay(output="a.nc")
    assert names() == ["A.1.nc", "a.2.nc", "a.nc"]


@pytest.fixture
def backups():
    """Of two results, beside a file that only looks like one."""
    Path("a.1.nc.checkpoint").mkdir()
    sizes = {"a.1.nc": 3, "a.1.nc.checkpoint/1.npz": 1, "b.nc": 9, "b.7.nc": 5, "rate.01.nc": 9}
    for name, megabytes in sizes.items():
        Path(name).touch()
        os.truncate(name, megabytes * 10**6)
    return r"take 0\.009 GB in .*: b\.7\.nc, a\.1\.nc, a\.1\.nc\.checkpoint\. Delete"


def test_a_result_that_does_not_fit_names_the_backups(backups, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=10))
    with pytest.raises(clengine.SpecError, match=f"on disk.*{backups}"):
        decay(output="a.nc")
    with pytest.raises(clengine.SpecError, match=r"has 1e-08\.$"):
        decay(output="new/a.nc")


def test_a_disk_that_fills_up_names_the_backups(backups, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(clengine.RunError, match=f"No space left.*{backups}"):
        decay(output="a.nc")
