"""Whatever is done to a spec, the outcome is a run or a located error."""

import random
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import clengine
import mutations
from tiny import write


def seeded(examples):
    return settings(
        max_examples=examples, derandomize=True, deadline=None, suppress_health_check=HealthCheck
    )


def accepted(text):
    try:
        return clengine.check(write(text))
    except clengine.SpecError as error:
        assert error.faults and all(f.origin.startswith("tiny.yaml:") for f in error.faults)


@pytest.mark.parametrize("damaged", [mutations.with_damaged_text, mutations.with_damaged_structure])
@seeded(30)
@given(st.integers(0))
def test_a_damaged_spec(damaged, seed):
    accepted(damaged(random.Random(seed)))


@seeded(5)
@given(st.integers(0))
def test_a_random_formula(seed):
    if checked := accepted(mutations.with_a_random_formula(random.Random(seed))):
        with suppress(clengine.RunError):
            assert clengine.run(checked, backend="numpy")["steps_done"].item() == 4
