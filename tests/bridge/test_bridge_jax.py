import numpy as np
import pytest
from numpy.testing import assert_allclose
from toy_operations import BY_W, BY_X, FLAGS, VALUE, Refusal, W, X, waves

jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.fixture(params=[False, True], ids=["32-bit", "64-bit"])
def atol(request):
    with jax.enable_x64(request.param):
        yield 1e-13 if request.param else 1e-5


def total(x, w=W):
    return waves(x, w).sum()


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_transforms(wrap, atol):
    x, w = jnp.asarray(X), jnp.asarray(W)
    result = wrap(waves)(x, w)
    assert isinstance(result, jax.Array) and result.dtype == x.dtype
    for found, expected in [
        (result, VALUE),
        (wrap(jax.vmap(total, 1))(x.T), VALUE),
        (wrap(jax.grad(total))(x), BY_X),
        (wrap(jax.grad(total, 1))(x, w), BY_W),
        (wrap(jax.vmap(jax.grad(total)))(x), BY_X),
        (wrap(jax.grad(lambda x: jax.vmap(total)(x).sum()))(x), BY_X),
        (wrap(jax.jacrev(lambda w: waves(X, w)))(w), np.sin(2 * X)),
        (jax.grad(wrap(total))(x), BY_X),
        (wrap(jax.grad(total))(x, jnp.array([1, 2, 3])), BY_X / W * [1, 2, 3]),
    ]:
        assert_allclose(found, expected, atol=atol, rtol=0)


def test_large_arrays_pass_through_callbacks(atol):
    x = jnp.tile(jnp.asarray(X), (100_000, 1))
    gradient = jax.jit(jax.grad(lambda x: total(x + 0 * x**2)))
    for _ in range(3):
        assert_allclose(gradient(x)[-4:], BY_X, atol=atol, rtol=0)


def test_differentiated_only_when_a_gradient_can_follow():
    x = jnp.asarray(X)
    FLAGS.clear()
    total(x)
    jax.jit(total)(x).block_until_ready()
    jax.grad(total)(x)
    jax.jit(jax.grad(total))(x).block_until_ready()
    assert FLAGS == [False, False, True, True]


def test_second_derivatives_and_forward_mode_raise():
    x = jnp.asarray(X)
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(total, (x,), (x,))
    for second in jax.hessian(total), jax.jacrev(jax.grad(total)):
        with pytest.raises(NotImplementedError, match="second"):
            second(x)


def test_errors_keep_their_type():
    x = jnp.asarray(X * np.nan)
    for function in total, jax.grad(total), jax.vmap(total), jax.vmap(jax.grad(total)):
        with pytest.raises(Refusal, match="NaN"):
            function(x)
    with pytest.raises(Exception, match="x holds NaN"):
        jax.jit(total)(x).block_until_ready()


def test_a_result_too_large_for_32_bits_is_an_error():
    with jax.enable_x64(False), pytest.raises(OverflowError, match="float32"):
        waves(jnp.asarray(X), W * 1e100)


def test_mixed_frameworks_are_refused():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="mix PyTorch tensors with JAX arrays"):
        waves(jnp.asarray(X), torch.tensor(W))
