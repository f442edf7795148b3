"""What the text of a table's cell can mean, and the SQL that reads it so."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

Kind = Literal["number", "date", "clock", "Boolean", "text"]

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "nat", "?")
_TRUE, _FALSE = ("true", "yes"), ("false", "no")
_NUMBER = re.compile(
    r"[-+\u2212]?(\d{1,3}([,.'\s]\d{3})+([.,]\d*)?|\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?inf(inity)?",
    re.IGNORECASE,
)
_MEASURE = re.compile(  # $1.50, 15%, 12 kg or 1.5kg, but not 4G or 1st
    r"[-+]?([$€£¥]) ?-?[\d.,]*\d|[-+]?[\d.,]*\d\s?([$€£¥%]|°[CF]?)"
    r"|[-+]?(?:[\d.,]*\d\s|[\d.,]*[.,]\d+)([^\W\d][^\s\d,;]{0,7})"
)
_DOTTED_THOUSANDS = r"[1-9]\d{0,2}(\.\d{3})+"
_CLOCK = re.compile(r"(\d+ days? )?\d{1,3}:\d\d(:\d\d)?([.,]\d+)?( [ap]m)?", re.IGNORECASE)
_WEEKDAY = r"(?i:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATE = re.compile(
    rf"{_WEEKDAY}?"
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d{4}-\d\d|\d\d?([-/.])\d\d?\3(\d\d){1,2}|\d\d?/(19|20)\d\d"
    rf"|\d\d?[- ][a-z]{{3,9}}[- ](\d\d){{1,2}}|{_MONTH}( \d\d?,?)?[- ]\d{{4}})"
    r"([ T]+\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
_HALF_DAYS = ("%I:%M %p", "%I:%M:%S %p", "%I:%M:%S.%f %p")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%H:%M:%S,%f", *_HALF_DAYS)


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def is_value(cell: str) -> bool:
    """Whether a cell holds a number, a date or a time of day."""
    return bool(_NUMBER.fullmatch(cell) or _DATE.fullmatch(cell) or _CLOCK.fullmatch(cell))


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell))


def unit_of(cells: Sequence[str]) -> str:
    """The unit or currency that most of a column's cells carry beside their number, if any."""
    cells = [cell for cell in cells if not is_missing(cell)][:50]
    matches = filter(None, map(_MEASURE.fullmatch, cells))
    units = Counter("".join(match.groups("")) for match in matches)
    return next((unit for unit, n in units.items() if 2 * n > len(cells)), "")


def may_group_by_points(cells: Sequence[str]) -> bool:
    """Whether there are points, and all of them could stand between thousands."""
    dotted = [cell for cell in cells if "." in cell]
    return bool(dotted) and all(re.fullmatch(f"-?{_DOTTED_THOUSANDS}", cell) for cell in dotted)


def kind_of(cells: Sequence[str]) -> Kind:
    """The kind of a column. One number makes it numeric, so a typo is an error, not a loss."""
    cells = [cell for cell in cells if not is_missing(cell)]
    if 2 * sum(map(is_date, cells[:20])) > len(cells[:20]):
        return "date"
    if 2 * sum(bool(_CLOCK.fullmatch(cell)) for cell in cells[:20]) > len(cells[:20]):
        return "clock"
    if not cells or any(_NUMBER.fullmatch(cell) for cell in cells) or unit_of(cells):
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
        return {"": f"nfc_normalize(trim(coalesce({cell}, '')))"}
    if kind == "date":
        ways = _dates(cell, sample, dates)
        return {way: _either(f"epoch_us({sql})", f"({gap})::BIGINT") for way, sql in ways.items()}
    if kind == "number":
        if unit := unit_of(sample):
            cell = f"trim(regexp_replace({cell}, {quoted(re.escape(unit))}, ''), ' \u00a0')"
        # Beside 1,5 in its own column, 1.250 may be a slip; beside 980 it is a whole number.
        whole = len(decimals) == 1 or not any("," in text for text in sample)
        return {mark: _number(cell, mark, f"({gap})::DOUBLE", whole=whole) for mark in decimals}
    if kind == "clock":
        value = _seconds(f"trim(replace({cell}, ',', '.'))", sample)
    else:
        value = f"CASE WHEN {word} IN {_TRUE} THEN 1 WHEN {word} IN {_FALSE} THEN 0 END"
    return {"": _either(value, f"({gap})::DOUBLE")}


def _either(usual: str, rare: str) -> str:
    """Like coalesce, but DuckDB then computes `rare` only where it is needed: 3 times faster."""
    return f"CASE WHEN {usual} IS NULL THEN {rare} ELSE {usual} END"


def _number(cell: str, mark: str, gap: str, *, whole: bool) -> str:
    """A number with this decimal mark and any grouped thousands. 1.234 is 1234 only if `whole`."""
    if mark == ".":
        plain = f"try_cast({cell} AS DOUBLE)"
        pattern = r"-?([1-9]\d{0,2}([, ]\d{3})+|\d+)(\.\d*)?"
    else:
        plain = f"try_cast(replace(replace({cell}, '.', 'x'), ',', '.') AS DOUBLE)"
        pattern = (
            rf"-?({_DOTTED_THOUSANDS}(,\d*){'?' * whole}|([1-9]\d{{0,2}}( \d{{3}})+|\d+)(,\d*)?)"
        )
    typed = f"trim(translate({cell}, '\u2212\u00a0\u202f''', '-   '))"
    bare = f"replace(regexp_replace({typed}, '[^-0-9{mark}]', '', 'g'), ',', '.')::DOUBLE"
    grouped = f"CASE WHEN regexp_full_match({typed}, '{pattern}') THEN {bare} ELSE {gap} END"
    return _either(plain, grouped)


def _in_half_days(sample: Sequence[str]) -> bool:
    """Whether times carry AM or PM, which DuckDB's casts would pass over."""
    return any(text.lower().endswith(("am", "pm")) and ":" in text for text in sample)


def _seconds(cell: str, sample: Sequence[str]) -> str:
    """A time of day, or a time elapsed: 25:00:00 in hours, or 59:30.5 in minutes."""
    if _in_half_days(sample):
        return f"epoch(try_strptime({cell}, {list(_HALF_DAYS)})::TIME)"
    padded = rf"regexp_replace({cell}, '^(\d+:\d+\.\d+)$', '0:\1')"
    return f"epoch(try_cast({padded} AS INTERVAL))"


def _dates(cell: str, sample: Sequence[str], given: str | None) -> dict[str, str]:
    if given is not None:
        return {given: _formatted(cell, given)}
    example = next(filter(is_date, sample), "0000-00-00")
    if weekday := re.match(_WEEKDAY, example):
        cell, example = f"regexp_replace({cell}, '{_WEEKDAY}', '')", example[weekday.end() :]
    day = re.split(r"[ T]+\d\d?:", example)[0]
    if re.fullmatch(r"\d{4}[-/]\d+[-/]\d+", day) and not _in_half_days(sample):
        zoned = f"try_cast({cell} AS TIMESTAMPTZ)::TIMESTAMP"  # right for all, but slow
        plain = f"NOT ({cell} LIKE '%:%-%' OR {cell} LIKE '%+%' OR {cell} LIKE '% %/%')"
        fast = f"try_cast({cell} AS TIMESTAMP)"
        return {"ISO 8601": f"CASE WHEN {plain} THEN {fast} ELSE {zoned} END"}
    return {form: _formatted(cell, form) for form in _formats(day)}


def _formats(day: str) -> list[str]:
    """Each format that a date spelt like this may have."""
    template = re.sub(r"[^\W_]+", "{}", day)
    year = "%Y" if re.search(r"\d{4}", day) else "%y"
    month = "%b" if re.search("[A-Za-z]", day) else "%m"
    if day[:4].isdigit():
        orders = [[year, month, "%d"]]
    elif template.count("{}") == 2:
        orders = [[month, year]]
    elif month == "%b":
        orders = [[month, "%d", year] if day[0].isalpha() else ["%d", month, year]]
    else:
        orders = [["%d", month, year]] + [[month, "%d", year]] * ("." not in day)
        orders += [[year, month, "%d"]] * ("-" in day and year == "%y")
    return [template.format(*order) for order in orders]


def _formatted(cell: str, form: str) -> str:
    """A date in this format, with the month's name short or in full, and any time of day."""
    days = dict.fromkeys([form, form.replace("%b", "%B")])
    clocks = [""] + [f" {clock}" for clock in _CLOCKS if "%M" not in form]
    spellings = ", ".join(quoted(day + clock) for day in days for clock in clocks)
    return f"try_strptime(trim({cell}), [{spellings}])"
