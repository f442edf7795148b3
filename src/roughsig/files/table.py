"""Delimited text and Parquet as named, typed columns. DuckDB does the parsing."""

from __future__ import annotations

import csv
import errno
import itertools
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from roughsig.files.cells import Kind, kind_of, may_group_by_points, quoted, readings
from roughsig.files.layout import Layout, find_layout
from roughsig.files.text import open_text

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 400, 2_000_000
_UNCLOSED = "line {} has a quotation mark that is not closed"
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
            raise ValueError(_too_many(self.place(int(overflow.argmax())), len(self.columns)))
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


@contextmanager
def open_table(file: Path, *, decimal: str | None, dates: str | None) -> Iterator[Table]:
    """The table in a Parquet or delimited file, until the block ends."""
    settings: dict[str, Any] = {"autoinstall_known_extensions": False}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=settings) as database:
        database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        opened = _parquet if file.suffix.lower() in (".parquet", ".pq") else _delimited
        table = None
        try:
            table = opened(database, file, Path(folder), decimal)
            table.dates = dates
            yield table
        except duckdb.Error as error:
            raise ValueError(_explained(str(error), table)) from None
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
                raise
            reason = f"{error.strerror}, for a plain copy of {file.name}; set TMPDIR elsewhere"
            raise OSError(error.errno, reason, tempfile.gettempdir()) from None


def _pattern(file: Path) -> str:
    """The glob that matches this file alone, as an SQL literal."""
    return quoted(re.sub(r"([*?[])", r"[\1]", str(file.resolve())))


def _parquet(
    database: duckdb.DuckDBPyConnection, file: Path, folder: Path, decimal: str | None
) -> Table:
    source = f"read_parquet({_pattern(file)}, hive_partitioning = false)"
    described = database.execute(f"DESCRIBE FROM {source}").fetchall()
    head = database.execute(f"SELECT COLUMNS(*)::VARCHAR FROM {source} LIMIT 50").fetchall()
    columns = []
    for c, (name, stored, *_) in enumerate(described):
        sample = [(row[c] or "").strip() for row in head]
        kind: Kind = "text"
        if stored == "VARCHAR":
            kind = kind_of(sample) if any(sample) else "text"
        elif stored == "BOOLEAN":
            kind = "Boolean"
        elif re.fullmatch(r"DATE|TIMESTAMP[^[]*", stored):
            kind = "date"
        elif stored in ("TIME", "INTERVAL"):
            kind = "clock"
        elif re.fullmatch(r"\w*INT(EGER)?|FLOAT|DOUBLE|DECIMAL\(.*\)", stored):
            kind = "number"
        sql = '"' + name.replace('"', '""') + '"'
        columns.append(Column(name, kind, sample, sql, stored, name.startswith("__index_level")))
    return Table(database, source, columns, lambda row: f"row {row + 1}", [], (decimal or ".",))


def _delimited(
    database: duckdb.DuckDBPyConnection, file: Path, folder: Path, decimal: str | None
) -> Table:
    # DuckDB gets the rows as plain text, whatever the compression and the line ends, and no say
    # in the layout: its own detection drops the rows above one that has too many fields.
    body = folder / "rows"
    with open_text(file) as stream, body.open("w", encoding="utf-8", newline="\n") as copy:
        head = stream.readlines(_SAMPLE_CHARACTERS)
        layout = find_layout(head[:_SAMPLE_LINES], decimal)
        copy.write("\n" * layout.first_line)
        if layout.aligned:
            copy.writelines(_unpadded(itertools.chain(head, stream), layout))
        else:
            copy.writelines(head[layout.first_line :])
            shutil.copyfileobj(stream, copy, 1 << 20)

    def place(row: int) -> str:
        with open_text(file) as stream:
            lines = itertools.islice(stream, layout.first_line, None)
            reader = csv.reader(lines, delimiter=layout.separator)
            next(itertools.islice(filter(None, reader), row, None), None)
            return f"row {row + 1} (line {layout.first_line + reader.line_num})"

    width = layout.width
    columns, seen = [], set()
    for c, title in enumerate(layout.header or [""] * width):
        name = title or f"x{c + 1}"
        while name in seen:
            name += "'"
        seen.add(name)
        sample = [row[c] for row in layout.sample if c < len(row)]
        unnamed = layout.header is not None and not title
        columns.append(Column(name, kind_of(sample), sample, f"c{c}", unnamed=unnamed))
    fields = ", ".join(f"c{c}: 'VARCHAR'" for c in range(width + 1))
    # DuckDB pads short rows in parallel only if no quoted field can hold a line break.
    parallel = not _has_quotes(body, layout.separator)
    source = (
        f"read_csv({_pattern(body)}, auto_detect = false, header = false, null_padding = true, "
        f"delim = {quoted(layout.separator)}, quote = '\"', escape = '\"', new_line = '\\n', "
        f"parallel = {parallel}, columns = {{{fields}}})"
    )
    cells = ", ".join(column.sql for column in columns)
    commas = layout.separator != "," or any("," in cell for row in layout.sample for cell in row)
    return Table(
        database,
        source,
        columns,
        place,
        list(layout.notes),
        decimals=(decimal,) if decimal else (".", ",")[: 1 + commas],
        has_header=layout.header is not None,
        semicolons=layout.separator == ";",
        empty=f"CASE WHEN c0 >= '!' THEN false ELSE trim(concat({cells})) = '' END",
        overflow=f"CASE WHEN c{width} IS NULL THEN false ELSE trim(c{width}) <> '' END",
    )


def _unpadded(lines: Iterable[str], layout: Layout) -> Iterator[str]:
    for n, line in itertools.islice(enumerate(lines, 1), layout.first_line, None):
        cells = line.split()
        if 0 < len(cells) < layout.width:
            raise ValueError(
                f"line {n} has {len(cells)} of {layout.width} fields, and spaces do not show "
                "which is missing; write NaN there, or save the table as CSV"
            )
        yield " ".join(cells) + "\n"


def _has_quotes(file: Path, separator: str) -> bool:
    """Also refuses a quotation that never ends: DuckDB would drop every row below it."""
    with file.open("rb") as stream:
        quotes = sum(block.count(b'"') for block in iter(lambda: stream.read(1 << 20), b""))
    if quotes % 2:
        with file.open(encoding="utf-8") as lines:
            reader, line = csv.reader(lines, delimiter=separator, strict=True), 1
            try:
                for _ in reader:
                    line = reader.line_num + 1
            except csv.Error:
                raise ValueError(_UNCLOSED.format(line)) from None
    return quotes > 0


def _too_many(place: str, width: int) -> str:
    return (
        f"{place} has too many fields: the table has {width} columns. Look for a stray "
        "separator, or a decimal comma without quotes"
    )


def _explained(message: str, table: Table | None) -> str:
    """DuckDB's error without its advice on options that users cannot set."""
    line = re.search(r"Error on Line: (\d+)", message)
    if line and table and "Expected Number of Columns" in message:
        return _too_many(f"line {line[1]}", len(table.columns))
    if line and "quote" in message.partition("Possible fixes")[0]:
        return _UNCLOSED.format(line[1])
    return message.splitlines()[0]
