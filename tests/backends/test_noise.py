"""Noise that is read by position."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from snrbench.backends import load_backend
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import CHUNK

# Some 3,000 comparisons in all: right code passes every one with probability 0.998.
SIGMAS = 5


@given(st.integers(0, 2 * CHUNK), st.integers(1, CHUNK + 9), st.sampled_from(["torch", "tfp"]))
def test_noise_is_the_same_however_it_is_read(start, size, name):
    backend = load_backend(name, "cpu", "float32")
    whole = np.asarray(Noise(backend, 5).read(0, (4 * CHUNK,)))
    np.testing.assert_array_equal(
        Noise(backend, 5).read(start, (size,)), whole[start : start + size]
    )


def test_chunks_of_noise_are_independent_normals(backend):
    chunks = np.asarray(Noise(backend, 0).read(0, (8, CHUNK)))
    assert stats.kstest(chunks.ravel(), "norm").pvalue > 1e-3
    assert abs(np.corrcoef(chunks) - np.eye(8)).max() < SIGMAS / np.sqrt(CHUNK)
