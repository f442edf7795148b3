"""Solving dY = sum_i V_i(Y) du^i, written once for NumPy, PyTorch and JAX.

On each segment or block of the control, Y follows an ordinary equation for unit time:
y' = sum_w l_w W_w(y), with l the increment or the log-signature.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from roughsig._engine.bridge import Spec, apply, framework
from roughsig.dynamics.errors import BlowUpError
from roughsig.dynamics.fields import (
    Fields,
    Function,
    as_state,
    autodiff,
    detached,
    field_matrix,
    like,
    taylor,
)
from roughsig.dynamics.stepping import Stepper
from roughsig.paths.gate import Batch, Paths, as_batch, integer, namespace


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
        controls: paths, or rough paths, which give a state at each end of each block by the
            log-ODE method of their degree. Above degree 1 that needs PyTorch or JAX.
        initial: the state (n,), or states (..., n) that broadcast with the controls.
        tol: the steps' estimated errors add up to about tol * max(1, |Y|), or less for a state
            that has stayed small. Choosing steps needs values, so not under `jit` or `vmap`.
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
    zeros = like(model, np.zeros((*shape, 1)))  # PyTorch's jvp refuses a broadcast view
    y = like(model, y) + zeros
    y = y.reshape((len(owners), y.shape[-1]))
    values = batch.values + apply(_FiniteControls(batch.layout()), detached(batch.values))
    blocks = like(model, _blocks(batch, values, owners))
    stepper = Stepper(_matrices(fields, batch, y, batched), y)
    with np.errstate(all="ignore"):
        if not len(owners):
            states = xp.zeros_like(y)[None][[0] * (np.shape(controls)[-2])]
        elif steps is None:
            states = stepper.adaptive(y, blocks, tol, lambda path: batch.label(int(owners[path])))
        else:
            states = stepper.fixed(y, blocks, integer(steps, "steps"))
    finite = like(model, xp.all(xp.isfinite(states), axis=-1))
    states = (states + apply(_FiniteStates(batch.layout(), owners), finite)).swapaxes(0, 1)
    if batch.ragged:
        return [row[: count + bool(batch.degree)] for row, count in zip(states, batch.lengths)]
    return states.reshape((*shape, *states.shape[1:]))


def _model(values: Any, y: Any, initial: Any) -> Any:
    """The argument whose type the solution takes: tensors first, then the more precise."""
    candidates = [values, y] if hasattr(initial, "dtype") else [values]
    return max(candidates, key=lambda x: (framework(x) != "numpy", x.dtype.itemsize))


def _blocks(batch: Batch, values: Any, owners: np.ndarray) -> Any:
    """Increments or log-signatures as (steps, paths, width), zero past the end of a path."""
    lengths, starts = batch.lengths[owners], batch.offsets[owners]
    index = np.arange(lengths.max(initial=0))[:, None]
    rows = values[starts + np.minimum(index, lengths - 1)]
    return rows * like(rows, index < lengths)[..., None] if batch.degree else rows[1:] - rows[:-1]


def _matrices(fields: Fields, batch: Batch, y: Any, batched: bool) -> Function:
    """From states to W_w(y) as (paths, n, words), for the words of a block."""
    matrix = field_matrix(fields, batch.channels)
    if batch.degree > 1:
        one = (lambda y: matrix(y[None])[0]) if batched else matrix
        return autodiff(y).vmap(lambda y: taylor(one, lambda z: z, batch.degree, y)[1].T)
    if batched:
        return matrix
    if len(y) == 1:
        return lambda y: matrix(y[0])[None]
    if framework(y) == "numpy":
        return lambda y: np.array([matrix(state) for state in y])
    if framework(y) == "torch" and not _vectorises(matrix, y):
        return lambda y: namespace(y).stack([matrix(state) for state in y])
    return autodiff(y).vmap(matrix)


def _vectorises(matrix: Function, y: Any) -> bool:
    """PyTorch's vmap refuses a field that branches on the state, or writes it in place."""
    try:
        autodiff(y).vmap(matrix)(y)
    except RuntimeError:
        return False
    return True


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
