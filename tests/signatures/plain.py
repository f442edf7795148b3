"""Signatures by their definition, one level at a time."""

import numpy as np


def levels(flat, d, unit):
    out, start = [np.array([unit])], 0
    while start < len(flat):
        out.append(flat[start : start + d ** len(out)])
        start += len(out[-1])
    return out


def multiply(a, b, depth):
    d = len(a[1])
    out = [np.zeros(d**k) for k in range(depth + 1)]
    for i, left in enumerate(a):
        for j, right in enumerate(b[: max(0, depth + 1 - i)]):
            out[i + j] = out[i + j] + np.outer(left, right).ravel()
    return out


def signature(blocks, d, depth):
    """The product of exp(block), each summed term by term."""
    s = [np.ones(1)] + [np.zeros(d**k) for k in range(1, depth + 1)]
    for block in blocks:
        term, x = s, levels(block, d, 0.0)
        for k in range(1, depth + 1):
            term = [level / k for level in multiply(term, x, depth)]
            s = [a + b for a, b in zip(s, term)]
    return np.concatenate(s[1:])


def check_gradient(function, x, gradient, cotangent, rng, tol=1e-6):
    """Compare a pullback with central differences along random directions."""
    for _ in range(2):
        step = 1e-5 * rng.normal(size=x.shape)
        slope = np.sum(cotangent * (function(x + step) - function(x - step))) / 2
        scale = np.sqrt(np.sum((gradient * step) ** 2))
        assert abs(slope - np.sum(gradient * step)) <= tol * scale + 1e-14
