"""An error names a flag only on the command line, and an argument only in Python."""

import errno
import pickle

import pytest

import clengine
from clengine.result import store
from tiny import command, refusal, run, write

UNKNOWN = "energy.leak.type=mine"


def test_an_unknown_type_tells_how_to_give_a_plugin():
    assert "One of your own needs 'plugins'." in refusal(UNKNOWN)
    assert "One of your own needs --plugin." in command("check", write(), "--set", UNKNOWN).stderr


def test_what_is_wrong_with_a_result_is_told_without_flags():
    seeds = ["sweep.seed.count=2", "learning.epochs=0", "record.trajectories=none"]
    run(*seeds, output="a.nc")
    calls = {
        "run without resume=True": lambda: run(
            *seeds, "learning.order=random", output="a.nc", resume=True
        ),
        r"Write at=\{'seed': 0\}": lambda: clengine.Network("a.nc"),
        r"at='seed=\['": lambda: clengine.Network("a.nc", at="seed=["),
        "^the spec in the result": lambda: clengine.Network(
            clengine.read("a.nc").pipe(lambda r: r.assign_attrs(spec_as_given="groups: [")),
            at="seed=0",
        ),
    }
    for message, call in calls.items():
        with pytest.raises(clengine.SpecError, match=message) as caught:
            call()
        assert "--" not in str(caught.value)
    assert "Write --at seed=0." in command("probe", "a.nc").stderr


def test_a_failed_write_tells_each_caller_how_to_go_on(monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(store.Store, "take", fail)
    with pytest.raises(clengine.RunError, match=r"go on with resume=True\.") as caught:
        run("learning.epochs=0", "record.trajectories=none", output="a.nc")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    given = ["--backend=numpy", "--set=learning.epochs=0", "--set=record.trajectories=none"]
    assert "go on with --resume." in command("run", write(), "-o", "b.nc", *given).stderr
