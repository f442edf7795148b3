"""Words, and the names of coordinates.

A word is a tuple of letters. In a signature a letter is a channel, counted from 0. In a
semimartingale signature it is a sorted tuple of channels, counted from 1, or (0,) for time.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from roughsig.algebra import lyndon
from roughsig.algebra.checks import checked_basis, coordinates, depth_from, require_words
from roughsig.algebra.tensors import size
from roughsig.paths.gate import integer

Word = tuple[Any, ...]
TIME = (0,)


def checked_word(word: Any, channels: float, name: str) -> Word:
    """A word of channels."""
    if isinstance(word, str) or not hasattr(word, "__iter__"):
        raise TypeError(f"{name} must be a tuple of channels, such as (0, 1), not {word!r}")
    letters = tuple(integer(letter, f"a letter of {name}", 0) for letter in word)
    if max(letters, default=0) >= channels:
        raise ValueError(f"{name} is {letters}, but the channels run from 0 to {channels - 1}")
    return letters


def checked_mode(mode: Any) -> str:
    if mode not in ("jump", "continuous"):
        raise ValueError(f'mode must be "jump" or "continuous", not {mode!r}')
    return mode


def position(word: Word, channels: int) -> int:
    """Where a word is in a signature."""
    return size(channels, len(word) - 1) + functools.reduce(lambda i, a: i * channels + a, word)


def signature_words(channels: int, depth: int) -> list[Word]:
    """The word of each coordinate of a signature, as a tuple of channels counted from 0."""
    channels, depth = integer(channels, "channels"), integer(depth, "depth")
    require_words(1, channels, depth, 64 + 8 * depth)
    return [w for k in range(1, depth + 1) for w in itertools.product(range(channels), repeat=k)]


def signature_labels(
    channels: int | Sequence[Any], depth: int, basis: str | None = None
) -> list[str]:
    """A name for each coordinate of a signature or, given a `basis`, of a log-signature.

    `channels` is their number or their names. Words are in round brackets, Lie brackets in square.

    >>> signature_labels(["t", "x"], 3, "lyndon")
    ['t', 'x', '[t,x]', '[t,[t,x]]', '[[t,x],x]']
    """
    named = (hasattr(channels, "__len__") and np.ndim(channels) > 0) or isinstance(channels, str)
    d = integer(len(channels) if named else channels, "channels")  # type: ignore[arg-type]
    depth = integer(depth, "depth")
    require_words(1, d, depth, 128 + 16 * depth)
    names = [str(name) for name in (channels if named else range(d))]  # type: ignore[union-attr]
    if basis is None or checked_basis(basis) == "tensor":
        return [f"({','.join(names[a] for a in word)})" for word in signature_words(d, depth)]
    words = lyndon.lyndon_words(d, depth)
    if basis == "words":
        digits = (level[:, None] // d ** np.arange(k)[::-1] % d for k, level in enumerate(words))
        return [f"({','.join(names[a] for a in w)})" for level in digits for w in level.tolist()]
    levels: list[list[str]] = [[], names]
    for k in range(2, depth + 1):
        levels.append([""] * len(words[k]))
        for j, *rows in lyndon.factors(d, k, words):
            for w, u, v in zip(*rows):
                levels[k][w] = f"[{levels[k - j][u]},{levels[j][v]}]"
    return [label for level in levels for label in level]


def split_levels(values: Any, channels: int, basis: str | None = None) -> list[Any]:
    """Views of levels 1..depth of signatures or, given a `basis`, of log-signatures.

    In tensor coordinates level k has k axes of channels, so `levels[1][..., i, j]` is word (i, j).
    """
    x, d = coordinates(values, "values"), integer(channels, "channels")
    depth = depth_from(x.shape[-1], d, basis if basis is None else checked_basis(basis), "values")
    ends = [0] + [lyndon.dimension(d, k, basis) for k in range(1, depth + 1)]
    levels = [x[..., start:stop] for start, stop in itertools.pairwise(ends)]
    if basis in ("lyndon", "words"):
        return levels
    return [level.reshape(*x.shape[:-1], *[d] * k) for k, level in enumerate(levels, 1)]


def merged(letters: Sequence[Word], mode: str) -> Word | None:
    """The bracket of semimartingale letters: their union, or None where it vanishes."""
    union = tuple(sorted(itertools.chain(*letters)))
    vanishes = len(letters) > 1 and (TIME in letters or (mode == "continuous" and len(union) > 2))
    return None if vanishes else union


@functools.lru_cache(1 << 14)
def word_product(u: Word, v: Word, mode: str | None) -> dict[Word, int]:
    """ua * vb = (u * vb)a + (ua * v)b + (u * v)[ab]. Without a `mode` the last term is absent."""
    if not u or not v:
        return {u + v: 1}
    ends = [(u[:-1], v, u[-1]), (u, v[:-1], v[-1])]
    if mode and (bracket := merged([u[-1], v[-1]], mode)):
        ends.append((u[:-1], v[:-1], bracket))
    total: Counter[Word] = Counter()
    for left, right, letter in ends:
        for word, count in word_product(left, right, mode).items():
            total[*word, letter] += count
    return dict(total)
