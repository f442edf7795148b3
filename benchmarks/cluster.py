"""Gram matrices on two one-thread Dask workers: their efficiency, memory and cost per task."""

import re
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import roughsig as rs
from benchmarks._harness import Row, brownian
from roughsig.dask import gram, save_gram


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _peak_megabytes() -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def efficiency(client: Client) -> Iterator[Row]:
    for n in (800, 1600):
        X = brownian(n, 100, 4)
        yield _against_threads(f"{n:,} paths of 100 points, RBF", rs.SignatureKernel(rs.RBF(1)), X)
    X = brownian(120, 4000, 5)
    yield _against_threads("120 rough paths of 4,000 points, 1e-3", rs.SignatureKernel(tol=1e-3), X)


def _against_threads(job: str, kernel: rs.SignatureKernel, X: np.ndarray) -> Row:
    """The lesser of two times, planning included. The first also compiles."""
    calls = (lambda: kernel.gram(X), lambda: gram(kernel, X).compute())
    with rs.threads(2):
        local, ours = map(min, zip(*(map(_seconds, calls) for _ in range(2))))
    return Row(job, ours, local, "two local threads", 0.85, f"{local / ours:.0%} of their speed")


def cost_per_task(client: Client) -> Iterator[Row]:
    """Tiles of one pair are all overhead. The scheduler shares this process with the client."""
    K = gram(rs.SignatureKernel(), brownian(60, 3, 2), tile=1)
    tasks, start = K.npartitions, time.process_time()
    wall = _seconds(K.compute)
    note = f"of CPU in scheduler and client; {1e3 * wall / tasks:.2g} ms with the workers"
    yield Row(f"one task of {tasks:,}", (time.process_time() - start) / tasks, note=note)


def large(client: Client) -> Iterator[Row]:
    steps = da.random.default_rng(0).normal(size=(20_000, 12, 3), chunks=(2000, -1, -1))
    kernel, X = rs.SignatureKernel(rs.RBF(1.0), tol=1e-3), steps.cumsum(axis=1) / 6
    with tempfile.TemporaryDirectory() as folder:
        jobs = {
            "into a store": lambda: save_gram(kernel, X, store=folder),
            "row means, no store": lambda: gram(kernel, X).mean(axis=1).compute(),
        }
        for name, call in jobs.items():
            seconds, peak = _seconds(call), max(client.run(_peak_megabytes).values())
            note = f"{peak:,.0f} MB a worker ({'meets' if peak < 1000 else 'MISSES'} 1 GB)"
            yield Row(f"20,000 x 20,000, 12 points, RBF, {name}", seconds, note=note)


def rows(data: Path | None, parts: tuple = (efficiency, cost_per_task, large)) -> Iterator[Row]:
    warnings.filterwarnings("ignore", "Sending large graph")
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        for part in parts:
            yield from part(client)
