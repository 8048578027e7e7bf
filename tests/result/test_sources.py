"""A result knows its files, large arrays and plugin classes by hash."""

import shutil
import sys
import types
from pathlib import Path

import h5netcdf
import numpy as np
import pytest
import xarray as xr

import clengine
from clengine.spec import yaml_text
from linear import ROWS, SPEC, assert_predicts_with, run, spec, start
from tiny import write

THIN = {"record.weights": 3}


@pytest.fixture(scope="module")
def weights():
    return run({"learning.epochs": 9})["link_w"].values


@pytest.fixture
def project():
    """A folder with a spec, its data and a result, which has been moved since the run."""
    given = spec()
    given["data"]["inputs"]["x"] = {"file": "../data/x.csv"}
    given["energy"]["link"]["w"] = {"file": "../data/w.csv"}
    given["energy"]["leak"]["tau"] = {"file": "../data/tau.csv"}
    write("1,0.5\n0,2\n", "old/data/x.csv")
    write("0.1\n0.1\n", "old/data/w.csv")
    write("1\n", "old/data/tau.csv")
    run(THIN, write(str(given), "old/specs/a.yaml"), output="old/results/a.nc")
    Path("deeper").mkdir()
    Path("old").rename("deeper/new")
    return Path("deeper/new")


def longer(project):
    options = {"output": project / "results/a.nc", "resume": True}
    return run(THIN | {"learning.epochs": 9}, project / "specs/a.yaml", **options)


def test_a_moved_folder_serves_everything(project, weights, caplog):
    result = project / "results/a.nc"
    np.testing.assert_array_equal(start(result, 4)["link_w"], weights[4])
    assert clengine.probe(xr.load_dataset(result), starts=2, jump=0.01).attrs["spike_step"] == 1
    with caplog.at_level("INFO"):
        np.testing.assert_array_equal(longer(project)["link_w"], weights[::3])
    assert "Resuming at 66.7%" in caplog.text


def test_a_changed_file_is_refused_after_a_move(project, weights):
    result = project / "results/a.nc"
    write("1,0.5\n0,3\n", project / "data/x.csv")
    with pytest.raises(clengine.SpecError, match=r"x\.csv is not as it was"):
        longer(project)
    for needs_it in (lambda: start(result), lambda: clengine.landscape(result)):
        with pytest.raises(clengine.SpecError, match=r"data\.inputs\.x\.file.*x\.csv has changed"):
            needs_it()
    assert_predicts_with(result, weights[6])


def test_deleted_files_stop_only_what_needs_them(project, weights):
    result, kept = project / "results/a.nc", Path("elsewhere.csv")
    (project / "data/x.csv").rename(kept)
    shutil.rmtree(project / "data")
    assert_predicts_with(result, weights[6])
    assert clengine.plot(result).axes
    new = {"inputs": {"x": ROWS}}
    np.testing.assert_array_equal(start(result, data=new)["link_w"], weights[6])
    for needs_it in (
        lambda: start(result),
        lambda: start(result, 4, data=new),
        lambda: clengine.probe(result),
        lambda: clengine.landscape(result),
    ):
        with pytest.raises(clengine.SpecError, match=r"x\.csv is no longer there"):
            needs_it()
    renamed = {"inputs": {"x": {"file": kept}}}
    np.testing.assert_array_equal(start(result, 4, data=renamed)["link_w"], weights[4])
    assert clengine.probe(result, starts=2, sources=kept).attrs["step"] == 6


def test_a_probe_of_a_stored_pattern_needs_no_data(weights):
    data = write("1,0.5\n0,2\n", "x.csv")
    result = run({"data.inputs.x": {"file": "x.csv"}, "record.trajectories": "ends"})
    data.unlink()
    probed = clengine.probe(result, step=2, pattern=1, starts=2)
    assert probed["y_v"].item() == pytest.approx(2 * weights[2, 1, 0])


def test_a_path_in_a_dict_is_not_looked_up_in_another_working_directory(weights, monkeypatch):
    write("1,0.5\n0,2\n", "x.csv")
    run(THIN | {"data.inputs.x": {"file": "x.csv"}}, output="a.nc")
    monkeypatch.chdir(write("9,9\n9,9\n", "other/x.csv").parent)
    np.testing.assert_array_equal(start("../a.nc", 4)["link_w"], weights[4])


def test_a_member_of_a_sweep_over_files_is_found_by_its_label(weights):
    write("1,0.5\n0,2\n", "a.csv")
    write("1,1\n0,1\n", "b.csv")
    sweep = {"rows": {"set": "data.inputs.x.file", "values": ["b.csv", "a.csv"]}}
    result = run({"data.inputs.x": {"file": "a.csv"}, "sweep": sweep})
    assert_predicts_with(result.sel(rows="a.csv"), weights[6])
    assert clengine.plot(result, at={"rows": "a.csv"}).axes


def test_format_1_kept_the_relative_paths_of_a_dict(weights, monkeypatch):
    write("1,0.5\n0,2\n", "old/data/x.csv")
    monkeypatch.chdir("old")
    changes = THIN | {"data.inputs.x": {"file": "data/x.csv"}}
    run(changes, output="a.nc")
    with h5netcdf.File("a.nc", "a") as file:
        given = file.attrs["spec_as_given"].replace(f"{Path.cwd().resolve()}/", "")
        file.attrs.update(spec_as_given=given, format_version=1)
    monkeypatch.chdir("..")
    Path("old").rename("new")
    np.testing.assert_array_equal(start("new/a.nc", 4)["link_w"], weights[4])
    changes |= {"data.inputs.x": {"file": "new/data/x.csv"}, "learning.epochs": 9}
    np.testing.assert_array_equal(
        run(changes, output="new/a.nc", resume=True)["link_w"], weights[::3]
    )


FOLDER = """
import numpy as np
from clengine.plugin import Data, DataSource, Patterns, SpecPath, hookimpl

class Folder(DataSource):
    path: SpecPath

    def load(self, files, dtype):
        x = files.array(self.path / "x.csv")
        return Data(Patterns({"x": x}, {"y": np.array([[1.0], [2.0]])}))

@hookimpl
def clengine_data_sources():
    return {"folder": Folder}
"""


def test_a_folder_of_data_and_a_plugin_file_may_move(weights):
    def go(folder, epochs):
        changes = {"data": {"type": "folder", "path": f"{folder}/set"}, "learning.epochs": epochs}
        options = {"plugins": [f"{folder}/p.py"], "output": f"{folder}/a.nc", "resume": True}
        return run(THIN | changes, **options)

    write(FOLDER, "old/p.py")
    write("1,0.5\n0,2\n", "old/set/x.csv")
    go("old", 3)
    Path("old").rename("new")
    assert clengine.landscape("new/a.nc", step=2, plugins=["new/p.py"]).attrs["step"] == 2
    np.testing.assert_array_equal(go("new", 6)["link_w"][-1], weights[6])
    write("1,0.5\n0,3\n", "new/set/x.csv")
    with pytest.raises(clengine.SpecError, match=r"x\.csv is not as it was"):
        go("new", 9)


@pytest.fixture
def all_arrays_are_large(monkeypatch):
    monkeypatch.setattr(yaml_text, "LARGEST_STORED_ARRAY", 0)


def test_large_rows_are_known_when_they_are_given_again(all_arrays_are_large, weights):
    data = {part: {n: np.array(r) for n, r in rows.items()} for part, rows in SPEC["data"].items()}
    result = run(THIN | {"data": data}, output="a.nc")
    assert "0.5" not in result.attrs["spec_as_given"]
    assert_predicts_with(result, weights[6])
    np.testing.assert_array_equal(start("a.nc", 4, data=data)["link_w"], weights[4])
    np.testing.assert_array_equal(start("a.nc", 4, {"data": data})["link_w"], weights[4])
    assert clengine.landscape(result, step=4, sources=data).attrs["step"] == 4
    other = data | {"inputs": {"x": ROWS}}
    np.testing.assert_array_equal(start("a.nc", data=other)["link_w"], weights[6])
    for needs_them in (lambda: start("a.nc"), lambda: clengine.probe(result, sources=other)):
        with pytest.raises(clengine.SpecError, match=r"data\.inputs\.x.*too large"):
            needs_them()
    with pytest.raises(clengine.SpecError, match=r"data\.inputs\.x.*was made with"):
        run(THIN | {"data": other}, output="a.nc", resume=True)
    extended = run(THIN | {"data": data, "learning.epochs": 9}, output="a.nc", resume=True)
    np.testing.assert_array_equal(extended["link_w"][-1], weights[9])


def test_large_weights_edges_and_subsets_come_from_the_result(all_arrays_are_large, weights):
    changes = {
        "groups.all": {"size": 3},
        "groups.x": {"of": "all", "units": np.array([2, 0])},
        "energy.link.edges": np.array([[1, 0], [0, 0]]),
        "energy.link.w": np.full(2, 0.1),
        "energy.leak": {"type": "integral_leak", "group": ["y", "all"]},
        "energy.rest": {"type": "site", "group": "y", "formula": "b * v"},
        "energy.rest.parameters.b": np.zeros(1),
    }
    assert_predicts_with(run(THIN | changes, output="a.nc"), weights[6])
    np.testing.assert_allclose(start("a.nc", 4)["link_w"], weights[4, ::-1, 0])
    run({"learning.epochs": 3}, {"from": "a.nc"}, output="b.nc")
    assert_predicts_with("b.nc", weights[9])
    flipped = start("b.nc", energy={"link": {"edges": [[0, 0], [1, 0]]}})
    np.testing.assert_allclose(flipped["link_w"], weights[9, :, 0])


def test_large_bounds_and_starts_are_asked_for_only_where_they_count(all_arrays_are_large, weights):
    bounded = run({"energy.link.w.bounds": [None, np.full((2, 1), 9.0)]}, output="a.nc")
    assert_predicts_with(bounded, weights[6])
    with pytest.raises(clengine.SpecError, match=r"energy\.link\.w\.bounds\.1.*too large"):
        start("a.nc")
    initial = np.ones(1)
    result = run({"groups.y.initial": initial}, output="b.nc")
    np.testing.assert_allclose(start("b.nc", groups={"y": {"initial": 0}})["link_w"], weights[6])
    with pytest.raises(clengine.SpecError, match=r"groups\.y\.initial.*too large"):
        clengine.predict(result, ROWS)
    assert_predicts_with(result, weights[6], sources=initial)


def test_a_stored_spec_may_be_larger_than_a_spec_file(weights, monkeypatch):
    run(output="a.nc")
    monkeypatch.setattr(yaml_text, "MOST_BYTES", 10)
    monkeypatch.setattr(yaml_text, "MOST_NODES", 10)
    assert_predicts_with(run({"learning.epochs": 9}, output="a.nc", resume=True), weights[9])


IMPORTS = "import sympy\nfrom clengine.plugin import Optimizer, hookimpl\n"
CELL = """
SIGN, calls = -1, []

def scaled(x):
    return 1.0 * sympy.Add(x)

class Base(Optimizer):
    def step(self, entry):
        return entry.rate * entry.gradient

class Mine(Base):
    boost: float = 1.0

    def update(self, entry, times=1):
        calls.append(1)
        return times * SIGN * self.boost * scaled(super().step(entry)), {}

clengine_optimizers = hookimpl(lambda: {"mine": Mine})
"""
MINE = {"learning.optimizer.type": "mine"}


@pytest.fixture(params=[None, __file__], ids=["no file", "another file"])
def notebook(request, monkeypatch):
    module = types.ModuleType("notebook")
    if request.param:
        module.__file__ = request.param
    monkeypatch.setitem(sys.modules, "notebook", module)
    exec(IMPORTS + CELL, vars(module))
    run(MINE, plugins=[module], output="a.nc")
    return module


def test_a_cell_may_be_run_again(notebook, weights):
    exec("# A comment, and no imports.\n\n" + CELL, vars(notebook))
    assert_predicts_with("a.nc", weights[6], plugins=[notebook])
    result = run(MINE | {"learning.epochs": 9}, plugins=[notebook], output="a.nc", resume=True)
    np.testing.assert_allclose(result["link_w"], weights)


def test_an_edited_cell_is_refused(notebook):
    for edit in [
        ("times * SIGN", "times / SIGN"),
        ("-1, []", "-2, []"),
        ("1.0 * sympy", "2.0 * sympy"),
        ("sympy.Add", "sympy.sin"),
        ("float = 1.0", "float = 2.0"),
        ("times=1", "times=2"),
        ("entry.rate * entry", "entry.value * entry"),
    ]:
        exec(CELL.replace(*edit), vars(notebook))
        with pytest.raises(clengine.SpecError, match="'mine' of notebook has changed"):
            run(MINE, plugins=[notebook], output="a.nc", resume=True)
        with pytest.raises(clengine.SpecError, match="'mine' of notebook has changed"):
            clengine.predict("a.nc", ROWS, plugins=[notebook])


def test_a_cell_has_the_same_hash_in_a_file(notebook, weights):
    assert_predicts_with("a.nc", weights[6], plugins=[write(IMPORTS + CELL, "mine.py")])
