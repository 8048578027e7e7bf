"""`predict`, `probe`, `landscape` and `gradcheck` on specs with fields and tied parameters."""

from pathlib import Path

import numpy as np
import pytest

import clengine
import tiny

ROWS = np.array([[0.5, -0.2], [-0.7, 0.1], [0.2, 0.9], [0.6, 0.0]])
TIED = {
    "groups": {"input": {"size": 2}, "hidden": {"size": 3}},
    "fields": {
        "code": {"type": "linear", "of": "input", "size": 3},
        "logits": {"type": "linear", "of": "hidden", "size": 2}
        | {"w": {"same_as": "code_w", "transpose": True}},
        "shares": "softmax(logits)",
        "level": "mean(hidden)",
    },
    "energy": {
        "encode": {"type": "site", "group": "hidden", "formula": "(v - code)**2 / 2"},
        "teacher": {"type": "cross_entropy", "group": "logits"},
    },
    "dynamics": {"integrator": {"type": "euler", "dt": 1}, "duration": 4},
    "data": {"inputs": {"input": {"file": "rows.csv", "columns": ["p", "q"]}}}
    | {"targets": {"logits": {"file": "rows.csv", "columns": "kind", "one_hot": True}}},
    "learning": {"rule": "equilibrium_propagation", "optimizer": {"rate": 0.3}, "epochs": 2},
    "record": {"observe": ["level"]},
}
MEMORIES = np.array([[1, 1, -1], [-1, 1, 1]], float)
MEMORY = {
    "groups": {"x": {"size": 3}},
    "fields": {
        "overlap": {"type": "linear", "of": "x", "size": 2, "w": MEMORIES.T},
        "recall": "logsumexp(5 * overlap) / 5",
    },
    "energy": {
        "memory": {"type": "site", "group": "recall", "formula": "-v"},
        "leak": {"type": "integral_leak", "group": "x"},
    },
    "dynamics": {"integrator": "block_descent", "duration": 5},
    "data": {"initial": {"x": [[0.01, 0, 0]]}},
    "record": {"observe": ["overlap", "recall"]},
}


@pytest.fixture(autouse=True)
def rows():
    lines = [f"{p},{q},{'yes' if p > q else 'no'}" for p, q in ROWS]
    Path("rows.csv").write_text("\n".join(["p,q,kind", *lines]))


def logits_of(w, code_b, logits_b):
    return (ROWS @ w + code_b) @ w.T + logits_b


def test_predict_gives_the_classes_of_a_field_and_any_other_field():
    result = clengine.run(TIED, backend="numpy", output="r.nc")
    last = [result[name].values[-1] for name in ("code_w", "code_b", "logits_b")]
    logits = logits_of(*last)
    found = clengine.predict(result, ROWS, also=["shares", "level", "hidden"])
    np.testing.assert_allclose(found["logits_v"], logits)
    assert (found["logits_class"].values == found["logits"].values[logits.argmax(1)]).all()
    np.testing.assert_allclose(found["shares_v"], np.exp(logits) / np.exp(logits).sum(1)[:, None])
    np.testing.assert_allclose(found["level_v"][:, 0], found["hidden_v"].mean("hidden"))
    done = tiny.command("predict", "r.nc", "rows.csv", "--also", "level")
    assert done.stdout.partition("\n")[0].endswith("logits_v yes,level_v 0")
    refused = tiny.command("predict", "r.nc", "rows.csv", "--also", "share")
    assert refused.exit_code == 2 and "Did you mean 'shares'?" in refused.stderr


def test_a_landscape_moves_a_tied_parameter_in_all_its_uses():
    result = clengine.run(TIED, backend="numpy")
    w, *biases = (result[name].values[-1] for name in ("code_w", "code_b", "logits_b"))
    line = clengine.landscape(result, {"code_w": w}, offsets=[0, 1], pattern=1)
    logits = np.array([logits_of(scale * w, *biases)[1] for scale in (1, 2)])
    np.testing.assert_allclose(line["loss"], np.log(np.exp(logits).sum(1)) - logits[:, 0])


def test_gradcheck_follows_the_chain_rule_and_the_tie():
    found = clengine.gradcheck(TIED, set={"dynamics.duration": 8}, patterns=2, backend="numpy")
    assert sorted(found["parameter"].values) == ["code_b", "code_w", "logits_b"]
    assert (found["error"].isel(push=-1) < 1e-4).all()


def test_a_memory_is_probed_and_applied_to_new_cues():
    result = clengine.run(MEMORY, backend="numpy")
    probed = clengine.probe(result, starts=12, spread=1).sortby("usual", ascending=False)
    np.testing.assert_allclose(probed["x_v"], MEMORIES, atol=1e-6)
    np.testing.assert_allclose(probed["overlap_v"], MEMORIES @ MEMORIES.T, atol=1e-6)
    recalled = clengine.predict(result, [[0, 0, 0.5], [0.5, 0, 0]], also="x")
    np.testing.assert_allclose(recalled["x_v"], MEMORIES[::-1], atol=1e-6)
    with pytest.raises(clengine.SpecError, match="with 'also'"):
        clengine.predict(result, [[0, 0, 0.5]])
