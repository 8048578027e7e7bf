"""The progress bar says what a run is doing."""

import pytest

import clengine
from clengine.backend import reference
from clengine.execution import completed
from clengine.job import cohorts
from clengine.running.resources import Resources
from tiny import write


def told(said, *settings, jobs=None):
    checked = clengine.check(write(), set=settings)
    with completed(checked, None, "numpy", Resources(jobs), False, None, said.append):
        return said


@pytest.mark.parametrize(
    ("setting", "running"),
    [
        ("record.evaluate=train", {"train": "training", "score": "scoring", "replay": "replaying"}),
        ("learning=null", {"replay": "simulating"}),
    ],
)
def test_each_piece_of_work_is_done_under_its_name(setting, running, monkeypatch):
    said, seen = [], set()
    plan, make = cohorts.plan, reference.Backend.executable

    def planned(system, name, patterns):
        seen.add(("plan", name, said[-1]))
        return plan(system, name, patterns)

    def made(backend, routine, *rest):
        seen.add(("compile", routine.name, said[-1]))
        executable = make(backend, routine, *rest)
        run = executable.run
        executable.run = lambda: seen.add(("run", routine.name, said[-1])) or run()
        return executable

    monkeypatch.setattr(cohorts, "plan", planned)
    monkeypatch.setattr(reference.Backend, "executable", made)
    told(said, setting)
    assert seen == {
        work
        for name, words in running.items()
        for work in [
            ("plan", name, "planning"),
            ("compile", name, f"compiling {name}"),
            ("run", name, words),
        ]
    }
    assert said[0] == said[-1] == "writing"


def test_of_other_processes_it_says_only_what_it_knows():
    said = told([], "sweep.seed.count=2", "record.trajectories=none", jobs=2)
    waiting = "waiting for the workers' first chunk"
    assert list(dict.fromkeys(said)) == ["writing", waiting, "running on the workers"]
