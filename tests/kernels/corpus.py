"""Unlike paths, and a judge of the `tol` contract."""

from dataclasses import replace

import numpy as np
import pytest
import reference

import roughsig as rs


def _time(length):
    return np.linspace(0, 1, length)[:, None]


def _fractional(hurst):
    def path(rng, length, channels):
        frequencies = np.arange(1, length + 2)[:, None] ** (-hurst - 0.5)
        noise = rng.normal(size=(length + 1, channels, 2)) @ [1, 1j]
        return np.fft.irfft(noise * frequencies, axis=0)[:length]

    return path


def _turning(turns, length, channels):
    return np.sin(2 * np.pi * turns * _time(length) + np.pi / 2 * np.arange(channels))


def _axis(values, channels):
    return np.reshape(values, (-1, 1)) * np.eye(channels)[0]


KINDS = {
    "brownian": lambda rng, n, d: rng.normal(size=(n, d)).cumsum(axis=0),
    "rough": _fractional(0.25),
    "smooth": _fractional(0.8),
    "jumps": lambda rng, n, d: (rng.normal(size=(n, d)) / rng.uniform(size=(n, 1))).cumsum(axis=0),
    "spiral": lambda rng, n, d: _time(n) * _turning(rng.uniform(1, 5), n, d),
    "loops": lambda rng, n, d: _time(n) + 0.03 * _turning(n / rng.uniform(5, 15), n, d),
    "eights": lambda rng, n, d: _time(n) + 0.1 * np.sin(_time(n) * n / 4 * (1 + np.arange(d))),
    "circle": lambda rng, n, d: _turning(1, n, d),
    "noise": lambda rng, n, d: rng.normal(size=(n, d)),
    "spikes": lambda rng, n, d: (
        rng.normal(size=(n, d)) * (0.01 + (rng.uniform(size=(n, 1)) < 0.03))
    ),
    "line": lambda rng, n, d: _axis(_time(n), d),
    "step": lambda rng, n, d: _axis(_time(n) > 0.5, d),
    "return": lambda rng, n, d: _axis(1 - abs(2 * _time(n) - 1), d),
    "thin": lambda rng, n, d: _axis(rng.normal(size=n).cumsum(), d),
    "saw": lambda rng, n, d: _axis(np.arange(n) % 7, d),
}


def sized(path, size):
    """The path, scaled so that its farthest point is `size` from its first."""
    path = path - path[0]
    return path * size / (np.linalg.norm(path, axis=1).max() or 1.0)


def make(kind, rng, length, channels, size):
    return sized(KINDS[kind](rng, length, channels), size)


def _slow_judge(x, y, static):
    return reference.kernel(x, y, static and reference.rbf(static.bandwidth))


def _quick_judge(x, y, static):
    """For long paths, pySigLib at a high order. On large rough ones it can itself be far off."""
    if len(x) * len(y) <= 20_000:
        return _slow_judge(x, y, static)
    pysiglib = pytest.importorskip("pysiglib")
    if static is None:
        x, y = (_split(path) for path in (x, y))
    static = static and pysiglib.RBFKernel(2 * static.bandwidth**2)
    x, y = (np.array(path, order="C") for path in (x, y))
    return pysiglib.sig_kernel(x, y, method="polynomial", order=14, static_kernel=static).item()


def _split(path):
    steps = np.diff(path, axis=0, prepend=path[:1])
    parts = np.linalg.norm(steps, axis=1).astype(int) + 1
    return (steps / parts[:, None]).repeat(parts, axis=0).cumsum(axis=0)


def excess(kernel, paths, pairwise=False):
    """The largest error / tol among the paths' pairs, or None if the kernel refuses.

    A far tighter solve on the fine grid points out the worst pair, and an independent solver
    then judges that pair. Collocation in extended precision has the last word.
    """
    n = len(paths)
    i, j = (np.arange(n), np.roll(np.arange(n), 1)) if pairwise else np.triu_indices(n)
    x, y = [paths[k] for k in i], [paths[k] for k in j]
    try:
        found = kernel(x, y) if pairwise else kernel.gram(paths)[i, j]
    except rs.AccuracyError:
        return None
    tight = found
    for tighter in (1e-3, 0.1):
        try:
            grid = replace(kernel, tol=kernel.tol * tighter, solver=rs.LogPDE(1, 1))
            tight = grid(x, y) if pairwise else grid.gram(paths)[i, j]
            break
        except rs.AccuracyError:
            pass
    scales = np.maximum(abs(found), 1)
    if not (pairwise or kernel.normalize):
        scales = np.sqrt(found[i == j][i]) * np.sqrt(found[i == j][j])
        if n > 1 and np.median(abs(found - tight) / np.maximum(abs(tight), 1)) > 10 * kernel.tol:
            return np.inf
    worst = np.argmax(abs(found - tight) / scales)
    a, b = x[worst], y[worst]
    for judge in (_quick_judge, _slow_judge):
        truth = judge(a, b, kernel.static)
        if kernel.normalize:
            truth /= np.sqrt(abs(judge(a, a, kernel.static) * judge(b, b, kernel.static)))
        if (ratio := float(abs(found[worst] - truth) / scales[worst] / kernel.tol)) <= 0.5:
            break
    return ratio
