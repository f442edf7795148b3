"""What the text of a table's cell can mean, and the SQL that reads it so."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal

Kind = Literal["number", "date", "clock", "Boolean", "text"]

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "nat", "?")
_TRUE, _FALSE = ("true", "yes"), ("false", "no")
_NUMBER = re.compile(
    r"[-+\u2212]?(\d{1,3}([,.'\s]\d{3})+([.,]\d*)?|\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?inf(inity)?",
    re.IGNORECASE,
)
_CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?")
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d{4}-\d\d|\d\d?([-/.])\d\d?\3(\d\d){1,2}"
    r"|\d\d?[- ][a-z]{3,9}[- ](\d\d){1,2}|[a-z]{3,9} \d\d?, \d{4})([ T]+\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def is_value(cell: str) -> bool:
    """Whether a cell holds a number, a date or a time of day."""
    return bool(_NUMBER.fullmatch(cell) or _DATE.fullmatch(cell) or _CLOCK.fullmatch(cell))


def kind_of(cells: Sequence[str]) -> Kind:
    """The kind of a column. One number makes it numeric, so a typo is an error, not a loss."""
    cells = [cell for cell in cells if not is_missing(cell)]
    if 2 * sum(bool(_DATE.fullmatch(cell)) for cell in cells[:20]) > len(cells[:20]):
        return "date"
    if 2 * sum(bool(_CLOCK.fullmatch(cell)) for cell in cells[:20]) > len(cells[:20]):
        return "clock"
    if not cells or any(_NUMBER.fullmatch(cell) for cell in cells):
        return "number"
    return "Boolean" if all(cell.lower() in _TRUE + _FALSE for cell in cells) else "text"


def quoted(text: str) -> str:
    """Text as an SQL literal."""
    return "'" + text.replace("'", "''") + "'"


def readings(
    cell: str, kind: Kind, sample: Sequence[str], decimals: Sequence[str], dates: str | None
) -> dict[str, str]:
    """Each way to read a column, as SQL on the expression `cell`.

    Numbers, Booleans and times of day come out as doubles, with NaN for a missing value, and dates
    as microseconds, with NumPy's code for NaT. NULL marks a cell that cannot be read that way.
    """
    word = f"lower(trim(coalesce({cell}, '')))"
    gap = f"CASE WHEN {word} IN {_MISSING} THEN {-(2**63) if kind == 'date' else quoted('nan')} END"
    if kind == "text":
        return {"": f"trim(coalesce({cell}, ''))"}
    if kind == "date":
        ways = _dates(cell, sample, dates)
        return {way: _either(f"epoch_us({sql})", f"({gap})::BIGINT") for way, sql in ways.items()}
    if kind == "number":
        return {mark: _number(cell, mark, f"({gap})::DOUBLE") for mark in decimals}
    if kind == "clock":
        value = f"epoch(try_cast(replace({cell}, ',', '.') AS TIME))"
    else:
        value = f"CASE WHEN {word} IN {_TRUE} THEN 1 WHEN {word} IN {_FALSE} THEN 0 END"
    return {"": _either(value, f"({gap})::DOUBLE")}


def _either(usual: str, rare: str) -> str:
    """Like coalesce, but DuckDB then computes `rare` only where it is needed: 3 times faster."""
    return f"CASE WHEN {usual} IS NULL THEN {rare} ELSE {usual} END"


def _number(cell: str, mark: str, gap: str) -> str:
    """A number with this decimal mark. Thousands may be grouped, but 1.234 is never 1234."""
    if mark == ".":
        plain = f"try_cast({cell} AS DOUBLE)"
        pattern = r"-?([1-9]\d{0,2}([, ]\d{3})+|\d+)(\.\d*)?"
    else:
        plain = f"try_cast(replace(replace({cell}, '.', 'x'), ',', '.') AS DOUBLE)"
        pattern = r"-?([1-9]\d{0,2}(\.\d{3})+,\d*|([1-9]\d{0,2}( \d{3})+|\d+)(,\d*)?)"
    typed = f"trim(translate({cell}, '\u2212\u00a0\u202f''', '-   '))"
    bare = f"replace(regexp_replace({typed}, '[^-0-9{mark}]', '', 'g'), ',', '.')::DOUBLE"
    grouped = f"CASE WHEN regexp_full_match({typed}, '{pattern}') THEN {bare} ELSE {gap} END"
    return _either(plain, grouped)


def _dates(cell: str, sample: Sequence[str], given: str | None) -> dict[str, str]:
    if given is not None:
        formats = [given]
    else:
        example = next((text for text in sample if _DATE.fullmatch(text)), "0000-00-00")
        day = re.split(r"[ T]+\d\d?:", example)[0]
        if re.fullmatch(r"\d{4}[-/]\d+[-/]\d+", day):
            zoned = f"try_cast({cell} AS TIMESTAMPTZ)::TIMESTAMP"  # right for all, but slow
            plain = f"NOT ({cell} LIKE '%:%-%' OR {cell} LIKE '%+%' OR {cell} LIKE '% %/%')"
            fast = f"try_cast({cell} AS TIMESTAMP)"
            return {"ISO 8601": f"CASE WHEN {plain} THEN {fast} ELSE {zoned} END"}
        year = "%Y" if re.search(r"\d{4}", day) else "%y"
        if day[:4].isdigit():
            orders = [(year, "%m", "%d")]
        elif day[0].isalpha():
            orders = [("%b", "%d", year)]
        elif re.search("[A-Za-z]", day):
            orders = [("%d", "%b", year)]
        else:
            orders = [("%d", "%m", year), ("%m", "%d", year)][: 1 if "." in day else 2]
        template = re.sub(r"[^\W_]+", "{}", day)
        formats = [template.format(*order) for order in orders]

    def spellings(day: str) -> str:
        days = dict.fromkeys([day, day.replace("%b", "%B")])
        clocks = ("",) if "%M" in day else _CLOCKS
        return ", ".join(quoted(day + clock) for day in days for clock in clocks)

    return {day: f"try_strptime(trim({cell}), [{spellings(day)}])" for day in formats}
