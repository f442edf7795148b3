"""What a reader returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

Locate = Callable[[int, int, int], str]
"""Says where in its file the value at (path, point, channel) stands."""


class NoSuchColumn(ValueError):
    """A column was asked for that the file does not have."""


@dataclass(frozen=True, repr=False)
class PathSet:
    """Paths and what their file says about them.

    Attributes:
        paths: An array ``(paths, length, channels)``, or a list of ``(length, channels)`` arrays
            when lengths differ.
        channels: The name of each channel.
        names: The name of each path.
        times: For each path, its points' times (numbers or ``datetime64``); or None.
        targets: One label or value for each path; or, where a table's target changes along a
            path, a list of one array for each path; or None.
        notes: What the reader decided, in words.
        source: For windows, the recordings that they were cut from.
        starts: For windows, the recording and the point at which each begins, ``(paths, 2)``.
    """

    paths: Any
    channels: list[str]
    names: list[str]
    times: Any = None
    targets: Any = None
    notes: tuple[str, ...] = ()
    source: PathSet | None = None
    starts: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        return f"PathSet({self.describe()})"

    def describe(self) -> str:
        """The number, length and channels of the paths, in words."""
        lengths = [len(path) for path in self.paths] or [0]
        low, high = min(lengths), max(lengths)
        points = count(low, "point") if low == high else f"{low:,} to {high:,} points"
        kind = "path" if self.source is None else "window"
        return f"{count(len(self), kind)} of {points}, {count(len(self.channels), 'channel')}"

    @property
    def targets_by_point(self) -> bool:
        """Whether `targets` holds a value for every point, not one for every path."""
        return isinstance(self.targets, list)

    @property
    def has_classes(self) -> bool:
        """Whether each path has one target, and that is a word, a Boolean or an integer."""
        targets = self.targets
        return isinstance(targets, np.ndarray) and targets.ndim == 1 and targets.dtype.kind != "f"

    def noting(self, *notes: str) -> PathSet:
        return replace(self, notes=self.notes + notes)

    def take(self, kept: np.ndarray) -> PathSet:
        """The paths at these positions."""

        def pick(items: Any) -> Any:
            if isinstance(items, list):
                return [items[i] for i in kept]
            return None if items is None else items[kept]

        fields = ("paths", "names", "times", "targets", "starts")
        return replace(self, **{field: pick(getattr(self, field)) for field in fields})

    def select(self, columns: Sequence[str | int]) -> PathSet:
        """These channels, in this order."""
        chosen = [find(column, self.channels) for column in columns]
        if chosen == list(range(len(self.channels))):
            return self
        return replace(
            self,
            paths=stacked([path[:, chosen] for path in self.paths]),
            channels=[self.channels[i] for i in chosen],
            source=None if self.source is None else self.source.select(columns),
        )


def stacked(arrays: Any) -> Any:
    """One array if all have the same shape, else the list."""
    if isinstance(arrays, np.ndarray) or len({array.shape for array in arrays}) != 1:
        return arrays
    return arrays[0][None] if len(arrays) == 1 else np.stack(arrays)


def numbered(n: int, prefix: str = "") -> list[str]:
    """Names for things that have none, counted from 1."""
    return [f"{prefix}{i + 1}" for i in range(n)]


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def listed(names: Sequence[str], limit: int = 12) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(repr, names[:limit])) + more


def respelt(word: str, known: Sequence[str]) -> str:
    """The known word that differs from this one in letter case alone, if there is just one."""
    if word in known:
        return word
    alike = [other for other in known if other.casefold() == word.casefold()]
    return alike[0] if len(alike) == 1 else word


def find(column: str | int, names: Sequence[str]) -> int:
    """The position of a column given by position or by name, in any case if that is unique."""
    if isinstance(column, int | np.integer):
        if -len(names) <= column < len(names):
            return int(column) % len(names)
    elif (name := respelt(column, names)) in names:
        return names.index(name)
    raise NoSuchColumn(f"there is no column {column!r}; the columns are {listed(names)}")


def label_array(texts: Sequence[str] | np.ndarray) -> np.ndarray:
    """Labels as numbers if all of them are, and no two become one; else as text."""
    words, codes = np.unique(np.asarray(texts, dtype=str), return_inverse=True)
    try:
        numbers = words.astype(float)
    except ValueError:
        return words[codes]
    if len(np.unique(numbers)) < len(words):
        return words[codes]
    whole = np.all(np.abs(numbers) < 2**53) and np.all(numbers % 1 == 0)
    return (numbers.astype(int) if whole else numbers)[codes]
