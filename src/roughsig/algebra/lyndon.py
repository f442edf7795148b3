"""Lyndon words, their brackets, and circuits between the bases of the free Lie algebra.

A word of length k is its index in level k: its letters, read as digits. The "words" basis keeps a
Lie element's tensor coordinates at the Lyndon words. The "lyndon" basis writes it in their standard
brackets P_w, and P_w is w plus later words, so the two differ by a triangular matrix (Reutenauer,
Free Lie Algebras, Theorem 5.1).
"""

import functools
from collections.abc import Iterator

import numpy as np

from roughsig._engine.memory import require
from roughsig._engine.rules import Rule
from roughsig.algebra.circuits import ONE, ZERO, Builder
from roughsig.algebra.tensors import size, taylor

Array = np.ndarray
Sparse = tuple[Array, Array, Array]  # rows in order, words and values
BASES = ("lyndon", "words", "tensor")


@functools.lru_cache(4096)
def count(d: int, k: int) -> int:
    """The number of Lyndon words of length k: every word is a power of a rotation of one."""
    return (d**k - sum(j * count(d, j) for j in range(1, k // 2 + 1) if k % j == 0)) // k


@functools.lru_cache(256)
def dimension(d: int, depth: int, basis: str | None) -> int:
    if basis in (None, "tensor"):
        return size(d, depth)
    return d if d <= 1 else sum(count(d, k) for k in range(1, depth + 1))


@functools.lru_cache(16)
def lyndon_words(d: int, depth: int) -> list[Array]:
    """By length, from 0. They are the prefixes of necklaces whose period is their length."""
    words, periods, found = np.arange(d), np.ones(d, np.int64), [np.arange(0), np.arange(d)]
    for k in range(2, depth + 1):
        least = words // d ** (periods - 1) % d
        parent, letter = np.nonzero(np.arange(d) >= least[:, None])
        words = words[parent] * d + letter
        periods = np.where(letter == least[parent], periods[parent], k)
        found.append(words[periods == k])
    return found


def _find(words: Array, among: Array) -> tuple[Array, Array]:
    """Whether each word is among those given in order, and where."""
    place = np.searchsorted(among, words)
    return np.append(among, -1)[place] == words, place


def factors(d: int, k: int, lyndon: list[Array]) -> Iterator[tuple[int, Array, Array, Array]]:
    """P_w = [P_u, P_v], v being the longest Lyndon suffix: its length, and rows of w, u and v."""
    rows = np.arange(len(lyndon[k]))
    for j in range(k - 1, 0, -1):
        heads, tails = np.divmod(lyndon[k][rows], d**j)
        found, v = _find(tails, lyndon[j])
        yield j, rows[found], np.searchsorted(lyndon[k - j], heads[found]), v[found]
        rows = rows[~found]


def _brackets(d: int, depth: int, whole: bool) -> list[Sparse]:
    """Each level's brackets as sums of words. Unless `whole`, the last keeps Lyndon words only."""
    lyndon, none = lyndon_words(d, depth), np.arange(0)
    levels: list[Sparse] = [(none, none, none), (np.arange(d), np.arange(d), np.ones(d))]
    bounds = [none, np.arange(d + 1)]
    for k in range(2, depth + 1):
        kept, parts = np.full(d**k, whole or k < depth), [(none, none, np.zeros(0))]
        kept[lyndon[k]] = True
        for j, w, u, v in factors(d, k, lyndon):
            (_, heads, a), (_, tails, b) = levels[k - j], levels[j]
            across = np.diff(bounds[j])[v]
            terms = np.diff(bounds[k - j])[u] * across
            what = f"the Lyndon basis of {d} channels at depth {depth}"
            require(48 * int(terms.sum()), what, 'use basis="words"')
            for some in np.array_split(np.arange(len(w)), terms.sum() // 2**20 + 1):
                row = np.repeat(some, terms[some])
                first = np.repeat(np.cumsum(terms[some]) - terms[some], terms[some])
                left, right = np.divmod(np.arange(len(row)) - first, across[row])
                left, right = left + bounds[k - j][u[row]], right + bounds[j][v[row]]
                x, y, value = heads[left], tails[right], a[left] * b[right]
                words = np.concatenate([x * d**j + y, y * d ** (k - j) + x])
                keep = np.flatnonzero(kept[words])
                keys = w[row[keep % max(1, len(row))]] * d**k + words[keep]
                keys, index = np.unique(keys, return_inverse=True)
                sums = np.bincount(index, np.concatenate([value, -value])[keep])
                parts.append((*np.divmod(keys[sums != 0], d**k), sums[sums != 0]))
        rows, words, values = map(np.concatenate, zip(*parts))
        order = np.argsort(rows, kind="stable")
        levels.append((rows[order], words[order], values[order]))
        bounds.append(np.searchsorted(rows[order], np.arange(len(lyndon[k]) + 1)))
    return levels


def _logarithm(build: Builder, x: list[Array], d: int, lyndon: list[Array]) -> list[Array]:
    """log(1 + x) at the Lyndon words, by r_m = c_m + r_(m+1) x, which needs r on their prefixes."""
    depth = len(lyndon) - 1
    c, prefixes = build.constant(taylor("log", depth)), {depth: np.arange(0)}
    for k in range(depth - 1, 0, -1):
        prefixes[k] = np.unique(np.concatenate([prefixes[k + 1], lyndon[k + 1]]) // d)
    r: list[Array] = []
    for m in range(depth - 1, -1, -1):
        stage = [np.arange(0)]
        for k in range(1, depth - m + 1):
            words = prefixes[k] if m else lyndon[k]
            terms = [
                (
                    r[i][np.searchsorted(prefixes[i], words // d ** (k - i))],
                    x[k - i][words % d ** (k - i)],
                )
                for i in range(1, k)
            ]
            if m or not terms:
                stage.append(build.new(ZERO, c[m + 1], x[k][words]))
            else:
                stage.append(build.new(x[k][words], *terms.pop()))
            if terms:  # a few words at a time, so that their slots stay in the cache
                factors = np.array(terms)
                for j in range(0, len(words), 1024):
                    to = np.tile(stage[k][j : j + 1024], len(terms))
                    build.add(to, *(factors[:, side, j : j + 1024].ravel() for side in (0, 1)))
        r = stage
    return r


@functools.lru_cache(16)
def conversion(d: int, depth: int, source: str, target: str) -> Rule:
    """From a basis, or from "signature" by its logarithm, to another basis."""
    lyndon, dense = lyndon_words(d, depth), source in ("signature", "tensor")
    lengths = [0] + [d**k if dense else len(lyndon[k]) for k in range(1, depth + 1)]
    build = Builder(sum(lengths))
    x = np.split(build.inputs[0], np.cumsum(lengths)[:-1])
    if source == "signature":
        x = _logarithm(build, x, d, lyndon)
    elif source == "tensor":
        x = [level[words] for level, words in zip(x, lyndon)]
    if target == "words" and source != "lyndon":
        return build.finish(x)

    for k, (rows, words, values) in enumerate(_brackets(d, depth, target == "tensor")):
        found, columns = _find(words, lyndon[k])
        later = found & (columns != rows)
        if source != "lyndon" and later.any():  # forward substitution
            x[k] = x[k] if source == "signature" else build.new(ZERO, ONE, x[k])
            build.add(x[k][columns[later]], build.constant(-values[later]), x[k][rows[later]])
        if target != "lyndon" and k:
            length, keep, into = (
                (d**k, rows >= 0, words) if target == "tensor" else (len(x[k]), found, columns)
            )
            sums = build.new(np.full(length, ZERO), ZERO, ZERO)
            build.add(sums[into[keep]], build.constant(values[keep]), x[k][rows[keep]])
            x[k] = sums
    return build.finish(x)
