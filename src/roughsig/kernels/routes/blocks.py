"""The block route: cut each path by size, and give the tensor cell each block's signature.

At order 1 the sweep multiplies the blocks' truncated signatures, so no logarithm is needed, and
a cell costs one step of the recurrence. Degrees are even, since an odd one leaves a bias.
"""

import math
from dataclasses import dataclass

import numpy as np

from roughsig._engine import memory, threads
from roughsig._engine.compile import compiled
from roughsig.algebra import tensors
from roughsig.kernels.cells.tensor import TensorRule
from roughsig.kernels.lift import Proposal, Swept
from roughsig.kernels.pieces import Pieces, split
from roughsig.kernels.problem import Gram, Problem
from roughsig.kernels.schedule import Lifted
from roughsig.kernels.sources import Products
from roughsig.signatures.blocks import block_signatures, block_signatures_pullback

_WIDEST = 12_000  # coordinates in a block


@compiled
def _mark_cuts(
    steps: np.ndarray, sizes: np.ndarray, size: float, longest: float, cut: np.ndarray,
    state: np.ndarray,
) -> None:  # fmt: skip
    """Mark each step that starts a block. `state` holds the block so far, so calls can chain.

    A block ends before |increment|^2 + 2 |area| passes size^2. Loops can cancel in both and still
    build up higher levels, so it also ends after 64 moves of size / 4, or a length of `longest`.
    """
    d = steps.shape[1]
    move, recent, area = state[:d], state[d : 2 * d], state[2 * d + 2 :]
    moves, length, row = state[2 * d], state[2 * d + 1], 0
    while row < len(steps):
        reach = near = swept = 0.0
        pair = 0
        for k in range(d):
            for j in range(k):
                area[pair] += move[j] * steps[row, k] - move[k] * steps[row, j]
                swept += area[pair] ** 2
                pair += 1
        for k in range(d):
            move[k] += steps[row, k]
            recent[k] += steps[row, k]
            reach, near = reach + move[k] ** 2, near + recent[k] ** 2
        if 16 * near > size**2:
            moves += 1
            for k in range(d):
                recent[k] = 0.0
        room = size**2 - reach
        if length and (room < 0 or 2 * swept > room**2 or moves > 64 or length > longest):
            cut[row], moves, length = True, 0.0, 0.0
            for k in range(len(state)):
                state[k] = 0.0
        else:
            length, row = length + sizes[row], row + 1
    state[2 * d], state[2 * d + 1] = moves, length


@dataclass(frozen=True)
class Blocks:
    degree: int
    size: float
    hopeful: bool = False  # whether the size rests on a check of every pair, and not on a bound

    def describe(self, pieces: Pieces) -> str:
        return f"high-order blocks, degree {self.degree}"

    def cut(self, pieces: Pieces) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Steps short enough to cut between, the parts of each piece, the first step of each
        block and, last, the end; and each path's first block, likewise."""
        steps, sizes, offsets, d = pieces.values, pieces.sizes, pieces.offsets, pieces.channels
        parts = np.broadcast_to(1, len(sizes))
        if sizes.max() > self.size:
            parts = np.maximum(np.ceil(sizes / self.size), 1).astype(np.int64)
            row, offsets = split(pieces, parts)
            steps, sizes = (steps / parts[:, None])[row], (sizes / parts)[row]
        cut, longest = np.zeros(len(steps) + 1, bool), self.size * 8.0**self.degree

        def mark(path: int) -> None:
            state = np.zeros(d * (d + 3) // 2 + 2)
            for first in range(offsets[path], offsets[path + 1], 1 << 22):
                rows = slice(first, min(first + (1 << 22), offsets[path + 1]))
                _mark_cuts(steps[rows], sizes[rows], self.size, longest, cut[rows], state)

        threads.run(mark, range(len(pieces)), len(steps) * d * d * 1e-9)
        cut[offsets] = True
        runs = np.flatnonzero(cut)
        return steps, parts, runs, np.searchsorted(runs, offsets)

    def partition(self, pieces: Pieces) -> np.ndarray:
        """The cuts of one path, counted in pieces."""
        _, parts, runs, _ = self.cut(pieces)
        ends = np.cumsum(np.repeat(1 / parts, parts)) - 1
        return np.concatenate([[0.0], ends[runs[1:] - 1]]).round(9)

    def lift(self, problem: Problem) -> Swept:
        d = problem.pieces.channels
        steps, parts, runs, offsets = self.cut(problem.pieces)
        size = 16 * len(runs) * tensors.size(d, self.degree)
        memory.require(size, "lifting these paths", "use a larger tol, or fewer paths at once")
        signatures, rule = block_signatures(steps, runs, self.degree), TensorRule(1, d, self.degree)

        def unlift(gradient: np.ndarray) -> np.ndarray:
            gradient = block_signatures_pullback(gradient, steps, runs, self.degree)
            if len(gradient) == len(parts):
                return gradient
            return np.add.reduceat(gradient, np.cumsum(parts) - parts) / parts[:, None]

        def twin() -> Swept:
            """Neighbouring blocks joined in twos."""
            counts = np.diff(offsets)
            even = np.insert(signatures, offsets[1:][counts % 2 == 1], 0.0, axis=0)
            joined = tensors.product(even[::2].copy(), even[1::2].copy(), d)
            halved = np.concatenate([[0], np.cumsum((counts + 1) // 2)])
            return Swept(Lifted(joined, halved, Products()), rule)

        return Swept(Lifted(signatures, offsets, Products()), rule, unlift, twin)

    def error(self, problem: Problem, blocks: float) -> float:
        """The dropped level of a block of this size, for a line or a Brownian motion, summed.

        Errors of many blocks mostly cancel, and few partners see much of them. That is counted on
        only where every pair is checked.
        """
        q = self.degree + 1
        unit = self.size**q / min(math.factorial(q), math.sqrt(2**q * math.factorial(q)))
        hoped = max(1.0, 1.5 * math.sqrt(blocks) / problem.pieces.channels)
        slope = 0.3 * q / self.size if problem.differentiated else 0.0
        return unit * max(hoped if self.hopeful else 2 * blocks, slope)

    def predict(
        self, problem: Problem, lift: Swept, amplification: np.ndarray
    ) -> tuple[float, float]:
        """The error, and how many times larger the twin's should be at the least."""
        error = self.error(problem, lift.lifted.counts.max()) * amplification.max()
        return float(error), 2 ** (self.degree / 2) / 4


def lifting_cost(pieces: Pieces, depth: int) -> float:
    size = float(tensors.size(pieces.channels, depth))
    return len(pieces.values) * (1.5 * size + 60 * pieces.channels)


def propose(
    problem: Problem, target: float, amplification: float, hopeful: bool, limit: float
) -> Proposal:
    """The cheapest degree and size within `target`, if any costs less than `limit`."""
    pieces, d, best = problem.pieces, problem.pieces.channels, Proposal(limit, math.inf, None)
    cutting = len(pieces.values) * 50.0 * (d * d + 4)
    degrees = [m for m in (2, 4, 6, 8) if tensors.size(d, m) <= _WIDEST]
    if not degrees or 4 * cutting > limit or pieces.sizes.sum() > 4.0 * len(pieces.values):
        return best
    hopeful = hopeful and problem.pairs.count >= 64 and isinstance(problem.pairs, Gram)

    # Count the blocks of one large path at two sizes. Between and beyond, a power law holds.
    energy = np.add.reduceat(pieces.sizes**2, pieces.offsets[:-1]) + pieces.reaches**2 / 4
    path = int(np.argmax(energy))
    rows = slice(pieces.offsets[path], pieces.offsets[path + 1])
    one = Pieces(
        pieces.values[rows], np.array([0, rows.stop - rows.start]), d, 1, pieces.sizes[rows],
        pieces.reaches[path : path + 1],
    )  # fmt: skip
    reference = min(1.0, math.sqrt(energy[path]) / 3 + 1e-100)
    few, many = (len(Blocks(4, size).cut(one)[2]) - 1 for size in (reference, reference / 3))
    power = min(max(math.log(many / few, 3), 1.0), 2.0)
    share = np.sqrt(energy / (energy[path] + 1e-300)) ** power

    for degree in degrees:
        size = 1.0
        while True:
            route, blocks = (
                Blocks(degree, size, hopeful),
                1.15 * many * (reference / 3 / size) ** power + 1,
            )
            if (error := route.error(problem, blocks) * amplification) <= target:
                break
            size *= 0.97
        width = tensors.size(d, degree)
        cell = (TensorRule(1, d, degree).cost + width) * (1.4 + width / 1000) * 1.25
        cost = problem.cells(blocks * share) * cell + lifting_cost(pieces, degree) + cutting
        cost += 200.0 * width * blocks * share.sum()
        if cost < best.cost and 16 * width * blocks * share.sum() < memory.capacity() / 4:
            best = Proposal(cost, error, route)
    return best
