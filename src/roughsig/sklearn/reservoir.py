"""Learning a system's response to controls, with a fixed reservoir and a linear readout."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

import roughsig as rs
from roughsig.algebra import tensors
from roughsig.algebra.letters import SemimartingaleAlgebra
from roughsig.dynamics import regression
from roughsig.paths.gate import integer
from roughsig.scales import arrays_of
from roughsig.sklearn.cases import dtype_of, items_of, masses, refuse_lone_path, untracked
from roughsig.sklearn.settings import positive_or_none, seed_of


class ReservoirRegressor(RegressorMixin, BaseEstimator):
    """Predict a response at every point of a control, from the control up to that point.

    One ridge readout serves all times. What is left as None is chosen by cross-validation over
    whole paths. Features are formed a piece at a time, so memory depends on `width` alone.

    Controls are (paths, length, channels), (paths, length) for one channel, a list of
    (length, channels) arrays or DataFrames, or a DataFrame indexed by (path, time). Responses take
    the same forms. Predictions are an array for an array, and otherwise a list.

    Args:
        width: The number of features. A signature takes the greatest depth that fits in it.
        features: "randomized", "signature" or "semimartingale".
        depth: A signature's depth, in place of `width`.
        activation: The randomised reservoir's.
        time: Whether to add a time channel. By default one is added unless a channel is a clock.
        scale: A factor on the controls, once they are brought to size 1.
        leak: The share of its state that the randomised reservoir forgets at each step.
        penalty: On the squared weights of standardised features, beside the mean square error.
        random_state: Draws the randomised reservoir.

    Attributes:
        scale_, leak_, penalty_, time_, depth_: What was chosen.
        n_features_: The number of features.
        validation_error_: The held-out root mean square error, over the responses' deviation.
    """

    def __init__(
        self,
        width: int = 256,
        *,
        features: str = "randomized",
        depth: int | None = None,
        activation: str = "tanh",
        time: bool | None = None,
        scale: float | None = None,
        leak: float | None = None,
        penalty: float | None = None,
        random_state: Any = 0,
    ) -> None:
        self.width = width
        self.features = features
        self.depth = depth
        self.activation = activation
        self.time = time
        self.scale = scale
        self.leak = leak
        self.penalty = penalty
        self.random_state = random_state

    def fit(self, controls: Any, responses: Any) -> Self:
        positive_or_none(self.scale, "scale")
        positive_or_none(self.penalty, "penalty")
        controls, responses = _items(controls, "controls"), _items(responses, "responses")
        xs, ys = _paths(controls, "controls"), _paths(responses, "responses")
        _require_aligned(xs, ys)
        steps = max(map(len, xs)) - 1
        if len(xs) < 2 or not steps:
            raise ValueError(
                "validation needs at least 2 controls of at least 2 points, as (paths, length, "
                "channels); for one long recording use SystemIdentifier"
            )
        features = self._features(xs, steps)
        scales = [self.scale] if self.scale else regression.SCALES if features.reservoir else [1.0]
        leaks = [self.leak or 0.0]
        if self.leak is None and features.reservoir:
            leaks += [2.0**-k for k in range(steps.bit_length() - 1, 0, -1)]
        penalties = [self.penalty] if self.penalty else regression.PENALTIES
        fit = self.fit_ = regression.search(features, xs, ys, penalties, scales, leaks)
        self.scale_, self.penalty_, self.time_ = fit.features.scale, fit.penalty, features.tick > 0
        self.leak_ = fit.features.reservoir.leak if fit.features.reservoir else 0.0
        self.depth_, self.n_features_ = features.depth or None, features.size
        self.validation_error_ = fit.error**0.5
        self.channel_names_ = _columns(controls)
        self._flat = np.ndim(responses[0]) == 1
        return self

    def predict(self, controls: Any) -> Any:
        check_is_fitted(self)
        channels, items = len(self.fit_.features.units), _items(controls, "controls")
        refuse_lone_path(items, "controls", channels, shortest=2)
        xs = _paths(items, "controls")
        if xs[0].shape[1] != channels:
            raise ValueError(
                f"controls has {xs[0].shape[1]} channels, but the model was fitted on {channels}; "
                "the layout is (paths, length, channels)"
            )
        if self.channel_names_ and _columns(items) not in (None, self.channel_names_):
            raise ValueError(f"controls has columns {_columns(items)}, not {self.channel_names_}")
        rows = self.fit_.predict(xs).astype(dtype_of(controls), copy=False)
        paths = np.split(rows[:, 0] if self._flat else rows, np.cumsum([len(x) for x in xs[:-1]]))
        return np.stack(paths) if isinstance(items, np.ndarray) else paths

    def score(self, controls: Any, responses: Any, sample_weight: Any = None) -> float:
        """R^2 over all points; `sample_weight` has one entry for each path."""
        found = _paths(self.predict(controls), "predictions")
        ys = _paths(_items(responses, "responses"), "responses")
        _require_aligned(found, ys)
        weights = np.repeat(masses(sample_weight, len(ys)), list(map(len, ys)))
        return float(r2_score(np.concatenate(ys), np.concatenate(found), sample_weight=weights))

    def _features(self, controls: list[np.ndarray], steps: int) -> regression.Features:
        if self.features not in regression.KINDS:
            raise ValueError(f"features must be one of {regression.KINDS}, not {self.features!r}")
        randomized, width = self.features == "randomized", integer(self.width, "width")
        if self.depth is not None and randomized:
            raise ValueError("depth belongs to a signature; set features='signature', or use width")
        if self.leak and not randomized:
            raise ValueError("a signature has no leak; set features='randomized'")
        time = not regression.has_clock(controls) if self.time is None else bool(self.time)
        channels = controls[0].shape[1] + time
        units, tick = regression.units_of(controls, channels), time / steps / channels**0.5
        if randomized:
            seed = seed_of(self.random_state)
            reservoir = rs.RandomizedSignature(channels, width, self.activation, seed)
            return regression.Features(self.features, 0, reservoir, width, units, tick)

        def size(depth: int) -> int:
            if self.features == "signature":
                return tensors.size(channels, depth)
            return SemimartingaleAlgebra(channels - time, depth, time).size

        depth = 1 if self.depth is None else integer(self.depth, "depth")
        while self.depth is None and depth < 12 and size(depth + 1) <= width:
            depth += 1
        return regression.Features(self.features, depth, None, size(depth), units, tick)


def _items(paths: Any, name: str) -> Any:
    """An array or a list, with a path at each index. As in scikit-learn, a row is a path."""
    paths = untracked(paths)
    if (items := items_of(paths, name)) is not None:
        return items
    if np.ndim(paths) != 2 or not len(paths):
        raise ValueError(f"{name} must have shape (paths, length, channels), not {np.shape(paths)}")
    return np.asanyarray(paths)


def _paths(items: Any, name: str) -> list[np.ndarray]:
    if np.ndim(items[0]) == 1:
        items = [np.asanyarray(path)[:, None] for path in items]
    return arrays_of(items, name)


def _columns(items: Any) -> list[Any] | None:
    return list(items[0].columns) if hasattr(items[0], "columns") else None


def _require_aligned(controls: list[np.ndarray], responses: list[np.ndarray]) -> None:
    if len(controls) != len(responses):
        raise ValueError(f"there are {len(controls)} controls but {len(responses)} responses")
    for i, (x, y) in enumerate(zip(controls, responses)):
        if len(x) != len(y):
            raise ValueError(
                f"controls[{i}] has {len(x)} points but responses[{i}] has {len(y)}; "
                "give one response at each point"
            )
