"""What `run` shows in a notebook. Two functions of IPython are replaced to imitate one."""

from types import SimpleNamespace

import pytest

from tiny import command, learn, write


@pytest.fixture
def cell(monkeypatch):
    """Each state of what is displayed, as text."""
    ipython, shown = pytest.importorskip("IPython"), []

    def update(table):
        shown.append(table._repr_mimebundle_(None, None)["text/plain"])

    def display(table, display_id):
        update(table)
        return SimpleNamespace(update=update)

    monkeypatch.setattr(ipython, "get_ipython", lambda: SimpleNamespace(kernel=None))
    monkeypatch.setattr("IPython.display.display", display)
    return shown


def without_time(summary):
    return [line for line in summary.splitlines() if not line.startswith("time")]


def test_a_notebook_shows_a_bar_and_then_the_summary_of_the_command(cell, capsys):
    learn(output="a.nc")
    assert "0%" in cell[0] and "100%" in cell[-1] and "mean loss" in cell[-1]
    said = capsys.readouterr().out
    done = command("run", write(), "--set=record.trajectories=none", "--backend=numpy", "-oa.nc")
    assert "loss" in said and without_time(said) == without_time(done.stdout)


def test_a_run_in_memory_names_no_file(cell, capsys):
    learn()
    assert capsys.readouterr().out.splitlines()[-1].startswith("time")


@pytest.mark.parametrize("option", [{"quiet": True}, {"progress": lambda done, loss: None}])
def test_a_notebook_can_do_without(cell, capsys, option):
    learn(**option)
    assert not cell and not capsys.readouterr().out


def test_a_script_stays_quiet(capsys):
    learn()
    assert not capsys.readouterr().out
