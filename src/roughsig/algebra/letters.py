"""The algebra of the semimartingale signature (Teichmann, Aspects of Signatures, 2021).

Letters are time and multisets of channels. A letter's weight is its size, and words are truncated
by their total weight. With dX^a the product of the increments that a names, a sample multiplies the
signature on the right by

    jump:        exp(dt e_0) (1 + sum_a dX^a e_a)
    continuous:  exp(dt e_0 + sum_{|a| <= 2} dX^a e_a - 1/2 sum_ij dX^i dX^j e_i e_j)
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from roughsig._engine.bridge import apply, traceable
from roughsig._engine.memory import require
from roughsig._engine.rules import Rule
from roughsig.algebra.checks import Rowwise, coordinates, require_finite
from roughsig.algebra.circuits import ONE, ZERO, Builder
from roughsig.algebra.public import alike, moments
from roughsig.algebra.tries import Trie, product_circuit, segment_circuit, times_exp
from roughsig.algebra.words import TIME, Word, checked_mode, merged
from roughsig.paths.gate import integer

Array = np.ndarray


def semimartingale_words(
    channels: int, depth: int, time: bool = True, mode: str = "jump"
) -> list[Word]:
    """The word of each coordinate of `semimartingale_signature`, by weight and then in order.

    Channels count from 1, and time is (0,). So ((1,), (1, 1)) integrates X against [X, X].

    >>> semimartingale_words(1, 2, time=False)
    [((1,),), ((1,), (1,)), ((1, 1),)]
    """
    return SemimartingaleAlgebra(channels, depth, time, mode).words


@dataclass(frozen=True)
class SemimartingaleAlgebra:
    """Operations on the semimartingale signatures that have these settings."""

    channels: int
    depth: int
    time: bool = True
    mode: str = "jump"

    def __post_init__(self) -> None:
        for name in ("channels", "depth"):
            object.__setattr__(self, name, integer(getattr(self, name), name))
        if not isinstance(self.time, bool | np.bool_):
            raise TypeError(f"time must be True or False, not {self.time!r}")
        checked_mode(self.mode)
        self.require(1, 400 + 16 * self.depth)  # for the words themselves

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return _count(self.channels, self.depth, self.time, self.mode)

    def require(self, rows: int, itemsize: int) -> None:
        """Refuse at once so many signatures if they cannot fit in memory."""
        shown = f"{self.size:,}" if self.size < 10**18 else "over 10^18"
        what = (
            f"{rows:,} x {shown} coordinates ({self.channels:,} channels at depth {self.depth:,})"
        )
        require(rows * self.size * itemsize, what, "lower the depth")

    @property
    def words(self) -> list[Word]:
        return list(_words(self))

    @traceable
    def product(self, a: Any, b: Any) -> Any:
        """Chen's product: the signature over one period and then another."""
        a, b = alike(self._read(a, "a"), self._read(b, "b"), ("a", "b"))
        return apply(Rowwise(join_circuit(self), ("a", "b"), True), a, b)

    def to_stratonovich(self, signatures: Any) -> Any:
        """By Hoffman's exponential: the signature of the polygon with a channel for each letter."""
        return self._convert(signatures, "stratonovich")

    def to_ito(self, signatures: Any) -> Any:
        """The inverse of `to_stratonovich`, by Hoffman's logarithm."""
        return self._convert(signatures, "ito")

    def expected_brownian(
        self, duration: float = 1.0, *, drift: Any = None, covariance: Any = None
    ) -> Array:
        """The expected signature of Brownian motion, by default the standard one."""
        mean, spread = moments(self.channels, duration, drift, covariance)
        value = {(i + 1,): mean[i] for i in range(self.channels)} | {TIME: duration}
        value |= {(i + 1, j + 1): c for (i, j), c in np.ndenumerate(spread)}
        letters = _letters(self)
        step = np.array([value.get(a, 0.0) for a in letters], np.float64)
        return segment_circuit(_trie(self), len(letters))(np.zeros(self.size), step)

    def expected_walk(self, increments: Any, steps: int, duration: float = 1.0) -> Array:
        """The expected signature of even steps, each drawn independently from `increments`.

        These have shape (outcomes, channels), and are equally likely.
        """
        steps = integer(steps, "steps")
        sample = np.asarray(coordinates(increments, "increments"), float)
        sample = sample[:, None] if sample.ndim == 1 else sample
        if sample.shape[1:] != (self.channels,) or not len(sample):
            raise ValueError(
                f"increments must have shape (outcomes, {self.channels}), not {sample.shape}"
            )
        require_finite(sample, "increments")
        moments(1, duration, None, None)
        self.require(2 * len(sample), 8)
        if self.time:
            sample = np.insert(sample, 0, duration / steps, axis=1)
        total = np.zeros(self.size)
        power = step_circuit(self)(total, sample).mean(axis=0)
        for digit in f"{steps:b}":
            total = self.product(total, total)
            total = self.product(total, power) if digit == "1" else total
        return total

    @traceable
    def _convert(self, signatures: Any, kind: str) -> Any:
        x = self._read(signatures, "signatures")
        return apply(Rowwise(_hoffman(self, kind), ("signatures",), True), x)

    def _read(self, x: Any, name: str) -> Any:
        x = coordinates(x, name)
        if x.shape[-1] != self.size:
            raise ValueError(f"{name} has {x.shape[-1]} coordinates, but {self} has {self.size}")
        return x


@functools.lru_cache(64)
def _count(d: int, depth: int, time: bool, mode: str) -> int:
    """The coefficients of 1 / (1 - g(z)), g counting letters by weight; summed, and cut off."""
    words = [1]
    while len(words) <= depth and words[-1] < 10**18:
        sizes = range(1, min(len(words), depth if mode == "jump" else 2) + 1)
        words.append(sum((math.comb(d + k - 1, k) + (time and k == 1)) * words[-k] for k in sizes))
    return int(sum(words[1:]))


def _letters(algebra: SemimartingaleAlgebra) -> list[Word]:
    """By size, starting with those of the inputs: time, then each channel."""
    sizes = range(1, min(algebra.depth, algebra.depth if algebra.mode == "jump" else 2) + 1)
    channels = range(1, algebra.channels + 1)
    found = (itertools.combinations_with_replacement(channels, k) for k in sizes)
    return [*[TIME] * int(algebra.time), *itertools.chain(*found)]


@functools.lru_cache(16)
def _words(algebra: SemimartingaleAlgebra) -> tuple[Word, ...]:
    letters, levels = sorted(_letters(algebra)), [[()]]
    for k in range(1, algebra.depth + 1):
        levels.append([(a, *w) for a in letters if len(a) <= k for w in levels[k - len(a)]])  # type: ignore[misc]
    return tuple(itertools.chain(*levels[1:]))


@functools.lru_cache(16)
def _trie(algebra: SemimartingaleAlgebra) -> Trie:
    return Trie.of(_words(algebra), _letters(algebra))


@functools.lru_cache(16)
def step_circuit(algebra: SemimartingaleAlgebra) -> Rule:
    """From the signature and one sample's increments, time first, to the signature after it."""
    trie, letters, time = _trie(algebra), _letters(algebra), int(algebra.time)
    build = Builder(len(trie), algebra.channels + time)
    state, increments = build.inputs
    slot = dict(zip(letters, increments))
    for _, group in itertools.groupby(letters[len(slot) :], len):
        heads, lasts = zip(*[(slot[a[:-1]], slot[a[-1:]]) for a in group])
        slot.update(zip(letters[len(slot) :], build.new(ZERO, heads, lasts)))
    last = np.array(list(slot.values()))[trie.letter]
    s, parent = np.append(ONE, state), trie.parent
    if algebra.mode == "jump":
        timed = trie.letter < time
        s = times_exp(build, s, [(parent, np.where(timed, last, ZERO))])
        w = np.flatnonzero(~timed[1:]) + 1
        s[w] = build.new(s[w], s[parent[w]], last[w])
        return build.finish([s[1:]])
    single = (trie.letter >= time) & (trie.letter < len(increments))
    single[0] = False
    w, second = np.flatnonzero(single & single[parent]), np.full(len(s), ZERO)
    pairs, index = np.unique(np.stack([last[parent[w]], last[w]]), axis=1, return_inverse=True)
    second[w] = build.new(ZERO, build.new(ZERO, *pairs), build.constant(-0.5))[index.ravel()]
    return build.finish([times_exp(build, s, [(parent, last), (parent[parent], second)])[1:]])


@functools.lru_cache(16)
def join_circuit(algebra: SemimartingaleAlgebra) -> Rule:
    return product_circuit(_trie(algebra))


def _merges(word: Word, mode: str, kind: str) -> Iterator[tuple[Word, float]]:
    """Each way to merge consecutive letters, weighted by the series of exp or of log."""
    if not word:
        yield (), 1.0
    for n in range(1, len(word) + 1):
        if letter := merged(word[:n], mode):
            weight = 1 / math.factorial(n) if kind == "stratonovich" else (-1) ** (n - 1) / n
            yield from (((letter, *rest), weight * c) for rest, c in _merges(word[n:], mode, kind))


@functools.lru_cache(16)
def _hoffman(algebra: SemimartingaleAlgebra, kind: str) -> Rule:
    index = {word: k for k, word in enumerate(_words(algebra))}
    terms = [(k, index[v], c) for w, k in index.items() for v, c in _merges(w, algebra.mode, kind)]
    (rows, columns, weights), build = map(np.array, zip(*terms)), Builder(len(index))
    out = build.new(np.full(len(index), ZERO), ZERO, ZERO)
    build.add(out[rows], build.constant(weights), build.inputs[0][columns])
    return build.finish([out])
