import numpy as np
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from clengine.system.streams import uniforms


def test_draws_are_uniform_and_unrelated_along_a_stream_and_across_seeds_and_places():
    here, there = (uniforms(np.arange(300), ("energy", name), 300) for name in "ab")
    assert scipy.stats.kstest(here.ravel(), "uniform").pvalue > 0.01
    for one, other in ((here[1:], here[:-1]), (here[:, 1:], here[:, :-1]), (here, there)):
        cells = np.histogram2d(one.ravel(), other.ravel(), 10)[0]
        assert scipy.stats.chisquare(cells.ravel()).pvalue > 0.01


@settings(derandomize=True, max_examples=30)
@given(st.integers(0, 2**63 - 1), st.integers(0, 50), st.integers(1, 50))
def test_any_stretch_can_be_read_alone(seed, first, count):
    whole = uniforms(np.array([7, seed]), ("order",), first + count)
    part = uniforms(np.array([seed]), ("order",), count, first)
    np.testing.assert_array_equal(part, whole[1:, first:])
