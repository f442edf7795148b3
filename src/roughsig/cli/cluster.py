"""`roughsig gram` in tiles: on a Dask cluster, or here, into a store that can be resumed."""

from __future__ import annotations

import argparse
import contextlib
import logging
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from roughsig.cli.report import Report

_CONNECT_SECONDS = 10


def to_store(args: argparse.Namespace) -> bool:
    return args.output is not None and args.output.suffix.lower() == ".zarr"


def tiled_gram(args: argparse.Namespace, report: Report, kernel: Any, X: Any, Y: Any) -> Any:
    """The matrix: in memory or, if the output is a store, as the Zarr array there."""
    from roughsig.dask import gram, save_gram
    from roughsig.files.pathset import count
    from roughsig.progress_bar import progress_bar

    with _scheduler(args.scheduler, report), progress_bar("tiles") as bar:
        if not to_store(args):
            return gram(kernel, X, Y).compute()
        shown = bar if sys.stderr.isatty() else None
        saved = save_gram(kernel, X, Y, store=args.output, progress=shown)
    earlier = f", and kept {saved.kept:,} from an earlier run" * bool(saved.kept)
    report.say("Tiles", f"solved {count(saved.solved, 'tile')}{earlier}", tiles=saved._asdict())

    import zarr

    return zarr.open_array(args.output, mode="r")


@contextlib.contextmanager
def _scheduler(address: str | None, report: Report) -> Iterator[None]:
    import dask

    if address is None:  # One tile at a time, on our own threads, which yield to Ctrl-C.
        with dask.config.set(scheduler="synchronous"):
            yield
        return

    from concurrent.futures import CancelledError

    from distributed import Client, KilledWorker

    from roughsig.files.pathset import count

    for name in ("distributed", "distributed.client"):  # Their errors are also raised.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ConnectionError(
            f"no Dask scheduler answers at {address} ({error}); start one with `dask scheduler`"
        ) from None
    with client, warnings.catch_warnings():
        # The paths travel in the graph on purpose: scattered data is lost with its worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        cores = client.nthreads()
        text = f"{count(len(cores), 'worker')}, {count(sum(cores.values()), 'thread')}"
        report.say("Cluster", text + f"; waiting for `dask worker {address}`" * (not cores))
        try:
            yield
        except (KilledWorker, CancelledError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise ConnectionError(f"the cluster gave up: {cause}") from None
