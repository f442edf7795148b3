import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plain import signature as by_definition

import roughsig as rs

BASES = ["lyndon", "words", "tensor"]


def walk(rng, *shape):
    return np.cumsum(rng.normal(size=shape), axis=-2) / np.sqrt(shape[-2])


def close(found, wanted, tol=1e-12):
    assert np.shape(found) == np.shape(wanted)
    np.testing.assert_allclose(found, wanted, rtol=tol, atol=tol)


def test_a_corner_by_hand():
    corner = [[0, 0], [1, 0], [1, 1]]
    close(rs.signature(corner, 2), [1, 1, 1 / 2, 1, 0, 1 / 2])
    close(rs.logsignature(corner, 3), [1, 1, 1 / 2, 1 / 12, 1 / 12])  # Baker-Campbell-Hausdorff
    assert rs.split_levels(rs.signature(corner, 2), 2)[1].tolist() == [[0.5, 1], [0, 0.5]]
    assert [len(x) for x in rs.split_levels(rs.logsignature(corner, 4), 2, "lyndon")] == [
        2,
        1,
        2,
        3,
    ]


@pytest.mark.parametrize(("d", "depth"), [(2, 1), (2, 9), (3, 6), (5, 4), (9, 3)])
@pytest.mark.parametrize("count", [1, 21])
def test_values_and_labels_equal_iisignature(rng, d, depth, count):
    peer, x = pytest.importorskip("iisignature"), walk(rng, count, 12, d)
    close(rs.signature(x, depth), peer.sig(x, depth))
    prepared = peer.prepare(d, depth, "sx")
    close(rs.logsignature(x, depth), peer.logsig(x, prepared, "s"), 1e-7)
    close(rs.logsignature(x, depth, "tensor"), peer.logsig(x, prepared, "x"), 1e-10)
    assert rs.signature_labels(range(1, d + 1), depth, "lyndon") == list(peer.basis(prepared))


@pytest.mark.parametrize(("d", "depth"), [(1, 3), (2, 7), (4, 4)])
def test_the_words_basis_is_the_tensor_at_lyndon_words(rng, d, depth):
    x, words = walk(rng, 9, 7, d), rs.signature_words(d, depth)
    lyndon = [k for k, w in enumerate(words) if all(w < w[j:] for j in range(1, len(w)))]
    close(rs.logsignature(x, depth, "words"), rs.logsignature(x, depth, "tensor")[:, lyndon])
    labels = rs.signature_labels(d, depth)
    assert rs.signature_labels(d, depth, "words") == [labels[k] for k in lyndon]


def test_bases_equal_pysiglib(rng):
    peer, x = pytest.importorskip("pysiglib"), walk(rng, 5, 12, 3).copy()
    for method, basis in [(1, "words"), (2, "lyndon")]:
        peer.prepare_log_sig(3, 5, method, device="cpu")
        close(rs.logsignature(x, 5, basis), peer.log_sig(x, 5, method=method))
    close(rs.lead_lag(x), peer.transform_path(x, lead_lag=True))


@given(st.integers(0, 999), st.integers(1, 6), st.integers(1, 4), st.integers(1, 40))
def test_reparametrisation_changes_nothing(seed, d, depth, length):
    rng = np.random.default_rng(seed)
    x = walk(rng, length, d)
    times = np.sort(np.concatenate([np.arange(length), rng.uniform(0, length - 1, 9), [0, 0]]))
    slower = np.stack([np.interp(times, np.arange(length), c) for c in x.T], axis=1)
    close(rs.signature(slower + 3, depth), by_definition(np.diff(x, axis=0), d, depth), 1e-11)


@pytest.mark.parametrize("basis", [None, "lyndon"])
def test_float32_stays_float32(rng, basis):
    function = rs.logsignature if basis else rs.signature
    for x in walk(rng, 40, 50, 3), walk(rng, 30, 3), walk(rng, 40_000, 3):
        single = x.astype(np.float32)
        assert function(single, 4).dtype == np.float32
        close(function(single, 4), function(single.astype(float), 4), 1e-4)


def test_batches_of_any_form(rng):
    x = walk(rng, 2, 3, 9, 2)
    wanted = rs.signature(x, 3)
    close(wanted[1, 2], rs.signature(x[1, 2], np.int64(3)))
    frozen = np.asfortranarray(x).astype(">f8")
    frozen.flags.writeable = False
    close(rs.signature(frozen, 3), wanted)
    close(rs.signature(x[..., ::-1, :][..., ::-1, :].tolist(), 3), wanted)
    ragged = [x[0, 0], x[0, 1, :1], x[0, 2, :4]]
    close(rs.logsignature(ragged, 3), [rs.logsignature(path, 3) for path in ragged])


@pytest.mark.parametrize(("dtype", "move", "depth"), [(np.float64, 100, 250), (np.float32, 20, 60)])
def test_one_channel_goes_deeper_than_a_factorial_can(dtype, move, depth):
    x = np.array([0, 9 * move, move], dtype)  # and its excursion cancels exactly
    wanted = [move**k / math.factorial(k) for k in range(1, depth + 1)]
    for found in (
        rs.signature(x, depth),
        rs.signature(rs.RoughPath.from_path(x, 2, 1), depth),
        rs.prefix_signatures(x[::2], depth)[-1],
    ):
        np.testing.assert_allclose(found, wanted, rtol=100 * np.finfo(dtype).eps)


def test_tiny_inputs():
    close(rs.signature(np.ones((1, 2)), 2), np.zeros(6))
    close(rs.signature([0, 3.0], 3), [3, 4.5, 4.5])
    close(rs.logsignature([0, 3.0], 3), [3])
    assert rs.logsignature(np.ones((0, 5, 2)), 2).shape == (0, 3)
    assert len(rs.signature([], 2)) == 0
    assert rs.prefix_signatures([], 2) == rs.window_signatures([], 2, 3) == []


def test_logarithms_of_many_paths_come_in_chunks(rng):
    x = walk(rng, 450, 3, 7)
    close(rs.logsignature(x, 4)[::149], rs.logsignature(x[::149], 4))


def test_chosen_words(rng):
    x, words = walk(rng, 11, 20, 3), [(2, 0, 1, 1), (1,), (2, 0), (0, 0, 0), (1,)]
    columns = [rs.signature_words(3, 4).index(word) for word in words]
    long = walk(rng, 2, 30_000, 3)
    for paths in x, x[0], long, rs.RoughPath.from_path(x, 1, 2), rs.RoughPath.from_path(x, 2, 5):
        close(rs.signature(paths, words=words), rs.signature(paths, 4)[..., columns])
    wide = walk(rng, 20, 9500)
    wanted = rs.signature(wide[:, [9499, 7]], 8)[rs.signature_words(2, 8).index((0, 1) * 4)]
    close(rs.signature(wide, words=[(9499, 7) * 4]), [wanted])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rs.signature(np.ones((3, 9500)), 4), ValueError, r"8,145,919,965,259,500.*PB"),
        (lambda: rs.logsignature(np.ones((3, 2)), 10**9), ValueError, r"10\^"),
        (lambda: rs.signature(np.ones((3, 1)), 10**9), ValueError, "memory"),
        (lambda: rs.prefix_signatures(np.ones((10**6, 10)), 7), ValueError, "TB"),
        (lambda: rs.signature([[0, 1], [np.nan, 2]], 2), ValueError, "path 0, point 1, channel 0"),
        (lambda: rs.signature([[np.inf]], 2), ValueError, "infinite"),
        (lambda: rs.signature(np.ma.masked_less([1, -999.0], 0), 2), ValueError, "masked"),
        (
            lambda: rs.signature([[[0], [1]], [[0], [1e200]]], 2),
            ValueError,
            r"paths\[1\] overflows",
        ),
        (lambda: rs.prefix_signatures(np.float32([0, 1e20]), 3), ValueError, "use float64"),
        (lambda: rs.signature([0, 1], 0), ValueError, "depth"),
        (lambda: rs.signature([0, 1], 2.0), TypeError, "depth"),
        (lambda: rs.signature([0, 1]), TypeError, "depth or words"),
        (lambda: rs.signature([0, 1], words=[(1,)]), ValueError, "from 0 to 0"),
        (lambda: rs.signature([0, 1], words=(0, 0)), TypeError, "tuple of channels"),
        (lambda: rs.logsignature([0, 1], 2, "hall"), ValueError, "basis"),
        (lambda: rs.window_signatures([0, 1], 2, 3), ValueError, "has only 2"),
        (
            lambda: rs.interval_signatures([0, 1], 2, [(0, 1), (0, 2)]),
            ValueError,
            r"intervals\[1\]",
        ),
        (lambda: rs.dyadic_intervals(9, 5), ValueError, "at most 4"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def pieces(x, pairs, depth, basis=None):
    parts = [x[i : j + 1] for i, j in pairs]
    return rs.logsignature(parts, depth, basis) if basis else rs.signature(parts, depth)


@pytest.mark.parametrize("length", [1, 30, 3000])
@pytest.mark.parametrize("basis", [None, "lyndon"])
def test_prefixes(rng, length, basis):
    x, ends = walk(rng, length, 3), range(0, length, 1 + length // 50)
    found = rs.prefix_signatures(x, 4, log=basis)
    close(found[ends], pieces(x, [(0, j) for j in ends], 4, basis))
    assert len(found) == length and not found[0].any()


@pytest.mark.parametrize(
    ("window", "step"), [(1, 1), (2, 1), (9, 20), (90, 1), (200, 2), (400, 7), (990, 1), (1000, 1)]
)
def test_windows(rng, window, step):
    x = [walk(rng, 1000, 2), walk(rng, 1207, 2)]
    for basis in None, "words":
        for found, path in zip(rs.window_signatures(x, 3, window, step, log=basis), x):
            pairs = [(i, i + window - 1) for i in range(0, len(path) - window + 1, step)]
            close(found, pieces(path, pairs, 3, basis))


def test_many_windows_come_in_chunks(rng):
    x = walk(rng, 20_000, 3)
    for window in 100, 6000:
        firsts = range(0, 20_001 - window, 997)
        wanted = pieces(x, [(i, i + window - 1) for i in firsts], 4)
        close(rs.window_signatures(x, 4, window)[firsts], wanted)


@pytest.mark.parametrize("window", [2, 200])
def test_late_windows_are_as_accurate_as_early_ones(window):
    found = rs.window_signatures(1.1 * np.arange(10_001), 5, window)[-1]
    np.testing.assert_allclose(found, np.cumprod(1.1 * (window - 1) / np.arange(1, 6)), rtol=1e-10)


@given(st.integers(0, 999), st.integers(1, 300))
def test_any_intervals(seed, count):
    rng = np.random.default_rng(seed)
    x, pairs = walk(rng, 2, 500, 2), np.sort(rng.integers(0, 500, (count, 2)))
    pairs[::7, 1] = pairs[::7, 0]
    close(rs.interval_signatures(x, 3, pairs), [pieces(path, pairs, 3) for path in x])


def test_dyadic_intervals(rng):
    assert rs.dyadic_intervals(6, 2).tolist() == [[0, 5], [0, 2], [2, 5]]
    x, pairs = walk(rng, 4097, 2), rs.dyadic_intervals(4097, 5)
    close(rs.interval_signatures(x, 3, pairs, log=True), pieces(x, pairs, 3, "lyndon"))


def test_a_rough_path_has_the_signature_of_its_path_to_its_degree(rng):
    x = [walk(rng, 30, 3), walk(rng, 12, 3), walk(rng, 1, 3)]
    for partition in 1, 7, 100, [0, 4, 29], [2.5, 2.75, 11, 20.1]:
        rough = rs.RoughPath.from_path(x, 3, partition)
        close(rs.signature(rough, 3), rs.signature(x, 3))
        close(rs.signature(rough, 2), rs.signature(x, 2))
    rough = pickle.loads(pickle.dumps(rs.RoughPath.from_path(x, 3, 7)))
    assert rough.tensors.shape == (3, 5, 39) and not rough.tensors[1, 2:].any()
    close(rough.tensors[0, 4], rs.logsignature(x[0][28:], 3, "tensor"))
    close(rs.prefix_signatures(rough[0], 3)[:5], rs.prefix_signatures(x[0], 3)[::7])
    close(rs.window_signatures(rough[0], 3, 3)[:3], rs.window_signatures(x[0], 3, 15, 7))
    close(rs.signature(rs.RoughPath.from_path(rough, 3, [1.5]), 3), rs.signature(x, 3))


def test_cuts_may_fall_inside_a_segment():
    rough = rs.RoughPath.from_path([[0, 0], [4, 0], [4, 2]], 2, [0.25, 1.5])
    close(rough.tensors, [[1, 0, 0, 0, 0, 0], [3, 1, 0, 1.5, -1.5, 0], [0, 1, 0, 0, 0, 0]])


@pytest.mark.parametrize("basis", BASES)
def test_a_rough_path_from_logsignatures(rng, basis):
    x = walk(rng, 21, 3)
    blocks = rs.window_signatures(x, 4, 6, 5, log=basis)
    rough = rs.RoughPath([blocks, blocks[:2]], channels=3, basis=basis)
    assert rough.degree == 4
    close(rs.signature(rough, 4), rs.signature([x, x[:11]], 4))


def test_pure_area():
    area = rs.RoughPath([0, 0, 1], channels=2, basis="lyndon")
    assert 1 + np.sum(rs.signature(area, 18) ** 2) == pytest.approx(4.252350879503, abs=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: rs.RoughPath([[0] * 6, [1, 1, 0.5, 1, 0, 0.5]], channels=2, basis="tensor"),
            r"\[1\] is not a Lie",
        ),
        (
            lambda: rs.RoughPath([[0, 0, 1, 0]], channels=2, basis="lyndon"),
            "4 coordinates.*2, 3, 5",
        ),
        (lambda: rs.RoughPath([[0, np.nan]], channels=2, basis="words"), r"\[0, 1\] is missing"),
        (lambda: rs.RoughPath.from_path(np.ones((5, 2)), 0, 2), "degree"),
        (lambda: rs.RoughPath.from_path(np.ones((5, 2)), 2, [1, 5]), "from 0 to 4"),
        (lambda: rs.RoughPath.from_path(np.ones((5, 2)), 2, [2, 1]), r"partition\[1\]"),
    ],
)
def test_bad_rough_paths(call, message):
    with pytest.raises(ValueError, match=message):
        call()
