"""Tests that need NUMBA_ENABLE_CUDASIM=1 from the start. `test_simulator.py` runs them."""

import sys

import numpy as np
import pytest
import torch
from gpu_cases import CASES, kernel, walks

import roughsig as rs
from roughsig._engine import cuda_rows
from roughsig._engine.cuda import Device, DeviceArray
from roughsig._engine.cuda_simulator import Simulator
from roughsig.kernels import schedule as cpu
from roughsig.kernels.cells.scalar import ScalarRule
from roughsig.kernels.cuda import cuts, gram, schedule, sources
from roughsig.kernels.sources import Products
from roughsig.signatures import cuda, cuda_circuits

# A simulated thread is a real one. Small tiles and blocks reach the same code with few of them.
sys.setswitchinterval(1e-5)
schedule.LANES, schedule.BLOCK, schedule.DEPTH, sources.SIDE = 4, 4, 2, 16
cuda.WARP, cuda.LEAVES, cuda.LONG, cuda.SHORTEST_PIECE = 4, (8, 16), 12, 6
cuda_rows.BLOCK = gram.BLOCK = cuts.BLOCK = cuda_circuits.MOST_THREADS = 4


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
    monkeypatch.setattr(Device, "workspace", 1)
    steps, offsets = np.full((37, 1), 1e5), np.array([0, 17, 37])
    i, j, rule = np.array([0, 1]), np.array([1, 0]), ScalarRule(2)
    wanted = cpu.solve(lifted := cpu.Lifted(steps, offsets, Products()), rule, i, j)
    sizes = np.log2(wanted.mantissas[:, 0]) + wanted.exponents
    seeds = np.column_stack([[1.0, 2.0], -sizes])
    with Device(0) as device:
        there = cpu.Lifted(device.upload(steps), offsets, Products())
        found = schedule.solve(there, rule, i, j)
        gradient = np.asarray(schedule.solve_pullback(there, rule, i, j, seeds))
    assert sizes.min() > 1024
    assert np.log2(found.mantissas[:, 0]) + found.exponents == pytest.approx(sizes, abs=1e-10)
    assert gradient == pytest.approx(cpu.solve_pullback(lifted, rule, i, j, seeds), rel=1e-10)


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
