"""The command as a process: what it loads, a terminal, Ctrl-C, a full disk and a closed pipe."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from roughsig.files import table

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's terminals and limits")

ROUGHSIG = [sys.executable, "-m", "roughsig"]


def run(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    return subprocess.run([sys.executable, *arguments], timeout=600, **options)


def loaded(arguments):
    lines = run("-X", "importtime", "-m", "roughsig", *arguments.split()).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_only_what_is_needed_is_imported(roughsig, walk):
    assert not loaded("--help") & {"numpy", "numba", "duckdb"}
    roughsig("gram walk.csv --window 20")
    modules = loaded("gram walk.csv --window 20")
    assert "numba" in modules
    assert not modules & {"matplotlib", "sklearn", "torch", "jax", "dask", "pandas", "tqdm"}


def test_a_missing_extra_names_its_install_command(roughsig, walk, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert 'pip install ".[plot]"' in roughsig("gram walk.csv --plot K.png", 1)


def test_a_terminal_gets_a_bar_and_ctrl_c_leaves_nothing(roughsig, rng):
    import pty
    import termios

    np.save("X.npy", np.cumsum(rng.normal(size=(1000, 300, 8)), axis=1) / 50)
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    command = [*ROUGHSIG, "gram", "X.npy", "--raw", "--bandwidth", "1", "-o", "K.npy"]
    with subprocess.Popen(command, stderr=theirs, stdout=subprocess.DEVNULL) as process:
        os.close(theirs)
        shown = b""
        while b"%|" not in shown:
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    shown += os.read(ours, 1 << 16)
    os.close(ours)
    assert b"roughsig: interrupted" in shown
    assert b"Traceback" not in shown
    assert os.listdir() == ["X.npy"]


def test_ctrl_c_while_a_table_is_parsed(roughsig, walk, monkeypatch):
    def endless(database, query):
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        answer(database, "SELECT sum(sin(range)) FROM range(3_000_000_000)")

    answer = table._answer
    monkeypatch.setattr(table, "_answer", endless)
    previous, start = signal.signal(signal.SIGALRM, signal.default_int_handler), time.process_time()
    try:
        assert roughsig("gram walk.csv", 130) == "roughsig: interrupted\n"
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert time.process_time() - start < 10  # The whole query takes a minute.


@contextlib.contextmanager
def full_disk():
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with mock.patch("sys.dont_write_bytecode", True):  # or half a .pyc file could be left
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_temporary_folder_is_named(roughsig, walk):
    with full_disk():
        message = roughsig("gram walk.csv", 1)
    assert "for a plain copy of walk.csv; set TMPDIR" in message


@pytest.mark.parametrize("output", ["-o K.npy", "-o K.csv", "--plot K.png", "-o K.zarr"])
def test_a_full_disk_is_an_error_that_keeps_the_old_file(roughsig, rng, output):
    np.save("X.npy", rng.normal(size=(60, 4, 2)))
    name = output.split()[1]
    if name != "K.zarr":
        Path(name).write_text("old")
    roughsig("gram X.npy")
    with full_disk():
        message = roughsig(f"gram X.npy {output}", 1)
    assert message.endswith(f"{name}: File too large\n")
    assert sorted(os.listdir()) == [name, "X.npy"]
    assert name == "K.zarr" or Path(name).read_text() == "old"


def test_standard_output_that_is_full_or_closed(roughsig, walk):
    command = ["-m", "roughsig", "gram", "walk.csv"]
    with Path("/dev/full").open("w") as full:
        result = run(*command, stdout=full, env=os.environ | {"PYTHONUNBUFFERED": ""})
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "No space left on device" in result.stderr
    reader, writer = os.pipe()
    os.close(reader)
    result = run(*command, stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, "")
