"""Means of a kernel over samples: the losses of generative models, for arrays and tensors alike."""

from dataclasses import replace
from typing import Any

import numpy as np

from roughsig._engine.bridge import framework, traceable
from roughsig.paths.gate import Batch, Paths, as_batch, namespace, require_same_channels

_SMALL_SAMPLE = 12  # Many samples of up to this size are quicker in one call than in one each.


@traceable
def mmd_squared(X: Paths, Y: Paths, kernel: Any) -> Any:
    """The unbiased estimate of E k(X, X') + E k(Y, Y') - 2 E k(X, Y), which may be negative.

    `X` is (..., n, length, channels) or a list of n paths, and `Y` likewise with m paths. The
    leading axes broadcast, and give the shape of the result. The kernel's `tol` applies to each of
    the three terms, not to their difference. Tensors give a tensor, with gradients.
    """
    x, y = sample(X, "X"), sample(Y, "Y")
    _check(x, y, y.shape[:-1], kernel)
    across = _across(x, y, kernel)
    return _like(across, _within(x, kernel)) + _like(across, _within(y, kernel)) - 2 * across


@traceable
def kernel_score(ensemble: Paths, observed: Paths, kernel: Any) -> Any:
    """E k(X, X') - 2 E k(X, y), without bias: a proper score of a forecast, lower being better.

    `ensemble` is (..., m, length, channels) or a list of m paths, and `observed` is
    (..., length, channels). The leading axes broadcast, so one ensemble may be scored on many
    observed paths; the mean is then `mmd_squared` less a term that the ensemble does not change.
    """
    x, y = sample(ensemble, "ensemble"), as_batch(observed, "observed")
    _check(x, y, y.shape, kernel)
    if len(x.shape) == 1 and y.shape:
        across = _mean(kernel.gram(y, x))
    else:
        across = _mean(kernel(x, replace(y, shape=(*y.shape, 1))))
    return _like(across, _within(x, kernel)) - 2 * across


def sample(paths: Paths, name: str) -> Batch:
    """Paths whose last leading axis counts a sample, which must have pairs."""
    batch = as_batch(paths, name)
    if not batch.shape or batch.shape[-1] < 2:
        size = batch.shape[-1] if batch.shape else 1
        hint = "" if batch.shape else f"; if each row is a path, pass {name}[..., None]"
        raise ValueError(
            f"{name} must be at least 2 paths, as (paths, length, channels), but has {size}{hint}"
        )
    return batch


def require_kernel(kernel: Any) -> None:
    if isinstance(kernel, type) or not hasattr(kernel, "gram"):
        raise TypeError(
            f"kernel must be a SignatureKernel, such as SignatureKernel(RBF(1.0)), not {kernel!r}"
        )


def _check(x: Batch, y: Batch, leading: tuple[int, ...], kernel: Any) -> None:
    require_kernel(kernel)
    require_same_channels(x, y)
    framework(x.values, y.values)
    try:
        np.broadcast_shapes(x.shape[:-1], leading)
    except ValueError:
        raise ValueError(
            f"the leading axes of {x.name}, {x.shape[:-1]}, do not broadcast with those of "
            f"{y.name}, {leading}"
        ) from None


def _across(x: Batch, y: Batch, kernel: Any) -> Any:
    """The mean of k over pairs with one path from each sample."""
    if len(x.shape) == 1:
        return _mean(_mean(kernel.gram(y, x)))
    if len(y.shape) == 1:
        return _mean(_mean(kernel.gram(x, y)))
    rows, columns = (*x.shape, 1), (*y.shape[:-1], 1, y.shape[-1])
    return _mean(_mean(kernel(replace(x, shape=rows), replace(y, shape=columns))))


def _within(x: Batch, kernel: Any) -> Any:
    """The mean of k over distinct pairs of each sample."""
    *leading, n = x.shape
    if not leading:
        gram = kernel.gram(x)
        return (namespace(gram).triu(gram, k=1) * (2 / (n * (n - 1)))).sum()
    paths = np.arange(len(x)).reshape(x.shape)
    if n <= _SMALL_SAMPLE or not len(x):
        i, j = np.triu_indices(n, 1)
        return _mean(kernel(_take(x, paths[..., i]), _take(x, paths[..., j])))
    means = [_within(_take(x, one), kernel) for one in paths.reshape(-1, n)]
    return namespace(*means).stack(means).reshape(tuple(leading))


def _take(x: Batch, paths: np.ndarray) -> Batch:
    """Paths of a batch of equal lengths, by their flat indices."""
    length = int(x.lengths.max(initial=1))
    rows = (paths[..., None] * length + np.arange(length)).ravel()
    offsets = np.arange(paths.size + 1, dtype=np.int64) * length
    return replace(x, values=x.values[rows], offsets=offsets, shape=paths.shape)


def _mean(values: Any) -> Any:
    """Over the last axis, dividing first so that a mean which fits the type cannot overflow."""
    return (values / values.shape[-1]).sum(-1)


def _like(model: Any, term: Any) -> Any:
    """A term that no tensor entered, as a tensor like the others."""
    if framework(term) == framework(model):
        return term
    if framework(model) == "torch":
        return model.new_tensor(np.asarray(term))
    return namespace(model).asarray(term, dtype=model.dtype)
