"""The compile cache and the thread pool, under the conditions that break naive ones."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference

import roughsig as rs
from roughsig._engine import threads

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")


def start(code, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    return subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.PIPE, text=True
    )


def output(process):
    text = process.communicate(timeout=300)[0]
    assert process.returncode == 0
    return text.strip()


def test_importing_loads_nothing_heavy():
    code = "import roughsig, sys; print({'numba', 'torch', 'jax', 'sklearn'} & set(sys.modules))"
    assert output(start(code)) == "set()"


def test_the_cache_sees_a_change_in_a_callee_in_another_file(tmp_path):
    package = tmp_path / "roughsig"
    (package / "_engine").mkdir(parents=True)
    for name in ("compile", "lanes"):
        source = os.path.join(os.path.dirname(threads.__file__), f"{name}.py")
        with open(source, encoding="utf-8") as file:
            (package / "_engine" / f"{name}.py").write_text(file.read(), encoding="utf-8")
    (package / "__init__.py").touch()
    (package / "caller.py").write_text(
        "from roughsig._engine.compile import compiled\nfrom roughsig.callee import g\n"
        "@compiled\ndef f(x): return g(x)\n"
    )
    for factor in (2, 30):
        (package / "callee.py").write_text(
            f"from roughsig._engine.compile import inner\n@inner\ndef g(x): return {factor} * x\n"
        )
        process = start("from roughsig.caller import f; print(f(1))", PYTHONPATH=str(tmp_path))
        assert output(process) == str(factor)
    assert len(list(package.glob("__pycache__/*.nbi"))) == 2 or "NUMBA_CACHE_DIR" in os.environ


def test_processes_fill_a_cold_cache_at_once(tmp_path):
    code = """
        import sys, numpy as np
        from roughsig.kernels.static import distances
        points = np.arange(4).reshape(4, 1).astype("{}")
        print(distances(points, np.array([0, 4]), (2.0,))[0].sum())
    """
    for _ in ("cold", "warm"):
        kinds = ("f4", "f8", "f8")
        processes = [start(code.format(kind), NUMBA_CACHE_DIR=str(tmp_path)) for kind in kinds]
        assert [output(process) for process in processes] == 3 * ["6.0"]


def test_concurrent_callers(rng):
    kernel, batches = rs.SignatureKernel(), [reference.brownian(rng, 20, 90, 6) for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(kernel.gram, batches))
    assert all((found == kernel.gram(batch)).all() for found, batch in zip(together, batches))


@posix
def test_fork_and_then_ctrl_c():
    code = """
        import os, signal, threading, time, numpy as np, roughsig as rs
        X = np.random.default_rng(0).normal(size=(40, 100, 6)).cumsum(axis=1) / 25
        kernel = rs.SignatureKernel(rs.RBF(1.0))
        with rs.threads(2):
            before = kernel.gram(X)
            if not (child := os.fork()):
                os._exit(int((kernel.gram(X) != before).any()))
            print(os.waitpid(child, 0)[1])
            long = np.tile(X[0], (2000, 1)) / 100
            for paths in (long[None], long.reshape(2000, -1, 6)):  # a minute's work or more
                threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
                try:
                    kernel.gram(paths, paths)
                except KeyboardInterrupt:
                    print("stopped", (kernel.gram(X) == before).all())
    """
    assert output(start(code)).split() == ["0", "stopped", "True", "stopped", "True"]


@posix
def test_a_job_past_a_memory_cap_is_refused():
    code = """
        import resource, numpy as np
        resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9, 6 * 10**9))
        import roughsig as rs
        try:
            rs.SignatureKernel().gram(np.zeros((40_000, 2, 1)))
        except ValueError as error:
            print(error)
    """
    assert "needs 12.8 GB of memory, but there is only" in output(start(code, OMP_NUM_THREADS="1"))


def test_an_error_in_one_task_stops_the_rest():
    started = []

    def work(task):
        started.append(task)
        raise KeyError(task)

    with rs.threads(2), pytest.raises(KeyError):
        threads.run(work, range(1000), seconds=1.0)
    assert len(started) <= 2


def test_the_thread_count_follows_the_environment(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.count() == 1
    with rs.threads(np.int64(3)):
        assert threads.count() == 3
    with pytest.raises(ValueError, match="positive integer"):
        rs.threads(0)
