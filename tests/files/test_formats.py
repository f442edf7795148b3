"""The .ts, NPY and NPZ formats, the public recordings, and writing."""

import contextlib
import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roughsig.files import read_paths
from roughsig.files.write import atomically, check_outputs, write_table

TS = "# a comment\n@problemName T\n@classLabel true up down\n@data\n1,2,3:4,5,6:up\n7,8:9,0:down\n"
STAMPED = (
    "@timeStamps True\n@targetlabel true\n@data\n"
    "(2020-01-01 00:00:00,1),(2020-01-01 00:02:00,3):"
    "(2020-01-01 00:00:00,5),(2020-01-01 00:01:00,?),(2020-01-01 00:02:00,9):0.5\n"
)


def test_ts_with_unequal_lengths(tmp_path):
    (tmp_path / "a.ts").write_text(TS)
    data = read_paths(tmp_path / "a.ts")
    assert [path.tolist() for path in data.paths] == [[[1, 4], [2, 5], [3, 6]], [[7, 9], [8, 0]]]
    assert data.targets.tolist() == ["up", "down"]
    assert read_paths(tmp_path / "a.ts", columns=["x2"]).paths[1].tolist() == [[9], [0]]


def test_ts_with_time_stamps_and_gaps(tmp_path):
    (tmp_path / "a.ts").write_text(STAMPED)
    with pytest.raises(ValueError, match=r"line 4 \(case 1\), point 2, channel 1: .*missing"):
        read_paths(tmp_path / "a.ts")
    data = read_paths(tmp_path / "a.ts", missing="interpolate")
    assert data.paths.tolist() == [[[1, 5], [2, 7], [3, 9]]]
    assert data.times[0][1] == np.datetime64("2020-01-01T00:01")
    assert data.targets.tolist() == [0.5]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,2:up", "1 channel, but the first has 2"),
        ("1,2:3:up", "channels of 1 and 2 points"),
        ("1,x:3,4:up", "'x'"),
        ("1,2:3,4:left", "'left' is not among"),
        ("1,2:3,4", "does not end in one"),
    ],
)
def test_a_bad_case_is_named_by_its_line(tmp_path, line, message):
    (tmp_path / "a.ts").write_text(TS + line)
    with pytest.raises(ValueError, match=f"line 7: .*{message}"):
        read_paths(tmp_path / "a.ts")


@settings(max_examples=300)
@given(
    text=st.sampled_from([TS, STAMPED]),
    edits=st.lists(
        st.tuples(st.integers(0, 190), st.text(",:()?@\n -.1e", max_size=2)), max_size=4
    ),
)
def test_a_damaged_ts_file_is_read_or_refused(tmp_path, text, edits):
    for at, new in edits:
        text = text[:at] + new + text[at + 1 :]
    (tmp_path / "a.ts").write_text(text)
    with contextlib.suppress(ValueError):
        data = read_paths(tmp_path / "a.ts", missing="ffill")
        assert all(len(path) and np.isfinite(path).all() for path in data.paths)
        assert data.targets is None or len(data.targets) == len(data)


@pytest.mark.parametrize(
    "case",
    ["(9999-12-31T23:59-05:00,1):a", ":" * 10**6 + "(", "(" * 10**6 + "):a"],
    ids=["late", "colons", "brackets"],
)
def test_hostile_time_stamps_are_refused_at_once(tmp_path, case):
    (tmp_path / "a.ts").write_text(f"@timeStamps true\n@classLabel true a\n@data\n{case}\n")
    with pytest.raises(ValueError, match="line 4: "):
        read_paths(tmp_path / "a.ts")


def test_npy(tmp_path, rng):
    values = rng.normal(size=(3, 5, 2))
    for array, each, expected in [
        (values, None, values),
        (values[0].astype(">f8"), None, values[:1]),
        (values[0, :, 0], None, values[:1, :, :1]),
        (values[..., 0], "row", values[..., :1]),
    ]:
        np.save(tmp_path / "a.npy", array)
        np.testing.assert_array_equal(read_paths(tmp_path / "a.npy", each=each).paths, expected)
    np.save(tmp_path / "a.npy", np.array([{}, {}]))
    with pytest.raises(ValueError, match="Object arrays"):
        read_paths(tmp_path / "a.npy")


def test_npz(tmp_path, rng):
    values = rng.normal(size=(3, 5, 2))
    np.savez(tmp_path / "a.npz", X=values, y=["a", "b", "a"], t=np.arange(5))
    data = read_paths(tmp_path / "a.npz")
    np.testing.assert_array_equal(data.paths, values)
    assert (data.targets.tolist(), data.times[2].tolist()) == (["a", "b", "a"], [0, 1, 2, 3, 4])
    np.savez(tmp_path / "a.npz", short=values[0, :3], long=values[1])
    data = read_paths(tmp_path / "a.npz")
    assert (data.names, [len(path) for path in data.paths]) == (["short", "long"], [3, 5])


def test_every_public_recording_reads(data):
    found = {file.name: read_paths(file, missing="ffill") for file in data.glob("*/*")}
    assert found["long_walk.csv"].paths.shape == (1, 28132, 6)
    assert found["SNLS80mV.csv"].paths.shape == (1, 131072, 2)
    assert found["KDD_MTSER_TEST.ts"].targets[0] == 3.033423755487
    assert found["PenDigits_TRAIN.ts"].paths.shape == (7494, 8, 2)
    water = found["1_gecco2018_water_quality.csv.gz"]
    assert water.paths.shape == (1, 139566, 9)
    assert any("clock goes back" in note for note in water.notes)
    stocks = read_paths(data / "prices" / "stock_prices.csv", each="column")
    assert sum(map(len, stocks.paths)) == 7126 * 20 - 35589


def test_a_failed_write_leaves_the_old_file_alone(tmp_path):
    (tmp_path / "K.csv").write_text("old")
    with pytest.raises(OSError, match=r"K\.csv"), atomically(tmp_path / "K.csv") as draft:
        draft.write_text("half")
        raise OSError(28, "No space left on device")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_an_output_is_never_an_input(tmp_path):
    (tmp_path / "a.csv").write_text("1")
    (tmp_path / "link.csv").symlink_to("a.csv")
    with pytest.raises(ValueError, match="is an input"):
        check_outputs([tmp_path / "link.csv"], [tmp_path / "a.csv"])
    with pytest.raises(ValueError, match="no folder"):
        check_outputs([tmp_path / "absent" / "K.csv"], [])


def test_names_stay_text_and_numbers_stay_numbers(tmp_path):
    write_table(tmp_path / "t.csv", ["=1+1", "b"], [["@x", -0.1], ["-1", 1 / 3]])
    rows = list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))
    assert rows == [["'=1+1", "b"], ["'@x", "-0.1"], ["-1", repr(1 / 3)]]
