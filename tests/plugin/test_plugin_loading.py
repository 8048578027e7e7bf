"""Plugins from files and from installed packages, and the errors that name them."""

import os
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest

import clengine
from clengine.plugin.loading.registry import discover, plugins
from tiny import command, decay, write

SPRING = """\
from clengine.plugin import SiteTerm, hookimpl


class Spring(SiteTerm):
    '''Pulls toward zero. This sentence is not listed.'''

    energy = "1 * v**2 / 2"


@hookimpl
def clengine_terms():
    return {"mine": Spring}
"""


def first_step(*given):
    return decay("energy.leak.type=mine", plugins=given)["x_u"].values.ravel()[1]


def error_of(*arguments):
    done = command(*arguments)
    assert done.exit_code == 2
    return done.stderr


@pytest.fixture
def install(monkeypatch, request):
    """Lays out a distribution as pip would, with a module name that no other test has."""

    def install(source):
        name = f"spring_{abs(hash(request.node.name))}"
        write(source, f"site/{name}.py")
        write("Name: my-springs\nVersion: 1.2\n", "site/my_springs-1.2.dist-info/METADATA")
        write(f"[clengine]\nmine = {name}\n", "site/my_springs-1.2.dist-info/entry_points.txt")
        monkeypatch.syspath_prepend(Path("site").resolve())
        return name

    return install


def test_the_list_has_kinds_descriptions_and_origins(install):
    install(SPRING)
    write(SPRING.replace('"mine"', '"other"'), "other.py")
    lines = [
        " ".join(line.split())
        for line in command("plugins", "--plugin", "other.py").stdout.splitlines()
    ]
    terms = lines[lines.index("terms") : lines.index("graphs")]
    assert "mine my-springs 1.2 Pulls toward zero." in terms
    assert "other other.py Pulls toward zero." in terms
    assert any(line.startswith("bias clengine 0.") for line in terms)
    assert ("term", "other", "Pulls toward zero.", "other.py") in plugins("other.py")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("(SiteTerm):", "(SiteTerm)", "mine.py:4: SyntaxError: expected ':'"),
        ("from clengine.plugin", "from absent", "mine.py:1: ModuleNotFoundError: No module named"),
        ('"1 * v**2 / 2"', "v**2", "mine.py:7: NameError: name 'v' is not defined"),
        ("\n\nclass", "\nraise SystemExit(0)\nclass", "mine.py:3: SystemExit: a plugin must not"),
        ("    energy =", "    k = 2.0\n    energy =", "mine.py:4: PydanticUserError: A non-annot"),
        (
            "@hookimpl\n",
            "",
            "mine.py:10: put @hookimpl, from clengine.plugin, above clengine_terms",
        ),
        ("@hookimpl\ndef clengine_", "def ", "mine.py: it has no hook. Define one under @hookimpl"),
        ("clengine_terms", "clengine_term", "mine.py:10: unknown hook 'clengine_term'. Did you"),
        ("terms()", "terms(self)", "mine.py: PluginValidationError: Plugin 'mine.py' for hook"),
        (
            "return {",
            "{",
            "mine.py:10: clengine_terms must return a dict of names and classes, not",
        ),
        ('{"mine": Spring}', "[Spring]", "mine.py:10: clengine_terms must return a dict"),
        ("Spring}", "Sprung}", "mine.py:12: NameError: name 'Sprung' is not defined"),
        ("Spring}", "Spring(group='x')}", "mine.py:10: 'mine' must be a subclass of Term, not"),
        ('"mine"', '"bias"', "mine.py: the term name 'bias' is taken by clengine_builtin."),
        ("energy =", "_energy =", "mine.py: Spring must set energy = ..., with no annotation."),
        ("energy =", "def energy(self, v): return", "mine.py: Spring.energy must be a formula in"),
        ("v**2", "v^2", "mine.py: Spring.energy, in '1 * v^2 / 2': '^' is not a power."),
    ],
)
def test_a_file_that_fails_to_load_is_named_with_its_line(old, new, expected):
    assert old in SPRING
    write(SPRING.replace(old, new), "mine.py")
    assert f"error: plugin {expected}" in error_of("plugins", "--plugin", "mine.py")


def test_a_file_that_is_not_there_or_not_python():
    write(SPRING, "mine.py")
    assert "there is no file mien.py. Did you mean 'mine.py'?" in error_of(
        "run", write(), "--plugin", "mien.py"
    )
    assert "plugin mine: expected a file that ends in .py" in error_of(
        "plugins", "--plugin", "mine"
    )


def test_two_files_cannot_share_a_name_and_one_may_be_given_twice():
    first, second = write(SPRING, "a.py"), write(SPRING, "b.py")
    assert "b.py: the term name 'mine' is taken by a.py." in error_of(
        "plugins", "--plugin", first, "--plugin", second
    )
    assert first_step(first, first.resolve()) == 0.5


def test_a_broken_installed_plugin_is_named_with_its_distribution(install):
    name = install("\nimport absent\n")
    message = error_of("check", write())
    assert f"plugin {name} at {Path('site').resolve() / name}.py:2: ModuleNotFoundError" in message
    assert "Repair or uninstall my-springs 1.2." in message


def test_an_installed_module_may_be_given_too_and_its_file_takes_its_place(install):
    name = install(SPRING)
    assert first_step() == first_step(sys.modules[name]) == first_step(f"site/{name}.py") == 0.5
    assert discover().sources == {("term", "mine"): Path(f"site/{name}.py").resolve()}
    assert first_step(write(SPRING.replace("1 * v", "3 * v"), f"draft/{name}.py")) == -0.5


def test_an_edit_of_the_same_size_at_the_same_time_is_seen(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    for stiffness, expected in ((1, 0.5), (3, -0.5)):
        path = write(SPRING.replace("1 * v", f"{stiffness} * v"), "mine.py")
        os.utime(path, (1e9, 1e9))
        assert first_step(path) == expected


TRAVELLER = """\
from __future__ import annotations

import math
from dataclasses import dataclass

from clengine.plugin import Options, Phase, Positive, Rule, hookimpl


@dataclass
class Scale:
    factor: float = math.sqrt(4)


def doubled(number):
    return Scale().factor * number


class Mine(Rule):
    beta: Positive = 0.1
    more: Later | None = None

    def phases(self):
        return [Phase("free"), Phase("pushed", doubled(self.beta), 1)]


class Later(Options):
    count: int = 1


@hookimpl
def clengine_rules():
    return {"mine": Mine}
"""

WORKER = """\
import pickle, sys
registry, rule = pickle.load(sys.stdin.buffer)
other = registry.catalogue["rule"]["mine"].model_validate({"beta": 2, "more": {"count": 3}})
print(rule.phases()[1].beta, other.phases()[1].beta, other.more.count, type(other) is type(rule))
"""


def test_the_classes_of_a_file_reach_a_process_that_cannot_import_it():
    path = write(TRAVELLER, "mine.py")
    checked = clengine.check(write(), set=["learning.rule=mine"], plugins=[path])
    assert checked.registry.sources == {("rule", "mine"): path.resolve()}
    sent = cloudpickle.dumps((checked.registry, checked.job.cohorts[0].setup.spec.learning.rule))
    path.unlink()
    printed = subprocess.check_output([sys.executable, "-c", WORKER], input=sent)
    assert printed.split() == [b"0.2", b"4.0", b"3", b"True"]


def test_types_of_two_kinds_with_one_name_both_have_their_files_hashed():
    files = [write(SPRING, "terms/spring.py"), write(TRAVELLER, "rules/mine.py")]
    settings = ["energy.leak.type=mine", "learning.rule=mine"]
    hashes = clengine.check(write(), set=settings, plugins=files).job.files.hashes
    assert {str(file.resolve()) for file in files} <= hashes.keys()
