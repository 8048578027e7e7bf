"""The printed equations of specs with fields, read back, against one step of a real run."""

import re
from pathlib import Path

import numpy as np
import pytest
from field_reader import FieldPage
from reader import equations, section
from test_printed_mathematics import DT, POSITIVE, RANDOM, START, data, term

import clengine
from clengine.analysis.explain import explain

IMAGES = {
    "groups": {"input": {"shape": [4, 4]}, "first": {"shape": [2, 2, 2], "activation": "tanh"}},
    "fields": {
        "filtered": {"type": "convolution", "of": "input", "channels": 2, "kernel": 3}
        | {"padding": 1, "b": RANDOM},
        "pooled": {"type": "pool", "of": "filtered", "kernel": 2},
        "strided": {"type": "convolution", "of": "first", "channels": 3, "kernel": 2}
        | {"stride": 2, "padding": 1},
        "logits": {"type": "pool", "of": "strided", "kernel": 2, "kind": "mean"},
    },
    "energy": {
        "link": term("site", "first", formula="-v * pooled"),
        "leak": term("integral_leak", "first"),
        "teacher": term("cross_entropy", "logits"),
    },
    "data": data({"input": [16]}, {}) | {"targets": {"logits": [[0, 0.3, 0.7]]}},
}
FORMULAS = {
    "groups": {
        "input": {"size": 2},
        "hidden": {"size": 3, "activation": "tanh"},
        "other": {"size": 3},
        "one": {"size": 1},
        "output": {"size": 2},
    },
    "fields": {
        "code": {"type": "linear", "of": "input", "size": 3},
        "rate": "softmax(hidden) * one - mean(hidden * other)",
        "guess": {"type": "linear", "of": "rate", "size": 2}
        | {"w": {"same_as": "code_w", "transpose": True}},
        "echo": {"type": "linear", "of": "other", "size": 3, "w": {"same_as": "lateral_w"}},
        "cost": {"type": "formula", "formula": "s * sum(g * softplus(echo)) + mean(code_w**2)"}
        | {"parameters": {"g": POSITIVE, "s": POSITIVE}},
    },
    "energy": {
        "encode": term("site", "hidden", formula="(v - code)**2 * one + other * mean(v)**2"),
        "lateral": term("quadratic_coupling", "hidden", "hidden", w=RANDOM),
        "again": term("cosine_oscillator", "other", "output")
        | {"w": {"same_as": "code_w", "transpose": True}},
        "decode": term("site", "output", formula="(v - guess)**2 / 2"),
        "price": term("site", "cost", formula="v**2"),
        "teacher": term("site", "output", formula="(v - target + mean(target * v))**2"),
    },
    "data": data({"input": [2]}, {"output": [2]}),
}
EDGES = {
    "groups": {"nodes": {"size": 3, "components": 2}},
    "fields": {
        "bond": {"type": "difference", "of": "nodes", "edges": {"same_as": "springs"}}
        | {"period": 0.5},
        "strain": {"type": "difference", "of": "nodes", "edges": [[2, 0], [1, 0]]},
        "stored": "sum(springs_k * dot(bond, bond))",
    },
    "energy": {
        "springs": term("spring", "nodes", "nodes", edges=[[0, 1], [1, 2]], k=POSITIVE),
        "twins": term("spring", "nodes", "nodes", edges=[[0, 2], [1, 0]])
        | {"k": {"same_as": "springs_k"}},
        "price": term("site", "stored", formula="v**2"),
        "teacher": term("teacher_forcing", "strain"),
    },
    "data": data({}, {"strain": [2, 2]}),
}
PATH = {
    "path": {"points": 3, "dt": 0.5, "ends": "free"},
    "groups": {"hidden": {"size": 2}},
    "fields": {"output": {"type": "linear", "of": "hidden", "size": 1}},
    "energy": {
        "well": term("site", "hidden", formula="v**2 * logsumexp(v) * mean(output_w**2)"),
        "teacher": term("teacher_forcing", "output"),
    },
    "data": data({}, {"output": [3, 1]}),
}
CASES = {"images": IMAGES, "formulas": FORMULAS, "edges": EDGES, "path": PATH}


def checked(spec, **changes):
    groups = {n: g if n == "input" else g | {"initial": START} for n, g in spec["groups"].items()}
    once = {
        "groups": groups,
        "dynamics": {"integrator": {"type": "euler", "dt": DT}, "duration": 3 * DT, "tolerance": 0},
        "learning": {"rule": "contrastive", "optimizer": {"type": "sgd", "rate": 0.1}},
        "record": {"observe": list(spec["fields"])},
    }
    return clengine.check(spec | once, set=changes)


@pytest.fixture(scope="module", params=CASES)
def page(request):
    spec = checked(CASES[request.param])
    dt = CASES[request.param].get("path", {}).get("dt", 1)
    return FieldPage(str(explain(spec)), clengine.run(spec, backend="numpy"), dt)


def times(page):
    return list(page.result["point"].values) if "point" in page.result.dims else [None]


def test_the_fields_the_energy_and_the_loss_are_those_of_the_run(page):
    at = {"phase": "forced", "moment": 0}
    for symbol, name in page.homes.items():
        for time in times(page):
            stored = page.stored(name, "v", at, time)
            printed = [page.field(symbol, i, "forced", 0, time) for i in range(len(stored))]
            np.testing.assert_allclose(printed, stored, rtol=1e-9, err_msg=name)
    found = page.result["trajectory_energy"].sel(phase="forced").values[0]
    assert page(page.defined["E"], **at) == pytest.approx(found, rel=1e-9)
    loss = page(page.defined["L"], phase="free", moment=-1)
    assert loss == pytest.approx(page.result["loss"].item(), rel=1e-9)


def test_the_forces_give_the_first_euler_step(page):
    compared, motion = 0, section(page.text, "Motion").split("With all")[0]
    for text in re.split(r"\n(?=\w+, i∈)", motion)[1:]:
        group, parts, points = text.split(",")[0], re.split("At the", text), times(page)
        places = [points[1:-1], points[:1], points[-1:]] if parts[1:] else [points]
        for part, (time,) in zip(parts, places, strict=True):
            ((_, force, _),) = equations(part)
            at = {"t": time, "phase": "forced", "moment": 0}
            before, after = (page.stored(group, "u", at | {"moment": k}, time) for k in (0, 1))
            for unit in page.entries(group):
                for place, rate in np.ndenumerate((after - before)[unit["i"]] / DT):
                    printed = page(force, a=place and place[0], **at | unit)
                    assert printed == pytest.approx(rate, rel=1e-9), force
                    compared += 1
    assert f"one pattern is {compared} numbers" in page.text


def test_the_signals_give_the_first_update(page):
    signals = [each for each in equations(section(page.text, "Learning")) if each[0][0] == "∂"]
    changes = [right for left, right, _ in equations(page.text) if left[0] == "Δ"]
    moved, count = {}, 0
    for (left, _, ranges), change in zip(signals, changes, strict=True):
        name, letters = re.fullmatch(r"∂E/∂([^_]+)_?(\w*)", left).groups()
        for at in page.ranging(ranges, {}) if ranges else [{}]:
            indices = [at.get(letter, 0) for letter in letters]
            before, after = (page.parameter(name, indices, at, k) for k in (0, 1))
            assert page(change, **at) == pytest.approx(after - before, abs=1e-13), left
            moved[name], count = max(moved.get(name, 0), abs(after - before)), count + 1
    assert min(moved.values()) > 1e-8
    assert len(moved) == sum("snapshot" in array.dims for array in page.result.values())
    assert f"{count} distinct numbers can learn" in " ".join(page.text.split())


def test_hidden_fields_read_as_they_were_written_in_every_format():
    explanation = explain(checked(FORMULAS))
    text = str(explanation)
    assert "logsumexp_{j∈H}(v_j)" in text and "mean_{j∈H}(v_j v_{O: j})" in text
    assert "guess_i = Σ_{j∈R} w1_ij rate_j" in text
    assert r"\operatorname*{mean}_{j\in \mathcal{H}}" in explanation.latex
    for shown in (text, explanation.latex, explanation._repr_markdown_()):
        assert not re.search(r"(rate|cost|encode|teacher|_w|_g|output)\.(\d|entr|target)", shown)


def test_the_manual_quotes_real_output():
    root = Path(__file__).parents[3]
    manual = (root / "docs" / "explain.md").read_text("utf-8").partition("## Fields")[2]
    quoted = re.search(r"```text\n(.*?)\n```", manual, re.DOTALL)[1]
    rows = {"inputs": {"input": np.zeros((1, 784))}, "targets": {"output": np.eye(10)[:1]}}
    text = str(explain(root / "specs" / "mnist_convolution.yaml", set={"data": rows}))
    assert [part for part in quoted.split("\n\n") if part not in text] == []


def test_block_descent_says_what_it_keeps():
    kept = "the fields keep their values"
    assert kept in str(explain(checked(IMAGES, dynamics={"integrator": "block_descent"})))
    assert kept not in str(explain(checked(IMAGES)))
