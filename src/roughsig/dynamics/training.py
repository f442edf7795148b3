"""Fitting one structure of a fed-back model, by the error of its free runs.

A recording is cut into stretches, each run free from the true samples before it. Every fold has a
model of its own, which holds out some blocks of samples and is judged on them. Ridge regression
one step ahead gives a start. Noise in the outputs biases that, badly so in a slow system, and
Gauss-Newton steps on the free-run error then remove the bias.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from roughsig._engine.lanes import WIDTH
from roughsig.dynamics.feedback import FEATURES, FREE, SENSITIVITIES, Structure, run
from roughsig.dynamics.moments import NOTHING, Moments

_PENALTIES = tuple(10.0**k for k in range(-1, -14, -1))
# The least penalty, in residual variances per sample. Without it a smooth input earns huge weights
# that cancel in training, and fly apart at the first kink.
_FLOOR = 100
_LAG_STIFFNESS = 0.04
_MOST_WORK = 1e10  # multiply-adds in one Gauss-Newton step
_HUGE = 1e30


@dataclass(frozen=True, eq=False)
class Stretches:
    signals: np.ndarray  # (stretches, window + steps, channels)
    targets: np.ndarray  # (stretches, steps, outputs)
    held_out: np.ndarray  # (folds, stretches, steps), true in one fold for each sample

    def runs(self, model: Structure, weights: np.ndarray, mode: int) -> Iterator[tuple[Any, ...]]:
        """Every fold's run on every stretch, a few at a time: their indices, then their results."""
        folds, stretches = np.indices(self.held_out.shape[:2]).reshape(2, -1)
        for first in range(0, len(folds), WIDTH):
            fold, stretch = folds[first : first + WIDTH], stretches[first : first + WIDTH]
            yield fold, stretch, run(model, weights[fold], self.signals[stretch], mode)

    def errors(self, model: Structure, weights: np.ndarray) -> tuple[np.ndarray, float]:
        """Mean squares: of each fold on its training samples, and of all on the held-out ones."""
        found = np.concatenate([found for _, _, found in self.runs(model, weights, FREE)])
        gaps = found.reshape(len(weights), *self.targets.shape) - self.targets
        squares = np.fmin(gaps**2, _HUGE).mean(axis=-1)
        return squares.mean(axis=(1, 2), where=~self.held_out), squares[self.held_out].mean()


@dataclass(frozen=True, eq=False)
class Trained:
    """A model for each fold, and their mean square error in free runs on held-out samples."""

    structure: Structure
    weights: np.ndarray  # (folds, size, outputs)
    penalty: float
    error: float


def train(
    model: Structure, data: Stretches, penalty: float | None, starts: Sequence[np.ndarray] = ()
) -> Trained:
    """The best model on a path of falling penalties, or at the one given.

    It begins at the best of some ridge regressions and `starts`, which are weights.
    """
    scales, trials = _one_step(model, data, penalty)
    trials += [(penalty or _PENALTIES[0], weights) for weights in starts]
    found = [Trained(model, w, p, data.errors(model, w)[1]) for p, w in trials]
    best = min(found, key=lambda trial: trial.error)
    weights, folds = best.weights, len(best.weights)
    if (folds - 1) * data.targets.size * weights[0].size ** 2 > _MOST_WORK:
        return best

    # Feedback multiplies the effect of every weight. That on the intercept says by how much.
    equations = _normal_equations(model, data, weights)
    gain = np.median(equations[0][:, model.size - 1, model.size - 1])
    prior = gain * np.append(scales, 0.0)[:, None] ** 2
    size = (prior * weights**2)[:, len(model.linear) * (model.depth > 1) :].sum() / folds
    path = [penalty] * 8 if penalty else [p for p in _PENALTIES if p * size < 10 * best.error]
    damping, least, idle = np.full(folds, 1e-4), np.inf, 0
    for trial in path:
        for _ in range(2):
            equations = equations or _normal_equations(model, data, weights)
            weights, damping = _descend(model, data, equations, weights, trial * prior, damping)
            equations = ()
        error = data.errors(model, weights)[1]
        if error < best.error:
            best = Trained(model, weights, trial, error)
        least, idle = min(least, error), 0 if error < 0.98 * least else idle + 1
        if idle == 2 or (not penalty and trial / 10 < _FLOOR * best.error / data.held_out[0].size):
            break
    return best


def _one_step(
    model: Structure, data: Stretches, penalty: float | None
) -> tuple[np.ndarray, list[tuple[float, np.ndarray]]]:
    """What the penalty multiplies each weight by, and ridge regressions with their penalties."""
    parts = [NOTHING] * len(data.held_out)
    unused = np.zeros((WIDTH, model.size, data.targets.shape[-1]))
    for first in range(0, len(data.signals), WIDTH):
        group = slice(first, first + WIDTH)
        features = run(model, unused, data.signals[group], FEATURES)[..., :-1]
        for k, own in enumerate(data.held_out[:, group]):
            if own.any():
                parts[k] += Moments.of([(features[own], data.targets[group][own])])
    total = sum(parts, NOTHING)
    scales = total.deviations(model.size - 1)
    ages = np.repeat(np.arange(model.window, 0, -1), model.fence.shape[1])
    scales[: len(ages)] *= _LAG_STIFFNESS * ages  # linear terms cost little, and recent ones least

    penalties = np.array([penalty] if penalty else [10.0, *_PENALTIES[::2]])
    rests = [sum(parts[:k] + parts[k + 1 :], NOTHING) for k in range(len(parts))]
    found = [rest.solve(scales, penalties.tolist()) for rest in rests]
    squares = sum(part.squared_errors(weights) for part, weights in zip(parts, found))
    floor = min(penalties[0], _FLOOR * np.mean(squares, axis=1).min() / total.count**2)
    return scales, [(p, w) for p, w in zip(penalties, np.stack(found, axis=1)) if p >= floor]


def _descend(
    model: Structure, data: Stretches, equations: tuple[Any, ...], weights: np.ndarray,
    prior: np.ndarray, damping: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """A step of Levenberg and Marquardt for each fold, on its error + sum of prior * weights^2."""
    folds, size, outputs = weights.shape
    curvature, slope, errors = equations
    diagonal = np.arange(size * outputs)
    curvature[:, diagonal, diagonal] += np.tile(prior[:, 0], outputs) + 1e-14
    slope += (prior * weights).swapaxes(1, 2).reshape(slope.shape)
    norms = np.sqrt(curvature[:, diagonal, diagonal])
    curvature /= norms[:, None] * norms[..., None]
    costs, waiting = errors + (prior * weights**2).sum(axis=(1, 2)), np.ones(folds, bool)
    for _ in range(5):
        curvature[:, diagonal, diagonal] = 1 + damping[:, None]
        step = np.linalg.solve(curvature, (slope / norms)[..., None])[..., 0] / norms
        trial = weights - step.reshape(folds, outputs, size).swapaxes(1, 2)
        found = data.errors(model, trial)[0] + (prior * trial**2).sum(axis=(1, 2))
        better = waiting & (found <= costs)
        weights = np.where(better[:, None, None], trial, weights)
        damping = np.clip(damping * np.where(better, 0.05, np.where(waiting, 30, 1)), 1e-12, 1e2)
        waiting &= ~better
        if not waiting.any():
            break
    return weights, damping


def _normal_equations(model: Structure, data: Stretches, weights: np.ndarray) -> tuple[Any, ...]:
    """For each fold, the training means of J'J, J'r and r'r, with r the residual of its runs."""
    count = weights[0].size
    sums = np.zeros((len(weights), count + 1, count + 1))
    for fold, stretch, (found, slopes) in data.runs(model, weights, SENSITIVITIES):
        gaps, used = found - data.targets[stretch], ~data.held_out[fold, stretch]
        for i, k in enumerate(fold):
            rows = np.dstack([slopes[i, used[i]], gaps[i, used[i]]]).reshape(-1, count + 1)
            square = rows.T @ rows
            if square.trace() < _HUGE:  # else the run is chaotic, and its slopes are no guide
                sums[k] += square
            else:
                sums[k, -1, -1] += np.fmin(rows[:, -1] ** 2, _HUGE).sum()
    sums /= (~data.held_out).sum(axis=(1, 2))[:, None, None] * data.targets.shape[-1]
    return sums[:, :-1, :-1], sums[:, :-1, -1], sums[:, -1, -1]
