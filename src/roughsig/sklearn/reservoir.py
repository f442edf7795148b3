"""Learning a system's response to controls, with a fixed reservoir and a linear readout."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted, check_random_state

import roughsig as rs
from roughsig.algebra import tensors
from roughsig.algebra.letters import SemimartingaleAlgebra
from roughsig.dynamics import regression
from roughsig.paths.gate import integer
from roughsig.scales import arrays_of


class ReservoirRegressor(RegressorMixin, BaseEstimator):
    """Predict a response at every point of a control, from the control up to that point.

    One ridge readout serves all times. What is left as None is chosen by cross-validation over
    whole paths. Features are formed a piece at a time, so memory depends on `width` alone.

    Controls are (paths, length, channels), a list of (length, channels) arrays or DataFrames, or
    (paths, length) for one channel. Responses take the same forms, and predictions take theirs.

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
        for name in "scale", "penalty":
            if getattr(self, name) is not None and not 0 < getattr(self, name) < np.inf:
                raise ValueError(f"{name} must be positive, not {getattr(self, name)}")
        xs, ys = _paths(controls, "controls"), _paths(responses, "responses")
        _require_aligned(xs, ys)
        steps = max(map(len, xs), default=0) - 1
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
        self._flat = np.ndim(_first(responses)) == 1
        return self

    def predict(self, controls: Any) -> Any:
        check_is_fitted(self)
        xs, channels = _paths(controls, "controls"), len(self.fit_.features.units)
        if not xs:
            raise ValueError("controls holds no paths")
        if xs[0].shape[1] != channels:
            raise ValueError(
                f"controls has {xs[0].shape[1]} channels, but the model was fitted on {channels}; "
                "the layout is (paths, length, channels)"
            )
        if self.channel_names_ and _columns(controls) not in (None, self.channel_names_):
            raise ValueError(
                f"controls has columns {_columns(controls)}, not {self.channel_names_}"
            )
        rows = self.fit_.predict(xs)
        if getattr(controls, "dtype", None) == np.float32:
            rows = rows.astype(np.float32)
        paths = np.split(rows[:, 0] if self._flat else rows, np.cumsum([len(x) for x in xs[:-1]]))
        return np.stack(paths) if getattr(controls, "ndim", 0) > 1 else paths

    def score(self, controls: Any, responses: Any, sample_weight: Any = None) -> float:
        """R^2 over all points; `sample_weight` has one entry for each path."""
        found, ys = _paths(self.predict(controls), "predictions"), _paths(responses, "responses")
        _require_aligned(found, ys)
        weights = None if sample_weight is None else np.repeat(sample_weight, list(map(len, ys)))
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
            seed = check_random_state(self.random_state).randint(2**31 - 1)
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


def _paths(paths: Any, name: str) -> list[np.ndarray]:
    """As in scikit-learn, the first axis counts cases: so a row of numbers is a path."""
    if getattr(paths, "ndim", 0) > 3 or (len(paths) and np.ndim(_first(paths)) == 0):
        raise ValueError(f"{name} must have shape (paths, length, channels), not {np.shape(paths)}")
    if getattr(paths, "ndim", 0) == 2:
        paths = np.asanyarray(paths)[..., None]
    elif len(paths) and np.ndim(_first(paths)) == 1:
        paths = [np.asanyarray(path)[:, None] for path in paths]
    return arrays_of(paths, name)


def _first(paths: Any) -> Any:
    return next(iter(paths.to_numpy() if hasattr(paths, "to_numpy") else paths))


def _columns(paths: Any) -> list[Any] | None:
    return list(_first(paths).columns) if hasattr(_first(paths), "columns") else None


def _require_aligned(controls: list[np.ndarray], responses: list[np.ndarray]) -> None:
    if len(controls) != len(responses):
        raise ValueError(f"there are {len(controls)} controls but {len(responses)} responses")
    for i, (x, y) in enumerate(zip(controls, responses)):
        if len(x) != len(y):
            raise ValueError(
                f"controls[{i}] has {len(x)} points but responses[{i}] has {len(y)}; "
                "give one response at each point"
            )
