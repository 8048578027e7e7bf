"""Fields, against energies that are written out in NumPy, and their finite differences."""

from dataclasses import dataclass, field

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import correlate
from scipy.special import logsumexp, softmax

import clengine

STEP = 1e-6
TEACHING = {
    "dynamics": {"integrator": {"type": "euler", "dt": 0.02}, "duration": 0.06, "tolerance": 0},
    "learning": {"rule": "contrastive", "optimizer": {"type": "sgd", "rate": 1}},
}


def convolved(image, w, b, stride=1, padding=0):
    image = np.pad(image, [(0, 0), (padding, padding), (padding, padding)])
    maps = [correlate(image, kernel, "valid", "direct")[0] for kernel in w]
    return np.array(maps)[:, ::stride, ::stride] + b[:, None, None]


def pooled(image, kernel, how=np.max):
    rows, columns = (side // kernel for side in image.shape[-2:])
    cut = image[..., : rows * kernel, : columns * kernel]
    return how(cut.reshape(*image.shape[:-2], rows, kernel, columns, kernel), axis=(-3, -1))


@dataclass
class Case:
    text: str
    energy: object
    """Of the activities, the parameters, the targets and β."""
    targets: dict = field(default_factory=dict)
    """The shape of each."""


def image_layers(v, p, target, beta):
    first = convolved(v["x"].reshape(2, 5, 6), p["c_w"], p["c_b"], padding=1)
    second = convolved(np.tanh(pooled(first, 2)), p["d_w"], p["d_b"], stride=2, padding=1)
    logits = second.ravel() @ p["out_w"] + p["out_b"]
    taught = target["out"] @ (logsumexp(logits) - logits)
    means = pooled(first, 2, np.mean).ravel()
    return -v["h"] @ pooled(first, 2).ravel() + (means**2).sum() + beta * taught


def strains(v, p, target, beta):
    x = v["x"]
    gap = x[[0, 1, 3]] - x[[1, 2, 0]]
    gap -= 1.5 * np.round(gap / 1.5)
    pulled = ((x[[0, 1, 2]] - x[[1, 2, 3]]) ** 2).sum(axis=1)
    stretch = np.linalg.norm(gap, axis=1) - p["stretch_rest"]
    missed = ((2 * gap - target["twice"]) ** 2).sum() / 2
    return p["bonds_k"] @ pulled + (stretch**2).sum() + (p["bonds_k"] @ pulled) ** 2 + beta * missed


def tied(v, p, target, beta):
    w, s = p["code_w"], p["inner_w"]
    code = v["x"] @ w + p["code_b"]
    guess = np.tanh(v["h"]) @ w.T + p["guess_b"]
    mixed = v["h"] @ s + p["mixed_b"]
    energy = ((v["h"] - code) ** 2).sum() + ((v["x"] - guess) ** 2).sum() - v["x"] @ w @ v["h"]
    energy += -v["h"] @ s @ v["h"] / 2 + np.sin(mixed).sum() + v["h"].sum() * (w**2).mean()
    return energy + beta * ((v["h"] - target["h"]) ** 2).sum() / 2


def reductions(v, p, target, beta):
    x, part = v["x"], v["x"][[3, 0]]
    shares = softmax(p["shares_a"] * x)
    recall = logsumexp(p["recall_k"] * (part @ p["overlap_w"] + p["overlap_b"])) / p["recall_k"]
    own = (p["own_g"] * x * (x - (p["own_g"] * x).mean()) + np.logaddexp(0, x * v["y"])).sum()
    taught = (v["y"] * ((v["y"] - target["y"]) ** 2).sum()).sum()
    return shares @ v["y"] - recall + own + beta * taught


def along_a_path(v, p, target, beta):
    drive = v["x"] @ p["drive_w"] + p["drive_b"]
    each = ((v["y"] - drive) ** 2).sum(axis=1) + logsumexp(v["x"], axis=1)
    each += beta * ((drive - target["drive"]) ** 2).sum(axis=1) / 2
    return np.trapezoid(each, dx=0.5)


CASES = {
    "images": Case(
        """
        groups: {x: {shape: [2, 5, 6]}, h: {shape: [3, 2, 3]}}
        fields:
          c: {type: convolution, of: x, channels: 3, kernel: 3, padding: 1}
          top: {type: pool, of: c, kernel: 2}
          average: {type: pool, of: c, kernel: 2, kind: mean}
          bent: tanh(top)
          d: {type: convolution, of: bent, channels: 2, kernel: 2, stride: 2, padding: 1}
          out: {type: linear, of: d, size: 3}
        energy:
          link: {type: site, group: h, formula: -v * top}
          square: {type: site, group: average, formula: v**2}
          cost: {type: cross_entropy, group: out}
        """,
        image_layers,
        {"out": (3,)},
    ),
    "components": Case(
        """
        groups: {x: {size: 4, components: 2}}
        fields:
          gap: {type: difference, of: x, edges: [[0, 1], [1, 2], [3, 0]], period: 1.5}
          drop: {type: difference, of: x, edges: {same_as: bonds}}
          stretch: {type: formula, formula: norm(gap) - rest, parameters: {rest: {learn: true}}}
          twice: 2 * gap
          power: sum(bonds_k * drop**2)
        energy:
          bonds:
            type: pair
            groups: [x, x]
            edges: [[0, 1], [1, 2], [2, 3]]
            formula: k * (vi - vj)**2
            parameters: {k: {learn: true}}
          strain: {type: site, group: stretch, formula: v**2}
          heat: {type: site, group: power, formula: v**2}
          cost: {type: teacher_forcing, group: twice}
        """,
        strains,
        {"twice": (3, 2)},
    ),
    "tied": Case(
        """
        groups: {x: {size: 2}, h: {size: 3}}
        fields:
          rate: tanh(h)
          guess: {type: linear, of: rate, size: 2, w: {same_as: code_w, transpose: true}}
          code: {type: linear, of: x, size: 3}
          mixed: {type: linear, of: h, size: 3, w: {same_as: inner_w}}
        energy:
          up: {type: site, group: h, formula: (v - code)**2 + sin(mixed) + v * mean(code_w**2)}
          down: {type: site, group: guess, formula: (x - v)**2}
          link: {type: quadratic_coupling, groups: [x, h], w: {same_as: code_w}}
          inner: {type: quadratic_coupling, groups: [h, h]}
          cost: {type: teacher_forcing, group: h}
        """,
        tied,
        {"h": (3,)},
    ),
    "reductions": Case(
        """
        groups: {x: {size: 4}, y: {size: 4}, part: {of: x, units: [3, 0]}}
        fields:
          shares: {type: formula, formula: softmax(a * x), parameters: {a: {learn: true}}}
          overlap: {type: linear, of: part, size: 5}
          recall:
            type: formula
            formula: logsumexp(k * overlap) / k
            parameters: {k: {init: 1, learn: true}}
        energy:
          weigh: {type: site, group: y, formula: v * shares}
          memory: {type: site, group: recall, formula: -v}
          own:
            type: site
            group: x
            formula: g * v * (v - mean(g * v)) + softplus(v * y)
            parameters: {g: {learn: true}}
          cost: {type: site, group: y, formula: v * sum((v - target)**2)}
        """,
        reductions,
        {"y": (4,)},
    ),
    "path": Case(
        """
        path: {points: 3, dt: 0.5, ends: free}
        groups: {x: {size: 2}, y: {size: 3}}
        fields:
          drive: {type: linear, of: x, size: 3}
          top: logsumexp(x)
        energy:
          error: {type: site, group: y, formula: (v - drive)**2}
          peak: {type: site, group: top, formula: v}
          cost: {type: teacher_forcing, group: drive}
        """,
        along_a_path,
        {"drive": (3, 3)},
    ),
}


def slopes(function, array):
    """By central differences. The array is changed in place, and put back."""
    found = np.zeros(array.shape)
    for place in np.ndindex(array.shape):
        here = array[place].copy()
        array[place] = here + STEP
        ahead = function()
        array[place] = here - STEP
        found[place] = (ahead - function()) / (2 * STEP)
        array[place] = here
    return found


def spec_of(case, random, rows=1):
    targets = {name: random.random((rows, *shape)) for name, shape in case.targets.items()}
    return yaml.safe_load(case.text) | TEACHING | {"data": {"targets": targets}}


def check(case, backend, seed=0):
    random = np.random.default_rng(seed)
    spec = spec_of(case, random)
    net = clengine.Network(spec, backend=backend)
    for name in net.parameters.learned:
        values = random.uniform(0.3, 1, net.parameters[name].shape)
        if name == "inner_w":
            values = np.triu(values, 1) + np.triu(values, 1).T
        net.parameters[name] = values * (
            1 if values.ndim < 3 else random.choice([-1, 1], values.shape)
        )
    p = {name: np.array(values) for name, values in net.parameters.items()}
    target = {name: rows[0] for name, rows in spec["data"]["targets"].items()}
    roots = [name for name, group in spec["groups"].items() if "of" not in group]
    shapes = {name: net.relax({}, duration=0).v[name].shape for name in roots}
    free, forced = ({n: random.normal(size=shape) for n, shape in shapes.items()} for _ in "12")
    state = net.state(forced, target, beta=1)
    assert state.energy == pytest.approx(case.energy(forced, p, target, 1), rel=1e-10)
    per_time = 1 / spec.get("path", {}).get("dt", 1)
    for name, v in forced.items():
        expected = -slopes(lambda: case.energy(forced, p, target, 1), v) * per_time
        np.testing.assert_allclose(state.force[name], expected, rtol=1e-5, atol=1e-6)

    def contrast():
        return case.energy(forced, p, target, 1) - case.energy(free, p, target, 0)

    net.update(free=net.state(free), forced=state)
    for name in net.parameters.learned:
        expected = slopes(contrast, p[name])
        if name == "inner_w":  # its two halves are one number, and it has no diagonal
            expected = (expected + expected.T) * (1 - np.eye(len(expected)))
        np.testing.assert_allclose(p[name] - net.parameters[name], expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_energies_forces_and_signals(name):
    check(CASES[name], "numpy")


@pytest.mark.parametrize("backend", ["numba", "jax"])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.thorough("jax", but=["images"])
def test_backends_train_alike(name, backend):
    spec = spec_of(CASES[name], np.random.default_rng(1), rows=3)
    settings = {"learning.batch": 2, "learning.optimizer.rate": 0.01, "record.trajectories": "none"}
    for group, entry in spec["groups"].items():
        if "of" not in entry:
            settings[f"groups.{group}.initial"] = {"type": "normal"}
    one, other = (clengine.run(spec, set=settings, backend=each) for each in ("numpy", backend))
    for variable in (each for each in one.data_vars if one[each].dtype.kind == "f"):
        np.testing.assert_allclose(other[variable], one[variable], rtol=1e-9, atol=1e-11)


def one_layer(shape, channels, kernel, stride, padding, window):
    def energy(v, p, target, beta):
        maps = convolved(v["x"].reshape((1, *shape)[-3:]), p["c_w"], p["c_b"], stride, padding)
        return np.sin(pooled(maps, window)).sum() + beta * ((v["x"] - target["x"]) ** 2).sum() / 2

    options = f"channels: {channels}, kernel: {kernel}, stride: {stride}, padding: {padding}"
    text = f"""
        groups: {{x: {{shape: {shape}}}}}
        fields:
          c: {{type: convolution, of: x, {options}}}
          top: {{type: pool, of: c, kernel: {window}}}
        energy:
          wave: {{type: site, group: top, formula: sin(v)}}
          cost: {{type: teacher_forcing, group: x}}
        """
    return Case(text, energy, {"x": (int(np.prod(shape)),)})


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.data())
def test_any_geometry(data):
    def draw(low, high):
        return data.draw(st.integers(low, high))

    shape = [draw(1, 2), draw(3, 6), draw(3, 6)][draw(0, 1) :]
    kernel, stride = draw(1, 3), draw(1, 3)
    padding = draw(0, kernel - 1)
    places = (min(shape[-2:]) + 2 * padding - kernel) // stride + 1
    check(one_layer(shape, draw(1, 3), kernel, stride, padding, draw(1, min(places, 3))), "numpy")


def test_tiles_with_a_remainder_and_channels_that_fill_no_vector(monkeypatch):
    monkeypatch.setenv("CLENGINE_DEBUG", "1")
    check(one_layer([3, 4, 29], 11, 3, 1, 1, 2), "numba")


def test_the_first_of_equal_maxima_takes_all():
    spec = {
        "groups": {"x": {"shape": [2, 4]}},
        "fields": {"top": {"type": "pool", "of": "x", "kernel": 2}},
        "energy": {"lift": {"type": "site", "group": "top", "formula": "-v"}},
    }
    state = clengine.Network(spec).state({"x": [[-3, -1, -2, -2], [-1, -1, -2, -2]]})
    assert state.v["top"].tolist() == [-1, -2]
    assert state.force["x"].tolist() == [0, 1, 1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_nothing_overflows(backend):
    spec = {
        "dtype": "float32",
        "groups": {"x": {"size": 3}},
        "fields": {"top": "logsumexp(x)", "shares": "softmax(x)", "ramp": "softplus(x)"},
        "energy": {"all": {"type": "site", "group": "x", "formula": "top + shares + ramp"}},
    }
    spec["energy"]["all"]["formula"] += " + 0.5 * v"
    state = clengine.Network(spec, backend=backend).state({"x": [-3e4, 2e4, 1e4]})
    assert state.v["top"].tolist() == [2e4]
    assert state.v["shares"].tolist() == [0, 1, 0]
    assert state.v["ramp"].tolist() == [0, 2e4, 1e4]
    assert state.force["x"].tolist() == [-0.5, -4.5, -1.5]


def test_under_descent_a_group_moves_while_its_fields_stand():
    """Here the units are coupled too, and so move one by one."""
    w = np.array([[0, 0.2, -0.1], [0.2, 0, 0.3], [-0.1, 0.3, 0]])
    spec = {
        "groups": {"x": {"size": 3, "initial": [1.0, -2.0, 0.5]}},
        "fields": {"top": "logsumexp(x)"},
        "energy": {
            "leak": {"type": "integral_leak", "group": "x"},
            "link": {"type": "quadratic_coupling", "groups": ["x", "x"], "w": w},
            "push": {"type": "site", "group": "x", "formula": "0.1 * v * top"},
        },
        "dynamics": {"integrator": "block_descent", "duration": 2, "tolerance": 0},
    }
    x = np.array([1.0, -2.0, 0.5])
    for _ in range(2):
        top, through = logsumexp(x), 0.1 * x.sum() * softmax(x)
        for unit in range(3):
            x[unit] = w[unit] @ x - 0.1 * top - through[unit]
    np.testing.assert_allclose(clengine.run(spec).x_v.values.reshape(-1, 3)[-1], x, rtol=1e-12)


def test_a_forward_start_through_fields_makes_propagation_backpropagation():
    spec = yaml.safe_load("""
        groups: {x: {size: 2}, h: {size: 3, initial: forward}, y: {size: 2, initial: forward}}
        fields:
          first: {type: linear, of: x, size: 3}
          second: {type: linear, of: h, size: 2}
        energy:
          one: {type: site, group: h, formula: (v - tanh(first))**2 / 2}
          two: {type: site, group: y, formula: (v - second)**2 / 2}
          cost: {type: teacher_forcing, group: y}
        dynamics: {tolerance: 1.0e-12}
        data: {inputs: {x: [[0.5, -1]]}, targets: {y: [[1, 0]]}}
        learning: {rule: {type: equilibrium_propagation, beta: 0.001}}
        """)
    net, x = clengine.Network(spec), np.array([0.5, -1])
    p = {name: np.array(values) for name, values in net.parameters.items()}

    def answer():
        return np.tanh(x @ p["first_w"] + p["first_b"]) @ p["second_w"] + p["second_b"]

    np.testing.assert_allclose(net.relax({"x": x}, duration=0).v["y"], answer(), rtol=1e-12)
    for name, found in net.gradient([0.5, -1], [1, 0]).items():
        expected = slopes(lambda: ((answer() - [1, 0]) ** 2).sum() / 2, p[name])
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_weights_start_within_the_root_of_their_fan_in():
    spec = yaml.safe_load(CASES["images"].text) | {"data": {"targets": {"out": 0.5}}} | TEACHING
    parameters = clengine.Network(spec, set={"fields.out.size": 40}).parameters
    for name, fan_in in (("c_w", 2 * 3 * 3), ("out_w", 2 * 2 * 2)):
        assert 0.9 < np.abs(parameters[name]).max() * np.sqrt(fan_in) <= 1
    assert parameters.dims["c_w"] == ("c_channel", "c_source", "c_row", "c_column")
    assert parameters.dims["out_w"] == ("d", "out")
