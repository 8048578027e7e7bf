"""The reference of keys and types, as a page of the manual and as `clengine help`."""

import re
from pathlib import Path

import pytest

import clengine
from clengine.plugin.loading.registry import discover
from clengine.spec.reference.contents import contents
from clengine.spec.reference.lookup import lookup
from clengine.spec.reference.text import text
from tiny import command, write

PAGE = Path(__file__).parents[2] / "docs" / "reference.md"
PLUGIN = """\
from clengine.plugin import Options, SiteTerm, hookimpl

class Wall(Options):
    steepness: int = 3

class Well(SiteTerm):
    energy = "depth * v**4"
    depth: float = 2.5
    wall: Wall | None = None

@hookimpl
def clengine_terms():
    return {"well": Well}
"""


@pytest.fixture(scope="module")
def whole():
    return contents(clengine.schema())


def test_the_committed_page_is_current():
    is_current = command("help", "--markdown").stdout_bytes.decode() == PAGE.read_text("utf-8")
    assert is_current, (
        "With no other plugin installed, run: clengine help --markdown > docs/reference.md"
    )


def test_the_page_has_every_type_and_option():
    page = PAGE.read_text("utf-8")
    for kind, types in discover().catalogue.items():
        section = page.split(f"\n## {kind}\n")[1].split("\n## ")[0]
        for name, declared in types.items():
            entry = section.split(f"### `{name}`\n")[1].split("\n### ")[0]
            keys = {field.alias or key for key, field in declared.model_fields.items()}
            assert set(re.findall(r"^\| `(\w+)`", entry, re.M)) == keys - {"type"}
    assert "| `momentum` | number | `0` |" in page


def test_every_key_has_a_meaning_and_can_be_looked_up(whole):
    sections = list(whole.sections.values())
    places = [(s.title, s) for s in sections]
    places += [(f"{s.title}.{choice.title}", choice) for s in sections for choice in s.types]
    for place, section in places:
        for key in section.keys:
            assert key.meaning
            assert key in [each.part for each in lookup(whole, f"{place}.{key.name}")]


@pytest.mark.parametrize(
    ("topic", "shown", "absent"),
    [
        ("learning", ["epochs: whole number (default: 1)", "rule: rule (required)"], "momentum:"),
        ("learning.reset", ["learning.reset: initial, fresh,", "(default: initial)"], "epochs"),
        ("resistor", ["resistor (term)", "g * (vi - vj)**2 / 2", "g: parameter"], "spring"),
        ("energy", ["\nresistor\n", "\nspring\n"], "g: parameter"),
        ("groups", ["size: whole number"], "resistor"),
        ("shared", ["parameter.shared: true or false"], "quantum"),
        ("variant", ["equilibrium_propagation.variant", "coupled_learning.variant"], "epochs"),
        ("rate", ["rate (flow)", "adam.rate", "parameter.rate"], "momentum:"),
        ("learning.rule.beta", ["equilibrium_propagation.beta"], "dynamics.beta"),
        ("groups.hidden.size", ["group.size"], "linear.size"),
        ("energy.pipes.g.rate", ["parameter.rate"], "adam.rate"),
        ("resistor.edges", ["\nlattice\n", "\nfirst: whole number"], "conductance"),
        ("data source", ["\nmnist\n"], "resistor"),
    ],
)
def test_a_topic_shows_its_own_part(whole, topic, shown, absent):
    printed = text(whole, lookup(whole, topic))
    assert [each for each in shown if each not in printed] == []
    assert absent not in printed and "](" not in printed


@pytest.mark.parametrize(
    ("topic", "message"),
    [
        ("lerning", "Did you mean 'learning'?"),
        ("learning.rest", "Did you mean 'reset'?"),
        ("energy.resistr", "Did you mean 'resistor'?"),
        ("dynamics.xyz", "Available: average, beta,"),
        ("learning.epochs.count", "'epochs' has no keys"),
        ("xqzzk", "one of your own needs 'plugins'."),
    ],
)
def test_a_wrong_topic_gets_a_way_out(whole, topic, message):
    with pytest.raises(clengine.SpecError, match=re.escape(message)):
        lookup(whole, topic)


def test_python_gets_the_text_of_the_command():
    assert command("help", "resistor").stdout == clengine.reference("resistor") + "\n"
    assert "`clengine COMMAND --help`" in command("help", "run").stderr


def test_the_command_knows_a_plugin_that_has_no_descriptions():
    plugin = write(PLUGIN, "well.py")
    assert "depth: number (default: 2.5)" in command("help", "well", "--plugin", plugin).stdout
    assert "steepness: whole number" in command("help", "well.wall", "--plugin", plugin).stdout


def test_the_command_lists_the_top_keys_and_refuses_bad_input():
    assert "\ngroups: by name: group\n" in command("help").stdout
    assert command("help", "resistr").exit_code == 2
    assert command("help", "learning", "--markdown").exit_code == 2
