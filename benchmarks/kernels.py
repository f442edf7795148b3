"""Signature kernels beside pySigLib and tensordev, planning and lifting included."""

import functools
import os
import signal
import threading
import time
import tracemalloc

import jax
import numpy as np
import pysiglib
import torch

import roughsig as rs
from benchmarks._harness import Row, best, brownian
from benchmarks._peers import error, fastest_within, gram_row, tensordev_gram

LOG_PDE = rs.LogPDE(3, 256)


def with_gradient(kernel, paths):
    def run():
        leaf = torch.tensor(paths, requires_grad=True)
        kernel.gram(leaf).sum().backward()

    return run


def peak_megabytes(call):
    tracemalloc.start()
    start, _ = time.perf_counter(), call()
    seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return seconds, peak


def gram_rows():
    shapes = [(96, 50, 2), (96, 50, 32), (48, 128, 8), (37, 211, 5), (24, 500, 3), (24, 500, 32)]
    for tol, target in ((1e-6, 10), (1e-3, 4)):
        for static in (None, rs.RBF(1.0)):
            for shape in [*shapes, (32, 100, 300)]:
                job = f"gram {shape}, {'RBF' if static else 'linear'}, tol {tol:g}"
                yield gram_row(job, brownian(*shape), static, tol, target if shape in shapes else 2)


def pair_rows():
    for length, static, target in [
        (10, None, 1),
        (100, None, 1),
        (500, None, 2),
        (4000, rs.RBF(1.0), 8),
    ]:
        x, y = (path.copy() for path in brownian(2, length, 3))
        setting = fastest_within(1e-6, np.stack([x, y]), static)
        peer = functools.partial(
            pysiglib.sig_kernel, x, y, static_kernel=static and pysiglib.RBFKernel(2.0), **setting
        )
        ours = functools.partial(rs.SignatureKernel(static), x, y)
        job = f"one pair of {length} points, {'RBF' if static else 'linear'}"
        yield Row(job, best(ours, 0.2), best(peer, 0.2), "pySigLib", target)


def rough_rows():
    """Times are for each distinct pair. tensordev gets four paths, and solves all 16 pairs."""
    paths = brownian(32, 16_385, 4, 2.0)
    truth = rs.SignatureKernel(tol=1e-5).gram(paths[:4])
    peers = {}
    for setting in ((3, 256, 0), (3, 256, 2)):
        run = functools.partial(tensordev_gram, paths[:4], *setting)
        peers[setting] = best(run, 0.1) / 16, error(run(), truth)
    for job, kernel, setting, target in [
        ("tol 5e-4", rs.SignatureKernel(tol=5e-4), (3, 256, 2), 100),
        ("tol 5e-3", rs.SignatureKernel(tol=5e-3), (3, 256, 0), 100),
        ("LogPDE(3, 256), 1e-3", rs.SignatureKernel(tol=1e-3, solver=LOG_PDE), (3, 256, 0), 15),
        ("LogPDE(3, 256), 1e-6", rs.SignatureKernel(solver=LOG_PDE), (3, 256, 0), 15),
    ]:
        ours, (peer, peer_error) = best(functools.partial(kernel.gram, paths), 0.1), peers[setting]
        errors = f"errors {error(kernel.gram(paths)[:4, :4], truth):.0e} and {peer_error:.0e}"
        yield Row(f"32 x 16,384 x 4, a pair, {job}", ours / 528, peer, "tensordev", target, errors)
    for length in (100_000, 1_000_000):
        paths, kernel = brownian(16, length, 3), rs.SignatureKernel(tol=1e-4)
        yield Row(
            f"gram (16, {length:,}, 3), tol 1e-4", best(functools.partial(kernel.gram, paths))
        )


def gradient_rows():
    for job, kernel, shape in [
        ("linear", rs.SignatureKernel(), (48, 128, 8)),
        ("RBF", rs.SignatureKernel(rs.RBF(1.0)), (48, 128, 3)),
        ("explicit", rs.SignatureKernel(), (96, 128, 2)),
        ("blocks", rs.SignatureKernel(tol=1e-3), (16, 16_385, 4, 2.0)),
        ("LogPDE(3, 256)", rs.SignatureKernel(tol=1e-3, solver=LOG_PDE), (8, 16_385, 4, 2.0)),
    ]:
        paths = brownian(*shape)
        forward, both = (
            best(functools.partial(kernel.gram, paths)),
            best(with_gradient(kernel, paths)),
        )
        note = f"{both / forward:.1f} forwards (limit 4)"
        yield Row(f"gram {paths.shape} with its gradient, {job}", both, note=note)
    paths = brownian(16, 16_385, 4, 2.0)
    gradient = jax.jit(jax.grad(lambda X: tensordev_gram(X, 3, 256).sum()))
    peer = best(lambda: gradient(paths[:2]).block_until_ready()) / 4
    ours = best(with_gradient(rs.SignatureKernel(tol=1e-3), paths)) / 136
    yield Row("16 x 16,384 x 4 with gradient, a pair, tol 1e-3", ours, peer, "tensordev", 20)


def thread_rows():
    for job, kernel, paths in [
        ("gram", rs.SignatureKernel(), brownian(96, 128, 8)),
        ("one RBF pair", rs.SignatureKernel(rs.RBF(1.0)), brownian(1, 8000, 3)),
        ("LogPDE", rs.SignatureKernel(tol=1e-3, solver=LOG_PDE), brownian(24, 16_385, 4, 2.0)),
    ]:
        one = best(call := functools.partial(kernel.gram, paths), 1.0)
        with rs.threads(2):
            yield Row(f"two threads, {job} {paths.shape}", best(call, 1.0), one, "one thread", 1.8)


def resource_rows():
    kernel = rs.SignatureKernel(rs.RBF(1.0), 1e-3)
    with_gradient(kernel, brownian(2, 2000, 3))()
    for job, call, limit in [
        ("a pair of 40,000 points", functools.partial(kernel, *brownian(2, 40_000, 3)), 200),
        ("gram (2000, 20, 3)", functools.partial(kernel.gram, brownian(2000, 20, 3)), 300),
        ("a pair of 20,000 with gradient", with_gradient(kernel, brownian(1, 20_000, 3)), 500),
    ]:
        seconds, peak = peak_megabytes(call)
        yield Row(job, seconds, note=f"{peak:.0f} MB at the peak (limit {limit})")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    for job, paths in (("one pair", brownian(1, 400_000, 3)), ("many", brownian(3000, 200, 3))):
        threading.Timer(1.0, os.kill, (os.getpid(), signal.SIGINT)).start()
        start = time.perf_counter()
        try:
            kernel.gram(paths)
        except KeyboardInterrupt:
            yield Row(f"from Ctrl-C to the stop, {job}", time.perf_counter() - start - 1.0)


def rows(data):
    for group in (gram_rows, pair_rows, rough_rows, gradient_rows, thread_rows, resource_rows):
        yield from group()
