"""The graph of tiles: as a lazy array, or written straight to a store."""

import os
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.callbacks import Callback
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from roughsig._engine.threads import Progress
from roughsig.dask.job import Job, Task, Tile, dtype_of, prepare, sides_of
from roughsig.kernels import staged
from roughsig.kernels.kernel import SignatureKernel
from roughsig.paths.gate import Paths


class Saved(NamedTuple):
    """What `save_gram` did."""

    route: str
    solved: int  # tiles
    kept: int  # tiles that an earlier run had finished


def gram(
    kernel: SignatureKernel,
    X: Paths,
    Y: Paths = None,
    store: str | os.PathLike[str] | None = None,
    *,
    tile: int | None = None,
) -> da.Array:
    """`kernel.gram(X, Y)` as a lazy Dask array, equal to it within `tol`.

    The call plans and lifts the paths, on the current scheduler. Tiles are solved when the array,
    or a slice of it, is computed. One plan serves them all, so without Y the matrix is exactly
    symmetric and positive semidefinite, and only one triangle is solved.

    Args:
        kernel: Any `SignatureKernel` whose solver is not `PredictorCorrector`.
        X: Paths as for `kernel.gram`, or a Dask array (..., length, channels) of any size.
        Y: Likewise, or None for X with itself.
        store: A Zarr folder or URL that all workers can reach. Each tile is saved there when it
            is computed, and never solved again. A store of another job is refused.
        tile: The side of a tile, in paths. By default it follows from the plan's cost.

    >>> import roughsig as rs
    >>> paths = np.linspace(0, 1, 24).reshape(6, 2, 2)
    >>> gram(rs.SignatureKernel(), paths, tile=4).chunks
    ((4, 2), (4, 2))
    """
    sides = sides_of(kernel, X, Y)
    shape, dtype = sides[0].shape + sides[-1].shape, dtype_of(sides)
    if 0 in shape:
        return da.empty(shape, dtype=dtype)
    job, name = prepare(kernel, sides, store, tile), f"gram-{uuid.uuid4().hex}"
    graph: dict[Any, Any] = _writes(job, name) if job.store else {}
    for i, j in job.tiles():
        if job.store is None:
            graph[name, i, j] = (Task(staged.solve), *_parts(job, i, j))
        else:
            written = [key for key in [(f"write-{name}", i, j)] if key in graph]
            graph[name, i, j] = (Task(_read, job.store, (i, j)), *written)
        if job.symmetric and i != j:
            graph[name, j, i] = (np.transpose, (name, i, j))
    chunks = da.core.normalize_chunks(job.size, (sides[0].count, sides[-1].count))
    matrix = da.Array(_with_lifts(job, name, graph), name, chunks, meta=np.empty((0, 0), dtype))
    return matrix.reshape(shape)


def save_gram(
    kernel: SignatureKernel,
    X: Paths,
    Y: Paths = None,
    *,
    store: str | os.PathLike[str],
    tile: int | None = None,
    progress: Progress | None = None,
) -> Saved:
    """Fill `store` with the tiles of `gram(kernel, X, Y)` that it lacks, and wait until done.

    No tile travels further than the store. `progress` is called with (tiles done, tiles).
    """
    sides = sides_of(kernel, X, Y)
    if not all(side.count for side in sides):
        raise ValueError("there are no paths, so there is no matrix to save")
    job, name = prepare(kernel, sides, store, tile), f"gram-{uuid.uuid4().hex}"
    graph = _writes(job, name)
    kept, report = len(job.tiles()) - len(graph), progress or (lambda done, tiles: None)
    if graph:
        everything = _with_lifts(job, name, graph)
        _run([Delayed(key, everything, layer=name) for key in graph], report)
    return Saved(job.stage.description, len(graph), kept)


def _parts(job: Job, i: int, j: int) -> list[Any]:
    keys = [job.parts[0][i].key, job.parts[-1][j].key]
    return keys[:1] if job.symmetric and i == j else keys


def _with_lifts(job: Job, name: str, graph: dict[Any, Any]) -> HighLevelGraph:
    return HighLevelGraph.from_collections(name, graph, [p for side in job.parts for p in side])


def _writes(job: Job, name: str) -> dict[Any, Any]:
    """A task for each tile that the store lacks, or whose mirror image it lacks."""
    return {
        (f"write-{name}", i, j): (
            Task(_write, job.store, (i, j), job.symmetric),
            *_parts(job, i, j),
        )
        for i, j in job.tiles()
        if not {(i, j), (j, i) if job.symmetric else (i, j)} <= job.stored
    }


def _write(store: Any, tile: Tile, symmetric: bool, *parts: staged.Part) -> None:
    wanted = list({tile, tile[::-1] if symmetric else tile})
    if store.whole(wanted) != wanted:  # It is there if the lazy array is computed a second time.
        values = staged.solve(*parts)
        store.write({place: values if place == tile else values.T for place in wanted})


def _read(store: Any, tile: Tile, *written: None) -> np.ndarray:
    return store.read(tile)


def _run(tasks: list[Delayed], report: Callable[[int, int], None]) -> None:
    """Compute on the current scheduler. The first error cancels what has not started."""
    client = getattr(dask.base.get_scheduler(), "__self__", None)  # A cluster's is `Client.get`.
    if client is None:
        pending = {task.key for task in tasks}

        def finished(key: Any, *_: Any) -> None:
            pending.discard(key)
            report(len(tasks) - len(pending), len(tasks))

        with Callback(posttask=finished):
            dask.compute(*tasks)
        return

    from distributed import as_completed

    futures = client.compute(tasks)
    try:
        for done, future in enumerate(as_completed(futures), 1):
            future.result()  # It raises also if the task was cancelled, or the scheduler is lost.
            report(done, len(tasks))
    finally:
        client.cancel(futures)
