"""The squared MMD with its gradient in one sample, beside pySigLib, in PyTorch and in JAX."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

import jax
import numpy as np
import torch
from pysiglib import jax_api, torch_api

import roughsig as rs
from benchmarks._harness import Row, best, brownian
from benchmarks._peers import beside_pysiglib, pysiglib_static

SIZES = (32, 64), (128, 64), (32, 256), (128, 256)
PEER_CELLS = 3e6  # pySigLib takes minutes on the larger jobs, so it gets fewer paths, pro rata


def rows(data: Path | None) -> Iterator[Row]:
    torch.set_num_threads(1)
    for framework, sizes in ("PyTorch", SIZES), ("JAX", SIZES[::3]):
        for tol, static, size in product((1e-3, 1e-6), (None, rs.RBF(1.0)), sizes):
            yield loss_row(framework, tol, static, *size)


def loss_row(framework, tol, static, count, length) -> Row:
    X, Y = brownian(count, length, 3), brownian(count, length, 3, 1.2, seed=1)
    loss = partial(rs.mmd_squared, kernel=rs.SignatureKernel(static, tol))
    few = min(count, int(PEER_CELLS**0.5 / length))
    api = jax_api if framework == "JAX" else torch_api

    def peer(setting):
        theirs = partial(api.sig_mmd, static_kernel=pysiglib_static(static, api), **setting)
        return with_gradient(framework, theirs, X[:few], Y[:few])

    job = f"{framework}, {count} x {length}, {'RBF' if static else 'linear'}, tol {tol:g}"
    row = beside_pysiglib(job, with_gradient(framework, loss, X, Y), peer, tol, Y[:few], static, 8)
    row.peer *= count * (2 * count + 1) / (few * (2 * few + 1))
    row.note += f"; {row.ours / best(partial(loss, X, Y), 0.1):.1f} forwards"
    return row


def with_gradient(framework, loss, X, Y):
    if framework == "JAX":
        compiled, x, y = jax.jit(jax.value_and_grad(loss)), *map(jax.numpy.asarray, (X, Y))
        return lambda: np.asarray(compiled(x, y)[1])
    x, y = torch.tensor(X, requires_grad=True), torch.tensor(Y)
    return lambda: torch.autograd.grad(loss(x, y), x)
