"""From a table's columns to paths: which is time, id, target or channel, and in what order."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from roughsig.files.cells import Kind, is_missing
from roughsig.files.pathset import (
    Locate,
    PathSet,
    count,
    find,
    label_array,
    listed,
    numbered,
    stacked,
)
from roughsig.files.table import Table

_ID = re.compile(r"(\w+[ _])?id|case|series|path|symbol|ticker", re.IGNORECASE)
_TARGET = re.compile(r"label|class|target", re.IGNORECASE)
_TIME = re.compile(r"(time|timestamp|date|datetime|epoch)([ _]*(\(.*\)|\[.*\]|[mun]?s))?", re.I)
_MAYBE_TIME = re.compile(
    r"(t|ts|ms|s|secs?|seconds?|minutes?|hours?|days?|years?|elapsed|.*time(stamp)?|(time|t)_.*)"
    r"( *[(\[].*)?",
    re.IGNORECASE,
)


def paths_of(
    table: Table,
    name: Path,
    *,
    columns: Sequence[str | int] | None,
    time: str | int | None,
    id: str | int | None,
    target: str | int | None,
    each: str | None,
) -> tuple[PathSet, Locate]:
    """Read a table as one recording, as one for each id, or as one path a column or a row."""
    names = [column.name for column in table.columns]
    kinds: list[Kind] = [column.kind for column in table.columns]
    picked = None if columns is None else [find(column, names) for column in columns]
    if each is None and (columns, time, id, target) == (None,) * 4 and _is_ucr(table, name):
        each, target = "row", 0

    def role(given: str | int | None, usual: re.Pattern[str]) -> int | None:
        if given is not None:
            return find(given, names)
        free = (c for c in range(len(names)) if c not in (picked or ()))
        return next((c for c in free if usual.fullmatch(names[c])), None)

    key, label = role(id, _ID), role(target, _TARGET)
    if key == label and id is None:
        key = None
    free = [c for c in range(len(names)) if c not in (key, label)]
    if time is not None:
        clocks = [find(time, names)]
        kinds[clocks[0]] = "date" if table.dates else kinds[clocks[0]]
        if kinds[clocks[0]] in ("text", "Boolean"):
            raise ValueError(
                f"column {names[clocks[0]]!r} holds neither numbers nor dates of a known form; "
                "give their format, such as '%Y%m%d', as dates (--dates)"
            )
    else:
        clocks = [c for kind in ("date", "clock") for c in free if kinds[c] == kind]
        clocks = clocks[:1] + [c for c in clocks[1:] if kinds[c] != kinds[clocks[0]]][:1]
    maybe_clocks = [
        c
        for c in free
        if kinds[c] == "number" and c not in (picked or ()) and _MAYBE_TIME.fullmatch(names[c])
    ]
    channels = picked or [c for c in free if kinds[c] == "number" and c not in clocks]
    wanted: dict[int, Kind] = {c: kinds[c] for c in maybe_clocks + clocks}
    wanted |= {c: "Boolean" if kinds[c] == "Boolean" else "number" for c in channels}
    wanted |= {c: "text" for c in (key, label) if c is not None}
    if (
        label is not None
        and kinds[label] in ("number", "Boolean")
        and "," in "".join(table.columns[label].sample)
    ):
        wanted[label] = kinds[label]
    if set(channels) & {key, label}:
        raise ValueError("a column cannot be a channel and also the id or the target")
    rows, values = table.fetch(wanted)
    notes = table.notes

    def place(row: int, c: int) -> str:
        return f"{table.place(int(rows[row]))}, column {names[c]!r}"

    if key is not None and id is None and each != "row" and _all_differ(values[key]):
        key = None  # Such an id numbers the rows.
    if key is not None and (values[key] == "").any():
        raise ValueError(f"{place(int((values[key] == '').argmax()), key)}: the id is missing")
    groups = _groups(values[key]) if key is not None and each != "row" else [slice(None)]

    reasons = {c: kinds[c] for c in range(len(names))} if picked is None else {}
    for c in channels if picked is None else maybe_clocks:
        reason = _not_a_channel(table, c, values[c], groups, each, alone=len(channels) == 1)
        if reason == "time" and not clocks:
            clocks = [c]
        if reason and picked is None:
            reasons[c] = reason
            channels = [other for other in channels if other != c]
    for what, used in (("time", clocks), ("id", [key]), ("target", [label])):
        if chosen := [names[c] for c in used if c is not None]:
            notes.append(f"{what}: {listed(chosen)}")
    unused = [c for c in reasons if c not in [*channels, *clocks, key, label]]
    if left := [f"{names[c]!r} ({reasons[c]})" for c in unused if reasons[c] != "padding"]:
        notes.append(f"not channels: {', '.join(left)}")
    if not channels:
        raise ValueError(
            f"no column of {listed(names)} is a channel; pick with columns (--columns)"
        )

    points = np.stack([values.pop(c) if c not in clocks else values[c] for c in channels], axis=1)
    targets = None if label is None else _targets(values[label], kinds[label])
    if each == "row":
        titles = numbered(len(points)) if key is None else list(values[key])
        cases = stacked([_trimmed(row)[:, None] for row in points])
        data = PathSet(cases, ["x1"], titles, targets=targets, notes=(*notes, "one path a row"))
        return data, lambda i, j, c: place(i, channels[j])

    times = None
    if clocks:
        times = values[clocks[0]]
        if len(clocks) == 2:
            times = times + (values[clocks[1]] * 1e6).round().astype("timedelta64[us]")
        groups = _in_time_order(times, groups, notes, lambda row: table.place(int(rows[row])))
    order = np.arange(len(points))

    if each == "column":
        if len(groups) > 1:
            raise ValueError("a table has one path a column or one path an id, not both")
        spans = [_span(points[groups[0], c]) for c in range(len(channels))]
        data = PathSet(
            stacked([points[groups[0], c][span, None] for c, span in enumerate(spans)]),
            channels=["x1"],
            names=[names[c] for c in channels],
            times=None if times is None else [times[groups[0]][span] for span in spans],
            targets=None if targets is None else [targets[groups[0]][span] for span in spans],
            notes=(*notes, "one path a column"),
        )
        return data, lambda i, j, c: place(order[groups[0]][spans[i]][j], channels[i])

    if targets is not None:
        parts = [targets[group] for group in groups]
        constant = all((part == part[0]).all() for part in parts)
        targets = np.array([part[0] for part in parts]) if constant else parts
    data = PathSet(
        stacked([points[group] for group in groups]),
        channels=[names[c] for c in channels],
        names=[name.stem] if key is None else [values[key][group[0]] for group in groups],
        times=None if times is None else [times[group] for group in groups],
        targets=targets,
        notes=tuple(notes),
    )
    return data, lambda i, j, c: place(order[groups[i]][j], (channels + clocks[:1])[c])


def _is_ucr(table: Table, name: Path) -> bool:
    """The UCR archive's tables have no header, and a class label before each case."""
    if table.has_header or len(table.columns) < 3:
        return False
    if re.search(r"_(TRAIN|TEST)$", name.stem, re.IGNORECASE):
        return True
    labels = table.columns[0].sample
    whole = all(re.fullmatch(r"-?\d+(\.0*(e\+0+)?)?", label) for label in labels)
    fractions = any("." in cell for cell in table.columns[1].sample)
    return name.suffix.lower() == ".tsv" and whole and fractions and not _all_differ(labels)


def _all_differ(items: Any) -> bool:
    return len(set(items)) == len(items)


def _groups(ids: np.ndarray) -> list[Any]:
    """The rows of each id, in order of first appearance."""
    codes: dict[str, int] = {}
    numbers = np.fromiter((codes.setdefault(key, len(codes)) for key in ids), int, len(ids))
    return np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])


def _not_a_channel(
    table: Table, c: int, values: np.ndarray, groups: list[Any], each: str | None, *, alone: bool
) -> str | None:
    """Why a numeric column is no channel, if it is none."""
    column = table.columns[c]
    if np.isnan(values[0]) and np.isnan(values).all():
        return "padding" if column.unnamed or not table.has_header else "empty"
    if alone:
        return None
    if column.unnamed and c in (0, len(table.columns) - 1) and (values % 1 == 0).all():
        return "row counter"
    if _TIME.fullmatch(column.name):
        return "time"
    timely = _MAYBE_TIME.fullmatch(column.name) or not table.has_header and c == 0
    if each == "row" and not table.has_header or not (timely or (values[:9] % 1 == 0).all()):
        return None
    steps = np.concatenate([np.diff(values[group]) for group in groups])
    if len(steps) < 2:
        return None
    if timely and table.has_header:
        one_way = min(np.mean(steps < 0), np.mean(steps > 0)) < 0.01
        if one_way and np.mean(steps != 0) > 0.5:
            return "time"
    if abs(steps[0]) == 1 and (steps == steps[0]).all():
        return "row counter"
    even = len(steps) > 8 and steps[0] != 0 and np.allclose(steps, steps[0], rtol=1e-3, atol=0)
    return "time" if timely and even else None


def _in_time_order(times: np.ndarray, groups: list[Any], notes: list[str], place: Any) -> list[Any]:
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


def _targets(cells: np.ndarray, kind: Kind) -> np.ndarray:
    if cells.dtype != object:
        return cells
    if kind == "Boolean":
        return np.isin(np.char.lower(cells.astype(str)), ("true", "yes"))
    if kind == "number":
        cells = np.array(["nan" if is_missing(cell) else cell for cell in cells])
    return label_array(cells)


def _span(values: np.ndarray) -> slice:
    """From the first value that is not missing to the last."""
    present = np.flatnonzero(~np.isnan(values))
    return slice(present[0], present[-1] + 1) if len(present) else slice(None)


def _trimmed(row: np.ndarray) -> np.ndarray:
    """Without the missing values that pad a short case."""
    return row[: _span(row).stop]
