"""The two-sample test: one Gram matrix of the pooled paths, relabelled at random."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from roughsig._engine import memory
from roughsig._engine.bridge import framework, to_numpy
from roughsig.paths.gate import Batch, Paths, integer, require_same_channels
from roughsig.scales import arrays_of, choose
from roughsig.stats.discrepancy import require_kernel, sample

_CHUNK = 1 << 20  # labels drawn at a time


@dataclass(frozen=True, eq=False)
class TwoSampleResult:
    """The outcome of `two_sample_test`.

    Attributes:
        statistic: The unbiased squared MMD.
        pvalue: The share of labellings, the true one included, whose statistic is as large.
        null: The statistic of each random labelling.
        choice: What was chosen from the pooled paths, or None if a kernel was given.
    """

    statistic: float
    pvalue: float
    null: np.ndarray = field(repr=False)
    choice: Any = field(default=None, repr=False)


def two_sample_test(
    X: Paths,
    Y: Paths,
    kernel: Any = None,
    permutations: int = 999,
    seed: Any = None,
    *,
    run: int = 1,
) -> TwoSampleResult:
    """Do two samples of independent paths come from one process? A small p-value says no.

    The test is exact: under that hypothesis, P(pvalue <= a) <= a. It takes arrays or tensors,
    and gives plain numbers.

    Args:
        X, Y: each (paths, length, channels), or a list of paths.
        kernel: by default an RBF kernel is chosen from the pooled paths, blind to their labels.
            It sees time, without which one channel shows only its total increment, and each
            channel's running variation, without which a change of volatility is hard to see.
        permutations: the least possible p-value is 1 / (permutations + 1).
        seed: for the permutations.
        run: for consecutive, non-overlapping windows of recordings, which are not independent.
            Runs of about this many change sides together, and windows less than half a run apart
            are not compared. The level then holds if the recordings forget within a run.
    """
    permutations, run = integer(permutations, "permutations"), integer(run, "run")
    x, y = sample(X, "X"), sample(Y, "Y")
    if kernel is not None:
        require_kernel(kernel)
    for batch in x, y:
        if len(batch.shape) > 1:
            raise ValueError(f"{batch.name} must be one sample, but has leading axes {batch.shape}")
        if len(batch) < 2 * run:
            raise ValueError(f"{batch.name} has {len(batch)} paths, too few for 2 runs of {run}")
    pooled, choice, random = _pooled(x, y), None, np.random.default_rng(seed)
    size = 3 * 8 * len(pooled) ** 2 + 8 * permutations
    memory.require(size, f"a test of {len(pooled)} paths", "use fewer paths or permutations")
    if kernel is None:
        if pooled.degree:
            raise TypeError("a kernel is chosen only for paths of points; give one for RoughPaths")
        # A lone point has no increment, so it is held while time passes, which shows its level.
        paths = _with_variation([p.repeat(2, 0) if len(p) == 1 else p for p in arrays_of(pooled)])
        choice = choose(paths, static="rbf", time=True)
        gram = choice.kernel(tol=1e-3).gram(choice.prepare(paths))
    else:
        gram = to_numpy(kernel.gram(pooled))
    return replace(_relabel(gram, len(x), run, permutations, random), choice=choice)


def _with_variation(paths: list[np.ndarray]) -> list[np.ndarray]:
    """Each channel's running sum of |steps|, less its usual trend, as a further channel.

    A signature hardly sees how rough a path is. With these channels it does so at its first level,
    which decides the power against a change of volatility or of autocorrelation.
    """
    steps = [np.abs(np.diff(path, axis=0)) for path in paths]
    pooled = np.concatenate(steps)
    usual = np.median([step.mean(axis=0) for step in steps], axis=0)
    uneven = np.ptp(pooled, axis=0) > 1e-3 * usual  # a clock's steps differ by rounding alone
    sums = [np.cumsum(np.insert(step - usual, 0, 0, axis=0), axis=0) for step in steps]
    return [np.hstack([path, total[:, uneven]]) for path, total in zip(paths, sums)]


def _relabel(gram: Any, first: int, run: int, permutations: int, random: Any) -> TwoSampleResult:
    """The test on a pooled Gram matrix, whose `first` rows are one sample."""
    sides = first, len(gram) - first
    starts = [np.arange(n // run) * n // (n // run) for n in sides]
    cuts = np.concatenate([starts[0], first + starts[1]])
    compared = np.ones(gram.shape, bool)
    for side in slice(first), slice(first, None):
        block = compared[side, side]
        for lag in range(run // 2 + 1):
            np.fill_diagonal(block[lag:], False)
            np.fill_diagonal(block[:, lag:], False)

    def by_run(matrix: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.add.reduceat(matrix, cuts, dtype=float), cuts, axis=1)

    # A constant cancels in the statistic; taken out first, it leaves no rounding there.
    sums = by_run(np.where(compared, gram - np.float64(gram[0, -1]), 0.0))
    counts = by_run(compared)

    def statistic(labels: np.ndarray) -> np.ndarray:
        xx, yy, xy = _block_sums(sums, labels) / _block_sums(counts, labels)
        return xx + yy - 2 * xy

    labels = (cuts < first).astype(float)
    observed, step = float(statistic(labels[None])[0]), max(1, _CHUNK // len(cuts))
    null = np.concatenate(
        [
            statistic(random.permuted(np.tile(labels, (min(step, left), 1)), axis=1))
            for left in range(permutations, 0, -step)
        ]
    )
    rounding = 1e-11 * np.abs(sums).sum() / counts.sum()  # so that equal labellings tie
    as_large = int((null >= observed - rounding).sum())
    return TwoSampleResult(observed, (1 + as_large) / (1 + permutations), null)


def _block_sums(matrix: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each row of 0s and 1s, the sums of a symmetric matrix over (1, 1), (0, 0) and (1, 0)."""
    ones, totals = labels @ matrix, matrix.sum(axis=0)
    pairs = (ones, labels), (totals - ones, 1 - labels), (ones, 1 - labels)
    return np.array([np.einsum("pi,pi->p", *pair) for pair in pairs])


def _pooled(x: Batch, y: Batch) -> Batch:
    require_same_channels(x, y)
    framework(x.values, y.values)
    if x.degree != y.degree:
        raise ValueError(
            "X and Y must both be points, or both RoughPaths of one degree; otherwise the test "
            "would detect the difference in their form"
        )
    values = np.concatenate([b.checked(to_numpy(b.values), np.float64).values for b in (x, y)])
    offsets = np.concatenate([x.offsets, x.offsets[-1] + y.offsets[1:]])
    shape, name = (len(x) + len(y),), "[*X, *Y]"
    return replace(x, values=values, offsets=offsets, shape=shape, dtype=values.dtype, name=name)
