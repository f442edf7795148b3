"""Small jobs, where a proof of accuracy is cheaper than the planner's tests.

Every term of a sweep is at most that of two lines as long as the paths. With total lengths up to
L, order p = q - 1 thus errs by at most 2 I0(2L) (L^q / q!) times the sum of h^q / q! over a path's
steps. With F the sum of h^5 and H the longest step, the sum of h^q is at most F H^(q - 5).
"""

import functools
import math

import numpy as np

from roughsig._engine.compile import compiled
from roughsig.kernels.cells.scalar import ScalarRule
from roughsig.kernels.problem import Pairs
from roughsig.kernels.routes.grid import LONGEST_STEP, Grid
from roughsig.kernels.schedule import Lifted, solve_at_once
from roughsig.kernels.sources import Differences
from roughsig.kernels.static import Linear, Radial
from roughsig.kernels.tile import Source

MOST_CELLS = 400_000
_TESTS = 1.5e7  # what the planner's own work costs, in multiply-adds
_ROUTES = [(Grid(p, LONGEST_STEP), ScalarRule(p), math.factorial(p + 1)) for p in (4, 6, 8, 10)]


@compiled
def _lift(
    points: np.ndarray, offsets: np.ndarray, metric: np.ndarray, scale: float, steps: np.ndarray
) -> tuple[float, float, float]:
    """Fill `steps` as the grid route would, with nothing split. Return L (or NaN), F and H."""
    linear, most, fifths, longest, check = steps.shape[1] == len(metric), 0.0, 0.0, 0.0, 0.0
    for path in range(len(offsets) - 1):
        first, end, length, fifth = offsets[path], offsets[path + 1], 0.0, 0.0
        for row in range(first, end):
            square, steps[row, -1] = 0.0, scale
            for k in range(len(metric)):
                move = scale * (points[row, k] - points[max(row - 1, first), k])
                square += metric[k] * move * move
                steps[row, k] = move if linear else points[row, k]
            h = math.sqrt(square)
            length, fifth, longest = length + h, fifth + h * square * square, max(longest, h)
        most, fifths = max(most, length), max(fifths, fifth)
        check += 0.0 * length if end > first + 1 else math.nan
    return most + check, fifths, longest


@functools.lru_cache(64)
def _geometry(static: Linear | Radial, channels: int) -> tuple[Source, np.ndarray]:
    """The source, and channel weights that bound a squared step in feature space."""
    source = static.source(channels)
    if not isinstance(source, Differences):
        return source, np.ones(channels)
    return source, -2 * source.profile(1e-30, source.shape)[1] * np.array(source.weights)


@functools.lru_cache(16)
def _listed(pairs: Pairs, norms: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs to solve, then so many diagonal ones; and each result's place among them."""
    i, j, places = next(pairs.slabs())
    order = np.empty(math.prod(pairs.shape), np.int64)
    for place in places:
        order[place] = np.arange(len(i))
    return np.r_[i, :norms], np.r_[j, :norms], order


def cells(pairs: Pairs, length: float) -> float:
    """Cells that the lanes go through, for paths of this mean length."""
    return max(pairs.count, min(200 / length, 8)) * (length + 4) ** 2


def attempt(
    points: np.ndarray, offsets: np.ndarray, pairs: Pairs, static: Linear | Radial, tol: float,
    normalize: bool, differentiated: bool,
) -> tuple[Grid, np.ndarray] | None:  # fmt: skip
    """A route and the flat results, if the bound proves them. The planner names any fault."""
    source, metric = _geometry(static, points.shape[1])
    steps = np.empty((len(points), len(metric) + source.overlap))
    length, fifths, h = _lift(points, offsets, metric, math.sqrt(static.amplitude), steps)
    if not (length < 20 and h <= LONGEST_STEP):
        return None
    room = tol / (1 + 2 * normalize) * math.sqrt(1 + 4 * length) * math.exp(-2 * length)
    if room < 1e-15 * (1 + source.overlap * static.amplitude):  # rounding could show
        return None
    affordable = _TESTS / cells(pairs, len(points) / (len(offsets) - 1)) + 90
    for route, rule, factorial in _ROUTES:
        if rule.cost > affordable:
            break
        q = route.order + 1  # A gradient errs by q h^p / q! for each step.
        dropped = max(fifths, q * h**4 * differentiated) * h ** (q - 5) / factorial
        if 4 * dropped * min(length**q / factorial, 1.0) <= room:
            i, j, order = _listed(pairs, normalize * (len(offsets) - 1))
            values = solve_at_once(Lifted(steps, offsets, source), rule, i, j)[:, 0]
            if normalize:
                norms = values[1 - len(offsets) :]
                values = (values / np.sqrt(norms[i] * norms[j])).clip(-1.0, 1.0)
            return route, values[order]
    return None
