from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from toy_operations import BY_W, BY_X, FLAGS, VALUE, Refusal, W, Waves, X, waves

from roughsig._engine import threads
from roughsig._engine.bridge import apply

torch = pytest.importorskip("torch")


def leaf(array, dtype=torch.float64):
    return torch.tensor(array, dtype=dtype, requires_grad=True)


def total(x, w=W):
    return waves(x, w).sum()


def test_autograd_with_mixed_precision():
    x, w = leaf(X, torch.float32), leaf(W)
    result = waves(x, w)
    result.sum().backward()
    assert result.dtype == w.grad.dtype == torch.float64 and x.grad.dtype == torch.float32
    assert_allclose(result.detach(), VALUE, atol=1e-6)
    assert_allclose(x.grad, BY_X, atol=1e-5)
    assert_allclose(w.grad, BY_W, atol=1e-6)


def test_constants_of_any_layout_are_copied():
    w = W[::-1].astype(">f8")[::-1]
    x = leaf(X.T.copy())
    result = total(x.T, w)
    w[:] = 0
    result.backward()
    assert_allclose(x.grad.T, BY_X)


def test_integer_tensors_have_no_gradient():
    x = leaf(X)
    total(x, torch.tensor([1, 2, 3])).backward()
    assert_allclose(x.grad, BY_X / W * [1, 2, 3])


def test_function_transforms():
    x = torch.tensor(X)
    grad, vmap = torch.func.grad, torch.func.vmap
    assert_allclose(vmap(waves, (1, None))(x.T, torch.tensor(W)), VALUE)
    assert_allclose(grad(total)(x), BY_X)
    assert_allclose(vmap(grad(total))(x), BY_X)
    assert_allclose(grad(lambda x: vmap(total)(x).sum())(x), BY_X)
    assert_allclose(torch.func.jacrev(lambda w: waves(x, w))(torch.tensor(W)), np.sin(2 * X))
    x.requires_grad_()
    vmap(vmap(total))(x.reshape(2, 2, 3)).sum().backward()
    assert_allclose(x.grad, BY_X)


def test_differentiated_only_when_a_gradient_can_follow():
    FLAGS.clear()
    total(torch.tensor(X))
    torch.func.vmap(total)(torch.tensor(X[:1]))
    with torch.no_grad():
        total(leaf(X))
    total(leaf(X))
    assert FLAGS == [False, False, False, True]


def test_second_derivatives_and_forward_mode_raise():
    x = leaf(X)
    (first,) = torch.autograd.grad(total(x) + (x**3).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="second"):
        first.sum().backward()
    with pytest.raises(NotImplementedError, match="second"):
        torch.func.jacrev(torch.func.grad(total))(x)
    with pytest.raises(NotImplementedError):
        torch.func.hessian(total)(x)
    x = x.detach()
    with pytest.raises(NotImplementedError):
        torch.func.jvp(total, (x,), (x,))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError):
        total(torch.autograd.forward_ad.make_dual(x, x))


def test_errors_keep_their_type():
    for function in total, torch.func.grad(total), torch.func.vmap(total):
        with pytest.raises(Refusal, match="NaN"):
            function(torch.tensor(X * np.nan))


def test_mixed_devices_are_refused():
    with pytest.raises(ValueError, match="different devices, cpu and meta"):
        waves(torch.tensor(X), torch.ones(3, device="meta"))


def test_a_result_never_shares_memory_with_an_input():
    class Same:
        def forward(self, x, differentiated):
            return (x,)

    x = torch.ones(3)
    apply(Same(), x).zero_()
    assert x.tolist() == [1, 1, 1]


def test_compile_follows_settings_and_shapes():
    compiled = torch.compile(waves, fullgraph=True, backend="aot_eager")
    for rate, rows in (2.0, 4), (3.0, 4), (5.0, 3), (7, 2), (9, 2):
        x, w = leaf(X[:rows]), leaf(W)
        compiled(x, w, rate).sum().backward()
        assert_allclose(x.grad, rate * W * np.cos(rate * X[:rows]))
        assert_allclose(w.grad, np.sin(rate * X[:rows]).sum(0))


def test_compile_of_function_transforms():
    function = torch.func.vmap(torch.func.grad(total), (0, None))
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_allclose(compiled(torch.tensor(X), torch.tensor(W)), BY_X)


def test_compile_never_freezes_an_array_held_by_an_operation():
    @dataclass(frozen=True)
    class Held(Waves):
        rate: np.ndarray

    compiled = torch.compile(lambda x, rate: apply(Held(rate), x, W), backend="aot_eager")
    for rate in np.full(3, 2.0), np.full(3, 3.0):
        x = leaf(X)
        compiled(x, rate).sum().backward()
        assert_allclose(x.grad, rate * W * np.cos(rate * X))


def test_compile_keeps_two_operations_apart():
    def both(x, w):
        return waves(x, w, 2.0).sum() + waves(x, w, 3.0).sum()

    x = leaf(X)
    torch.compile(both, fullgraph=True, backend="aot_eager")(x, torch.tensor(W)).backward()
    assert_allclose(x.grad, BY_X + 3 * W * np.cos(3 * X))


class Counted(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, _):
        return threads.count(), waves(torch.tensor(X), W)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_data_loader_worker_uses_one_thread():
    loader = torch.utils.data.DataLoader(Counted(), batch_size=None, num_workers=1, timeout=120)
    [(count, value)] = loader
    assert count == 1
    assert_allclose(value, VALUE)
