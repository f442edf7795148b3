"""The estimators beside pySigLib, MiniRocket in aeon, and an isolation forest."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.base import clone
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score
from sklearn.preprocessing import FunctionTransformer
from threadpoolctl import threadpool_limits

from benchmarks._harness import Row, best, brownian
from roughsig.files import read_paths
from roughsig.sklearn import SignatureClassifier, SignatureOutlierDetector, SignatureTransformer

SETS = "BasicMotions", "Epilepsy", "ERing", "JapaneseVowels", "Libras", "RacketSports"


def rows(data: Path | None) -> Iterator[Row]:
    with threadpool_limits(1):
        yield from features()
        if data is not None:
            yield from classifiers(data)
            yield pen_digits(data)
            yield from water(data)


def features() -> Iterator[Row]:
    import pysiglib

    def peer(paths, depth):
        return pysiglib.sig(np.ascontiguousarray(paths), depth, n_jobs=1)

    for cases, length, channels, depth in (1000, 100, 3, 4), (2000, 500, 7, 3):
        X = brownian(cases, length, channels)
        theirs = FunctionTransformer(partial(peer, depth=depth))
        times = (best(partial(t.fit_transform, X)) for t in (SignatureTransformer(depth), theirs))
        job = f"features of {cases:,} x {length} x {channels}, depth {depth}"
        yield Row(job, *times, "pySigLib", 2)

    x = brownian(1, 20_000, 4)[0]
    windows = sliding_window_view(x, 100, axis=0).swapaxes(1, 2)
    ours = best(partial(SignatureTransformer(3, window=100).fit_transform, x))
    job = "rolling features of 20,000 x 4, window 100, depth 3"
    yield Row(job, ours, best(partial(peer, windows, 3)), "pySigLib", 2)


def splits(data: Path, name: str):
    train, test = (read_paths(data / "uea" / f"{name}_{part}.ts") for part in ("TRAIN", "TEST"))
    return list(train.paths), train.targets, list(test.paths), test.targets


def judged(model, X, y, test, truth) -> tuple[float, float]:
    """Seconds to fit and predict, after a small fit that loads compiled code; and the accuracy."""
    clone(model).fit(X[:: len(X) // 10], y[:: len(X) // 10]).predict(test[:2])
    start = time.perf_counter()
    accuracy = model.fit(X, y).score(test, truth)
    return time.perf_counter() - start, accuracy


def classifiers(data: Path) -> Iterator[Row]:
    from aeon.classification.convolution_based import MiniRocketClassifier

    results = []
    for name in SETS:
        X, y, test, truth = splits(data, name)
        ours = judged(SignatureClassifier(), X, y, test, truth)
        longest = max(map(len, X + test))  # MiniRocket needs equal lengths.
        X, test = (
            np.array([np.pad(path.T, ((0, 0), (0, longest - len(path)))) for path in paths])
            for paths in (X, test)
        )
        results.append([*ours, *judged(MiniRocketClassifier(random_state=0), X, y, test, truth)])
        yield compared(name, *results[-1])
    yield compared("mean of the six", *np.mean(results, axis=0))


def compared(job: str, seconds: float, accuracy: float, peer: float, theirs: float) -> Row:
    return Row(job, seconds, peer, "MiniRocket", note=f"{accuracy:.1%} against {theirs:.1%}")


def pen_digits(data: Path) -> Row:
    import resource

    seconds, accuracy = judged(SignatureClassifier(), *splits(data, "PenDigits"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return Row("PenDigits", seconds, note=f"{accuracy:.2%}; the process peaked at {peak:.2f} GB")


def water(data: Path) -> Iterator[Row]:
    """The first half of the log is the reference, and the second is searched."""
    file = data / "long" / "1_gecco2018_water_quality.csv.gz"
    log = read_paths(file, target="EVENT", missing="ffill")

    def ranked(detector, reference, windows, events):
        start = time.perf_counter()
        scores = -detector.fit(reference).score_samples(windows)
        return time.perf_counter() - start, average_precision_score(events, scores)

    def flat(windows):
        return windows.reshape(len(windows), -1)

    def moments(windows):
        return np.hstack([windows.mean(axis=1), windows.std(axis=1)])

    for window in 30, 60, 240:
        cut = partial(sliding_window_view, window_shape=window, axis=0)
        halves = [cut(x)[:: window // 4].swapaxes(1, 2) for x in np.array_split(log.paths[0], 2)]
        events = cut(np.array_split(np.asarray(log.targets[0], bool), 2)[1])[:: window // 4].any(1)
        SignatureOutlierDetector().fit(halves[0][:10])
        seconds, precision = ranked(SignatureOutlierDetector(), *halves, events)
        (peer, raw), (_, summarised) = (
            ranked(IsolationForest(random_state=0), *map(view, halves), events)
            for view in (flat, moments)
        )
        note = f"average precision {precision:.2f} against {raw:.2f} ({summarised:.2f} on moments)"
        yield Row(f"water log, window {window}", seconds, peer, "isolation forest", note=note)
