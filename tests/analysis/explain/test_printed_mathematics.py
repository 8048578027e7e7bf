"""The printed equations, read back from the text, against one step of a real run."""

import itertools
import re

import numpy as np
import pytest
from reader import Page, equations, section

import clengine
from clengine.analysis.explain import explain

DT = 0.05
RANDOM = {"init": {"type": "normal", "std": 0.5}, "learn": True}
POSITIVE = {"init": {"type": "uniform", "low": 0.5, "high": 1.5}, "learn": True}
START = {"type": "uniform", "low": 0.2, "high": 0.9}


def term(kind, *groups, **options):
    where = {"group": groups[0]} if len(groups) == 1 else {"groups": list(groups)}
    return {"type": kind, **where, **options}


def data(inputs, targets):
    random = np.random.default_rng(1)
    return {
        part: {
            name: random.uniform(-0.8, 0.8, (1, *shape)).tolist() for name, shape in shapes.items()
        }
        for part, shapes in (("inputs", inputs), ("targets", targets))
    }


STRUCTURES = {
    "groups": {
        "input": {"size": 2},
        "hidden": {"size": 3, "activation": "sigmoid", "gain": POSITIVE, "mobility": "1 + u**2"},
        "output": {"size": 3, "activation": "tanh"},
        "taught": {"of": "output", "units": [0, 2]},
    },
    "energy": {
        "drive": term("cosine_oscillator", "input", "hidden", w=RANDOM),
        "lateral": term("quadratic_coupling", "hidden", "hidden", w=RANDOM, diagonal=True),
        "triple": term("higher_order", "hidden", "hidden", "output", w=RANDOM),
        "mesh": term("resistor", "output", "output", edges=[[0, 1], [2, 1]], g=POSITIVE),
        "diode": term(
            *("pair", "hidden", "hidden"),
            edges=[[0, 1], [2, 0]],
            formula="k * max(vi - 2 * vj + 0.7, 0)**2",
            parameters={"k": POSITIVE | {"rate": 0.3}},
        ),
        "field": term(
            *("pair", "output", "output"),
            formula="beta * (vi * vj)**2",
            parameters={"beta": {"init": 0.4, "shared": True, "learn": True}},
        ),
        "leak": term("integral_leak", ["hidden", "output"], tau=POSITIVE),
        "teacher": term("teacher_forcing", "taught", gamma=POSITIVE, alpha=0.5),
    },
    "data": data({"input": [2]}, {"taught": [2]}),
}
VECTORS = {
    "groups": {"nodes": {"size": 3, "components": 2}, "tip": {"of": "nodes", "units": [1]}},
    "energy": {
        "springs": term("spring", "nodes", "nodes", edges=[[0, 1], [1, 2]], k=POSITIVE),
        "align": term(
            "pair", "nodes", "nodes", formula="w * dot(vi, vj)**2", parameters={"w": RANDOM}
        ),
        "teacher": term("teacher_forcing", "tip"),
    },
    "data": data({}, {"tip": [1, 2]}),
}
GRAVITY = {"energy.fall": term("site", "nodes", formula="g * v[1]", parameters={"g": RANDOM})}
PATHS = {
    "path": {"points": 3, "dt": 0.5},
    "groups": {"hidden": {"size": 2}, "output": {"size": 1}},
    "energy": {
        "motion": term(
            *("action", ["hidden", "output"]),
            lagrangian="-m * v_dot**2 / 2 + c * v**2 * v_dot + v * sin(4 * pi * t / 3)",
            parameters={"m": POSITIVE, "c": {"init": 0.1, "learn": True}},
        ),
        "readout": term("quadratic_coupling", "hidden", "output", w=RANDOM),
        "teacher": term("teacher_forcing", "output", gamma=0.7),
    },
    "data": data({}, {"output": [3, 1]}),
}
DELAYS = {
    "energy.lateral": term("delayed_cyclic", "hidden", "hidden", w=RANDOM),
    "energy.late": term("delayed_cyclic", "hidden", "output", w=RANDOM),
}
PROJECTIONS = {
    "groups": {
        "input": {"size": 2},
        "hidden": {"size": 3, "activation": "tanh"},
        "output": {"size": 2},
    },
    "energy": {
        name: term(
            *("projection", *groups),
            formula="(v - max(drive + b, 0))**2 / 2",
            w=RANDOM,
            parameters={"b": {"init": 0.2, "learn": True}},
        )
        for name, groups in (("first", ["input", "hidden"]), ("second", ["hidden", "output"]))
    }
    | {
        "leak": term("integral_leak", ["hidden", "output"], tau=0.8),
        "teacher": term("cosine_teacher", "output"),
    },
    "data": data({"input": [2]}, {"output": [2]}),
}
ANOTHER_WAY = {
    "dynamics.flow": "rate",
    "learning.rule": {"type": "equilibrium_propagation", "beta": 0.3},
    "learning.optimizer": {"type": "adam", "epsilon": 0.01, "schedule": "0.5 + epoch"},
}
CASES = {
    "structures": (STRUCTURES, {}),
    "vectors": (VECTORS, {}),
    "unlike components": (VECTORS, GRAVITY),
    "periodic path": (PATHS, DELAYS),
    "free ends": (PATHS, {"path.ends": "free"}),
    "projections": (PROJECTIONS, ANOTHER_WAY),
}


@pytest.fixture(scope="module", params=CASES)
def page(request):
    spec, changes = CASES[request.param]
    groups = {
        name: given if "of" in given or name == "input" else given | {"initial": START}
        for name, given in spec["groups"].items()
    }
    once = {
        "groups": groups,
        "dynamics": {"integrator": {"type": "euler", "dt": DT}, "duration": 3 * DT, "tolerance": 0},
        "learning": {"rule": "contrastive", "optimizer": {"type": "sgd", "rate": 0.1}},
    }
    checked = clengine.check(spec | once, set=changes)
    result = clengine.run(checked, backend="numpy")
    return Page(str(explain(checked)), result, groups, spec.get("path", {}).get("dt", 1))


def test_the_energy_and_the_loss_are_those_of_the_run(page):
    for phase in page.beta:
        found = page.result["trajectory_energy"].sel(phase=phase).values[0]
        assert page(page.defined["E"], phase=phase, moment=0) == pytest.approx(found, rel=1e-9)
    loss = page(page.defined["L"], phase="free", moment=-1)
    assert loss == pytest.approx(page.result["loss"].item(), rel=1e-9)


def motions(page):
    """For each unit and point: the printed equation, and the one that follows it, if any."""
    times = list(page.result["point"].values) if "point" in page.result.dims else [None]
    for text in re.split(r"\n(?=\w+, i∈)", section(page.text, "Motion").split("With all")[0])[1:]:
        parts = re.split(r"At the \w+ point", text)
        places = [times[1:-1], times[:1], times[-1:]] if parts[1:] else [times]
        for part, moments in zip(parts, places, strict=True):
            units, found = page.sets[re.search(r"i∈(\w+)", text)[1]], equations(part)
            for equation, following in itertools.zip_longest(found, found[1:]):
                if equation[0].startswith("d"):
                    yield from itertools.product(units, moments, [equation], [following])


def test_the_equations_of_motion_give_the_first_euler_step(page):
    compared = set()
    for unit, time, (left, right, _), following in motions(page):
        moved, component = re.match(r"d([uv])_i(?:\[(\d)\])?", left).groups()
        at = {"i": unit, "t": time, "phase": list(page.beta)[1], "moment": 0}
        before, after = (page.state(moved, unit, at | {"moment": k}, time) for k in (0, 1))
        if "F_i" not in left:
            at[following[0][0]] = page(following[1], **at)
        for place, rate in np.ndenumerate((after - before) / DT):
            if component in (None, *map(str, place)):
                printed = page(right, a=place and place[0], **at)
                assert printed == pytest.approx(rate, rel=1e-9), left
                compared.add((unit, time, place))
    assert f"one pattern is {len(compared)} numbers" in page.text


def test_the_learning_rule_gives_the_first_update(page):
    signals = [each for each in equations(section(page.text, "Learning")) if each[0][0] == "∂"]
    changes = [right for left, right, _ in equations(page.text) if left[0] == "Δ"]
    moved = {}
    for k, (left, signal, ranges) in enumerate(signals):
        name, indices, delay = re.fullmatch(r"∂E/∂([^_]+)_?(\w*)(\(d\))?", left).groups()
        for at in page.ranging(ranges + ", d" * bool(delay), {}) if ranges else [{}]:
            units = tuple(at[index] for index in indices)
            before, after = (page.entry(name, units, at.get("d"), k) for k in (0, 1))
            at |= {"signal": signal}
            if "Δθ" in page.defined:
                printed = page(page.defined["Δθ"], m=0, s=0, n=1, **at)
            else:
                printed = page(changes[k], **at)
                rate = re.search(r"η\d*", changes[k])[0]
                assert page(f"−{rate} D[∂E/∂θ]", **at) == pytest.approx(printed, abs=1e-13)
            assert printed == pytest.approx(after - before, abs=1e-13), left
            moved[left] = max(moved.get(left, 0), abs(after - before))
    assert min(moved.values()) > 1e-8
    learned = [name for name, array in page.result.items() if "snapshot" in array.dims]
    assert len({re.match("[^_]+", left)[0] for left in moved}) == len(learned)
