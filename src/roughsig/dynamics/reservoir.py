"""The randomised signature: a fixed random controlled equation whose state stands in for it."""

import functools
import math
import secrets
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from roughsig._engine import memory, threads
from roughsig._engine.bridge import Spec, apply, traceable
from roughsig._engine.lanes import WIDTH, aligned
from roughsig.dynamics.draws import BLOCK, MATRICES, Weights, draw
from roughsig.dynamics.errors import BlowUpError
from roughsig.dynamics.recurrence import ACTIVATIONS, EXPONENTIAL, MAX_ORDER, METHODS, recurrence
from roughsig.paths.gate import Batch, Paths, as_batch, integer, namespace

_LARGEST_STEP = 1e4  # an exponential step costs its size, and overflows long before this


@dataclass(frozen=True)
class RandomizedSignature:
    """Random features of paths: the state Z of an equation whose weights are drawn once.

        form="inside":   dZ = sum_i (A_i phi(Z) + b_i) dx^i
        form="outside":  dZ = sum_i phi(A_i Z + b_i) dx^i

    With the identity activation, <Z(x), Z(y)> / width tends to the signature kernel of
    gain * x and gain * y, with an error like 1 / sqrt(width). Paths are taken as they are: keep
    them of size about 1, and add a time channel if speed along the path matters.

    Args:
        channels: of the paths.
        width: the number of features.
        activation: phi; "tanh", "sigmoid", "relu" or "identity".
        seed: names the weights, the same on every machine. One is drawn if not given.
        form: "inside" or "outside".
        matrices: a signed "permutation", "sparse" (four entries a row) or Gaussian "dense". A step
            costs width, 4 width or width^2 for each channel.
        method: one "euler" or "heun" step a segment or, for the identity, the exact "exponential".
            The default is "heun", and "exponential" for the identity.
        leak: the share of Z - Z_0 that is forgotten before each step, from 0 to 1.
        gain: the root mean square length of the rows of A_i.
        bias: the deviation of the entries of b_i. The default is 1, and 0 for the identity.

    >>> RandomizedSignature(2, 64, seed=0)(np.zeros((5, 100, 2))).shape
    (5, 64)
    """

    channels: int
    width: int
    activation: str = "tanh"
    seed: Any = None
    _: KW_ONLY
    form: str = "inside"
    matrices: str = "permutation"
    method: Any = None
    leak: float = 0.0
    gain: float = 1.0
    bias: Any = None

    def __post_init__(self) -> None:
        linear = self.activation == "identity"
        settled = {
            "channels": integer(self.channels, "channels"),
            "width": integer(self.width, "width"),
            "seed": secrets.randbits(32) if self.seed is None else integer(self.seed, "seed", 0),
            "method": self.method or ("exponential" if linear else "heun"),
            "leak": float(self.leak),
            "gain": float(self.gain),
            "bias": float(not linear if self.bias is None else self.bias),
        }
        for name, value in settled.items():
            object.__setattr__(self, name, value)
        for name, choices in [
            ("activation", tuple(ACTIVATIONS)),
            ("form", ("inside", "outside")),
            ("matrices", MATRICES),
            ("method", METHODS if linear else METHODS[:EXPONENTIAL]),
        ]:
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {getattr(self, name)!r}")
        if not 0 <= self.leak <= 1:
            raise ValueError(f"leak must be between 0 and 1, not {self.leak}")
        for name in "gain", "bias":
            if not 0 <= getattr(self, name) < math.inf:
                raise ValueError(f"{name} must be finite and >= 0, not {getattr(self, name)}")

    @traceable
    def __call__(self, paths: Paths, state: Any = None) -> Any:
        """The final states, (..., width), starting from `state` if given.

        To continue a path, pass its final state, and begin the new piece with its last point.
        """
        batch = as_batch(paths)
        return self._run(batch, state, whole=False).reshape((*batch.shape, self.width))

    @traceable
    def trajectory(self, paths: Paths, state: Any = None) -> Any:
        """The state at every point, (..., length, width); a list for a list of paths."""
        batch = as_batch(paths)
        rows = self._run(batch, state, whole=True)
        if batch.ragged:
            return [rows[start:stop] for start, stop in zip(batch.offsets, batch.offsets[1:])]
        length = batch.offsets[1] if len(batch) else np.shape(paths)[-2]
        return rows.reshape((*batch.shape, int(length), self.width))

    def weights(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A as (channels, width, width), b as (channels, width), and Z_0."""
        memory.require(8 * self.channels * self.width**2, "A as dense matrices", "lower the width")
        return *self._weights.dense(), self._weights.initial[: self.width].copy()

    @functools.cached_property
    def _weights(self) -> Weights:
        return draw(self.channels, self.width, self.matrices, self.gain, self.bias, self.seed)

    def __getstate__(self) -> dict[str, Any]:
        """The weights are laid out for this processor, so another draws them again."""
        return {name: value for name, value in vars(self).items() if name != "_weights"}

    def _run(self, batch: Batch, state: Any, whole: bool) -> Any:
        if batch.degree:
            raise TypeError("a reservoir takes paths of points, not a RoughPath")
        if batch.channels not in (0, self.channels):
            raise ValueError(
                f"paths has {batch.channels} channels but the reservoir has {self.channels}; "
                "the layout is (..., length, channels)"
            )
        rows = batch.values.shape[0] if whole else len(batch)
        what = f"{rows} reservoir states of width {self.width}"
        memory.require(8 * rows * self.width, what, "run it in pieces, passing on `state`")
        if state is None:
            state = self._weights.initial[: self.width]
        xp = namespace(state)
        state = np.asarray(state, float) if xp is np else state
        if state.shape not in ((self.width,), (*batch.shape, self.width)):
            raise ValueError(
                f"state must have shape {(*batch.shape, self.width)}, not {tuple(state.shape)}"
            )
        states = xp.broadcast_to(state, (*batch.shape, self.width)).reshape((-1, self.width))
        return apply(_Run(self, batch.layout(), whole), batch.values, states)


@dataclass(frozen=True)
class _Run:
    """From points and starting states to the final states or, if `whole`, to all of them."""

    reservoir: RandomizedSignature
    layout: Batch
    whole: bool

    def outputs(self, points: Any, states: Any) -> list[Spec]:
        return [((len(points if self.whole else states), self.reservoir.width), self.layout.dtype)]

    def forward(self, points: Any, states: Any, differentiated: bool) -> list[np.ndarray]:
        points, offsets = self.layout.checked(points, np.float64).values, self.layout.offsets
        if not np.isfinite(states).all():
            raise ValueError("state has a value that is missing or infinite")
        seconds, _ = self._cost(points)
        ends, stop = np.array(states, np.float64, order="C"), np.zeros(1, np.int64)
        rows = np.empty((len(points) * self.whole, self.reservoir.width), self.layout.dtype)

        def work(paths: slice) -> None:
            self._advance(points, offsets[paths.start : paths.stop + 1], ends[paths], rows, stop)

        threads.run(work, self._tasks(seconds), seconds, stop)
        largest = np.finfo(self.layout.dtype).max
        if ends.size and not np.abs(ends).max() <= largest:
            path = int(np.argmin((np.abs(ends) <= largest).all(axis=1)))
            bounded = (np.abs(self._states(points, states, path, stop)) <= largest).all(axis=1)
            raise self._overflow(offsets[path] + np.argmin(bounded))
        narrowed = rows.dtype == np.float32 and rows.size
        if narrowed and not np.isfinite([rows.min(), rows.max()]).all():
            raise self._overflow(np.argmin(np.isfinite(rows).all(axis=1)))
        return [rows if self.whole else ends.astype(self.layout.dtype, copy=False)]

    def pullback(self, cotangent: Any, inputs: Any, outputs: Any) -> list[np.ndarray]:
        points, states = self.layout.checked(inputs[0], np.float64).values, inputs[1]
        offsets, stop = self.layout.offsets, np.zeros(1, np.int64)
        cotangent = np.array(cotangent, np.float64, order="C")
        g_points, g_states = np.zeros(points.shape), np.zeros(states.shape)
        if not self.whole:
            g_states, cotangent = cotangent, cotangent[:0]
        (seconds, stages), (_, pull) = self._cost(points), self._compiled()

        def work(paths: slice) -> None:
            for path in range(paths.start, paths.stop):
                own = slice(*offsets[path : path + 2])
                rows = self._states(points, states, path, stop)
                gradients = cotangent[own], g_states[path], g_points[own]
                pull(*self._rule(), points[own], rows, *gradients, *self._scratch(5 + stages), stop)

        threads.run(work, self._tasks(4 * seconds), 4 * seconds, stop)
        return [g_points, g_states]

    def _compiled(self) -> tuple[Any, Any]:
        inside = self.reservoir.form == "inside" or self.reservoir.activation == "identity"
        return recurrence(
            self.reservoir.activation, inside, self.reservoir.matrices == "permutation"
        )

    def _rule(self) -> tuple[Weights, int, float]:
        return self.reservoir._weights, METHODS.index(self.reservoir.method), self.reservoir.leak

    def _scratch(self, states: int) -> tuple[np.ndarray, np.ndarray]:
        work = aligned((states, len(self.reservoir._weights.initial) + BLOCK))
        work.fill(0.0)
        return work, np.zeros(self.reservoir.channels * (1 + WIDTH))

    def _advance(self, points: Any, offsets: Any, states: Any, rows: Any, stop: Any) -> None:
        self._compiled()[0](*self._rule(), points, offsets, states, rows, *self._scratch(3), stop)

    def _states(self, points: Any, states: Any, path: int, stop: Any) -> np.ndarray:
        """One path's trajectory in full precision."""
        own, width = points[slice(*self.layout.offsets[path : path + 2])], self.reservoir.width
        memory.require(8 * len(own) * width, "the gradient of a reservoir", "use shorter paths")
        rows, start = np.empty((len(own), width)), np.array(states[path : path + 1], np.float64)
        self._advance(own, np.array([0, len(own)], np.int64), start, rows, stop)
        return rows

    def _cost(self, points: Any) -> tuple[float, int]:
        """Rough seconds for a run, and the most stages of one step."""
        weights, stages = self.reservoir._weights, 2
        seconds = 2e-10 * len(points) * (weights.values.size + 4 * weights.width)
        if self.reservoir.method == "exponential" and len(points) > 1:
            sizes = weights.norm * np.abs(np.diff(points, axis=0)).sum(axis=1)
            sizes[self.layout.offsets[1:-1] - 1] = 0  # from one path to the next
            if sizes.max() > _LARGEST_STEP:
                raise self._overflow(np.argmax(sizes > _LARGEST_STEP) + 1)
            seconds, stages = seconds * 4 * (1 + sizes.mean()), MAX_ORDER * int(sizes.max() + 2)
        return seconds, stages

    def _tasks(self, seconds: float) -> list[slice]:
        paths = len(self.layout)
        size = max(1, math.ceil(paths / (1 + min(seconds / 2e-4, 16 + seconds / 0.01))))
        return [slice(start, min(start + size, paths)) for start in range(0, paths, size)]

    def _overflow(self, row: Any) -> BlowUpError:
        path = int(np.searchsorted(self.layout.offsets, row, side="right")) - 1
        return BlowUpError(
            f"the reservoir's state overflows at point {row - self.layout.offsets[path]} of "
            f"{self.layout.label(path)}; scale the paths down, or use the tanh activation"
        )
