"""The grid route: a cell for every pair of pieces, with long pieces split."""

import math
from dataclasses import dataclass

import numpy as np

from roughsig._engine.compile import compiled
from roughsig._engine.rows import Rows, take, take_pullback
from roughsig.kernels.cells.levels import LevelRule
from roughsig.kernels.cells.scalar import ScalarRule
from roughsig.kernels.cells.tensor import TensorRule
from roughsig.kernels.errors import AccuracyError
from roughsig.kernels.lift import Proposal, Swept
from roughsig.kernels.pieces import Pieces, split
from roughsig.kernels.problem import Problem
from roughsig.kernels.schedule import Lifted
from roughsig.kernels.tile import Rule

# Each order, with the one that checks it. The list is short because each compiles apart.
TWINS = {2: 3, 3: 2, 4: 2, 5: 3, 6: 4, 7: 5, 8: 6, 10: 8, 12: 10}
LONGEST_STEP = 2.0  # keeps a cell's series short, and a tile's growth within a float
LONGEST_PATH = 20_000.0  # the kernel of a line this long is about 10^17,000

_POWERS = max(TWINS) + 2
_INVERSE_FACTORIALS = np.array([1 / math.factorial(q) for q in range(_POWERS)])


@dataclass(frozen=True)
class Grid:
    order: int
    step: float  # longer pieces are split
    depth: int = 0  # the last level, under weights

    hopeful = False

    def describe(self, pieces: Pieces) -> str:
        kind = f"the given blocks, degree {pieces.degree}" if pieces.degree > 1 else "fine grid"
        return f"{kind}, order {self.order}" + f", levels to {self.depth}" * (self.depth > 0)

    @property
    def twin_order(self) -> int:
        """Where the order reaches the depth, the sweep is exact and only rounding is left."""
        return self.order if 0 < self.depth <= self.order else TWINS[self.order]

    def rule(self, problem: Problem) -> Rule:
        return _rule(problem, self.order, self.depth)

    def parts(self, pieces: Pieces, keep_still: bool) -> np.ndarray:
        """Rows for each piece. One that does not move needs none, unless for its gradient."""
        parts = np.ceil(pieces.sizes / self.step).astype(np.int64)
        if keep_still:
            np.maximum(parts, 1, out=parts)
        if not pieces.degree:
            parts |= parts > 0
        starts, least = pieces.offsets[:-1], int(not pieces.degree)
        parts[starts] = 0
        parts[starts] = least + (np.add.reduceat(parts, starts) == 0)
        return parts

    def partition(self, pieces: Pieces) -> np.ndarray:
        """The cuts of one path, counted in pieces."""
        parts = self.parts(pieces, True)[1:]
        return np.concatenate([[0.0], np.cumsum(np.repeat(1 / parts, parts))]).round(9)

    def lift(self, problem: Problem) -> Swept:
        pieces, source = problem.pieces, problem.static.source(problem.pieces.channels)
        parts = self.parts(pieces, problem.differentiated)
        row, offsets = split(pieces, parts)
        share = 1 / parts[row]
        if pieces.degree:
            steps = take(pieces.values, row, share)
        else:
            # The parts of a segment go out, back and out again, with alternating signs, so that
            # each is a plain difference of two consecutive points. Hence their odd number.
            back = (np.arange(len(row)) - (np.cumsum(parts) - parts)[row]) & (pieces.sizes[row] > 0)
            row, share = row - back, (1 - 2 * back) * share * math.sqrt(problem.static.amplitude)
            steps = take(pieces.values, row, last=share)

        def unlift(gradient: Rows) -> Rows:
            return take_pullback(gradient, row, share if pieces.degree else None, len(parts))

        def twin() -> Swept:
            """The reversed paths have the same kernel, but other rounding errors."""
            if pieces.degree:
                mirror = take(pieces.values, row[::-1], -share[::-1])
            else:
                mirror = take(pieces.values, row[::-1], last=np.append(share[0], share[:0:-1]))
            lifted = Lifted(mirror, offsets[-1] - offsets[::-1], source)
            return Swept(
                lifted, _rule(problem, self.twin_order, self.depth), mirror=slice(None, None, -1)
            )

        return Swept(Lifted(steps, offsets, source), self.rule(problem), unlift, twin)

    def predict(
        self, problem: Problem, lift: Swept, amplification: np.ndarray
    ) -> tuple[float, float]:
        """The error, and how many times larger the twin's should be at the least."""
        sums, _ = _moments(problem, self.step, amplification)
        q, twin = self.order + 1, self.twin_order + 1
        errors = sums * _factors(problem, amplification)
        gain = min(0.2 * errors[twin] / (errors[q] + 1e-300), 50.0 ** (q - twin))
        return float(errors[q]), max(float(gain), 0.5)


def _rule(problem: Problem, order: int, depth: int) -> Rule:
    if problem.weights is not None:
        return LevelRule(order, problem.weights[: depth + 1], problem.apart)
    if problem.pieces.degree > 1:
        return TensorRule(order, problem.pieces.channels, problem.pieces.degree)
    return ScalarRule(order)


@compiled
def _sum_powers(
    sizes: np.ndarray, offsets: np.ndarray, weights: np.ndarray, step: float, odd: int,
    gradient: bool, rows: np.ndarray, worst: np.ndarray, sums: np.ndarray,
) -> None:  # fmt: skip
    for path in range(len(rows)):
        longest = rows[path] = 0.0
        for q in range(_POWERS):
            sums[q] = 0.0
        for piece in range(offsets[path], offsets[path + 1]):
            if sizes[piece] > 0:
                term = float(math.ceil(sizes[piece] / step) | odd)
                h, rows[path] = sizes[piece] / term, rows[path] + term
                longest = max(longest, h)
                for q in range(_POWERS):
                    sums[q] += term
                    term *= h
        slope = 1.0 * gradient  # of the longest step's term in that step, over q
        for q in range(1, _POWERS):
            worst[q] = max(worst[q], weights[path] * max(sums[q], slope))
            slope *= longest


def _moments(problem: Problem, step: float, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each q, the largest weighted sum of h^q / q! over a path's steps; and their numbers."""
    pieces, worst = problem.pieces, np.zeros(_POWERS)
    rows, odd = np.empty(len(pieces)), int(not pieces.degree)
    _sum_powers(
        pieces.sizes, pieces.offsets, weights, step, odd, problem.differentiated, rows, worst,
        np.empty(_POWERS),
    )  # fmt: skip
    return worst * _INVERSE_FACTORIALS, rows


def _factors(problem: Problem, amplification: np.ndarray) -> np.ndarray:
    """How much of a dropped term v^q / q! the other path can see, for both paths of a pair.

    Its signature over any interval holds at most D^q / q! along v^q, D being its diameter. Its
    norm, where errors count against that, is then at least that of a line of length D.
    """
    reach, q = min(float(problem.pieces.reaches.max()), 1e3), np.arange(_POWERS)
    factors = np.full(_POWERS, 2.0)
    if problem.pieces.degree <= 1:
        norm = math.cosh(min(reach, 2.5)) ** 0.85 if problem.relative else 1.0  # under sqrt I0(2D)
        factors *= np.minimum(1.0, amplification.max() / norm * reach**q * _INVERSE_FACTORIALS)
    return factors if problem.weights is None else factors * _weight_ratios(problem, reach)


def _weight_ratios(problem: Problem, reach: float) -> np.ndarray:
    """The mean weight of the levels where a dropped term shows, over that of the whole kernel.

    Both are taken as for a line, where v^q shows in level q + k as reach^2k / (k! (k + q)!).
    """
    weights = np.concatenate([problem.weights or (), np.zeros(_POWERS)])
    q, k = np.arange(_POWERS)[:, None], np.arange(len(weights) - _POWERS + 1)
    logs = np.cumsum(2 * math.log(reach + 1e-100) - np.log(k[1:] * (k[1:] + q)), axis=1)
    logs = np.concatenate([np.zeros((_POWERS, 1)), logs], axis=1)
    mass = np.exp(logs - logs.max(axis=1, keepdims=True))
    shown = (mass * weights[q + k]).sum(axis=1) / mass.sum(axis=1)
    floor = 1e-300 if problem.relative else mass[0, 0] / mass[0].sum()  # the 1 in max(1, |k|)
    return np.minimum(shown / max(shown[0], floor), 1e60)


def least_cost(problem: Problem) -> float:
    """No grid is cheaper than this."""
    return problem.cells(problem.pieces.totals[0]) * _cell_cost(problem, 2, 1)


def _cell_cost(problem: Problem, order: int, depth: int) -> float:
    source = problem.static.source(problem.pieces.channels)
    return _rule(problem, order, depth).cost + source.cost(problem.pieces.values.shape[1])


def propose(problem: Problem, target: float, amplification: np.ndarray, depth: int) -> Proposal:
    """The cheapest order and step whose predicted error is within `target`."""
    pieces, best = problem.pieces, Proposal(math.inf, math.inf, None)
    longest = float(pieces.sizes.max())
    base = _cell_cost(problem, 2, depth) - _rule(problem, 2, depth).cost
    if longest > LONGEST_STEP and _is_polynomial(problem):
        order = min(order for order in TWINS if order >= depth)
        cost = problem.cells(pieces.totals[0]) * (_rule(problem, order, depth).cost + base)
        return Proposal(cost, 0.0, Grid(order, longest, depth))
    factors = _factors(problem, amplification)
    step = min(max(longest, 1e-300), LONGEST_STEP)
    while True:
        sums, rows = _moments(problem, step, amplification)
        cells, errors = problem.cells(rows), (sums * factors).tolist()
        for order in TWINS:
            cost = cells * (_rule(problem, order, depth).cost + base)
            if cost >= best.cost:
                break
            if errors[order + 1] <= target:
                best = Proposal(cost, errors[order + 1], Grid(order, step, depth))
                break
        if best.route and (order <= 3 or cells * base * 1.2 >= best.cost or best.cost < 1e6):
            return best
        if best.route and step < 0.2 * best.route.step:
            return best
        step *= 0.7


def _is_polynomial(problem: Problem) -> bool:
    """Whether the kernel is truncated so low that some order is exact, with nothing split."""
    if problem.weights is None or problem.endless or len(problem.weights) > max(TWINS) + 1:
        return False
    return bool(problem.pieces.totals[1].max() < min(1e20, 1e100 ** (1 / len(problem.weights))))


def require_moderate(problem: Problem) -> None:
    """Refuse a path whose splitting alone would make the grid huge."""
    pieces = problem.pieces
    if pieces.totals[1].max() <= LONGEST_PATH or _is_polynomial(problem):
        return
    excess = np.add.reduceat(np.maximum(pieces.sizes - LONGEST_STEP, 0), pieces.offsets[:-1])
    if not (excess <= LONGEST_PATH).all():
        path = int(np.argmin(excess <= LONGEST_PATH))
        raise AccuracyError(
            f"{problem.label(path)} is too large for a signature kernel: its steps add up to "
            f"{excess[path]:.3g}, and the limit is {LONGEST_PATH:g}. The kernel grows "
            "exponentially with size, so rescale the paths, or use a static kernel such as RBF"
        )
