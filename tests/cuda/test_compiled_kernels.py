"""Every kernel, compiled for an H100 and handed to a driver that only takes notes."""

import ast
import ctypes
import re
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest

pytest.importorskip("numba_cuda")

import roughsig as rs
from roughsig._engine import cuda, cuda_compile, cuda_driver, cuda_rows, rows
from roughsig.kernels.cells.levels import LevelRule
from roughsig.kernels.cells.scalar import ScalarRule
from roughsig.kernels.cells.tensor import TensorRule
from roughsig.kernels.cuda import gram, schedule
from roughsig.kernels.pieces import Pieces
from roughsig.kernels.problem import Gram
from roughsig.kernels.routes.blocks import Blocks
from roughsig.kernels.schedule import Lifted
from roughsig.signatures.cuda import Runs

OFFSETS, PATH = np.array([0, 20]), np.array([0])


class Notes:
    """The driver's calls. Memory reads as zeros, and a launch checks its arguments' size."""

    def __init__(self, real):
        self.real, self.code, self.sizes = real, {}, []

    def __getattr__(self, name):
        if name.startswith("cu") and name != "cuuint64_t":
            return lambda *_: (0, 1 << 36)
        return getattr(self.real, name)

    def cuDeviceGetAttribute(self, attribute, _):
        return 0, 9 * ("MAJOR" in attribute.name)

    def cuMemcpyAsync(self, target, source, size, _):
        if not 0 <= target - (1 << 36) < 1 << 30:
            ctypes.memset(target, 0, size)
        return (0,)

    def cuModuleLoadData(self, cubin):
        assert cubin.startswith(b"\x7fELF")
        return 0, len(self.sizes) - 1

    def cuModuleGetFunction(self, module, _):
        return 0, module

    def cuLaunchKernel(self, function, *rest):
        assert (ctypes.c_int64 * 6).from_address(rest[-1])[5] == self.sizes[function]
        return (0,)


@pytest.fixture
def notes(monkeypatch, tmp_path):
    notes, ptx = Notes(cuda_driver.driver), cuda_compile.ptx

    def noted(kernel, *rest):
        code = notes.code[kernel.__module__, kernel.__name__] = ptx(kernel, *rest)
        widths = re.findall(rf"\.param \.[a-z](\d+) {cuda_compile.ENTRY}_param", code)
        assert set(widths) == {"64"} and ".target sm_90" in code
        notes.sizes.append(8 * len(widths))
        return code

    monkeypatch.setattr(cuda_driver, "driver", notes)
    monkeypatch.setattr(cuda_compile, "ptx", noted)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    hopper = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: hopper)
    backend = cuda_driver.Driver(0)
    monkeypatch.setattr(cuda, "_backend", lambda _: backend)
    return notes


def lifted(static, width):
    source = static.source(2)
    return Lifted(cuda.Device(0).empty((20, width + source.overlap)), OFFSETS, source)


def kernels_in_the_source():
    """Functions that ask which thread they are, and that no other function calls."""
    package, found = Path(rs.__file__).parent, set()
    for file in package.rglob("*.py"):
        if "cuda" in str(name := file.relative_to(package).with_suffix("")):
            nodes = list(ast.walk(ast.parse(file.read_text())))
            called = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
            found |= {
                (".".join(("roughsig", *name.parts)), node.name)
                for node in nodes
                if isinstance(node, ast.FunctionDef)
                and node.name not in called | {"kernels"}
                and "gpu." in ast.unparse(node)
            }
    return found


def test_every_kernel_compiles(notes):
    device, steps = cuda.Device(0), lifted(rs.Linear(), 2)
    lift, pairs = SimpleNamespace(lifted=steps, rule=ScalarRule(4)), Gram((1,), (1,), 0)
    out = device.empty((1, 1), np.float32)
    assert gram.fill(lift, pairs, None, out, True)
    list(gram.pullbacks(lift, pairs, None, out, out, np.zeros(1)))
    for name in ("sweep", "sweep_pullback"):  # the scalar cell's edges stay in registers
        assert ".local" not in notes.code["roughsig.kernels.cuda.sweep", name]

    for static, width, rule in [
        (rs.Linear(), 6, TensorRule(2, 2, 2)),
        (rs.RationalQuadratic((1.0, 2.0)), 2, LevelRule(2, (1.0, 2.0))),
    ]:
        schedule.solve(lifted(static, width), rule, PATH, PATH)
        schedule.solve_pullback(lifted(static, width), rule, PATH, PATH, np.ones((1, 2)))
    for static in (rs.RBF(1.0), rs.Matern(1.0), rs.Polynomial(2)):
        schedule.solve(lifted(static, 2), ScalarRule(4), PATH, PATH)

    x = steps.steps
    rows.add(rows.take_pullback(rows.take(x, PATH), PATH, None, 20), rows.increments(x, OFFSETS))
    rows.column_products(x, x, True), rows.squares(x, [0])
    cuda_rows.distances(x, OFFSETS, np.ones(2))
    Blocks(2, 1.0).cut(Pieces(x, OFFSETS, 2, 1, np.zeros(20), np.zeros(1)))

    runs = Runs(device.empty((20, 6), np.float32), PATH, PATH + 19, 3, True)
    runs.pullback(*runs.results("lyndon", gaps=True), "lyndon")
    for name in ("forward", "pullback"):
        assert "f64" not in notes.code["roughsig.signatures.cuda_sweep", name]
    assert set(notes.code) == kernels_in_the_source()


def test_a_kernel_is_compiled_once_and_kept_on_disk(notes):
    types = cuda_compile.signature((cuda.Device(0).empty((1,)),) * 2)
    first, second = (cuda_compile.cubin(cuda_rows._add, types, (9, 0)) for _ in range(2))
    assert first == second and len(notes.sizes) == 1
