"""The planner: the cheapest route that meets `tol`, and the evidence that it does.

Each route predicts its error from the sizes of the paths. The prediction is then tested against
a twin: a cruder solve with other rounding errors. The test covers every pair or, in a large Gram
matrix, the diagonal and a sample. The diagonal also shows how much each path amplifies errors,
which the next prediction takes into account. If tightening stops helping, float64 is the limit.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from roughsig.kernels import tails
from roughsig.kernels.errors import AccuracyError
from roughsig.kernels.lift import Lift, Proposal, Swept
from roughsig.kernels.problem import Gram, Problem, Zipped, sample
from roughsig.kernels.routes import blocks, explicit, grid, jumps
from roughsig.kernels.schedule import Solved

_EPS = 2.0**-53
_WORTH_CHOOSING = 3e7  # multiply-adds; a smaller job takes the grid without looking further


def log_sizes(solved: Solved) -> np.ndarray:
    return np.log2(abs(solved.mantissas) + 1e-300) + solved.exponents[:, None]


def _part(solved: Solved, pairs: slice | np.ndarray) -> Solved:
    return Solved(
        solved.mantissas[pairs], solved.exponents[pairs], solved.peaks[pairs], solved.diagonal
    )


@dataclass
class Choice:
    """A route that has passed its tests so far."""

    route: Any
    lift: Lift
    cost: float
    error: float  # estimated, on the scale of tol
    diagonal: Solved | None = None  # k(x, x) for every path, if errors count against it
    everything: Solved | None = None  # all pairs, if the test took them all
    tested: tuple[np.ndarray, Solved] | None = None  # or those that it took, if worth reusing
    check_all: bool = False  # whether the remaining pairs must go through `Planner.solve` too


class Failed(Exception):
    """A late test failed. The planner has taken note, and has another route to offer."""


class Planner:
    def __init__(self, problem: Problem, hopeful: bool = True) -> None:
        """Unless `hopeful`, no route is offered that needs every pair checked."""
        grid.require_moderate(problem)
        self.problem, self.hopeful = problem, hopeful and not problem.pieces.on_device
        self.tol = problem.tol / (1 + problem.normalize + problem.endless)
        self.target, self.excess, self.rounds = self.tol, math.inf, 0
        self.amplification = np.ones(len(problem.pieces))
        self.depth, self.explicit = 0, problem.pieces.channels > 1 and not problem.pieces.on_device
        self.merging = problem.pieces.degree == 1 and not problem.fixed and problem.weights is None
        if problem.weights is not None:
            last = tails.last_level(problem)
            self.depth = min(
                max(tails.guess(problem) or 24, 12), last, last if problem.apart else 32
            )

    def choose(self) -> Choice:
        problem = self.problem
        if problem.weights is not None and problem.pieces.degree > 1:
            return self._explicit(None)  # type: ignore[return-value]
        while True:
            proposal = self._propose()
            if not self.rounds and proposal.cost > _WORTH_CHOOSING and problem.pieces.degree:
                choice = self._explicit(proposal.cost) if self.explicit else None
                if choice:
                    return choice
            self.rounds += 1
            try:
                return self.test(proposal)
            except Failed:
                continue

    def solve(self, choice: Choice, i: np.ndarray, j: np.ndarray) -> Solved:
        """Further pairs, checked if need be."""
        if choice.tested is None:
            return self._compare(choice, i, j) if choice.check_all else choice.lift.solve(i, j)
        keys, tested = choice.tested
        places = np.full(len(self.problem.pieces) ** 2, -1)
        places[keys] = np.arange(len(keys))
        places = places[i * len(self.problem.pieces) + j]
        solved, new = _part(tested, places), places < 0
        if new.any():
            rest = self.solve(replace(choice, tested=None), i[new], j[new])
            solved.mantissas[new], solved.exponents[new] = rest.mantissas, rest.exponents
        return solved

    def _explicit(self, limit: float | None) -> Choice | None:
        if not (found := explicit.attempt(self.problem, limit)):
            return None
        route, features = found
        paths = np.arange(len(self.problem.pieces))
        diagonal = features.solve(paths, paths) if self.problem.relative else None
        return Choice(route, features, route.cost(self.problem), self.problem.tol / 2.5, diagonal)

    def _propose(self) -> Proposal:
        problem, best = self.problem, Proposal(math.inf, math.inf, None)
        if self.merging and problem.pieces.counts.max() >= 32:
            least = grid.least_cost(problem)
            if least > _WORTH_CHOOSING / 3:
                worst = float(self.amplification.max())
                best = blocks.propose(problem, self.target, worst, self.hopeful, 5 * least)
            if best.route and best.cost < least:
                return best
        fine = grid.propose(problem, self.target, self.amplification, self.depth)
        if isinstance(problem.static, jumps.Jumps):
            return jumps.adapt(problem, fine)
        return best if best.route and best.cost < fine.cost else fine

    def test(self, proposal: Proposal) -> Choice:
        """Lift along a route and check it, or raise `Failed`."""
        problem, pairs, route = self.problem, self.problem.pairs, proposal.route
        lift, paths = route.lift(problem), np.arange(len(problem.pieces))
        if isinstance(route, blocks.Blocks) and proposal.cost:
            self.merging = self.rounds < 4
            if route.cost(problem, lift.lifted.counts) > 3 * proposal.cost:  # the paths are unlike
                self.merging = False
                raise Failed
        if problem.weights is not None and not problem.apart:
            self._test_depth(lift, paths)
        self.twin = lift.twin()
        choice = Choice(route, lift, proposal.cost, proposal.error)
        whole = pairs.count <= (1 << 19 if isinstance(pairs, Zipped) else 48)
        i, j = next(pairs.slabs())[:2] if whole else sample(pairs, max(24, len(paths) // 2))
        if isinstance(pairs, Gram) and not pairs.shift:  # one triangle; the diagonal comes first
            i, j, whole = np.minimum(i, j)[i != j], np.maximum(i, j)[i != j], False
        if problem.relative:
            i, j = np.concatenate([paths, i]), np.concatenate([paths, j])
        solved = self._compare(choice, i, j)
        if whole:
            choice.everything = _part(solved, slice(len(paths) * problem.relative, None))
        elif len(paths) < 100:
            choice.tested = i * len(paths) + j, solved
        choice.check_all = isinstance(pairs, Zipped) or route.hopeful
        return choice

    def _test_depth(self, lift: Swept, paths: np.ndarray) -> None:
        terms = lift.levels(paths, paths)
        with np.errstate(divide="ignore"):
            logs = np.log(abs(terms.mantissas)) + terms.exponents[:, None] * math.log(2)
        needed = tails.needed(self.problem, logs)
        spare = needed + 2 < 0.8 * self.depth and self.problem.pairs.count > 4 * len(paths)
        if needed > self.depth or (spare and 0 < self.rounds < 4):
            self.depth = needed + 2 * spare
            raise Failed

    def _compare(self, choice: Choice, i: np.ndarray, j: np.ndarray) -> Solved:
        """Solve pairs, the diagonal first if it is not yet known, or raise `Failed`."""
        problem, lift, n = self.problem, choice.lift, len(self.problem.pieces)
        assert isinstance(lift, Swept)
        fine, twin = lift.solve(i, j, 1.0, True), self.twin.solve(i, j, 0.7, True)
        entries = scales = np.maximum(log_sizes(fine), 0.0)
        first = problem.relative and choice.diagonal is None
        if first:
            choice.diagonal = _part(fine, slice(n))
        if choice.diagonal is not None:
            norms = log_sizes(choice.diagonal)
            if not problem.normalize:  # under weights, k(x, x) may be 0 but for rounding
                floor = choice.diagonal.peaks[:, None] + math.log2(1e-11 / problem.tol)
                norms = np.maximum(norms, np.minimum(floor, 0.0))
            scales = (norms[i] + norms[j]) / 2

        # An error made where the solution is large counts for more. Without the paths' own
        # profiles, all that is known of rounding is that it stays under eps peak peak'.
        swell = np.maximum(fine.peaks + twin.peaks - 2 * scales.max(axis=1), 0.0)
        rounding = swell + np.maximum(scales.max(axis=1), 0.0)
        found = np.zeros(n)
        if first and self.twin.mirror is not None and problem.weights is None:
            profile = fine.diagonal + twin.diagonal[self.twin.mirror]
            found = (np.maximum.reduceat(profile, lift.lifted.offsets[:-1]) - norms[:, 0]) / 2
            rounding, found = np.maximum(swell, found[i] + found[j]), found - 1
        elif swell.max() > 4:
            for paths in (i, j):
                np.maximum.at(found, paths, swell / 2 - 2)
        before = self.amplification
        if found.max() > 0:
            self.amplification = np.maximum(self.amplification, np.exp2(np.minimum(found, 40.0)))

        predicted, gain = choice.route.predict(problem, lift, self.amplification)
        gaps = _gaps(fine, twin, scales)
        rows = float(lift.lifted.counts.max())
        noisy = rounding.max() > math.log2(self.tol / (30 * _EPS * math.sqrt(rows)))
        if noisy:
            gain = 0.25  # rounding may be all of the gap, so ask for a third opinion too
            noise = _gaps(fine, lift.solve(i, j, 0.83), scales)
            if noise.max() > self.tol:  # no finer route has less
                worst = int(noise.max(axis=1).argmax())
                raise self._refusal(float(noise.max()), i[worst], j[worst])
            gaps = np.maximum(gaps, noise)
        errors = gaps.max(axis=1) / gain
        excess = float(errors.max()) / self.tol
        if isinstance(problem.pairs, Gram) and not problem.normalize and (apart := i != j).any():
            beside_entry = (errors * np.exp2(np.minimum(scales - entries, 1000.0))[:, 0])[apart]
            typical = np.partition(beside_entry, k := int(0.6 * len(beside_entry)))[k]
            excess = max(excess, float(typical) / (6 * self.tol))

        if excess <= 1 and predicted <= 1.5 * self.tol:
            choice.error = max(predicted, float(errors.max()))
            return fine
        worst = int(np.argmax(np.nan_to_num(errors, nan=math.inf)))
        if excess <= 1:  # only the prediction has grown, which the next proposal may know already
            self.target *= (
                0.9 if (self.amplification > 1.5 * before).any() else self.tol / predicted
            )
        elif self._tighten(excess, choice.error, noisy) or self.rounds > 14:
            raise self._refusal(excess * self.tol * gain, i[worst], j[worst])
        raise Failed

    def _tighten(self, excess: float, predicted: float, noisy: bool) -> bool:
        """Aim lower. True if the gap has stopped falling, and truncation cannot explain it."""
        excess = excess if math.isfinite(excess) else 1e300
        stalled, self.excess = excess > self.excess / 3 and (noisy or self.rounds > 3), excess
        cut = min(max(1.5 * excess, 1e4 if stalled else 2.0**self.rounds), 1e7)
        self.target = max(min(self.target, predicted or math.inf) / cut, 1e-26)
        return stalled and predicted / self.amplification.max() < 1e-19 * min(excess, 1e8)

    def _refusal(self, error: float, i: int, j: int) -> AccuracyError:
        problem, error = self.problem, error if error < 1e300 else 1e300
        looser = 10.0 ** math.ceil(math.log10(30 * error))
        return AccuracyError(
            f"the kernel of {problem.label(i)} and {problem.label(j)} cannot be had to "
            f"tol={problem.tol:g} in float64: it is a small difference of large terms, and "
            f"rounding alone moves it by about {error:.0e}. That happens when large paths turn "
            f"back on themselves. To cure it, {f'allow tol={looser:g}, ' * (looser <= 0.01)}"
            "rescale the paths, or use a static kernel such as RBF"
        )


def _gaps(fine: Solved, other: Solved, scales: np.ndarray) -> np.ndarray:
    a, b = (
        s.mantissas * np.exp2(np.minimum(s.exponents[:, None] - scales, 1000.0))
        for s in (fine, other)
    )
    return abs(a - b)
