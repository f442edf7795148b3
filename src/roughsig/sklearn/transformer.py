"""Signatures as features, of whole cases or of rolling windows."""

import re
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

import roughsig as rs
from roughsig._engine.memory import require
from roughsig.paths.gate import integer
from roughsig.scales import Units
from roughsig.sklearn.cases import cases_of, dtype_of, untracked
from roughsig.sklearn.settings import seed_of

KINDS = ("signature", "logsignature", "semimartingale", "randomized")
_USUAL_WORDS = 1000  # at the last level of the default depth
_CHUNK_POINTS = 1 << 18


class SignatureTransformer(TransformerMixin, BaseEstimator):
    """Turn each case, or each window of a recording, into a row of features.

    Without a `window`, `X` is as for `SignatureClassifier`. With one, a 2-D `X` is one recording
    ``(length, channels)`` and gives a row for each window; a DataFrame gives a DataFrame indexed
    by each window's last time. A row depends on its own window alone, so it never looks ahead.
    Cases of equal length with a `window` give their windows' features side by side.

    Args:
        depth: The last level. By default the deepest, up to 4, with at most 1,000 words.
        kind: "signature", "logsignature", "semimartingale" or "randomized".
        window: The points in a window.
        step: The points from one window to the next.
        time: Whether to add a channel that runs from 0 to 1 in each case or window. By default
            only to a lone channel, whose signature would hold its total increment alone.
        basepoint: Whether to start from the origin, so that the features see levels.
        lead_lag: Whether to add a leading copy, so that the features see volatility.
        lags: Delays, in points, at which to add copies of the channels.
        standardize: Whether to standardise channels by what `fit` saw. By default only for
            randomised features of cases. For a recording, fit on an earlier period.
        width: The number of randomised features.
        channels_first: Whether arrays are ``(cases, channels, length)``, as in aeon and sktime.
        random_state: The seed of the randomised features.
    """

    def __init__(
        self,
        depth: int | None = None,
        *,
        kind: str = "signature",
        window: int | None = None,
        step: int = 1,
        time: bool | None = None,
        basepoint: bool = False,
        lead_lag: bool = False,
        lags: Any = (),
        standardize: bool | None = None,
        width: int = 128,
        channels_first: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.depth = depth
        self.kind = kind
        self.window = window
        self.step = step
        self.time = time
        self.basepoint = basepoint
        self.lead_lag = lead_lag
        self.lags = lags
        self.standardize = standardize
        self.width = width
        self.channels_first = channels_first
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        if self.kind not in KINDS:
            raise ValueError(f"kind must be one of {KINDS}, not {self.kind!r}")
        paths, self.rolling_, _ = self._paths(X, reset=True)
        self.lags_ = [integer(lag, "a lag") for lag in np.atleast_1d(self.lags)]
        channels = self.n_channels_ * (1 + len(self.lags_)) * (1 + bool(self.lead_lag))
        self.time_ = channels == 1 if self.time is None else bool(self.time)
        channels += self.time_
        fitting = [d for d in (1, 2, 3, 4) if channels**d <= _USUAL_WORDS] or [1]
        self.depth_ = fitting[-1] if self.depth is None else integer(self.depth, "depth")

        by_default = self.kind == "randomized" and self.window is None
        standardize = by_default if self.standardize is None else self.standardize
        self.units_ = Units.of(paths) if standardize else None
        if self.kind == "randomized":
            seed = seed_of(self.random_state)
            self.reservoir_ = rs.RandomizedSignature(channels, self.width, seed=seed)
            # Standardised paths are too long for the reservoir, which wants a size near 1.
            steps = [np.square(np.diff(path, axis=0)).sum() for path in self._scaled(paths)]
            size = np.sqrt(np.mean(steps) + self.n_channels_)
            self.scale_ = float(1 / size) if standardize else 1.0
        self.n_windows_ = 1 if self.rolling_ or self.window is None else self._count(paths[0])
        return self

    def transform(self, X: Any) -> Any:
        check_is_fitted(self, "n_windows_")
        paths, rolling, index = self._paths(X, reset=False)
        paths, dtype = self._scaled(paths), dtype_of(X)
        if rolling != self.rolling_:
            raise ValueError("with a window, fit and transform both on recordings or both on cases")
        if self.window is None:
            table = self._features(paths)
        elif rolling:
            table = self._windows(paths[0])
            index = None if index is None else index[self.window - 1 :: self.step]
        else:
            if wrong := [i for i, path in enumerate(paths) if self._count(path) != self.n_windows_]:
                raise ValueError(
                    f"X[{wrong[0]}] has {self._count(paths[wrong[0]])} windows, not "
                    f"{self.n_windows_}: with a window, cases must have equal lengths"
                )
            table = np.array([self._windows(path).ravel() for path in paths])
        table = _as(dtype, table)
        if index is None:
            return table
        import pandas as pd

        return pd.DataFrame(table, index, self.get_feature_names_out(), copy=False)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Words are in round brackets, and Lie brackets or semimartingale letters in square.

        `input_features` may give a name for each channel.
        """
        check_is_fitted(self, "n_windows_")
        named = input_features is not None and len(input_features) == self.n_channels_
        given = input_features if named else self.channel_names_
        letters = [f"x{c + 1}" if given is None else str(given[c]) for c in range(self.n_channels_)]
        letters += [f"{name} lag {lag}" for lag in self.lags_ for name in letters]
        letters += [f"{name} lead" for name in letters if self.lead_lag]
        if self.kind == "randomized":
            names = [f"z{i + 1}" for i in range(self.width)]
        elif self.kind == "semimartingale":
            letters = ["time", *letters]
            words = rs.semimartingale_words(len(letters) - 1, self.depth_, time=self.time_)
            names = ["".join(f"[{','.join(letters[c] for c in a)}]" for a in w) for w in words]
        else:
            basis = "lyndon" if self.kind == "logsignature" else None
            names = rs.signature_labels(["time"] * self.time_ + letters, self.depth_, basis)
        if self.window is not None and not self.rolling_:
            names = [f"window {w + 1} {name}" for w in range(self.n_windows_) for name in names]
        return np.array(names, dtype=object)

    def _paths(self, X: Any, *, reset: bool) -> tuple[list[np.ndarray], bool, Any]:
        """The paths, whether they are one recording, and the index of its rows or of the cases."""
        X = untracked(X)
        if self.window is None or not _is_recording(X):
            by_case = hasattr(X, "iloc") and X.index.nlevels > 1
            index = X.index.droplevel(-1).unique() if by_case else None
            return cases_of(self, X, reset=reset), False, index
        if hasattr(X, "to_frame"):
            X = X.to_frame()
        index = X.index if hasattr(X, "iloc") else None
        if index is not None:
            if dated := [name for name, dtype in X.dtypes.items() if dtype.kind == "M"]:
                X = X.set_index(dated[0])
            index = X.index
            if _newest_first(index):
                raise ValueError("X is newest-first, so its windows would look ahead; sort it")
        elif not hasattr(X, "columns"):
            X = np.ma.asarray(X)
            X = X if X.ndim == 2 else X[None] if self.channels_first else X[:, None]
        return cases_of(self, [X], reset=reset), True, index

    def _scaled(self, paths: list[np.ndarray]) -> list[np.ndarray]:
        return paths if self.units_ is None else self.units_(paths)

    def _count(self, path: np.ndarray) -> int:
        window, step = integer(self.window, "window", 2), integer(self.step, "step")
        if len(path) < window:
            raise ValueError(f"window is {window} points, but X has only {len(path)}")
        return (len(path) - window) // step + 1

    def _features(self, paths: Any) -> np.ndarray:
        """The features of each path on its own."""
        if isinstance(paths, list) and len({len(path) for path in paths}) == 1:
            paths = np.array(paths)
        if self.kind == "randomized":
            scale = self.scale_
            paths = [path * scale for path in paths] if isinstance(paths, list) else paths * scale
        if self.lags_:
            paths = rs.add_lags(paths, self.lags_)
        if self.basepoint:
            paths = rs.add_basepoint(paths)
        if self.lead_lag:
            paths = rs.lead_lag(paths)
        if self.kind == "semimartingale":
            times = [np.linspace(0, 1, len(path)) for path in paths] if self.time_ else None
            return rs.semimartingale_signature(paths, self.depth_, times)
        if self.time_:
            paths = rs.add_time(paths)
        if self.kind == "randomized":
            return self.reservoir_(paths)
        return (rs.signature if self.kind == "signature" else rs.logsignature)(paths, self.depth_)

    def _windows(self, path: np.ndarray) -> np.ndarray:
        count, window, step = self._count(path), integer(self.window, "window"), int(self.step)
        if self.kind in KINDS[:2] and not (self.basepoint or self.lags_):
            # These transforms commute with cutting, so overlapping windows can share their work.
            if self.lead_lag:
                path, window, step = rs.lead_lag(path), 2 * window - 1, 2 * step
            if self.time_:
                path = rs.add_time(path, np.arange(len(path)) / (window - 1))
            return rs.window_signatures(path, self.depth_, window, step, log=self.kind == KINDS[1])
        views = sliding_window_view(path, window, axis=0)[::step].swapaxes(1, 2)
        size = self._features(views[:1]).shape[1]
        require(8 * count * size, f"{count:,} rows of {size:,} features", "use a larger step")
        table, chunk = np.empty((count, size)), max(1, _CHUNK_POINTS // window)
        for start in range(0, count, chunk):
            table[start : start + chunk] = self._features(views[start : start + chunk])
        return table


def _is_recording(X: Any) -> bool:
    if hasattr(X, "iloc"):
        return X.index.nlevels == 1 and not (X.size and np.ndim(X.iloc[:1].to_numpy().flat[0]))
    if isinstance(X, list | tuple):
        return bool(X) and np.ndim(X[0]) < 2 and len({np.size(row) for row in X}) == 1
    return getattr(X, "ndim", 2) < 3 and getattr(X, "dtype", None) != "O"


def _newest_first(index: Any) -> bool:
    """Whether an index of times, which may be unparsed ISO dates, ends before it begins."""
    if len(index) < 2:
        return False
    ends = index[[0, -1]]
    if ends.inferred_type == "string":
        dated = all(re.match(r"\d{4}-\d\d", end) for end in ends)
    else:
        dated = ends.inferred_type.startswith(("date", "period", "time"))
    return dated and bool(ends[0] > ends[1])


def _as(dtype: type, table: np.ndarray) -> np.ndarray:
    largest = np.finfo(np.float32).max
    if dtype is np.float32 and max(table.max(initial=0), -table.min(initial=0)) > largest:
        raise ValueError("the features overflow float32; use float64, or set standardize=True")
    return table.astype(dtype, copy=False)
