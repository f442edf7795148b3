"""Slow, plain references that share no code with the package."""

import functools
import itertools
import math

import mpmath
import numpy as np


def lines(g):
    """The kernel of two straight lines whose increments have the product g."""
    return float(mpmath.hyp0f1(1, g))


def normalised_lines(a, b):
    k = [mpmath.hyp0f1(1, g) for g in (a * b, a * a, b * b)]
    return float(k[0] / mpmath.sqrt(k[1] * k[2]))


def product(a, b):
    """Tensors are lists of flat levels from level 0, of equal depth."""
    return [sum(np.outer(a[k], b[n - k]).ravel() for k in range(n + 1)) for n in range(len(a))]


def exp(x, channels, depth):
    """x is flat, from level 1."""
    levels, x = [np.zeros(1)], np.asarray(x, float)
    for n in range(1, depth + 1):
        level, x = x[: channels**n], x[channels**n :]
        levels.append(level if len(level) else np.zeros(channels**n))
    total = term = [np.ones(1)] + [0 * level for level in levels[1:]]
    for k in range(1, depth + 1):
        term = [level / k for level in product(term, levels)]
        total = [a + b for a, b in zip(total, term)]
    return total


def log(s):
    rest, term = [0 * s[0], *s[1:]], [s[0], *(0 * level for level in s[1:])]
    total = [0 * level for level in s]
    for k in range(1, len(s)):
        term = product(term, rest)
        total = [a + (-1) ** (k + 1) / k * b for a, b in zip(total, term)]
    return np.concatenate(total[1:])


def prefixes(blocks, channels, depth):
    """Signatures of a piecewise log-linear path, at the start and after each block."""
    factors = (exp(block, channels, depth) for block in blocks)
    return list(itertools.accumulate(factors, product, initial=exp([], channels, depth)))


def log_blocks(path, degree, block):
    steps = np.diff(path, axis=0)
    runs = [steps[k : k + block] for k in range(0, len(steps), block)]
    return np.array([log(prefixes(run, steps.shape[1], degree)[-1]) for run in runs])


def level_terms(x_blocks, y_blocks, channels, depth):
    x, y = (prefixes(blocks, channels, depth)[-1] for blocks in (x_blocks, y_blocks))
    return np.array([a @ b for a, b in zip(x, y)])


def coefficients(x, y, static=None):
    """<step i of x, step j of y>, for a static kernel given as a function of two sets of points."""
    x, y = np.asarray(x, np.longdouble), np.asarray(y, np.longdouble)
    if static is None:
        return np.diff(x, axis=0) @ np.diff(y, axis=0).T
    return np.diff(np.diff(static(x, y), axis=0), axis=1)


def goursat(c, nodes=14):
    """Solve u_st = c u by Gauss collocation and Picard iteration, in extended precision.

    It goes by antidiagonals. Each edge holds u's derivative along it, at the Gauss points.
    """
    if not c.size:
        return np.longdouble(1)
    weights, integral = _gauss(nodes)
    rows, columns = c.shape
    u_s, u_t = (np.zeros((n, nodes), np.longdouble) for n in c.shape)
    corner = np.ones(rows, np.longdouble)
    for diagonal in range(rows + columns - 1):
        i = np.arange(max(0, diagonal - columns + 1), min(rows, diagonal + 1))
        j = diagonal - i
        g = c[i, j][:, None, None]
        u = term = (
            corner[i, None, None]
            + (u_s[i] @ integral.T)[:, :, None]
            + (u_t[j] @ integral.T)[:, None]
        )
        while abs(term).max() > 1e-20 * abs(u).max():
            term = g * (integral @ term @ integral.T)
            u = u + term
        corner[i] += u_t[j] @ weights
        u_s[i] += g[:, 0] * (u @ weights)
        u_t[j] += g[:, 0] * (weights @ u)
    return corner[-1] + u_s[-1] @ weights


@functools.cache
def _gauss(nodes):
    """Weights on [0, 1], and the matrix that integrates from 0 to each point."""
    with mpmath.workdps(50):
        guesses = np.polynomial.legendre.leggauss(nodes)[0]
        points = [
            (1 + mpmath.findroot(lambda x: mpmath.legendre(nodes, x), (g, g + 1e-12))) / 2
            for g in guesses
        ]
        inverse = mpmath.matrix([[p**k for k in range(nodes)] for p in points]) ** -1
        ends = [*points, mpmath.mpf(1)]
        matrix = (
            mpmath.matrix([[p ** (k + 1) / (k + 1) for k in range(nodes)] for p in ends]) * inverse
        )
        matrix = np.array([[np.longdouble(str(v)) for v in row] for row in matrix.tolist()])
    return matrix[-1], matrix[:-1]


def kernel(x, y, static=None):
    """The signature kernel, with long steps split so that every cell is mild."""
    c, parts = coefficients(x, y, static), []
    for path in (x, y):
        squares = coefficients(path, path, static).diagonal().astype(float)
        parts.append(np.maximum(np.ceil(np.sqrt(abs(squares))), 1).astype(int))
    c = c / np.outer(*parts)
    largest = float(abs(c).max(initial=0))
    nodes = 4 if largest < 1e-3 else 6 if largest < 0.1 else 9
    return goursat(c.repeat(parts[0], axis=0).repeat(parts[1], axis=1), nodes)


def gram(X, Y=None, static=None):
    if Y is not None:
        return np.array([[kernel(x, y, static) for y in Y] for x in X])
    upper = np.array(
        [[kernel(x, y, static) if j >= i else 0 for j, y in enumerate(X)] for i, x in enumerate(X)]
    )
    return upper + np.triu(upper, 1).T


def squared_distances(a, b):
    return ((a[:, None] - b[None]) ** 2).sum(axis=-1)


def rbf(bandwidth):
    return lambda a, b: np.exp(-squared_distances(a / bandwidth, b / bandwidth) / 2)


def brownian(rng, paths, length, channels, size=1.0):
    steps = rng.normal(size=(paths, length, channels))
    return np.cumsum(steps * size / math.sqrt(length * channels), axis=1)
