"""The user's own data, from a table to `predict`."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from typer.testing import CliRunner

import clengine
from clengine.cli import app

SPECS = Path(__file__).parents[2] / "specs"
TABLE = "height,kind,weight\n1.5,cat,4\n2.5,dog,30\n1.0,cat,5\n3.0,=emu,8\n"


def animals(text=TABLE, **changes):
    Path("animals.csv").write_bytes(text.encode())
    spec = {
        "model": {"type": "hopfield", "sizes": [2, 3]},
        "dynamics": {"integrator": "block_descent"},
        "data": {
            "inputs": {"input": {"file": "animals.csv", "columns": ["weight", "height"]}},
            "targets": {"output": {"file": "animals.csv", "columns": "kind", "one_hot": True}},
            "transform": {"input": "(x - mean) / std"},
        },
        "learning": {"rule": "equilibrium_propagation", "optimizer": {"rate": 0.3}, "epochs": 40},
    }
    return clengine.check(spec, set=changes)


def data_of(checked):
    return checked.job.cohorts[0].setup.data


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t"),
        "Animals, weighed in May\n\n" + TABLE.replace("\n1.0", "\n,,\n\n1.0") + "\n",
        TABLE.replace("height,kind", " Height , KIND").replace("1.0,cat", '1.0," Cat "'),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text):
    train = data_of(animals(text)).train
    raw = np.array([[4, 1.5], [30, 2.5], [5, 1], [8, 3]])
    np.testing.assert_allclose(train.inputs["input"], (raw - raw.mean(0)) / raw.std(0))
    np.testing.assert_array_equal(train.targets["output"], np.eye(3)[[1, 2, 1, 0]])


@pytest.mark.parametrize(
    ("text", "changes", "message"),
    [
        (TABLE.replace("dog,30", "dog,"), {}, "line 3, column 'weight': the cell is blank"),
        (TABLE.replace("dog", ""), {}, "line 3, column 'kind': the cell is blank"),
        (TABLE.replace("30", "heavy"), {}, "line 3, column 'weight': 'heavy' is not a number"),
        (
            TABLE.replace("weight", "wieght"),
            {},
            "line 1: unknown column 'weight'. Did you mean 'wieght'",
        ),
        (
            'height,kind,weight,note\n1.5,cat,4,\n2,dog,9,\n3,emu,8,"tall\n1,cat,5,\n',
            {},
            "line 4: unexpected end of data. Check its quotes",
        ),
        (TABLE.replace("2.5", "2,5"), {}, "line 3 has 4 columns"),
        (TABLE.replace("=emu", "dog"), {}, "a unit for each of 2 classes: cat, dog"),
        (
            TABLE,
            {"data.transform.input": "log(x - 4)"},
            "no finite value in row 0, column 'weight'",
        ),
        (TABLE, {"data.transform.inptu": "x"}, "Did you mean 'input'"),
        (TABLE, {"data.test.fraction": 0.01}, "leaves one set empty"),
    ],
)
def test_a_fault_in_a_table_is_placed(text, changes, message):
    with pytest.raises(clengine.SpecError, match=message):
        animals(text, **changes)


def test_a_class_that_training_lacks_is_placed():
    Path("new.csv").write_text(TABLE.replace("dog", "dgo"))
    test = {
        "inputs": {"input": {"file": "new.csv", "columns": ["weight", "height"]}},
        "targets": {"output": {"file": "new.csv", "columns": "kind", "one_hot": True}},
    }
    with pytest.raises(clengine.SpecError, match=r"new.csv, line 3, column 'kind'.*'dgo'"):
        animals(**{"data.test": test})


def test_statistics_come_from_the_training_rows_and_formulas_are_joined():
    rows = np.arange(10.0) ** 2
    data = {"inputs": {"input": rows}, "targets": {"output": rows}, "test": {"fraction": 0.3}}
    data["transform"] = {"input": ["x - mean", "x / std"]}
    split = data_of(animals(data=data, **{"model.sizes": [2, 1]}))
    train, test = split.train.targets["output"], split.test.targets["output"]
    assert (len(test), sorted([*train.ravel(), *test.ravel()])) == (3, list(rows))
    np.testing.assert_allclose(
        split.test.inputs["input"], np.c_[test - train.mean(), test / train.std()]
    )


def test_predict_matches_columns_by_name_and_needs_no_training_file():
    result = clengine.run(animals(), output="animals.nc", backend="numpy")
    Path("animals.csv").unlink()
    Path("new.csv").write_text("note;WEIGHT;Height\na;5;1,0\nb;8;3\n")
    wanted = result["output_v"].isel(trace=-1, pattern=[2, 3], phase=0, time=-1)
    frame = pd.DataFrame({"Height": [1.0, 3.0], "weight": [5, 8]})
    for rows in ("new.csv", frame, [[5, 1], [8, 3]]):
        found = clengine.predict("animals.nc", rows)
        np.testing.assert_allclose(found["output_v"], wanted)
        assert found["output_class"].values.tolist() == ["cat", "=emu"]

    lines = CliRunner().invoke(app, ["predict", "animals.nc", "new.csv"]).output.splitlines()
    assert [line.split(",")[0] for line in lines] == ["output_class", "cat", "'=emu"]
    Path("new.csv").write_text("weight\n5\n")
    done = CliRunner().invoke(app, ["predict", "animals.nc", "new.csv"])
    assert (done.exit_code, "unknown column 'height'" in done.output) == (2, True)
    with pytest.raises(clengine.SpecError, match="row 1, column 'weight'"):
        clengine.predict("animals.nc", frame.assign(weight=[5, np.nan]))


def test_predict_undoes_the_scaling_of_targets():
    x = np.linspace(-1, 1, 5)
    data = {"inputs": {"input": x}, "targets": {"output": 100 + 30 * x}}
    data["transform"] = {"output": "(x - mean) / std"}
    result = clengine.run(animals(data=data, **{"model.sizes": [1, 1]}), backend="numpy")
    np.testing.assert_allclose(
        clengine.predict(result, [0.2, 2])["output_value"], [[106], [160]], rtol=1e-6
    )


def test_iris_through_predict_is_as_accurate_as_logistic_regression():
    for name in ("iris.yaml", "iris.csv"):
        shutil.copy(SPECS / name, name)
    checked = clengine.check("iris.yaml", set={"record.trajectories": "none"})
    table = pd.read_csv("iris.csv")
    held = np.isin(np.arange(150), np.random.default_rng(0).permutation(150)[:45])
    train, test = (part.inputs["input"] for part in (data_of(checked).train, data_of(checked).test))
    baseline = (
        LogisticRegression().fit(train, table["species"][~held]).score(test, table["species"][held])
    )
    result = clengine.run(checked)
    accuracy = (
        clengine.predict(result, table[held])["output_class"].values == table["species"][held]
    ).mean()
    assert accuracy == pytest.approx(result["test_accuracy"].values[-1])
    assert accuracy >= baseline > 0.9


def test_digits_are_split_within_each_class():
    data = data_of(clengine.check(SPECS / "digits_xy.yaml"))
    pixels, labels = load_digits(return_X_y=True)
    sevens = data.test.inputs["input"][data.test.targets["output"][:, 7] > 0]
    np.testing.assert_allclose(sevens, np.pi * (pixels[labels == 7][100:170] - 8) / 16, rtol=1e-6)
    assert (len(data.train), len(data.test)) == (1000, 700)


def test_one_group_can_read_its_start_and_its_target_from_different_columns():
    start, goal = ({"file": "animals.csv", "columns": name} for name in ("height", "weight"))
    data = {"inputs": {"input": 0}, "initial": {"output": start}, "targets": {"output": goal}}
    changes = {"model.sizes": [1, 1], "dynamics": {"integrator": "euler", "duration": 0.1}}
    checked = animals(data=data, **changes, **{"learning.epochs": 0})
    found = clengine.predict(clengine.run(checked, backend="numpy"), "animals.csv")
    np.testing.assert_allclose(found["output_v"].values.ravel(), 0.9 * np.array([1.5, 2.5, 1, 3]))


def test_predict_names_digits_and_refuses_pixels_on_another_scale():
    changes = {"model.sizes": [64, 10], "learning.epochs": 0, "data.test": 0, "data.train": 1}
    result = clengine.run(SPECS / "digits_xy.yaml", set=changes, backend="numpy")
    images = load_digits().images[:3]
    found = clengine.predict(result, images)
    best = np.sin(found["output_v"].values).argmax(axis=1)
    assert found["output_class"].values.tolist() == [str(digit) for digit in best]
    with pytest.raises(clengine.SpecError, match=r"on a scale from 0\.0 to 16\.0"):
        clengine.predict(result, 16 * images)


def test_stored_scaling_and_schedules_hold_for_any_number_of_new_rows():
    checked = animals(**{"learning.optimizer.schedule": "1 - step / 160"})
    result = clengine.run(checked, output="animals.nc", backend="numpy")
    assert clengine.predict(result, [[5, 1]] * 50).sizes["row"] == 50
    Path("cat.csv").write_text("weight,height,kind\n5,1,cat\n")
    inputs = {"input": {"file": "cat.csv", "columns": ["weight", "height"]}}
    targets = {"output": {"file": "cat.csv", "columns": "kind", "one_hot": True}}
    going_on = {"from": "animals.nc", "data": {"inputs": inputs, "targets": targets}}
    train = data_of(clengine.check(going_on)).train
    np.testing.assert_allclose(train.inputs["input"], data_of(checked).train.inputs["input"][[2]])
    assert train.targets["output"].tolist() == [[0, 1, 0]]
