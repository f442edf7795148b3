"""Small jobs that between them reach every GPU kernel. Each is a function and its inputs."""

from unittest import mock

import numpy as np

import roughsig as rs
from roughsig.kernels.lift import Proposal
from roughsig.kernels.planner import Planner
from roughsig.kernels.routes.blocks import Blocks


def walks(*shape, size=0.3):
    return np.random.default_rng(sum(shape)).normal(size=shape).cumsum(axis=-2) * size


def kernel(device, *args, **settings):
    return rs.SignatureKernel(*args, device=device, **settings)


def ragged(device, x, y):
    """Grids of several tiles and of one cell, in groups of like shape."""
    return kernel(device, tol=1e-8).gram([x, y], [y[:3], y[:1]])


def rbf(device, x, bandwidth, amplitude):
    return kernel(device, rs.RBF(bandwidth, amplitude=amplitude), tol=1e-8, normalize=True).gram(x)


def weighted(device, x, y, weights):
    return kernel(device, rs.Polynomial(2), weights=weights, solver=rs.LogPDE(1, 2))(x, y)


def log_pde(device, x, y):
    rough = rs.RoughPath.from_path(y, 1, 2)
    return kernel(device, tol=1e-8, solver=rs.LogPDE(2, 3)).gram(x, rough)


def blocks(device, x):
    """The planner takes blocks only for jobs far too large to simulate."""
    with mock.patch.object(Planner, "_propose", return_value=Proposal(0, 0, Blocks(4, 0.25))):
        return kernel(device, tol=1e-2).gram(x)


def signature(device, x):
    return rs.signature([x, x[:1], x[3:9]], 3, device=device)


def windows(device, x):
    return rs.window_signatures(x, 3, 4, 2, log=True, device=device)


CASES = {
    ragged: (walks(21, 3, size=0.1), walks(9, 3)),
    rbf: (walks(2, 6, 2), [0.7, 1.5], 0.8),
    weighted: (walks(2, 7, 2), walks(5, 2), [1.0, 0.5, 2.0]),
    log_pde: (walks(1, 16, 2, size=0.1), walks(1, 5, 2)),
    blocks: (walks(2, 12, 2, size=0.08),),
    signature: (walks(14, 4),),
    windows: (walks(8, 2).astype(np.float32),),
}
