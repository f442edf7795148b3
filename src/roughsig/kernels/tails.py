"""Where to stop summing levels: predictions of each path's q_k = |S^k|^2, in logarithms.

By Cauchy-Schwarz, a pair's dropped terms are at most the geometric mean of its paths' own.
"""

import math
from typing import Any

import numpy as np

from roughsig.kernels.errors import AccuracyError
from roughsig.kernels.problem import Gram, Problem

DEEPEST = 160  # k! is still a float
_LOG_FACTORIALS = np.array([math.lgamma(k + 1) for k in range(4 * DEEPEST)])


def _log(values: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(values)


def _weights(problem: Problem) -> np.ndarray:
    return np.zeros(DEEPEST + 1) if problem.weights is None else _log(np.array(problem.weights))


def last_level(problem: Problem) -> int:
    return DEEPEST if problem.weights is None else len(problem.weights) - 1


def _settled_at(problem: Problem, logs: np.ndarray) -> int | None:
    """The first depth past which the weighted terms `logs`, a row a path, no longer matter."""
    terms = logs + _weights(problem)
    tails = np.logaddexp.accumulate(terms[:, ::-1], axis=1)[:, ::-1]
    # Unnormalised entries may be far smaller than the paths' norms, and are judged beside 1.
    cap = math.inf if problem.normalize else math.log(10 if isinstance(problem.pairs, Gram) else 1)
    margin = problem.tol / (20 if problem.differentiated else 2.5 + 1.5 * problem.normalize)
    settled: Any = (tails <= np.minimum(tails[:, :1], cap) + math.log(margin)).all(axis=0)
    if problem.weights is None or problem.endless:
        settled &= settled[max(len(settled) - 8, 0)]
    elif not settled.any():
        return len(settled) - 1
    return max(int(settled.argmax()) - 1, 1) if settled.any() else None


def guess(problem: Problem) -> int | None:
    """A first depth, from the sizes alone: a path is taken for a line plus a Brownian motion."""
    if problem.apart:
        return last_level(problem)
    pieces, k = problem.pieces, np.arange(last_level(problem) + 1)
    factorials = _LOG_FACTORIALS[k]
    reach = 0.8 * pieces.reaches.max() + 1e-100
    _, length, variance = pieces.totals.max(axis=1) + 1e-100
    line, noise = 2 * (k * math.log(reach) - factorials), k * math.log(variance) - factorials
    if pieces.degree <= 1:
        noise = np.minimum(noise, 2 * (k * math.log(length) - factorials))
    return _settled_at(problem, np.maximum(line, noise)[None])


def needed(problem: Problem, logs: np.ndarray) -> int:
    """The depth needed, judging by the terms of levels 0..depth. It may be that depth or less."""
    depth, last = logs.shape[1] - 1, last_level(problem)
    if depth == last and problem.weights is not None and not problem.endless:
        return depth
    k, seen = np.arange(depth + 1, last + 1), np.arange(max(depth // 2, 1), depth + 1)
    # Past the last two levels, terms fall at least as fast as a Brownian motion's, rate^k / k!.
    rate = ((logs[:, seen] + _LOG_FACTORIALS[seen]) / seen)[:, -2:].max(axis=1, keepdims=True)
    beyond = k * rate - _LOG_FACTORIALS[k]
    # A level that stands above the one before may recur in its powers, with nothing in between.
    for level in seen[(seen > 2) & (seen < depth - 1)]:
        stands_out = (logs[:, level] > logs[:, level - 1] + 1) & (logs[:, level] < -1)
        recurring = np.where(stands_out, logs[:, level] / level, -math.inf)
        beyond = np.maximum(beyond, k * recurring[:, None])
    settled = _settled_at(problem, np.concatenate([logs, beyond], axis=1))
    if settled is not None:
        return min(settled, 2 * depth)
    if depth == last:
        path = int(np.argmax(logs[:, -2:].max(axis=1)))
        raise AccuracyError(
            f"the weighted sum for {problem.label(path)} has not settled by level {depth}, and may "
            "diverge; use weights that grow more slowly, a finite list of them, or smaller paths"
        )
    return min(2 * depth, last)
