"""The lazy matrix, on the synchronous scheduler."""

import functools
import os
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
import reference
from scipy.special import i0

import roughsig as rs
from roughsig.dask import gram
from roughsig.dask.sides import Side
from roughsig.kernels import staged
from roughsig.kernels.routes.blocks import Blocks


@pytest.fixture(autouse=True)
def synchronous():
    with dask.config.set(scheduler="synchronous"):
        yield


def walks(n, length=12, channels=2, seed=0):
    steps = np.random.default_rng(seed).normal(size=(n, length, channels))
    return np.cumsum(steps / np.sqrt(length * channels), axis=1)


def assert_within_tol(kernel, X, Y=None, **options):
    found, exact = gram(kernel, X, Y, **options).compute(), kernel.gram(X, Y)
    norms = np.outer(kernel(X, X), kernel(*[X if Y is None else Y] * 2)) ** 0.5
    assert found.dtype == exact.dtype
    assert (abs(found - exact) <= kernel.tol * norms).all()
    return found


def spy(monkeypatch, name):
    calls, function = [], getattr(staged, name)

    def spied(*arguments):
        calls.append((arguments, result := function(*arguments)))
        return result

    monkeypatch.setattr(staged, name, spied)
    return calls


@pytest.mark.parametrize(
    "kernel",
    [
        rs.SignatureKernel(),
        rs.SignatureKernel(rs.RBF(0.7), normalize=True),
        rs.SignatureKernel(lambda a, b: np.exp(a @ b.T / 4), tol=1e-4),
        rs.SignatureKernel(weights=[1, 2, 0, 3]),
    ],
    ids=["linear", "normalised RBF", "function", "weights"],
)
def test_tiles_make_the_local_matrix(kernel):
    X = [path[: 3 + i % 9] for i, path in enumerate(walks(21))]
    K = assert_within_tol(kernel, X, tile=8)
    assert (K == K.T).all()
    assert np.linalg.eigvalsh(K).min() > -1e-12 * K.trace()
    assert_within_tol(kernel, X, walks(5, seed=1), tile=4)


def test_straight_lines_give_bessel_functions():
    ends = np.linspace(0.1, 3, 10)
    lines = ends[:, None, None] * np.array([[0, 0], [0.6, 0.8]])
    K = gram(rs.SignatureKernel(), lines, tile=3).compute()
    np.testing.assert_allclose(K, i0(2 * np.sqrt(np.outer(ends, ends))), rtol=1e-6)


def test_rough_paths_against_points_and_unequal_blocks():
    X, Y = walks(7), walks(5, seed=1)
    assert_within_tol(rs.SignatureKernel(), rs.RoughPath.from_path(X, 2, 4), Y, tile=3)
    assert_within_tol(rs.SignatureKernel(solver=rs.LogPDE((1, 2), (2, 3))), X, Y, tile=3)


@pytest.mark.parametrize(
    ("X", "route"), [(walks(600), "explicit"), (walks(12, 3000, 5) / 2, "blocks")]
)
def test_the_fast_routes_run_in_tiles(monkeypatch, X, route):
    plans = spy(monkeypatch, "plan")
    assert_within_tol(rs.SignatureKernel(tol=1e-3), X, tile=len(X) // 3)
    assert route in plans[-1][1].description


def test_the_distance_that_vouches_for_blocks_is_that_of_explicit_tensors():
    side = Side(walks(1, 400), 0).whole
    problem, route = staged._problem(rs.SignatureKernel(), [side])[0], Blocks(2, 0.25, True)
    lifted = route.lift(problem)
    rest = [np.zeros(2**k) for k in range(3, 11)]
    factors = ([np.ones(1), row[:2], row[2:], *rest] for row in lifted.lifted.steps)
    P = np.concatenate(functools.reduce(reference.product, factors))
    S = np.r_[1, rs.signature(side.batch.values, 10)]
    distance = np.linalg.norm(P - S) / np.linalg.norm(S)
    assert 0.9 * distance < staged._distance(problem, route, lifted) < 1.8 * distance


def test_each_path_is_lifted_once_and_one_triangle_is_solved_lazily(monkeypatch):
    lifts, solves = spy(monkeypatch, "lift"), spy(monkeypatch, "solve")
    K = gram(rs.SignatureKernel(), walks(20), tile=5)
    assert not solves
    K[5:10, :5].compute()
    assert len(solves) == 1
    K.compute()
    assert len(solves) == 1 + 10
    lifted = np.concatenate([arguments[1].positions for arguments, _ in lifts])
    assert sorted(lifted) == list(range(20))


def test_a_hard_path_that_no_measure_reveals_tightens_the_plan(monkeypatch):
    """Out and back, its kernel with anything is 1, by cancellation. Larger paths hide it."""
    X = np.zeros((200, 4, 2))
    X[:, 1, 0], X[:, 2, 0], X[:, 3, 0] = 3.2, 6.4, 6.5
    X[101, :, 0] = 0, 3.1, 0, 0
    plans = spy(monkeypatch, "plan")
    K = gram(rs.SignatureKernel(rs.Linear(), tol=1e-4, normalize=True), X, tile=50).compute()
    assert 101 not in plans[0][0][1][0].positions
    assert 101 in plans[-1][0][1][0].positions
    np.testing.assert_allclose(K[101, :100], i0(13.0) ** -0.5, rtol=0, atol=1e-4)


def test_dask_inputs_of_any_chunks_shapes_and_precision():
    kernel, X = rs.SignatureKernel(), walks(12).astype(np.float32).reshape(3, 4, 12, 2)
    K = gram(kernel, da.from_array(X, chunks=(2, 3, 5, 1)), da.from_array(X[0, 0]), tile=5)
    assert (K.shape, K.dtype) == ((3, 4), np.float32)
    np.testing.assert_allclose(K.compute(), kernel.gram(X, X[0, 0]), rtol=1e-5)
    assert gram(kernel, np.empty((0, 3, 2)), X[0]).shape == (0, 4)


def test_bad_input_is_refused_at_the_call():
    X, kernel = walks(9), rs.SignatureKernel()
    with pytest.raises(ValueError, match="Y has 3 channels but X has 2"):
        gram(kernel, X, da.ones((2, 4, 3)))
    with pytest.raises(ValueError, match="PredictorCorrector"):
        gram(rs.SignatureKernel(solver=rs.PredictorCorrector(1, 1)), X)
    with pytest.raises(ValueError, match="same degree and block"):
        gram(rs.SignatureKernel(solver=rs.LogPDE((1, 2), 2)), X)
    X[7] = np.linspace(0, 400, 12)[:, None]
    with pytest.raises(rs.AccuracyError, match=r"X\[7\] and X\[7\] overflows"):
        gram(kernel, X, tile=4)
    X[7, 3, 1] = np.nan
    with pytest.raises(ValueError, match="path 7, point 3, channel 1"):
        gram(kernel, da.from_array(X, chunks=2))


def test_tiles_go_to_the_kernels_device():
    pytest.importorskip("numba_cuda")
    script = """
import dask, numpy as np, roughsig as rs, roughsig.dask
from roughsig._engine.cuda import Device
launch, launches = Device.launch, []
Device.launch = lambda *arguments: launches.append(launch(*arguments))
X = np.random.default_rng(0).normal(size=(3, 3, 2)) / 9
with dask.config.set(scheduler="synchronous"):
    K = roughsig.dask.gram(rs.SignatureKernel(normalize=True, device="cuda"), X, tile=2).compute()
assert launches and abs(K - rs.SignatureKernel(normalize=True).gram(X)).max() < 1e-6
"""
    settings = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    subprocess.run([sys.executable, "-c", script], env=settings, check=True, timeout=300)
