import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import expm

import roughsig as rs
from roughsig.dynamics import BlowUpError, RandomizedSignature

P = np.array([[0.0, 0], [1, 0], [1, 1]])
KERNEL = 3.5591706  # of P and its mirror image
PINNED = [0.2315758238061265, 2.8626060271624656, 0.6955247280353741]  # must never change
PHI = {
    "tanh": np.tanh,
    "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
    "relu": lambda z: np.maximum(z, 0),
    "identity": lambda z: z,
}
SETTINGS = [
    {"width": 21},
    {"width": 3, "matrices": "sparse", "leak": 0.2},
    {"width": 16, "form": "outside", "matrices": "dense", "method": "euler", "gain": 0.7},
    {"width": 10, "form": "outside", "leak": 0.1},
    {"width": 13, "activation": "identity", "matrices": "dense", "bias": 0.5, "leak": 0.3},
    {"width": 9, "activation": "relu"},
    {"width": 9, "activation": "sigmoid"},
]


def reference(reservoir, path):
    (a, b, start), phi = reservoir.weights(), PHI[reservoir.activation]

    def field(z, dx):
        return dx @ (a @ phi(z) + b if reservoir.form == "inside" else phi(a @ z + b))

    states = [start]
    for dx in np.diff(path, axis=0):
        z = states[-1] + reservoir.leak * (start - states[-1])
        if reservoir.method == "exponential":
            affine = np.block([[np.tensordot(dx, a, 1), (dx @ b)[:, None]], [np.zeros(len(z) + 1)]])
            states.append((expm(affine) @ [*z, 1])[:-1])
        elif reservoir.method == "heun":
            states.append(z + (field(z, dx) + field(z + field(z, dx), dx)) / 2)
        else:
            states.append(z + field(z, dx))
    return np.array(states)


@pytest.mark.parametrize("settings", SETTINGS)
def test_states_equal_plain_code(settings, rng):
    reservoir = RandomizedSignature(3, seed=1, **settings)
    paths = [0.4 * rng.normal(size=(length, 3)) for length in (7, 1, 4)]
    for path, rows, end in zip(paths, reservoir.trajectory(paths), reservoir(paths), strict=True):
        assert_allclose(rows, reference(reservoir, path), atol=1e-12)
        assert_array_equal(rows[-1], end)


@pytest.mark.parametrize("settings", SETTINGS[:6])
def test_gradients_equal_finite_differences(settings, rng):
    torch = pytest.importorskip("torch")
    reservoir = RandomizedSignature(2, seed=1, **settings)
    paths = 0.4 * rng.normal(size=(2, 4, 2))
    paths[1, -1] = paths[1, -2]
    inputs = [torch.tensor(x, requires_grad=True) for x in (paths, reservoir(paths))]
    for function in reservoir, reservoir.trajectory:
        assert torch.autograd.gradcheck(function, inputs, atol=1e-7, rtol=1e-6, fast_mode=True)


def test_jax_jit_agrees_with_compiled_torch(rng):
    jax, torch = pytest.importorskip("jax"), pytest.importorskip("torch")
    reservoir, paths = RandomizedSignature(2, 12, seed=0), rng.normal(size=(3, 5, 2))
    x = torch.tensor(paths, requires_grad=True)
    torch.compile(lambda x: reservoir(x).sum(), fullgraph=True, backend="aot_eager")(x).backward()
    with jax.enable_x64():
        found = jax.jit(jax.vmap(jax.grad(lambda x: reservoir(x).sum())))(paths)
    assert_allclose(found, x.grad, rtol=1e-12)


def inner_product(width, seed, **settings):
    reservoir = RandomizedSignature(2, width, "identity", seed, **settings)
    return reservoir(P) @ reservoir(P[:, ::-1]) / width


@pytest.mark.parametrize("matrices", ["permutation", "sparse"])
def test_inner_products_tend_to_the_kernel(matrices):
    widths = [100, 1000, 10000]
    found = [[inner_product(w, seed, matrices=matrices) for seed in range(30)] for w in widths]
    errors = np.sqrt(np.mean((np.array(found) - KERNEL) ** 2, axis=1))
    assert np.polyfit(np.log(widths), np.log(errors), 1)[0] == pytest.approx(-0.5, abs=0.12)
    assert errors[-1] < 13 / np.sqrt(widths[-1])


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({}, KERNEL),
        ({"method": "euler"}, 3),
        ({"method": "heun"}, 3.5),
        ({"bias": 1}, 2 * KERNEL - 1),
    ],
)
def test_each_step_has_its_own_limit(settings, limit):
    assert inner_product(1_000_000, 0, **settings) == pytest.approx(limit, rel=0.008)


def test_dense_matrices_keep_the_kernel():
    found = np.mean([inner_product(300, seed, matrices="dense") for seed in range(25)])
    assert found == pytest.approx(KERNEL, abs=0.35)


def test_tanh_has_the_limit_of_the_gaussian_recurrence():
    """One Euler step along one channel gives 1 + (E tanh(U)^2 + 1) dx dy."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    limit = 1 + (weights @ np.tanh(nodes) ** 2 / weights.sum() + 1) * 0.5 * 2
    x, y = RandomizedSignature(1, 400_000, seed=0, method="euler")([[[0], [0.5]], [[0], [2]]])
    assert x @ y / len(x) == pytest.approx(limit, rel=0.01)


@pytest.mark.parametrize("width", [1, 5, 8, 27, 64])
def test_the_default_matrices_are_signed_permutations(width):
    for matrix in RandomizedSignature(3, width, seed=2).weights()[0]:
        assert_array_equal(matrix @ matrix.T, np.eye(width))


def test_a_run_continues_from_a_state(rng):
    reservoir, x = RandomizedSignature(2, 20, seed=0, leak=0.1), rng.normal(size=(2, 3, 9, 2))
    rest = reservoir.trajectory(x[..., 4:, :], state=reservoir(x[..., :5, :]))
    assert_array_equal(rest, reservoir.trajectory(x)[..., 4:, :])


def test_a_seed_names_one_reservoir(rng):
    assert_allclose(RandomizedSignature(2, 20, seed=7)(P)[[0, 9, 19]], PINNED, rtol=1e-12)
    reservoir, x = RandomizedSignature(2, 200), rng.normal(size=(64, 200, 2))
    with rs.threads(1):
        alone = reservoir(x)
    with rs.threads(3):
        assert_array_equal(pickle.loads(pickle.dumps(reservoir))(x), alone)


def test_shapes_and_types(rng):
    reservoir, x = RandomizedSignature(2, 8, seed=0), rng.normal(size=(3, 5, 2)).astype("f4")
    assert reservoir(x).dtype == reservoir.trajectory(x).dtype == np.float32
    assert_allclose(reservoir.trajectory(x), reservoir.trajectory(x.astype(float)), rtol=1e-6)
    assert reservoir([]).shape == reservoir(x[:0]).shape == (0, 8)
    assert reservoir.trajectory(x[:0]).shape == (0, 5, 8)


def test_overflow_gives_the_time():
    reservoir, x = RandomizedSignature(1, 16, "identity", 0), np.zeros((2, 6, 1))
    for size in 2e3, 1e12:
        x[1, 3:] = size
        with pytest.raises(BlowUpError, match=r"point 3 of paths\[1\]"):
            reservoir(x)
    with pytest.raises(BlowUpError, match="point 1"):
        reservoir(np.array([0, 200], np.float32))


def test_bad_input_is_named():
    for settings, message in [
        ({"activation": "swish"}, "activation must be"),
        ({"method": "exponential"}, "method must be"),
        ({"leak": 2}, "leak"),
        ({"gain": np.nan}, "gain"),
    ]:
        with pytest.raises(ValueError, match=message):
            RandomizedSignature(2, 8, **settings)
    reservoir = RandomizedSignature(2, 8)
    for arguments, message in [
        ((np.ones((4, 3)),), "3 channels but the reservoir has 2"),
        ((P, np.ones(7)), "state must have shape"),
        ((P, np.full(8, np.nan)), "state has a value"),
        ((P * np.nan,), "point 0, channel 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            reservoir(*arguments)
    with pytest.raises(ValueError, match="of memory"):
        RandomizedSignature(2, 10**6, matrices="dense")(P)
