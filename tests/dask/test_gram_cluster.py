"""Real worker processes on 127.0.0.1, and what can go wrong with them."""

import functools
import itertools
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import CancelledError

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client, Future, LocalCluster, as_completed

import roughsig as rs
from roughsig.cli import main
from roughsig.dask import gram, save_gram

KERNEL = rs.SignatureKernel(rs.RBF(1.0), normalize=True)
X = np.cumsum(np.random.default_rng(0).normal(size=(48, 20, 2)) / 5, axis=1)
TILE = 4


@pytest.fixture(scope="module")
def expected():
    with dask.config.set(scheduler="synchronous"):
        K = gram(KERNEL, X, tile=TILE).compute()
    assert abs(K - KERNEL.gram(X)).max() <= KERNEL.tol
    return K


@pytest.fixture(scope="module")
def cluster(expected):
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, scheduler_port=0, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


@pytest.fixture
def gate(client, tmp_path):
    """Each worker solves five tiles, and then waits until this file exists."""
    file = tmp_path / "go on"

    def install():
        from roughsig.kernels import staged

        solve, count = staged.solve, itertools.count()

        @functools.wraps(solve)
        def held(*parts):
            while next(count) >= 5 and not file.exists():
                time.sleep(0.02)
            return solve(*parts)

        staged.solve = held

    client.run(install)
    yield file
    file.touch()


def test_a_killed_worker_changes_nothing(client, gate, expected):
    processes = client.run(os.getpid)
    K = client.persist(gram(KERNEL, da.from_array(X, chunks=(10, 20, 2)), tile=TILE))
    first = next(as_completed(client.futures_of(K)))
    os.kill(processes[client.who_has([first])[first.key][0]], signal.SIGKILL)
    gate.touch()
    assert (K.compute() == expected).all()


def test_a_killed_client_is_resumed(cluster, gate, expected, tmp_path):
    np.save(tmp_path / "X.npy", X)
    script = f"""
import os, signal, numpy, distributed, roughsig.dask
from roughsig import RBF, SignatureKernel
with distributed.Client({cluster.scheduler_address!r}):
    roughsig.dask.save_gram(
        SignatureKernel(RBF(1.0), normalize=True), numpy.load("X.npy"), store="K.zarr", tile={TILE},
        progress=lambda done, tiles: os.kill(os.getpid(), signal.SIGKILL),
    )
"""
    died = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, timeout=300)
    assert died.returncode == -signal.SIGKILL
    assert 0 < len(list(tmp_path.glob("K.zarr/c/*/*"))) <= 20
    gate.touch()
    assert save_gram(KERNEL, X, store=tmp_path / "K.zarr").kept > 0
    assert (zarr.open_array(tmp_path / "K.zarr")[:] == expected).all()


def test_cancelled_tiles_are_never_reported_as_saved(client, gate, tmp_path):
    def cancel(done, tiles):
        client.cancel([Future(key, client) for key in list(client.futures)])

    with pytest.raises(CancelledError):
        save_gram(KERNEL, X, store=tmp_path / "K.zarr", tile=TILE, progress=cancel)


def test_a_write_that_fails_on_a_worker_is_an_error_and_is_resumed(client, expected, tmp_path):
    import resource

    def limit(size):
        sys.dont_write_bytecode = True  # or a late import would leave half a .pyc file
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    store = tmp_path / "K.zarr"
    gram(KERNEL, X, store=store, tile=TILE)[:TILE].compute()
    client.run(limit, 8 * TILE**2 // 2)  # Every write now stops halfway through its tile.
    try:
        with pytest.raises(OSError, match=r"too large.*K\.zarr"):
            save_gram(KERNEL, X, store=store)
    finally:
        client.run(limit, resource.RLIM_INFINITY)
    assert (gram(KERNEL, X, store=store).compute() == expected).all()


def test_the_command_uses_the_cluster(cluster, expected, tmp_path, capsys):
    np.save(tmp_path / "X.npy", X)
    command = ["gram", str(tmp_path / "X.npy"), "--raw", "--bandwidth", "1"]
    command += ["--scheduler", cluster.scheduler_address, "--output"]
    assert main([*command, str(tmp_path / "K.zarr")]) == 0
    assert main([*command, str(tmp_path / "K.npy")]) == 0
    assert "Cluster  2 workers, 2 threads" in capsys.readouterr().out
    K = zarr.open_array(tmp_path / "K.zarr")[:]
    assert (np.load(tmp_path / "K.npy") == K).all()
    assert abs(K / np.outer(K.diagonal(), K.diagonal()) ** 0.5 - expected).max() < 2e-6
