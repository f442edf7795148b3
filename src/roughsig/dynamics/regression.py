"""A linear readout from a reservoir's state to a response, validated over whole paths."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

import roughsig as rs
from roughsig._engine import memory
from roughsig.algebra import tensors
from roughsig.algebra.letters import SemimartingaleAlgebra
from roughsig.dynamics.errors import BlowUpError
from roughsig.dynamics.moments import NOTHING, Moments
from roughsig.dynamics.reservoir import RandomizedSignature

Arrays = Sequence[np.ndarray]

KINDS = ("randomized", "signature", "semimartingale")
PENALTIES = tuple(10.0**k for k in range(-13, 2))
SCALES = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
_FOLDS = 4
_CHUNK = 1 << 19  # numbers in one piece of features
_SEARCH_WORK = 2e9  # multiply-adds for each trial of a setting, if that leaves enough rows


@dataclass(frozen=True, eq=False)
class Features:
    """The causal map from a control to one row of features for each of its points."""

    kind: str
    depth: int
    reservoir: RandomizedSignature | None
    size: int  # of a row
    units: np.ndarray  # what each channel is divided by
    tick: float  # the step of an added time channel, or 0 for none
    origin: np.ndarray | None = None  # a point from which every control is taken to start
    scale: float = 1.0

    def pieces(self, controls: Arrays) -> Iterator[np.ndarray]:
        """The rows of all controls, in order, a bounded number at a time."""
        most, rows = max(_CHUNK // self.size, 2 * self.size), 0
        group: list[np.ndarray] = []
        for control in controls:
            if group and rows + len(control) > most:
                yield self._whole(group)
                group, rows = [], 0
            if len(control) > most:
                yield from self._long(self._path(control), most)
            else:
                group.append(self._path(control))
                rows += len(control)
        if group:
            yield self._whole(group)

    def _path(self, control: np.ndarray) -> np.ndarray:
        based = self.origin is not None
        path = np.zeros((len(control) + based, control.shape[1] + bool(self.tick)))
        start = control[0] if self.origin is None else self.origin
        path[based:, bool(self.tick) :] = (control - start) * (self.scale / self.units)
        if self.tick:
            path[based:, 0] = np.arange(len(control)) * (self.scale * self.tick)
        return path

    def _whole(self, paths: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([rows[self.origin is not None :] for rows in self._rows(paths)])

    def _long(self, path: np.ndarray, most: int) -> Iterator[np.ndarray]:
        rows = self._rows([path[: most + 1]])[0]
        yield rows[self.origin is not None :]
        for start in range(most, len(path) - 1, most):
            rows = self._continued(rows[-1], path[start : start + most + 1])
            yield rows[1:]

    def _rows(self, paths: list[np.ndarray]) -> list[np.ndarray]:
        if self.reservoir:
            return self.reservoir.trajectory(paths)
        if self.kind == "signature":
            return rs.prefix_signatures(paths, self.depth)
        times = [path[:, 0] for path in paths] if self.tick else None
        values = [path[:, bool(self.tick) :] for path in paths]
        return rs.semimartingale_signature(values, self.depth, times, process=True)

    def _continued(self, state: np.ndarray, piece: np.ndarray) -> np.ndarray:
        if self.reservoir:
            return self.reservoir.trajectory(piece, state)
        rows = self._rows([piece])[0]
        if self.kind == "signature":
            return tensors.product(state, rows, piece.shape[1])
        algebra = SemimartingaleAlgebra(len(self.units), self.depth, bool(self.tick))
        return algebra.product(state, rows)


@dataclass(frozen=True, eq=False)
class Fit:
    """A readout, and its validation error as a share of the responses' variance."""

    features: Features
    weights: np.ndarray  # (size + 1, responses), the intercept last
    penalty: float
    error: float

    def predict(self, controls: Arrays) -> np.ndarray:
        """The responses at all points of all controls, end to end."""
        rows = [piece @ self.weights[:-1] for piece in self.features.pieces(controls)]
        return np.concatenate(rows) + self.weights[-1]


def units_of(controls: Arrays, channels: int) -> np.ndarray:
    """sqrt(channels) times the root mean square, over paths, of max |x_t - x_0|."""
    reach = np.zeros(controls[0].shape[1])
    for control in controls:
        reach = np.hypot(reach, np.abs(control - control[0]).max(axis=0))
    starts = np.ptp([control[0] for control in controls], axis=0)
    still = np.where(starts > 0, starts, 1.0)
    return np.where(reach > 0, reach / len(controls) ** 0.5, still) * channels**0.5


def has_clock(controls: Arrays) -> bool:
    """Whether a channel advances in every control by one constant step."""
    longest = max(controls, key=len)
    tick = (longest[-1] - longest[0]) / (len(longest) - 1)
    steady = tick != 0
    for control in controls:
        steady &= (np.abs(np.diff(control, axis=0) - tick) <= 0.01 * np.abs(tick)).all(axis=0)
        if not steady.any():
            return False
    return True


def fit(features: Features, controls: Arrays, responses: Arrays, penalties: Sequence[float]) -> Fit:
    """The readout on all paths, with the penalty that cross-validation over paths prefers."""
    size, folds = features.size, min(_FOLDS, len(controls))
    what = f"a readout of {size} features"
    memory.require(8 * (folds + 8) * size**2, what, "lower the width or the depth")
    parts = [_moments(features, controls[k::folds], responses[k::folds]) for k in range(folds)]
    total = sum(parts, NOTHING)
    if not np.isfinite(total.scatter).all():
        raise BlowUpError("the features or responses are too large to square; lower the scale")
    scales, errors = total.deviations(size), np.zeros((len(penalties), len(total.mean) - size))
    for k, held_out in enumerate(parts):
        rest = sum(parts[:k] + parts[k + 1 :], NOTHING)
        errors += held_out.squared_errors(rest.solve(scales, penalties))
    shares = (errors / np.maximum(np.diag(total.scatter)[size:], 1e-300)).mean(axis=1)
    best = int(np.argmin(shares))
    weights = total.solve(scales, [penalties[best]])[0]
    return Fit(features, weights, penalties[best], float(shares[best]))


def search(
    features: Features,
    controls: Arrays,
    responses: Arrays,
    penalties: Sequence[float],
    scales: Sequence[float],
    leaks: Sequence[float],
) -> Fit:
    """Fit with the best origin, scale and leak, found by descent on a sample of the paths."""
    rows = sum(map(len, controls))
    wanted = max(_SEARCH_WORK / features.size**2, 20 * features.size)
    stride = max(1, min(int(rows / min(wanted, 1e5)), len(controls) // 40))
    sample = controls[::stride], responses[::stride]
    starts = np.array([control[0] for control in controls])
    origins = [None, starts.mean(axis=0)] if np.ptp(starts, axis=0).any() else [None]
    tried: dict[tuple[int, ...], Fit | BlowUpError] = {}

    def error(place: tuple[int, ...]) -> float:
        if place not in tried:
            reservoir = features.reservoir and replace(features.reservoir, leak=leaks[place[2]])
            trial = replace(
                features, origin=origins[place[0]], scale=scales[place[1]], reservoir=reservoir
            )
            try:
                with np.errstate(over="ignore", invalid="ignore"):
                    tried[place] = fit(trial, *sample, penalties)
            except BlowUpError as failure:
                tried[place] = failure
        return getattr(tried[place], "error", np.inf)

    # A leak shortens the memory, which calls for a larger scale: so steps are diagonal too.
    def near(place: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        yield place
        yield (len(origins) - 1 - place[0], *place[1:])
        for sign, (i, j) in itertools.product((-1, 1), [(1, 0), (0, 1), (1, 1)]):
            if 0 <= place[1] + sign * i < len(scales) and 0 <= place[2] + sign * j < len(leaks):
                yield place[0], place[1] + sign * i, place[2] + sign * j

    usual = int(np.argmin(np.abs(np.log(scales))))
    place: tuple[int, ...] = min(((0, usual, j) for j in range(0, len(leaks), 2)), key=error)
    while (better := min(near(place), key=error)) != place:
        place = better
    best = tried[place]
    if isinstance(best, BlowUpError):
        raise best
    return best if stride == 1 else fit(best.features, controls, responses, penalties)


def _moments(features: Features, controls: Arrays, responses: Arrays) -> Moments:
    def chunks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        queue, waiting = iter(responses), responses[0][:0]
        for piece in features.pieces(controls):
            taken, rows = [waiting] if len(waiting) else [], len(waiting)
            while rows < len(piece):
                taken.append(next(queue))
                rows += len(taken[-1])
            targets = np.concatenate(taken) if len(taken) > 1 else taken[0]
            yield piece, targets[: len(piece)]
            waiting = targets[len(piece) :]

    return Moments.of(chunks())
