"""Inputs that other libraries get wrong."""

import numpy as np
import pandas as pd
import pytest
import reference

import roughsig as rs

plain, normalised = rs.SignatureKernel(), rs.SignatureKernel(normalize=True)


@pytest.fixture(params=[1, 3], ids=["one channel", "embedded"])
def line(request):
    """Puts a path of one channel on a line, in one channel or in several."""
    direction = np.array([1.0] if request.param == 1 else [2 / 3, -1 / 3, 2 / 3])
    return lambda values: np.outer(values, direction)


def test_large_steps(line):
    assert plain(line([0, 3, 0]), line([0, 3, 0])) == pytest.approx(1, abs=1e-6)


def test_an_oscillating_solution(line):
    assert plain(line([0, 10]), line([0, -10])) == pytest.approx(0.167024664, abs=1e-6)


@pytest.mark.parametrize("far", [5, 6, 7, 8, 10, 100])
def test_cancellation_is_right_or_refused(line, far):
    x = line([0, far, 0])
    try:
        assert plain(x, x) == pytest.approx(1, abs=1e-6)
    except rs.AccuracyError as error:
        assert far > 6 and x.shape[1] > 1 and "rescale" in str(error)


def test_white_noise(rng, line):
    x, y = rng.normal(size=(2, 100))
    expected = reference.lines((x[-1] - x[0]) * (y[-1] - y[0]))
    assert plain(line(x), line(y)) == pytest.approx(expected, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize(
    ("a", "b", "value"), [(1000, 1010, 0.9754310759), (3000, 3010, 0.9917150377)]
)
def test_overflow(line, a, b, value):
    x, y = line([0, a]), line([0, b])
    assert normalised(x, y) == pytest.approx(value, abs=1e-6)
    with pytest.raises(rs.AccuracyError, match=r"overflows float64.*normalize=True.*rescale"):
        plain(x, y)


def test_overflow_of_float32():
    x = np.array([0, 60], np.float32)
    with pytest.raises(rs.AccuracyError, match="overflows float32"):
        plain(x, x)


def test_raw_units_are_refused_before_the_whole_matrix_is_tried(rng):
    paths = reference.brownian(rng, 9000, 40, 3, 60)  # an hour of work
    paths[1234] *= 3
    with pytest.raises(rs.AccuracyError, match=r"X\[1234\] and X\[1234\]"):
        plain.gram(paths)
    with pytest.raises(rs.AccuracyError, match=r"X\[1234\] with itself overflows"):
        plain.gram(10 * paths)


def test_an_absurd_size_is_refused_at_once(line):
    with pytest.raises(rs.AccuracyError, match="too large"):
        normalised(line([0, 1e300]), line([0, 1]))


def unlike_pairs():
    t = np.linspace(0, 1, 1201)
    loops = np.column_stack([t + 0.02 * np.cos(400 * t), 0.02 * np.sin(400 * t)])
    circle = np.column_stack([np.cos(2 * np.pi * t[::20]), np.sin(2 * np.pi * t[::20])])
    step, long = (np.outer(v, [1.0, 0.0]) for v in ([0, 0.1], np.linspace(0, 3, 4001)))
    return [(step, long, reference.lines(0.3)), (loops, circle, reference.kernel(loops, circle))]


@pytest.mark.parametrize("tol", [1e-3, 1e-6, 1e-9])
def test_unlike_paths_alone_and_hidden_in_a_batch(rng, tol):
    kernel = rs.SignatureKernel(tol=tol)
    for x, y, expected in unlike_pairs():
        assert kernel(x, y) == pytest.approx(expected, rel=tol, abs=tol)
        batch = list(reference.brownian(rng, 150, 40, 2, 0.3))
        batch[17], batch[101] = x, y
        matrix = kernel.gram(batch)
        assert abs(matrix[17, 101] - expected) <= tol * np.sqrt(matrix[17, 17] * matrix[101, 101])


@pytest.mark.parametrize(
    "kernel",
    [
        rs.SignatureKernel(tol=1e-2),
        rs.SignatureKernel(rs.RBF(0.5), tol=1e-2, normalize=True),
        rs.SignatureKernel(tol=1e-2, solver=rs.LogPDE(2, 3)),
        rs.SignatureKernel(tol=1e-2, weights=[1, 1, 2, 6]),
    ],
)
def test_a_gram_matrix_is_symmetric_and_positive(rng, kernel):
    matrix = kernel.gram(np.cumsum(0.3 * rng.normal(size=(60, 20, 2)), axis=1))
    assert (matrix == matrix.T).all()
    eigenvalues = np.linalg.eigvalsh(matrix)
    assert eigenvalues[0] >= -1e-13 * eigenvalues[-1]


@pytest.mark.parametrize(("offset", "dtype"), [(1.7e9, np.float64), (4000, np.float32)])
@pytest.mark.parametrize("channels", [1, 3, 200])
def test_offsets(offset, dtype, channels):
    x, kernel = np.outer([0, 0.25, 0.5], np.ones(channels)), rs.SignatureKernel(rs.RBF(1.0))
    moved, expected = (x + offset).astype(dtype), reference.kernel(x, x, reference.rbf(1.0))
    assert kernel(moved, moved) == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize(
    "static", [lambda a, b: a @ b.T, rs.Polynomial(1), rs.RBF(1e8, amplitude=1e16)]
)
def test_a_static_kernel_whose_differences_drown_in_rounding_is_refused(static):
    x = np.array([0, 0.25, 0.5]) + 1.7e9
    with pytest.raises(rs.AccuracyError, match="rounding hides"):
        rs.SignatureKernel(static)(x, x)


@pytest.mark.parametrize("value", [np.nan, np.inf, np.ma.masked])
def test_missing_values_are_named(value):
    paths = np.ma.zeros((4, 5, 3))
    paths[2, 3, 1] = value
    with pytest.raises(ValueError, match=r"Y has a value .* at path 2, point 3, channel 1"):
        plain.gram(np.zeros((1, 5, 3)), paths)


def test_unequal_channels_and_axes_are_named():
    with pytest.raises(ValueError, match="y has 4 channels but x has 3"):
        plain(np.zeros((5, 3)), np.zeros((5, 4)))
    with pytest.raises(ValueError, match="do not broadcast"):
        plain(np.zeros((2, 5, 3)), np.zeros((3, 5, 3)))


@pytest.mark.parametrize("kernel", [normalised, rs.SignatureKernel(rs.RBF(2.0))])
def test_any_layout_gives_the_clean_result(rng, kernel):
    clean = rng.integers(-1, 2, size=(3, 6, 2)).astype(float)
    frozen, expected = clean.copy(), kernel.gram(clean)
    frozen.flags.writeable = False
    for paths in (
        clean.T.copy().T,
        clean[:, ::-1].copy()[:, ::-1],
        np.asfortranarray(clean),
        frozen,
        clean.astype(">f8"),
        clean.astype(np.int8),
        clean.tolist(),
        [pd.DataFrame(path) for path in clean],
    ):
        assert (kernel.gram(paths) == expected).all()
    assert (clean == frozen).all()


def test_precision_follows_the_input():
    x = np.array([[0, 0], [0.5, 1]], np.float32)
    assert plain(x, x).dtype == np.float32
    assert plain(x, x.astype(float)).dtype == np.float64
    assert rs.LogPDE(np.int64(2), np.int32(3)) == rs.LogPDE(2, 3)


@pytest.mark.parametrize(
    "kernel",
    [
        plain,
        normalised,
        rs.SignatureKernel(rs.RBF(1.0)),
        rs.SignatureKernel(weights=[1, 2]),
        rs.SignatureKernel(solver=rs.LogPDE(2, 3)),
        rs.SignatureKernel(solver=rs.PredictorCorrector(2, 3)),
        rs.semimartingale_kernel(),
    ],
)
def test_tiny_inputs(kernel):
    point, path = np.ones((1, 2)), np.array([[0.0, 0], [0, 0], [0, 0]])
    assert kernel(point, point) == kernel(point, path) == kernel(path, path) == 1
    assert kernel.gram([path]).shape == (1, 1)
    assert kernel.gram([]).shape == kernel.gram(np.empty((0, 4, 2))).shape == (0, 0)
    assert kernel.gram([], [path]).shape == (0, 1)


def test_leading_axes_broadcast(rng):
    x, y = reference.brownian(rng, 2, 5, 2)[:, None], reference.brownian(rng, 3, 7, 2)
    np.testing.assert_allclose(plain(x, y), reference.gram(x[:, 0], y).astype(float), atol=2e-6)
    assert plain.gram(x, y).shape == (2, 1, 3)


def test_a_job_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(ValueError, match=r"degree 4 on .* 9500 channels needs .* of memory"):
        rs.SignatureKernel(solver=rs.LogPDE(4, 2))(np.zeros((3, 9500)), np.ones((3, 9500)))
    with pytest.raises(ValueError, match=r"needs 8 TB of memory"):
        plain.gram(np.zeros((10**6, 1, 1)))
