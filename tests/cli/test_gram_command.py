import csv
from pathlib import Path

import numpy as np
import pytest
import reference
import zarr

import roughsig as rs


@pytest.fixture
def paths(rng, tmp_path):
    np.save(tmp_path / "paths.npy", X := reference.brownian(rng, 4, 9, 2))
    return X


def test_raw_is_the_literal_kernel(roughsig, paths):
    found = roughsig.json("gram paths.npy --raw")["matrix"]
    np.testing.assert_allclose(found, reference.gram(paths), rtol=0, atol=1e-5)
    found = roughsig.json("gram paths.npy --raw --static rbf --bandwidth 0.5")["matrix"]
    np.testing.assert_allclose(found, reference.gram(paths, None, reference.rbf(0.5)), atol=1e-4)


def test_depth_and_blocks(roughsig, paths):
    ends = paths[:, -1] - paths[:, 0]
    found = roughsig.json("gram paths.npy --raw --depth 1")["matrix"]
    np.testing.assert_allclose(found, 1 + ends @ ends.T, atol=1e-6)
    found = roughsig.json("gram paths.npy --raw --degree 2 --block 4")["matrix"]
    x, y = (reference.log_blocks(path, 2, 4) for path in paths[:2])
    assert found[0][1] == pytest.approx(reference.level_terms(x, y, 2, 12).sum(), abs=1e-5)


def test_the_default_is_informative_and_says_what_it_read_and_chose(roughsig, walk):
    out = roughsig("gram walk.csv --window 20 --output K.npy --plot K.png")
    for words in ("10 windows of 20 points, 2 channels", "channels: 'a', 'b'", "window: 10 points"):
        assert words in out
    K = np.load("K.npy")
    assert (K == K.T).all()
    assert (K.diagonal() == 1).all()
    assert 0.15 < np.quantile(K[np.triu_indices(10, 1)], 0.25) < 0.7
    assert Path("K.png").read_bytes().startswith(b"\x89PNG")

    repeat = out.partition("repeat with: ")[2].splitlines()[0]
    roughsig(f"gram walk.csv --window 20 --threads 1 {repeat} --output again.npy")
    assert (np.load("again.npy") == K).all()


def test_the_choice_is_the_kernel_that_it_names(roughsig, walk):
    result = roughsig.json("gram walk.csv --window 6 --step 100")
    scaled = walk / result["chose"]["spread"] * result["chose"]["scale"]
    K = reference.gram([scaled[start : start + 6] for start in (0, 100, 200)])
    assert result["rows"] == ["1-6", "101-106", "201-206"]
    expected = K / np.sqrt(np.outer(K.diagonal(), K.diagonal()))
    np.testing.assert_allclose(result["matrix"], expected, atol=1e-6)


@pytest.mark.parametrize("names", [("a", "b"), ("x1", "x2")])
def test_two_files_match_by_name_and_choose_from_other(roughsig, table, walk, names):
    table("train.csv", **dict(zip(names, walk.T)))
    table("test.csv", **dict(zip(names[::-1], np.r_[walk[:40], 3 * walk[:20]].T[::-1])))
    train = roughsig.json("gram train.csv --window 20")
    test = roughsig.json("gram test.csv train.csv --window 20")
    assert test["chose"] == train["chose"]
    np.testing.assert_allclose(test["matrix"][:2], train["matrix"][:2], atol=2e-6)


def test_tables_keep_names_as_text(roughsig, table):
    table("cases.csv", id=["=1+1"] * 2 + ["b"] * 2, u=[0, 1, 0, -1.5], v=[0.5] * 4)
    roughsig("gram cases.csv --raw --output K.csv")
    header, first, _ = csv.reader(Path("K.csv").read_text().splitlines())
    assert header == ["path", "'=1+1", "b"]
    assert first[0] == "'=1+1"
    assert float(first[2]) == pytest.approx(reference.lines(-1.5), abs=1e-5)


def test_plan_computes_nothing(roughsig, paths):
    out = roughsig("gram paths.npy --plan --output K.npy")
    assert all(word in out for word in ("route:", "error:", "time:", "memory:"))
    assert not Path("K.npy").exists()


def test_a_store_is_resumed_and_never_taken_over(roughsig, paths):
    expected = roughsig.json("gram paths.npy")["matrix"]
    assert roughsig.json("gram paths.npy --output K.zarr --plot K.png")["tiles"]["solved"] == 1
    assert "kept 1 from an earlier run" in roughsig("gram paths.npy --output K.zarr")
    assert "another kernel" in roughsig("gram paths.npy --raw --output K.zarr", 1)
    np.testing.assert_allclose(zarr.open_array("K.zarr")[:], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("absent.csv", 1, "absent.csv: No such file"),
        ("gap.csv", 1, "row 2 (line 3), column 'b': the value is missing"),
        ("walk.csv gap.csv --missing drop --output walk.csv", 1, "walk.csv is an input"),
        ("walk.csv --output nowhere/K.npy", 1, "there is no folder nowhere"),
        ("walk.csv --output K.xlsx", 2, "must end in one of .npy"),
        ("walk.csv --window 999", 1, "longer than the longest recording, which has 210"),
        ("walk.csv three.csv", 1, "no column 'c'"),
        ("paths.npy three.csv", 1, "paths.npy has 2 channels"),
        ("paths.npy --degree 0 --block 2", 2, "--degree: expected a positive whole number"),
        ("paths.npy --window 1", 1, "paths of one point all look alike"),
        ("paths.npy --each column", 1, "holds whole paths"),
        ("paths.npy --degree 2", 1, "--degree and --block go together"),
        ("paths.npy --degree 40 --block 4 --raw", 1, "lower the degree"),
        ("paths.npy --degree 2 --block 2 --static rbf", 1, "needs the linear kernel"),
        ("paths.npy --tol 2", 1, "tol must lie between 0 and 1"),
        ("line.csv --raw", 1, "path 'line' and path 'line' overflows"),
        ("long.npy --window 2 --step 1", 1, "a 2,999,999 x 2,999,999 matrix needs 72 TB"),
    ],
)
def test_errors_name_their_cause(roughsig, table, walk, paths, line, status, message):
    table("gap.csv", a=[0.5, 1, 3], b=[1, "", 2.5])
    table("three.csv", a=[0.5, 1], b=[1, 2.5], c=[3, 1.5])
    table("line.csv", a=[0, 999.5])
    if "long" in line:
        np.save("long.npy", np.zeros(3_000_000, np.float32))
    before = {file: file.read_bytes() for file in Path().iterdir()}
    assert message in roughsig(f"gram {line}", status)
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_device_reaches_the_kernel(roughsig, paths):
    try:
        expected = rs.SignatureKernel(device="cuda").gram(paths)
    except (ValueError, ImportError, RuntimeError) as error:
        assert str(error) in roughsig("gram paths.npy --raw --device cuda", 1)
    else:
        found = roughsig.json("gram paths.npy --raw --device cuda")["matrix"]
        np.testing.assert_allclose(found, expected)


def test_walking_is_told_from_standing(roughsig, data):
    command = f"gram '{data}/long/long_walk.csv' --window 2048 --tol 1e-2"
    K = np.array(roughsig.json(command)["matrix"])
    standing, walking = [0, 1, 11, 12], range(3, 10)
    between = K[np.ix_(standing, walking)].max()
    assert K[np.ix_(standing, standing)].min() > 0.99
    assert K[np.ix_(walking, walking)].min() > between + 0.1
