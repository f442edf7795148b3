"""Where the table stands in a delimited file: its separator, header and first row."""

from __future__ import annotations

import csv
import re
from collections import Counter
from dataclasses import dataclass

from roughsig.files.cells import is_date, is_missing, is_value, unit_of
from roughsig.files.pathset import listed

_SEPARATORS = ("\t", ";", "|", ",", " ")  # A tie goes to the earlier: 1,5;2,5 has two fields.
_TIME = re.compile(r"(date|time)(time|stamp)?\b.*", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    separator: str
    width: int
    header: list[str] | None
    first_line: int  # The number of lines above the first row of data.
    sample: list[list[str]]
    notes: tuple[str, ...]
    aligned: bool  # whether runs of spaces set the columns


def find_layout(lines: list[str], decimal: str | None) -> Layout:
    """Read the layout off the first lines of a file."""
    if not any(line.strip() for line in lines):
        raise ValueError("the file is empty")
    separator = max(_SEPARATORS, key=lambda sep: _merit(lines, sep, decimal))
    aligned = separator == " " and _is_aligned(lines)
    commented = [line.startswith("# ") for line in lines]  # NumPy writes its header so.
    lines = [line.removeprefix("# ") for line in lines]
    starts, rows = _split(
        [" ".join(line.split()) for line in lines] if aligned else lines, separator
    )
    width = _usual_width(rows)
    late = rows[len(rows) // 2 :]
    units = [unit_of([_cell(row, c) for row in late]) for c in range(width)]

    def has_value(row: list[str], c: int) -> bool:
        return is_value(_cell(row, c).replace(units[c], "", 1).strip())

    counts = [sum(has_value(row, c) for row in late) for c in range(width)]
    valued = [c for c in range(width) if 2 * counts[c] > len(late)]
    valued = valued or [c for c in range(width) if counts[c]]

    def values_in(row: list[str]) -> int:
        return sum(has_value(row, c) for c in valued)

    def is_data(i: int) -> bool:
        row = rows[i]
        if commented[starts[i]] or (len(row) == 1 and width > 1):
            return False
        return values_in(row) > 0 and all(
            has_value(row, c) or is_missing(_cell(row, c)) for c in valued
        )

    first = next(filter(is_data, range(len(rows))), None)
    if first is None:
        raise ValueError("found no rows of numbers")

    def likeness(i: int) -> tuple[int, ...]:
        """The header is the fullest row above the data; a title or a row of units has fewer names.

        Between equals, it is no comment, it names a time, and it has no empty line below it.
        """
        names = {cell for cell in rows[i] if cell and not is_value(cell)}
        return (
            min(len(names), width),
            -values_in(rows[i]),
            not commented[starts[i]],
            any(map(_TIME.fullmatch, names)) and width > 1,
            starts[i] - i,
            i if width == 1 or commented[starts[i]] else -i,
        )

    above = [i for i in range(first) if len(rows[i]) >= width - 1 and _names_table(rows[i], width)]
    top = max(above, key=likeness, default=None)
    if top is None and _heads_columns(rows[first], late[-1]):
        top = first
    if top is None:
        if separator == "," and width == 2 and first and len(rows[first - 1]) == 1:
            _refuse_decimal_commas(lines, starts[first], rows[first:], decimal)
        header, body = None, first
    else:
        header, body = rows[top], top + 1
        while body < first and (
            commented[starts[body]]
            or not (values_in(rows[body]) or all(map(is_missing, rows[body])))
        ):
            body += 1
        if separator == "," and width == 2 and len(header) == 1:
            _refuse_decimal_commas(lines, starts[body], rows[body:], decimal)
        header = _with_row_numbers(header, rows[body:], width)
        width = len(header)
    if body == len(rows):
        raise ValueError("there are no rows below the header")
    skipped = [str(starts[i] + 1) for i in range(body) if i != top]
    notes = (f"skipped what stands above the data on line {', '.join(skipped)}",) * bool(skipped)
    return Layout(separator, width, header, starts[body], rows[body:], notes, aligned)


def _is_aligned(lines: list[str]) -> bool:
    """Whether spaces pad the columns. Otherwise two in a row stand around an empty cell."""
    late = [line for line in lines[len(lines) // 2 :] if line.strip()]
    padded = any(line.startswith(" ") or "  " in line for line in late)
    even = len({len(line.split()) for line in late}) == 1
    return padded and even and not any('"' in line for line in late)


def _split(lines: list[str], separator: str) -> tuple[list[int], list[list[str]]]:
    """The rows that are not empty, and the line at which each starts."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    starts, rows, start = [], [], 0
    for row in reader:
        if any(cell.strip() for cell in row) or (row == [""] and '"' in lines[start]):
            starts.append(start)
            rows.append([cell.strip() for cell in row])
        start = reader.line_num
    return starts, rows


def _merit(lines: list[str], separator: str, decimal: str | None) -> int:
    """How many numbers and dates a separator brings to light."""
    if separator == decimal == "," and '"' not in lines[-1]:
        return -1
    try:
        _, rows = _split(lines[-40:], separator)
    except csv.Error:
        return -1
    if separator == " " and rows and any(cell.endswith((",", ";")) for cell in rows[-1]):
        return -1
    return sum(is_value(cell) or bool(unit_of([cell])) for row in rows for cell in row[:50] if cell)


def _usual_width(rows: list[list[str]]) -> int:
    if not rows:
        raise ValueError("found no rows of numbers")
    return Counter(len(row) for row in rows[len(rows) // 3 :]).most_common(1)[0][0]


def _cell(row: list[str], c: int) -> str:
    return row[c] if c < len(row) else ""


def _names_table(row: list[str], width: int) -> bool:
    """Whether a row has enough names to be a header, and not a title."""
    return sum(map(bool, row)) >= max(1, min(2, width - 1))


def _heads_columns(row: list[str], last: list[str]) -> bool:
    """Whether values head the columns: pandas's numbers from 0, or years or dates beside a name."""
    cells = row if is_value(row[0]) else row[1:]
    if len(cells) > 1 and all(map(is_date, cells)):
        return not any(map(is_date, last[1:]))
    if len(cells) > 2 and cells != row and re.fullmatch(r"(19|20)\d\d", cells[0]):
        return cells == [str(int(cells[0]) + c) for c in range(len(cells))]
    counted = [str(c) for c in range(len(row))]
    if row not in (counted, ["", *counted[:-1]]) or not re.search("[.,]", "".join(last)):
        return False
    if row == counted and len(row) < 3:
        raise ValueError(
            f"the first row, {listed(row)}, may be a point or the header that pandas gives to "
            "columns without names; start the file with a row of names"
        )
    return True


def _with_row_numbers(header: list[str], rows: list[list[str]], width: int) -> list[str]:
    """R leaves out the name above its row numbers."""
    counted = all(
        len(row) == width and row[-1] and row[0] == str(i) for i, row in enumerate(rows, 1)
    )
    return ["", *header] if counted and len(header) == width - 1 else header


def _refuse_decimal_commas(
    lines: list[str], at: int, rows: list[list[str]], decimal: str | None
) -> None:
    if decimal is None and all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(row)) for row in rows):
        raise ValueError(
            f"line {at + 1}: {lines[at].strip()!r} may be two numbers, or one with a decimal "
            "comma; set decimal (--decimal) to '.' or ','"
        )
