"""Names in any script work, and stay text wherever they go."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import clengine
from clengine.backend.compiled import machine
from tiny import write

CODE = "open('made','w')"


def spec(group="hidden", term="well", parameter="k", column="x", kind="cat", sweep="s", file="t"):
    write(f'"{column}",b,kind\n1,0,"{kind}"\n0,1,Aardvark\n', f"{file}.csv")
    rows = {"file": f"{file}.csv"}
    own = {"type": "site", "group": group, "formula": f"{parameter} * v**2"}
    return {
        "groups": {"input": {"size": 2}, group: {"size": 2}},
        "energy": {
            "w": {"type": "quadratic_coupling", "groups": ["input", group], "w": 0.5},
            term: own | {"parameters": {parameter: {"init": 1, "learn": True}}},
            "teacher": {"type": "teacher_forcing", "group": group},
        },
        "dynamics": {"integrator": "euler", "duration": 0.3},
        "data": {
            "inputs": {"input": rows | {"columns": [column, "b"]}},
            "targets": {group: rows | {"columns": "kind", "one_hot": True}},
        },
        "learning": {"rule": "contrastive"},
        "record": {"trajectories": "none"},
        "sweep": {
            sweep: {"set": f"energy.{term}.parameters.{parameter}.init", "values": {kind: 2}}
        },
    }


def saved(tree):
    return write(json.dumps(tree, ensure_ascii=False, indent=1))


@pytest.mark.parametrize("word", ["隠れ層", "طبقة", "परत्री", unicodedata.normalize("NFD", "été한")])
def test_a_name_in_another_script(word):
    plain = clengine.run(spec(), backend="numpy")["well_k"].values
    given = spec(f"{word}1", f"{word}2", word, word, word, f"{word}3", word)
    name = unicodedata.normalize("NFC", word)
    clengine.run(saved(given), output="r.nc", backend="numpy", set=[f"groups.{word}1.gain=1"])
    learned = xr.load_dataset("r.nc")[f"{name}2_{name}"]
    assert learned.dims == (f"{name}3", "snapshot", f"{name}1")
    np.testing.assert_array_equal(learned.sel({f"{name}3": [name]}), plain)
    assert word in clengine.predict("r.nc", f"{word}.csv")[f"{name}1"].values
    for source in (given, {"from": "r.nc"}):
        assert f"{name}1" in clengine.check(source).job.cohorts[0].system.groups


def test_an_accent_may_be_typed_in_either_way():
    tree = spec(group="\u00e9", parameter="e\u0301")
    tree["energy"]["teacher"]["group"] = "e\u0301"
    tree["energy"]["well"]["formula"] = "\u00e9 * v**2"
    assert "well_\u00e9" in clengine.check(tree).layout.variables


@pytest.mark.parametrize("integrator", ["euler", "block_descent", "newton"])
def test_no_name_reaches_generated_source(integrator, monkeypatch):
    sources = []
    monkeypatch.setattr(machine, "compile_kernel", lambda text, _: sources.append(text) or 1 / 0)
    tree = spec(f"zzz'\"); {CODE} #", f"zzz:{CODE}", "zzz", "zzz", "zzz", f"zzz {CODE}")
    with pytest.raises(ZeroDivisionError):
        clengine.run(tree, set={"dynamics.integrator": integrator, "dynamics.duration": 1})
    assert "def kernel" in sources[0] and "zzz" not in sources[0]


@pytest.mark.parametrize(
    ("attribute", "old", "new"),
    [
        ("spec_as_given", "k * v**2", f'"k * {CODE}"'),
        ("spec_as_given", "k * v**2", "!!python/object/apply:open [made, w]"),
        ("spec_as_given", "type: site", "type: os.system"),
        ("encodings", '"formulas": []', f'"formulas": ["{CODE}"]'),
        ("backend", "numpy", "antigravity"),
    ],
)
def test_nothing_stored_in_a_result_is_executed(attribute, old, new):
    result = clengine.run(spec(), backend="numpy", set=["learning.epochs=0"]).load()
    assert old in result.attrs[attribute]
    result.attrs[attribute] = result.attrs[attribute].replace(old, new)
    result.to_netcdf("r.nc")
    with pytest.raises(clengine.SpecError):
        clengine.predict("r.nc", "t.csv")
    assert not Path("made").exists()
