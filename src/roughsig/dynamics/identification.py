"""From one standardised recording to the shapes of model whose held-out free runs are best."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from roughsig._engine import memory as storage
from roughsig.dynamics.committee import Member, Shape, delayed, rows_of
from roughsig.dynamics.feedback import Structure, feature_count, run
from roughsig.dynamics.moments import Moments
from roughsig.dynamics.sensors import Plateau, plateaus
from roughsig.dynamics.training import Stretches, Trained, train

_WINDOWS = (2, 3, 5, 8, 12, 20, 32, 64)
_DEPTHS = (1, 2, 3, 4)
_MEMORIES = (0, 8, 32, 128, 512)
_SEARCH_ROWS = 8192
_STRETCH = 1024  # the longest free run in training
_MOST_FEATURES = 600
_MARGIN = 0.1  # how far the fence stands beyond the data, as a share of their range
_EXACT = 1e-14  # a mean square error that is as good as none
_LEAST_OVERSHOOT = 0.15, 0.4  # at a limit, for a close model and for a rough one
_SLACK = 4  # a member's greatest mean square error, in units of the best


def identify(
    u: np.ndarray, y: np.ndarray, window: int | None, depth: int | None, memory: int | None,
    penalty: float | None,
) -> list[Member]:  # fmt: skip
    """A committee, the best first. Whatever is None is searched for, around the best so far."""
    n, outputs = y.shape
    windows = [window] if window else [w for w in _WINDOWS if w <= max(n // 30, 3)]
    depths = [depth] if depth else [*_DEPTHS]
    memories = [m for m in _MEMORIES if m <= n // 16] if memory is None else [memory]

    def size(shape: Shape) -> int:
        channels = u.shape[1] * (1 + bool(shape.memory)) + outputs
        return feature_count(shape.window, shape.depth, channels)

    def affordable(shape: Shape) -> bool:
        return size(shape) <= min(_MOST_FEATURES, n // 5)

    def near(shape: Shape) -> Iterator[Shape]:
        for name, axis, value in zip(Shape._fields, (windows, depths, memories), shape):
            i = axis.index(value)
            others = axis[max(i - 1, 0) : i + 2] if value else axis
            yield from filter(affordable, (shape._replace(**{name: other}) for other in others))

    smallest = Shape(windows[0], depths[0], memories[0])
    what = f"a model of {size(smallest):,} features"
    storage.require(200 * outputs**2 * size(smallest) ** 2, what, "lower the window or the depth")
    first = [Shape(w, depth or 2, memories[0]) for w in windows[::-2]]
    first = [*filter(affordable, first)] or [smallest]
    unlimited = np.repeat([[-np.inf], [np.inf]], outputs, axis=1)
    with np.errstate(all="ignore"):
        trials = _with_limits(_Trials(u, y, windows[-1], _SEARCH_ROWS, penalty, unlimited), first)
        tried, beam = dict.fromkeys(first), 3 if n < _SEARCH_ROWS / 2 else 1  # short is noisy
        while True:
            leaders = sorted(tried, key=trials.error)[:beam]
            if not (new := [s for leader in leaders for s in near(leader) if s not in tried]):
                break
            tried |= dict.fromkeys(new)
        shape = leaders[0]
        worst = trials.error(shape) * (_SLACK if trials.trained(shape).error > _EXACT else 1)
        good = [s for s in trials.done if s.depth in depths and trials.error(s) <= worst]
        good = [s for s in good if depth or trials.earns_its_depth(s)]
        chosen = sorted(good, key=trials.error)[:8]
        if n > 1.5 * _SEARCH_ROWS:
            trials, chosen = replace(trials, rows=n, earlier=trials.done, done={}), chosen[:3]
        return [trials.member(shape) for shape in sorted(chosen, key=trials.error)]


@dataclass(frozen=True, eq=False)
class _Trials:
    """Trains shapes, each once, on the same stretches of a recording."""

    u: np.ndarray
    y: np.ndarray
    first: int  # the first sample that is predicted
    rows: int  # the most that are used
    penalty: float | None
    limits: np.ndarray
    earlier: dict[Shape, Trained] = field(default_factory=dict)  # on fewer rows
    done: dict[Shape, Trained] = field(default_factory=dict)

    def error(self, shape: Shape) -> float:
        """The held-out error, raised a little for complexity: the simpler shape wins a tie."""
        complexity = shape.depth + bool(shape.memory) + np.log2(shape.window)
        return max(self.trained(shape).error, _EXACT) * 1.01**complexity

    def earns_its_depth(self, shape: Shape) -> bool:
        return self.error(shape) <= self.error(shape._replace(depth=1))

    def trained(self, shape: Shape) -> Trained:
        if shape not in self.done:
            self.done[shape] = self._train(shape)
        return self.done[shape]

    def member(self, shape: Shape) -> Member:
        spans = sliding_window_view(self._rows(shape), 2 * shape.window, axis=0).swapaxes(1, 2)
        spans = spans[:: 1 + len(spans) // _SEARCH_ROWS]
        return Member(shape, self.trained(shape), Moments.of([(spans.reshape(len(spans), -1),)]))

    def overshoot(self, shape: Shape, plateau: Plateau) -> float:
        """How far a model goes beyond a plateau once its limit there is lifted."""
        trained, sign = self.trained(shape), 2 * plateau.side - 1
        limits = self.limits.copy()
        limits[plateau.side, plateau.output] = sign * np.inf
        signals = delayed(self._rows(shape), self.y.shape[1])
        signals = np.broadcast_to(signals, (len(trained.weights), *signals.shape))
        runs = run(trained.structure._replace(limits=limits), trained.weights, signals)
        beyond = sign * (np.median(runs[..., plateau.output], axis=0) - plateau.level)
        beyond = np.nan_to_num(np.pad(beyond, (shape.window - 1, 0)), nan=np.inf)
        return float(np.quantile(beyond[plateau.samples], 0.75))

    def _rows(self, shape: Shape) -> np.ndarray:
        return rows_of(self.u, self.y, shape.memory, self.u[: 1 + shape.memory // 2].mean(axis=0))

    def _train(self, shape: Shape) -> Trained:
        signals = delayed(self._rows(shape), self.y.shape[1])
        data, lags = self._stretches(signals, shape.window), shape.window * signals.shape[1]
        if shape in self.earlier:
            known = self.earlier[shape]
            return train(known.structure, data, self.penalty, [known.weights])
        low, high = signals.min(axis=0), signals.max(axis=0)
        margin = np.inf if shape.depth == 1 else _MARGIN * (high - low)
        fence, nothing = np.array([low - margin, high + margin]), np.zeros((lags, self.y.shape[1]))
        model = Structure(shape.window, shape.depth, fence, self.limits, nothing)
        if shape.depth == 1:
            return train(model, data, self.penalty)
        linear = self.trained(shape._replace(depth=1)).weights
        start = np.insert(linear, [lags] * (model.size - lags - 1), 0.0, axis=1)
        model = model._replace(linear=linear[:, :-1].mean(axis=0))
        return train(model, data, self.penalty, [start])

    def _stretches(self, signals: np.ndarray, window: int) -> Stretches:
        rows = min(self.rows, len(self.y) - self.first)
        count = -(-rows // _STRETCH)
        steps, folds = rows // count, 4 if count <= 4 else 2
        starts = np.linspace(self.first, len(self.y) - steps, count).astype(int)
        cut = signals[starts[:, None] + np.arange(1 - window, steps + 1)]
        blocks = np.arange(count * steps).reshape(count, steps) * 12 // min(count * steps, 4096)
        held_out = blocks % folds == np.arange(folds)[:, None, None]
        return Stretches(cut, cut[:, window:, -self.y.shape[1] :], held_out)


def _with_limits(trials: _Trials, shapes: list[Shape]) -> _Trials:
    """Saturate each output where its samples pile up, if that improves the free runs.

    They also pile up at a steady state. Only at a limit does the system press on beyond the level.
    A clipped signal needs less proof of either kind.
    """
    for plateau in plateaus(trials.y):
        limited = replace(trials, limits=trials.limits.copy(), done={})
        limited.limits[plateau.side, plateau.output] = plateau.level
        gains = [np.log(trials.error(shape) / limited.error(shape)) for shape in shapes]
        if np.mean(gains) <= (-0.2 if plateau.clipped else 0.04 if plateau.sharp else 0.2):
            continue
        best = min(shapes, key=limited.error)
        doubt = np.clip(4 * limited.trained(best).error ** 0.5, *_LEAST_OVERSHOOT)
        if limited.overshoot(best, plateau) > (0.05 if plateau.clipped else doubt):
            trials = limited
    return trials
