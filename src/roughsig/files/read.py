"""The one reader."""

from __future__ import annotations

import csv
import lzma
import os
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from roughsig.files.arrays import read_arrays
from roughsig.files.gaps import MISSING, complete, without_gaps
from roughsig.files.pathset import NoSuchColumn, PathSet, listed
from roughsig.files.text import unpacked_name
from roughsig.files.ts import read_ts
from roughsig.files.windows import windows_of

EACH = ("table", "column", "row")
_DAMAGED = (EOFError, csv.Error, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


def read_paths(
    file: str | os.PathLike[str],
    *,
    columns: Sequence[str | int] | str | None = None,
    time: str | int | None = None,
    id: str | int | None = None,
    target: str | int | None = None,
    missing: str | None = "error",
    each: str | None = None,
    window: int | None = None,
    step: int | None = None,
    decimal: str | None = None,
    dates: str | None = None,
) -> PathSet:
    """Read paths from a ``.ts``, CSV, TSV, Parquet, NPY or NPZ file.

    Text may be compressed (``.gz``, ``.bz2``, ``.xz``, ``.zip``). A column is given by its name
    or by its position from 0. Whatever the reader decides is listed in the result's ``notes``.

    Args:
        file: The file. Its suffix gives the format; an unknown one means delimited text.
        columns: The channels. By default, every numeric column but times and row counters.
        time: The column of times. By default, the first of dates, or one named like a time.
        id: The column that tells the recordings of one table apart.
        target: The column of labels or values to predict.
        missing: What a missing value leads to: ``"error"``; ``"ffill"``, the last value before
            it; ``"interpolate"``; ``"drop"``, no such row; ``"skip"``, no such window or path.
        each: What makes one path: the ``"table"``, a ``"column"`` or a ``"row"``.
        window: Cut each recording into windows of this many points.
        step: Points from one window's start to the next; by default `window`.
        decimal: The decimal mark, ``"."`` or ``","``, for a table that leaves it open.
        dates: The format of the dates, such as ``"%d/%m/%Y"``, for a table that leaves it open.

    Raises:
        ValueError: If the content is bad or ambiguous; the message names the place.
        OSError: If the file cannot be opened.
    """
    missing = missing or "error"
    for name, value, allowed in (
        ("missing", missing, MISSING),
        ("each", each, EACH),
        ("decimal", decimal, (".", ",")),
    ):
        if value is not None and value not in allowed:
            raise ValueError(f"`{name}` must be one of {allowed}, not {value!r}")
    for name, size in (("window", window), ("step", step)):
        if size is not None and not isinstance(size, int | np.integer):
            raise TypeError(f"`{name}` counts points, so it must be an integer, not {size!r}")
        if size is not None and size < 1:
            raise ValueError(f"`{name}` must be at least 1, not {size}")
    if step is not None and window is None:
        raise ValueError("a step (--step) needs a window (--window)")
    columns = [columns] if isinstance(columns, str) else None if columns is None else list(columns)
    if columns == []:
        raise ValueError("`columns` must name at least one column")

    file = Path(file)
    file.open("rb").close()
    suffix = unpacked_name(file).suffix.lower()
    try:
        if suffix in (".xls", ".xlsx", ".ods", ".arff", ".json", ".mat", ".h5"):
            raise ValueError(f"{suffix} files are not read; save it as CSV, Parquet, NPY or .ts")
        if suffix in (".ts", ".npy", ".npz"):
            if id is not None or (suffix == ".ts" and (time, target) != (None, None)):
                raise ValueError("only a table has columns to name as id, time or target")
            if suffix == ".ts" and each not in (None, "row"):
                raise ValueError("a .ts file holds whole paths; leave out each (--each)")
            data, locate = (
                read_ts(file)
                if suffix == ".ts"
                else read_arrays(file, time=time, target=target, each=each)
            )
            data = data if columns is None else data.select(columns)
        else:
            from roughsig.files.recordings import paths_of
            from roughsig.files.sources import open_table

            with open_table(file, decimal=decimal, dates=dates) as table:
                plain = unpacked_name(file)
                data, locate = paths_of(table, plain, columns, time, id, target, each)
        data = without_gaps(data.noting(*_near_twins(data)), locate, missing)
        if window is not None:
            data = windows_of(data, int(window), int(step or window))
        return complete(data) if missing == "skip" else data
    except UnicodeDecodeError:
        raise ValueError(f"{file}: this is not UTF-8 text; save it as CSV UTF-8") from None
    except ValueError as error:
        kind = NoSuchColumn if isinstance(error, NoSuchColumn) else ValueError
        raise kind(f"{file}: {error}") from None
    except (*_DAMAGED, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise ValueError(f"{file}: the file is damaged or cut short ({error})") from None


def _near_twins(data: PathSet) -> Iterator[str]:
    """Notes on names and labels such as 'a' and 'A', which may be two things or one."""
    targets = (
        [] if data.targets is None else data.targets if data.targets_by_point else [data.targets]
    )
    labels = {str(word) for part in targets if part.dtype.kind == "U" for word in np.unique(part)}
    for what, words in ("ids", set(data.names)), ("labels", labels):
        folded = Counter(map(str.casefold, words))
        if twins := sorted(word for word in words if folded[word.casefold()] > 1):
            yield f"{what} that differ only in letter case are kept apart: {listed(twins)}"
