"""The random weights of a reservoir, in a form that SIMD lanes read without gathering.

A matrix is a sum of terms. In each term, every block of 8 consecutive units reads 8 consecutive
units, cyclically, from a start of its own, and weights them one by one. The block is 8 on every
machine, and the stream of `RandomState` never changes, so a seed names one reservoir for good.
"""

import math
from typing import NamedTuple

import numpy as np

from roughsig._engine import memory
from roughsig._engine.lanes import WIDTH, aligned

BLOCK = 8
MATRICES = ("permutation", "sparse", "dense")


class Weights(NamedTuple):
    """A_i, b_i and Z_0, with the units padded by zeros to whole blocks and cut into lanes."""

    values: np.ndarray  # (vectors, channels, terms, WIDTH)
    starts: np.ndarray  # (vectors, channels, terms)
    biases: np.ndarray  # (vectors, channels, WIDTH)
    initial: np.ndarray  # (vectors * WIDTH,)
    width: int
    norm: float  # a bound on the operator norm of each A_i

    def dense(self) -> tuple[np.ndarray, np.ndarray]:
        """A as (channels, width, width) and b as (channels, width)."""
        vector, channel, _, lane = np.indices(self.values.shape)
        rows, columns = vector * WIDTH + lane, (self.starts[..., None] + lane) % self.width
        matrices = np.zeros((self.biases.shape[1], len(self.initial), self.width))
        np.add.at(matrices, (channel, rows, columns), self.values)
        return matrices[:, : self.width], np.hstack(list(self.biases))[:, : self.width]


def draw(channels: int, width: int, matrices: str, gain: float, bias: float, seed: int) -> Weights:
    """Rows of A_i have mean square length gain^2; b_i and Z_0 have deviations `bias` and 1."""
    terms = {"permutation": 1, "sparse": 4, "dense": width}[matrices]
    what = f"a {matrices} reservoir of width {width} on {channels} channels"
    memory.require(32 * channels * (terms + 1) * width, what, "use a smaller width")
    random = np.random.RandomState(np.random.MT19937(seed))
    blocks = -(-width // BLOCK)
    initial, biases = random.normal(size=width), bias * random.normal(size=(channels, width))
    if matrices == "dense":  # a term is a cyclic diagonal
        values = random.normal(size=(channels, terms, width))
        starts = np.add.outer(
            np.zeros((channels, 1), int) + range(terms), BLOCK * np.arange(blocks)
        )
        norm = 2 + 8 / math.sqrt(width)  # exceeded with probability below exp(-32)
    else:  # a term shuffles the whole blocks, rotates all units and flips signs
        values = random.choice([-1.0, 1.0], size=(channels, terms, width))
        starts = np.tile(BLOCK * np.arange(blocks), (channels, terms, 1))
        for term in starts.reshape(-1, blocks):
            random.shuffle(term[: width // BLOCK])
            term += random.randint(width)
        norm = math.sqrt(terms)

    def in_lanes(array: np.ndarray) -> np.ndarray:
        padded = np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -width % BLOCK)])
        moved = np.moveaxis(padded.reshape(*array.shape[:-1], -1, WIDTH), -2, 0)
        out = aligned(moved.shape)
        out[...] = moved
        return out

    starts = np.add.outer(starts, np.arange(0, BLOCK, WIDTH)).reshape(channels, terms, -1) % width
    return Weights(
        in_lanes(values * (gain / math.sqrt(terms))),
        np.ascontiguousarray(np.moveaxis(starts, -1, 0), np.int64),
        in_lanes(biases),
        in_lanes(initial).ravel(),
        width,
        gain * norm,
    )
