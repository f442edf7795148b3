"""The ``.ts`` format of the UEA, UCR and Monash archives."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from roughsig.files.pathset import Locate, PathSet, count, label_array, numbered, respelt, stacked
from roughsig.files.text import open_text

_PAIR = re.compile(r"\(([^(),]*),([^(),]*)\)")
_OUTER_COLON = re.compile(r"(?<=\))\s*:")


def read_ts(file: Path) -> tuple[PathSet, Locate]:
    """One case a line: channels apart by colons, then the target if the header announces one."""
    paths: list[np.ndarray] = []
    times, targets, places = [], [], []
    with open_text(file) as stream:
        lines = ((n, line.strip()) for n, line in enumerate(stream, 1))
        lines = ((n, line) for n, line in lines if line and line[0] not in "#%")
        tags: dict[str, list[str]] = {}
        for n, line in lines:
            tag, *words = line.split()
            if not tag.startswith("@"):
                raise ValueError(f"line {n} should be a tag such as @data, not {line[:40]!r}")
            tags[tag.lower()] = words
            if tag.lower() == "@data":
                break
        on = {tag for tag, words in tags.items() if words and words[0].lower() == "true"}
        classes = tags.get("@classlabel", [])[1:]
        for n, line in lines:
            try:
                fields = _OUTER_COLON.split(line) if "@timestamps" in on else line.split(":")
                if on & {"@classlabel", "@targetlabel"}:
                    targets.append(_target(fields, classes, numeric="@classlabel" not in on))
                if "@timestamps" in on:
                    clock, path = _stamped(fields)
                    times.append(clock)
                else:
                    path = _plain(fields)
                if paths and path.shape[1] != paths[0].shape[1]:
                    raise ValueError(
                        f"this case has {count(path.shape[1], 'channel')}, "
                        f"but the first has {paths[0].shape[1]}"
                    )
            except (ValueError, OverflowError) as error:
                raise ValueError(f"line {n}: {error}") from None
            paths.append(path)
            places.append(n)
    if not paths:
        raise ValueError("there are no cases after @data")
    labels = label_array(targets) if "@classlabel" in on else np.array(targets, float)
    data = PathSet(
        stacked(paths),
        channels=numbered(paths[0].shape[1], "x"),
        names=numbered(len(paths)),
        times=times or None,
        targets=labels if targets else None,
    )
    return data, lambda i, j, c: f"line {places[i]} (case {i + 1}), point {j + 1}, channel {c + 1}"


def _target(fields: list[str], classes: list[str], *, numeric: bool) -> str:
    """Take the target off the end of a case."""
    target = fields.pop().strip()
    if not fields or not target or "," in target:
        raise ValueError("the header announces a target, but this case does not end in one")
    if numeric:
        float(target)
    elif classes and (target := respelt(target, classes)) not in classes:
        raise ValueError(f"the class {target!r} is not among those of @classLabel")
    return target


def _numbers(words: list[str]) -> np.ndarray:
    return np.array([word.replace("?", "nan") for word in words], dtype=float)


def _plain(fields: list[str]) -> np.ndarray:
    channels = [_numbers(field.split(",")) for field in fields]
    lengths = [len(channel) for channel in channels]
    if min(lengths) != max(lengths):
        raise ValueError(f"channels of {min(lengths)} and {max(lengths)} points need time stamps")
    return np.stack(channels, axis=1)


def _stamped(fields: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Channels of (time, value) pairs. A channel is missing at the times that only others have."""
    clocks, channels = [], []
    for field in fields:
        pairs = _PAIR.findall(field)
        if not pairs or _PAIR.sub("", field).strip(", "):
            raise ValueError(f"expected (time,value) pairs, not {field[:40]!r}")
        clocks.append(_times([time.strip() for time, _ in pairs]))
        channels.append(_numbers([value for _, value in pairs]))
    if len({clock.dtype for clock in clocks}) > 1:
        raise ValueError("some channels are stamped with dates and others with numbers")
    if all(np.array_equal(clock, clocks[0]) for clock in clocks):
        return clocks[0], np.stack(channels, axis=1)
    if any(len(np.unique(clock)) < len(clock) for clock in clocks):
        raise ValueError("the channels have different times, and one repeats a time")
    times = np.unique(np.concatenate(clocks))
    path = np.full((len(times), len(fields)), np.nan)
    for c, (clock, values) in enumerate(zip(clocks, channels)):
        path[np.searchsorted(times, clock), c] = values
    return times, path


def _times(words: list[str]) -> np.ndarray:
    try:
        return np.array(words, dtype=float)
    except ValueError:
        dates = [datetime.fromisoformat(word) for word in words]
    naive = [date.astimezone(UTC).replace(tzinfo=None) if date.tzinfo else date for date in dates]
    return np.array(naive, dtype="datetime64[us]")
