"""Named, typed columns, and the one reading of their cells that fits. DuckDB does the parsing."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np

from roughsig.files.cells import Kind, may_group_by_points, readings

_EXPECTED = {"number": "a number", "date": "a date", "clock": "a time of day"}
_REMEDIES = {"date": "give the format as dates (--dates)", "clock": "delete the row"}


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    sample: list[str]
    sql: str
    stored: str = "VARCHAR"
    unnamed: bool = False


@dataclass
class Table:
    """A table whose columns are known, and whose values are read by `fetch`."""

    database: duckdb.DuckDBPyConnection
    source: str
    columns: list[Column]
    place: Callable[[int], str]  # Where a row stands in the file.
    notes: list[str]
    decimals: tuple[str, ...] = (".",)
    dates: str | None = None
    has_header: bool = True
    semicolons: bool = False  # Tables that have them often group thousands by points.
    empty: str = "false"  # SQL: whether a row has nothing in it.
    overflow: str = "false"  # SQL: whether a row has too many fields.

    def fetch(self, wanted: Mapping[int, Kind]) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """The numbers of the rows that are not empty, and the wanted columns in them."""
        ways = {c: self._readings(self.columns[c], kind) for c, kind in wanted.items()}
        # Nearly every table holds plain numbers only, and their query is far quicker to plan.
        numbers = [c for c in ways if wanted[c] == "number" and "." in ways[c]]
        cast = "try_cast(coalesce({}, 'nan') AS DOUBLE)"
        plain = ways | {c: {".": cast.format(self.columns[c].sql)} for c in numbers}
        cells = [cell for c in numbers for cell in self.columns[c].sample]
        doubtful = "," in "".join(cells) or (self.semicolons and may_group_by_points(cells))
        empty, overflow, read = self._query(ways if doubtful else plain)
        if not doubtful and any(np.ma.is_masked(read[c]["."]) for c in numbers):
            empty, overflow, read = self._query(ways)
        if overflow.any():
            raise ValueError(too_many(self.place(int(overflow.argmax())), len(self.columns)))
        values = self._settle(read, wanted)
        rows = np.flatnonzero(~empty)
        if len(rows) == 0:
            raise ValueError("there are no rows below the header")
        if len(self.columns) == 1:  # There, an empty row is a missing value.
            rows = np.arange(rows[-1] + 1)
        if len(rows) < len(empty):
            values = {c: array[rows] for c, array in values.items()}
        return rows, values

    def _query(self, ways: dict[int, dict[str, str]]) -> tuple[Any, Any, dict[int, dict[str, Any]]]:
        selected = [self.empty, self.overflow, *(sql for c in ways for sql in ways[c].values())]
        query = ", ".join(f"{sql} AS r{i}" for i, sql in enumerate(selected))
        found = iter(_answer(self.database, f"SELECT {query} FROM {self.source}").values())
        return next(found), next(found), {c: {way: next(found) for way in ways[c]} for c in ways}

    def _readings(self, column: Column, kind: Kind) -> dict[str, str]:
        if column.stored == "VARCHAR" or kind == "text":
            cell = f"{column.sql}::VARCHAR"
            return readings(cell, kind, column.sample, self.decimals, self.dates)
        if kind == "date":
            return {"": f"coalesce(epoch_us({column.sql}), {-(2**63)}::BIGINT)"}
        value = f"epoch({column.sql})" if kind == "clock" else column.sql
        precision = "FLOAT" if column.stored == "FLOAT" else "DOUBLE"
        return {"": f"coalesce({value}::{precision}, 'nan'::{precision})"}

    def _settle(
        self, read: dict[int, dict[str, Any]], kinds: Mapping[int, Kind]
    ) -> dict[int, np.ndarray]:
        """Keep the one reading that fits: each date column its own, all numbers the same."""
        numbers = [c for c in read if kinds[c] == "number" and "" not in read[c]]
        values = {}
        for group in [numbers] * bool(numbers) + [[c] for c in read if c not in numbers]:
            kind = kinds[group[0]]
            faults = {
                way: sum(int(np.ma.count_masked(read[c][way])) for c in group)
                for way in read[group[0]]
            }
            best, *others = sorted(faults, key=faults.__getitem__)
            for c in group:
                array = read[c][best]
                if np.ma.is_masked(array):
                    expected = _EXPECTED.get(kind, "true or false")
                    if best == ",":
                        expected += " as the others are written, with a decimal comma"
                    cell = self._cell(c, int(array.mask.argmax()))
                    remedy = _REMEDIES.get(kind, "leave the column out with columns (--columns)")
                    raise ValueError(f"{cell} is not {expected}; correct it, or {remedy}")
                values[c] = array = np.asarray(array)
                for rival in (way for way in others if not faults[way]):
                    differs = (array != read[c][rival]) & (array == array)
                    if differs.any():
                        option = "dates" if kind == "date" else "decimal"
                        raise ValueError(
                            f"{self._cell(c, int(differs.argmax()))} is ambiguous, and no other "
                            f"row settles it; set {option} (--{option}) to {best!r} or {rival!r}"
                        )
                if kind == "date":
                    values[c] = array.view("datetime64[us]")
            if best == "," or (others and kind == "date"):
                self.notes.append("decimal commas" if best == "," else f"dates read as {best}")
        return values

    def _cell(self, c: int, row: int) -> str:
        column = self.columns[c]
        query = f"SELECT {column.sql}::VARCHAR FROM {self.source} LIMIT 1 OFFSET {row}"
        [[text]] = _answer(self.database, query).values()
        return f"{self.place(row)}, column {column.name!r}: {text[:60]!r}"


def _answer(database: duckdb.DuckDBPyConnection, query: str) -> dict[str, Any]:
    """A query's columns. It runs in another thread, since DuckDB may never notice a Ctrl-C."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(lambda: database.execute(query).fetchnumpy())
        try:
            return future.result()
        finally:
            while not future.done():
                database.interrupt()
                wait([future], 0.01)


def too_many(place: str, width: int) -> str:
    return (
        f"{place} has too many fields: the table has {width} columns. Look for a stray "
        "separator, or a decimal comma without quotes"
    )
