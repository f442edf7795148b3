"""Missing values: refuse them, fill them or leave them out."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from roughsig.files.pathset import Locate, PathSet, count, stacked

MISSING = ("error", "ffill", "interpolate", "drop", "skip")


def without_gaps(data: PathSet, locate: Locate, missing: str) -> PathSet:
    """Treat the missing values. With ``"skip"`` they stay until `complete` is called."""
    whole = isinstance(data.paths, np.ndarray) and np.isfinite(data.paths).all()
    if whole and data.times is None:
        return data
    paths, kept, gaps = list(data.paths), {}, 0
    for i, path in enumerate(paths):
        times = None if data.times is None else data.times[i]
        if times is not None and np.isnan(times).any():
            undated = np.isnan(times)
            if missing != "drop":
                raise ValueError(
                    f"{locate(i, int(undated.argmax()), path.shape[1])}: the time is missing; "
                    "set missing (--missing) to 'drop' to leave such rows out"
                )
            path = np.where(undated[:, None], np.nan, path)
        if np.isfinite(path).all():
            continue
        if np.isinf(path).any():
            raise ValueError(f"{locate(i, *_first(np.isinf(path)))}: the value is infinite")
        absent = np.isnan(path)
        if missing == "error":
            raise ValueError(_refusal(data, locate(i, *_first(absent)), late_start=absent[0].any()))
        gaps += int(absent.sum())
        if missing != "skip":
            paths[i] = path if missing == "drop" else _filled(path, times, missing)
            kept[i] = ~np.isnan(paths[i]).any(axis=1)
            if not kept[i].any():
                raise ValueError(f"{locate(i, *_first(absent))}: this path has no complete row")
    if not kept:
        return data

    def rows_kept(arrays: list[np.ndarray]) -> list[np.ndarray]:
        return [array[kept[i]] if i in kept else array for i, array in enumerate(arrays)]

    dropped = count(sum(int((~keep).sum()) for keep in kept.values()), "row")
    note = {
        "drop": f"dropped {dropped}",
        "ffill": f"filled forward; dropped {dropped} with nothing earlier",
        "interpolate": f"interpolated; dropped {dropped} at the ends",
    }[missing]
    return replace(
        data,
        paths=stacked(rows_kept(paths)),
        times=None if data.times is None else rows_kept(data.times),
        targets=rows_kept(data.targets) if data.targets_by_point else data.targets,
    ).noting(f"{count(gaps, 'missing value')}: {note.partition('; dropped 0 ')[0]}")


def complete(data: PathSet) -> PathSet:
    """The paths, or windows, in which nothing is missing."""
    kept = np.flatnonzero([not np.isnan(path).any() for path in data.paths])
    if len(kept) == len(data):
        return data
    kind = "path" if data.source is None else "window"
    if len(kept) == 0:
        raise ValueError(
            f"every {kind} has a missing value; choose a shorter window (--window), or set "
            "missing (--missing) to 'ffill', 'interpolate' or 'drop'"
        )
    return data.take(kept).noting(f"skipped {count(len(data) - len(kept), 'incomplete ' + kind)}")


def _first(mask: np.ndarray) -> tuple[int, int]:
    return divmod(int(mask.argmax()), mask.shape[1])


def _refusal(data: PathSet, place: str, *, late_start: bool) -> str:
    message = (
        f"{place}: the value is missing. Set missing (--missing) to 'ffill' to fill forward, "
        "'interpolate', 'drop' to drop incomplete rows, or 'skip' to skip incomplete windows"
    )
    if late_start and len(data) == 1 and len(data.channels) > 1:
        message += ". If each column is a series of its own, set each (--each) to 'column'"
    return message


def _filled(path: np.ndarray, times: np.ndarray | None, how: str) -> np.ndarray:
    """Fill the gaps that can be filled: never those before a channel's first value."""
    index = np.arange(len(path))
    if how == "ffill":
        latest = np.maximum.accumulate(np.where(np.isnan(path), 0, index[:, None]))
        return np.take_along_axis(path, latest, axis=0)
    rising = times is not None and (times[1:] > times[:-1]).all()
    at = (times - times[0]).astype(float) if times is not None and rising else index
    path = path.copy()
    for channel in path.T:
        gap = np.isnan(channel)
        if not gap.all():
            channel[gap] = np.interp(at[gap], at[~gap], channel[~gap], left=np.nan, right=np.nan)
    return path
