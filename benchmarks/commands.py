"""The command from start to exit, with an empty compile cache and with a full one."""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score as precision

from benchmarks._harness import Row
from roughsig.files import read_paths


def _seconds(arguments: list[str], folder: str) -> float:
    """The compile cache and the outputs go to `folder`."""
    settings, start = os.environ | {"NUMBA_CACHE_DIR": folder}, time.perf_counter()
    command = [sys.executable, "-m", "roughsig", *arguments]
    subprocess.run(command, env=settings, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def _verdict(seconds: float, limit: float | None) -> str:
    return f"({'meets' if seconds < limit else 'MISSES'} {limit:g} s)" if limit else ""


def rows(data: Path | None) -> Iterator[Row]:
    yield from starting(data)
    if data is not None:
        yield from water_log(data)


def water_log(data: Path) -> Iterator[Row]:
    """The first 28 days are the reference. A later window is an event if any of its minutes is."""
    with gzip.open(data / "long" / "1_gecco2018_water_quality.csv.gz", "rt") as stream:
        header, *lines = stream
    for window in (30, 60, 120):
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder) / name for name in ("later.csv", "earlier.csv")]
            for file, part in zip(files, (lines[28 * 1440 :], lines[: 28 * 1440])):
                file.write_text(header + "".join(part))
            options = {"window": window, "step": window // 4, "missing": "ffill"}
            later, earlier = (read_paths(file, target="EVENT", **options) for file in files)
            command = [sys.executable, "-m", "roughsig", "anomalies", *files, "--json"]
            command += [
                "--window",
                str(window),
                "--missing",
                "ffill",
                "--time",
                "x1",
            ]  # row numbers
            start = time.perf_counter()
            ranked = json.loads(subprocess.check_output(command))["windows"]
            seconds = time.perf_counter() - start
        events = [bool(np.any(points)) for points in later.targets]
        scores = [row["score"] for row in sorted(ranked, key=lambda row: row["start"])]
        forests = []
        for describe in (lambda w: w.reshape(len(w), -1), lambda w: np.c_[w.mean(1), w.std(1)]):
            forest = IsolationForest(random_state=0).fit(describe(earlier.paths))
            forests.append(precision(events, -forest.score_samples(describe(later.paths))))
        note = "average precision {:.2f}; isolation forest {:.2f} on points, {:.2f} on moments"
        job = f"anomalies in the water log, window {window}"
        yield Row(job, seconds, note=note.format(precision(events, scores), *forests))


def starting(data: Path | None) -> Iterator[Row]:
    jobs: list[tuple[str, list[str], float | None, float | None]] = [
        ("--help", ["--help"], None, 0.5)
    ]
    if data is not None:
        motions = str(data.resolve() / "uea" / "BasicMotions_TRAIN.ts")
        walk = ["gram", str(data.resolve() / "long" / "long_walk.csv"), "--window", "2048"]
        walk += ["--output", "K.npy", "--plot", "K.png"]
        jobs += [
            ("gram BasicMotions", ["gram", motions], 15, 3),
            ("gram long_walk, plotted", walk, 20, None),
            (
                "the same, --degree 3 --block 32",
                [*walk, "--degree", "3", "--block", "32"],
                20,
                None,
            ),
        ]
    for name, arguments, cold_limit, warm_limit in jobs:
        with tempfile.TemporaryDirectory() as folder:
            cold, warm = _seconds(arguments, folder), _seconds(arguments, folder)
        if cold_limit:
            yield Row(f"{name}, first run", cold, note=_verdict(cold, cold_limit))
        yield Row(f"{name}, later runs", warm, note=_verdict(warm, warm_limit))
