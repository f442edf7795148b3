"""Tables as people save them give the clean table's numbers, or a message that names the cause."""

import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from roughsig.files import read_paths

DAYS = np.arange("2024-01-05", "2024-01-17", dtype="datetime64[D]")
VALUES = np.round(np.random.default_rng(0).normal(size=(12, 2)) * [3, 900] + [0, 2000], 2)


def table(separator=",", date="%Y-%m-%d", number="{:.2f}".format, order=1):
    rows = [
        separator.join([day.item().strftime(date), *map(number, row)])
        for day, row in zip(DAYS, VALUES)
    ]
    return "\n".join([separator.join(["date", "flow", "level"]), *rows[::order]]) + "\n"


def german(value):
    return f"{value:.2f}".replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text, name="table.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_paths(tmp_path / name, **options)

    return read


SAVED = {
    "clean": table(),
    "byte-order mark": "\ufeff" + table(),
    "CRLF": table().replace("\n", "\r\n"),
    "CR": table().replace("\n", "\r"),
    "mixed line ends": table().replace("\n", "\r\n", 4),
    "tabs": table("\t"),
    "bars": table("|"),
    "spaces": table(" "),
    "a space after each comma": table(", "),
    "decimal commas": table(";", number=german),
    "quoted decimal commas": table(number=lambda value: f'"{german(value)}"'),
    "thousands": table(number='"{:,.2f}"'.format),
    "thousands points": table(
        ";", number=lambda v: f"{v:_.2f}".replace(".", ",").replace("_", ".")
    ),
    "typographic minus": table(number=lambda value: f"{value:.2f}".replace("-", "\u2212")),
    "day first": table(date="%d/%m/%Y"),
    "month first": table(date="%m/%d/%y"),
    "dotted dates": table(";", date="%d.%m.%Y %H:%M", number=german),
    "month names": table(date="%d %b %Y"),
    "weekdays": table(date='"%a, %d %b %Y"', order=-1),
    "month name first": table(date="%B %d %Y", order=-1),
    "half days": table(date="%Y-%m-%d %I:%M %p"),
    "currency": table(number='"${:,.2f}"'.format),
    "percentages": table(";", number=lambda value: german(value) + " %"),
    "units in the cells": table(number="{:.2f} kg".format),
    "aligned by spaces": table(" ", number="{:10.2f}".format),
    "a header from NumPy": "# pump 7, line 2, north\n# " + table(),
    "a title as wide as the table": "Pump 7, line 2, north\n" + table(),
    "title": "Pump 7\n\n" + table(),
    "padded title": "Pump 7,,\n,,\n" + table(),
    "export details": "Exported,2024-02-01\nRate,100\n" + table(),
    "units": table().replace("level\n", "level\n,l/s,mm\n"),
    "empty rows": table().replace("\n", "\n\n", 5) + ",,\n,,\n\n",
    "trailing separators": table().replace("\n", ",\n"),
    "trailing separators below the header": table().replace("\n", ",\n").replace(",\n", "\n", 1),
    "newest first": table(order=-1),
    "everything": "\ufeffPump 7\r\n"
    + table(";", "%d/%m/%Y", german, -1).replace("\n", "\r\n")
    + ";;",
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_saved_table_gives_the_clean_numbers(read, text):
    data = read(text)
    assert data.channels == ["flow", "level"]
    np.testing.assert_array_equal(data.paths, [VALUES])
    np.testing.assert_array_equal(data.times[0], DAYS)


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz"])
def test_compressed_text(read, suffix):
    packed = {"gz": gzip, "bz2": bz2, "xz": lzma}[suffix].compress(table().encode())
    np.testing.assert_array_equal(read(packed, f"t.CSV.{suffix}").paths, [VALUES])
    with pytest.raises(ValueError, match="cut short"):
        read(packed[:-20], f"t.csv.{suffix}")


def test_a_zip_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", table())
    np.testing.assert_array_equal(read_paths(tmp_path / "t.zip").paths, [VALUES])


LONG = "a,b\n" + "0.5,1.5\n" * 3000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("d,a\n01/02/2024,1.5\n02/02/2024,2.5\n", r"row 1 .*'01/02/2024' is ambiguous.*--dates"),
        ("a;b\n1,234;5\n2,500;7\n", r"column 'a': '1,234' is ambiguous.*--decimal"),
        ("a\n1,5\n2,25\n", r"line 2: '1,5' may be two numbers"),
        ("a;b\n1,5;2\n1.250;7\n2,5;1\n", r"line 3\), column 'a': '1.250' is not a number as"),
        ("a,b\n1.5,2,3\n3.5,4\n5.5,6\n", r"line 2\) has too many fields"),
        ("a,b\n1.5,2\n\n3.5,4,5\n5.5,6\n7.5,8\n", r"line 4\) has too many fields"),
        (LONG + "1,2,3,4,5\n", r"line 3002 has too many fields"),
        (LONG + "1,oops\n", r"row 3001 \(line 3002\), column 'b': 'oops' is not a number"),
        (LONG + "1\n", r"row 3001 .*column 'b': the value is missing.*ffill.*interpolate"),
        (LONG + '1,"2\n3,4\n', r"quotation mark"),
        ("a,b\nabout 1,2.5\n3.5,4\n5.5,6\n", r"row 1 .*'about 1' is not a number"),
        ("a,b\n1.5,inf\n3.5,4\n", r"row 1 .*column 'b': the value is infinite"),
        ('a\n1.5\n""\n2.5\n', r"row 2 .*missing"),
        ("time,a\n0.1,1.5\n,2\n0.3,4\n", r"row 2 .*column 'time': the time is missing"),
        ("a;b\n1.234;15\n980;25\n", r"'1.234' is ambiguous.*--decimal"),
        ("d,a\n24-01-10,1.5\n24-01-11,2\n", r"'24-01-10' is ambiguous.*%y-%m-%d"),
        ("date,a\nFeb-20,1.5\nJan-20,2\n", r"'date' holds neither.*'Feb-20'.*--dates"),
        ("a,b\n1.5 g,1\n2.5 g,7\n3.5 kg,2\n", r"row 3 .*'3.5 kg' is not a number"),
        ("a  b\n" + " 0.5  1.5\n" * 500 + "      2.5\n", r"line 502 has 1 of 2 fields"),
        ("0,1\n0.1,0.995\n0.2,0.98\n", r"'0', '1', may be a point or the header"),
        ("", "empty"),
        ("a,b\n", "no rows"),
        (table().encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_or_ambiguous_table_gets_its_cause(read, text, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read(text)


def test_options_settle_what_is_ambiguous(read):
    dated = read("d,a\n01/02/2024,1.5\n02/02/2024,2.5\n", dates="%d/%m/%Y")
    assert dated.times[0][0] == np.datetime64("2024-02-01")
    assert read("a;b\n1,234;5\n2,500;7\n", decimal=",").paths[0, 0, 0] == 1.234
    assert read("a;b\n1,234;5\n2,500;7\n", decimal=".").paths[0, 0, 0] == 1234
    assert read("a\n1,5\n2,25\n", decimal=",").paths.ravel().tolist() == [1.5, 2.25]


def test_thousands_points_beside_decimal_commas(read):
    assert read("a;b\n1.677;6,5\n980;7\n").paths.tolist() == [[[1677, 6.5], [980, 7]]]
    assert read("a;b\n1,5;2\n1.250;7\n", decimal=",").paths[0, 1, 0] == 1250


def test_dates_of_an_unknown_form_are_given_a_format_or_done_without(read):
    text = "date,a\nFeb-20,1.5\nJan-20,2\n"
    assert read(text, dates="%b-%y").paths.ravel().tolist() == [2, 1.5]
    assert "not read as times" in read(text, columns="a").notes[0]


@pytest.mark.parametrize(
    ("header", "later", "earlier", "seconds"),
    [
        ("time", "1:00 PM", "11:59 AM", 3660),
        ("time", "25:00:00", "23:00:00", 7200),
        ("time", "10:00.5", "09:59.0", 1.5),
        ("time", "1 days 00:00:01", "0 days 23:59:59", 2),
        ("month", "01/2024", "12/2023", 31 * 86400),
        ("Year,Month,Day,Hour", "2024,3,1,0", "2024,2,28,23", 25 * 3600),
    ],
)
def test_other_spellings_of_time(read, header, later, earlier, seconds):
    data = read(f"{header},a\n{later},1.5\n{earlier},2.5\n")
    [elapsed] = np.diff(data.times[0])
    assert elapsed / (np.timedelta64(1, "s") if elapsed.dtype.kind == "m" else 1) == seconds
    assert data.paths.ravel().tolist() == [2.5, 1.5]


def test_every_id_column_tells_recordings_apart_and_none_is_a_channel(read):
    rows = [f"{i * 3},7,{i // 6},{i // 3 % 2},{i * i},{i % 5}.25" for i in range(12)]
    data = read("\n".join(["row_id,site_id,user_id,trial_id,frame,a", *rows]))
    assert (data.names, data.channels) == (["0 0", "0 1", "1 0", "1 1"], ["a"])
    assert read("Id,Iq\n0.5,1\n0.25,3\n0.75,2\n").channels == ["Id", "Iq"]


def test_letter_case_never_splits_the_label_of_one_path(read):
    data = read("id,a,label\np,1.5,UP\np,3,up\np,2,up\nq,1,A\nq,5,A\nr,1,a\nr,4,a\n")
    assert data.targets.tolist() == ["up", "A", "a"]
    assert data.notes[-1].endswith("kept apart: 'A', 'a'")


@pytest.mark.parametrize("header", ["2021,2022,2023", "2024-01-01,2024-01-02,2024-01-03"])
def test_years_or_dates_may_head_the_columns(read, header):
    data = read(f"town,{header}\nA,1.5,2,3\nB,4,5,6.5\n", each="row")
    assert data.paths[..., 0].tolist() == [[1.5, 2, 3], [4, 5, 6.5]]


def test_a_first_row_without_a_header_is_kept(read):
    assert read("$3\n$2.50\n").paths.ravel().tolist() == [3, 2.5]
    assert read("A,0,1\nB,4,6.5\n").paths.tolist() == [[[0, 1], [4, 6.5]]]


def test_a_row_far_down_settles_dates_and_decimal_marks(read):
    data = read("d;a\n" + "01/02/2024;7\n" * 3000 + "13/02/2024;0,5\n")
    assert data.times[0][0] == np.datetime64("2024-02-01")
    assert data.paths[0, -1, 0] == 0.5


def test_times_counters_and_booleans_are_not_channels(read):
    rows = [f'"{i + 1}",{i * 0.25},{i % 3},{i > 3},site {i},{i},{(-1) ** i}' for i in range(9)]
    text = "\n".join(['"",Time (s),a,on,where,sample,t', *rows])
    data = read(text)
    assert data.channels == ["a", "t"]
    np.testing.assert_array_equal(data.times[0], np.arange(9) / 4)
    assert "'on' (Boolean), 'where' (text), 'sample' (row counter)" in data.notes[-1]
    picked = read(text, columns=["on", "sample"])
    np.testing.assert_array_equal(picked.paths[0].T, [np.arange(9) > 3, np.arange(9)])
    np.testing.assert_array_equal(picked.times[0], data.times[0])
    with pytest.raises(ValueError, match=r"no column 'b'; the columns are .*'a'"):
        read(text, columns=["b"])


def test_a_clock_that_goes_back_is_reported_and_obeyed(read):
    data = read("time,a\n1,10\n2,30\n1.5,20\n3,40\n")
    assert data.paths.ravel().tolist() == [10, 30, 20, 40]
    assert "goes back 1 time, first at row 3 (line 4)" in data.notes[-1]
    assert "reversed" in read(table(order=-1)).notes[-1]


def test_offsets_and_separate_times_of_day(read):
    zoned = read("at,a\n2024-10-27T02:30:00+02:00,1.5\n2024-10-27T02:10:00+01:00,2\n")
    assert np.diff(zoned.times[0]) == np.timedelta64(40, "m")
    split = read("day,clock,a\n2024-01-01,23:59:30,1.5\n2024-01-02,00:00:15,2\n")
    assert np.diff(split.times[0]) == np.timedelta64(45, "s")


@pytest.mark.parametrize("options", [{}, {"id": "id", "target": "label", "time": "t"}])
def test_an_id_column_makes_many_recordings(read, options):
    text = "id,t,a,label\n007,0,1.5,up\n7,0,9,down\n007,1,2,up\n7,1,8,down\n007,2,4,up\n"
    data = read(text, **options)
    assert (data.names, data.channels, list(data.targets)) == (["007", "7"], ["a"], ["up", "down"])
    assert [path.ravel().tolist() for path in data.paths] == [[1.5, 2, 4], [9, 8]]


def test_each_column_starts_at_its_first_value(read):
    text = "date,A,B\n2024-01-01,,1.5\n2024-01-02,5,2\n2024-01-03,7,4\n"
    data = read(text, each="column")
    assert [path.ravel().tolist() for path in data.paths] == [[5, 7], [1.5, 2, 4]]
    assert data.names == ["A", "B"]
    assert data.times[0][0] == np.datetime64("2024-01-02")
    with pytest.raises(ValueError, match=r"column 'A'.*--each"):
        read(text)


def test_a_ucr_table_has_one_case_a_row(read):
    data = read("1\t0.5\t1\t2\n2\t1.5\t2\tNaN\n3\t2.5\t3\t7\n", "Set_TRAIN.tsv")
    assert [path.ravel().tolist() for path in data.paths] == [[0.5, 1, 2], [1.5, 2], [2.5, 3, 7]]
    assert data.targets.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("missing", "times", "values"),
    [
        ("ffill", [1, 2, 5, 6], [1, 1, 9, 9]),
        ("interpolate", [1, 2, 5], [1, 3, 9]),
        ("drop", [1, 5], [1, 9]),
    ],
)
def test_missing_values(read, missing, times, values):
    data = read("time,a\n0,\n1,1\n2,NA\n5,9\n6,\n", missing=missing)
    assert (data.times[0].tolist(), data.paths.ravel().tolist()) == (times, values)
    assert data.notes[-1].startswith("3 missing values")


def test_windows_skip_gaps_and_report_their_tail(read):
    text = "a\n" + "\n".join("NaN" if i == 4 else str(i * i) for i in range(10))
    data = read(text, window=3, step=2, missing="skip")
    assert data.paths[..., 0].tolist() == [[0, 1, 4], [36, 49, 64]]
    assert data.names == ["1-3", "7-9"]
    assert "1 point" in data.notes[0] and "skipped 2" in data.notes[1]
    with pytest.raises(ValueError, match="longer than the longest recording, which has 10"):
        read(text, window=11, missing="ffill")


@given(
    values=arrays(float, (5, 3), elements=st.floats(0.01, 0.99) | st.floats(-1e300, -1e17)),
    separator=st.sampled_from(",;\t"),
    header=st.sampled_from([True, False, ["a", "b, c", '="d"']]),
    index=st.booleans(),
)
def test_what_pandas_writes_comes_back(tmp_path, values, separator, header, index):
    decimal = "," if separator == ";" else "."
    values[-1] = 0.25
    frame = pd.DataFrame(values)
    frame.to_csv(tmp_path / "t.csv", sep=separator, decimal=decimal, header=header, index=index)
    np.testing.assert_array_equal(read_paths(tmp_path / "t.csv").paths, [values])


def test_parquet(tmp_path):
    import duckdb

    (tmp_path / "t.csv").write_text(table())
    folder = tmp_path / "it's [1]=2"
    folder.mkdir()
    query = "SELECT date, flow::FLOAT AS flow, level::FLOAT AS level, flow > 0 AS up FROM rows"
    duckdb.read_csv(tmp_path / "t.csv").query("rows", query).write_parquet(
        str(folder / "t.parquet")
    )
    data = read_paths(folder / "t.parquet")
    assert data.paths.dtype == np.float32
    np.testing.assert_array_equal(data.paths, [VALUES.astype(np.float32)])
    np.testing.assert_array_equal(data.times[0], DAYS)
