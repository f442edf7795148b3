"""From a problem to its numbers, and from their cotangents back to the pieces."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from roughsig._engine import rows, threads
from roughsig._engine.cuda import DeviceArray
from roughsig.kernels.cuda import gram
from roughsig.kernels.errors import AccuracyError
from roughsig.kernels.lift import Lift
from roughsig.kernels.planner import Choice, Failed, Planner, log_sizes
from roughsig.kernels.problem import Gram, Problem
from roughsig.kernels.schedule import Solved


class Scaling:
    """What turns a pair's mantissa into its result: 1, or the inverse norms of its paths."""

    def __init__(self, problem: Problem, diagonal: Solved | None) -> None:
        self.problem, self.norms = problem, diagonal if problem.normalize else None
        if self.norms is not None and not (positive := self.norms.mantissas[:, 0] > 0).all():
            raise AccuracyError(
                f"{problem.label(int(positive.argmin()))} has k(x, x) = 0 under these weights, so "
                "it cannot be normalised; give level 0 a positive weight"
            )

    def __call__(
        self, i: np.ndarray, j: np.ndarray
    ) -> tuple[np.ndarray | float, np.ndarray | float]:
        """A factor and a binary exponent."""
        if self.norms is None:
            return 1.0, 0.0
        inverse, exponents = self.norms.mantissas**-0.5, self.norms.exponents / -2
        return inverse[i] * inverse[j], exponents[i] + exponents[j]

    def results(self, solved: Solved, i: np.ndarray, j: np.ndarray, dtype: np.dtype) -> np.ndarray:
        factor, exponent = self(i, j)
        values, exponents = solved.mantissas * factor, (solved.exponents + exponent)[:, None]
        if exponents.any():
            whole = np.floor(exponents)
            with np.errstate(over="ignore"):
                values = np.ldexp(values * np.exp2(exponents - whole), whole.astype(np.int64))
        if self.norms is not None:
            values[i == j] = 1.0
            return values.clip(-1.0, 1.0)
        if not abs(values).max() <= np.finfo(dtype).max:
            pair = int(np.argmin(abs(values).max(axis=1) <= np.finfo(dtype).max))
            digits = log_sizes(solved)[pair].max() * math.log10(2)
            raise AccuracyError(
                f"the kernel of {self.problem.label(i[pair])} and {self.problem.label(j[pair])} "
                f"overflows {dtype}: it is about 10^{digits:.0f}. Set normalize=True, or rescale "
                "the paths"
            )
        return values


def fill(problem: Problem, planner: Planner | None, choice: Choice, out: Any) -> None:
    """Solve every pair into `out`, which has a row for each."""
    scaling, pairs = Scaling(problem, choice.diagonal), problem.pairs
    if isinstance(pairs, Gram) and not pairs.shift and choice.diagonal is not None:
        paths = np.arange(len(problem.pieces))
        scaling.results(choice.diagonal, paths, paths, out.dtype)  # any overflow shows here, early
    if isinstance(out, DeviceArray):
        # No entry exceeds the diagonal's, so there is seldom a reason to wait for the GPU.
        assert isinstance(pairs, Gram) and choice.diagonal
        doubt = log_sizes(choice.diagonal).max() > np.finfo(out.dtype).maxexp - 2
        if gram.fill(choice.lift, pairs, scaling.norms, out, doubt and not problem.normalize):
            return
        fill(problem, planner, choice, named := np.empty(out.shape, out.dtype))  # the overflow
        out.assign(named)
        return
    done = 0
    for i, j, places in pairs.slabs():
        with threads.portion(done, len(i), pairs.count):
            solved = choice.everything or (
                planner.solve(choice, i, j) if planner else choice.lift.solve(i, j)
            )
        done += len(i)
        values = scaling.results(solved, i, j, out.dtype)
        for place in places:
            out[place] = values


def _scout(problem: Problem, dtype: np.dtype) -> None:
    """Before a long job on large paths, try the largest with itself. Raw units fail here."""
    pieces, pairs = problem.pieces, problem.pairs
    needed = problem.normalize or (isinstance(pairs, Gram) and not pairs.shift)
    path = int(pieces.reaches.argmax())
    if not needed or not pieces.reaches[path] > 20:
        return
    linear = pieces.degree == 1 and problem.weights is None
    if linear and not problem.normalize and pieces.reaches[path] > 1000:
        raise AccuracyError(
            f"the kernel of {problem.label(path)} with itself overflows float64: the path is over "
            "500 across, and the kernel grows exponentially with size. Set normalize=True, or "
            "rescale the paths"
        )
    if pairs.count >= 10 and problem.cells(pieces.totals[1]) > 1e8:
        alone = replace(problem, pieces=pieces.only(path), pairs=Gram((), (), 0))
        evaluate(replace(alone, label=lambda _: problem.label(path)), np.empty((1, 1), dtype))


def evaluate(problem: Problem, out: Any) -> Choice:
    """Plan, and fill `out`."""
    _scout(problem, out.dtype)
    planner = Planner(problem)
    while True:
        choice = planner.choose()
        try:
            fill(problem, planner, choice, out)
        except Failed:
            continue
        return choice


def _seeds(
    problem: Problem, scaling: Scaling, cotangent: Any, results: Any, of_norms: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Pairs, with the cotangents of their unnormalised kernels as (mantissas, exponent).

    The gradient in each log k(x, x) is added to `of_norms`.
    """
    cotangent, results = (
        np.asarray(array, np.float64).reshape(math.prod(problem.pairs.shape), -1)
        for array in (cotangent, results)
    )
    for i, j, places in problem.pairs.slabs():
        bar = sum(cotangent[place] for place in places) / np.where(i == j, len(places), 1)[:, None]
        if scaling.norms is not None:
            bar[i == j] = 0.0
            shrink = (bar * results[places[0]])[:, 0] / -2
            of_norms += sum(np.bincount(k, shrink, len(of_norms)) for k in (i, j))
        if not (used := bar.any(axis=1)).all():
            i, j, bar = i[used], j[used], bar[used]
        factor, exponent = scaling(i, j)
        if len(i):
            yield i, j, np.column_stack([bar * factor, np.broadcast_to(exponent, len(i))])


def pullback(
    problem: Problem, lift: Lift, cotangent: Any, results: Any, of_weights: bool
) -> tuple[rows.Rows | None, np.ndarray]:
    """The gradients in the pieces (None if zero) and, if asked for, in the weights."""
    paths, pairs = np.arange(len(problem.pieces)), problem.pairs
    scaling = Scaling(problem, lift.solve(paths, paths) if problem.normalize else None)
    of_norms, weights = np.zeros(len(paths)), np.zeros(len(problem.weights or ()))

    def pulled(i: np.ndarray, j: np.ndarray, seeds: np.ndarray) -> rows.Rows:
        if of_weights:
            terms = lift.levels(i, j)
            found = (seeds[:, 0] * np.exp2(seeds[:, 1] + terms.exponents)) @ terms.mantissas
            weights[: len(found)] += found
        return lift.pullback(i, j, seeds)

    if isinstance(cotangent, DeviceArray) and isinstance(pairs, Gram) and not of_weights:
        terms = gram.pullbacks(lift, pairs, scaling.norms, cotangent, results, of_norms)
    else:
        terms = (pulled(*slab) for slab in _seeds(problem, scaling, cotangent, results, of_norms))
    total: rows.Rows = None
    for term in terms:
        total = term if total is None else rows.add(total, term)
    if (norms := scaling.norms) is not None and total is not None:
        seeds = np.column_stack([of_norms / norms.mantissas[:, 0], -norms.exponents])
        total = rows.add(total, pulled(paths, paths, seeds))
    return None if total is None else lift.unlift(total), weights
