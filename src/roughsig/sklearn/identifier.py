"""From one recording of inputs and outputs to a model that runs free."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from roughsig.dynamics.committee import free_run
from roughsig.dynamics.identification import identify
from roughsig.dynamics.sensors import without_glitches
from roughsig.paths.gate import as_batch, integer
from roughsig.scales import Units, arrays_of
from roughsig.sklearn.cases import untracked
from roughsig.sklearn.settings import positive_or_none

_FEWEST_SAMPLES = 50


class SystemIdentifier(BaseEstimator):
    """Learn how a system's outputs follow its inputs, from one evenly sampled recording.

    A model predicts each output from a window of the latest inputs and of its own earlier outputs:
    linearly in their values and in their signature, with time and a base point. It is trained on
    the error of free runs. What is left as None is chosen by that error on held-out samples, and
    the best few choices run side by side. A fit is deterministic.

    `u` and `y` are (samples, channels) arrays or DataFrames, or (samples,) for one channel.

    Args:
        window: The number of samples that a prediction sees.
        depth: The signature's. Depth 1 is a linear model.
        memory: The span, in samples, of an exponential mean of each input, which stands for slow
            hidden state; 0 for none.
        penalty: On the squared weights of standardised features, beside the mean square error.

    Attributes:
        window_, depth_, memory_, penalty_: Those of the best model.
        limits_: The least and the greatest value of each output, (2, outputs), infinite unless it
            was found to saturate.
        glitches_: The samples at which a lone spike in `y` was interpolated away.
        validation_error_: The best model's root mean square error in held-out free runs, over the
            outputs' deviation. Having guided the choice, it is somewhat optimistic.
    """

    def __init__(
        self,
        window: int | None = None,
        *,
        depth: int | None = None,
        memory: int | None = None,
        penalty: float | None = None,
    ) -> None:
        self.window = window
        self.depth = depth
        self.memory = memory
        self.penalty = penalty

    def fit(self, u: Any, y: Any) -> Self:
        window, depth, memory = (
            None if getattr(self, name) is None else integer(getattr(self, name), name, least)
            for name, least in [("window", 2), ("depth", 1), ("memory", 0)]
        )
        positive_or_none(self.penalty, "penalty")
        inputs, outputs = _recording(u, "u"), _recording(y, "y")
        if len(inputs) != len(outputs):
            raise ValueError(f"u has {len(inputs)} samples but y has {len(outputs)}")
        if len(inputs) < (fewest := max(_FEWEST_SAMPLES, 4 * (window or 0))):
            raise ValueError(
                f"the recording has {len(inputs)} samples but needs at least {fewest}; the layout "
                "is (samples, channels)"
            )
        input_units = _input_units(inputs)
        inputs = input_units([inputs])[0]
        measured, outputs = outputs, without_glitches(inputs, outputs)
        self.glitches_ = np.flatnonzero((outputs != measured).any(axis=1))
        units = input_units, Units.of([outputs])
        outputs = units[1]([outputs])[0]
        self.members_ = identify(inputs, outputs, window, depth, memory, self.penalty)
        self._units, self._flat = dict(zip("uy", units)), np.ndim(y) == 1
        self._columns = {"u": as_batch(u).columns, "y": as_batch(y).columns}
        best = self.members_[0]
        self.window_, self.depth_, self.memory_ = best.shape
        self.penalty_, self.validation_error_ = float(best.trained.penalty), best.trained.error**0.5
        self.limits_ = best.trained.structure.limits * units[1].spread + units[1].centre
        return self

    def simulate(self, u: Any, y_start: Any = None) -> np.ndarray:
        """A free run as long as `u`. It begins with `y_start`, and then sees the inputs alone.

        With fewer true outputs than a window, or none, the earlier state is guessed.

        Raises:
            BlowUpError: with the sample at which the run grows without bound.
        """
        check_is_fitted(self)
        units, inputs = self._units, self._like_training(u, "u", "u")
        start = np.empty((0, len(units["y"].centre)))
        y_start, names = untracked(y_start), self._columns["y"]
        if names and hasattr(y_start, "to_frame") and set(y_start.index) == set(names):
            y_start = y_start[list(names)]  # one row of a DataFrame
        if y_start is not None and np.size(y_start):
            one_sample = np.ndim(y_start) < 2 and np.size(y_start) == start.shape[1]
            given = np.ma.asarray(y_start).reshape(1, -1) if one_sample else y_start
            start = self._like_training(given, "y_start", "y")
        if len(start) > len(inputs):
            raise ValueError(
                f"y_start has {len(start)} samples but u has only {len(inputs)}; u must begin with "
                "the inputs that go with y_start"
            )
        with np.errstate(over="ignore"):
            found = free_run(self.members_, units["u"]([inputs])[0], units["y"]([start])[0])
        found = found * units["y"].spread + units["y"].centre
        found[: len(start)] = start
        return (found[:, 0] if self._flat else found).astype(as_batch(u).dtype, copy=False)

    def score(self, u: Any, y: Any, start: int = 50) -> float:
        """R^2 of the free run that follows the first `start` true outputs."""
        check_is_fitted(self)
        true, start = self._like_training(y, "y", "y"), integer(start, "start", 0)
        if len(true) != len(u) or len(true) < start + 2:
            raise ValueError(
                f"u and y need the same number of samples, at least {start + 2}, but have "
                f"{len(u)} and {len(true)}"
            )
        return float(r2_score(true[start:], self.simulate(u, true[:start])[start:]))

    def _like_training(self, signal: Any, name: str, role: str) -> np.ndarray:
        values, channels = _recording(signal, name), len(self._units[role].centre)
        if values.shape[1] != channels:
            raise ValueError(
                f"{name} has {values.shape[1]} channels, but the model was fitted on {channels}; "
                "the layout is (samples, channels)"
            )
        columns, fitted = as_batch(signal).columns, self._columns[role]
        if columns and fitted and columns != fitted:
            raise ValueError(f"{name} has columns {list(columns)}, not {list(fitted)}")
        return values


def _input_units(inputs: np.ndarray) -> Units:
    """Nothing is known of an input that never moved, so it is held where it was."""
    units = Units.of([inputs])
    spread = np.where(np.ptp(inputs, axis=0) > 0, units.spread, np.inf)
    return Units(units.centre, tuple(spread.tolist()))


def _recording(signal: Any, name: str) -> np.ndarray:
    batch = as_batch(untracked(signal), name)
    if batch.shape:
        raise ValueError(
            f"{name} must be one recording, (samples, channels), but has leading axes "
            f"{batch.shape}; for many paths use ReservoirRegressor"
        )
    return arrays_of(batch, name)[0]
