"""Small specs, and finite differences of their contrast."""

import copy
import itertools
from pathlib import Path

import numpy as np

import clengine

SPECS = Path(__file__).parents[2] / "specs"
NEWTON = {"integrator": "newton", "duration": 30, "tolerance": 1e-13}
DESCENT = {"integrator": "block_descent", "duration": 300, "tolerance": 1e-13}


def simulate(spec, **settings):
    return clengine.run(spec, backend="numpy", **settings)


def last(result, name):
    """The end of the first phase of the first pattern, in the first replay."""
    return result[name].isel(trace=0, pattern=0, phase=0, time=-1).values


def normal(*shape, std=0.3, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, std, shape)


def symmetric(size, order=2, diagonal=False):
    drawn, array = normal(*[size] * order), np.zeros([size] * order)
    for index in itertools.product(range(size), repeat=order):
        if diagonal or len(set(index)) == order:
            array[index] = drawn[tuple(sorted(index))]
    return array


def learned(values, **options):
    return {"init": values, "learn": True, **options}


def term(kind, *groups, **options):
    where = {"group": groups[0]} if len(groups) == 1 else {"groups": list(groups)}
    return {"type": kind, **where, **options}


def network(dynamics=NEWTON, rule="contrastive", path=None, activation="tanh", **terms):
    """2 inputs, 3 hidden units and 1 output. One step, at rate 1, takes both patterns."""
    points = (path["points"],) if path else ()
    return {
        "groups": {
            "input": {"size": 2},
            "hidden": {"size": 3, "activation": activation},
            "output": {"size": 1, "activation": activation},
        },
        "energy": {
            "drive": term("quadratic_coupling", "input", "hidden", w=learned(normal(2, 3))),
            "readout": term("quadratic_coupling", "hidden", "output", w=learned(normal(3, 1))),
            "leak": term("integral_leak", ["hidden", "output"]),
            "teacher": term("teacher_forcing", "output", gamma=0.7),
        }
        | terms,
        "path": path,
        "dynamics": dict(dynamics),
        "data": {
            "inputs": {"input": normal(2, *points, 2, std=1)},
            "targets": {"output": np.tanh(normal(2, *points, 1, std=0.7))},
        },
        "learning": {"rule": rule, "optimizer": {"rate": 1}, "batch": 2, "order": "cyclic"},
        "record": {"trajectories": "none"},
    }


def _learned_in(tree, path=()):
    if isinstance(tree, dict) and tree.get("learn"):
        yield path, np.asarray(tree["init"])
    elif isinstance(tree, dict):
        for key, entry in tree.items():
            yield from _learned_in(entry, (*path, key))


def numbers(spec, section="energy"):
    """Each learned number: its path, its array, and the entries that hold it."""
    return [
        (path, array, array == value)
        for path, array in _learned_in(spec[section])
        for value in np.unique(array[array != 0])
    ]


def descent_of(result, spec, section="energy"):
    """By how much each learned number fell in the run."""
    falls = []
    for path, array, entries in numbers(spec, section):
        fall = array - result[f"{path[0]}_{path[-1]}"].isel(snapshot=-1).values
        assert not np.any(fall * (array == 0)), "an entry that does not exist has changed"
        assert np.ptp(fall[entries]) < 1e-12, "mirrored entries have parted"
        falls.append(fall[entries][0])
    return np.array(falls)


def differences(spec, section="energy", h=1e-5):
    """The run itself, and central differences of its first step's metrics by learned number."""
    versions = [spec[section]]
    for path, array, entries in numbers(spec, section):
        for change in (h, -h):
            versions.append(place := copy.deepcopy(spec[section]))
            for key in path:
                place = place[key]
            place["init"] = array + change * entries
    values = {f"v{k}": version for k, version in enumerate(versions)}
    result = simulate(spec | {"sweep": {"version": {"set": section, "values": values}}})
    first = {name: result[name].values[:, 0] for name in ("contrast", "loss")}
    return result.isel(version=0), {n: (v[1::2] - v[2::2]) / (2 * h) for n, v in first.items()}


def assert_close(found, expected, share):
    """Within a share of the largest expected entry, which must not be negligible."""
    scale = np.abs(expected).max()
    assert scale > 1e-9
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * scale)
