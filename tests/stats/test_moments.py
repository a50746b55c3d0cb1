"""Streamed moments."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from snrbench.stats.moments import Moments


@given(st.lists(st.integers(1, 30), min_size=4, max_size=9), st.sampled_from([0, 1e6]))
def test_streamed_moments_equal_those_of_the_whole(sizes, offset):
    values = offset + np.random.default_rng(sizes).exponential(size=(sum(sizes), 3))
    moments = Moments((3,))
    for block in np.split(values, np.cumsum(sizes)[:-1]):
        moments.add(block)
    centred = values - offset
    expected = (
        values.mean(0),
        centred.std(0, ddof=1),
        stats.skew(centred),
        stats.kurtosis(centred, fisher=False),
    )
    np.testing.assert_allclose(moments.summary(), expected, rtol=1e-9, atol=1e-11)


@given(st.lists(st.integers(1, 130), min_size=2, max_size=6))
def test_the_folds_dont_depend_on_the_blocks(sizes):
    values = np.random.default_rng(sizes).normal(size=(sum(sizes), 1, 2))
    whole, cut = Moments((1, 2)), Moments((1, 2))
    whole.add(values)
    for block in np.split(values, np.cumsum(sizes)[:-1]):
        cut.add(block)
    np.testing.assert_allclose(cut.deviations(0), whole.deviations(0), atol=1e-12)
