"""What consecutive windows of recordings remember of each other.

`sides` holds the windows of each recording, as (windows, length, channels). Each side is centred
on its own, so that a difference between the recordings does not pass for memory.
"""

import numpy as np

_MOST_LAGS = 2000


def wandering(sides: list[np.ndarray]) -> np.ndarray:
    """For each channel, whether its level may carry over from one window to the next."""
    doubt = 2 / sum(map(len, sides)) ** 0.5
    return _autocorrelation([side.mean(axis=1) for side in sides], 1)[0] > 0.6 - doubt


def memory(sides: list[np.ndarray]) -> float:
    """How many consecutive windows count as one, going by their levels and their variation.

    It is the greatest of those series' integrated autocorrelation times.
    """
    series = [np.hstack([s.mean(axis=1), np.abs(np.diff(s, axis=1)).sum(axis=1)]) for s in sides]
    found = _autocorrelation(series, min(*(len(side) // 2 for side in sides), _MOST_LAGS))
    return float(1 + 2 * (found * np.cumprod(found > 0, axis=0)).sum(axis=0).max())


def _autocorrelation(series: list[np.ndarray], lags: int) -> np.ndarray:
    """Of each column at lags from 1, pooled over the series; 0 for a constant column."""
    size = np.abs(np.concatenate(series)).max(axis=0) + np.finfo(float).tiny
    centred = [(x - x.mean(axis=0)) / size for x in series]
    sums = [sum((x[k:] * x[: len(x) - k]).sum(axis=0) for x in centred) for k in range(lags + 1)]
    return np.array(sums[1:]) / (sums[0] + 1e-18)
