"""A tiny spec for the tests of the input side, and ways to run it."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

import clengine
from clengine.cli import app

SPEC = """\
groups:
  input: {size: 2}
  hidden: {size: 3, activation: tanh}
  output: {size: 1, activation: tanh}
energy:
  drive: {type: quadratic_coupling, groups: [input, hidden], w: &w {init: {type: normal, std: 1}}}
  lateral: {type: quadratic_coupling, groups: [hidden, hidden], w: *w}
  readout: {type: quadratic_coupling, groups: [hidden, output], w: *w}
  leak: {type: integral_leak, group: [hidden, output]}
  teacher: {type: teacher_forcing, group: output, gamma: 1}
dynamics: {integrator: {type: euler, dt: 0.5}, duration: 1}
data:
  inputs: {input: [[-1, 1], [1, 1]]}
  targets: {output: [[0.9], [-0.9]]}
learning:
  rule: contrastive
  optimizer: {type: sgd, rate: 0.1}
  epochs: 2
  order: cyclic
"""


def write(text=SPEC, name="tiny.yaml"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def spec_of(*settings, path=None):
    return clengine.check(path or write(), set=settings).job.experiment.variants[0].spec


def run(*settings, **options):
    return clengine.run(write(), set=settings, backend="numpy", **options)


def learn(*settings, **options):
    """Without trajectories, which take as long to plan as the learning."""
    return run("record.trajectories=none", *settings, **options)


def start(*settings):
    """The parameters before any learning."""
    return learn("learning.epochs=0", *settings).isel(snapshot=0)


def refusal(*settings, **options):
    with pytest.raises(clengine.SpecError) as caught:
        clengine.check(write(), set=settings, **options)
    return str(caught.value)


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def decay(*settings, **options):
    """One unit with du/dt = -u from u = 1, in two Euler steps of 0.5."""
    spec = {
        "groups": {"x": {"size": 1, "initial": 1}},
        "energy": {"leak": {"type": "integral_leak", "group": "x"}},
        "dynamics": {"integrator": {"type": "euler", "dt": 0.5}, "duration": 1},
    }
    return clengine.run(spec, set=settings, backend="numpy", **options)
