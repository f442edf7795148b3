"""The `tol` contract on a corpus, and a hunt for misses.

For a long hunt with its tally, set the number of cases: ROUGHSIG_HUNT=2000 pytest -s <this file>
"""

import collections
import functools
import os

import corpus
import numpy as np
import pytest
from hypothesis import example, given, settings, target
from hypothesis import strategies as st

import roughsig as rs
from roughsig.files import read_paths

CASES = int(os.environ.get("ROUGHSIG_HUNT", "40"))
TOLS = (1e-2, 1e-4, 1e-6, 1e-8, 1e-10)


@pytest.fixture(scope="module")
def judge():
    tally, worst = collections.Counter(), [0.0]

    def verdict(kernel, paths, pairwise=False):
        excess = corpus.excess(kernel, paths, pairwise)
        tally["refused" if excess is None else "met" if excess <= 1 else "missed"] += 1
        worst[0] = max(worst[0], excess or 0.0)
        assert excess is None or excess <= 1
        return excess

    yield verdict
    print(f"\n{dict(tally)}; the largest error was {worst[0]:.2f} tol")


@pytest.mark.parametrize("kind", corpus.KINDS)
def test_each_kind_of_path_at_mixed_sizes(judge, rng, kind):
    paths = [
        corpus.make(kind, rng, n, 3, size) for n, size in [(9, 2), (30, 0.1), (50, 1), (20, 1)]
    ]
    for k, tol in enumerate(TOLS):
        static = rs.RBF(1.0) if k == 2 else None
        assert judge(rs.SignatureKernel(static, tol, normalize=k == 3), paths, k == 1) is not None


@functools.cache
def recordings(file):
    return read_paths(file, missing="drop").paths


def windows(file, rng, count=6, length=60):
    paths = recordings(file)
    chosen = [paths[k] for k in rng.integers(len(paths), size=count)]
    starts = [rng.integers(max(len(path) - length, 1)) for path in chosen]
    spread = np.concatenate(list(paths)).std(axis=0) * np.sqrt(chosen[0].shape[1]) + 1e-300
    return [path[start : start + length] / spread for path, start in zip(chosen, starts)]


def test_windows_of_every_recording(judge, rng, data):
    files = [f for f in sorted(data.glob("*/*")) if CASES > 100 or f.suffix != ".ts"]
    for k, file in enumerate(files):
        for tol in TOLS if CASES > 100 else TOLS[k % 3 :][:1]:
            paths = windows(file, rng)
            judge(rs.SignatureKernel(None, tol, normalize=True), paths)
            judge(rs.SignatureKernel(rs.RBF(1.0), tol), paths)


def test_spikes_in_the_water_log(judge, data):
    [log] = recordings(data / "long" / "1_gecco2018_water_quality.csv.gz")
    log = log / (10 * log.std(axis=0))
    spikes = np.argsort(-np.linalg.norm(np.diff(log, axis=0), axis=1))[:40:8]
    paths = [log[max(spike - 40, 0) : spike + 40] for spike in spikes]
    for static in (None, rs.RBF(0.5)):
        assert judge(rs.SignatureKernel(static, 1e-4, normalize=True), paths) is not None


shapes = st.tuples(
    st.sampled_from(list(corpus.KINDS)),
    st.sampled_from([2, 3, 7, 30, 100, 400, 800]),
    st.floats(0.05, 3),
)


@settings(max_examples=CASES)
@given(
    unlike=st.lists(shapes, min_size=2, max_size=5),
    crowd=st.sampled_from([0, 12, 80]),
    channels=st.integers(2, 4),
    digits=st.floats(2, 10),
    options=st.tuples(st.sampled_from([None, None, rs.RBF(1.0)]), st.booleans(), st.booleans()),
    seed=st.integers(0, 1000),
)
@example([("noise", 800, 1.9), ("return", 400, 1.8)], 12, 2, 3.1, (None, False, False), 0)
@example([("saw", 400, 0.4), ("eights", 30, 0.2)], 80, 2, 6.4, (None, False, False), 0)
def test_hunt_for_misses(judge, unlike, crowd, channels, digits, options, seed):
    rng, (static, normalize, pairwise) = np.random.default_rng(seed), options
    batch = [*unlike, *crowd * [("brownian", 35, 0.5)]]
    paths = [corpus.make(kind, rng, n, channels, size) for kind, n, size in batch]
    target(judge(rs.SignatureKernel(static, 10**-digits, normalize), paths, pairwise) or 0.0)
