"""The classifier and the regressor."""

from typing import Any, Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from roughsig._engine.memory import require
from roughsig.paths.gate import integer
from roughsig.scales import Units
from roughsig.sklearn.cases import cases_of, distinct, masses, untracked
from roughsig.sklearn.ridge import fit_ridge
from roughsig.sklearn.settings import positive_or_none, seed_of
from roughsig.sklearn.views import DefaultViews, given_kernel
from roughsig.stats.discrepancy import require_kernel

_FAR = 1e6  # standard deviations. A glitch beyond this would overflow the float32 features.
_BYTES_A_PAIR, _BYTES_A_LANDMARK = 150, 300_000  # at the peak of a fit


class _Supervised(BaseEstimator):
    def __init__(
        self,
        *,
        kernel: Any = None,
        alpha: float | None = None,
        rank: int = 1500,
        channels_first: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.alpha = alpha
        self.rank = rank
        self.channels_first = channels_first
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _fit(
        self, paths: list[np.ndarray], targets: np.ndarray, sample_weight: Any, strata: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fit the model. Returns the positions and the weights of the cases in `held_out`."""
        rank = integer(self.rank, "rank", 2)
        positive_or_none(self.alpha, "alpha")
        if self.kernel is not None:
            require_kernel(self.kernel)
        check_consistent_length(paths, targets)
        rng = np.random.default_rng(seed_of(self.random_state))
        order, mass = distinct(paths, targets, masses(sample_weight, len(paths)))
        paths = [paths[i] for i in order]
        self.units_ = Units.of(paths)
        paths = self.units_(paths)
        shuffle = _interleaved(paths, strata[order], rng)
        paths, order, mass = [paths[i] for i in shuffle], order[shuffle], mass[shuffle]

        self.rank_ = min(rank, len(paths))
        size = self.rank_ * (_BYTES_A_PAIR * self.rank_ + _BYTES_A_LANDMARK)
        require(size, f"a model of rank {self.rank_:,}", "lower `rank`")
        given = None if self.kernel is None else [given_kernel(paths[:rank], self.kernel)]
        views = (lambda _: given) if given else DefaultViews(paths[:rank], len(paths), rng)
        self.model_ = fit_ridge(views, paths, targets[order], mass, self.rank_, self.alpha)
        self.weights_, self.alpha_ = self.model_.weights, self.model_.alpha
        return order[self.model_.judged], mass[self.model_.judged]

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        paths = self.units_(cases_of(self, X, reset=False))
        return self.model_.predict([path.clip(-_FAR, _FAR) for path in paths])

    def describe(self) -> str:
        """What `fit` chose, in words."""
        check_is_fitted(self, "model_")
        measure = "accuracy" if isinstance(self, ClassifierMixin) else "R^2"
        ranked = sorted(self.weights_.items(), key=lambda item: -item[1])
        return "\n".join(
            [
                f"ridge penalty {self.alpha_:.2g} on standardised channels, rank {self.rank_:,}",
                *(f"{weight:6.1%} {name}" for name, weight in ranked),
                f"leave-one-out {measure} on the training set {self.loo_score_:.3f}",
            ]
        )


_PARAMETERS = """

    It is kernel ridge regression on a sum of kernels: signature kernels on the whole path, the
    plain signature, and the low signature levels of windows at every scale. Their weights and the
    penalty are chosen by leave-one-out error on the training set; `describe` shows them.

    `X` is an array ``(cases, length, channels)``, a table ``(cases, length)`` of one channel, a
    list of arrays or DataFrames of any lengths, or a DataFrame indexed by (case, time).

    Args:
        kernel: A `SignatureKernel` to use alone, on standardised channels.
        alpha: The ridge penalty, for a kernel of unit variance.
        rank: With more training cases than this, the kernel is approximated at this rank.
        channels_first: Whether arrays are ``(cases, channels, length)``, as in aeon and sktime.
        random_state: The seed of the window functionals and of the low-rank approximation.

    Attributes:
        weights_: The weight of each kernel, by name.
        alpha_: The penalty used.
        rank_: The rank used, which is the number of distinct cases if the model is exact.
        loo_score_: The leave-one-out accuracy or R^2; in a large set, of a sample of the cases.
    """


class SignatureClassifier(ClassifierMixin, _Supervised):
    __doc__ = "Classify time series, with nothing to tune." + _PARAMETERS

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        paths = cases_of(self, X, reset=True)
        y = column_or_1d(_targets(self, y, dtype=None), warn=True)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {y[0]}; a classifier needs two or more")
        targets = np.eye(len(self.classes_))[codes]
        judged, mass = self._fit(paths, targets, sample_weight, codes)
        scores = self.model_.held_out
        right = scores.argmax(axis=1) == codes[judged]
        self.loo_score_ = float(np.average(right, weights=mass))
        # The only case of a class is bound to be wrong when it is left out, which says nothing.
        telling = np.bincount(codes[judged])[codes[judged]] > 1
        if not telling.any():
            scores, telling = self._scores(X)[judged], ~telling
        self.temperature_ = _temperature(scores[telling], targets[judged[telling]], mass[telling])
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities, calibrated on the leave-one-out scores."""
        return softmax(self._scores(X) / self.temperature_, axis=1)

    def predict(self, X: Any) -> np.ndarray:
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]


class SignatureRegressor(RegressorMixin, _Supervised):
    __doc__ = "Predict one or more numbers from a time series, with nothing to tune." + _PARAMETERS

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        paths = cases_of(self, X, reset=True)
        y = _targets(self, y, dtype=float)
        self.target_shape_ = y.shape[1:]
        y = y.reshape(len(y), -1)
        check_consistent_length(paths, y)
        # A power of two, so that the units of one target among several do not matter.
        counted = y[masses(sample_weight, len(y)) > 0]
        self.target_scale_ = 2.0 ** np.frexp(np.ptp(counted, axis=0))[1]
        y = y / self.target_scale_
        judged, mass = self._fit(paths, y, sample_weight, np.zeros(len(y), int))
        scored = (y[judged], self.model_.held_out)
        self.loo_score_ = r2_score(*scored, sample_weight=mass) if len(mass) > 1 else np.nan
        return self

    def predict(self, X: Any) -> np.ndarray:
        return (self._scores(X) * self.target_scale_).reshape(-1, *self.target_shape_)


def _targets(estimator: Any, y: Any, dtype: Any) -> np.ndarray:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None"
        )
    return check_array(untracked(y), ensure_2d=False, dtype=dtype, input_name="y")


def _interleaved(paths: list[np.ndarray], strata: np.ndarray, rng: np.random.Generator) -> Any:
    """A random order that begins with one case of each stratum, and keeps their proportions.

    It follows from the standardised paths, so a change of units or of labels does not redraw it.
    """
    by_content = np.argsort([np.sin(7 * path + 1).sum() for path in paths], kind="stable")
    order, progress = by_content[rng.permutation(len(paths))], np.empty(len(paths))
    for stratum in np.unique(strata):
        members = strata[order] == stratum
        progress[members] = np.arange(members.sum()) / members.sum()
    return order[np.argsort(progress, kind="stable")]


def _temperature(scores: np.ndarray, targets: np.ndarray, mass: np.ndarray) -> float:
    """The softmax temperature of least log loss, with Platt's allowance for an unseen error."""
    doubt = 1 / (len(scores) + 2)
    smooth = (1 - doubt) * targets + doubt * (1 - targets) / (targets.shape[1] - 1)

    def loss(log: float) -> float:
        return -mass @ (smooth * log_softmax(scores / np.exp(log), axis=1)).sum(axis=1)

    return float(np.exp(minimize_scalar(loss, bounds=(-8, 2), method="bounded").x))
