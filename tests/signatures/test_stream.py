import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import roughsig as rs


@given(st.integers(0, 999), st.sampled_from([None, 1, 2, 40, 130]), st.sampled_from([2, 4, 200]))
def test_a_stream_equals_the_signature_of_what_it_holds(seed, window, largest):
    rng = np.random.default_rng(seed)
    x, stream, fed = (
        np.cumsum(rng.normal(size=(400, 2)), axis=0) / 9,
        rs.SignatureStream(2, 3, window),
        0,
    )
    assert not stream.signature().any()
    stream.update(x[0])
    while (fed := stream.count) < len(x):
        stream.update(x[fed : fed + rng.integers(largest)])
        if rng.random() < 0.05:
            stream = pickle.loads(pickle.dumps(stream))
        held = x[: stream.count][-(window or len(x)) :]
        if rng.random() < 0.8:
            np.testing.assert_allclose(stream.signature(), rs.signature(held, 3), atol=1e-11)
    np.testing.assert_allclose(stream.logsignature(), rs.logsignature(held, 3), atol=1e-11)


@pytest.mark.parametrize("window", [None, 50])
def test_memory_is_bounded(rng, window):
    stream = rs.SignatureStream(2, 3, window)
    for length in [3] * 300 + [20_000]:
        stream.update(rng.normal(size=(length, 2))).signature()
    assert len(pickle.dumps(stream)) < 12_000


def test_late_windows_are_accurate():
    stream = rs.SignatureStream(1, 5, 33).update(1.1 * np.arange(10_000))
    for i in range(10_000, 10_050):
        found = stream.update(1.1 * i).signature()
        np.testing.assert_allclose(found, np.cumprod(1.1 * 32 / np.arange(1, 6)), rtol=1e-10)


def test_a_bad_chunk_leaves_the_stream_as_it_was():
    stream = rs.SignatureStream(2, 2).update([[0, 0], [1, 0]])
    for bad, message in [
        ([1, 2, 3], "shape"),
        ([[1, np.nan]], "missing"),
        ([1e200, 0], "overflows"),
    ]:
        with pytest.raises(ValueError, match=message):
            stream.update(bad)
    assert stream.update([1, 1]).signature().tolist() == [1, 1, 0.5, 1, 0, 0.5]
