import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import iv

import roughsig as rs

KERNEL = rs.SignatureKernel(tol=1e-10)


def exact(x, y):
    """One channel sees only its total increment: I0(2 sqrt g)."""
    return iv(0, 2 * np.sqrt(complex((x[-1, 0] - x[0, 0]) * (y[-1, 0] - y[0, 0])))).real


def within(X):
    return np.mean([exact(a, b) for i, a in enumerate(X) for b in X[:i]])


def across(X, Y):
    return np.mean([exact(a, b) for a in X for b in Y])


def test_ragged_samples_equal_the_closed_form(rng):
    X, Y = ([0.5 * rng.normal(size=(n, 1)) for n in lengths] for lengths in [(3, 1, 6), (2, 5)])
    assert rs.mmd_squared(X, Y, KERNEL) == pytest.approx(within(X) + within(Y) - 2 * across(X, Y))
    assert_allclose(rs.kernel_score(X, Y, KERNEL), [within(X) - 2 * across(X, [y]) for y in Y])
    assert rs.kernel_score(X, Y[1], KERNEL) == pytest.approx(within(X) - 2 * across(X, Y[1:]))


@pytest.mark.parametrize("size", [3, 14])
def test_leading_axes_broadcast(size, rng):
    X, Y = 0.5 * rng.normal(size=(2, 1, size, 4, 1)), 0.5 * rng.normal(size=(3, 2, 5, 1))
    wanted = np.array([[within(x) + within(y) - 2 * across(x, y) for y in Y] for x in X[:, 0]])
    assert_allclose(rs.mmd_squared(X, Y, KERNEL), wanted, atol=1e-9)
    assert_allclose(rs.mmd_squared(X[0, 0], Y, KERNEL), wanted[0], atol=1e-9)
    assert_allclose(rs.mmd_squared(X, Y[0], KERNEL), wanted[:, :1], atol=1e-9)
    scores = [[within(x) - 2 * across(x, [y]) for y in Y[:, 0]] for x in X[:, 0]]
    assert_allclose(rs.kernel_score(X, Y[:, 0], KERNEL), scores, atol=1e-9)


def test_mmd_is_unbiased():
    """Over all ways to split a pooled sample, the estimate averages to zero."""
    paths = np.random.default_rng(1).normal(size=(4, 3, 1))
    splits = np.array([[0, 1, 2, 3], [0, 2, 1, 3], [0, 3, 1, 2]])
    found = rs.mmd_squared(paths[splits[:, :2]], paths[splits[:, 2:]], KERNEL)
    assert abs(found.mean()) < 1e-8 < abs(found).min()


@pytest.mark.parametrize("loss", [rs.mmd_squared, lambda *a: rs.kernel_score(*a).sum()])
def test_gradients_equal_finite_differences(loss, rng):
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    X, Y, direction = 0.3 * rng.normal(size=(3, 3, 4, 2))
    ends = [loss(X + h * direction, Y, KERNEL) for h in (1e-4, -1e-4)]
    x = torch.tensor(X, requires_grad=True)
    loss(x, Y, KERNEL).backward()
    assert (x.grad.numpy() * direction).sum() == pytest.approx((ends[0] - ends[1]) / 2e-4, abs=1e-6)
    with jax.enable_x64():
        assert_allclose(jax.jit(jax.grad(lambda x: loss(x, Y, KERNEL)))(X), x.grad, atol=1e-10)


def test_float32_stays_float32(rng):
    X = rng.normal(size=(3, 4, 1)).astype("f4")
    assert rs.mmd_squared(X, X, KERNEL).dtype == rs.kernel_score(X, X, KERNEL).dtype == np.float32


def test_bad_input_is_named(rng):
    X = rng.normal(size=(3, 4, 2))
    for arguments, message in [
        ((X[:1], X), "X must be at least 2 paths"),
        ((X, X[0]), "Y must be at least 2 paths"),
        ((X, X[..., :1]), "Y has 1 channels but X has 2"),
        ((np.stack([X] * 2), np.stack([X] * 3)), "do not broadcast"),
        ((X, X * np.nan), "Y has a value that is missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            rs.mmd_squared(*arguments, KERNEL)
    with pytest.raises(TypeError, match="must be a SignatureKernel"):
        rs.kernel_score(X, X, rs.RBF(1.0))
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    for function in rs.mmd_squared, rs.kernel_score, rs.two_sample_test:
        with pytest.raises(TypeError, match="mix PyTorch tensors with JAX"):
            function(torch.tensor(X), jax.numpy.asarray(X), KERNEL)
