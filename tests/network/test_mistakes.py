"""What a live network refuses, and how it names the argument."""

import pickle

import numpy as np
import pytest
from specs_for_network import LAYERS, RESISTORS, SPECS, X, Y

from clengine import Network, SpecError

HELD = {"input": X[0]}
MASKED = np.ma.masked_array([0.5, 0.5], [True, False])


@pytest.fixture(scope="module")
def layers():
    return Network(LAYERS, backend="numpy")


def edit(net, name, place, value):
    net.parameters[name][place] = value
    net.relax(HELD)


CALLS = {
    r"held: unknown group 'inpt'. Did you mean 'input'": lambda n: n.relax({"inpt": X[0]}),
    r"held: expected a dict by group": lambda n: n.relax(X[0]),
    r"held\['input'\]: expected the shape \(2,\), or \(rows, 2\), not \(2, 5\)": lambda n: n.relax(
        {"input": X.T}
    ),
    r"held\['input'\]: .* not \(0, 2\)": lambda n: n.relax({"input": X[:0]}),
    r"held\['input'\]: entry \[1\] is nan": lambda n: n.relax({"input": [0, np.nan]}),
    r"held\['input'\]: expected real numbers, not \[0, 1j\]": lambda n: n.relax({"input": [0, 1j]}),
    r"held\['input'\]: these rows are not all": lambda n: n.relax({"input": [[0, 1], [1]]}),
    r"held\['output'\]: .* stays within \(-1": lambda n: n.relax({"output": 1.5}),
    r"held\['output'\]: there are 2 rows here, and 5 in held\['input'\]": lambda n: n.relax(
        {"input": X, "output": Y[:2]}
    ),
    r"beta: a teacher needs 'targets'": lambda n: n.relax(HELD, beta=1),
    r"beta: expected a finite number": lambda n: n.relax(HELD, {"output": 0}, np.nan),
    r"targets\['hidden'\]: 'hidden' has no teacher": lambda n: n.relax(HELD, {"hidden": 0}, 1),
    r"duration: this is -1 steps": lambda n: n.relax(HELD, duration=-1),
    r"start\['input'\]: 'input' is held": lambda n: n.relax(HELD, start={"input": 0}),
    r"start: there are 2 rows here": lambda n: n.relax(
        {"input": X}, start=n.relax({"input": X[:2]})
    ),
    r"start: this is the state of a network with other groups": lambda n: n.relax(
        HELD, start=Network(RESISTORS, backend="numpy").relax({"nodes": 0})
    ),
    r"start: the relaxation that gave this state has failed": lambda n: n.relax(
        HELD, start=n.relax({"input": [1e200, 0]}, check=False)
    ),
    r"v: .* some of 'hidden' have none": lambda n: n.state({"input": 0, "output": 0}),
    r"state: a Hessian is of one row": lambda n: n.hessian(n.relax({"input": X})),
    r"targets: the rows of 'output' are missing": lambda n: n.step(X[0]),
    r"inputs\['hidden'\]: the spec's data has inputs for \['input'\]": lambda n: n.step(
        {"input": X[0], "hidden": 0}, Y[0]
    ),
    r"inputs\['input'\]: only what 'relax' holds can be masked": lambda n: n.step(MASKED, Y[0]),
    r"targets\['output'\]: entry \[0\] is inf": lambda n: n.step(X[0], [np.inf]),
    r"patterns: this applies only": lambda n: n.step(X[0], Y[0], patterns=0),
    r"unknown phase 'postive'": lambda n: n.update(postive=n.relax(HELD)),
    r"Write update\(positive=\.\.\., negative=\.\.\.\)": lambda n: n.update(free=n.relax(HELD)),
    r"negative: expected what 'relax' or 'state' returns": lambda n: n.update(
        positive=n.relax(HELD), negative=HELD
    ),
    r"epochs: expected a whole number": lambda n: n.train(0.5),
    r"parameters\['drive_w'\]: entry \[0, 1\] is nan": lambda n: edit(n, "drive_w", (0, 1), np.nan),
    r"parameters\['lateral_w'\]: entry \[1, 1\] joins a unit": lambda n: edit(
        n, "lateral_w", (1, 1), 1
    ),
    r"one number, and they have been given two": lambda n: edit(
        n, "lateral_w", ([0, 1], [1, 0]), [1, 2]
    ),
    r"parameters\['hidden_gain'\]: a gain must be above 0": lambda n: edit(n, "hidden_gain", 0, 0),
    r"parameters\['drive_w'\]: expected the shape \(3, 2\)": lambda n: n.parameters.__setitem__(
        "drive_w", np.ones((2, 3))
    ),
    r"parameters\['drive_w'\]: expected the shape \(sets, 3, 2\)": lambda n: n.score(
        parameters={"drive_w": np.ones((3, 2))}
    ),
}


@pytest.mark.parametrize("message", CALLS)
def test_a_mistake_is_named_by_its_argument(layers, message):
    net = layers.copy()
    with pytest.raises(SpecError, match=message):
        CALLS[message](net)
    assert net.steps == 0


def test_an_unknown_name_is_a_key_error_with_advice(layers):
    with pytest.raises(KeyError, match="Did you mean 'drive_w'"):
        layers.parameters["drive"]
    with pytest.raises(KeyError, match="Did you mean 'hidden'"):
        layers.relax(HELD).v["hiden"]


def test_a_sweep_is_refused_with_the_way_out():
    with pytest.raises(SpecError, match=r"sweep of 20.*set=\{'sweep': None\}"):
        Network(SPECS / "figure3.yaml")
    assert Network(SPECS / "figure3.yaml", set={"sweep": None}).steps == 0
    with pytest.raises(SpecError, match="at: this applies to a result"):
        Network(LAYERS, at={"seed": 0})


def test_groups_that_disagree_on_a_unit_are_refused():
    net = Network(RESISTORS, backend="numpy")
    assert net.relax({"nodes": np.arange(6), "output": 3}).v["output"] == 3
    with pytest.raises(SpecError, match=r"held\['output'\]: another group gives other values"):
        net.relax({"nodes": np.arange(6), "output": 4})


def test_an_input_is_not_set_free_where_the_integrator_cannot_move_it():
    spec = {
        "model": {"type": "layered", "sizes": [2, 1], "activation": "tanh"},
        "data": LAYERS["data"],
    }
    spec |= {"dynamics": {"flow": "rate"}, "learning": {"rule": "contrastive"}}
    with pytest.raises(SpecError, match=r"held: this leaves 'input' free.*needs a leak"):
        Network(spec, backend="numpy").relax({"output": 0.5})


def test_numbers_must_fit_the_dtype():
    net = Network(LAYERS, set={"dtype": "float32"}, backend="numpy")
    with pytest.raises(SpecError, match="too large for the spec's dtype"):
        net.relax({"input": [1e100, 0]})


def test_a_network_is_kept_as_a_result_and_not_as_a_pickle(layers):
    with pytest.raises(TypeError, match="result"):
        pickle.dumps(layers)
