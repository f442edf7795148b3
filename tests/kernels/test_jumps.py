"""The semimartingale kernel."""

import collections
import math

import numpy as np
import pytest
import reference

import roughsig as rs


def test_closed_forms():
    assert rs.semimartingale_kernel()([0, 0.5, 1], [0, 0.5, 0]) == pytest.approx(1.0628261998)
    kernel, step = rs.semimartingale_kernel(time=True, tol=1e-10), [[0, 0], [1, 0.5]]
    assert kernel(step, step) == pytest.approx(2.9270454677, abs=1e-9)
    long = [[0, 0], [9, 0.5]]
    assert kernel(long, step) == pytest.approx(math.exp(0.25) * reference.lines(9), rel=1e-10)


@pytest.mark.parametrize("time", [False, True])
def test_it_pairs_semimartingale_signatures(rng, time):
    paths, times = reference.brownian(rng, 3, 6, 2, 0.25), np.sort(rng.uniform(0, 0.3, 6))
    words = rs.semimartingale_words(2, 6, time)
    counts = [
        [n for letter in word for n in collections.Counter(letter).values()] for word in words
    ]
    norms = [1 / math.prod(map(math.factorial, each)) for each in counts]
    features = rs.semimartingale_signature(paths, 6, times if time else None)
    found = rs.semimartingale_kernel(time, 1e-10).gram(rs.add_time(paths, times) if time else paths)
    np.testing.assert_allclose(found, 1 + features * norms @ features.T, atol=1e-9)


def test_large_jumps_normalise_without_overflow():
    x, y = np.outer(np.arange(150), [6.0]), np.outer(np.arange(150), [6.01])
    ratio = rs.semimartingale_kernel(normalize=True)(x, y)
    assert ratio == pytest.approx(math.exp(-149 * 0.01**2 / 2), abs=1e-6)


def test_refusals():
    with pytest.raises(rs.AccuracyError, match="jump of 50"):
        rs.semimartingale_kernel()([0, 50], [0, 1])
    with pytest.raises(ValueError, match="decreases at path 0, point 2"):
        rs.semimartingale_kernel(time=True)([[0, 0], [1, 0], [0, 1]], [[0, 0]])
    with pytest.raises(ValueError, match="no levels"):
        rs.semimartingale_kernel().levels([0, 1], [0, 1], 2)
