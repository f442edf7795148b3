"""Kernel ridge regression on a weighted sum of views, all chosen by leave-one-out error."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from roughsig.sklearn.views import Arrays, Fitted, View

_ALPHAS = np.geomspace(1e-3, 10, 9)  # for a kernel of unit variance
_INTERCEPT = 10.0  # a constant in the kernel, large enough to go almost unpenalised
_MOST_FOR_WEIGHTS = 500
_PULL = 0.5  # of the log weights towards their prior
_CHUNK = 512


@dataclass(frozen=True)
class Ridge:
    """A fitted model. `held_out` has the leave-one-out predictions for the landmarks."""

    weights: dict[str, float]
    alpha: float
    held_out: np.ndarray
    terms: list[tuple[View, np.ndarray]]
    intercept: np.ndarray

    def predict(self, paths: Arrays) -> np.ndarray:
        return self.intercept + np.concatenate(
            [
                sum(view.embed(paths[i : i + _CHUNK]) @ slope for view, slope in self.terms)
                for i in range(0, len(paths), _CHUNK)
            ]
        )


def fit_ridge(
    views: list[Fitted], paths: Arrays, targets: np.ndarray, mass: np.ndarray, alpha: float | None
) -> Ridge:
    """Fit on all `paths`, of which the first are the landmarks that the views were fitted on.

    The model lies in the span of the landmarks (Nystrom's method), which is exact if every path
    is one. The other paths pass through in chunks, so memory does not grow with their number.
    """
    m = len(views[0].gram)
    mass = mass / mass.mean()
    mean = mass @ targets / len(mass)
    Y = targets - mean

    variances = np.array([np.diag(v.gram).mean() - v.gram.mean() for v in views])
    varies = variances > 1e-9 * np.array([np.diag(v.gram).mean() for v in views]) + 1e-12
    gains = varies / np.where(varies, variances, 1)
    few = slice(min(m, _MOST_FOR_WEIGHTS))
    grams = np.array([gain * v.gram[few, few] for gain, v in zip(gains, views)])
    weights = _weights(grams, np.array([v.prior for v in views]), Y[few], mass[few])
    gains *= weights

    values, vectors = np.linalg.eigh(sum(g * v.gram for g, v in zip(gains, views)) + _INTERCEPT)
    values, vectors = values[values > 1e-7], vectors[:, values > 1e-7]
    project, features = vectors / np.sqrt(values), vectors * np.sqrt(values)
    normal, right = (features.T * mass[:m]) @ features, (features.T * mass[:m]) @ Y[:m]
    for start in range(m, len(paths), _CHUNK):
        part = slice(start, start + _CHUNK)
        kernel = sum(g * _against_landmarks(v, paths[part]) for g, v in zip(gains, views))
        root = np.sqrt(mass[part, None])
        rows = (kernel + _INTERCEPT) @ project * root
        normal += rows.T @ rows
        right += rows.T @ (Y[part] * root)

    spectrum, axes = np.linalg.eigh(normal)
    features, right = features @ axes, axes.T @ right

    def residuals(alpha: float) -> np.ndarray:
        leverage = features**2 @ (1 / (spectrum + alpha)) * mass[:m]
        fitted = features @ (right / (spectrum + alpha)[:, None])
        return (Y[:m] - fitted) / np.maximum(1 - leverage, 1e-12)[:, None]

    if alpha is None:
        alpha = float(min(_ALPHAS, key=lambda a: mass[:m] @ (residuals(a) ** 2).sum(axis=1)))
    dual = project @ (axes @ (right / (spectrum + alpha)[:, None]))
    return Ridge(
        {v.name: float(w) for v, w in zip(views, weights)},
        alpha,
        targets[:m] - residuals(alpha),
        [(v.view, g * _times(v.basis, dual)) for g, v in zip(gains, views)],
        mean + _INTERCEPT * dual.sum(axis=0),
    )


def _against_landmarks(fitted: Fitted, paths: Arrays) -> np.ndarray:
    embedded = fitted.view.embed(paths)
    return embedded if fitted.basis is None else embedded @ fitted.basis


def _times(basis: np.ndarray | None, dual: np.ndarray) -> np.ndarray:
    """basis @ dual in float64, without a float64 copy of the whole basis."""
    if basis is None:
        return dual
    return np.concatenate([basis[i : i + 1024] @ dual for i in range(0, len(basis), 1024)])


def _weights(grams: np.ndarray, prior: np.ndarray, Y: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Minimise (n / 2) log(leave-one-out error) + (pull / 2) |log(weights / prior)|^2.

    With Q the inverse of the regularised kernel, the held-out residuals are R = Q Y / diag(Q).
    """
    n = len(Y)
    if len(grams) == 1 or n < 3 or not np.ptp(Y, axis=0).any():
        return prior / prior.sum()
    Y = Y / Y.std()

    def mixture(logs: np.ndarray) -> np.ndarray:
        return prior * np.exp(logs) / (prior @ np.exp(logs))

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        logs, weights, noise = point[:-1], mixture(point[:-1]), np.exp(point[-1]) / mass
        Q = np.linalg.inv(np.tensordot(weights, grams, 1) + _INTERCEPT + np.diag(noise))
        A, diagonal = Q @ Y, np.diag(Q)
        R = A / diagonal[:, None]
        errors, pull = mass * (R**2).sum(axis=1), mass / diagonal
        by_kernel = (Q * (errors / diagonal)) @ Q - Q @ (R * pull[:, None]) @ A.T
        by_kernel *= n / errors.sum()
        by_weight = np.tensordot(grams, by_kernel, 2)
        by_logs = weights * (by_weight - weights @ by_weight) + _PULL * logs
        value = n / 2 * np.log(errors.sum()) + _PULL / 2 * logs @ logs
        return value, np.r_[by_logs, noise @ np.diag(by_kernel)]

    start = np.r_[np.zeros(len(grams)), -3]
    bounds = [(-8, 8)] * len(grams) + [tuple(np.log(_ALPHAS[[0, -1]]))]
    found = minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": 25, "ftol": 1e-6})
    return mixture(found.x[:-1])
