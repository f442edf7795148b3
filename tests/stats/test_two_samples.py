import itertools
import json

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import binom

import roughsig as rs
from roughsig.cli import main

KERNEL = rs.SignatureKernel(rs.RBF(1.0), tol=1e-8)


def autoregression(rng, shape, memory):
    """Along the last axis, with standard normal marginals whatever the memory."""
    noise = rng.normal(size=shape)
    noise[..., 1:] *= np.sqrt(1 - memory**2)
    return lfilter([1], [1, -memory], noise)


def prices(rng, length):
    """A random walk whose volatility is remembered for about 50 steps."""
    return np.cumsum(np.exp(0.5 * autoregression(rng, length, 0.98)) * rng.normal(size=length))


def assert_level(pvalues):
    for level in 0.05, 0.2:
        assert np.sum(np.array(pvalues) <= level) <= binom.ppf(0.99, len(pvalues), level)


def test_pvalue_equals_that_of_all_labellings(rng):
    paths = 0.5 * rng.normal(size=(7, 4, 2))
    splits = [[*c, *sorted({*range(7)} - {*c})] for c in itertools.combinations(range(7), 3)]
    ordered = paths[np.array(splits)]
    every = rs.mmd_squared(ordered[:, :3], ordered[:, 3:], KERNEL)
    result = rs.two_sample_test(paths[:3], paths[3:], KERNEL, 20_000, seed=0)
    assert result.statistic == pytest.approx(every[0], abs=1e-7)
    assert result.pvalue == pytest.approx(np.mean(every >= every[0]), abs=0.01)


def test_level_holds_for_independent_paths(rng):
    samples = rng.normal(size=(120, 13, 6, 1)).cumsum(axis=2)
    pvalues = [rs.two_sample_test(s[:5], s[5:], None, 99, rng).pvalue for s in samples]
    assert_level(pvalues)
    assert np.mean(pvalues) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("memories", [(0, 0.4), (0.8, 0.9)])
def test_equal_marginals_with_different_dynamics_are_detected(memories, rng):
    X, Y = (autoregression(rng, (30, 40), memory)[..., None] for memory in memories)
    assert rs.two_sample_test(X, Y, seed=0).pvalue <= 0.005


def test_units_and_containers_do_not_matter(rng):
    torch = pytest.importorskip("torch")
    X, Y = rng.normal(size=(2, 8, 6, 2))
    wanted = rs.two_sample_test(X, Y, seed=0)
    for convert in list, lambda x: torch.tensor(x, requires_grad=True), lambda x: 1e6 + 1e-3 * x:
        found = rs.two_sample_test(convert(X), convert(Y), seed=0)
        assert found.statistic == pytest.approx(wanted.statistic, rel=1e-4)


def test_paths_of_one_point_are_told_apart_by_their_level(rng):
    X, Y = rng.normal(size=(2, 20, 1, 1))
    assert rs.two_sample_test(X, Y + 3, seed=0).pvalue == 0.001


def test_identical_paths_give_one():
    for length in 1, 4:
        assert rs.two_sample_test(*np.ones((2, 3, length, 1))).pvalue == 1


@pytest.fixture
def compare(tmp_path, capsys):
    def run(a, b, *options):
        files = [tmp_path / "a.npy", tmp_path / "b.npy"]
        for file, values in zip(files, (a, b)):
            np.save(file, values)
        status = main(["compare", *map(str, [*files, *options])])
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in options else out

    return run


def test_compare_holds_its_level_under_persistent_volatility(compare, rng):
    options = "--window", 10, "--permutations", 199, "--json"
    assert_level(
        [compare(prices(rng, 800), prices(rng, 800), *options)["pvalue"] for _ in range(60)]
    )


def test_compare_detects_dynamics_and_levels(compare, rng, tmp_path):
    a, b, c = (autoregression(rng, 2000, memory) for memory in (0.3, 0.3, 0.6))
    assert "the processes differ" in compare(a, c, "--window", 20, "--plot", tmp_path / "null.png")
    assert (tmp_path / "null.png").stat().st_size > 5000
    assert compare(a, b + 1, "--window", 20, "--json")["pvalue"] < 0.01
    assert compare(a.cumsum(), b.cumsum(), "--window", 20, "--json")["levels_ignored"] == ["x1"]


def test_compare_on_paths_is_the_library_test(compare, rng):
    X, Y = rng.normal(size=(2, 9, 6, 2))
    found, wanted = compare(X, Y, "--json"), rs.two_sample_test(X, Y, seed=0)
    assert (found["statistic"], found["pvalue"]) == (wanted.statistic, wanted.pvalue)


def test_compare_keeps_the_windows_of_each_recording_together(compare, rng):
    X, Y = rng.normal(size=(2, 4, 100, 1))
    assert compare(X, Y, "--window", 10, "--json")["run"] == 10


def test_compare_lengthens_runs_and_warns_when_memory_is_long(compare, rng):
    calm, slow = rng.normal(size=(2, 4000)), np.exp(np.sin(np.arange(4000) / 300))
    assert "Warning" not in compare(*calm, "--window", 20)
    said = compare(*slow * calm, "--window", 20)
    assert "4 and 4 runs" in said and "p may be too small" in said


def test_compare_refuses_what_it_cannot_test(compare, rng):
    a, b = rng.normal(size=(2, 100))
    assert "overlap" in compare(a, b, "--window", 10, "--step", 9)
    assert "at least 8 windows" in compare(a, b, "--window", 20)
    assert "at least 2 points" in compare(a, b, "--window", 1)
    assert "holds one path" in compare(a, b)
    assert "too few for 2 runs" in compare(a, b, "--window", 10, "--run", 6)
