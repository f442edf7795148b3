"""Sets of words that hold their own prefixes, and circuits that multiply tensors on them."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from roughsig._engine.rules import Rule
from roughsig.algebra.circuits import ONE, ZERO, Builder
from roughsig.algebra.tensors import size

Array = np.ndarray
# One summand of a tensor g, for each word w = uv: the index of u and the slot of g[v], or ZERO.
Term = tuple[Array, Array]


@dataclass(frozen=True, eq=False)
class Trie:
    """Word i is word `parent[i]` followed by `letter[i]`. Word 0 is empty, and its own parent."""

    parent: Array
    letter: Array

    def __len__(self) -> int:
        return len(self.parent) - 1

    @classmethod
    def of(cls, words: Sequence[tuple], letters: Sequence[Hashable]) -> "Trie":
        """From a list in which each word follows its prefixes."""
        index = {word: i for i, word in enumerate([(), *words])}
        code = {letter: i for i, letter in enumerate(letters)}
        pairs = [(0, 0)] + [(index[word[:-1]], code[word[-1]]) for word in words]
        return cls(*np.array(pairs).T)

    @classmethod
    def dense(cls, d: int, depth: int, backwards: bool) -> "Trie":
        """All words in their usual order, read from the last letter to the first if `backwards`."""
        parent, letter = [np.zeros(1, np.int64)], [np.zeros(1, np.int64)]
        for k in range(depth):
            high, low = np.divmod(np.arange(d ** (k + 1)), d**k if backwards else d)
            parent.append((low if backwards else high) + (size(d, k - 1) + 1 if k else 0))
            letter.append(high if backwards else low)
        return cls(np.concatenate(parent), np.concatenate(letter))


def times_exp(build: Builder, s: Array, terms: Sequence[Term]) -> Array:
    """The slots of s exp(g), by Horner's rule r_k = s + r_(k+1) g / (k + 1).

    Entry 0 of s, and of the result, is the empty word's ONE.
    """
    stages, needed = [], np.arange(1, len(s))
    while len(needed):
        stages.append(needed)
        heads = np.concatenate([u[needed][g[needed] != ZERO] for u, g in terms])
        needed = np.unique(heads[heads > 0])
    r = s
    for k, needed in reversed(list(enumerate(stages))):
        stage = s.copy()
        for u, g in terms:
            w = needed[g[needed] != ZERO]
            factors, index = np.unique(g[w], return_inverse=True)
            if k:
                factors = build.new(ZERO, factors, build.constant(1 / (k + 1)))
            stage[w] = build.new(stage[w], r[u[w]], factors[index])
        r = stage
    return r


def segment_circuit(trie: Trie, channels: int) -> Rule:
    """From a signature on these words and a straight segment, to the signature after it."""
    build = Builder(len(trie), channels)
    s, z = build.inputs
    return build.finish([times_exp(build, np.append(ONE, s), [(trie.parent, z[trie.letter])])[1:]])


def product_circuit(trie: Trie) -> Rule:
    """Chen's product, on words that hold their suffixes too."""
    build, parent, letters = Builder(len(trie), len(trie)), trie.parent, trie.letter.max() + 1
    a, b = (np.append(ONE, factor) for factor in build.inputs)
    keys = (parent * letters + trie.letter)[1:]
    order = np.argsort(keys)
    out = np.append(ONE, build.new(a[1:], ONE, b[1:]))
    head, tail = parent, np.zeros_like(parent)  # each word, cut j letters from its end
    while (w := np.flatnonzero(head)).size:
        longer = tail[parent[w]] * letters + trie.letter[w]
        tail[w] = 1 + order[np.searchsorted(keys, longer, sorter=order)]
        build.add(out[w], a[head[w]], b[tail[w]])
        head = parent[head]
    return build.finish([out[1:]])


@functools.lru_cache(16)
def dense_circuit(d: int, depth: int, backwards: bool) -> Rule:
    """Multiplies a whole signature by a segment: from the left if `backwards`."""
    return segment_circuit(Trie.dense(d, depth, backwards), d)
