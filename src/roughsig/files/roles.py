"""Which columns of a table are its channels, and which its time, id and target."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from roughsig.files.cells import Kind
from roughsig.files.pathset import find, listed
from roughsig.files.table import Column, Table

_ID = re.compile(r"(.+[ _])?id|case|series|path|symbol|ticker", re.IGNORECASE)
_TARGET = re.compile(r"label|class|target", re.IGNORECASE)
_TIME = re.compile(r"(time|timestamp|date|datetime|epoch)([ _]*(\(.*\)|\[.*\]|[mun]?s))?", re.I)
_MAYBE_TIME = re.compile(
    r"(t|ts|ms|s|secs?|seconds?|minutes?|hours?|days?|years?|millis|micros|unix|utc|.*time(stamp)?"
    r"|zeit|datum|temps|tiempo|fecha|elapsed|epoch|date|(t|time|timestamp|date|elapsed)[ _].*)"
    r"( *[(\[].*)?",
    re.IGNORECASE,
)
_MAYBE_COUNTER = re.compile(
    r"#|no\.?|nr\.?|idx|(index|row|frame|sample|packet|step)([ _].*)?", re.I
)
_CALENDAR = {"year": "Y", "month": "M", "day": "D", "hour": "h", "minute": "m", "second": "s"}


@dataclass
class Roles:
    """Positions of columns. Several `clocks` are a date and a time of day, or a year, month..."""

    channels: list[int]
    clocks: list[int]
    ids: list[int]
    target: int | None
    picked: bool  # whether the user named the channels

    def wanted(self, table: Table) -> dict[int, Kind]:
        """The columns to read, and as what."""
        columns = table.columns
        kinds = {c: columns[c].kind for c in self._possible_clocks(table) + self.clocks}
        if table.dates and self.clocks:
            kinds[self.clocks[0]] = "date"
        kinds |= {c: "Boolean" if columns[c].kind == "Boolean" else "number" for c in self.channels}
        kinds |= {c: "text" for c in (*self.ids, self.target) if c is not None}
        if self.target is not None:
            column = columns[self.target]
            if column.kind == "Boolean" or (
                column.kind == "number" and "," in "".join(column.sample)
            ):
                kinds[self.target] = column.kind
        return kinds

    def settle(self, table: Table, values: dict[int, np.ndarray], groups: list[Any]) -> None:
        """With the values at hand, tell times and counters from channels, and note the roles."""
        names = [column.name for column in table.columns]
        reasons: dict[int, str] = {
            c: "id" if _may_be_id(column) else column.kind for c, column in enumerate(table.columns)
        }
        for c in self._possible_clocks(table) if self.picked else list(self.channels):
            alone = self.channels == [c]
            if reason := _not_a_channel(table, c, values[c], groups, alone=alone):
                reasons[c] = reason
                self.channels = [other for other in self.channels if other != c]
                self.clocks = self.clocks or [c] * (reason == "time")
        for what, used in (("time", self.clocks), ("id", self.ids), ("target", [self.target])):
            if chosen := [names[c] for c in used if c is not None]:
                table.notes.append(f"{what}: {listed(chosen)}")
        taken = {*self.channels, *self.clocks, *self.ids, self.target}
        left = [
            f"{names[c]!r} ({why})" for c, why in reasons.items() if c not in taken and why != "-"
        ]
        if left and not self.picked:
            table.notes.append(f"not channels: {', '.join(left)}")
        if not self.channels:
            raise ValueError(f"none of {listed(names)} is a channel; pick with columns (--columns)")

    def times(self, values: dict[int, np.ndarray]) -> np.ndarray | None:
        """The time of each row, put together from the clocks."""
        parts = [values[c] for c in self.clocks]
        if len(parts) < 2:
            return parts[0] if parts else None
        if parts[0].dtype.kind == "M":
            return parts[0] + (parts[1] * 1e6).round().astype("m8[us]")
        times = np.datetime64("0000")
        for part, unit in zip(parts, _CALENDAR.values()):
            steps = (part * 1e6).round() if unit == "s" else part - (unit in "MD")
            times = times + steps.astype("m8[us]" if unit == "s" else f"m8[{unit}]")
        return np.asarray(times, "M8[us]")

    def _possible_clocks(self, table: Table) -> list[int]:
        return [
            c
            for c, column in enumerate(table.columns)
            if column.kind == "number"
            and _MAYBE_TIME.fullmatch(column.name)
            and c not in (*self.channels, *self.ids, self.target)
            and not self.clocks
        ]


def assign(
    table: Table,
    columns: Sequence[str | int] | None,
    time: str | int | None,
    id: str | int | None,
    target: str | int | None,
) -> Roles:
    """The roles that were asked for, and those that the header and the first rows suggest."""
    names, kinds = [c.name for c in table.columns], [c.kind for c in table.columns]
    picked = [find(column, names) for column in columns or ()]
    clock, key, label = (None if role is None else find(role, names) for role in (time, id, target))
    if {key, label} & set(picked):
        raise ValueError("a column cannot be a channel and also the id or the target")
    free = [c for c in range(len(names)) if c not in (*picked, clock, key, label)]
    keys = [c for c in free if _may_be_id(table.columns[c])]
    if label is None:
        label = next((c for c in free if _TARGET.fullmatch(names[c])), None)
    calendar = _calendar(table, free)
    free = [c for c in free if c not in (*keys, *calendar, label)]
    if clock is None:
        firsts = (next((c for c in free if kinds[c] == kind), None) for kind in ("date", "clock"))
        clocks = [c for c in firsts if c is not None] or calendar
        # Without its times, a newest-first table would be read backwards.
        odd = [c for c in free if _holds_odd_times(table.columns[c])][:1]
        if odd and not clocks and picked and not table.dates:
            table.notes.append(f"{names[odd[0]]!r} is not read as times; rows keep their order")
        else:
            clocks = clocks or odd
    else:
        clocks = [clock]
    if clocks and kinds[clocks[0]] in ("text", "Boolean") and not table.dates:
        column = table.columns[clocks[0]]
        raise ValueError(
            f"column {column.name!r} holds neither numbers nor dates of a known form, but "
            f"{column.sample[0]!r}; give their format, such as '%b-%y', as dates (--dates)"
            + ", or name the channels with columns (--columns) to do without times"
            * (clock is None)
        )
    channels = picked or [c for c in free if kinds[c] == "number"]
    return Roles(channels, clocks, keys if key is None else [key], label, picked=bool(picked))


def _calendar(table: Table, free: list[int]) -> list[int]:
    """Columns of the year, the month and so on, if there are at least those two."""
    named = {table.columns[c].name.lower(): c for c in free if table.columns[c].kind == "number"}
    parts = [named[part] for part in itertools.takewhile(named.__contains__, _CALENDAR)]
    return parts if len(parts) > 1 else []


def _may_be_id(column: Column) -> bool:
    """By its name, unless it holds fractions, as a motor's current Id does."""
    fractions = (re.fullmatch(r"-?\d*[.,]0*[1-9]\d*", cell) for cell in column.sample)
    measured = any(fractions) and len(set(column.sample)) > len(column.sample) / 2
    return bool(_ID.fullmatch(column.name)) and not measured


def _holds_odd_times(column: Column) -> bool:
    named = column.kind == "text" and _TIME.fullmatch(column.name)
    return bool(named and re.search(r"\d", "".join(column.sample)))


def is_ucr(table: Table, name: Path) -> bool:
    """The UCR archive's tables have no header, and a class label before each case."""
    if table.has_header or len(table.columns) < 3:
        return False
    if re.search(r"_(TRAIN|TEST)$", name.stem):
        return True
    labels = table.columns[0].sample
    whole = all(re.fullmatch(r"-?\d+(\.0*(e\+0+)?)?", label) for label in labels)
    fractions = any("." in cell for cell in table.columns[1].sample)
    repeats = 1 < len(set(labels)) <= len(labels) / 2
    return name.suffix.lower() == ".tsv" and whole and fractions and repeats


def _whole(values: np.ndarray) -> bool:
    return bool((values == values.round()).all())


def _not_a_channel(
    table: Table, c: int, values: np.ndarray, groups: list[Any], *, alone: bool
) -> str | None:
    """Why a numeric column is no channel, if it is none; "-" if it is not worth a note."""
    column = table.columns[c]
    if np.isnan(values[0]) and np.isnan(values).all():
        return "-" if column.unnamed or not table.has_header else "empty"
    if alone or not groups or np.isinf(values[:9]).any():
        return None
    unnamed = column.unnamed or column.name == "Unnamed: 0"
    if unnamed and c in (0, len(table.columns) - 1) and _whole(values):
        return "row counter"
    if _TIME.fullmatch(column.name):
        return "time"
    named, first = bool(_MAYBE_TIME.fullmatch(column.name)), not table.has_header and c == 0
    if not (named or first or _whole(values[:9])):
        return None
    steps = np.concatenate([np.diff(values[group]) for group in groups])
    if len(steps) < 2:
        return None
    if named and min(np.mean(steps < 0), np.mean(steps > 0)) < 0.01 and np.mean(steps != 0) > 0.5:
        return "time"
    if abs(steps[0]) == 1 and (steps == steps[0]).all():
        return "row counter"
    if _MAYBE_COUNTER.fullmatch(column.name) and ((steps > 0).all() or (steps < 0).all()):
        return "row counter"
    even = len(steps) > 8 and steps[0] != 0 and np.allclose(steps, steps[0], rtol=1e-3, atol=0)
    return "time" if first and even else None
