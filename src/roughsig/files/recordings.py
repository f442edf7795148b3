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

    if id is None:
        roles.ids = roles.ids[:1] if each == "row" else _telling_apart(roles.ids, values)
    for c in roles.ids if each != "row" else ():
        if (absent := values[c] == "").any():
            raise ValueError(f"{place(int(absent.argmax()), c)}: the id is missing")
    keys = [values[c] for c in roles.ids]
    groups: list[Any] = [] if each == "row" else _groups(keys) if keys else [slice(None)]
    roles.settle(table, values, groups)
    channels, clocks, notes = roles.channels, roles.clocks, table.notes
    titles = [table.columns[c].name for c in channels]
    points = np.array([values[c] for c in channels]).T
    targets = None if roles.target is None else _targets(values[roles.target])

    if each == "row":
        cases = stacked([row[: _span(row).stop, None] for row in points])
        names = list(keys[0]) if keys else numbered(len(points))
        data = PathSet(cases, ["x1"], names, targets=targets, notes=(*notes, "one path a row"))
        return data, lambda i, j, c: place(i, channels[j])

    times = roles.times(values)
    if times is not None:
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
        names = [" ".join(key[group[0]] for key in keys) or name.stem for group in groups]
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


def _telling_apart(candidates: list[int], values: dict[int, np.ndarray]) -> list[int]:
    """Of the columns named like ids, those that neither number the rows nor stay the same."""
    sizes = {c: len(set(values[c])) for c in candidates if values[c].any()}
    repeating = [c for c, size in sizes.items() if size <= len(values[c]) / 2]
    return [c for c in repeating if sizes[c] > 1] or repeating[:1]


def _groups(keys: list[np.ndarray]) -> list[Any]:
    """The rows of each id, in order of first appearance."""
    codes: dict[Any, int] = {}
    ids = keys[0] if len(keys) == 1 else zip(*keys)
    numbers = np.fromiter((codes.setdefault(key, len(codes)) for key in ids), int, len(keys[0]))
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
    """One target for each path if none changes along it, other than in letter case."""
    targets = []
    for part in parts:
        spellings, counts = np.unique(part, return_counts=True)
        if len(spellings) > 1 and (
            part.dtype.kind != "U" or len(set(map(str.casefold, spellings))) > 1
        ):
            return parts
        targets.append(spellings[counts.argmax()])
    return np.array(targets)


def _span(values: np.ndarray) -> slice:
    """From the first value that is not missing to the last."""
    present = np.flatnonzero(~np.isnan(values))
    return slice(present[0], present[-1] + 1) if len(present) else slice(None)
