"""The block route: cut each path by size, and give the tensor cell each block's signature.

At order 1 the sweep multiplies the blocks' truncated signatures, so no logarithm is needed, and
a cell costs one step of the recurrence. Degrees are even, since an odd one leaves a bias.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from roughsig._engine import memory, threads
from roughsig._engine.compile import compiled, inner
from roughsig._engine.rows import Rows, take, take_columns, take_pullback
from roughsig.algebra import tensors
from roughsig.kernels.cells.tensor import TensorRule
from roughsig.kernels.cuda import cuts
from roughsig.kernels.cuda.schedule import blocks_cost
from roughsig.kernels.lift import Proposal, Swept
from roughsig.kernels.pieces import Pieces, split
from roughsig.kernels.problem import Gram, Problem
from roughsig.kernels.schedule import Lifted
from roughsig.kernels.sources import Products
from roughsig.signatures.anywhere import block_signatures, block_signatures_pullback, joined_in_twos

_WIDEST = 12_000  # coordinates in a block
_SIZES = 0.97 ** np.arange(250)


@inner
def _mark_cuts(
    steps: np.ndarray, sizes: np.ndarray, size: float, longest: float, cut: np.ndarray,
    state: np.ndarray, d: int,
) -> None:  # fmt: skip
    """Mark each step that starts a block. `state` holds the block so far, so calls can chain.

    A block ends before |increment|^2 + 2 |area| passes size^2. Loops can cancel in both and still
    build up higher levels, so it also ends after 64 moves of size / 4, or a length of `longest`.
    """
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


_mark = compiled(_mark_cuts)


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
            steps, sizes = take(steps, row, 1 / parts[row]), (sizes / parts)[row]
        cut, longest = np.zeros(len(steps) + 1, bool), self.size * 8.0**self.degree

        numbers = d * (d + 3) // 2 + 2

        def mark(path: int) -> None:
            state = np.zeros(numbers)
            for first in range(offsets[path], offsets[path + 1], 1 << 22):
                rows = slice(first, min(first + (1 << 22), offsets[path + 1]))
                _mark(steps[rows], sizes[rows], self.size, longest, cut[rows], state, d)

        if pieces.on_device:
            cut = cuts.marked(_mark_cuts, numbers, steps, offsets, sizes, self.size, longest)
        else:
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

        def unlift(gradient: Rows) -> Rows:
            gradient = block_signatures_pullback(gradient, steps, runs, self.degree)
            if len(gradient) == len(parts):
                return gradient
            row = np.arange(len(parts)).repeat(parts)
            return take_pullback(gradient, row, 1 / parts[row], len(parts))

        def twin() -> Swept:
            """Neighbouring blocks joined in twos, and then all words and paths reversed."""
            counts = np.diff(offsets)
            pads = offsets[1:][counts % 2 == 1]
            rows = np.arange(len(signatures))
            rows += np.searchsorted(pads, rows, side="right")
            even = take_pullback(signatures, rows, None, len(rows) + len(pads))
            joined = joined_in_twos(even, d, self.degree)
            backwards = take(joined, np.arange(len(joined))[::-1])
            ends = np.cumsum([0, *(counts[::-1] + 1) // 2])
            lifted = Lifted(take_columns(backwards, _reversal(d, self.degree)), ends, Products())
            return Swept(lifted, rule, mirror=len(joined) - 1 - rows // 2)

        return Swept(Lifted(signatures, offsets, Products()), rule, unlift, twin)

    def cost(self, problem: Problem, blocks: np.ndarray) -> float:
        """Of lifting and solving, if the paths have so many blocks."""
        pieces = problem.pieces
        width = tensors.size(pieces.channels, self.degree)
        if 16 * width * blocks.sum() > memory.capacity() / 4:
            return math.inf
        if pieces.on_device:
            rule = TensorRule(1, pieces.channels, self.degree)
            return blocks_cost(rule, problem.cells(blocks), blocks.max(), pieces.counts)
        cell = (TensorRule(1, pieces.channels, self.degree).cost + width) * (1.75 + width / 800)
        lifting = lifting_cost(pieces, self.degree) + 200.0 * width * blocks.sum()
        return problem.cells(blocks) * cell + lifting

    def predict(
        self, problem: Problem, lift: Swept, amplification: np.ndarray
    ) -> tuple[float, float]:
        """The error, and how many times larger the twin's should be at the least."""
        error = _error(problem, self.degree, self.size, lift.lifted.counts.max(), self.hopeful)
        return float(error * amplification.max()), min(0.375 * 2 ** (self.degree / 2), 2.0)


def _reversal(d: int, degree: int) -> np.ndarray:
    """Where each word's mirror image is."""
    levels = (
        np.arange(d**k).reshape(k * [d]).T + tensors.size(d, k - 1) for k in range(1, degree + 1)
    )
    return np.concatenate([level.ravel() for level in levels])


def _error(problem: Problem, degree: int, size: Any, blocks: Any, hopeful: bool) -> Any:
    """The dropped level of a block of this size, for a line or a Brownian motion, summed.

    Errors of many blocks mostly cancel, and few partners see much of them. That is counted on
    only where every pair is checked. The next level's errors are smaller, but share a sign.
    """
    q = degree + 1
    unit = size**q / min(math.factorial(q), math.sqrt(2**q * math.factorial(q)))
    d = problem.pieces.channels
    biased = blocks * size / math.sqrt(2 * q + 2) * np.minimum(2 / d + blocks * size**2 / 200, 1.0)
    hoped = np.maximum(np.maximum(1.5 * np.sqrt(blocks) / d, biased), 1.0)
    slope = 0.3 * q / size * problem.differentiated
    return unit * np.maximum(hoped if hopeful else 2 * blocks, slope)


def lifting_cost(pieces: Pieces, depth: int) -> float:
    size = float(tensors.size(pieces.channels, depth))
    return len(pieces.values) * (1.5 * size + 60 * pieces.channels)


def _counter(pieces: Pieces, path: int) -> Callable[[float], float]:
    """How many blocks of a given size one path has."""
    one = pieces.only(path)
    one = replace(one, values=np.asarray(one.values))

    def count(size: float) -> float:
        whole = float(np.floor(one.sizes / size).sum())  # too many to be worth cutting?
        return whole if whole > len(one.sizes) + 1000 else len(Blocks(4, size).cut(one)[2]) - 1

    return count


def propose(
    problem: Problem, target: float, amplification: float, hopeful: bool, limit: float
) -> Proposal:
    """The cheapest degree and size within `target`, if any costs less than `limit`."""
    pieces, d, nothing = problem.pieces, problem.pieces.channels, Proposal(limit, math.inf, None)
    cutting = len(pieces.values) * 50.0 * (d * d + 4)
    if pieces.on_device:  # which it takes a small job longer to start than to finish
        limit *= limit > 5 * blocks_cost(TensorRule(1, d, 2), 0, 0, pieces.counts)
    degrees = [m for m in (2, 4, 6, 8) if tensors.size(d, m) <= _WIDEST]
    if not degrees or 4 * cutting > limit or pieces.totals[1].sum() > 4.0 * len(pieces.values):
        return nothing
    hopeful = hopeful and problem.pairs.count >= 64 and isinstance(problem.pairs, Gram)

    # Count the blocks of one large path at two sizes, and take a power law through both. Then
    # count them at the size that the law suggests, until the two agree.
    energy = pieces.totals[2] + pieces.reaches**2 / 4
    count, known = (
        _counter(pieces, int(energy.argmax())),
        min(1.0, energy.max() ** 0.5 / 3 + 1e-100),
    )
    blocks, size, best, expected = count(known), known / 3, nothing, 0.0
    for _ in range(4):
        found = count(size)
        if found <= 1.2 * expected:
            return best
        power = min(max(math.log(found / blocks) / (math.log(known / size) or 1), 1.0), 2.0)
        blocks, known = found, size
        share, best = (energy / (energy.max() + 1e-300)) ** (power / 2), nothing
        for degree in degrees:
            many = 1.1 * blocks * (known / _SIZES) ** power + 1
            errors = _error(problem, degree, _SIZES, many, hopeful) * amplification
            k = int(np.argmax(errors <= target))
            route = Blocks(degree, float(_SIZES[k]), hopeful)
            cost = route.cost(problem, many[k] * share) + cutting
            if errors[k] <= target and cost < best.cost:
                best, expected = Proposal(cost, float(errors[k]), route), many[k]
        if not best.route:
            break
        size = best.route.size
    return nothing
