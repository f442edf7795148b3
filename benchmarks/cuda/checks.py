"""Values and gradients on a real GPU against the CPU's, through every framework that is there."""

import importlib.util
from collections.abc import Callable, Iterator
from functools import partial
from unittest import mock

import numpy as np
import torch

import roughsig as rs
from benchmarks._harness import brownian
from roughsig.kernels.routes.blocks import Blocks

Check = Callable[[], tuple[float, float]]  # gives the gap to the CPU, and the gap allowed
K = rs.SignatureKernel
SHORT, LONG = brownian(20, 40, 3), brownian(3, 700, 3, seed=1)
OTHERS = brownian(9, 150, 3, seed=2)
LINES = np.linspace(0, 1, 400)[:, None] * np.array([[[500.0, 1.0]], [[499.0, 0.0]]])


def gap(found, wanted) -> float:
    found, wanted = (
        np.asarray(x.detach().cpu() if torch.is_tensor(x) else x, float) for x in (found, wanted)
    )
    return float(np.abs(found - wanted).max() / np.abs(wanted).max())


def in_torch(function, arrays, allowed, dtype=torch.float64):
    """On a stream of its own, so that work on the wrong one would show."""

    def run(device):
        inputs = [torch.tensor(x, dtype=dtype, device=device, requires_grad=True) for x in arrays]
        result = function(*inputs)
        assert result.device.type == device and result.dtype == dtype
        weights = np.random.default_rng(0).uniform(0.5, 1.5, result.shape)
        return result, *torch.autograd.grad(result, inputs, result.new_tensor(weights))

    with torch.cuda.stream(torch.cuda.Stream()):
        return max(map(gap, run("cuda"), run("cpu"))), allowed


def in_jax(function, transform):
    import jax

    x = SHORT.astype(np.float32)
    run = transform(jax, function)
    found, wanted = (run(jax.device_put(x, jax.devices(name)[0])) for name in ("gpu", "cpu"))
    assert found.device.platform == "gpu"
    return gap(found, wanted), 1e-4


def in_cupy(function):
    import cupy

    with cupy.cuda.Stream(non_blocking=True):
        return gap(function(cupy.asarray(SHORT)).get(), function(SHORT)), 1e-5


def in_numpy(function):
    return gap(function(SHORT, "cuda"), function(SHORT, None)), 1e-5


def same_error(function):
    """Bad values get the CPU's message."""
    x, messages = torch.tensor(SHORT), []
    x[3, 7, 1] = torch.nan
    for bad in (x, x.cuda()):
        try:
            function(bad)
        except ValueError as error:
            messages.append(str(error))
    return float(len(messages) != 2 or messages[0] != messages[1]), 0.0


def blocks(x):
    """High-order blocks, which the planner takes only for much larger jobs."""
    with mock.patch.object(Blocks, "lift", autospec=True, side_effect=Blocks.lift) as lift:
        gram = K(tol=1e-3, normalize=True).gram(x)
    assert lift.called or not x.is_cuda
    return gram


def checks() -> Iterator[tuple[str, Check]]:
    tight = partial(K, tol=1e-9)
    for name, function, arrays, allowed in [
        ("Gram matrix", tight().gram, [SHORT], 1e-7),
        ("two batches, normalised", tight(normalize=True).gram, [SHORT, OTHERS], 1e-7),
        ("ragged list", lambda x, y: tight().gram([*x, *y, x[0, :1]]), [SHORT, LONG], 1e-7),
        ("long pairs", tight(), [LONG, LONG[::-1].copy()], 1e-7),
        ("past the range of a float", K(normalize=True).gram, [LINES], 1e-4),
        (
            "RBF, with its settings",
            lambda x, width, a: tight(rs.RBF(width, amplitude=a)).gram(x),
            [OTHERS, [0.5, 1.0, 2.0], 0.7],
            1e-7,
        ),
        ("Matern", tight(rs.Matern(1.0, 1.5)).gram, [SHORT], 1e-7),
        ("polynomial", tight(rs.Polynomial(2)).gram, [SHORT / 2], 1e-7),
        ("weights", lambda x, w: tight(weights=w).gram(x), [SHORT, [1.0, 0.5, 2.0, 1.0]], 1e-7),
        ("LogPDE", tight(solver=rs.LogPDE(3, 8)).gram, [OTHERS], 1e-7),
        ("rough paths", lambda x: tight().gram(rs.RoughPath.from_path(x, 2, 10)), [OTHERS], 1e-7),
        ("planned blocks", blocks, [brownian(24, 20_000, 2)], 3e-2),
        ("function, through the host", tight(lambda a, b: a @ b.T).gram, [SHORT[:3]], 1e-7),
        ("signature", partial(rs.signature, depth=5), [SHORT], 1e-11),
        ("one long signature", partial(rs.signature, depth=3), [brownian(1, 50_000, 7)], 1e-10),
        ("windows", partial(rs.window_signatures, depth=5, window=20, step=3), [OTHERS], 1e-11),
        *(
            (f"log-signature, {b}", partial(rs.logsignature, depth=5, basis=b), [SHORT], 1e-11)
            for b in ("lyndon", "words", "tensor")
        ),
        ("prefixes, through the host", partial(rs.prefix_signatures, depth=2), [SHORT], 1e-11),
    ]:
        yield f"PyTorch: {name}", partial(in_torch, function, arrays, allowed)

    mmd = partial(rs.mmd_squared, Y=OTHERS.astype(np.float32), kernel=K(rs.RBF(1.0)))
    functions = {"MMD": mmd, "log-signature": partial(rs.logsignature, depth=4)}
    transforms = {
        "eager": lambda jax, f: f,
        "grad": lambda jax, f: jax.grad(lambda x: f(x).sum()),
        "jit of grad": lambda jax, f: jax.jit(jax.grad(lambda x: f(x).sum())),
        "vmap of grad": lambda jax, f: (
            lambda x: jax.vmap(jax.grad(lambda y: f(y).sum()))(x.reshape(2, 10, -1, 3))
        ),
    }
    for name, function in functions.items():
        compiled = torch.compile(function, backend="aot_eager")
        for how, call in (("float32", function), ("compiled", compiled)):
            yield f"PyTorch: {name}, {how}", partial(in_torch, call, [SHORT], 1e-4, torch.float32)
        yield f"PyTorch: {name}, bad value", partial(same_error, function)
        for how in transforms if importlib.util.find_spec("jax") else ():
            yield f"JAX: {name}, {how}", partial(in_jax, function, transforms[how])
        if importlib.util.find_spec("cupy"):
            yield f"CuPy: {name}", partial(in_cupy, function)
    yield "NumPy: Gram matrix", partial(in_numpy, lambda x, to: K(device=to).gram(x))
    yield "NumPy: signature", partial(in_numpy, lambda x, to: rs.signature(x, 4, device=to))
