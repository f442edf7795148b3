"""Gradients against finite differences of a far more accurate solve."""

from dataclasses import replace

import jax
import numpy as np
import pytest
import reference
import torch

import roughsig as rs
from roughsig import SignatureKernel as Kernel

jax.config.update("jax_enable_x64", True)


def torch_gradients(function, *arguments):
    tensors = [torch.tensor(a, requires_grad=True) for a in arguments]
    return [g.numpy() for g in torch.autograd.grad(function(*tensors), tensors)]


def jax_gradients(function, *arguments):
    return jax.jit(jax.grad(function, range(len(arguments))))(*arguments)


@pytest.fixture(params=[torch_gradients, jax_gradients], ids=["torch", "jax"])
def gradients(request):
    return request.param


def mixed(values):
    """A sum with unequal weights, for an array of any framework."""
    weights = np.cos(np.arange(np.prod(values.shape, dtype=int))).reshape(values.shape)
    return (values * (torch.tensor(weights) if torch.is_tensor(values) else weights)).sum()


def check(gradients, function, *arguments, tol=1e-8, exact=None, h=1e-3):
    """`function(tol, *arguments)`: its slope along a random direction in each argument."""
    arguments, rng = [np.asarray(a, float) for a in arguments], np.random.default_rng(5)
    found = gradients(lambda *values: mixed(function(tol, *values)), *arguments)
    for k, gradient in enumerate(map(np.asarray, found)):
        direction = rng.normal(size=gradient.shape)
        direction /= np.linalg.norm(direction)

        def moved(step, k=k, direction=direction):
            values = [*arguments[:k], arguments[k] + step * direction, *arguments[k + 1 :]]
            return mixed((exact or function)(1e-12, *values))

        slope = (8 * (moved(h) - moved(-h)) - moved(2 * h) + moved(-2 * h)) / (12 * h)
        scale = max(1.0, abs(gradient).max())
        assert (gradient * direction).sum() == pytest.approx(slope, abs=max(20 * tol, 1e-7) * scale)


KERNELS = {
    "linear": Kernel(),
    "normalised": Kernel(normalize=True),
    "rbf": Kernel(rs.RBF(0.6), normalize=True),
    "matern": Kernel(rs.Matern([0.6, 2.0], 2.5)),
    "polynomial": Kernel(rs.Polynomial(2, amplitude=0.1)),
    "function": Kernel(lambda a, b: 1 / (3 - 0.1 * a @ b.T)),
    "blocks": Kernel(solver=rs.LogPDE(3, 3), normalize=True),
    "uneven blocks": Kernel(solver=rs.LogPDE((1, 2), (2, 4))),
    "listed weights": Kernel(rs.RBF(1.0), weights=[0.5, 1, 3, 2]),
    "endless weights": Kernel(weights=lambda k: 1 + k, normalize=True),
    "weights on blocks": Kernel(weights=[1, 2, 3, 4, 5], solver=rs.LogPDE(2, 2)),
    "jumps": rs.semimartingale_kernel(),
}


@pytest.mark.parametrize("name", KERNELS)
def test_paths(rng, gradients, name):
    X, Y = reference.brownian(rng, 3, 8, 2, 1.5), reference.brownian(rng, 2, 6, 2, 1.5)
    check(gradients, lambda tol, X, Y: replace(KERNELS[name], tol=tol).gram(X, Y), X, Y)


@pytest.mark.parametrize("static", [None, rs.RBF(0.5), rs.Matern(1.0, 0.5)])
def test_a_path_with_itself_in_a_ragged_batch(rng, gradients, static):
    paths = [reference.brownian(rng, 1, n, 2, 2.0)[0] for n in (2, 5, 70)]
    check(gradients, lambda tol, *X: Kernel(static, tol).gram(list(X)), *paths, h=1e-4)
    check(gradients, lambda tol, x: Kernel(static, tol)(x, x), paths[1], h=1e-4)


@pytest.mark.parametrize("static", [None, rs.RBF(1.0)])
@pytest.mark.parametrize("length", [0.0, 1.5])
def test_inner_points_of_straight_and_constant_paths(rng, gradients, static, length):
    x, y = np.outer(np.linspace(0, length, 40), [0.6, 0.8]), reference.brownian(rng, 1, 9, 2, 2)[0]
    check(gradients, lambda tol, x: Kernel(static, tol)(x, y), x, tol=1e-6)


def test_time_and_jumps(rng, gradients):
    X = rs.add_time(reference.brownian(rng, 3, 4, 2), [0, 0.2, 3.0, 3.1])
    check(gradients, lambda tol, X: rs.semimartingale_kernel(True, tol, True).gram(X), X)


@pytest.mark.parametrize("bandwidth", [0.7, [0.7, 1.6]])
def test_bandwidths_and_amplitudes(rng, gradients, bandwidth):
    X = reference.brownian(rng, 3, 7, 2, 2.0)

    def gram(tol, bandwidth, amplitude):
        return Kernel(rs.RBF(bandwidth, amplitude=amplitude), tol).gram(X)

    check(gradients, gram, bandwidth, 1.3)


@pytest.mark.parametrize("solver", [None, rs.LogPDE(2, 3)])
def test_weights_and_the_linear_amplitude(rng, gradients, solver):
    X = reference.brownian(rng, 3, 7, 2, 2.0)

    def gram(tol, weights, amplitude):
        return Kernel(rs.Linear(amplitude=amplitude), tol, True, weights, solver).gram(X)

    check(gradients, gram, [1.0, 0.5, 2.0, 3.0], 0.8)


def test_levels(rng, gradients):
    x, y = reference.brownian(rng, 2, 6, 2, 2.0)
    check(gradients, lambda tol, x, y: Kernel(tol=tol).levels(x, y, 4), x, y)


def test_rough_path_coefficients(rng, gradients):
    def gram(tol, coefficients):
        return Kernel(tol=tol).gram(rs.RoughPath(coefficients, channels=2, basis="lyndon"))

    check(gradients, gram, 0.4 * rng.normal(size=(2, 3, 5)))


def test_a_long_pair_and_one_past_the_range_of_a_float(rng):
    x, y = reference.brownian(rng, 2, 2500, 6)
    check(torch_gradients, lambda tol, x, y: Kernel(rs.RBF(1.0), tol)(x, y), x, y, tol=1e-6)
    x, y = np.array([[[0, 0], [400, 0]], [[0, 0], [402, 9]]])
    check(torch_gradients, lambda tol, x: Kernel(None, max(tol, 1e-10), True)(x, y), x, h=0.03)


@pytest.mark.parametrize(
    ("shape", "route"), [((12, 2000, 4), "blocks"), ((150, 100, 2), "explicit")]
)
def test_the_faster_routes(rng, gradients, shape, route):
    X, kernel = reference.brownian(rng, *shape, 1.5), Kernel(tol=1e-3)
    X[0] = np.linspace(0, X[0, -1], shape[1])
    assert route in kernel.plan(X).route

    def row(tol, x):
        return Kernel(tol=1e-10, solver=rs.LogPDE(1, 1))(x, X[1:3])

    def part(tol, x):
        return Kernel(tol=tol).gram([x, *X[1:]])[0, 1:3]

    check(gradients, part, X[0], tol=1e-3, exact=row)


def test_transforms_of_pytorch(rng):
    X, kernel = torch.tensor(reference.brownian(rng, 3, 5, 2)), Kernel(rs.RBF(1.0), 1e-10)

    def loss(x):
        return kernel(x, X[0])

    each = torch.stack([torch.func.grad(loss)(x) for x in X])
    torch.testing.assert_close(torch.func.vmap(torch.func.grad(loss))(X), each)
    torch.testing.assert_close(torch.func.jacrev(loss)(X).sum(0), each)
    compiled, leaf = torch.compile(loss, fullgraph=True, backend="aot_eager"), X.clone()
    compiled(leaf.requires_grad_()).sum().backward()
    torch.testing.assert_close(leaf.grad, each)
    with pytest.raises(RuntimeError, match="second"):
        torch.func.jacrev(torch.func.grad(loss))(X[1])


def test_transforms_of_jax(rng):
    X, kernel = reference.brownian(rng, 3, 5, 2), Kernel(rs.RBF(1.0), 1e-10)
    gradient = jax.grad(lambda x: kernel(x, X[0]))
    np.testing.assert_allclose(jax.jit(jax.vmap(gradient))(X), [gradient(x) for x in X], atol=1e-9)
    assert jax.jit(kernel.gram)(X.astype(np.float32)).dtype == np.float32


def test_padding_changes_no_gradient(rng):
    x, y = reference.brownian(rng, 2, 6, 2)
    kernel, padded = Kernel(rs.RBF(1.0), 1e-10), np.concatenate([x, x[[-1, -1]]])
    (short,), (long,) = (torch_gradients(lambda x: kernel(x, y), path) for path in (x, padded))
    np.testing.assert_allclose(np.add.reduceat(long, np.arange(6)), short, atol=1e-8)


@pytest.mark.parametrize("static", [None, rs.RBF(0.7)], ids=["linear", "rbf"])
@pytest.mark.parametrize("channels", [64, 65, 150])
def test_many_channels_on_several_tiles(rng, static, channels):
    X = reference.brownian(rng, 2, 70, channels, 1.5)
    check(torch_gradients, lambda tol, X: Kernel(static, tol).gram(X), X)
