"""Gradients through both frameworks, against central differences of the NumPy functions."""

import numpy as np
import pytest
from plain import check_gradient

import roughsig as rs
from roughsig import algebra

SPACE = algebra.SemimartingaleAlgebra(2, 3, False)


def rough(x, partition=4):
    return rs.RoughPath.from_path(x, 2, partition)


def halves(x):
    return rs.signature(x[:, :5], 3), rs.signature(x[0, 4:], 3)


def clock(x):
    return (x[..., 0] ** 2 + 0.1).cumsum(-1)


SHORT = {
    "signature": lambda x: rs.signature(x, 4),
    "ragged": lambda x: rs.logsignature([x[0], x[1, :1], x[2, :5]], 4),
    "words basis": lambda x: rs.logsignature(x, 5, "words"),
    "tensor basis": lambda x: rs.logsignature(x, 3, "tensor"),
    "chosen": lambda x: rs.signature(x, words=[(0, 1, 1), (1,), (0, 1, 1), (1, 0)]),
    "expected": lambda x: rs.expected_signature(x, 2),
    "prefixes": lambda x: rs.prefix_signatures(x, 3, log=True),
    "windows": lambda x: rs.window_signatures(x, 3, 4, log="words"),
    "apart": lambda x: rs.window_signatures(x, 3, 3, 4),
    "intervals": lambda x: rs.interval_signatures(x, 3, [(0, 11), (3, 3), (1, 9), (0, 11)]),
    "lifted": lambda x: rs.signature(rough(x, [0.5, 4, 7.25]), 4),
    "lifted ragged": lambda x: rough([x[0], x[1, :3]], [0.5, 4]).tensors,
    "rough prefixes": lambda x: rs.prefix_signatures(rough(x, 2), 3),
    "coefficients": lambda x: rs.signature(
        rs.RoughPath(x.reshape(3, 3, 8), channels=2, basis="words"), 5
    ),
    "brackets": lambda x: (
        rs.RoughPath([x.reshape(9, 8), x[0].reshape(3, 8)], channels=2, basis="lyndon").tensors
    ),
    "jumps": lambda x: rs.semimartingale_signature(x, 3, clock(x)),
    "process": lambda x: rs.semimartingale_signature(
        x, 3, np.arange(12), "continuous", process=True
    ),
    "conversion": lambda x: SPACE.to_stratonovich(
        SPACE.product(*rs.semimartingale_signature(x[:2], 3))
    ),
    "time": lambda x: rs.add_time(rs.add_lags(x, [1, 2]), lengths=[12, 1, 5]),
    "real time": lambda x: rs.add_time(rs.add_basepoint(x)[:, 1:], clock(x), [12, 1, 5]),
    "lead-lag": lambda x: rs.lead_lag(rs.add_time(x)),
    "product": lambda x: algebra.inverse(algebra.product(*halves(x), 2), 2),
    "adjoints": lambda x: (
        algebra.left_adjoint(*halves(x), 2) * algebra.right_adjoint(*halves(x), 2)
    ),
    "series": lambda x: algebra.exp(algebra.bracket(*halves(x), 2), 2, 4),
    "dilation": lambda x: algebra.dilate(algebra.log(halves(x)[0], 2), 2, x[:, 0, 0]),
    "functional": lambda x: algebra.shuffle((0,), (1, 0))(halves(x)[0], 2),
}
LONG = {
    "pieces": lambda x: rs.logsignature(x, 4),
    "prefixes": lambda x: rs.prefix_signatures(x, 4),
    "windows": lambda x: rs.window_signatures(x, 3, 500),
    "stepped windows": lambda x: rs.window_signatures(x, 3, 700, 10),
    "semimartingale": lambda x: rs.semimartingale_signature(x, 3),
    "chosen": lambda x: rs.signature(x, words=[(0, 1) * 5]),
    "chosen, in pieces": lambda x: rs.signature(x, words=[(0, 1, 1, 0, 1, 0), (1, 1), (1, 0, 1)]),
}


def walk(rng, *shape):
    return np.cumsum(rng.normal(size=shape), axis=-2) / np.sqrt(shape[-2])


@pytest.mark.parametrize(
    ("table", "name"),
    [pytest.param(t, n, id=n + " long" * (t is LONG)) for t in (SHORT, LONG) for n in t],
)
def test_torch(rng, table, name):
    torch, function = pytest.importorskip("torch"), table[name]
    x = walk(rng, 3, 12, 2) if table is SHORT else walk(rng, 2, 9000, 2)
    leaf = torch.tensor(x, requires_grad=True)
    found = function(leaf)
    np.testing.assert_allclose(found.detach(), function(x), atol=1e-12)
    bar = rng.normal(size=found.shape)
    found.backward(torch.tensor(bar))
    check_gradient(function, x, leaf.grad.numpy(), bar, rng, 1e-5)


@pytest.mark.parametrize("name", SHORT)
def test_jax_under_jit(rng, name):
    jax, function, x = pytest.importorskip("jax"), SHORT[name], walk(rng, 3, 12, 2)
    bar = rng.normal(size=function(x).shape)
    with jax.enable_x64():
        gradient = jax.jit(jax.grad(lambda x: (function(x) * bar).sum()))(x)
        check_gradient(function, x, np.asarray(gradient), bar, rng, 1e-5)


def test_float32_and_lengths_as_tensors(rng):
    torch, x = pytest.importorskip("torch"), walk(rng, 40, 12, 3)
    lengths, gradients = torch.tensor(rng.integers(1, 13, 40)), []
    for dtype in torch.float32, torch.float64:
        leaf = torch.tensor(x, dtype=dtype, requires_grad=True)
        found = rs.logsignature(rs.add_time(leaf, lengths=lengths), 3)
        assert found.dtype == dtype
        gradients += torch.autograd.grad(found.square().sum(), leaf)
    np.testing.assert_allclose(*gradients, rtol=1e-3, atol=1e-3)


def test_jax_in_float32_refuses_times_that_it_would_flatten():
    jax = pytest.importorskip("jax")
    with jax.enable_x64(False):
        x = jax.numpy.ones((2, 3, 1))
        padded = jax.jit(lambda x, n: rs.add_time(x, np.array([0, 0.1, 0.7]), n))(
            x, np.array([3, 2])
        )
        np.testing.assert_allclose(padded[1, :, 0], [0, 0.1, 0.1])
        with pytest.raises(ValueError, match="subtract the first time"):
            rs.add_time(x, 1.7e9 + np.arange(3))


def everything(x):
    names = "ragged", "windows", "lifted", "coefficients", "jumps", "time", "product"
    return sum((SHORT[name](x) ** 2).sum() for name in names)


def test_vmap_and_compile_give_the_same_gradients(rng):
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    x = torch.tensor(walk(rng, 2, 3, 12, 2), requires_grad=True)
    wanted = torch.autograd.grad(everything(x[0]) + everything(x[1]), x)[0]
    torch.testing.assert_close(torch.vmap(torch.func.grad(everything))(x), wanted)
    compiled = torch.compile(everything, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(torch.autograd.grad(compiled(x[0]), x)[0][0], wanted[0])
    with jax.enable_x64():
        found = jax.jit(jax.vmap(jax.grad(everything)))(x.detach().numpy())
    np.testing.assert_allclose(found, wanted, rtol=1e-9)


def test_padding_gets_no_gradient_of_its_own(rng):
    torch, x = pytest.importorskip("torch"), walk(rng, 9, 2)
    alone = torch.tensor(x[:5], requires_grad=True)
    padded = torch.tensor(x[None], requires_grad=True)
    rs.logsignature(rs.add_time(alone), 3).sum().backward()
    rs.logsignature(rs.add_time(padded, lengths=[5]), 3).sum().backward()
    torch.testing.assert_close(padded.grad[0, :5], alone.grad)
    assert not padded.grad[0, 5:].any()


def test_a_second_derivative_raises(rng):
    torch = pytest.importorskip("torch")
    x = torch.tensor(walk(rng, 5, 2), requires_grad=True)
    (gradient,) = torch.autograd.grad(rs.signature(x, 3).sum(), x, create_graph=True)
    with pytest.raises((RuntimeError, NotImplementedError), match="second"):
        gradient.sum().backward()


def test_the_pullback_of_a_scan_recomputes_its_states_in_spans(rng, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr("roughsig.signatures.scan._HISTORY", 64)
    x = torch.tensor(walk(rng, 12, 90, 2), requires_grad=True)
    paths = [path[: 90 - 8 * k] for k, path in enumerate(x)]
    chosen = rs.signature(paths, words=rs.signature_words(2, 4))
    gradients = (
        torch.autograd.grad(s.square().sum(), x, retain_graph=True)
        for s in (chosen, rs.signature(paths, 4))
    )
    torch.testing.assert_close(*gradients)
