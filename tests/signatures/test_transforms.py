import numpy as np
import pytest

import roughsig as rs


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=1e-11)


def test_each_transform_by_hand():
    x = [1, 2, 4]
    assert rs.add_time(x).tolist() == [[0, 1], [0.5, 2], [1, 4]]
    assert rs.add_time(x, [3, 3, 9]).tolist() == [[3, 1], [3, 2], [9, 4]]
    assert rs.add_time([[7]]).tolist() == [[0, 7]]
    assert rs.lead_lag(x).tolist() == [[1, 1], [1, 2], [2, 2], [2, 4], [4, 4]]
    assert rs.add_basepoint(x).tolist() == [[0], [1], [2], [4]]
    assert rs.add_lags(x, [1, 5]).tolist() == [[1, 1, 1], [2, 1, 1], [4, 2, 1]]
    assert rs.add_lags(x, 1).tolist() == [[1, 1], [2, 1], [4, 2]]


def test_the_lead_lag_area_is_half_the_sum_of_squared_steps(rng):
    x = rng.normal(size=50)
    close(abs(rs.logsignature(rs.lead_lag(x), 2)[2]), np.sum(np.diff(x) ** 2) / 2)


@pytest.mark.parametrize(
    "transform",
    [
        lambda x, n: rs.add_time(x, lengths=n),
        lambda x, n: rs.lead_lag(x),
        lambda x, n: rs.add_basepoint(x),
        lambda x, n: rs.add_lags(x, [1, 3], lengths=n),
        lambda x, n: rs.add_time(rs.add_lags(x, 2), lengths=n),
    ],
)
def test_ragged_and_padded_batches_are_as_each_path_alone(rng, transform):
    lengths = [6, 1, 4]
    paths = [rng.normal(size=(n, 2)).astype(np.float32) for n in lengths]
    padded = np.stack([x[np.minimum(np.arange(6), len(x) - 1)] for x in paths])
    alone = [transform(x, None) for x in paths]
    for found, wanted in zip(transform(paths, None), alone, strict=True):
        np.testing.assert_array_equal(found, wanted)
    found = transform(padded, lengths)
    assert found.dtype == alone[0].dtype == np.float32
    np.testing.assert_allclose(rs.signature(found, 3), rs.signature(alone, 3), atol=1e-5)


def test_real_times_and_any_padding(rng):
    x, times = rng.normal(size=(2, 4, 1)), np.array([[0, 1, 5, 6], [2, 3, 0, np.nan]])
    x[1, 2:] = np.nan
    wanted = rs.add_time([x[0], x[1, :2]], [times[0], times[1, :2]])
    close(rs.signature(rs.add_time(x, times, [4, 2]), 3), rs.signature(wanted, 3))
    close(rs.add_time([x[0], x[0]], times[0])[1], wanted[0])
    late = rs.add_time(np.float32([0, 1]), [1.7e9, 1.7e9 + 1])
    assert late[1, 0] - late[0, 0] == 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: rs.add_time(np.ones((2, 3, 1)), [[0, 1, 2], [0, 2, 1]]),
            ValueError,
            r"times\[1, 2\]",
        ),
        (
            lambda: rs.add_time([np.ones((2, 1))] * 2, [[0, 1], [1, 0]]),
            ValueError,
            r"times\[1\]\[1\]",
        ),
        (
            lambda: rs.add_time([np.ones((2, 1)), np.ones((3, 1))], [0, 1]),
            ValueError,
            r"paths\[1\]",
        ),
        (lambda: rs.add_time([1, 2], [0, np.nan]), ValueError, r"times\[1\] is missing"),
        (lambda: rs.add_time(np.ones((2, 3, 1)), lengths=[3, 4]), ValueError, r"lengths\[1\] is 4"),
        (lambda: rs.add_time(np.ones((2, 3, 1)), lengths=[3]), ValueError, r"shape \(2,\)"),
        (lambda: rs.add_time([1, 2], np.arange(2).astype("M8[s]")), TypeError, "unit of time"),
        (lambda: rs.add_lags([1, 2], [0]), ValueError, "lag"),
        (lambda: rs.lead_lag(rs.RoughPath([1], channels=1, basis="lyndon")), TypeError, "points"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
