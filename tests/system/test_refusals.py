import re
from pathlib import Path

import pytest
import yaml

import clengine
from clengine.spec import yaml_text
from clengine.spec.tree import assign
from tiny import SPEC, command, refusal, spec_of, write

LEAKY = "learning.rule={type: oscillating, period: 2, tau_s: 1, tau_w: 9};learning.optimizer=sgd"
CLAMP = "energy.teacher={type: clamp, group: output}"
PAIR = "energy.x={type: pair, groups: [hidden, hidden], formula: vi*vj**2}"
ROWS = "data.inputs.input"
SITE = "energy.x={type: site, group: hidden};energy.x.formula"
GAMMAS = "{set: energy.teacher.gamma, values: [1, 2]}"

# Settings apart by semicolons, the key that is blamed, and part of the message.
CASES = [
    ("energy.teacher=null", "learning.rule", "needs a teacher"),
    (f"{CLAMP};learning.rule=equilibrium_propagation", "energy.teacher", "size of β"),
    ("data.targets.hidden=[[0,0,0],[0,0,0]]", "data.targets.hidden", "nothing reads"),
    ("data.targets={}", "data.targets", "has no targets"),
    ("energy.lateral.w=[[0,1,2],[1,0,0],[0,0,0]]", "energy.lateral.w.init", "[0, 2] differs"),
    ("energy.lateral.w=[[1,0,0],[0,0,0],[0,0,0]]", "energy.lateral.w.init", "diagonal: true"),
    (PAIR, "energy.x.formula", "list the 'edges'"),
    ("energy.lateral.edges=[[0,1],[1,2],[1,0]]", "energy.lateral.edges", "repeats edge 0"),
    ("energy.lateral.edges=[[1,1]]", "energy.lateral.edges", "to itself"),
    ("energy.drive.edges=[[0,3]]", "energy.drive.edges", "Indices start at 0"),
    ("energy.drive.edges=[[-1,0]]", "energy.drive.edges", "out of range"),
    ("energy.drive.edges=[[0,1.5]]", "energy.drive.edges", "whole numbers"),
    ("energy.drive.edges={type: random, count: 7}", "energy.drive.edges.count", "only 6"),
    ("groups.time.size=1;energy.x={type: bias, group: time}", "groups.time", "two things"),
    (f"sweep.energy={GAMMAS}", "sweep.energy", "two things"),
    (f"sweep.a={GAMMAS};sweep.b={GAMMAS}", "sweep.a.set", "would do nothing"),
    ("sweep.seed.count=2;sweep.a={set: seed, values: [1]}", "sweep.a.set", "would do nothing"),
    ("sweep.seed.values=[1, 1]", "sweep.seed.values", "repeated"),
    ("energy.drive.w=[[1,2],[3,4],[5,6]]", "energy.drive.w.init", "Transpose it?"),
    ("energy.drive.w={file: absent.npy}", "energy.drive.w.init", "there is no file"),
    ("energy.leak.group=[hiden, output]", "energy.leak.group", "Did you mean 'hidden'?"),
    ("energy.leak.tau=0", "energy.leak.tau", "above 0"),
    ("energy.leak.group=hidden;energy.leak.tau=[1,-1,1]", "energy.leak.tau", "above 0"),
    ("groups.hidden.gain=0", "groups.hidden.gain", "above 0"),
    ("groups.hidden.size=1e15", "groups.hidden", "GB"),
    (f"{ROWS}=[[1,2],[1]]", ROWS, "entry [1] has shape (1,)"),
    (f"{ROWS}=[[1,2],[1,.nan]]", ROWS, "entry [1, 1] is not a finite"),
    (f"{ROWS}=[[1,2,3],[1,2,3]]", ROWS, "needs shape (patterns, 2)"),
    (f"{ROWS}=[[1,2]]", "data.targets.output", "2 rows here, and 1 above"),
    (f"{ROWS}=x.csv", ROWS, "write {file: x.csv}"),
    (f"{ROWS}=[[1,2],[1,1e300]];dtype=float32", ROWS, "too large for float32"),
    (f"{CLAMP};data.targets.output=[[2],[0]]", "data.targets.output", "stays within"),
    ("learning.rule=echo", "learning.rule", "path.ends: initial"),
    ("learning.optimizer.schedule=1/step", "learning.optimizer.schedule", "at step 0"),
    ("dynamics.duration=0.1", "dynamics.duration", "0.2 steps"),
    ("dynamics.beta=1", "dynamics.beta", "the rule sets β"),
    ("learning.epochs=1e18", "learning.epochs", "a run may show"),
    ("learning.rule={type: oscillating, period: 2, window: 5}", "learning.epochs", "4 periods"),
    ("record.evaluate=test", "record.evaluate", "no 'test' set"),
    ("energy.teacher.gamma.rate=1", "energy.teacher.gamma.rate", "learn: true"),
    ("groups.input.bounds=[0, 1]", "groups.input.bounds", "always held"),
    ("groups.hidden.mobility=u;dynamics.integrator=newton", "groups.hidden.mobility", "no flow"),
    (f"{LEAKY};energy.drive.w.rate=1", "energy.drive.w.rate", "without an optimizer"),
    (f"{LEAKY};energy.drive.w.schedule=2", "energy.drive.w.schedule", "without an optimizer"),
    (f"{LEAKY};learning.optimizer.momentum=0.5", "learning.optimizer.momentum", "ignored"),
    (f"{LEAKY};learning.optimizer.schedule=2", "learning.optimizer.schedule", "ignored"),
    (f"{SITE}=v^2", "energy.x.formula", "Write '**'"),
    (f"{SITE}=k*v", "energy.x.formula", "unknown symbol 'k'"),
    (f"{SITE}=v*9**9**9", "energy.x.formula", "no finite value"),
    (f"{SITE}={'sin(' * 60}v{')' * 60}", "energy.x.formula", "may cost 100,000"),
    (f"{SITE}=v/k;energy.x.parameters.k=0", "energy.x", "no finite value"),
    ("groups.tip={of: hidden, units: [3]}", "groups.tip.units", "indices start at 0"),
    ("energy.drive.w=.nan", "energy.drive.w.init", "not a finite number"),
    (f"{ROWS}=[]", ROWS, "no numbers"),
    (f"{ROWS}={{file: absent.csv}}", ROWS, "there is no file"),
    (f"{ROWS}={{file: ragged.csv}}", ROWS, "ragged.csv: line 2 has 1 columns"),
    (f"{ROWS}={{file: nan.csv}}", ROWS, "nan.csv: line 2, column 2: 'nan' is not a number"),
    ("groups.~x.size=1", "groups.~x", "cannot be a name"),
    (f"groups.{'層' * 29}.size=1", f"groups.{'層' * 29}", "84 bytes"),
    (f"{LEAKY};learning.batch=2", "learning.batch", "one pattern at a time"),
]


@pytest.mark.parametrize(("settings", "key", "expected"), CASES)
def test_refused_once_with_file_line_key_and_cause(settings, key, expected):
    def read(text):
        return yaml_text.read(text, str, Path())

    tree = read(SPEC)
    for path, _, value in (setting.partition("=") for setting in settings.split(";")):
        tree = assign(tree, path.split("."), read(value), "")
    text = yaml.dump(yaml_text.plain(tree), Dumper=yaml.CSafeDumper, sort_keys=False)
    files = {write(text), write("1,2\n3\n", "ragged.csv"), write("1,2\n3,nan\n", "nan.csv")}
    done = command("run", "tiny.yaml")
    assert done.exit_code == 2 and set(Path().iterdir()) == files
    found = re.fullmatch(r"error: tiny\.yaml:(\d+) \((.*?)\): (.*)\n", done.stderr)
    assert (int(found[1]), found[2]) == (line_of(key, text), key) and expected in found[3]


def line_of(path, text):
    """By PyYAML's own account. A key that is left out counts as the one above it."""
    node = yaml.compose(text, yaml.CSafeLoader)
    for name in path.split("."):
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if key.value == name:
                line, node = key.start_mark.line + 1, value
    return line


def test_a_directed_formula_is_fine_on_edges():
    assert spec_of(PAIR, "energy.x.edges=[[2, 0]]").energy["x"].edges.tolist() == [[2, 0]]


def test_a_setting_that_one_member_uses_is_not_ignored():
    sweep = "sweep.on={set: energy.drive.w.learn, values: [false, true]}"
    assert clengine.check(write(), set=["energy.drive.w.rate=1", sweep]).members == 2


def test_set_on_a_swept_place():
    assert "set={'sweep.a': None}" in refusal(f"sweep.a={GAMMAS}", "energy.teacher.gamma=3")
