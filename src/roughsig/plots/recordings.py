"""A long recording, alone and beside results on its windows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure

from roughsig.files import PathSet
from roughsig.plots.canvas import axes_or_new, figure_or_new, literal, values_of
from roughsig.plots.matrices import colours

_MOST_CHANNELS = 12
_COLUMNS = 1500  # A longer recording is drawn as the least and the most in each of these.


def plot_recording(data: PathSet, *, ax: Axes | None = None) -> Axes:
    """The first channels, one under another and each in its own range. Paths follow each other."""
    ax, (x, unit) = axes_or_new(ax), _clock(data)
    shown = np.concatenate([path[:, :_MOST_CHANNELS] for path in data.paths])
    if len(x) > 2 * _COLUMNS:
        edges = np.linspace(0, len(x), _COLUMNS, endpoint=False).astype(int)
        extremes = np.fmin.reduceat(shown, edges), np.fmax.reduceat(shown, edges)
        shown, x = np.stack(extremes, axis=1).reshape(2 * _COLUMNS, -1), np.repeat(x[edges], 2)
    low, high = np.nanmin(shown, axis=0), np.nanmax(shown, axis=0)
    lanes = -np.arange(shown.shape[1])
    ax.plot(
        x, 0.9 * (shown - (low + high) / 2) / np.where(high > low, high - low, 1) + lanes, lw=0.6
    )
    ax.set_yticks(lanes, [literal(name) for name in data.channels[: len(lanes)]], size="small")
    ax.margins(x=0, y=0.02)
    _label(ax.xaxis, unit)
    return ax


def plot_windows(gram: Any, windows: PathSet, *, figure: Figure | None = None) -> Figure:
    """The Gram matrix of a recording's windows, under the recording and aligned with it."""
    source, first, last = _positions(windows)
    figure = figure_or_new(figure, (8, 9))
    axes = figure.subplot_mosaic("r.;kc", height_ratios=(1, 3), width_ratios=(30, 1))
    above, ax = axes["r"], axes["k"]
    plot_recording(source, ax=above)
    x, unit = _clock(source)
    step = int(np.diff(first).min()) if len(first) > 1 else int(last[0] + 1)
    # Windows that were skipped leave blank rows, and uneven times leave uneven cells.
    slots = (first - first[0]) // step
    every = 1 + slots[-1] // 1000
    drawn = np.flatnonzero(slots % every == 0)
    n = slots[drawn[-1]] // every + 1
    cells = np.full((n, n), np.nan)
    cells[np.ix_(*[slots[drawn] // every] * 2)] = values_of(gram)[np.ix_(drawn, drawn)]
    edges = (first[0] + last[0] + 1 - step * every) / 2 + step * every * np.arange(n + 1)
    edges = np.interp(edges, np.arange(len(x)), x)
    mesh = ax.pcolormesh(edges, edges, cells, rasterized=True, **colours(cells))
    ax.sharex(above)
    ax.set_ylim(x[-1], x[0])
    above.set(xlim=(x[0], x[-1]), xlabel="")
    above.tick_params(labelbottom=False)
    _label(ax.xaxis, unit)
    _label(ax.yaxis, unit)
    figure.colorbar(mesh, cax=axes["c"], label="signature kernel between windows")
    return figure


def plot_scores(
    scores: Any, data: PathSet, *, marked: Any = (), figure: Figure | None = None
) -> Figure:
    """A score for each window under its recording, with the `marked` windows shaded and numbered.

    For whole paths in place of windows, it draws the paths end to end.
    """
    scores, (source, first, last) = values_of(scores), _positions(data)
    figure = figure_or_new(figure, (11, 6.5))
    above, ax = figure.subplots(2, sharex=True, height_ratios=(5, 2))
    plot_recording(source, ax=above).set_xlabel("")
    x, unit = _clock(source)
    middle = (x[first] + x[last]) / 2
    ax.plot(middle, scores, color="0.2", linewidth=0.7)
    for rank, i in enumerate(marked, 1):
        above.axvspan(x[first[i]], x[last[i]], color="red", alpha=0.18, zorder=0)
        ax.plot(middle[i], scores[i], "o", color="red", markersize=4)
        ax.annotate(str(rank), (middle[i], scores[i]), (3, 3), textcoords="offset points", size=8)
    ax.margins(x=0, y=0.15)
    ax.set_ylabel("score")
    _label(ax.xaxis, unit)
    return figure


def _positions(data: PathSet) -> tuple[PathSet, np.ndarray, np.ndarray]:
    """The recordings, and each path's first and last point among all of theirs."""
    source = data.source or data
    offsets = np.cumsum([0, *map(len, source.paths)])
    if data.starts is None:
        return source, offsets[:-1], offsets[1:] - 1
    first = offsets[data.starts[:, 0]] + data.starts[:, 1]
    return source, first, first + len(data.paths[0]) - 1


def _clock(data: PathSet) -> tuple[np.ndarray, str]:
    """Where each point is drawn: at its time, unless times overlap by more than a clock change."""
    if data.times is not None:
        times = np.concatenate(list(data.times))
        dated = times.dtype.kind == "M"
        x = date2num(times) if dated else times.astype(float)
        forward = np.maximum.accumulate(x)
        if (forward - x).max() < 0.02 * (x[-1] - x[0]):
            return forward, "date" if dated else "time"
    return np.arange(1.0, 1 + sum(map(len, data.paths))), "point"


def _label(axis: Any, unit: str) -> None:
    if unit == "date":
        axis.set_major_locator(locator := AutoDateLocator())
        axis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        axis.set_label_text(unit)
