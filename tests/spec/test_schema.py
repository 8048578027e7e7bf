"""The JSON Schema."""

import json
import re
from pathlib import Path

import jsonschema
import pytest

import clengine
from clengine.spec import yaml_text
from tiny import SPEC, command, write

ROOT = Path(__file__).parents[2]
PLUGIN = '''
import numpy as np
from pydantic import Field
from clengine.plugin import SiteTerm, hookimpl

class Group(SiteTerm):
    """A well."""
    energy = "title * v**2"
    title: float = Field(2.0, description="Its depth.")
    extra: np.ndarray | None = None

@hookimpl
def clengine_terms():
    return {"well": Group}
'''


@pytest.fixture(scope="module")
def schema():
    return clengine.schema()


def fits(text, schema):
    tree = yaml_text.plain(yaml_text.read(text, str, Path()))
    return jsonschema.Draft7Validator(schema).is_valid(tree)


def test_it_is_a_schema_that_every_shipped_spec_fits(schema):
    jsonschema.Draft7Validator.check_schema(schema)
    paths = sorted((ROOT / "specs").glob("*.yaml"))
    assert paths and [path.name for path in paths if not fits(path.read_bytes(), schema)] == []


@pytest.mark.parametrize(
    ("right", "slip", "wrong"),
    [
        (SPEC, "groups:", "gruops:"),
        (SPEC, "size: 3", "size: three"),
        (SPEC, "tanh", "tnah"),
        (SPEC, "type: teacher_forcing", "type: teacher"),
        (SPEC, "gamma: 1", "gama: 1"),
        (SPEC, "gamma: 1", "w: 1"),
        (SPEC, "std: 1", "high: 1"),
        (SPEC, "dt: 0.5", "dt: 0"),
        (SPEC, "cyclic", "cyclical"),
        ("from: {file: r.nc, at: {seed: 1}}", "at", "ta"),
        ("{from: a.yaml, energy: {leak: {tau: {learn: true}}, bias: null}}", "tau", "tua"),
        ("{groups: {a: null}, sweep: {s: null}, learning: null}", "a: null", "a: 3"),
        ("energy: {a: {w: {type: normal, std: 2, learn: false}}}", "learn", "lern"),
        ("energy: {a: {type: pair, edges: {type: ring, neighbours: 2}}}", "bours", "bors"),
        ("model: {type: layered, teacher: {type: clamp, mode: soft}}", "soft", "sfot"),
        ("model: {type: layered, activation: relu}", "relu", "rleu"),
        ("sweep: {a: {set: [seed], values: {x: 1}}, seed: {count: 2}}", "count", "cuont"),
        ("data: {inputs: {a: {file: t.csv, columns: [x]}}}", "columns", "column"),
        ("data: {type: digits, test: {fraction: 0.2}}", "0.2", "2"),
        ("dynamics: {integrator: {dt: 1e-3}}", "dt", "td"),
    ],
    ids=lambda text: text[:20],
)
def test_a_slip_does_not_fit(schema, right, slip, wrong):
    assert fits(right, schema) and not fits(right.replace(slip, wrong, 1), schema)


def test_every_type_and_key_is_described(schema):
    sections = {"": schema, "parameter": schema["definitions"]["parameter"]["anyOf"][1]}
    sections |= {n: each for n, each in schema["definitions"].items() if "properties" in each}
    for name, section in sections.items():
        keys = {key: each for key, each in section["properties"].items() if key != "type"}
        assert [
            k for k, each in {name: section, **keys}.items() if not each.get("description")
        ] == []


def test_the_command_includes_a_plugin():
    schema = json.loads(command("schema", "--plugin", write(PLUGIN, "well.py")).stdout)
    well = schema["definitions"]["term.well"]
    assert well["description"].startswith("A well.")
    assert well["properties"]["title"] == {
        "type": "number",
        "default": 2,
        "description": "Its depth.",
    }
    assert fits("{groups: {a: {size: 1}}, energy: {a: {type: well, title: 3}}}", schema)
    assert not fits("energy: {a: {type: well, title: deep}}", schema)


def test_init_points_specs_at_a_fresh_schema(schema):
    write("stale", "specs/clengine.schema.json")
    assert command("init").exit_code == 0
    first, _, rest = Path("specs/xor.yaml").read_text().partition("\n")
    target = re.fullmatch(r"# yaml-language-server: \$schema=(.+)", first)[1]
    assert json.loads(Path("specs", target).read_text()) == schema
    assert rest == (ROOT / "specs/xor.yaml").read_text()
    assert Path("specs/iris.csv").read_bytes() == (ROOT / "specs/iris.csv").read_bytes()
