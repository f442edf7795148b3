"""Random shapes, types and magnitudes; the edges of memory; threads and Ctrl-C."""

import ctypes
import mmap
import signal
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plain import signature as by_definition

import roughsig as rs
from roughsig import algebra
from roughsig._engine import rules
from roughsig.algebra.tensors import size
from roughsig.signatures import blocks

shapes = st.sampled_from([(d, n) for d in range(1, 40) for n in range(1, 10) if d**n < 1500])
lengths = st.lists(st.integers(1, 40) | st.integers(1, 1500), min_size=1, max_size=40)
types = st.sampled_from([np.float64, np.float32])


def walks(rng, lengths, d):
    return [np.cumsum(rng.normal(size=(n, d)), axis=0) / np.sqrt(n * d) for n in lengths]


def close(found, wanted, dtype=np.float64):
    tol = 3000 * np.finfo(dtype).eps * max(1, np.abs(wanted).max(initial=0))
    np.testing.assert_allclose(found, wanted, rtol=0, atol=tol)


@settings(max_examples=60)
@given(shapes, lengths, types, st.integers(-8, 8))
def test_every_route_gives_one_signature_at_any_magnitude(shape, lengths, dtype, power):
    (d, depth), rng = shape, np.random.default_rng(lengths)
    scale = 2.0 ** (power * (1 if dtype is np.float32 else 10))
    x = [path.astype(dtype) for path in walks(rng, lengths, d)]
    found = rs.signature([path * dtype(scale) for path in x], depth)
    assert found.dtype == dtype
    wanted = algebra.dilate(found.astype(float), d, 1 / scale)
    k = np.argmin(lengths)
    close(wanted[k], by_definition(np.diff(x[k].astype(float), axis=0), d, depth), dtype)
    close([rows[-1] for rows in rs.prefix_signatures(x[:3], depth)], wanted[:3], dtype)
    close(rs.signature(rs.RoughPath.from_path(x, depth, 170), depth), wanted, dtype)
    close(algebra.exp(rs.logsignature(x, depth, "tensor"), d), wanted, dtype)


@settings(max_examples=60)
@given(shapes, lengths, types)
def test_pullbacks_obey_euler(shape, lengths, dtype):
    """Level k is homogeneous of degree k in the increments."""
    (d, depth), rng = shape, np.random.default_rng(lengths)
    steps = np.concatenate([rng.normal(size=(n, d)) / np.sqrt(n * d) for n in lengths])
    steps, offsets = steps.astype(dtype), np.cumsum([0, *lengths])
    bar = rng.normal(size=(len(lengths), size(d, depth))).astype(dtype)
    gradient = blocks.block_signatures_pullback(bar, steps, offsets, depth)
    levels = np.repeat(np.arange(1, depth + 1), d ** np.arange(1, depth + 1))
    wanted = (bar * blocks.block_signatures(steps, offsets, depth)) @ levels
    close(np.add.reduceat((gradient * steps).sum(axis=1), offsets[:-1]) / 9, wanted / 9, dtype)


def fenced(array, at_end):
    """A copy that touches a page which may be neither read nor written."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in 0, page + room:
        address = ctypes.c_void_p(memory.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    first = page + (room - array.nbytes) * at_end
    copy = memory[first : first + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@given(shapes, st.integers(1, 40), st.integers(1, 70), types, st.booleans())
def test_nothing_outside_an_array_is_touched(shape, count, length, dtype, at_end):
    """Compiled code uses raw pointers, which Numba's bounds checks do not see."""
    (d, depth), rng = shape, np.random.default_rng(0)
    x = np.array(walks(rng, [length] * count, d), dtype)
    wanted = rs.signature(x, depth)
    np.testing.assert_array_equal(rs.signature(fenced(x, at_end), depth), wanted)

    points, starts = fenced(x.reshape(-1, d), at_end), np.arange(count) * length
    job = blocks._plan(starts, starts + length - 1, d, depth, x.dtype, True)
    rows = job.forward(points, depth)
    arrays = [fenced(a, at_end) for a in (0 * points, rows, rows[:, : size(d, depth - 1)])]
    job.sweep(arrays[1:2], points, depth, False)
    job.sweep(arrays, points, depth, True)

    rule, arrays = algebra.tensors.chen(d, size(d, depth)), [fenced(wanted, at_end) for _ in "abc"]
    rules.drive(rule, False, rules.row_ports(rule, False), arrays, np.empty((count, 0), np.int64))
    np.testing.assert_array_equal(arrays[2], algebra.product(wanted, wanted, d))


JOBS = {
    "logsignature": lambda x: rs.logsignature(x, 5),
    "many logsignatures": lambda x: rs.logsignature(x.reshape(-1, 5, 3), 5),
    "prefixes": lambda x: rs.prefix_signatures(x, 4, log=True),
    "windows": lambda x: rs.window_signatures(x, 4, 300, log="words"),
    "semimartingale": lambda x: rs.semimartingale_signature(x, 3),
    "rough": lambda x: rs.signature(rs.RoughPath.from_path(x, 2, 4), 5),
}


@pytest.mark.parametrize("name", JOBS)
def test_threads_and_concurrent_callers_change_no_bit(rng, name):
    x = walks(rng, [20_000], 3)[0]
    before = x.copy()

    def call(count):
        with rs.threads(count):
            return JOBS[name](x)

    with ThreadPoolExecutor(3) as pool:
        for found in list(pool.map(call, [2, 3, 5])):
            np.testing.assert_array_equal(found, call(1))
    np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: rs.signature(x, 12),
        lambda x: rs.semimartingale_signature(x, 7),
        lambda x: rs.signature(rs.RoughPath.from_path(x, 2, 2), 11),
    ],
)
def test_ctrl_c_stops_a_call_that_would_take_minutes(rng, call):
    x = walks(rng, [1_000_000], 3)[0]
    wanted = call(x[:20])
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        call(x)
    np.testing.assert_array_equal(call(x[:20]), wanted)


@pytest.mark.parametrize(
    ("shape", "call"),
    [
        ((1, 500_000, 4), lambda x: rs.signature(x, 4)),
        ((30_000, 3, 4), lambda x: rs.logsignature(x, 4)),
        ((30_000, 3, 4), lambda x: rs.expected_signature(x, 4)),
        ((1, 30_000, 4), lambda x: rs.prefix_signatures(x, 4, log=True)),
        ((1, 30_000, 4), lambda x: rs.window_signatures(x, 4, 100, log=True)),
    ],
)
def test_memory_is_the_output_and_a_workspace(rng, shape, call):
    x = rng.normal(size=shape)
    with rs.threads(1):
        call(x)
        tracemalloc.start()
        found = call(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < found.nbytes + 30e6  # every signature at once would take 82 MB


def test_a_large_sample_is_summed_in_parts(rng):
    x = rng.normal(size=(2, 4000, 3, 4))
    close(rs.expected_signature(x, 4), rs.signature(x, 4).mean(axis=1))


def test_logarithms_of_many_prefixes_come_in_pieces(rng):
    x = walks(rng, [9000, 1, 70, 3000], 3)
    for logs, rows in zip(rs.prefix_signatures(x, 4, log="tensor"), rs.prefix_signatures(x, 4)):
        close(logs, algebra.log(rows, 3))


@pytest.mark.parametrize("place", [(0, 0, 0), (1, 2999, 1), (2, 1500, 0)])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_value_in_a_large_batch_is_named(rng, place, value):
    x = rng.normal(size=(3, 3000, 2))
    x[place] = value
    for call in rs.signature, rs.logsignature, rs.expected_signature, rs.prefix_signatures:
        with pytest.raises(ValueError, match="path {}, point {}, channel {}".format(*place)):
            call(x, 3)
    with pytest.raises(ValueError, match="path 1, point 0"):
        rs.signature([np.ones((9000, 2)), np.full((1, 2), value)], 2)
