"""A quick, fixed sample of random specs. `search.py` tries more, and shows the spec of a seed."""

from collections import Counter

import pytest
from checks import check

# These take seconds to plan, so only a few specs have them.
COSTLY = ["auto", "tsit5", "newton"]
SAMPLE = [
    # The check, its seeds, and the features that are never and always drawn.
    ("mathematics", range(100, 103), [], ["auto"]),
    ("numba", range(200, 202), [*COSTLY, "float32"], []),
    ("numba", [212], COSTLY, ["float32"]),
    ("numba", [220], ["learning"], ["auto"]),
    ("large_batch", [240], COSTLY, ["shape", "augment"]),
    ("jax", [300], [*COSTLY, "float32"], []),
    ("jax", [310], COSTLY, ["float32"]),
    ("sweep", range(400, 403), COSTLY, []),
    ("sweep_in_lanes", [411], COSTLY, []),
    ("batch", range(500, 505), COSTLY, []),
    ("batch_compiled", [510], COSTLY, []),
    ("passes", range(600, 603), COSTLY, []),
    ("restoring", [3008], [*COSTLY, "scipy"], ["fields"]),
    ("explained", range(700, 704), [], ["fields"]),
]


@pytest.mark.parametrize(
    ("name", "seed", "without", "always"),
    [
        pytest.param(name, seed, without, always, id=f"{name}-{seed}")
        for name, seeds, without, always in SAMPLE
        for seed in seeds
    ],
)
def test_a_random_spec(name, seed, without, always):
    check(name, seed, without, always)


@pytest.mark.parametrize(
    ("name", "seed", "always"),
    [("numba", 230, []), ("numba", 232, ["float32"]), ("sweep_in_lanes", 412, [])],
)
@pytest.mark.thorough(but=["230"])
def test_a_random_spec_in_debug_mode(name, seed, always, monkeypatch):
    monkeypatch.setenv("CLENGINE_DEBUG", "1")
    check(name, seed, COSTLY, always)


def test_forces_and_signals_follow_from_the_energy():
    compared = sum((check("mathematics", seed, COSTLY) for seed in range(1, 13)), Counter())
    assert set(compared) >= {"energy", "held value", "step", "rest", "update", "contrast", "loss"}
    assert set(compared) >= {"field", "stated update"}


def test_the_exact_gradient_passes_through_a_held_field():
    always = ["learning", "recurrent_backprop", "newton", "fields", "held field", "identity"]
    compared = check("mathematics", 30, ["path", "model", "components"], always)
    assert set(compared) >= {"held value", "observed", "exact update"}
