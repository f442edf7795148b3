"""Signatures of whole paths and of their parts.

Each function takes what the input gate takes, and gives a tensor with gradients for a tensor. A
`RoughPath` counts the ends of its blocks as its points. Arrays on a GPU are computed there, and
`device="cuda"` takes arrays on the host there and back.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from roughsig._engine.bridge import apply, placed, traceable
from roughsig._engine.memory import require
from roughsig.algebra.checks import checked_basis, require_words
from roughsig.algebra.lyndon import dimension
from roughsig.algebra.tries import Trie, product_circuit, segment_circuit
from roughsig.algebra.words import checked_word, position
from roughsig.paths.gate import Batch, Paths, as_batch, integer
from roughsig.signatures.intervals import segment_scan
from roughsig.signatures.operations import OverIntervals, Scanned
from roughsig.signatures.scan import Scan, counted

Array = np.ndarray
Log = str | bool | None


@traceable
def signature(
    paths: Paths,
    depth: int | None = None,
    *,
    words: Sequence[Sequence[int]] | None = None,
    device: Any = None,
) -> Any:
    """The iterated integrals of each path: levels 1..depth, flat, in lexicographic order.

    Paths of shape (..., length, channels), or a list of them, give (..., coordinates). Instead of a
    depth, `words` may list the coordinates wanted, as tuples of channels counted from 0; the cost
    then goes with their lengths, however many channels there are.

    >>> signature([[0, 0], [1, 0], [1, 1]], 2).tolist()
    [1.0, 1.0, 0.5, 1.0, 0.0, 0.5]
    """
    if (depth is None) == (words is None):
        raise TypeError("signature needs either a depth or words, and not both")
    batch = as_batch(paths)
    return _whole(batch, depth, None, device) if words is None else _chosen(batch, words)


@traceable
def logsignature(paths: Paths, depth: int, basis: str = "lyndon", *, device: Any = None) -> Any:
    """The logarithm of each signature.

    `basis` is "lyndon" for the coefficients of Lyndon brackets, as in iisignature; "words" for the
    tensor coordinates at Lyndon words, as in Signatory; or "tensor" for all tensor coordinates.

    >>> logsignature([[0, 0], [1, 0], [1, 1]], 2).tolist()
    [1.0, 1.0, 0.5]
    """
    return _whole(as_batch(paths), depth, checked_basis(basis), device)


@traceable
def expected_signature(paths: Paths, depth: int, *, device: Any = None) -> Any:
    """The mean signature of a sample: (..., paths, length, channels) gives (..., coordinates)."""
    batch = as_batch(paths)
    if not batch.shape or not batch.shape[-1]:
        raise ValueError(
            "paths must be a sample, of shape (paths, length, channels), and not empty"
        )
    depth, count = integer(depth, "depth"), batch.shape[-1]
    require_words(len(batch) // count, batch.channels, depth, batch.dtype.itemsize)
    # Signatures are summed a part at a time, in about the memory of the paths themselves.
    length, index = dimension(batch.channels, depth, None), np.arange(len(batch)).reshape(-1, count)
    chunk = max(1, max(math.prod(batch.values.shape), 1 << 20) // (length * max(len(index), 1)))
    total: Any = 0
    for first in range(0, count, chunk):
        part = index[:, first : first + chunk]
        starts, stops = batch.offsets[part.ravel()], batch.offsets[part.ravel() + 1]
        stops = stops - (not batch.degree)
        operation = OverIntervals(batch.layout(), starts, stops, depth, None, True)
        found = apply(placed(operation, device), batch.values)
        total = total + (found.reshape(*part.shape, length) / count).sum(1)
    return total.reshape(*batch.shape[:-1], length)


@traceable
def prefix_signatures(paths: Paths, depth: int, *, log: Log = None) -> Any:
    """The signature from the start to each point, the first all zero: (..., length, coordinates).

    A list of paths gives a list. `log` asks for logarithms: True, or a basis of `logsignature`.
    """
    batch, depth, basis = as_batch(paths), integer(depth, "depth"), _basis(log)
    counts = _points(batch)
    if batch.degree:
        ends = counted(counts)
        return _parts(batch, counts, np.zeros_like(ends), ends, depth, basis)
    require_words(int(batch.offsets[-1]), batch.channels, depth, batch.dtype.itemsize)
    settings, length = (batch.channels, depth), dimension(batch.channels, depth, basis)
    operation = Scanned(batch.layout(), segment_scan, settings, length, True, basis)
    return by_path(apply(operation, batch.values), batch, counts)


@traceable
def window_signatures(
    paths: Paths, depth: int, window: int, step: int = 1, *, log: Log = None, device: Any = None
) -> Any:
    """The signature of points 0..window-1, then of the window `step` points on, and so on.

    The result has shape (..., windows, coordinates), and a list of paths gives a list. Points after
    the last whole window are not used. `log` is as in `prefix_signatures`.
    """
    batch, window, step = as_batch(paths), integer(window, "window"), integer(step, "step")
    points = _points(batch)
    if not len(batch):
        window = 1
    sizes = points.tolist() or [1]
    if min(sizes) < window:
        raise ValueError(
            f"window is {window} points, but {batch.label(int(points.argmin()))} has only "
            f"{min(sizes)}; the layout is (..., length, channels)"
        )
    step = min(step, max(sizes))
    counts = (points - (window - step)) // step
    firsts = counted(counts) * step
    lasts = firsts + (window - 1)
    return _parts(batch, counts, firsts, lasts, integer(depth, "depth"), _basis(log), None, device)


@traceable
def interval_signatures(
    paths: Paths, depth: int, intervals: Any, *, log: Log = None, device: Any = None
) -> Any:
    """The signature from point i to point j, both included, for each pair (i, j) of `intervals`.

    The result has shape (..., intervals, coordinates). Every path takes the same intervals, which
    may overlap and come in any order. `log` is as in `prefix_signatures`.
    """
    batch, pairs = as_batch(paths), np.asarray(intervals)
    if not pairs.size:
        pairs = np.empty((0, 2), np.int64)
    if pairs.dtype.kind not in "iu":
        raise TypeError(f"intervals must hold indices of points, not {pairs.dtype}")
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise ValueError(f"intervals must have shape (intervals, 2), not {pairs.shape}")
    (firsts, lasts), points = pairs.astype(np.int64).T, _points(batch)
    if len(batch) and (wrong := (firsts < 0) | (firsts > lasts) | (lasts >= points.min())).any():
        k = wrong.argmax()
        raise ValueError(
            f"intervals[{k}] is ({firsts[k]}, {lasts[k]}), but needs 0 <= first <= last <= "
            f"{points.min() - 1}, the last point of {batch.label(int(points.argmin()))}"
        )
    depth, counts = integer(depth, "depth"), np.full(len(batch), len(pairs))
    require_words(len(batch) * len(pairs), batch.channels, depth, batch.dtype.itemsize)
    ends = np.tile(firsts, len(batch)), np.tile(lasts, len(batch))
    return _parts(batch, counts, *ends, depth, _basis(log), len(pairs), device)


def dyadic_intervals(length: int, levels: int) -> Array:
    """The whole of a path of `length` points, its halves, its quarters, ...: 2^levels - 1 pairs."""
    length, levels = integer(length, "length", 2), integer(levels, "levels")
    if levels > (most := (length - 1).bit_length()):
        raise ValueError(f"a path of {length} points has at most {most} levels, not {levels}")
    cuts = [np.arange(2**k + 1) * (length - 1) // 2**k for k in range(levels)]
    return np.concatenate([np.stack([ends[:-1], ends[1:]], axis=1) for ends in cuts])


def by_path(rows: Any, batch: Batch, counts: Array, each: int | None = None) -> Any:
    """Rows as (..., each, coordinates), or as a list if paths have their own `counts`."""
    if batch.ragged and each is None:
        ends = np.cumsum(counts).tolist()
        return [rows[start:stop] for start, stop in zip([0, *ends], ends)]
    each = int(counts[0]) if len(counts) else each or 0
    return rows.reshape(*batch.shape, each, rows.shape[-1])


def _basis(log: Log) -> str | None:
    return "lyndon" if log is True else None if log in (None, False) else checked_basis(log, "log")


def _points(batch: Batch) -> Array:
    return batch.lengths + bool(batch.degree)


def _whole(batch: Batch, depth: Any, basis: str | None, device: Any = None) -> Any:
    depth, offsets = integer(depth, "depth"), batch.offsets
    # A basis of Lyndon words also needs tables, of some tens of bytes a word.
    require_words(len(batch), batch.channels, depth, batch.dtype.itemsize, 64 * bool(basis))
    stops = offsets[1:] if batch.degree else offsets[1:] - 1
    operation = OverIntervals(batch.layout(), offsets[:-1], stops, depth, basis, True)
    found = apply(placed(operation, device), batch.values)
    return found.reshape(*batch.shape, found.shape[-1])


def _parts(
    batch: Batch, counts: Array, firsts: Array, lasts: Array, depth: int, basis: str | None,
    each: int | None = None, device: Any = None,
) -> Any:  # fmt: skip
    require_words(len(firsts), batch.channels, depth, batch.dtype.itemsize)
    origins = batch.offsets[:-1].repeat(counts)
    operation = OverIntervals(batch.layout(), origins + firsts, origins + lasts, depth, basis)
    return by_path(apply(placed(operation, device), batch.values), batch, counts, each)


def _chosen(batch: Batch, words: Any) -> Any:
    if not hasattr(words, "__iter__"):
        raise TypeError(f"words must be a list of tuples of channels, not {words!r}")
    channels = batch.channels or np.inf
    words = tuple(checked_word(word, channels, f"words[{k}]") for k, word in enumerate(words))
    if not words or not all(words):
        raise ValueError("words must hold at least one word, and no empty one")
    if batch.degree > 1:  # a block's exponential needs every part of a word
        columns = np.array([position(word, batch.channels) for word in words])
        return _whole(batch, max(map(len, words)), None)[..., columns]
    require(64 * sum(len(word) ** 2 for word in words), "these words", "ask for shorter ones")
    count = len(words)
    # With their suffixes, words can be joined by Chen's identity. For short ones that costs less
    # than leaving a long path's lanes empty.
    joined = len(batch) <= 2 and batch.offsets[-1] > 5000 and max(map(len, words)) <= 8
    if joined:
        words += tuple(word[k:] for word in words for k in range(1, len(word)))
    columns = _prefixes(words)[1][:count]
    operation = Scanned(
        batch.layout(), _word_scan, (words, batch.channels, joined), count, False, None, columns
    )
    return apply(operation, batch.values).reshape(*batch.shape, count)


@functools.lru_cache(16)
def _prefixes(words: tuple[tuple[int, ...], ...]) -> tuple[list[tuple[int, ...]], Array]:
    """All their prefixes, and where the words are among them."""
    prefixes = dict.fromkeys(word[:k] for word in words for k in range(1, len(word) + 1))
    index = {prefix: i for i, prefix in enumerate(prefixes)}
    return list(prefixes), np.array([index[word] for word in words])


@functools.lru_cache(16)
def _word_scan(words: tuple[tuple[int, ...], ...], channels: int, joined: bool) -> Scan:
    trie = Trie.of(_prefixes(words)[0], range(channels))
    join = functools.cache(lambda: product_circuit(trie)) if joined else None
    return Scan(segment_circuit(trie, channels), join)
