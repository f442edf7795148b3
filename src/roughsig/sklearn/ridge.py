"""Kernel ridge regression on a weighted sum of views, all chosen by leave-one-out error.

Views learn from the targets too, which would flatter a case that is left out of the regression
alone. So each case is judged in a trial whose views never saw its target.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from roughsig.sklearn.relevance import Design
from roughsig.sklearn.views import Arrays, Embedding, View

_ALPHAS = np.geomspace(1e-4, 100, 13)  # for a kernel of unit variance
_INTERCEPT = 10.0  # a constant in the kernel, large enough to go almost unpenalised
_FOLDS = 3
_MOST_FOR_WEIGHTS = 750
_PULL = 3.0  # of the log weights towards their prior
_CHUNK = 512
_SPARE = 1024  # cases beyond the landmarks that are kept to judge the penalty


@dataclass(frozen=True)
class Ridge:
    """A fitted model. `held_out` has leave-one-out predictions for the `judged` cases."""

    weights: dict[str, float]
    alpha: float
    judged: np.ndarray
    held_out: np.ndarray
    terms: list[tuple[Embedding, np.ndarray]]
    intercept: np.ndarray

    def predict(self, paths: Arrays) -> np.ndarray:
        return self.intercept + np.concatenate(
            [
                sum(embed(paths[i : i + _CHUNK]) @ slope for embed, slope in self.terms)
                for i in range(0, len(paths), _CHUNK)
            ]
        )


class Trial(NamedTuple):
    grams: np.ndarray  # (views, cases, cases), each of unit variance
    judged: np.ndarray  # the cases whose targets the views did not see


def fit_ridge(
    views_for: Callable[[Design], list[View]], paths: Arrays, targets: np.ndarray,
    mass: np.ndarray, landmarks: int, alpha: float | None,
) -> Ridge:  # fmt: skip
    """Fit on all `paths`, of which the first are the landmarks that the views are fitted on.

    A small set is judged in three trials, and then has its views fitted on every target. A large
    one can spare a third of its landmarks' targets, so its one trial is the final model.
    """
    m, mass = landmarks, mass / mass.mean()
    mean = mass @ targets / len(mass)
    Y, few = targets - mean, min(m, _MOST_FOR_WEIGHTS)
    small = len(paths) == few
    folds = np.array_split(np.arange(m), min(m, _FOLDS))[: _FOLDS if small else 1]

    def views_without(judged: np.ndarray) -> list[View]:
        return views_for(Design.of(Y[:m], mass[:m] * (~np.isin(np.arange(m), judged) | (m == 1))))

    trials = []
    for judged in folds:
        views = views_without(judged)
        grams = np.array([_gain(view) * view.gram[:few, :few] for view in views], float)
        trials.append(Trial(grams, judged[judged < few]))
    weights = _weights(trials, np.array([view.prior for view in views]), Y[:few], mass[:few])

    views = views_without(np.arange(0)) if small else views
    gains = weights * [_gain(view) for view in views]
    final = _System(_combined(gains, (view.gram for view in views)), Y, mass)
    for start in range(m, len(paths), _CHUNK):
        chunk = paths[start : start + _CHUNK]
        final.add(start, _combined(gains, (view.embed(chunk) @ view.basis for view in views)))

    if not small:  # No view saw the targets of the cases beyond the landmarks either.
        folds = [np.r_[folds[0], m : len(final.features)]]
    systems = [_System(_combined(weights, t.grams), Y, mass) for t in trials if small]
    alphas = _ALPHAS if alpha is None else np.array([alpha], float)
    residuals = np.hstack([s.residuals(alphas, rows) for s, rows in zip(systems or [final], folds)])
    judged = np.concatenate(folds)
    best = int(((residuals**2).sum(axis=2) @ mass[judged]).argmin())
    dual = final.dual(alphas[best])
    return Ridge(
        {view.name: float(weight) for view, weight in zip(views, weights)},
        float(alphas[best]),
        judged,
        targets[judged] - residuals[best],
        [(view.embed, gain * _times(view.basis, dual)) for gain, view in zip(gains, views)],
        mean + _INTERCEPT * dual.sum(axis=0),
    )


class _System:
    """The normal equations in the span of the landmarks (Nystrom's method).

    That is exact if every case is a landmark. The others pass through in chunks, so memory does
    not grow with their number.
    """

    def __init__(self, gram: np.ndarray, Y: np.ndarray, mass: np.ndarray) -> None:
        values, vectors = np.linalg.eigh(gram + _INTERCEPT)
        values, vectors = values[values > 1e-6], vectors[:, values > 1e-6]
        self.project, self.features = vectors / np.sqrt(values), np.empty((0, len(values)))
        self.Y, self.mass = Y, mass
        self.normal, self.right = np.zeros((len(values),) * 2), np.zeros((len(values), Y.shape[1]))
        self.add(0, gram)

    def add(self, start: int, kernel: np.ndarray) -> None:
        """Take in the cases from `start` on, given their kernel with the landmarks."""
        rows = slice(start, start + len(kernel))
        root = np.sqrt(self.mass[rows, None])
        features = (kernel + _INTERCEPT) @ self.project
        if start < len(self.project) + _SPARE:
            self.features = np.vstack([self.features, features])
        features *= root
        self.normal += features.T @ features
        self.right += features.T @ (self.Y[rows] * root)

    def residuals(self, alphas: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Of these cases, each left out in turn: (alphas, rows, targets)."""
        spectrum, axes = np.linalg.eigh(self.normal)
        features, inverse = self.features[rows] @ axes, 1 / (spectrum + alphas[:, None])
        fitted = features @ (axes.T @ self.right * inverse[..., None])
        leverage = inverse @ features.T**2 * self.mass[rows]
        return (self.Y[rows] - fitted) / np.maximum(1 - leverage, 1e-12)[..., None]

    def dual(self, alpha: float) -> np.ndarray:
        penalised = self.normal + alpha * np.eye(len(self.normal))
        return self.project @ np.linalg.solve(penalised, self.right)


def _combined(weights: np.ndarray, kernels: Iterable[np.ndarray]) -> Any:
    return sum(weight * kernel.astype(float) for weight, kernel in zip(weights, kernels))


def _gain(view: View) -> float:
    """The factor that gives a view unit variance, or 0 if it does not tell the cases apart."""
    size = np.diag(view.gram).mean(dtype=float)
    variance = size - view.gram.mean(dtype=float)
    return float(1 / variance) if variance > 1e-9 * size + 1e-12 else 0.0


def _times(basis: np.ndarray, dual: np.ndarray) -> np.ndarray:
    """basis @ dual in float64, without a float64 copy of the whole basis."""
    return np.concatenate([basis[i : i + 1024] @ dual for i in range(0, len(basis), 1024)])


def _weights(trials: list[Trial], prior: np.ndarray, Y: np.ndarray, mass: np.ndarray) -> np.ndarray:
    if len(prior) == 1 or len(Y) < 3 or not np.ptp(Y, axis=0).any():
        return prior / prior.sum()
    start = np.r_[np.zeros(len(prior)), -3]
    bounds = [(-8, 8)] * len(prior) + [(-7, 5)]
    found = minimize(
        loss, start, (trials, prior, Y / Y.std(), mass), jac=True, bounds=bounds,
        options={"maxiter": 20, "ftol": 1e-5},
    )  # fmt: skip
    return _mixture(found.x[:-1], prior)


def _mixture(logs: np.ndarray, prior: np.ndarray) -> np.ndarray:
    return prior * np.exp(logs) / (prior @ np.exp(logs))


def loss(
    point: np.ndarray, trials: list[Trial], prior: np.ndarray, Y: np.ndarray, mass: np.ndarray
) -> tuple[float, np.ndarray]:
    """(n / 2) log(leave-one-out error) + (pull / 2) |log(weights / prior)|^2, and its gradient.

    `point` has those logarithms, then the penalty's. With Q the inverse of the regularised kernel,
    the held-out residuals are R = Q Y / diag(Q).
    """
    logs, weights, noise = point[:-1], _mixture(point[:-1], prior), np.exp(point[-1]) / mass
    error, by_weight, by_noise = 1e-300, np.zeros(len(prior)), 0.0
    for grams, judged in trials:
        Q = np.linalg.inv(np.tensordot(weights, grams, 1) + _INTERCEPT + np.diag(noise))
        A, diagonal, columns = Q @ Y, np.diag(Q)[judged], Q[:, judged]
        R = A[judged] / diagonal[:, None]
        errors = mass[judged] * (R**2).sum(axis=1)
        by_kernel = (columns * (errors / diagonal)) @ columns.T
        by_kernel -= columns @ (R * (mass[judged] / diagonal)[:, None]) @ A.T
        error += errors.sum()
        by_weight += np.tensordot(grams, by_kernel, 2)
        by_noise += noise @ np.diag(by_kernel)
    n = sum(len(trial.judged) for trial in trials)
    by_logs = weights * (by_weight - weights @ by_weight) * n / error + _PULL * logs
    return n / 2 * np.log(error) + _PULL / 2 * logs @ logs, np.r_[by_logs, by_noise * n / error]
