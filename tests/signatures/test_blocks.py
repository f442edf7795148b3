import numpy as np
import pytest
from plain import check_gradient, signature

from roughsig._engine.threads import threads
from roughsig.algebra.tensors import size
from roughsig.signatures import blocks

RAGGED = [3, 0, 40, 1, 33, 7, 7, 0, 12, 35, 2, 38, 36, 31, 37, 39, 30, 34, 32]
SHAPES = [(1, 5), (2, 1), (2, 2), (2, 8), (3, 5), (4, 3), (5, 4), (7, 2), (11, 3), (33, 2)]


def runs(rng, lengths, width):
    offsets = np.cumsum([0, *lengths])
    return rng.normal(size=(offsets[-1], width)) / np.sqrt(max(lengths) * width), offsets


def check(rng, lengths, d, degree, depth):
    x, offsets = runs(rng, lengths, size(d, degree))
    found = blocks.rough_signatures(x, offsets, d, depth)
    for row, start, stop in list(zip(found, offsets, offsets[1:]))[:6]:
        np.testing.assert_allclose(row, signature(x[start:stop], d, depth), atol=1e-13)
    bar = rng.normal(size=found.shape)
    gradient = blocks.rough_signatures_pullback(bar, x, offsets, d, depth)
    check_gradient(lambda x: blocks.rough_signatures(x, offsets, d, depth), x, gradient, bar, rng)


@pytest.mark.parametrize(("d", "depth"), SHAPES)
@pytest.mark.parametrize("lengths", [[37], RAGGED], ids=["alone", "ragged"])
def test_segments_match_the_definition(rng, lengths, d, depth):
    check(rng, lengths, d, 1, depth)


@pytest.mark.parametrize(("d", "degree", "depth"), [(2, 2, 6), (3, 3, 4), (2, 3, 2), (2, 2, 1)])
@pytest.mark.parametrize("lengths", [[5], [70], RAGGED], ids=["alone", "cut", "ragged"])
def test_blocks_match_the_definition(rng, lengths, d, degree, depth):
    check(rng, lengths, d, degree, depth)


@pytest.mark.parametrize("depth", [1, 3])
def test_long_runs_are_cut_and_joined(rng, depth):
    check(rng, [9000, 0, 1500], 2, 1, depth)


@pytest.mark.parametrize("lengths", [[150], [150, 90, 0, *[140] * 13]])
def test_a_sweep_resumes_between_rounds(rng, monkeypatch, lengths):
    monkeypatch.setattr(blocks, "_ROUND", 1)
    monkeypatch.setattr(blocks, "TASK", 100)
    check(rng, lengths, 3, 1, 3)


def test_threads_do_not_show(rng):
    x, offsets = runs(rng, [60_000], 3)
    with threads(1):
        alone = blocks.block_signatures(x, offsets, 5)
    with threads(3):
        np.testing.assert_array_equal(blocks.block_signatures(x, offsets, 5), alone)


def test_no_runs():
    assert blocks.block_signatures(np.zeros((0, 2)), np.array([0]), 3).shape == (0, 14)
