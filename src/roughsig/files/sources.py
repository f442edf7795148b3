"""Open delimited text or Parquet as a `Table`."""

from __future__ import annotations

import csv
import errno
import itertools
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from roughsig.files.cells import Kind, kind_of, quoted
from roughsig.files.layout import Layout, find_layout
from roughsig.files.table import Column, Table, too_many
from roughsig.files.text import open_text

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 400, 2_000_000
_UNCLOSED = "line {} has a quotation mark that is not closed"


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


def _explained(message: str, table: Table | None) -> str:
    """DuckDB's error without its advice on options that users cannot set."""
    line = re.search(r"Error on Line: (\d+)", message)
    if line and table and "Expected Number of Columns" in message:
        return too_many(f"line {line[1]}", len(table.columns))
    if line and "quote" in message.partition("Possible fixes")[0]:
        return _UNCLOSED.format(line[1])
    return message.splitlines()[0]
