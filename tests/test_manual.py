"""The examples of the manual are run, and the contract's names are looked up in it."""

import re
import shlex
from pathlib import Path

import jsonschema
import matplotlib.pyplot as plt
import pytest
import typer.main

import clengine
from clengine.cli import app
from clengine.plugin import hooks
from clengine.spec import yaml_text
from tiny import command

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.M | re.S)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if re.search(r"^```(python|yaml|sh\nclengine )", page.read_text("utf-8"), re.M)
]


def top_keys(text):
    return set(re.findall(r"^(\w+):", text, re.M))


def is_whole(text):
    keys = top_keys(text)
    return {"groups", "energy"} <= keys or "model" in keys


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
@pytest.mark.thorough("long-runs")
def test_the_examples_run(page, monkeypatch, tmp_path):
    """In order: a block with a title is a file, and the others are run or, if specs, checked."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    clengine.init()
    names, count = {}, 0
    for language, title, text in BLOCK.findall(page.read_text("utf-8")):
        is_spec = language == "yaml" and is_whole(text)
        if title or is_spec:
            Path(title or "spec.yaml").write_text(text, "utf-8")
        if is_spec and not title:
            count += bool(clengine.check("spec.yaml"))
        elif title.startswith("test_") or (language == "python" and not title):
            exec(compile(text, page.name, "exec"), names)
            for name in [name for name in names if name.startswith("test_")]:
                names.pop(name)()
            count += 1
        for line in re.findall("^clengine (.*)", text, re.M) if language == "sh" else ():
            done = command(*shlex.split(line.partition(" > ")[0], comments=True))
            assert done.exit_code == 0, f"{line}: {done.stderr}"
            count += 1
    plt.close("all")
    assert count


def test_the_parts_of_specs_fit_the_schema():
    schema = clengine.schema()
    validator = jsonschema.Draft7Validator(schema)
    parts = [
        text
        for page in PAGES
        for language, title, text in BLOCK.findall(page.read_text("utf-8"))
        if language == "yaml" and not title and top_keys(text) & schema["properties"].keys()
    ]
    assert parts
    for text in parts:
        validator.validate(yaml_text.plain(yaml_text.read(text, str, Path())))


def test_every_hook_has_a_worked_plugin():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    assert set(re.findall(r"^def (clengine_\w+)", manual, re.M)) == set(hooks.bases())


def test_every_command_option_and_public_name_is_listed():
    text = (ROOT / "docs" / "commands.md").read_text("utf-8")
    commands = typer.main.get_command(app).commands
    assert set(re.findall(r"^\| `([a-z]+)[ `]", text, re.M)) == set(commands)
    assert [name for name in clengine.__all__ if not re.search(rf"`{name}[(`]", text)] == []
    manual = "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    options = [
        each.opts for one in commands.values() for each in one.params if each.opts[0][0] == "-"
    ]
    named = set(re.findall(r"-[-\w]+|(?<=\| `)\w+", manual))
    assert [o for o in options if not {*o, o[0].lstrip("-")} & named] == []
