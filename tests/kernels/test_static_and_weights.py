import math

import numpy as np
import pytest
import reference
from reference import squared_distances

import roughsig as rs

X, Y = np.array([[(0, 0), (1, 0), (1, 1)], [(0, 0), (0, 1), (1, 1)]], float)


def matern(polynomial, root):
    def kernel(a, b):
        r = np.sqrt(root * squared_distances(a, b)) / 0.8
        return polynomial(r) * np.exp(-r)

    return kernel


STATIC = [
    (rs.Linear(amplitude=0.3), lambda a, b: 0.3 * a @ b.T),
    (rs.RBF(0.5, amplitude=2), lambda a, b: 2 * reference.rbf(0.5)(a, b)),
    (rs.RBF([0.5, 1, 3]), reference.rbf(np.array([0.5, 1, 3]))),
    (rs.Matern(0.8, 0.5), matern(lambda r: 1, 1)),
    (rs.Matern(0.8, 1.5), matern(lambda r: 1 + r, 3)),
    (rs.Matern(0.8, 2.5), matern(lambda r: 1 + r + r * r / 3, 5)),
    (rs.RationalQuadratic(0.7, 1.5), lambda a, b: (1 + squared_distances(a, b) / 1.47) ** -1.5),
    (rs.Polynomial(3, 0.5, amplitude=0.1), lambda a, b: 0.1 * (a @ b.T + 0.5) ** 3),
    (lambda a, b: np.cos(a[:, :1] - b[:, 0]), lambda a, b: np.cos(a[:, :1] - b[:, 0])),
]


@pytest.mark.parametrize(("static", "formula"), STATIC)
def test_static_kernels_equal_their_formulas(rng, static, formula):
    paths = [reference.brownian(rng, 1, n, 3, 1.2)[0] for n in (2, 3, 9, 70)]
    expected = reference.gram(paths, None, formula)
    error = rs.SignatureKernel(static, tol=1e-8).gram(paths) - expected
    assert (abs(error) <= 1e-8 * np.sqrt(np.outer(*2 * [expected.diagonal()]))).all()


@pytest.mark.parametrize("static", [None, rs.RBF(1.0)])
def test_hundreds_of_channels(rng, static):
    paths = reference.brownian(rng, 3, 40, 301)
    expected = reference.gram(paths, None, static and reference.rbf(1.0)).astype(float)
    np.testing.assert_allclose(rs.SignatureKernel(static).gram(paths), expected, atol=5e-6)


def test_faults_of_a_static_kernel_are_named():
    with pytest.raises(ValueError, match="3 bandwidths for 2 channels"):
        rs.SignatureKernel(rs.RBF([1, 2, 3]))(X, Y)
    with pytest.raises(ValueError, match="bandwidth must be finite and above 0"):
        rs.RBF(0)
    with pytest.raises(ValueError, match="nu must be"):
        rs.Matern(1, 2)
    with pytest.raises(TypeError, match="such as RBF"):
        rs.SignatureKernel(rs.RBF)
    with pytest.raises(ValueError, match=r"must return shape \(n, m\)"):
        rs.SignatureKernel(lambda a, b: (a @ b.T).sum(axis=1))(X, Y)
    with pytest.raises(ValueError, match="gave nan"):
        rs.SignatureKernel(lambda a, b: np.nan * a @ b.T)(X, Y)


def test_an_error_in_a_static_function_reaches_the_caller():
    def static(a, b):
        if len(a) == 3:  # a tile, and not the run of all points that is measured first
            raise KeyError("mine")
        return a @ b.T

    with pytest.raises(KeyError, match="mine"):
        rs.SignatureKernel(static)(X / 9, Y / 9)


def test_levels():
    kernel = rs.SignatureKernel(tol=1e-12)
    assert kernel.levels(X, Y, 4) == pytest.approx([1, 2, 1 / 2, 1 / 18, 1 / 288], abs=1e-12)
    assert kernel.levels(X, X, 4) == pytest.approx([1, 2, 3 / 2, 5 / 9, 35 / 288], abs=1e-12)
    assert kernel.levels([X, Y], Y, 0).tolist() == [[1], [1]]


@pytest.mark.parametrize(
    ("weights", "between", "own"),
    [
        (lambda k: 1, 3.559170604672, 5.196509150627),
        (lambda k: 1 / (k + 1), 2.181273709275, 2.666383547296),
        (lambda k: math.gamma(k / 2 + 1), 3.353736209975, 5.324667633097),
        (math.factorial, 4.436563656918, 16.843983681259),
        ([1, 1, 1], 3.5, 4.5),
        ([0, 0, 0, 9], 0.5, 5),
    ],
)
def test_weights(weights, between, own):
    kernel = rs.SignatureKernel(weights=weights, tol=1e-9)
    assert kernel(X, np.stack([Y, X])) == pytest.approx([between, own], rel=1e-9, abs=1e-9)
    normalised = rs.SignatureKernel(weights=weights, tol=1e-9, normalize=True)
    assert normalised.gram([X, Y])[0, 1] == pytest.approx(between / own, abs=1e-9)


@pytest.mark.parametrize("size", [1e-9, 1.0, 1e9])
def test_geometric_weights_scale_a_static_kernel(rng, size):
    paths = reference.brownian(rng, 3, 12, 2, 2.0)
    expected = size * reference.gram(paths, None, lambda a, b: 1.7 * reference.rbf(1.0)(a, b))
    found = rs.SignatureKernel(rs.RBF(1.0), weights=lambda k: size * 1.7**k).gram(paths)
    assert (abs(found - expected) <= 1e-6 * np.sqrt(np.outer(*2 * [expected.diagonal()]))).all()


def test_weights_on_rough_paths(rng):
    x, y = reference.brownian(rng, 2, 13, 2, 0.7)
    terms = reference.level_terms(*(reference.log_blocks(p, 3, 4) for p in (x, y)), 2, 14)
    rough = [rs.RoughPath.from_path(path, 3, 4) for path in (x, y)]
    assert rs.SignatureKernel().levels(*rough, 6) == pytest.approx(terms[:7], abs=1e-12)
    for weights in (lambda k: 1 / (k + 1), [1 / (k + 1) for k in range(15)]):
        found = rs.SignatureKernel(weights=weights, tol=1e-8)(*rough)
        assert found == pytest.approx(terms @ (1 / np.arange(1, 16)), abs=1e-8)


def test_sums_that_cannot_be_trusted_are_refused():
    kernel, area = rs.SignatureKernel(weights=math.factorial), [[0, 0, 1]]
    assert kernel([0, 2], [0, -2]) == pytest.approx(math.exp(-4), abs=1e-6)
    with pytest.raises(rs.AccuracyError, match="small difference of large terms"):
        kernel([0, 40**0.5], [0, -(40**0.5)])
    with pytest.raises(rs.AccuracyError, match="not settled"):
        kernel(*2 * [rs.RoughPath(area, channels=2, basis="lyndon")])
    with pytest.raises(rs.AccuracyError, match="not settled"):
        rs.SignatureKernel(weights=lambda k: math.factorial(k) ** 2)([0, 1.1], [0, 1.1])
    with pytest.raises(ValueError, match="level 1 has -1"):
        rs.SignatureKernel(weights=[1, -1])


def test_a_truncated_kernel_takes_raw_units(rng):
    paths = reference.brownian(rng, 3, 30, 2, 1e6)
    steps = np.diff(paths, axis=1)
    truth = np.array([[sum(reference.level_terms(x, y, 2, 3)) for x in steps] for y in steps])
    found = rs.SignatureKernel(weights=[1, 1, 1, 1]).gram(paths)
    assert (abs(found - truth) <= 1e-6 * np.sqrt(np.outer(*[truth.diagonal()] * 2))).all()
