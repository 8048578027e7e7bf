"""Independent faults appear in one report, and none that only follows from another."""

import itertools
import re

import pytest

from tiny import SPEC, command, refusal, write

BASE = SPEC.replace(
    "dynamics:",
    "  well: {type: site, group: hidden, formula: k*v**4, parameters: {k: 1}}\ndynamics:",
)
# The text that is replaced, what replaces it, and the line and key that are blamed.
SLIPS = [
    ("[hidden, hidden], w: *w", "[hidden, hidden], w: [[1, 2]]", 7, "energy.lateral.w.init"),
    ("groups: [hidden, output]", "groups: [hidden, outptu]", 8, "energy.readout.groups"),
    ("gamma: 1", "gamma: {file: absent.npy}", 10, "energy.teacher.gamma.init"),
    ("k*v**4", "k*u**4", 11, "energy.well.formula"),
    ("duration: 1", "duration: long", 12, "dynamics.duration"),
    ("[[-1, 1], [1, 1]]", "[[-1, 1], [1]]", 14, "data.inputs.input"),
    ("[[0.9], [-0.9]]", "{file: absent.csv}", 15, "data.targets.output"),
    ("rate: 0.1", "rate: 0.1, schedule: 1/step", 18, "learning.optimizer.schedule"),
    ("epochs: 2", "epoch: 2", 19, "learning.epoch"),
    ("order: cyclic", "order: cyclic\nsweep: {a: {set: seed}}", 21, "sweep.a.values"),
]


def report(*changes):
    text = BASE
    for old, new, *_ in changes:
        assert old in text
        text = text.replace(old, new, 1)
    done = command("run", write(text))
    assert done.exit_code == 2
    return [
        re.match(r"error: (\S+) \((.*?)\): ", line).groups() for line in done.stderr.splitlines()
    ]


def blamed(slips):
    return [(f"tiny.yaml:{line}", key) for *_, line, key in slips]


def test_faults_of_every_stage_in_the_order_of_their_lines():
    slips = [slip for slip in SLIPS if "schedule" not in slip[1]]
    assert report(*slips) == blamed(slips)


@pytest.mark.parametrize("slips", [[slip] for slip in SLIPS] + list(itertools.pairwise(SLIPS)))
def test_one_or_two_slips(slips):
    assert report(*slips) == blamed(slips)


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ("groups:", "gruops:", "gruops"),
        ("hidden: {size: 3", "hidden: {size: -3", "groups.hidden.size"),
        ("hidden: {size: 3", "hidden: {colour: red, size: 3", "groups.hidden.colour"),
        ("type: teacher_forcing", "type: teacher", "energy.teacher.type"),
        ("std: 1", "std: -1", "energy.drive.w.init.std"),
        ("gamma: 1", "gamma: {learn: yes, rate: 1}", "energy.teacher.gamma.learn"),
        ("n, hidden], w: *w", "n, hidden], edges: [[0, 3]], w: [1]", "energy.lateral.edges"),
        ("parameters:", "paramters:", "energy.well.paramters"),
        ("{k: 1}", "{k: {unit: volt}}", "energy.well.parameters.k.unit"),
        ("\ndata:", "\npatterns:", "patterns"),
        ("\ndata:", "\ndata:\n  test: {fraction: half}", "data.test.fraction"),
        ("k*v**4", "k*v^4", "energy.well.formula"),
        ("dt: 0.5}, duration: 1", "dt: small}, duration: 0.01", "dynamics.integrator.dt"),
        ("type: euler,", "type: scipi, method: BDF,", "dynamics.integrator.type"),
        ("{output: [[", "{outptu: [[", "data.targets.outptu"),
        ("rule: contrastive", "rule: contrastiv", "learning.rule"),
        ("dynamics:", "path: {points: 1}\ndynamics:", "path.points"),
        ("dynamics:", "model: {type: layered, sizes: [2]}\ndynamics:", "model.sizes"),
        ("data:", "sweep: {g: {set: energy.leak.tua, values: [1]}}\ndata:", "energy.leak.tua"),
    ],
)  # fmt: skip
def test_what_follows_from_a_fault_is_left_out(old, new, key):
    assert [key for _, key in report((old, new))] == [key]


def test_each_file_that_cannot_be_read_is_reported():
    found = report(("[[-1, 1], [1, 1]]", "{file: a.csv}"), ("[[0.9], [-0.9]]", "{file: b.csv}"))
    assert [key for _, key in found] == ["data.inputs.input", "data.targets.output"]


def test_rows_that_cannot_be_read_still_tell_which_sets_are_scored():
    found = report(
        ("[[0.9], [-0.9]]}", "{file: absent.csv}}\n  test: {fraction: 0.5}"),
        ("order: cyclic", "order: cyclic\nrecord: {evaluate: [train, test]}"),
    )
    assert [key for _, key in found] == ["data.targets.output"]


def test_a_name_is_not_called_unknown_while_its_group_is_at_fault():
    found = report(("hidden: {size: 3", "hiden: {size: -3"), ("k*v**4", "k*u**4"))
    assert [key for _, key in found] == ["groups.hiden.size"]


def test_each_variant_of_a_sweep_and_each_setting_has_its_faults():
    sweep = "sweep: {n: {set: dynamics, values: [{beta: x}, {}, {duration: y}]}}\ndata:"
    assert [key for _, key in report(("data:", sweep))] == ["dynamics.beta", "dynamics.duration"]
    assert refusal("energy.drvie=null", "from=other.yaml").count("set=[") == 2


def test_a_schedule_is_not_judged_at_steps_that_the_run_may_not_have():
    schedule = ("rate: 0.1", "rate: 0.1, schedule: 1/(1 - step)**2")
    assert [key for _, key in report(schedule)] == ["learning.optimizer.schedule"]
    assert [key for _, key in report(schedule, ("epochs: 2", "batch: all"))] == ["learning.batch"]


def test_refusals_of_the_whole_join_those_of_a_part():
    found = report(
        ("{size: 2}", "{size: 2, bounds: [0, 1]}"),
        ("[[-1, 1], [1, 1]]", "{file: absent.csv}"),
        ("duration: 1", "duration: 0.01"),
        ("order:", "ordre:"),
        ("epochs: 2", "epochs: 2\n  metrics: {loss: v - targt}"),
        ("groups:", "sweep: {energy: {set: seed, values: [1, 2]}}\ngroups:"),
    )
    assert [key for _, key in found] == [
        "sweep.energy",
        "groups.input.bounds",
        "dynamics.duration",
        "data.inputs.input",
        "learning.metrics.loss",
        "learning.ordre",
    ]
