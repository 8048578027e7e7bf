"""What must hold for every spec. Each check takes a seed, and raises if it finds a fault."""

import copy
import itertools
import shlex
import tempfile
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import numpy as np
import window
from drawing import ADAPTIVE
from generator import draw
from mathematics import Judge

import clengine
from clengine.plan.routines import routine as routines

NOISE = ["temperature", "measurement_noise", "update_quantum", "random_sign", "random()"]


def run(spec, backend="numpy", **settings):
    """A refusal is a fault, and so is a member that fails: these networks are tame."""
    result = clengine.run(spec, set=settings, backend=backend, jobs=1, plugins=[window])
    assert (result["status"] == "done").all(), f"{backend}: {result['status'].values}"
    return result


def tolerance_of(spec):
    """How far two right results may be apart, as a share of 1 + their size."""
    if spec["dtype"] == "float32":
        return 2e-4
    # Rounding may change which steps are taken, and so the error that they leave.
    return 1e-5 if spec["dynamics"]["integrator"]["type"] in ADAPTIVE else 1e-9


def assert_same(found, expected, tolerance, what):
    assert set(found.data_vars) >= set(expected.data_vars), what
    for name, array in expected.data_vars.items():
        one, other = found[name].transpose(*array.dims).values, array.values
        assert one.shape == other.shape, f"{what}: {name} has the shape {one.shape}"
        if other.dtype.kind != "f":
            assert np.array_equal(one, other), f"{what}: {name} is {one}, not {other}"
        elif not np.allclose(one, other, rtol=tolerance, atol=tolerance, equal_nan=True):
            error = np.nanmax(np.abs(one - other))
            raise AssertionError(f"{what}: {name} is off by {error:.3g}\n{one}\n{other}")


# 1. Forces and signals against the reference energy


def for_mathematics(seed, without=(), always=()):
    """Without what a result does not show: draws, and the order and start of the patterns."""
    hidden = [*NOISE, "mismatch", "shuffled", "random order", "reset", "oscillating"]
    hidden += ["augment", "stop"]
    spec = draw(seed, [*without, *hidden, "float32", "fraction"], always)
    spec["record"] = {"stride": 1, "observe": list(spec.get("fields", []))}
    if "learning" in spec:
        spec["record"] |= {"metrics": 1, "weights": 1, "trajectories": 1, "evaluate": []}
    return spec


def mathematics(spec):
    return Judge(run(spec)).judge()


# 2. The backends against each other


def for_backends(seed, without=(), always=()):
    return draw(seed, [*without, "scipy"], always)  # which always runs on numpy


def numba(spec):
    assert_same(run(spec, "numba"), run(spec), tolerance_of(spec), "numba")


def for_large_batch(seed, without=(), always=()):
    """With enough rows to move side by side. Each repeat of the drawn rows is a little smaller."""
    spec = for_backends(seed, [*without, "oscillating", "model", "classes"], [*always, "learning"])
    size = spec["learning"]["batch"] = 9 + seed % 32
    for part in ("inputs", "targets", "initial"):
        for name, rows in spec["data"].get(part, {}).items():
            if isinstance(rows, list):
                repeats = [np.array(rows) * (1 - k / 200) for k in range(size)]
                spec["data"][part][name] = np.concatenate(repeats).tolist()
    return spec


def jax(spec):
    assert_same(run(spec, "jax"), run(spec), tolerance_of(spec), "jax")


# 3. A sweep against its members


SWEPT_NUMBERS = {"init", "rate", "beta", "nudge", "momentum", "temperature", "tolerance", "std"}
SWEPT_NUMBERS |= {"initial", "quantum", "mismatch", "measurement_noise", "tau_s", "beta1", "rtol"}
SWEPT_NUMBERS |= {"weight_decay", "mass", "below"}
MAY_BE_ZERO = {"rate", "momentum", "temperature", "tolerance", "quantum", "mismatch"}
MAY_BE_ZERO |= {"measurement_noise", "beta1", "initial", "std", "weight_decay", "mass"}


def leaves(tree, place=()):
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from leaves(value, (*place, key))
        else:
            yield (*place, key), value


def variations(spec):
    """Places in a spec, each with values that keep it valid."""
    for place, value in leaves(spec):
        key = place[-1]
        if key in SWEPT_NUMBERS and isinstance(value, float):
            yield place, [value, round(0.8 * value, 12), *[0] * (key in MAY_BE_ZERO)]
        elif key == "activation":
            yield place, [value, "identity" if value == "tanh" else "tanh"]
        elif key in ("epochs", "batch"):
            yield place, [value, value + 1]
        elif key == "order":
            yield place, ["cyclic", "shuffled"]
        elif place == ("dynamics", "duration"):
            yield place, [value, 2 * value]
        elif place == ("dynamics", "integrator", "dt"):
            yield place, [value, value / 2]
        elif place == ("dynamics", "integrator", "type") and value in ("euler", "heun"):
            yield place, ["euler", "heun"]


def for_sweep(seed, without=(), always=()):
    spec, random = draw(seed, [*without, "scipy"], always), np.random.default_rng([seed, 1])
    options = list(variations(spec))
    place, values = options[random.integers(len(options))]
    spec["sweep"] = {"swept": {"set": ".".join(place), "values": list(dict.fromkeys(values))}}
    spec["sweep"]["seed"] = {"count": int(random.integers(1, 4))}
    return spec


def sweep(spec, backend="numpy"):
    together, alone = run(spec, backend), {k: v for k, v in spec.items() if k != "sweep"}
    swept = spec["sweep"]["swept"]
    members = itertools.product(enumerate(swept["values"]), together["seed"].values.tolist())
    for (index, value), seed in list(members)[::-1][:: spec["sweep"]["seed"]["count"] // 2 + 1]:
        expected = run(alone, backend, seed=seed, **{swept["set"]: value})
        member = together.isel(swept=index).sel(seed=seed)
        # Each axis has the labels of all members.
        member = member.sel({dim: expected[dim] for dim in expected.indexes})
        assert_same(member, expected, tolerance_of(spec), f"member {value}, seed {seed}")


def sweep_in_lanes(spec):
    sweep(spec, "numba")


# 4. A batch of equal rows against one row


def for_batch(seed, without=(), always=()):
    """Without what treats the rows of a batch differently, or has no batch."""
    unequal = [*NOISE, "fresh", "oscillating", "rows", "batch", "test", "random order"]
    unequal += ["validation", "augment"]
    return draw(seed, {*without, *unequal, "no targets"} - {"learning"}, [*always, "learning"])


def batch(spec, backend="numpy"):
    spec = spec | {"record": {"trajectories": "none", "metrics": 1, "weights": 1}}
    count = 2 + spec["seed"] % 2
    repeated = copy.deepcopy(spec)
    for part in ("inputs", "targets", "initial"):
        for name, rows in spec["data"].get(part, {}).items():
            repeated["data"][part][name] = rows * count if isinstance(rows, list) else rows
    found, expected = run(repeated, backend, **{"learning.batch": count}), run(spec, backend)
    expected["unconverged"] = expected["unconverged"] * count
    assert_same(found, expected, tolerance_of(spec), f"a batch of {count}")


def batch_compiled(spec):
    batch(spec, "numba")


# 5. The passes on against off


@contextmanager
def without_passes():
    """A kernel is named by its source, so one that was made with the passes is never reused."""
    with mock.patch.object(routines, "optimise", side_effect=lambda s: s.statements) as skipped:
        yield
    assert skipped.called


def passes(spec):
    with without_passes():
        expected = run(spec)
    assert_same(run(spec), expected, tolerance_of(spec), "with the passes")


# 6. What is made of a spec or its result afterwards


def for_restoring(seed, without=(), always=()):
    """Another seed would draw other bounds, and those would clip the weights."""
    return draw(seed, {*without, "scipy", "random bounds"} - {"learning"}, [*always, "learning"])


def restoring(spec):
    """A run `from` a result starts where that one ended, whatever its seed."""
    spec = spec | {"record": spec["record"] | {"weights": "ends"}}
    with tempfile.TemporaryDirectory() as folder:
        file = f"{folder}/first.nc"
        first = clengine.run(spec, output=file, backend="numpy", jobs=1, plugins=[window])
        second = run({"from": {"file": file}, "seed": spec["seed"] + 1, "learning": {"epochs": 1}})
    for name, array in first.data_vars.items():
        if "snapshot" in array.dims:
            assert np.array_equal(second[name][0], array[-1]), f"{name} starts elsewhere"
        elif name.endswith(("_i", "_j")):
            assert np.array_equal(second[name], array), f"{name} has other units"


def explained(spec):
    explanation = clengine.explain(spec, plugins=[window])
    assert "nan" not in str(explanation).split()


CHECKS = {
    "mathematics": (for_mathematics, mathematics),
    "numba": (for_backends, numba),
    "large_batch": (for_large_batch, numba),
    "jax": (for_backends, jax),
    "sweep": (for_sweep, sweep),
    "sweep_in_lanes": (for_sweep, sweep_in_lanes),
    "batch": (for_batch, batch),
    "batch_compiled": (for_batch, batch_compiled),
    "passes": (draw, passes),
    "restoring": (for_restoring, restoring),
    "explained": (draw, explained),
}


def check(name, seed, without=(), always=()):
    """Returns what was compared, and how often."""
    spec_for, judge = CHECKS[name]
    try:
        return judge(spec_for(seed, without, always)) or Counter()
    except Exception as error:
        command = ["python tests/generated/search.py --show --first", str(seed), "--checks", name]
        for option, features in (("--without", without), ("--always", always)):
            command += [option, *map(shlex.quote, features)] if features else []
        error.add_note(f"To see it again: {' '.join(command)}")
        raise
