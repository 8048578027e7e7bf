from pathlib import Path

import pytest
import yaml

import clengine
from clengine.spec import yaml_text
from tiny import SPEC, refusal, spec_of, write


def read(text):
    return yaml_text.read(text, lambda line: f"line {line}", Path.cwd())


def test_scalars_are_what_they_look_like():
    tree = read("{a: 1e-3, b: 1.0e3, c: no, on: 010, e: '1e-3', f: 1:30, g: 1_000, h: True}")
    assert tree == {
        "a": 0.001, "b": 1000, "c": "no", "on": 10, "e": "1e-3", "f": "1:30", "g": 1000, "h": True
    }  # fmt: skip
    assert read(yaml_text.write(tree)) == tree
    assert yaml.safe_load("[1e-3, no]") == ["1e-3", False], "PyYAML's own loader is left alone"


def test_own_keys_win_over_merged_ones_in_any_order():
    tree = read("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}\nc: {<<: *a, x: 4}")
    assert (tree["b"], tree["c"]) == ({"x": 1, "y": 3}, {"x": 4, "y": 2})


def test_aliases_cannot_multiply_without_limit():
    lines = ["a0: &a0 [1, 1]"] + [f"a{k + 1}: &a{k + 1} [*a{k}, *a{k}]" for k in range(30)]
    with pytest.raises(clengine.SpecError, match="aliases expanded"):
        read("\n".join(lines))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param(lambda: "#" * 20_000_001, "20,000,000 bytes", id="size"),
        pytest.param(lambda: "a: " + "[" * 100_000, "nested 50 deep", id="nesting"),
        pytest.param(
            lambda: "a0: &a0 1\n" + "".join(f"a{k + 1}: &a{k + 1} [*a{k}]\n" for k in range(60)),
            "nested 50 deep",
            id="nesting by aliases",
        ),
    ],
)
def test_a_spec_has_limits(text, expected):
    with pytest.raises(clengine.SpecError, match=expected):
        read(text())


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ({"a." * 2000 + "a": 1}, "nested 50 deep"),
        ({"model": {"type": "layered", "sizes": [1] * 1001}}, "1,000 groups"),
        ({"sweep": {f"s{k}": {"set": f"a{k}", "values": [1]} for k in range(17)}}, "16 entries"),
    ],
)
def test_what_a_spec_expands_to_has_limits(setting, expected):
    with pytest.raises(clengine.SpecError, match=expected):
        clengine.check(write(), set=setting)


def test_a_dict_that_holds_itself():
    spec = {}
    spec["groups"] = spec
    with pytest.raises(clengine.SpecError, match="nested 50 deep"):
        clengine.check(spec)


def test_a_file_from_windows_with_names_in_another_script():
    text = "\ufeff" + SPEC.replace("hidden", "隠れ層").replace("\n", "\r\n")
    spec = spec_of(path=write(text, "опыт परीक्षा v1.2 #3.yaml"))
    assert (spec.name, spec.groups["隠れ層"].size) == ("опыт परीक्षा v1_2 _3", 3)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("groups:", "gruops:", "1 (gruops): unknown key 'gruops'. Did you mean 'groups'?"),
        ("rule:", "rul:", "16 (learning.rul): unknown key 'rul'. Did you mean 'rule'?"),
        ("type: teacher", "typ: teacher", "10 (energy.teacher.typ): unknown key 'typ'. Did you"),
        ("type: normal", "typ: normal", "6 (energy.drive.w.init.typ): unknown key 'typ'. Did you"),
        ("type: teacher_forcing", "type: ", "10 (energy.teacher): 'type' is required"),
        ("std:", "sd:", "6 (energy.drive.w.init.sd): unknown key 'sd'. Did you mean 'std'?"),
        ("order: cyclic", "epochs: 3", "19: the key 'epochs' is repeated. See tiny.yaml:18."),
        ("rate: 0.1", "rate: 0,1", "17 (learning.optimizer.1): '1' was read as a key"),
        ("rate: 0.1", "rate:0.1", "17 (learning.optimizer.rate:0.1): put a space after"),
        ("  hidden:", "\thidden:", "3: found character that cannot start any token"),
        ("w: *w", "w: *v", "7: no anchor &v"),
        ("cyclic", "!!python/name:math.pi ''", "19: a spec is plain data"),
    ],
)
def test_one_slip_gives_one_located_error(old, new, expected):
    with pytest.raises(clengine.SpecError) as caught:
        clengine.check(write(SPEC.replace(old, new, 1)))
    (fault,) = caught.value.faults
    assert str(fault).startswith(f"tiny.yaml:{expected}")


def test_null_removes_a_parameter_of_a_formula():
    well = {"type": "site", "group": "hidden", "formula": "a * v", "parameters": {"a": 1, "b": 2}}
    level = {"type": "formula", "formula": "a * hidden", "parameters": {"a": 1, "b": 2}}
    base = {"from": write(), "energy": {"well": well}, "fields": {"level": level}}
    removed = {"energy.well.parameters.b": None, "fields.level.parameters.b": None}
    spec = clengine.check(base, set=removed).job.experiment.variants[0].spec
    assert list(spec.energy["well"].parameters) == list(spec.fields["level"].parameters) == ["a"]


def test_set_changes_one_place_under_an_alias():
    energy = spec_of("energy.lateral.w.init.std=2e-1").energy
    assert [energy[key].w.init.std for key in ("drive", "lateral", "readout")] == [1, 0.2, 1]


def test_set_reaches_below_a_bare_name_or_value():
    spec = spec_of("learning.rule.start=free", "energy.teacher.gamma.learn=true")
    rule, gamma = spec.learning.rule, spec.energy["teacher"].gamma
    assert (rule.type, rule.start, gamma.init, gamma.learn) == ("contrastive", "free", 1, True)


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("learning.epoch=3", "Did you mean 'epochs'?"),
        ("energy.techer.gamma=2", "Did you mean 'teacher'?"),
        ("energy.laterl=null", "Did you mean 'lateral'?"),
        ("groups.hiden.size=4", "Did you mean 'hidden'?"),
        ("groups.hiden.activation=relu", "Did you mean 'hidden'?"),
        ("energy.drive.w={type: normal, lern: true}", "Did you mean 'learn'?"),
        ("learning.epochs.x=1", "valid integer"),
        ("learning.epochs", "expected dotted.path=value"),
        ("learning..epochs=1", "expected a path of keys"),
    ],
)
def test_a_slip_in_set_is_blamed_on_it(setting, expected):
    message = refusal(setting)
    assert message.startswith(f"set=[{setting!r}]") and expected in message and "\n" not in message


def test_from_lays_a_spec_over_another_and_keeps_its_paths():
    write(SPEC.replace("[[-1, 1], [1, 1]]", "{file: x.csv}"), "base/a.yaml")
    write("1,2\n3,4\n", "base/x.csv")
    child = write("from: base/a.yaml\nenergy: {lateral: null}\nlearning: {epochs: 7}", "b.yaml")
    setup = clengine.check(child).job.cohorts[0].setup
    assert setup.data.train.inputs["input"].tolist() == [[1, 2], [3, 4]]
    spec = setup.spec
    assert (spec.name, spec.learning.epochs, spec.learning.optimizer.rate) == ("b", 7, 0.1)
    assert "lateral" not in spec.energy


def test_from_cannot_go_round_in_a_circle():
    write("from: a.yaml", "b.yaml")
    with pytest.raises(clengine.SpecError, match="starts from itself"):
        clengine.check(write("from: b.yaml", "a.yaml"))


def test_a_spec_overrides_its_model():
    text = "model: {type: layered, sizes: [2, 4, 1]}\n" + SPEC[SPEC.index("dynamics") :]
    spec = spec_of("groups.output.activation=tanh", "energy.bias=null", path=write(text))
    groups = [(group.size, group.activation.type) for group in spec.groups.values()]
    assert groups == [(2, "identity"), (4, "sigmoid"), (1, "tanh")]
    assert list(spec.energy) == ["layer1", "layer2", "leak", "teacher"]
