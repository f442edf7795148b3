"""From a table's columns to paths: one recording, one for each id, or one a column or a row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from roughsig.files.cells import is_missing
from roughsig.files.pathset import Locate, PathSet, count, label_array, numbered, stacked
from roughsig.files.roles import assign, is_ucr
from roughsig.files.table import Table


def paths_of(
    table: Table,
    name: Path,
    columns: Sequence[str | int] | None,
    time: str | int | None,
    id: str | int | None,
    target: str | int | None,
    each: str | None,
) -> tuple[PathSet, Locate]:
    if (columns, time, id, target, each) == (None,) * 5 and is_ucr(table, name):
        each, target = "row", 0
    roles = assign(table, columns, time, id, target)
    rows, values = table.fetch(roles.wanted(table))

    def place(row: int, c: int) -> str:
        return f"{table.place(int(rows[row]))}, column {table.columns[c].name!r}"

    ids = None if roles.id is None else values[roles.id]
    groups: list[Any] = [] if each == "row" else [slice(None)]
    if roles.id is not None and ids is not None and groups:
        if id is None and len(set(ids)) > len(ids) / 2:  # Such a column numbers rows, not paths.
            roles.id = ids = None
        elif (ids == "").any():
            raise ValueError(f"{place(int((ids == '').argmax()), roles.id)}: the id is missing")
        else:
            groups = _groups(ids)
    roles.settle(table, values, groups)
    channels, clocks, notes = roles.channels, roles.clocks, table.notes
    titles = [table.columns[c].name for c in channels]
    points = np.array([values[c] for c in channels]).T
    targets = None if roles.target is None else _targets(values[roles.target])

    if each == "row":
        cases = stacked([row[: _span(row).stop, None] for row in points])
        names = numbered(len(points)) if ids is None else list(ids)
        data = PathSet(cases, ["x1"], names, targets=targets, notes=(*notes, "one path a row"))
        return data, lambda i, j, c: place(i, channels[j])

    times = values[clocks[0]] if clocks else None
    if times is not None:
        if len(clocks) == 2:
            times = times + (values[clocks[1]] * 1e6).round().astype("timedelta64[us]")
        groups = _in_time_order(times, groups, notes, lambda row: table.place(int(rows[row])))

    if each == "column":
        if len(groups) > 1:
            raise ValueError("a table has one path a column or one path an id, not both")
        order = np.arange(len(points))[groups[0]]
        groups = [order[_span(column[order])] for column in points.T]
        paths = [points[group, c, None] for c, group in enumerate(groups)]
        names, titles, where = titles, ["x1"], [[c, *clocks] for c in channels]
        notes.append("one path a column")
    else:
        paths = [points[group] for group in groups]
        names = [name.stem] if ids is None else [ids[group[0]] for group in groups]
        where = [channels + clocks] * len(groups)
    data = PathSet(
        stacked(paths),
        titles,
        names,
        times=None if times is None else [times[group] for group in groups],
        targets=None if targets is None else _by_path([targets[group] for group in groups]),
        notes=tuple(notes),
    )
    return data, lambda i, j, c: place(np.arange(len(rows))[groups[i]][j], where[i][c])


def _groups(ids: np.ndarray) -> list[Any]:
    """The rows of each id, in order of first appearance."""
    codes: dict[str, int] = {}
    numbers = np.fromiter((codes.setdefault(key, len(codes)) for key in ids), int, len(ids))
    return np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])


def _in_time_order(
    times: np.ndarray, groups: list[Any], notes: list[str], place: Callable[[int], str]
) -> list[Any]:
    """Reverse a table that is wholly newest-first; in any other, report where time goes back."""
    clocks = [times[group] for group in groups]
    back = [np.flatnonzero(clock[1:] < clock[:-1]) for clock in clocks]
    total = sum(map(len, back))
    if total and not any((clock[1:] > clock[:-1]).any() for clock in clocks):
        notes.append("the rows are newest-first, and were reversed")
        return [slice(None, None, -1) if isinstance(g, slice) else g[::-1] for g in groups[::-1]]
    if total:
        group, steps = next(pair for pair in zip(groups, back) if len(pair[1]))
        first = place(np.arange(len(times))[group][steps[0] + 1])
        notes.append(
            f"the clock goes back {count(total, 'time')}, first at {first}; rows keep their order"
        )
    return groups


def _targets(cells: np.ndarray) -> np.ndarray:
    """Labels, or numbers with NaN for a missing one."""
    if cells.dtype != object:
        return cells.astype(int) if (cells % 1 == 0).all() else cells
    words, codes = np.unique(cells.astype(str), return_inverse=True)
    gaps = np.array([is_missing(word) for word in words])
    known = label_array(words[~gaps])
    if known.dtype.kind == "U":
        return words[codes]
    numbers = np.full(len(words), np.nan) if gaps.any() else known
    numbers[~gaps] = known
    return numbers[codes]


def _by_path(parts: list[np.ndarray]) -> Any:
    """One target for each path if none changes along it."""
    if all(len(np.unique(part)) == 1 for part in parts):
        return np.array([part[0] for part in parts])
    return parts


def _span(values: np.ndarray) -> slice:
    """From the first value that is not missing to the last."""
    present = np.flatnonzero(~np.isnan(values))
    return slice(present[0], present[-1] + 1) if len(present) else slice(None)
