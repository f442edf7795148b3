"""Cut recordings into windows, as views."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from roughsig.files.pathset import PathSet, count


def windows_of(data: PathSet, window: int, step: int) -> PathSet:
    """Windows of `window` points that start every `step` points of each recording."""
    lengths = np.array([len(path) for path in data.paths])
    counts = np.maximum(0, (lengths - window) // step + 1)
    if not counts.any():
        raise ValueError(
            f"a window of {count(window, 'point')} is longer than the longest recording, "
            f"which has {lengths.max():,}"
        )
    origin = np.repeat(np.arange(len(data)), counts)
    first = np.concatenate([np.arange(n) * step for n in counts])

    def cut(arrays: Any) -> Any:
        views = [
            np.moveaxis(sliding_window_view(array, window, axis=0)[::step], -1, 1)
            for array in arrays
            if len(array) >= window
        ]
        return views[0] if len(views) == 1 else np.concatenate(views)

    targets = data.targets
    if targets is not None:
        targets = list(cut(targets)) if data.targets_by_point else targets[origin]
    prefixes = [f"{name} " if len(data) > 1 else "" for name in data.names]
    names = [f"{prefixes[i]}{j + 1}-{j + window}" for i, j in zip(origin.tolist(), first.tolist())]
    tail = int((lengths - np.where(counts, (counts - 1) * step + window, 0)).sum())
    notes = (f"left over after the last whole window: {count(tail, 'point')}",) * bool(tail)
    return PathSet(
        cut(data.paths),
        data.channels,
        names,
        times=None if data.times is None else cut(data.times),
        targets=targets,
        notes=data.notes + notes,
        source=data,
        starts=np.stack([origin, first], axis=1),
    )
