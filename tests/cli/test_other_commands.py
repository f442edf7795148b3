import csv
import io
import shlex
from pathlib import Path

import numpy as np
import pytest

from roughsig import cli


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize("name", cli._COMMANDS)
def test_help_has_examples_that_parse(roughsig, name):
    examples = roughsig(f"{name} --help").partition("examples:")[2].strip().splitlines()
    assert len(examples) > 1
    for example in examples:
        assert cli._parser().parse_args(shlex.split(example)[1:]).command == name


def test_convergence_shows_the_rates(roughsig):
    result = roughsig.json("convergence --steps 256 --degrees 2 3 --output e.csv --plot e.svg")
    rates = [curve["rate"] for curve in result["curves"]]
    assert result["blocks"] == [4, 8, 16, 32]
    assert max(rates[:2]) < 0.75  # Algorithm 1
    assert rates[2:] == pytest.approx([1, 1.5], abs=0.25)
    assert [float(row["rate"]) for row in rows_of(Path("e.csv").read_text())] == rates
    assert Path("e.svg").stat().st_size


def test_features_are_labelled_iterated_integrals(roughsig, table):
    table("corner.csv", case=["p"] * 3, label=["up"] * 3, **{"=a": [0, 2.5, 2.5]}, b=[1, 1, 4.0])
    [row] = rows_of(roughsig("features corner.csv --depth 2"))
    assert (row.pop("path"), row.pop("target")) == ("p", "up")
    expected = {"(=a)": 2.5, "(b)": 3, "(=a,=a)": 3.125, "(=a,b)": 7.5, "(b,=a)": 0, "(b,b)": 4.5}
    assert {name: float(value) for name, value in row.items()} == pytest.approx(expected)
    assert "'=a" in rows_of(roughsig("features corner.csv --kind logsignature --depth 2"))[0]


@pytest.mark.parametrize(
    "options", ["--depth 2", "--depth 2 --lead-lag --basepoint --lags 2", "--kind randomized"]
)
def test_rolling_features_never_look_ahead(roughsig, table, rng, options):
    days = (np.datetime64("2024-01-01") + np.arange(60)).astype(str)
    prices = (np.cumsum(rng.normal(size=60)) * np.repeat([1, 50], 30)).round(3).astype(object)
    prices[[12, 29]] = ""
    table("early.csv", date=days[:30], price=prices[:30])
    table("late.csv", date=days, price=prices)
    line = f"--window 5 --step 1 --missing ffill {options}"
    early, late = (rows_of(roughsig(f"features {name}.csv {line}")) for name in ("early", "late"))
    assert (early[0]["start"], early[0]["end"], len(early)) == ("2024-01-01", "2024-01-05", 26)
    assert late[:26] == early
    assert "looks ahead" in roughsig("features late.csv --window 5 --missing interpolate", 1)


def test_targets_of_an_archive_become_plain_columns(roughsig):
    np.savez("words.npz", X=np.ones((2, 3, 2)), y=np.array([[b"up"], [b"=down"]]))
    np.savez("pairs.npz", X=np.ones((2, 3, 2)), y=[[1, 2], [3, 4]])
    assert [row["target"] for row in rows_of(roughsig("features words.npz"))] == ["up", "'=down"]
    assert roughsig.json("features pairs.npz")["target 2"] == [2, 4]
    assert "one label a path" in roughsig("classify pairs.npz pairs.npz", 1)


def test_compare_says_when_it_cannot_find_a_difference(roughsig, rng):
    np.save("few.npy", rng.normal(size=(3, 5, 2)))
    assert "too few" in roughsig.json("compare few.npy few.npy")["warnings"][0]
    assert "fewer than 19" in roughsig("compare few.npy few.npy --permutations 9", 1)


def circles(table, name, rng, cases, labelled=True):
    turn = np.resize([1, -1], cases)
    angles = turn[:, None] * np.linspace(0, 5, 12) + rng.uniform(0, 6, (cases, 1))
    columns = {"trial": np.arange(cases).repeat(12), "u": np.cos(angles), "v": np.sin(angles)}
    columns |= {"way": np.where(turn > 0, "left", "right").repeat(12)} if labelled else {}
    table(name, **{key: column.ravel() for key, column in columns.items()})


def test_classify(roughsig, table, rng):
    circles(table, "train.csv", rng, 16)
    circles(table, "test.csv", rng, 6)
    circles(table, "new.csv", rng, 3, labelled=False)
    line = "classify train.csv {} --id trial --target way"
    out = roughsig(line.format("test.csv --output p.csv --confusion c.csv --plot c.png"))
    assert "100.00% (6 of 6)" in out
    assert Path("c.csv").read_text() == "true \\ predicted,left,right\nleft,3,0\nright,0,3\n"
    assert all(float(r[f"p({r['true']})"]) > 0.5 for r in rows_of(Path("p.csv").read_text()))
    assert roughsig.json(line.format("new.csv"))["predictions"] == ["left", "right", "left"]
    Path("caps.csv").write_text(Path("test.csv").read_text().upper())
    assert roughsig.json(line.format("caps.csv"))["accuracy"] == 1
    assert "has no labels" in roughsig("classify new.csv test.csv --id trial", 1)


def test_anomalies_come_first_and_choices_come_from_the_reference(roughsig, table, rng):
    def log(name, n):
        values = np.sin(np.arange(n)[:, None] / [3, 5]) + rng.normal(size=(n, 2)) / 20
        values[1000:1010] += rng.normal(size=values[1000:1010].shape)
        table(name, time=np.arange(n) / 2, u=values[:, 0], v=values[:, 1])

    log("normal.csv", 1000)
    log("new.csv", 1500)
    Path("part.csv").write_text("".join(Path("new.csv").read_text().splitlines(True)[:501]))
    line = "anomalies {} normal.csv --window 20"
    found = roughsig.json(line.format("new.csv") + " --plot a.png --output a.csv")["windows"]
    assert len(found) == len(rows_of(Path("a.csv").read_text())) == 297
    assert all(w["start"] < 505 and w["end"] >= 500 for w in found[:4])
    scores = {w["start"]: w["score"] for w in found}
    for window in roughsig.json(line.format("part.csv"))["windows"]:
        assert window["score"] == pytest.approx(scores[window["start"]])

    events = roughsig(line.format("new.csv") + " --top 3").partition("score\n")[2].split()
    starts = sorted(map(float, events[1::4]))
    assert events[::4] == ["1", "2", "3"]
    assert np.diff(starts).min() >= 20
