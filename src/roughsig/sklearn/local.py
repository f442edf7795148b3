"""Local structure: the low signature levels of short windows, at every scale, pooled along a path.

A window is cut into seven pieces. It is described by the mean of each channel on each piece (the
piece's area with time) and by Levy areas between channels. Random functionals of that description
are pooled over all windows of a scale, as ROCKET and Hydra pool convolutions. The cost is linear
in the length, so no path has to be thinned.
"""

from dataclasses import dataclass, replace

import numpy as np

from roughsig._engine.compile import compiled, inner
from roughsig._engine.lanes import BYTES, Number, Pointer, aligned, at, scalars, splat, stack, view
from roughsig._engine.threads import run
from roughsig._engine.unroll import dot, load, unrolled

PIECES = 7
FUNCTIONALS = 128  # for each scale
RIVALS = 8  # functionals that compete for a window
POOLINGS = {"share": 2, "wins": 2, "crossings": 1.5, "peak": 1, "centre": 1}  # and their weights
_CHANNELS = 8  # the most that one scale reads
_LONG = 50_000  # A longer path goes one scale at a time, so that Ctrl-C is heard.
_FLAT = 1e-3  # a response below this is rounding, as in a window where nothing moves

_LANES = BYTES // 4
_TERMS, _VECTORS = PIECES + 2, FUNCTIONALS // _LANES
_ENDS, _WINDOW = _CHANNELS * (PIECES + 1), _CHANNELS * _TERMS
_SCRATCH, _SUMS = 3 * _VECTORS, len(POOLINGS) * _VECTORS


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
        weights[:, :, PIECES] *= areas * (read > 1) * np.roll(mask, -1, axis=1)
        weights[:, :, PIECES + 1] = 1
        weights = (weights * mask[:, :, None]).astype(np.float32)
        blank = np.zeros((count, FUNCTIONALS), np.float32)
        self = cls(anchored, np.linspace(0, 1, count) ** 1.3, channels, weights, blank, blank)

        picks = rng.integers(len(paths), size=64)
        where = rng.random((len(picks), count, 4))
        found, lanes = aligned((*where.shape, 2, FUNCTIONALS), np.float32), _for_lanes(weights)
        for k, i in enumerate(picks):
            _sample(paths[i], anchored, self.scales, channels, lanes, where[k], found[k])
        response, energy = np.moveaxis(found, 3, 0)
        floors = 0.1 * energy.mean(axis=(0, 2)) + np.float32(1e-6)
        response /= np.sqrt(energy + floors[:, None])
        response = response.transpose(1, 3, 0, 2).reshape(count, FUNCTIONALS, -1)
        spread = response.std(axis=2) + np.float32(_FLAT)
        drawn = rng.integers(response.shape[2], size=(count, FUNCTIONALS, 1))
        thresholds = np.take_along_axis(response, drawn, axis=2)[..., 0] / spread
        thresholds += rng.choice([-_FLAT, _FLAT], size=thresholds.shape)
        weights[:, :, : PIECES + 1] /= spread[:, None, None]
        return replace(self, floors=floors, thresholds=thresholds)

    def __call__(self, paths: list[np.ndarray]) -> np.ndarray:
        """The features ``(paths, poolings, scales x functionals)``.

        They are the share of windows above the threshold, the share won against the rivals, the
        rate of crossing the threshold, the largest response, and the mean time above the threshold.
        """
        out = np.empty((len(paths), len(POOLINGS), *self.floors.shape), np.float32)
        weights = _for_lanes(self.weights)

        def work(task: tuple[range, int, int]) -> None:
            for i in task[0]:
                _pool(
                    paths[i], self.anchored, self.scales, self.channels, weights,
                    self.floors, self.thresholds, *task[1:], out[i],
                )  # fmt: skip

        seconds = sum(map(len, paths)) * 1.5e-6 * self.channels.shape[1]
        size = max(1, int(len(paths) * 0.01 / max(seconds, 1e-9)))
        groups = [range(len(paths))[i : i + size] for i in range(0, len(paths), size)]
        count = len(self.scales)
        step = 1 if max(map(len, paths)) > _LONG else count
        run(work, [(g, s, s + step) for g in groups for s in range(0, count, step)], seconds)
        np.arcsin(out[:, 0], out=out[:, 0])
        return out.reshape(len(paths), len(POOLINGS), -1)


def _for_lanes(array: np.ndarray) -> np.ndarray:
    """An aligned copy. A stored one would lose its alignment in a pickle."""
    copy = aligned(array.shape, array.dtype)
    copy[:] = array
    return copy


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
def _describe(
    path: np.ndarray, integral: np.ndarray, anchored: bool, centre: float, piece: float,
    channels: Pointer, read: int, window: Pointer,
) -> None:  # fmt: skip
    """For each channel read: its centred means on the pieces, an area, and its energy."""
    last, ends = len(path) - 1, stack(scalars(integral), _ENDS)
    for j in range(PIECES + 1):
        t = centre + (j - PIECES / 2) * piece
        inside = min(max(t, 0.0), last)
        i = int(inside)
        w, after = inside - i, min(i + 1, last)
        of_here = w - w * w / 2 + (0.0 if anchored else t - inside)
        for k in range(read):
            c = channels[k]
            beyond = of_here * path[i, c] + w * w / 2 * path[after, c]
            ends[k * (PIECES + 1) + j] = integral[i, c] + beyond
    for k in range(read):
        end, own = at(ends, k * (PIECES + 1)), at(window, k * _TERMS)
        mean = (end[PIECES] - end[0]) * (1 / PIECES)
        for j in range(PIECES):
            own[j] = (end[j + 1] - end[j] - mean) * (1 / piece)
    for k in range(read):
        own, other = at(window, k * _TERMS), at(window, (k + 1) * _TERMS * (k + 1 < read))
        area = energy = np.float32(0)
        for j in range(PIECES):
            area += own[j] * (other[(j + 1) % PIECES] - other[(j + PIECES - 1) % PIECES])
            energy += own[j] * own[j]
        own[PIECES] = np.copysign(np.sqrt(abs(area)), area)  # The root scales as the means do.
        own[PIECES + 1] = energy


@inner
def _respond(window: Pointer, read: int, weights: Pointer, out: Pointer) -> None:
    """Every functional's response to a window, then the window's energy in its channels."""
    for f in range(_VECTORS):
        response = energy = splat(np.float32(0))
        for k in range(read):
            own, weight = at(window, k * _TERMS), at(weights, k * _TERMS * _VECTORS + f)
            response += _dot(own, weight)
            energy += own[PIECES + 1] * weight[(PIECES + 1) * _VECTORS]
        out[f], out[_VECTORS + f] = response, energy


@unrolled
def _dot(terms: Pointer, weights: Pointer) -> Number:
    return dot(load(terms, 0, PIECES + 1), [weights[j * _VECTORS] for j in range(PIECES + 1)])


@compiled
def _sample(
    path: np.ndarray, anchored: bool, scales: np.ndarray, channels: np.ndarray,
    weights: np.ndarray, where: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    integral, window, read = _integral(path), stack(scalars(weights), _WINDOW), channels.shape[1]
    for s in range(len(scales)):
        piece, _ = _piece(len(path), scales[s])
        for n in range(where.shape[1]):
            centre = where[s, n] * (len(path) - 1)
            _describe(path, integral, anchored, centre, piece, scalars(channels[s]), read, window)
            _respond(window, read, view(weights[s]), view(out[s, n]))


@compiled
def _pool(
    path: np.ndarray, anchored: bool, scales: np.ndarray, channels: np.ndarray,
    weights: np.ndarray, floors: np.ndarray, thresholds: np.ndarray, first: int, end: int,
    out: np.ndarray,
) -> None:  # fmt: skip
    integral, window, read = _integral(path), stack(scalars(weights), _WINDOW), channels.shape[1]
    # Scratch on the stack cannot alias the arguments, which lets the loops below vectorise.
    lanes, sums = stack(view(weights), _SCRATCH), scalars(stack(view(weights), _SUMS))
    response, energy = scalars(lanes), scalars(at(lanes, _VECTORS))
    best, before = scalars(at(lanes, 2 * _VECTORS)), scalars(stack(lanes, _VECTORS))
    share, wins, crossings = sums, at(sums, FUNCTIONALS), at(sums, 2 * FUNCTIONALS)
    peak, centre = at(sums, 3 * FUNCTIONALS), at(sums, 4 * FUNCTIONALS)
    for s in range(first, end):
        floor, threshold = scalars(floors[s]), scalars(thresholds[s])
        chosen, weight = scalars(channels[s]), view(weights[s])
        piece, step = _piece(len(path), scales[s])
        steps = max(1, int((len(path) - 1) / step + 0.5))
        for f in range(_SUMS * _LANES):
            sums[f] = before[f % FUNCTIONALS] = 0
        for n in range(steps + 1):
            middle = n * (len(path) - 1) / steps
            _describe(path, integral, anchored, middle, piece, chosen, read, window)
            _respond(window, read, weight, lanes)
            for f in range(FUNCTIONALS):
                response[f] /= np.sqrt(energy[f] + floor[f])
            _compete(lanes, at(lanes, 2 * _VECTORS))
            time, later = np.float32(2 * n / steps - 1), np.float32(n > 0)
            for f in range(FUNCTIONALS):
                above = np.float32(response[f] > threshold[f])
                share[f] += above
                wins[f] += np.float32(response[f] == best[f])
                crossings[f] += later * abs(above - before[f])
                peak[f] = max(peak[f], response[f])
                centre[f] += above * time
                before[f] = above
        for f in range(FUNCTIONALS):
            for p in range(3):  # A count's noise grows like its root.
                out[p, s, f] = np.sqrt(sums[p * FUNCTIONALS + f] / np.float32(steps + 1))
            out[3, s, f], out[4, s, f] = peak[f], centre[f] / (share[f] + np.float32(1))


@inner
def _compete(response: Pointer, best: Pointer) -> None:
    """Give each functional the largest response among itself and its rivals."""
    contests = _VECTORS // RIVALS
    for g in range(contests):
        top = splat(np.float32(_FLAT))
        for r in range(RIVALS):
            top = max(top, response[r * contests + g])
        for r in range(RIVALS):
            best[r * contests + g] = top
