"""Paths with their partition, the solution of one pair, and signature levels."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

import roughsig as rs
from roughsig.plots.canvas import axes_or_new, literal, values_of
from roughsig.scales import arrays_of

_MOST_LABELS = 40


def plot_paths(
    paths: Any, plan: Any = None, *, channels: tuple[int, ...] | None = None, ax: Axes | None = None
) -> Axes:
    """Paths, with a dot wherever `plan` cuts them.

    Args:
        paths: One path or several.
        plan: A `kernel.plan(X)`, whose adaptive partition is shown.
        channels: One channel to draw against the index of points, or two against each other.
            By default the first two.
        ax: Where to draw.
    """
    arrays = arrays_of(values_of(paths) if hasattr(paths, "detach") else paths)
    total = arrays[0].shape[1] if arrays else 1
    channels = tuple(range(min(2, total))) if channels is None else tuple(channels)
    if len(channels) not in (1, 2) or not all(0 <= c < total for c in channels):
        raise ValueError(f"channels must be one or two of 0 to {total - 1}, not {channels}")
    ax = axes_or_new(ax)
    for path in arrays:
        index = np.arange(len(path))
        curve = [index, *path.T[list(channels)]][-2:]
        [line] = ax.plot(*curve, linewidth=0.7, alpha=0.8)
        if plan is not None:
            cuts = plan.partition(path)
            dots = [np.interp(cuts, index, coordinate) for coordinate in curve]
            ax.plot(*dots, "o", markersize=3.5, color=line.get_color(), mec="black", mew=0.4)
    across, up = ["point", *(f"channel {c}" for c in channels)][-2:]
    ax.set(xlabel=across, ylabel=up)
    return ax


def plot_surface(solution: Any, *, ax: Any = None) -> Axes:
    """u(s, t) from `kernel.solve(x, y)`: filled contours or, on 3-D axes, a surface."""
    s, t, u = (values_of(array) for array in (solution.s, solution.t, solution.u))
    if min(u.shape) < 2:
        raise ValueError("a surface needs two paths of at least one segment each")
    ax = axes_or_new(ax)
    if ax.name == "3d":
        ax.plot_surface(*np.meshgrid(s, t, indexing="ij"), u, cmap="viridis")
        ax.set_zlabel("u(s, t)")
    else:
        ax.figure.colorbar(ax.contourf(s, t, u.T, levels=24), ax=ax, label="u(s, t)")
    ax.set(xlabel="s, along x", ylabel="t, along y")
    return ax


def plot_levels(
    signature: Any, channels: Any, *, basis: str | None = None, ax: Axes | None = None
) -> Axes:
    """The coordinates of one signature as bars, coloured by level, with each level's norm.

    Args:
        signature: One signature or, given its `basis`, one log-signature.
        channels: Their number, or their names.
        basis: As in `logsignature`.
        ax: Where to draw.
    """
    signature = values_of(signature)
    if signature.ndim != 1:
        raise ValueError(f"expected one signature, not an array of shape {signature.shape}")
    count = len(channels) if np.ndim(channels) else channels
    levels, start, ax = rs.split_levels(signature, count, basis), 0, axes_or_new(ax)
    for k, level in enumerate(levels, 1):
        label = f"level {k}, norm {np.linalg.norm(level.ravel()):.3g}"
        edges = np.arange(start, (start := start + level.size) + 1) - 0.5
        ax.stairs(level.ravel(), edges, fill=True, label=label)
    if len(signature) <= _MOST_LABELS:
        names = rs.signature_labels(channels, len(levels), basis)
        ax.set_xticks(range(len(names)), [literal(name) for name in names], rotation=90)
    else:
        ax.set_xlabel("coordinate")
    ax.axhline(0, color="0.3", linewidth=0.6)
    ax.legend()
    return ax
