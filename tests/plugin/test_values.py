from pathlib import Path

import numpy as np
import pytest

import clengine
from clengine import SpecError
from clengine.plugin import Files
from tiny import refusal, start, write

MATRIX = [[0.5, -1, 2], [3, 0.001, 1.234]]


@pytest.mark.parametrize(
    "text",
    [
        "0.5,-1,2\n3,1e-3,1.234",
        "\ufeffa,b,c\r\n0.5, -1, 2,\r\n\r\n3,1E-03,1.234\r\n",
        "Weights of 2024\nα;β;γ\n0,5;−1;2\n3;0,001;1,234\n",
        "Weights, 2024\n,,\n W1 , W2 , W3\n0.5,-1,2\n3,0.001,1.234\n",
        "Run 7 of 9\na b c\n0.5 -1 2\n3 0.001 1.234\n",
        "0.5\t-1\t2\n3\t.001\t1.234\n",
        "# from savetxt\n 0.5  -1 2\n3 0.001   1.234\n",
    ],
)
def test_tables_as_people_save_them(text):
    assert Files().array(write(text, "x.csv")).tolist() == MATRIX


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"1,2\n3\n", "line 2 has 1 columns"),
        (b"1,2\n,4\n", "line 2, column 1"),
        (b"nan,nan\n3,4\n", "line 1, column 1"),
        (b"x\nN/A\n3\n", "line 2, column 1"),
        (b'1.5,"1,234"\n3,4\n', "line 1: .* decimals or thousands"),
        (b"0,5;2\n1.234;4\n", "line 2: .* decimals or thousands"),
        (b'a,b\n"1,234.5","2,000.5"\n', "line 2, column 1: .* without its thousands separator"),
        (b"1,x\n3,4\n", "line 1, column 2"),
        (b"a,b\n", "no row of numbers"),
        ("1,2".encode("utf-16"), "not UTF-8"),
    ],
)
def test_doubtful_tables_are_refused(content, expected):
    Path("x.csv").write_bytes(content)
    with pytest.raises(SpecError, match=expected):
        Files().array(Path("x.csv"))


def test_a_pickle_is_not_loaded():
    np.save("w.npy", np.array([{}]))
    assert "allow_pickle" in refusal("energy.drive.w={file: w.npy}")


@pytest.mark.parametrize("value", [str(MATRIX), "{file: w.npy}", "{file: w.csv}"])
def test_a_matrix_reaches_the_result(value):
    np.save("w.npy", MATRIX)
    np.savetxt("w.csv", MATRIX, delimiter=",")
    assert start(f"energy.drive.w={value}")["drive_w"].values.tolist() == MATRIX


def test_bounds_clip_the_first_value_and_may_be_infinite():
    w = start(f"energy.drive.w={{init: {MATRIX}, bounds: [0, .inf]}}")["drive_w"]
    assert w.values.tolist() == np.maximum(MATRIX, 0).tolist()


def test_distributions():
    result = start(
        "groups.hidden.size=100",
        "energy.drive.w={type: uniform, low: 2, high: 3}",
        "energy.lateral.w={type: normal, mean: 1, std: 0.5}",
    )
    drive, lateral = result["drive_w"].values, result["lateral_w"].values
    assert 2 < drive.min() < 2.1 and 2.9 < drive.max() < 3
    assert (lateral == lateral.T).all() and not lateral.diagonal().any()
    pairs = lateral[np.triu_indices(100, 1)]
    np.testing.assert_allclose([pairs.mean(), pairs.std()], [1, 0.5], atol=0.03)


def test_a_random_graph_can_be_complete():
    result = start("energy.lateral.edges={type: random, count: 3}")
    assert result["lateral_i"].values.tolist() == [0, 0, 1]
    assert result["lateral_j"].values.tolist() == [1, 2, 2]


def test_numpy_arrays_stand_wherever_a_value_does():
    settings = {
        "energy.drive.w": np.array(MATRIX),
        "groups.hidden.size": np.int64(3),
        "data.inputs.input": np.eye(2, dtype=np.uint8),
        "sweep.gamma": {"set": "energy.teacher.gamma", "values": np.array([0.5, 2])},
        "learning": None,
    }
    result = clengine.run(write(), set=settings, backend="numpy")
    assert result["teacher_gamma"].values.tolist() == [[0.5], [2]]
    first_step = result["hidden_u"].sel(gamma=2, time=0.5).squeeze()
    np.testing.assert_allclose(first_step, 0.5 * np.array(MATRIX))


def test_a_formula_with_a_direction_takes_an_edge_each_way(backend):
    pair = {"type": "pair", "groups": ["x", "x"], "edges": [[0, 1], [1, 0]]}
    pair |= {"formula": "k * (vi - 2 * vj - 1)**2 / 2", "parameters": {"k": [1, 3]}}
    spec = {"groups": {"x": {"size": 2}}, "energy": {"links": pair}}
    for integrator in ("rk4", "newton"):
        result = clengine.run(spec, set={"dynamics.integrator": integrator}, backend=backend)
        np.testing.assert_allclose(result["x_v"].isel(time=-1).squeeze(), [-1, -1], atol=1e-6)
    with pytest.raises(clengine.SpecError, match="has 1 one way and 3 the other"):
        clengine.check(spec, set={"energy.links.formula": "k * (vi - vj)**2"})
