"""Every rule against finite differences of its contrast."""

import numpy as np
import pytest
from networks import (
    DESCENT,
    NEWTON,
    assert_close,
    descent_of,
    differences,
    learned,
    network,
    normal,
    numbers,
    simulate,
    symmetric,
    term,
)

import clengine

COUPLING = "quadratic_coupling"
FLOW = {"integrator": {"type": "euler", "dt": 0.4}, "duration": 200, "tolerance": 1e-12}
TRIANGLE = [[0, 1], [2, 1], [0, 2]]


def delayed(points):
    within = normal(points - 1, 3, 3, std=0.1)
    return network(
        DESCENT,
        path={"points": points},
        drive=term("delayed_cyclic", "hidden", "input", w=normal(points - 1, 3, 2)),
        readout=term("delayed_cyclic", "output", "hidden", w=learned(normal(points - 1, 1, 3) / 2)),
        within=term(
            "delayed_cyclic", "hidden", "hidden", w=learned((within + within[::-1].mT) / 2)
        ),
    )


def lagrangian(ends, gamma=0.3, **options):
    motion = term(
        "action",
        "hidden",
        lagrangian="m * v_dot**2 / 2 - v**4 / 40 + c * v * sin(t) + v_dot * cos(t) / 5",
        parameters={"m": learned(1 + normal(3, std=0.1)), "c": learned(normal(3))},
    )
    return network(
        path={"points": 7, "dt": 0.2, "ends": ends},
        activation="identity",
        motion=motion,
        inertia=term("action", "output", lagrangian="v_dot**2 / 2"),
        leak=term("integral_leak", ["hidden", "output"], tau=0.4),
        teacher=term("teacher_forcing", "output", gamma=gamma),
        **options,
    )


STRUCTURES = {
    "within_a_group": network(
        FLOW,
        lateral=term(COUPLING, "hidden", "hidden", w=learned(symmetric(3))),
        bias=term("bias", "hidden", b=learned(normal(3))),
    ),
    "diagonal": network(
        lateral=term(
            COUPLING, "hidden", "hidden", diagonal=True, w=learned(symmetric(3, diagonal=True))
        )
    ),
    "shared": network(
        DESCENT,
        lateral=term(COUPLING, "hidden", "hidden", w=learned(0.2, shared=True)),
        direct=term(COUPLING, "input", "output", w=learned(-0.3, shared=True)),
        bias=term("bias", "hidden", b=learned(0.1, shared=True)),
    ),
    "edges": network(
        direct=term(COUPLING, "input", "output", edges=[[1, 0]], w=learned(normal(1))),
        lateral=term("cosine_oscillator", "hidden", "hidden", edges=TRIANGLE, w=learned(normal(3))),
        skew=term(
            "pair",
            "hidden",
            "hidden",
            edges=TRIANGLE[:2],
            formula="a * exp(vi * vj**2)",
            parameters={"a": learned(normal(2))},
        ),
    ),
    "tuples": network(
        across=term("higher_order", "input", "hidden", "output", w=learned(normal(2, 3, 1))),
        within=term("higher_order", *["hidden"] * 3, w=learned(symmetric(3, order=3))),
    ),
    "listed_tuples": network(
        DESCENT,
        listed=term(
            "higher_order",
            *("input", "hidden", "hidden", "output"),
            edges=[[0, 0, 1, 0], [1, 2, 1, 0]],
            w=learned(normal(2)),
        ),
    ),
    "hard_clamp": network(DESCENT, teacher=term("clamp", "output")),
    "relaxing_clamp": network(FLOW, teacher=term("clamp", "output", mode="relaxing")),
    "terminal_teacher": network(
        FLOW, teacher=term("teacher_forcing", "output", gamma=0.05, alpha=1 / 3)
    ),
    "rate_flow": network(FLOW | {"flow": "rate"}),
    "time_constants": network(
        leak=term("integral_leak", "hidden", tau=learned(1 + normal(3, std=0.1))),
        other_leak=term("integral_leak", "output"),
    ),
    "even_delays": delayed(4),
    "odd_delays": delayed(3),
    **{f"action_{e}": lagrangian(e) for e in ("periodic", "free", "fixed", "fixed_start")},
}


@pytest.mark.parametrize("name", STRUCTURES)
def test_contrastive_descends_the_contrast(name):
    result, slopes = differences(spec := STRUCTURES[name])
    assert result["unconverged"] == 0
    assert_close(descent_of(result, spec), slopes["contrast"], 1e-6)


def test_gains_descend_the_contrast():
    spec = network()
    spec["groups"]["hidden"]["gain"] = learned(1 + normal(3, std=0.1))
    spec["groups"]["output"]["gain"] = learned(np.array([1.3]))
    result, slopes = differences(spec, "groups")
    assert_close(descent_of(result, spec, "groups"), slopes["contrast"], 1e-6)


def test_alternating_departs_from_the_gradient_in_proportion_to_its_rate():
    spec, rates = network(rule="alternating"), [1e-4, 1e-5]
    _, slopes = differences(spec)
    result = simulate(spec | {"sweep": {"r": {"set": "learning.optimizer.rate", "values": rates}}})
    found = [descent_of(result.sel(r=rate), spec) / rate for rate in rates]
    assert_close(found[1], slopes["contrast"], 1e-3)
    errors = np.abs(found - slopes["contrast"]).max(axis=1)
    assert errors[0] / errors[1] == pytest.approx(10, rel=0.05)


def test_echo_descends_the_contrast_and_the_loss_under_a_weak_teacher():
    gamma = 1e-4
    spec = lagrangian("initial", gamma, rule="echo", dynamics={"integrator": "verlet"})
    # A momentum at rest would leave a boundary term in the contrast, though not in the update.
    spec["energy"]["motion"]["lagrangian"] = "m * v_dot**2 / 2 - v**4 / 40 + c * v * sin(t)"
    result, slopes = differences(spec, h=1e-4)
    assert_close(descent_of(result, spec), slopes["contrast"], 1e-3)
    assert_close(descent_of(result, spec), gamma * slopes["loss"], 1e-3)


def propagation(variant, beta=0.2):
    return network(rule={"type": "equilibrium_propagation", "beta": beta, "variant": variant})


@pytest.mark.parametrize(
    ("variant", "bias"), [("centred", 1e-4), ("positive", 2e-2), ("negative", 2e-2)]
)
def test_equilibrium_propagation_descends_its_contrast_and_nearly_the_loss(variant, bias):
    result, slopes = differences(spec := propagation(variant, beta=0.005), h=1e-4)
    assert_close(descent_of(result, spec), slopes["contrast"], 1e-6)
    assert_close(descent_of(result, spec), 0.7 * slopes["loss"], bias)


def test_random_sign_takes_one_of_the_two_one_sided_steps():
    spec = propagation("random_sign")
    result = simulate(spec | {"sweep": {"seed": {"count": 12}}})
    sides = np.array([differences(propagation(v))[1]["contrast"] for v in ("positive", "negative")])
    chosen = set()
    for seed in range(12):
        step = descent_of(result.sel(seed=seed), spec)
        chosen.add(side := np.abs(sides - step).max(axis=1).argmin())
        assert_close(step, sides[side], 1e-6)
    assert chosen == {0, 1}


@pytest.mark.parametrize(("variant", "a", "b"), [("positive", 0.2, 0), ("centred", 0.2, -0.2)])
def test_coupled_learning_descends_the_contrast_at_fixed_nudged_outputs(variant, a, b):
    drive, readout = 1 + normal(2, 3), 1 + normal(3, 1)
    spec = network(
        NEWTON,
        {"type": "coupled_learning", "nudge": 0.2, "variant": variant},
        activation="identity",
        drive=term("resistor", "input", "hidden", g=learned(drive)),
        readout=term("resistor", "hidden", "output", g=learned(readout)),
        leak=None,
        teacher=None,
    )
    inputs, targets = spec["data"]["inputs"]["input"], spec["data"]["targets"]["output"]

    def power(output, drive, readout):
        hidden = (inputs @ drive + output @ readout.T) / (drive.sum(0) + readout.sum(1))
        across = drive * (inputs[:, :, None] - hidden[:, None]) ** 2
        return (across.sum() + (readout.T * (hidden - output) ** 2).sum()) / 2 / len(inputs)

    through = readout / (drive.sum(0)[:, None] + readout)
    free = inputs @ drive @ through / (drive.sum(0) @ through)

    def contrast(**changed):
        weights = {"drive": drive, "readout": readout} | changed
        high, low = (power(free + nudge * (targets - free), **weights) for nudge in (a, b))
        return (high - low) / (a - b)

    slopes = [
        (contrast(**{name: g + 1e-5 * entries}) - contrast(**{name: g - 1e-5 * entries})) / 2e-5
        for (name, _), g, entries in numbers(spec)
    ]
    result = simulate(spec)
    assert result["contrast"].item() == pytest.approx(contrast())
    assert_close(descent_of(result, spec), slopes, 1e-6)


PERIOD = 40_000


@pytest.mark.parametrize(
    ("options", "rate"),
    [
        ({"window": 1, "duty": 0.25}, 1 / 2),
        ({"window": 1, "wave": "sine"}, 1 / 4),
        ({"tau_s": 2, "tau_w": 1e10}, PERIOD / 2e10),
    ],
)
def test_a_slow_oscillating_teacher_descends_the_contrast(options, rate):
    # A sine passes through every β, so it matches the contrast only for a weak teacher.
    gamma = 0.005 if "wave" in options else 0.7
    spec = network(teacher=term("teacher_forcing", "output", gamma=gamma))
    spec["data"] = {"inputs": {"input": [[1, -0.5]]}, "targets": {"output": [[0.8]]}}
    _, slopes = differences(spec)
    rule = {"type": "oscillating", "period": PERIOD, **options}
    learning = {"rule": rule} | ({"optimizer": {"rate": 1}} if "window" in options else {})
    result = clengine.run(spec | {"learning": learning, "dynamics": {"integrator": "euler"}})
    assert_close(descent_of(result, spec), rate * slopes["contrast"], 1e-2)
