"""The squared MMD with its gradient in one sample, beside pySigLib, in PyTorch and in JAX."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import roughsig as rs
from benchmarks._harness import Row, best, brownian
from benchmarks._peers import described, pysiglib_static, settings_within

SIZES = (32, 64), (128, 64), (32, 256), (128, 256)
PEER_CELLS = 3e6  # pySigLib takes minutes on the larger jobs, so it gets fewer paths, pro rata


def rows(data: Path | None) -> Iterator[Row]:
    import jax

    yield from losses("PyTorch", SIZES)
    with jax.enable_x64():
        yield from losses("JAX", SIZES[::3])


def losses(framework: str, sizes, tols=(1e-3, 1e-6)) -> Iterator[Row]:
    for tol in tols:
        for static in None, rs.RBF(1.0):
            for count, length in sizes:
                X, Y = brownian(count, length, 3), brownian(count, length, 3, 1.2, seed=1)
                loss = partial(rs.mmd_squared, kernel=rs.SignatureKernel(static, tol))
                ours = best(with_gradient(framework, loss, X, Y), 0.1)
                forward = best(partial(loss, X, Y), 0.1)
                few = min(count, int(PEER_CELLS**0.5 / length))
                peer, setting = min(
                    (best(with_gradient(framework, peer_loss, X[:few], Y[:few]), 1e-9), setting)
                    for peer_loss, setting in peer_losses(framework, static, tol, Y[:6].copy())
                )
                peer *= count * (2 * count + 1) / (few * (2 * few + 1))
                job = (
                    f"{framework}, {count} x {length}, {'RBF' if static else 'linear'}, tol {tol:g}"
                )
                note = f"{ours / forward:.1f} forwards; peer {setting}"
                yield Row(job, ours, peer, "pySigLib", 8, note)


def peer_losses(framework, static, tol, paths):
    if framework == "JAX":
        from pysiglib import jax_api as api
    else:
        from pysiglib import torch_api as api

    for setting in settings_within(tol, paths, static):
        loss = partial(api.sig_mmd, static_kernel=pysiglib_static(static, api), **setting)
        yield loss, described(setting)


def with_gradient(framework, loss, X, Y):
    if framework == "JAX":
        import jax

        compiled, x, y = jax.jit(jax.value_and_grad(loss)), *map(jax.numpy.asarray, (X, Y))
        return lambda: np.asarray(compiled(x, y)[1])
    import torch

    x, y = torch.tensor(X, requires_grad=True), torch.tensor(Y)
    return lambda: torch.autograd.grad(loss(x, y), x)
