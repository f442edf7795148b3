"""What is done eagerly: survey the paths, make the one plan, lift along it, open the store."""

import contextlib
import hashlib
import math
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import numpy as np

from roughsig._engine import threads
from roughsig._engine.extras import require_extra
from roughsig.dask.sides import Side, digests
from roughsig.kernels import staged
from roughsig.kernels.errors import AccuracyError
from roughsig.kernels.kernel import SignatureKernel
from roughsig.paths.gate import Paths, integer, require_same_channels

Tile = tuple[int, int]

_TASK_SECONDS = 3e-3  # several times what a task costs the scheduler in benchmarks/cluster.py
_LONGEST_TILE_SECONDS = 6.0  # enough to keep 2,000 cores busy at that cost
_LONGEST_SIDE = 2048  # 32 MB of results
_SHARE_BYTES = 32e6
_ROUNDS = 10


@dataclass(frozen=True)
class Job:
    """A Gram matrix that is ready to be solved tile by tile."""

    sides: list[Side]  # X, and Y unless the matrix is symmetric
    stage: staged.Stage
    size: int  # the side of a tile
    parts: list[list[Any]]  # for each side, its delayed lifted shares
    store: Any = None
    stored: frozenset[Tile] = frozenset()

    @property
    def symmetric(self) -> bool:
        return len(self.sides) == 1

    def tiles(self) -> list[Tile]:
        """Those to be solved: in a symmetric matrix, one triangle."""
        rows, columns = len(self.parts[0]), len(self.parts[-1])
        return [(i, j) for i in range(rows) for j in range(i * self.symmetric, columns)]


class Task:
    """A function for Dask to run, whose first arguments it does not look into."""

    def __init__(self, function: Callable[..., Any], *settings: Any) -> None:
        self.work, self.__name__ = partial(function, *settings), function.__name__.strip("_")

    def __call__(self, *arguments: Any) -> Any:
        # Dask gives each task one thread. Only its synchronous scheduler leaves the cores to us.
        alone = threading.current_thread() is threading.main_thread()
        with contextlib.nullcontext() if alone else threads.threads(1), threads.progress(None):
            return self.work(*arguments)


def _later(function: Callable[..., Any], *settings: Any) -> Any:
    return dask.delayed(Task(function, *settings))


def sides_of(kernel: SignatureKernel, X: Paths, Y: Paths) -> list[Side]:
    if not isinstance(kernel, SignatureKernel):
        raise TypeError(f"kernel must be a SignatureKernel, not {type(kernel).__name__}")
    sides = [Side(X, 0)] if Y is None else [Side(X, 0), Side(Y, 1)]
    require_same_channels(sides[0].layout, sides[-1].layout)
    return sides


def dtype_of(sides: list[Side]) -> np.dtype:
    return np.result_type(*(side.layout.dtype for side in sides))


def prepare(
    kernel: SignatureKernel,
    sides: list[Side],
    location: str | os.PathLike[str] | None,
    size: int | None,
) -> Job:
    size = None if size is None else integer(size, "tile")
    survey = _later(_survey, kernel, location is not None)
    groups = (side.shares(_paths_in(_SHARE_BYTES, side.path_bytes)) for side in sides)
    [surveys] = dask.compute([[survey(share) for share in shares] for shares in groups])
    measures = [np.concatenate([measured for measured, _ in side]) for side in surveys]
    widest = [side.share(np.array([m[:, 0].argmax()])) for side, m in zip(sides, measures)]
    widest = list(dask.persist(*widest))
    if location is None:
        return _planned(kernel, sides, measures, widest, size)

    require_extra("zarr", "dask", "a store")
    from roughsig.dask.store import Store

    hashes = [hashlib.sha256(b"".join(d for _, d in side)).hexdigest() for side in surveys]
    words = _later(staged.describe, kernel)(widest[0]).compute()
    store = Store.at(location, {"kernel": words, "inputs": hashes})
    record = store.record()
    if record is None:
        job = _planned(kernel, sides, measures, widest, size)
        store.create(
            (sides[0].count, sides[-1].count),
            dtype_of(sides),
            plan=job.stage.record(),
            tile=[job.size] * 2,
            probe=_probed(job.stage, sides, widest),
        )
        return Job(sides, job.stage, job.size, job.parts, store)

    stage, size = staged.Stage.from_record(kernel, record["plan"]), record["tile"][0]
    probe = np.array(_probed(stage, sides, widest))
    if not np.allclose(probe, record["probe"], rtol=0, atol=kernel.tol * abs(probe).max() / 4):
        raise store.refusal("the values of another kernel, though it has the same name")
    listed = store.listed()
    checks = [_later(store.whole, listed[k : k + 16])() for k in range(0, len(listed), 16)]
    stored = frozenset(tile for found in dask.compute(*checks) for tile in found)
    return Job(sides, stage, size, _lifts(stage, sides, widest, size, False), store, stored)


def _survey(kernel: SignatureKernel, hashed: bool, share: staged.Share) -> tuple[np.ndarray, bytes]:
    return staged.measure(kernel, share), digests(share.batch) if hashed else b""


def _planned(
    kernel: SignatureKernel,
    sides: list[Side],
    measures: list[np.ndarray],
    widest: list[Any],
    size: int | None,
) -> Job:
    """Plan on witnesses and lift all the paths, until every share has passed its test."""
    counts = tuple(side.count for side in sides)
    witnesses = [
        np.union1d(measured.argmax(axis=0), _sample(side))
        for side, measured in zip(sides, measures)
    ]
    for attempt in range(_ROUNDS):
        shares = [side.share(positions) for side, positions in zip(sides, witnesses)]
        stage = _later(staged.plan, kernel)(shares, counts, attempt).compute()
        length = size or _tile_size(stage, sides)
        [parts] = dask.persist(_lifts(stage, sides, widest, length, True))
        [failed] = dask.compute([[dask.delayed(_offenders)(p) for p in side] for side in parts])
        if not any(len(positions) for side in failed for positions in side):
            return Job(sides, stage, length, parts)
        witnesses = [
            np.union1d(known, np.concatenate(new)[:32]) for known, new in zip(witnesses, failed)
        ]
    raise AccuracyError(
        f"no one route meets tol={kernel.tol:g} for all these paths; loosen tol, or rescale them"
    )


def _sample(side: Side) -> np.ndarray:
    count = min(max(side.count // 16, 4), 32, _paths_in(_SHARE_BYTES, side.path_bytes))
    return ((np.arange(count) + 0.5) * side.count / count).astype(int)


def _lifts(
    stage: staged.Stage, sides: list[Side], widest: list[Any], size: int, check: bool
) -> list[list[Any]]:
    lift = _later(staged.lift, stage)
    return [
        [lift(share, partner, check) for share in side.shares(size)]
        for side, partner in zip(sides, widest[::-1])
    ]


def _offenders(lifted: staged.Part | np.ndarray) -> np.ndarray:
    return lifted if isinstance(lifted, np.ndarray) else np.empty(0, int)


def _probed(stage: staged.Stage, sides: list[Side], widest: list[Any]) -> list[float]:
    """A few entries, which tell two functions of one name apart."""
    lift = _later(staged.lift, stage)
    shares = (side.share(np.unique(_sample(side))[:2]) for side in sides)
    parts = [lift(share, partner, False) for share, partner in zip(shares, widest[::-1])]
    return _later(staged.solve)(*parts).compute().ravel().tolist()


def _tile_size(stage: staged.Stage, sides: list[Side]) -> int:
    """It depends on the job alone, and so does every digit of the result.

    With cores to spare, N tiles of a job of T seconds finish after N task costs and one tile's
    T / N, which is least for tiles of sqrt(T x task cost).
    """
    counts = [side.count for side in sides]
    total = stage.seconds * counts[0] * counts[-1] / (3 - len(sides))
    seconds = min(max(math.sqrt(total * _TASK_SECONDS), 0.1), _LONGEST_TILE_SECONDS)
    pairs = seconds / stage.seconds
    side = max(math.sqrt(pairs), pairs / min(counts))
    held = max(stage.bytes, *(side.path_bytes for side in sides))
    return min(8 * math.ceil(side / 8), _paths_in(2 * _SHARE_BYTES, held), max(counts))


def _paths_in(size: float, path_bytes: float) -> int:
    return int(np.clip(size // max(path_bytes, 1), 1, _LONGEST_SIDE))
