"""Kernels on other inputs and through each framework; their main loops and first calls."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import jax
import numpy as np
import pysiglib
import pysiglib.jax_api
import pysiglib.torch_api
import torch

import roughsig as rs
from benchmarks._harness import Row, best, brownian, duration, share_of_peak
from benchmarks._peers import beside_pysiglib, gram_row, pysiglib_gram
from roughsig.files import read_paths
from roughsig.kernels.cells.scalar import ScalarRule
from roughsig.kernels.cells.tensor import TensorRule
from roughsig.kernels.schedule import Lifted, solve
from roughsig.kernels.sources import Products

RBF = rs.RBF(1.0)


def inputs(data):
    for shape in (3, 12, 3), (29, 90, 7), (93, 90, 7):
        yield gram_row(f"float32 {shape}, tol 1e-4", brownian(*shape).astype("f"), RBF, 1e-4)
    paths, rng = brownian(41, 150, 5), np.random.default_rng(0)
    lengths = rng.integers(15, 150, len(paths))
    padded = np.array([path[np.minimum(np.arange(150), n - 1)] for path, n in zip(paths, lengths)])
    ragged = [path[:n] for path, n in zip(paths, lengths)]
    yield gram_row("41 ragged paths of 15 to 150 points, 5 channels", padded, RBF, given=ragged)
    for static in rs.Matern(1.0, 2.5), rs.RationalQuadratic(1.0), rs.Polynomial(2):
        yield gram_row(f"{type(static).__name__} {paths.shape}", paths, static)
    if data:
        x = read_paths(data / "long" / "long_walk.csv", window=500).paths[::2]
        x = x / x.std(axis=(0, 1)) / 10
        for name, static in ("linear", None), ("RBF", RBF):
            yield gram_row(f"a walk in windows {x.shape}, {name}", x, static)


def truncated():
    """pySigLib gets the same numbers from explicit signatures."""

    def peer(paths, depth):
        features = pysiglib.sig(paths, depth)
        return features @ features.T + 1

    for shape, depth in ((64, 100, 3), 4), ((64, 100, 7), 5), ((32, 50, 25), 4):
        paths, kernel = brownian(*shape), rs.SignatureKernel(weights=[1] * (depth + 1))
        times = best(partial(kernel.gram, paths), 0.1), best(partial(peer, paths, depth), 0.1)
        yield Row(f"truncated at level {depth} {shape}", *times, "pySigLib", 2)


def frameworks():
    torch.set_num_threads(1)
    for name, api, convert, wrap in (
        ("PyTorch", pysiglib.torch_api, torch.tensor, lambda function: function),
        ("JAX", pysiglib.jax_api, jax.numpy.asarray, jax.jit),
    ):
        for shape in (3, 12, 3), (29, 90, 7), (93, 90, 7):
            paths = brownian(*shape)

            def call(function, x=convert(paths), wrap=wrap):  # noqa: B008
                function = wrap(function)
                return lambda: np.asarray(function(x))

            def peer(setting, api=api):
                return call(partial(pysiglib_gram, static=RBF, setting=setting, api=api))

            ours = call(rs.SignatureKernel(RBF).gram)
            yield beside_pysiglib(f"{name} {shape}, RBF", ours, peer, 1e-6, paths, RBF, 2)


def multiply_adds(rule):
    """In one cell, its coefficient aside. `rule.cost` would count loads and stores too."""
    p = rule.order
    if isinstance(rule, ScalarRule):
        return 2 * p * (p + 1) - 1
    d, m = rule.channels, rule.degree
    adjoint, product = (sum((k - 1) * d**k for k in range(2, top + 1)) for top in (m, m - 1))
    return 2 * p**2 * (adjoint + product + 3 * rule.size)


def main_loops():
    """The sweep alone."""
    i, j = np.triu_indices(15)
    for name, rule, width in [
        ("fine grid, order 4, 8 channels", ScalarRule(4), 8),
        ("fine grid, order 8, 8 channels", ScalarRule(8), 8),
        ("fine grid, order 3, 128 channels", ScalarRule(3), 128),
        ("blocks of degree 3, order 4, 4 channels", TensorRule(4, 4, 3), 84),
        ("blocks of degree 4, order 1, 4 channels", TensorRule(1, 4, 4), 340),
    ]:
        steps = np.random.default_rng(0).normal(size=(15 * 128, width)) / 16 / width**0.5
        lifted = Lifted(steps, np.arange(16) * 128, Products())
        seconds = best(partial(solve, lifted, rule, i, j), 0.2)
        work = len(i) * 128**2 * (multiply_adds(rule) + width)
        yield Row(f"main loop, {name}", seconds, note=share_of_peak(work, seconds))


_FIRST_CALLS = """
import time, numpy as np, roughsig as rs
for channels in [5], range(6, 26):
    start = time.perf_counter()
    for d in channels:
        paths = np.random.default_rng(0).normal(size=(16, 100, d)).cumsum(1) / (100 * d) ** 0.5
        rs.SignatureKernel({}).gram(paths)
    print(time.perf_counter() - start)
"""


def first_calls():
    for settings in "", "rs.RBF(1.0)", "solver=rs.LogPDE(2, 10)":
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", _FIRST_CALLS.format(settings)]
            run = partial(subprocess.check_output, env=os.environ | {"NUMBA_CACHE_DIR": cache})
            (cold, more), (warm, _) = (map(float, run(command).split()) for _ in range(2))
        note = f"then {duration(more)} for 20 more channel counts; {duration(warm)} once cached"
        yield Row(f"first call of SignatureKernel({settings})", cold, note=note)


def rows(data):
    for group in inputs(data), truncated(), frameworks(), main_loops(), first_calls():
        yield from group
