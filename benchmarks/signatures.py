"""Signatures and their algebra, beside the fastest of pySigLib, iisignature and tensordev.

Each peer's result is checked against ours before it is timed, and its tables are prepared first.
"""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import iisignature
import numpy as np
import pysiglib
from numpy.lib.stride_tricks import sliding_window_view

import roughsig as rs
from benchmarks._harness import Row, best, brownian, duration, share_of_peak
from roughsig import algebra
from roughsig.files import read_paths

# Paths, points, channels and depth.
SHAPES = [
    (1, 10, 2, 2), (1, 100, 3, 4), (1, 1000, 4, 6), (1, 1_000_000, 3, 4), (1, 20_000, 32, 2),
    (3, 500, 7, 4), (32, 10, 2, 10), (32, 200, 2, 8), (64, 128, 8, 4), (16, 100, 16, 3),
    (8, 100, 32, 3), (100, 50, 5, 5), (13, 333, 11, 3), (4000, 10, 3, 3), (2000, 100, 2, 2),
    (1000, 100, 4, 4), (8, 50, 3, 9),
]  # fmt: skip
TINY = 30e-6  # a call this short need not beat its peer

Call = Callable[[], object]


@dataclass
class Job:
    name: str
    ours: Call
    peers: dict[str, Call] = field(default_factory=dict)
    compared: bool = True  # false where the peer puts time last, so that coordinates differ

    def row(self, budget: float = 0.03) -> Row:
        found = np.asarray(self.ours())
        for name, peer in self.peers.items() if self.compared else ():
            gap = abs(np.asarray(peer()).reshape(found.shape) - found).max() / abs(found).max()
            assert gap < (1e-3 if found.dtype == np.float32 else 1e-6), (self.name, name, gap)
        # They take turns, so that a busy spell of the machine does not fall on one alone.
        calls = [self.ours, *self.peers.values()]
        ours, *others = np.min([[best(call, budget) for call in calls] for _ in range(3)], axis=0)
        if not others:
            return Row(self.name, ours)
        return Row(self.name, ours, *min(zip(others, self.peers)), None if ours < TINY else 2)


def cases(shapes) -> Iterator[tuple[str, np.ndarray, int, int]]:
    for count, length, d, depth, *single in shapes:
        x = brownian(count, length, d).astype(np.float32 if single else np.float64)
        yield f"{count} x {length} x {d}, depth {depth}{', float32' * len(single)}", x, d, depth


def signatures() -> Iterator[Job]:
    single = [(1, 100_000, 5, 3, 32), (256, 100, 6, 4, 32), (5, 300, 13, 3, 32)]
    for name, x, _, depth in cases(SHAPES + single):
        peers = {"pySigLib": partial(pysiglib.sig, x, depth)}
        if x.size * x.shape[2] ** depth < 1e7:  # beyond, it is much the slower
            peers["iisignature"] = partial(iisignature.sig, x, depth)
        yield Job(f"signature, {name}", partial(rs.signature, x, depth), peers)


def logsignatures() -> Iterator[Job]:
    for name, x, d, depth in cases(SHAPES + [(256, 100, 6, 4, 32)]):
        pysiglib.prepare_log_sig(d, depth, 2, device="cpu")
        peers = {"pySigLib": partial(pysiglib.log_sig, x, depth, method=2)}
        if d**depth < 300:
            peers["iisignature"] = partial(iisignature.logsig, x, iisignature.prepare(d, depth))
        yield Job(f"logsignature, {name}", partial(rs.logsignature, x, depth), peers)


def other_inputs() -> Iterator[Job]:
    x, rng = brownian(300, 400, 5), np.random.default_rng(0)
    for method, basis in enumerate(["tensor", "words"]):
        pysiglib.prepare_log_sig(5, 4, 1, device="cpu")
        short = x[:, :30].copy()
        peer = partial(pysiglib.log_sig, short, 4, method=method)
        ours = partial(rs.logsignature, short, 4, basis)
        yield Job(f"logsignature in {basis}, 300 x 30 x 5, depth 4", ours, {"pySigLib": peer})
    ragged = [path[:n].copy() for path, n in zip(x, rng.integers(20, 400, len(x)))]
    peers = {"pySigLib": lambda: [pysiglib.sig(path, 4) for path in ragged]}
    yield Job("signature, 300 ragged x 5, depth 4", partial(rs.signature, ragged, 4), peers)
    words = [tuple(word) for word in rng.integers(0, 50, (40, 8)).tolist()]
    for name, x, _, _ in cases([(64, 200, 50, 8), (1, 20_000, 50, 8)]):
        peers = {"pySigLib": partial(pysiglib.sig_coef, x, words)}
        yield Job(f"40 chosen words, {name}", partial(rs.signature, x, words=words), peers)


def lifts() -> Iterator[Job]:
    for (name, x, d, depth), block in zip(
        cases([(32, 16_385, 4, 4), (16, 2**20 + 1, 3, 3), (64, 1025, 2, 2)]), (256, 4096, 8)
    ):
        cut = sliding_window_view(x, block + 1, axis=1)[:, ::block].swapaxes(2, 3)
        yield Job(
            f"RoughPath by {block}, {name}",
            lambda x=x, depth=depth, block=block: rs.RoughPath.from_path(x, depth, block).tensors,
            {"pySigLib": partial(pysiglib.log_sig, cut.copy(), depth, method=0)},
        )
        rough = rs.RoughPath.from_path(x, 2, block)
        yield Job(f"signature of its degree 2 lift, {d} channels", partial(rs.signature, rough, 4))


def parts() -> Iterator[Job]:
    import jax
    import tensordev

    jax.config.update("jax_enable_x64", True)
    for name, x, _, depth in cases([(1, 50, 2, 3), (64, 200, 3, 4), (1, 100_000, 5, 3)]):
        running = partial(tensordev.path_signature, trunc=depth, block_size=1)
        flat = jax.jit(lambda x, running=running: jax.numpy.concatenate(running(x)[1:], axis=-1))
        peers = {
            "iisignature": partial(iisignature.sig, x, depth, 2),
            "tensordev": lambda x=x, flat=flat: flat(x).block_until_ready(),
        }
        if x.shape[1] > 1000:
            del peers["tensordev"]  # it takes minutes
        yield Job(
            f"prefixes, {name}", lambda x=x, k=depth: rs.prefix_signatures(x, k)[:, 1:], peers
        )

    def stacked(x, depth, window, step):
        pieces = sliding_window_view(x, window, axis=1)[:, ::step].swapaxes(2, 3)
        return pysiglib.sig(pieces.copy(), depth)

    def divided(x, depth, window, step):
        """Quick for wide windows, though its error grows along the path."""
        d, prefixes = x.shape[2], iisignature.sig(x[0], depth, 2)
        prefixes = np.vstack([0 * prefixes[0], prefixes])
        before = algebra.inverse(prefixes[: len(prefixes) - window + 1 : step], d)
        return pysiglib.sig_combine(before.copy(), prefixes[window - 1 :: step].copy(), d, depth)

    shapes = [(1, 20_000, 3, 4)] * 4 + [(16, 1000, 7, 3), (1, 10, 2, 2)]
    for (name, x, _, depth), cut in zip(
        cases(shapes), [(8, 1), (64, 1), (500, 1), (256, 32), (50, 5), (4, 1)]
    ):
        peers = {"pySigLib": partial(stacked, x, depth, *cut)}
        if len(x) == 1:
            peers["divided prefixes"] = partial(divided, x, depth, *cut)
        ours = partial(rs.window_signatures, x, depth, *cut)
        yield Job("windows of {} by {}, ".format(*cut) + name, ours, peers)

    x, pairs = brownian(1, 2**16 + 1, 4)[0], rs.dyadic_intervals(2**16 + 1, 8)
    peers = {"pySigLib": lambda: [pysiglib.sig(x[i : j + 1].copy(), 4) for i, j in pairs]}
    ours = partial(rs.interval_signatures, x, 4, pairs)
    yield Job("255 dyadic intervals, 65537 x 4, depth 4", ours, peers)


def streams() -> Iterator[Job]:
    x = brownian(1, 20_000, 4)[0]

    def ours(chunks):
        stream = rs.SignatureStream(4, 4)
        return [stream.update(chunk).signature() for chunk in chunks]

    def peer(chunks):
        stream = pysiglib.SigStream(4, 4)
        for chunk in chunks:
            stream.push_batch(chunk)
            yield stream.sig(stream.start_index, stream.end_index)

    for size in 4, 200:
        chunks = [x[k * size : (k + 1) * size].copy() for k in range(100)]
        peers = {"pySigLib": lambda chunks=chunks: list(peer(chunks))}
        yield Job(f"stream, 100 chunks of {size} x 4, depth 4", partial(ours, chunks), peers)


def tensors() -> Iterator[Job]:
    for name, x, d, depth in cases([(1, 9, 3, 3), (1000, 9, 4, 4), (5, 9, 7, 5)]):
        a, b = pysiglib.sig(x, depth).copy(), pysiglib.sig(-x, depth).copy()
        name = name.replace(" x 9", "")
        peers = {"pySigLib": partial(pysiglib.sig_combine, a, b, d, depth)}
        yield Job(f"product, {name}", partial(algebra.product, a, b, d), peers)
        peers = {"pySigLib": partial(pysiglib.sig_to_log_sig, a, d, depth, method=0)}
        yield Job(f"log, {name}", partial(algebra.log, a, d), peers)
        logs = algebra.log(a, d).copy()
        peers = {"pySigLib": partial(pysiglib.logsig_to_sig, logs, d, depth, method=0)}
        yield Job(f"exp, {name}", partial(algebra.exp, logs, d), peers)


def transforms() -> Iterator[Job]:
    for name, x, _, depth in cases([(1, 10, 2, 2), (500, 300, 3, 3)]):
        shape = name.partition(",")[0]
        peers = {"pySigLib": partial(pysiglib.transform_path, x, lead_lag=True)}
        yield Job(f"lead-lag, {shape}", partial(rs.lead_lag, x), peers)
        peers = {"pySigLib": partial(pysiglib.transform_path, x, time_aug=True)}
        yield Job(f"time, {shape}", partial(rs.add_time, x), peers, compared=False)
        yield Job(
            f"signature of lead-lag, {name}",
            lambda x=x, depth=depth: rs.signature(rs.lead_lag(x), depth),
            {"pySigLib": partial(pysiglib.sig, x, depth, lead_lag=True)},
        )
        yield Job(
            f"signature with time, {name}",
            lambda x=x, depth=depth: rs.signature(rs.add_time(x), depth),
            {"pySigLib": partial(pysiglib.sig, x, depth, time_aug=True)},
            compared=False,
        )


def two_threads() -> Iterator[Job]:
    def ours(x, depth):
        with rs.threads(2):
            return rs.signature(x, depth)

    for name, x, _, depth in cases([(1, 1_000_000, 3, 4), (1000, 100, 8, 4)]):
        peers = {"pySigLib": partial(pysiglib.sig, x, depth, n_jobs=2)}
        yield Job(f"two threads, {name}", partial(ours, x, depth), peers)


def semimartingales() -> Iterator[Job]:
    for name, x, _, depth in cases([(1, 10, 1, 2), (20_000, 51, 1, 4), (1, 100_000, 3, 3)]):
        times = np.linspace(0, 1, x.shape[1])
        for mode in "jump", "continuous":
            ours = partial(rs.semimartingale_signature, x, depth, times, mode)
            yield Job(f"semimartingale, {mode}, {name}", ours)


def gradients() -> Iterator[Job]:
    import jax
    import pysiglib.jax_api
    import pysiglib.torch_api
    import torch

    torch.set_num_threads(1)
    jax.config.update("jax_enable_x64", True)

    def by_torch(function, x):
        leaf = torch.tensor(x, requires_grad=True)
        return lambda: torch.autograd.grad(function(leaf).sum(), leaf)[0]

    def by_jax(function, x):
        gradient, x = jax.jit(jax.grad(lambda x: function(x).sum())), jax.numpy.asarray(x)
        return lambda: gradient(x).block_until_ready()

    shapes = [(1, 10, 2, 2), (1, 100_000, 3, 4), (32, 128, 4, 4), (64, 100, 8, 4, 32)]
    for name, x, d, depth in cases(shapes + [(7, 60, 13, 3), (500, 20, 2, 6)]):
        pysiglib.prepare_log_sig(d, depth, 2, device="cpu")
        for face, by, api in (
            ("PyTorch", by_torch, pysiglib.torch_api),
            ("JAX", by_jax, pysiglib.jax_api),
        ):
            ours, peer = partial(rs.signature, depth=depth), partial(api.sig, degree=depth)
            yield Job(f"{face} gradient, {name}", by(ours, x), {"pySigLib": by(peer, x)})
        ours = by_torch(partial(rs.logsignature, depth=depth), x)
        peer = by_torch(partial(pysiglib.torch_api.log_sig, degree=depth, method=2), x)
        yield Job(f"PyTorch log gradient, {name}", ours, {"pySigLib": peer})
    x = brownian(32, 128, 3)
    for name, function in {
        "prefixes": partial(rs.prefix_signatures, depth=4),
        "windows of 64": partial(rs.window_signatures, depth=4, window=64),
        "semimartingale": partial(rs.semimartingale_signature, depth=3),
    }.items():
        yield Job(f"{name}, 32 x 128 x 3", partial(function, x))
        yield Job("  with its PyTorch gradient", by_torch(function, x))


def recordings(data: Path) -> Iterator[Job]:
    x = read_paths(data / "long" / "long_walk.csv").paths[0]
    x = np.array((x - x.mean(axis=0)) / x.std(axis=0) / 10)
    name = "a walk, {} x {}, depth 4".format(*x.shape)
    peers = {"pySigLib": partial(pysiglib.sig, x, 4)}
    yield Job(f"signature of {name}", partial(rs.signature, x, 4), peers)


_FIRST_CALLS = """
import time, numpy as np, roughsig as rs
for shapes in [(3, 4)], [(d, depth) for d in range(2, 9) for depth in range(2, 6)]:
    start = time.perf_counter()
    for d, depth in shapes:
        rs.signature(np.ones((32, 50, d)), depth)
    print(time.perf_counter() - start)
"""


def first_calls() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        for state in "empty", "filled":
            command, environment = [sys.executable, "-c", _FIRST_CALLS], {"NUMBA_CACHE_DIR": cache}
            first, sweep = map(
                float, subprocess.check_output(command, env=os.environ | environment).split()
            )
            note = f"then {duration(sweep)} for 28 more shapes"
            yield Row(f"first signature in a process, cache {state}", first, note=note)


def workspace(job: Job) -> str:
    tracemalloc.start()
    result = np.asarray(job.ours())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"output {result.nbytes / 1e6:.1f} MB + {max(peak - result.nbytes, 0) / 1e6:.1f} MB"


def peak_shares() -> Iterator[Row]:
    """Horner's rule needs a multiply-add for each word and each level from its own to the top."""
    for name, x, d, depth in cases([(64, 1000, 3, 4), (64, 1000, 4, 4), (64, 128, 8, 4)]):
        seconds = best(partial(rs.signature, x, depth), 0.1)
        work = x[:, 1:, 0].size * sum(d**k * (depth - k + 1) for k in range(1, depth + 1))
        yield Row(f"main loop, {name}", seconds, note=share_of_peak(work, seconds))


def rows(data: Path | None) -> Iterator[Row]:
    for group in signatures, logsignatures:
        found = []
        for job in group():
            found.append(job.row())
            found[-1].note = workspace(job)
            yield found[-1]
        ours, peer = (
            geometric_mean(getattr(row, side) for row in found) for side in ("ours", "peer")
        )
        yield Row(f"{group.__name__}, geometric mean", ours, peer, "best peer", 2.5)
    for group in (
        other_inputs,
        lifts,
        parts,
        streams,
        tensors,
        transforms,
        semimartingales,
        gradients,
        two_threads,
    ):
        yield from (job.row() for job in group())
    if data:
        yield from (job.row() for job in recordings(data))
    yield from peak_shares()
    yield from first_calls()
