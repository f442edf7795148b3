"""Draw error against time for roughsig and its peers: python -m benchmarks.picture FILE.png"""

import functools
import sys

import matplotlib.pyplot as plt
import numpy as np

import roughsig as rs
from benchmarks._harness import best, brownian
from benchmarks._peers import error, pysiglib_gram, tensordev_gram

COLOURS = {"roughsig": "#d1495b", "pySigLib": "#30638e", "tensordev": "#66a182"}


def curves(paths, tols, polynomial, dyadic, higher_order, shown):
    """Points (seconds a pair, error). Errors are among `shown` paths, and the peers get no more."""
    few, pairs = paths[:shown].copy(), len(paths) * (len(paths) + 1) / 2
    truth = rs.SignatureKernel(tol=1e-12, solver=rs.LogPDE(1, 1)).gram(few)
    ours = [rs.SignatureKernel(tol=tol).gram for tol in tols]
    yield "roughsig", [timed(gram, paths, truth, pairs) for gram in ours]
    settings = [{"method": "polynomial", "order": order} for order in polynomial]
    settings += [{"dyadic_order": order} for order in dyadic]
    runs = [functools.partial(pysiglib_gram, static=None, setting=each) for each in settings]
    yield "pySigLib", [timed(run, few, truth, shown * (shown + 1) / 2) for run in runs]
    runs = [lambda paths, each=each: tensordev_gram(paths, *each) for each in higher_order]
    yield "tensordev", [timed(run, few, truth, shown**2) for run in runs]


def timed(gram, paths, truth, solved):
    seconds, shown = best(functools.partial(gram, paths), 0.05), slice(len(truth))
    return seconds / solved, error(gram(paths)[shown, shown], truth)


def frontier(points):
    """The settings that no other beats in both time and error."""
    points = sorted(points)
    return [p for k, p in enumerate(points) if all(p[1] < q[1] for q in points[:k])]


def main(file):
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    jobs = {
        "48 paths of 129 points, 8 channels": curves(
            brownian(48, 129, 8), 10.0 ** -np.arange(1, 9), (2, 3, 4, 5), (0, 1, 2),
            [(1, 1, 0), (1, 1, 2), (2, 4, 0)], 8,
        ),
        "32 paths of 16,385 points, 4 channels": curves(
            brownian(32, 16_385, 4, 2.0), 10.0 ** -np.arange(2, 5.1, 0.5), (2,), (0,),
            [(2, 1024, 0), (2, 256, 0), (3, 256, 0), (3, 256, 1), (3, 256, 2), (3, 64, 0)], 2,
        ),
    }  # fmt: skip
    for ax, (title, job) in zip(axes, jobs.items()):
        for name, points in job:
            print(title, name, [(f"{s:.2g} s", f"{e:.1g}") for s, e in points], flush=True)
            ax.loglog(*zip(*frontier(points)), "o-", color=COLOURS[name], label=name)
        ax.set(title=title, xlabel="seconds a pair, on one core")
        ax.grid(alpha=0.25)
    axes[0].set_ylabel("largest normalised error")
    axes[0].legend(frameon=False)
    figure.savefig(file, dpi=110)


if __name__ == "__main__":
    with rs.threads(1):
        main(sys.argv[1])
