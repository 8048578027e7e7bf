"""What a caller in Python meets: tables, classes as plugins, messages and the tutorial."""

import re
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
import xarray as xr

import clengine
import linear
from clengine.plugin import SiteTerm
from tiny import command, decay, write

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.ipynb"


class StiffSpring(SiteTerm):
    energy = "1.5 * v**2 / 2"


def cells(page):
    return [re.findall("<t[hd]>(.*?)</t", row) for row in re.findall("<tr>(.*?)</tr>", page)]


def message_of(**options):
    with pytest.raises(clengine.SpecError) as caught:
        clengine.check(write(), **options)
    return str(caught.value)


def test_the_tutorial_is_stored_without_outputs_and_runs():
    notebook = nbformat.read(TUTORIAL, as_version=4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    nbclient.execute(notebook)
    shown = [out["data"] for c in notebook.cells for out in c.get("outputs", ()) if "data" in out]
    tables = [cells(each["text/html"]) for each in shown if "<thead>" in each.get("text/html", "")]
    assert {"angle", "share"} <= {heading for rows in tables if rows for heading in rows[0]}
    assert any("image/png" in each for each in shown)
    (answers,) = (text for each in shown if (text := each["text/plain"]).startswith("array"))
    found = [float(number) for number in re.findall(r"-?\d\.\d*", answers)]
    assert found == pytest.approx([-0.9, 0.9, 0.9, -0.9], abs=0.05)


def test_a_gradient_check_is_a_table_and_still_a_dataset():
    spec = linear.spec()
    spec["energy"]["a<b"] = spec["energy"].pop("link")
    found = clengine.gradcheck(spec, backend="numpy")
    headings, first, *_ = cells(found._repr_html_())
    assert headings[:4] == ["parameter", "entries", "push", "angle"]
    assert first[:3] == ["a&lt;b_w", "2", "1"]
    assert float(first[4]) == pytest.approx(found["error"][0, 0].item(), rel=0.01)
    assert len(cells(found.isel(push=[0])._repr_html_())) == 2
    for part in (found.isel(push=0), found[["angle"]], xr.concat([found, found], "trial")):
        assert "xr-wrap" in part._repr_html_()  # xarray's own
    found.to_netcdf("found.nc")
    xr.testing.assert_equal(xr.load_dataset("found.nc")["error"], found["error"])


def test_a_class_is_a_plugin_under_its_name_in_snake_case():
    result = decay("energy.leak.type=stiff_spring", plugins=[StiffSpring])
    assert result["x_u"].values.ravel()[1] == 1 - 0.5 * 1.5
    probed = clengine.probe(result, starts=2, plugins=StiffSpring)
    assert cells(probed._repr_html_())[0][1:3] == ["energy", "share"]
    assert "xr-wrap" in probed[["x_v"]]._repr_html_()

    edited = type("StiffSpring", (SiteTerm,), {"energy": "v**2", "__module__": "cell"})
    with pytest.raises(clengine.SpecError, match="has changed since"):
        clengine.probe(result, plugins=[edited])


def test_the_script_around_a_class_may_change(monkeypatch):
    script = write("class Mine(SiteTerm):\n    energy = 'v**2'\nepochs = 1\n", "script.py")
    monkeypatch.setattr(sys.modules["__main__"], "__file__", str(script), raising=False)
    spring = type("Mine", (SiteTerm,), {"energy": "v**2", "__module__": "__main__"})
    result = decay("energy.leak.type=mine", plugins=[spring])
    write(script.read_text().replace("epochs = 1", "epochs = 2"), "script.py")
    assert clengine.Network(result, plugins=[spring]).relax({}).v["x"] == 0


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (StiffSpring(group="x"), "plugin StiffSpring: this is an instance"),
        (dict, "a subclass of none of Model, Term"),
        (type("Bias", (StiffSpring,), {"__module__": __name__}), "name 'bias' is taken"),
    ],
    ids=["instance", "other class", "taken name"],
)
def test_what_is_no_class_of_a_new_plugin_is_explained(given, words):
    assert words in message_of(plugins=[given])


def test_each_caller_is_told_of_its_own_arguments():
    assert message_of(set={"learning.epochs": "x"}).startswith("set['learning.epochs'] (")
    printed = command("check", write(), "--set", "learning.epochs=x").stderr
    assert printed.startswith("error: --set learning.epochs=x (")
