"""`--plan` and `--kernel` print what a run executes."""

import re

import pytest

import clengine
from clengine.backend.compiled import machine
from clengine.plan.ir.listing import quoted
from tiny import command, write

SIMULATION = ["learning=null"]


def routines_in(text):
    return re.findall(r"^(?:# )?routine (\w+)", text, re.M)


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        (["record.evaluate=train"], ["train", "score", "replay"]),
        (["record.trajectories=none", "sweep.seed.count=5"], ["train"]),
        (["learning.epochs=0"], ["replay"]),
        (SIMULATION, ["replay"]),
    ],
)
def test_the_printed_kernels_are_those_that_a_run_compiles(settings, names, monkeypatch):
    explanation = clengine.explain(write(), set=settings)
    printed = explanation.kernel
    assert routines_in(printed) == routines_in(explanation.plan) == names
    compiled = []
    # A kernel that does nothing will do, as only its text is compared.
    monkeypatch.setattr(
        machine, "compile_kernel", lambda text, _: compiled.append(text) or (lambda *_: None)
    )
    clengine.run(write(), set=settings)
    assert len(compiled) == len(names)
    assert all(text.rstrip() in printed for text in compiled)


def test_the_plan_has_the_ports_axes_and_statements():
    done = command("explain", write(), "--plan", "--set", "record.trajectories=none")
    lines = [re.sub(r":\d{4}", "", line).strip() for line in done.stdout.splitlines()]
    assert {
        "routine train:",
        "state `array:drive_w`: real[2, 3], of each member",
        "input `inputs:input`: real[*, 2], shared",
        "axis hidden < 3",
        "for step < `count:steps`:",
        "field[hidden] = sum(input) inputs[input]*`array:drive_w`[input, hidden]",
    } <= set(lines)


def test_the_kernel_is_led_by_its_layout():
    done = command("explain", write(), "--kernel", "--set", "sweep.seed.count=5")
    assert re.search(r"^# float64, .* the lanes are \d+ members$", done.stdout, re.M)
    assert re.search(r"^# member\d+: `array:drive_w`$", done.stdout, re.M)


def test_a_name_from_the_spec_stays_text():
    name = "a`]+b(\u202e"
    spec = {
        "groups": {name: {"size": 2, "initial": [1, 2]}},
        "energy": {"leak": {"type": "integral_leak", "group": name}},
        "dynamics": {"integrator": "euler"},
    }
    explanation = clengine.explain(spec)
    assert "axis `a\\`]+b(\\u202e` < 2" in explanation.plan
    assert "\u202e" not in explanation.plan + explanation.kernel
    assert all(line.startswith("#") for line in explanation.kernel.splitlines() if "]+b(" in line)
    assert quoted("two\nlines") == "`two\\nlines`"


def test_a_python_integrator_has_a_plan_and_no_kernel():
    options = ["explain", write(), "--set", "dynamics.integrator=scipy"]
    assert "scipy advances" in command(*options, "--plan").stdout
    refused = command(*options, "--kernel")
    assert refused.exit_code == 2 and "no kernel" in refused.stderr


def test_one_form_at_a_time():
    done = command("explain", write(), "--plan", "--latex")
    assert done.exit_code == 2 and "only one of" in done.stderr


def test_a_sweep_shows_its_first_part_and_an_empty_run_says_so():
    sizes = {"sweep.n": {"set": "groups.hidden.size", "values": [3, 4]}}
    assert clengine.explain(write(), set=sizes).plan.startswith("# The sweep runs in 2 parts.")
    nothing = ["learning.epochs=0", "record.trajectories=none"]
    assert "needs no routine" in clengine.explain(write(), set=nothing).plan
