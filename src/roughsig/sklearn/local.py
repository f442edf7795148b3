"""Local structure: the low signature levels of short windows, at every scale, pooled along a path.

A window is cut into seven pieces. It is described by the mean of each channel on each piece (the
piece's area with time) and by Levy areas between channels. Random functionals of that description
are pooled over all windows of a scale, as ROCKET and Hydra pool convolutions. The cost is linear
in the length, so no path has to be thinned.
"""

from dataclasses import dataclass, replace

import numpy as np

from roughsig._engine.compile import compiled, inner
from roughsig._engine.threads import run

PIECES = 7
FUNCTIONALS = 128  # for each scale
RIVALS = 8  # functionals that compete for a window
POOLINGS = {"share": 2, "wins": 2, "crossings": 1.5, "peak": 1, "centre": 1}  # and their weights
_CHANNELS = 8  # the most that one scale reads
_LONG = 50_000  # A longer path goes one scale at a time, so that Ctrl-C is heard.
_FLAT = 1e-3  # a response below this is rounding, as in a window where nothing moves


@dataclass(frozen=True)
class LocalFeatures:
    """Random functionals of windows, calibrated on training paths."""

    anchored: bool  # whether a path is zero beyond its ends, which shows its level, or stays still
    scales: np.ndarray  # (scales,), from 0 for single points to 1 for the whole path
    channels: np.ndarray  # (scales, channels read)
    weights: np.ndarray  # (scales, channels read, PIECES + 2, FUNCTIONALS): means, area, a mask
    floors: np.ndarray  # (scales, FUNCTIONALS): keeps quiet windows from being blown up
    thresholds: np.ndarray  # (scales, FUNCTIONALS)

    @classmethod
    def fit(
        cls, paths: list[np.ndarray], rng: np.random.Generator, *, anchored: bool, areas: float
    ) -> "LocalFeatures":
        """Draw functionals, and set each threshold at its response to some training window."""
        total = paths[0].shape[1]
        length = np.median([len(path) for path in paths])
        count, read = 12 if length * total < 32 else 24, min(total, _CHANNELS)
        channels = rng.random((count, total)).argsort(axis=1)[:, :read].copy()
        mixed = np.floor((read + 1) ** rng.random((count, 1, FUNCTIONALS)))
        mask = rng.random((count, read, FUNCTIONALS)).argsort(axis=1) < mixed
        weights = rng.normal(size=(count, read, PIECES + 2, FUNCTIONALS))
        weights[:, :, PIECES] *= areas * np.roll(mask, -1, axis=1)
        weights[:, :, PIECES + 1] = 1
        weights = (weights * mask[:, :, None]).astype(np.float32)
        blank = np.zeros((count, FUNCTIONALS), np.float32)
        self = cls(anchored, np.linspace(0, 1, count) ** 1.3, channels, weights, blank, blank)

        picks = rng.integers(len(paths), size=64)
        where = rng.random((len(picks), count, 4))
        response, energy = np.zeros((2, *where.shape, FUNCTIONALS), np.float32)
        for k, i in enumerate(picks):
            _sample(
                paths[i], anchored, self.scales, channels, weights, where[k], response[k], energy[k]
            )
        floors = 0.1 * energy.mean(axis=(0, 2)) + np.float32(1e-6)
        response /= np.sqrt(energy + floors[:, None])
        response = response.transpose(1, 3, 0, 2).reshape(count, FUNCTIONALS, -1)
        spread = response.std(axis=2) + np.float32(_FLAT)
        drawn = rng.integers(response.shape[2], size=(count, FUNCTIONALS, 1))
        thresholds = np.take_along_axis(response, drawn, axis=2)[..., 0] / spread
        thresholds += rng.choice(np.float32([-_FLAT, _FLAT]), size=thresholds.shape)
        weights[:, :, : PIECES + 1] /= spread[:, None, None]
        return replace(self, floors=floors, thresholds=thresholds)

    def __call__(self, paths: list[np.ndarray]) -> np.ndarray:
        """The features ``(paths, poolings, scales x functionals)``.

        They are the share of windows above the threshold, the share won against the rivals, the
        rate of crossing the threshold, the largest response, and the mean time above the threshold.
        """
        out = np.zeros((len(paths), len(POOLINGS), *self.floors.shape), np.float32)

        def work(task: tuple[range, int, int]) -> None:
            for i in task[0]:
                _pool(
                    paths[i], self.anchored, self.scales, self.channels, self.weights,
                    self.floors, self.thresholds, *task[1:], out[i],
                )  # fmt: skip

        seconds = sum(map(len, paths)) * 1e-6 * self.channels.shape[1]
        size = max(1, int(len(paths) * 0.01 / max(seconds, 1e-9)))
        groups = [range(len(paths))[i : i + size] for i in range(0, len(paths), size)]
        count = len(self.scales)
        step = 1 if max(map(len, paths)) > _LONG else count
        run(work, [(g, s, s + step) for g in groups for s in range(0, count, step)], seconds)
        np.sqrt(out[:, :3], out=out[:, :3])  # A count's noise grows like its root.
        np.arcsin(out[:, 0], out=out[:, 0])
        return out.reshape(len(paths), len(POOLINGS), -1)


@inner
def _integral(path: np.ndarray) -> np.ndarray:
    integral = np.zeros(path.shape)
    for i in range(1, len(path)):
        for c in range(path.shape[1]):
            integral[i, c] = integral[i - 1, c] + (path[i - 1, c] + path[i, c]) / 2
    return integral


@inner
def _piece(length: int, scale: float) -> tuple[float, float]:
    """The length of a piece, and the step from one window to the next."""
    shortest, longest = min(1.0, length / 16), max(length - 1, 1) / (PIECES - 1)
    piece = shortest * (longest / shortest) ** scale
    return piece, max(shortest, piece / 3)


@inner
def _respond(
    path: np.ndarray,
    integral: np.ndarray,
    anchored: bool,
    centre: float,
    piece: float,
    channels: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    response: np.ndarray,
    energy: np.ndarray,
) -> None:
    """Every functional's response to one window, and the window's energy in its channels."""
    last = len(path) - 1
    for k, c in enumerate(channels):
        start = before = total = 0.0
        for j in range(PIECES + 1):
            t = centre + (j - PIECES / 2) * piece
            inside = min(max(t, 0.0), last)
            i = int(inside)
            w, slope = inside - i, path[min(i + 1, last), c] - path[i, c]
            now = integral[i, c] + w * (path[i, c] + w * slope / 2)
            if not anchored:
                now += (t - inside) * path[i, c]
            if j == 0:
                start = now
            else:
                means[k, j - 1] = (now - before) / piece
            before = now
        total = (before - start) / (PIECES * piece)
        for j in range(PIECES):
            means[k, j] -= total
    for f in range(FUNCTIONALS):
        response[f] = energy[f] = 0
    for k in range(len(channels)):
        other = k + 1 if k + 1 < len(channels) else 0
        area = square = 0.0
        for j in range(PIECES):
            after = j + 1 if j + 1 < PIECES else 0
            area += means[k, j] * means[other, after] - means[k, after] * means[other, j]
            square += means[k, j] ** 2
        root = np.float32(np.copysign(np.sqrt(abs(area)), area))  # scales as the means do
        for f in range(FUNCTIONALS):
            value = response[f] + weights[k, PIECES, f] * root
            for j in range(PIECES):
                value += weights[k, j, f] * np.float32(means[k, j])
            response[f] = value
            energy[f] += weights[k, PIECES + 1, f] * np.float32(square)


@compiled
def _sample(
    path: np.ndarray,
    anchored: bool,
    scales: np.ndarray,
    channels: np.ndarray,
    weights: np.ndarray,
    where: np.ndarray,
    response: np.ndarray,
    energy: np.ndarray,
) -> None:
    integral, means = _integral(path), np.empty((_CHANNELS, PIECES))
    for s in range(len(scales)):
        piece, _ = _piece(len(path), scales[s])
        for n in range(where.shape[1]):
            _respond(
                path, integral, anchored, where[s, n] * (len(path) - 1), piece, channels[s],
                weights[s], means, response[s, n], energy[s, n],
            )  # fmt: skip


@compiled
def _pool(
    path: np.ndarray,
    anchored: bool,
    scales: np.ndarray,
    channels: np.ndarray,
    weights: np.ndarray,
    floors: np.ndarray,
    thresholds: np.ndarray,
    first: int,
    end: int,
    out: np.ndarray,
) -> None:
    integral, means = _integral(path), np.empty((_CHANNELS, PIECES))
    response, energy = np.empty(FUNCTIONALS, np.float32), np.empty(FUNCTIONALS, np.float32)
    contests = FUNCTIONALS // RIVALS
    best, before = np.empty(contests, np.float32), np.zeros(FUNCTIONALS, np.float32)
    for s in range(first, end):
        share, wins, crossings = out[0, s], out[1, s], out[2, s]
        peak, centre = out[3, s], out[4, s]
        floor, threshold, read, weight = floors[s], thresholds[s], channels[s], weights[s]
        piece, step = _piece(len(path), scales[s])
        steps = max(1, int((len(path) - 1) / step + 0.5))
        for n in range(steps + 1):
            at = n * (len(path) - 1) / steps
            _respond(path, integral, anchored, at, piece, read, weight, means, response, energy)
            time, later = np.float32(2 * n / steps - 1), np.float32(n > 0)
            for f in range(FUNCTIONALS):
                response[f] /= np.sqrt(energy[f] + floor[f])
            for f in range(FUNCTIONALS):
                above = np.float32(response[f] > threshold[f])
                share[f] += above
                crossings[f] += later * abs(above - before[f])
                before[f] = above
            for f in range(FUNCTIONALS):
                centre[f] += before[f] * time
                peak[f] = max(peak[f], response[f])
            for g in range(contests):
                best[g] = _FLAT
            for r in range(RIVALS):
                for g in range(contests):
                    best[g] = max(best[g], response[r * contests + g])
            for r in range(RIVALS):
                for g in range(contests):
                    wins[r * contests + g] += np.float32(response[r * contests + g] == best[g])
        for f in range(FUNCTIONALS):
            centre[f] /= share[f] + 1
            share[f] /= steps + 1
            wins[f] /= steps + 1
            crossings[f] /= steps + 1
