"""Tests that need NUMBA_ENABLE_CUDASIM=1 from the start. `test_simulator.py` runs them."""

import math
import sys
from functools import partial, reduce
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import torch
from gpu_cases import CASES, kernel, walks
from numba.cuda.simulator.kernelapi import FakeCUDAShared

import roughsig as rs
from roughsig._engine import bridge_jax, bridge_torch, cuda_rows
from roughsig._engine.cuda import Device, DeviceArray
from roughsig._engine.cuda_simulator import Simulator
from roughsig.kernels.cells.scalar import ScalarRule
from roughsig.kernels.cuda import cuts, gram, schedule, sources
from roughsig.kernels.schedule import Lifted
from roughsig.kernels.sources import Products
from roughsig.signatures import cuda, cuda_circuits

# A simulated thread is a real one. Small tiles and blocks reach the same code with few of them.
sys.setswitchinterval(1e-5)
schedule.LANES, schedule.BLOCK, schedule.DEPTH, sources.SIDE = 4, 4, 2, 16
cuda.WARP, cuda.LEAVES, cuda.LONG, cuda.SHORTEST_PIECE = 4, (8, 16), 12, 6
cuda_rows.BLOCK = gram.BLOCK = cuts.BLOCK = cuda_circuits.MOST_THREADS = 4


def shared_array(self, shape, dtype):
    """The simulator's own has a race, in which two threads of a block get different arrays."""
    caller = sys._getframe(1)
    place = caller.f_code.co_filename, caller.f_lineno
    return self._allocations.setdefault(place, np.full(shape, np.nan, dtype))


FakeCUDAShared.array = shared_array


@pytest.fixture
def launched(monkeypatch):
    names, launch = [], Simulator.launch

    def spy(self, stream, function, *rest):
        names.append(function.__name__)
        launch(self, stream, function, *rest)

    monkeypatch.setattr(Simulator, "launch", spy)
    return names


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_values_and_gradients_are_the_cpus(case, launched):
    def run(device):
        inputs = [torch.tensor(np.asarray(x), requires_grad=True) for x in CASES[case]]
        result = case(device, *inputs)
        bar = result.new_tensor(np.random.default_rng(0).normal(size=result.shape))
        return result.detach(), *torch.autograd.grad(result, inputs, bar)

    for wanted, found in zip(run(None), run("cuda"), strict=True):
        assert found.dtype == wanted.dtype
        assert abs(found - wanted).max() < 1e-6 * abs(wanted).max()
    assert "pullback" in launched


def test_edges_past_the_range_of_a_float_and_in_little_memory(monkeypatch):
    """In one channel, order 2 pairs the coefficients of (1 + h z + h^2 z^2 / 2)^steps."""
    monkeypatch.setattr(Device, "workspace", 1)
    h, offsets, rule = 10**5, np.array([0, 17, 37]), ScalarRule(2)
    factor = np.array([1, h, h * h // 2], object)
    terms = np.multiply(*(reduce(np.convolve, [factor] * n)[:35] for n in (17, 20)))
    size, mean_level = math.log2(terms.sum()), sum(k * t for k, t in enumerate(terms)) / terms.sum()
    with Device(0) as device:
        lifted = Lifted(device.upload(np.full((37, 1), h, float)), offsets, Products())
        pairs = lifted, rule, np.array([0, 1]), np.array([1, 0])
        found = schedule.solve(*pairs)
        gradient = np.asarray(schedule.solve_pullback(*pairs, [[1.0, -size], [2.0, -size]]))
    assert size > 1024
    assert np.log2(found.mantissas[:, 0]) + found.exponents == pytest.approx([size] * 2, abs=1e-10)
    assert gradient[:, 0] == pytest.approx(3 * mean_level / h / np.repeat([17, 20], [17, 20]))


def test_only_summaries_and_the_result_come_back(monkeypatch):
    shapes, download = [], DeviceArray.__array__

    def spy(self, *args, **kwargs):
        shapes.append(self.shape)
        return download(self, *args, **kwargs)

    monkeypatch.setattr(DeviceArray, "__array__", spy)
    x = walks(2, 4, 9, size=0.1)
    assert kernel("cuda").gram(x) == pytest.approx(kernel(None).gram(x), rel=1e-5)
    assert shapes.pop() == (2, 2) and max(map(np.prod, shapes)) < x.size / 3


@pytest.mark.parametrize(
    "call",
    [
        lambda x, device: rs.signature(x * np.nan, 2, device=device),
        lambda x, device: rs.signature(x[:1] * np.inf, 2, device=device),
        lambda x, device: rs.window_signatures(np.r_[x, x[:1] * np.nan], 2, 2, 2, device=device),
        lambda x, device: rs.logsignature(x * 1e200, 2, "tensor", device=device),
        lambda x, device: kernel(device).gram(x, x * np.nan),
    ],
)
def test_faults_get_the_cpus_message(call):
    messages = []
    for device in (None, "cuda"):
        with pytest.raises(ValueError) as error:
            call(walks(4, 2), device)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


def test_what_has_no_gpu_kernel_goes_through_the_host(launched):
    x, solver = walks(2, 5, 2), rs.PredictorCorrector(1, 1)
    assert (kernel("cuda", solver=solver).gram(x) == kernel(None, solver=solver).gram(x)).all()
    assert kernel("cuda").gram(x[:0]).shape == (0, 0)
    assert not launched


def loss(x):
    """Two operations, a constant on the host, and residuals on both sides."""
    constant = walks(1, 3, 2).astype(np.float32)
    return rs.SignatureKernel().gram(x, constant).sum() + rs.logsignature(x, 2).sum()


def test_pytorch_tensors_taken_for_a_gpus(monkeypatch, launched):
    x = torch.tensor(walks(1, 2, 3), dtype=torch.float32).transpose(1, 2).requires_grad_()
    wanted = loss(x), *torch.autograd.grad(loss(x), x)
    device = Device(0, 0, partial(bridge_torch._allocate, x.device))
    monkeypatch.setattr(bridge_torch, "_gpu", lambda *_: device)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    value = loss(x)
    torch.testing.assert_close((value, *torch.autograd.grad(value, x)), wanted)
    torch.testing.assert_close(torch.func.vmap(torch.func.grad(loss))(x[None])[0], wanted[1])
    assert launched.count("sweep_pullback") == 2


def test_jax_arrays_taken_for_a_gpus(monkeypatch, launched):
    xs = jax.numpy.asarray(walks(2, 1, 3, 2), "float32")
    run = jax.vmap(jax.value_and_grad(loss))
    wanted, wrap = run(xs), bridge_jax.buffer_callback

    def streamed(callback, specs):
        return wrap(lambda _, *buffers: callback(SimpleNamespace(stream=0), *buffers), specs)

    monkeypatch.setattr(bridge_jax, "_address", lambda x: np.asarray(x).ctypes.data)
    monkeypatch.setattr(bridge_jax, "_is_cuda", lambda _: True)
    monkeypatch.setattr(bridge_jax, "buffer_callback", streamed)
    lowering = bridge_jax.mlir.lower_fun(bridge_jax._jitted_on_cuda)
    bridge_jax.mlir.register_lowering(bridge_jax._CALL, lowering, platform="cpu")
    for found in (run(xs), jax.jit(run)(xs)):
        for part, truth in zip(found, wanted):
            assert np.allclose(part, truth, atol=1e-5)
    assert launched.count("sweep_pullback") == 4
