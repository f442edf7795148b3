"""What a sensor does to a recording: it saturates, and now and then it glitches."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.interpolate import CubicSpline
from scipy.ndimage import median_filter

from roughsig.dynamics.moments import Moments
from roughsig.scales import Units

_GLITCH = 8  # times what one sample in fifty stands out from its neighbours
_LONGEST_DELAY = 64


class Plateau(NamedTuple):
    """A pile of extreme samples of one output."""

    side: int  # 0 at the bottom, 1 at the top
    output: int
    level: float
    samples: np.ndarray  # a mask
    sharp: bool
    clipped: bool = False  # whether it is one extreme value, repeated as no other value is


def plateaus(y: np.ndarray) -> Iterator[Plateau]:
    noise = np.median(np.abs(np.diff(y, 3, axis=0)), axis=0) / 3  # its deviation, if it is white
    bands = np.clip(5 * noise, 0.01 * np.ptp(y, axis=0), 0.08 * np.ptp(y, axis=0))
    for side, sign in (1, 1), (0, -1):
        for output, (column, band) in enumerate(zip(y.T, bands)):
            below = np.quantile(sign * column, 0.998) - sign * column
            top = below <= band
            near = (~top & (below <= 2 * band)).sum()
            if (clipped := _clipped(sign * column)).any():
                yield Plateau(side, output, float(column[clipped][0]), clipped, True, True)
            elif band and top.mean() > 0.01 and top.sum() > near:
                level = float(np.median(column[top]))
                yield Plateau(side, output, level, top, top.sum() > 2 * near)


def _clipped(column: np.ndarray) -> np.ndarray:
    """Where a finely resolved signal repeats its greatest value, other than by starting at rest."""
    at_top = column == column.max()
    _, counts = np.unique(column[~at_top], return_counts=True)
    at_top[: at_top.argmin()] = False
    return at_top & (len(counts) > len(column) / 10 and at_top.sum() > 3 * counts[1:].max())


def without_glitches(u: np.ndarray, y: np.ndarray) -> np.ndarray:
    """y with each rare spike of one or two samples interpolated away.

    A spike that follows a jump of the standardised input may be the system's response, and stays.
    """
    smooth = median_filter(y, (5, 1), mode="mirror")
    spikes = np.abs(y - smooth) / Units.of([smooth]).spread
    suspect = spikes > np.maximum(_GLITCH * np.quantile(spikes, 0.98, axis=0), 0.5)
    if not suspect.any():
        return y
    delay = min(_LONGEST_DELAY, len(y) // 10)
    jumps = np.pad(np.abs(np.diff(u, axis=0)), [(delay, 0), (0, 0)])
    recent = sliding_window_view(jumps, delay, axis=0).reshape(len(y), -1)
    glitches = np.zeros_like(suspect)
    for _ in range(3):  # a huge glitch would lend the inputs enough credit for a lesser one
        rest = Moments.of([(recent, np.where(glitches, 0, spikes))])
        caused = recent @ rest.solve(np.ones(recent.shape[1]), [1e-6])[0, :-1]
        glitches |= suspect & (caused < spikes / 2)
    return np.column_stack([_bridged(column, bad) for column, bad in zip(y.T, glitches.T)])


def _bridged(column: np.ndarray, bad: np.ndarray) -> np.ndarray:
    good = np.flatnonzero(~bad)
    times = np.arange(len(column)).clip(good[0], good[-1])
    return np.where(bad, CubicSpline(good, column[good])(times), column)
