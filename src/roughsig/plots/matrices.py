"""Gram and confusion matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import AsinhNorm, Normalize

from roughsig.plots.canvas import axes_or_new, literal, values_of

_MOST_PIXELS = 2000
_MOST_TICKS = 40


def plot_gram(
    gram: Any,
    labels: Any = None,
    *,
    column_labels: Any = None,
    names: tuple[Sequence[str], Sequence[str]] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A Gram matrix as a heat map, with rows and columns grouped by label.

    Args:
        gram: The matrix.
        labels: One for each row; for a square matrix, also for each column.
        column_labels: One for each column, if they differ from the rows'.
        names: Of the rows and of the columns, shown where there are no labels.
        ax: Where to draw.
    """
    gram = values_of(gram)
    if gram.ndim != 2 or gram.size == 0:
        raise ValueError(f"gram must be a matrix with entries, not of shape {gram.shape}")
    if column_labels is None and gram.shape[0] == gram.shape[1]:
        column_labels = labels
    ax = axes_or_new(ax)
    rows = _arrange(ax.yaxis, ax.axhline, gram.shape[0], labels, names and names[0])
    columns = _arrange(ax.xaxis, ax.axvline, gram.shape[1], column_labels, names and names[1])
    extent = (-0.5, gram.shape[1] - 0.5, gram.shape[0] - 0.5, -0.5)
    every = 1 + max(gram.shape) // _MOST_PIXELS
    shown = gram[np.ix_(rows[::every], columns[::every])]
    image = ax.imshow(shown, extent=extent, aspect="auto", **colours(shown))
    ax.figure.colorbar(image, ax=ax, label="signature kernel")
    _tilt(ax)
    return ax


def colours(gram: np.ndarray) -> dict[str, Any]:
    """Colours are linear in a normalised kernel, and nearly logarithmic in one of a wide range."""
    values = gram[~np.isnan(gram)]
    usual = max(1.0, float(np.quantile(np.abs(values), 0.25)))
    wide = np.abs(values).max() > 50 * usual
    norm = AsinhNorm(usual) if wide else Normalize(min(0, values.min()), max(1, values.max()))
    return {"cmap": "magma", "norm": norm}


def plot_confusion(counts: Any, classes: Any, *, ax: Axes | None = None) -> Axes:
    """How often each true class (a row) was predicted as each class (a column)."""
    counts, ax = values_of(counts), axes_or_new(ax)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if len(counts) <= _MOST_TICKS:
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_ticks(range(len(counts)), [literal(name) for name in classes])
        for i, j in np.argwhere(counts):
            colour = "white" if shares[i, j] > 0.5 else "black"
            ax.text(j, i, counts[i, j], ha="center", va="center", color=colour, size="small")
    ax.set(xlabel="predicted", ylabel="true")
    _tilt(ax)
    return ax


def _arrange(axis: Any, rule: Any, n: int, labels: Any, names: Any) -> np.ndarray:
    """The order of one side of the matrix; its ticks and dividing lines are drawn too."""
    if labels is None:
        if names:
            at = range(0, n, 1 + n // _MOST_TICKS * 2)
            axis.set_ticks(at, [literal(names[i]) for i in at], size="small")
        return np.arange(n)
    labels = np.asarray(labels)
    if labels.shape != (n,):
        raise ValueError(f"expected {n} labels, one for each path, not an array {labels.shape}")
    classes, counts = np.unique(labels, return_counts=True)
    if len(classes) <= _MOST_TICKS:
        ends = np.cumsum(counts) - 0.5
        axis.set_ticks(ends - counts / 2, [literal(name) for name in classes])
        for end in ends[:-1]:
            rule(end, color="white", linewidth=0.8)
    return np.argsort(labels, kind="stable")


def _tilt(ax: Axes) -> None:
    texts = ax.get_xticklabels()
    if sum(len(text.get_text()) + 1 for text in texts) > 50:
        for text in texts:
            text.set(rotation=45, ha="right", rotation_mode="anchor")
