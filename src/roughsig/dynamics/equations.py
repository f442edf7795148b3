"""Solving dY = sum_i V_i(Y) du^i, written once for NumPy, PyTorch and JAX.

On each segment or block of the control, Y follows an ordinary equation for unit time:
y' = sum_w l_w W_w(y), with l the increment or the log-signature.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from roughsig._engine.bridge import Spec, apply, framework
from roughsig.dynamics.errors import BlowUpError
from roughsig.dynamics.fields import Fields, as_state, autodiff, field_matrix, like, taylor
from roughsig.paths.gate import Batch, Paths, as_batch, integer, namespace

Velocity = Callable[[Any, Any], Any]  # from states and their blocks to y'

# Dormand and Prince's pair: the last row gives the fifth-order step, and _ERROR its gap from the
# fourth-order one.
_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_SHORTEST_STEP = 1e-12
_MOST_STEPS = 100_000  # on one segment


def solve(
    fields: Fields,
    controls: Paths,
    initial: Any,
    *,
    tol: float = 1e-6,
    steps: int | None = None,
    batched: bool = False,
) -> Any:
    """The solution of dY = sum_i V_i(Y) du^i at every point of the controls, (..., length, n).

    If `initial` or `controls` is a PyTorch or JAX array, so is the result, with gradients to both
    and to whatever the fields close over. A list of controls gives a list.

    Args:
        fields: a function for each channel, from a state (n,) to a vector (n,); or one function
            to the matrix (n, channels) whose columns they are.
        controls: paths, or `RoughPath`s, which give a state at each end of each block by the
            log-ODE method of their degree. Above degree 1 that needs PyTorch or JAX.
        initial: the state (n,), or states (..., n) that broadcast with the controls.
        tol: the steps' estimated errors add up to about tol * max(1, |Y|). Choosing steps needs
            values, so it does not work under `jit` or `vmap`.
        steps: a fixed number of fifth-order steps for each segment or block, in place of `tol`.
        batched: the fields take all states at once, (paths, n). That is much faster in NumPy,
            where they are otherwise called path by path.

    Raises:
        BlowUpError: with the path and the time, counted in points, at which the solution ends.

    >>> solve([lambda y: y], [0.0, 1.0], [1.0]).round(5).tolist()
    [[1.0], [2.71828]]
    """
    batch, y = as_batch(controls, "controls"), as_state(initial)
    if not 0 < tol < 1:
        raise ValueError(f"tol must be between 0 and 1, not {tol}")
    if batch.ragged and not len(batch):
        return []
    try:
        shape = np.broadcast_shapes(batch.shape, tuple(y.shape[:-1]))
    except ValueError:
        shape = None
    if shape is None or (batch.ragged and shape != batch.shape):
        raise ValueError(
            f"initial has shape {tuple(y.shape)}, which is neither one state nor one for each of "
            f"the controls, whose leading axes are {batch.shape}"
        )
    xp, model = namespace(y, batch.values), _model(batch.values, y, initial)
    owners = np.broadcast_to(np.arange(len(batch)).reshape(batch.shape), shape).ravel()
    y = like(model, y) + like(
        model, np.zeros((*shape, 1))
    )  # PyTorch's jvp refuses a broadcast view
    y = y.reshape((len(owners), y.shape[-1]))
    values = batch.values + apply(_FiniteControls(batch.layout()), _detached(batch.values))
    blocks = like(model, _blocks(batch, values, owners))
    velocity = _velocity(fields, batch, y, batched)
    with np.errstate(all="ignore"):
        if not len(owners):
            states = xp.zeros_like(y)[None][[0] * (np.shape(controls)[-2])]
        elif steps is None:
            states = _adaptive(
                velocity, y, blocks, tol, lambda path: batch.label(int(owners[path]))
            )
        else:
            states = _fixed(velocity, y, blocks, integer(steps, "steps"))
    finite = like(model, xp.all(xp.isfinite(states), axis=-1))
    states = xp.moveaxis(states + apply(_FiniteStates(batch.layout(), owners), finite), 0, 1)
    if batch.ragged:
        return [row[: count + bool(batch.degree)] for row, count in zip(states, batch.lengths)]
    return states.reshape((*shape, *states.shape[1:]))


def _model(values: Any, y: Any, initial: Any) -> Any:
    """The argument whose type the solution takes: tensors first, then the more precise."""
    candidates = [values, y] if hasattr(initial, "dtype") else [values]
    return max(candidates, key=lambda x: (framework(x) != "numpy", x.dtype.itemsize))


def _detached(x: Any) -> Any:
    if framework(x) == "jax":
        return autodiff(x).lax.stop_gradient(x)
    return x.detach() if framework(x) == "torch" else x


def _blocks(batch: Batch, values: Any, owners: np.ndarray) -> Any:
    """Increments or log-signatures as (steps, paths, width), zero past the end of a path."""
    lengths, starts = batch.lengths[owners], batch.offsets[owners]
    index = np.arange(lengths.max(initial=0))[:, None]
    rows = values[starts + np.minimum(index, lengths - 1)]
    return rows * like(rows, index < lengths)[..., None] if batch.degree else rows[1:] - rows[:-1]


def _velocity(fields: Fields, batch: Batch, y: Any, batched: bool) -> Velocity:
    matrix = field_matrix(fields, batch.channels)
    if batch.degree > 1:
        one = (lambda y: matrix(y[None])[0]) if batched else matrix
        return autodiff(y).vmap(lambda y, log: log @ taylor(one, lambda z: z, batch.degree, y)[1])
    if batched:
        matrices = matrix
    elif framework(y) != "numpy":
        matrices = autodiff(y).vmap(matrix)
    else:

        def matrices(y: Any) -> Any:
            return np.array([matrix(state) for state in y])

    if framework(y) == "numpy":
        return lambda y, du: np.einsum("pnd,pd->pn", matrices(y), du)
    return lambda y, du: (matrices(y) * du[:, None, :]).sum(-1)


def _combine(weights: tuple[float, ...], slopes: list[Any]) -> Any:
    first, *rest = (weight * slope for weight, slope in zip(weights, slopes) if weight)
    return sum(rest, first)


def _step(velocity: Velocity, y: Any, block: Any) -> tuple[Any, list[Any]]:
    slopes, stage = [], y
    for weights in _STAGES:
        slopes.append(velocity(stage, block))
        stage = y + _combine(weights, slopes)
    return stage, slopes


def _trial(velocity: Velocity, y: Any, block: Any, h: float) -> tuple[Any, Any]:
    """A step, and each path's estimated relative error."""
    xp, (end, slopes) = namespace(y), _step(velocity, y, block := h * block)
    gap = _detached(_combine(_ERROR, [*slopes, velocity(end, block)]))
    size = xp.abs(_detached(end))  # size * 0 is NaN if the step overflowed
    return end, xp.max(xp.abs(gap) / xp.where(size > 1, size, 1.0) + size * 0, axis=-1)


def _adaptive(velocity: Velocity, y: Any, blocks: Any, tol: float, label: Any) -> Any:
    """Steps chosen by their error, the same for all paths so that the fields see one batch."""
    xp, states, trial, h = namespace(y), [y], partial(_trial, velocity), 1.0
    if framework(y) == "jax":
        trial = autodiff(y).jit(trial)
    allowed = max(tol / (10 + len(blocks)), float(xp.finfo(y.dtype).eps))
    for index, block in enumerate(blocks):
        left, trials = 1.0, 0
        while left:
            step = left / math.ceil(left / h - 1e-9)
            end, errors = trial(y, block, step)
            ratio = _known(xp.max(errors)) / allowed
            if ratio <= 1:
                y, left = end, left - step
            h = min(1.0, step * (min(5.0, 0.9 * (ratio + 1e-9) ** -0.2) if ratio < 1e3 else 0.2))
            trials += 1
            if left and (h < _SHORTEST_STEP or trials > _MOST_STEPS):
                path = int(xp.argmax(xp.where(xp.isnan(errors), math.inf, errors)))
                size = _known(xp.max(xp.abs(y[path])))
                if not math.isfinite(size):
                    raise ValueError("initial has a value that is missing or infinite")
                raise BlowUpError(
                    f"the solution for {label(path)} blows up at time {index + 1 - left:.6g}, "
                    f"counted in points of the control; the state has size {size:.3g}, and the "
                    "fields are too large, too stiff or undefined there"
                )
        states.append(y)
    return xp.stack(states)


def _known(number: Any) -> float:
    try:
        return float(_detached(number))
    except (TypeError, RuntimeError) as error:
        raise TypeError(
            "choosing steps needs values, which jit and vmap hide; pass steps=, such as steps=1"
        ) from error


def _fixed(velocity: Velocity, y: Any, blocks: Any, steps: int) -> Any:
    xp, states = namespace(y), [y]
    if framework(y) == "jax":  # as loops of JAX's, which compile once whatever their length
        lax = autodiff(y).lax

        def advance(y: Any, block: Any) -> tuple[Any, Any]:
            y = lax.fori_loop(0, steps, lambda _, y: _step(velocity, y, block)[0], y)
            return y, y

        return xp.concat([y[None], lax.scan(advance, y, blocks / steps)[1]])
    for block in blocks / steps:
        for _ in range(steps):
            y = _step(velocity, y, block)[0]
        states.append(y)
    return xp.stack(states)


@dataclass(frozen=True)
class _FiniteControls:
    """A check that also runs under `jit`. Its result is a zero, which must be used to keep it."""

    layout: Batch

    def outputs(self, values: Any) -> list[Spec]:
        return [((), values.dtype)]

    def forward(self, values: Any, differentiated: bool) -> list[np.ndarray]:
        self.check(values)
        return [np.zeros((), values.dtype)]

    def pullback(self, *_: Any) -> list[None]:
        return [None]

    def check(self, values: Any) -> None:
        self.layout.checked(values)


@dataclass(frozen=True)
class _FiniteStates(_FiniteControls):
    """The same for flags of shape (points, paths), which are 1 where the state is finite."""

    owners: np.ndarray

    def check(self, values: Any) -> None:
        if values.all():
            return
        point, path = np.argwhere(values == 0)[0]
        if not point:
            raise ValueError("initial has a value that is missing or infinite")
        raise BlowUpError(
            f"the solution for {self.layout.label(self.owners[path])} blows up by time {point}, "
            "counted in points of the control; if it should not, raise steps or leave it out"
        )
