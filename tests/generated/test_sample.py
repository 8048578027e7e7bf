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
    ("numba", range(211, 213), COSTLY, ["float32"]),
    ("numba", [220], ["learning"], ["auto"]),
    ("jax", [300], [*COSTLY, "float32"], []),
    ("jax", [310], COSTLY, ["float32"]),
    ("sweep", range(400, 403), COSTLY, []),
    ("sweep_in_lanes", [411], COSTLY, []),
    ("batch", range(500, 505), COSTLY, []),
    ("batch_compiled", [510], COSTLY, []),
    ("passes", range(600, 605), COSTLY, []),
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


def test_forces_and_signals_follow_from_the_energy():
    compared = sum((check("mathematics", seed, COSTLY) for seed in range(16)), Counter())
    assert set(compared) >= {"energy", "held value", "step", "rest", "update", "contrast", "loss"}
