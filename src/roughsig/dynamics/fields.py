"""Vector fields that the user writes, and their calculus by PyTorch's or JAX's derivatives."""

import importlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from roughsig._engine.bridge import framework
from roughsig.paths.gate import integer, namespace

Function = Callable[[Any], Any]
Fields = Function | Sequence[Function]


def transport(field: Function, function: Function) -> Function:
    """The function Vf(y) = Df(y) V(y), for a PyTorch or JAX state y."""

    def transported(y: Any) -> Any:
        return _along(function, y, _value(field, y, y.shape, "the field"))

    return transported


def bracket(v: Function, u: Function) -> Function:
    """The field [V, U] = DU V - DV U, for a PyTorch or JAX state."""
    return lambda y: transport(v, u)(y) - transport(u, v)(y)


@dataclass(frozen=True, eq=False)
class Readout:
    """A linear functional of signatures: `constant` plus the sum over words w of W_w S_w.

    `weights` has one row for each coordinate of a signature, and a row has the shape of f.
    """

    constant: Any
    weights: Any
    channels: int
    depth: int

    def __call__(self, signatures: Any) -> Any:
        """Apply it to signatures of its depth or more, such as those of `prefix_signatures`."""
        if isinstance(signatures, list):
            return [self(item) for item in signatures]
        size, level, given = 0, 0, signatures.shape[-1]
        while size < given:
            level += 1
            size += self.channels**level
        if size != given or level < self.depth:
            raise ValueError(
                f"signatures of {self.channels} channels to depth {self.depth} have "
                f"{self.weights.shape[0]} coordinates, but these have {given}"
            )
        xp = namespace(self.weights, signatures)
        used = like(self.weights, signatures[..., : self.weights.shape[0]])
        return self.constant + xp.tensordot(used, self.weights, axes=1)


def expand(fields: Fields, initial: Any, depth: int, function: Function | None = None) -> Readout:
    """The readout W(V, f, M, x) for which f(Y_t) = W(S(u)_t) + O(t^(M + 1)).

    Here dY = sum_i V_i(Y) du^i from Y_0 = x, and the word i_1..i_k has the weight
    V_i1(V_i2(... V_ik f))(x). It is differentiable in x and in whatever the fields close over.

    Args:
        fields: as for `solve`, each taking one state.
        initial: x, a PyTorch or JAX vector, which chooses where the derivatives come from.
        depth: M.
        function: f, with values of any shape. The default is the identity.
    """
    depth, initial = integer(depth, "depth"), as_state(initial)
    if initial.ndim != 1:
        raise ValueError(f"initial must be one state, but has shape {tuple(initial.shape)}")
    channels = np.shape(fields(initial))[-1] if callable(fields) else len(fields)
    matrix = field_matrix(fields, channels)
    constant, weights = taylor(matrix, function or (lambda y: y), depth, initial)
    return Readout(constant, weights, channels, depth)


def taylor(matrix: Function, function: Function, depth: int, y: Any) -> tuple[Any, Any]:
    """f(y), and W_w(y) for the words of levels 1 to depth. W_iw is the transport of W_w by V_i."""
    transforms = autodiff(y)

    def levels(depth: int, y: Any) -> list[Any]:
        if not depth:
            return [function(y)]
        along = transforms.vmap(lambda v: _along(lambda z: levels(depth - 1, z), y, v), 1)
        return [function(y), *along(matrix(y))]

    constant, *rest = levels(depth, y)
    rows = [w.reshape((math.prod(w.shape[: k + 1]), *constant.shape)) for k, w in enumerate(rest)]
    return constant, namespace(y).concat(rows)


def field_matrix(fields: Fields, channels: int) -> Function:
    """One function from states (..., n) to the checked matrices (..., n, channels) of V_i."""
    if callable(fields):
        return lambda y: _value(fields, y, (*y.shape, channels), "fields")
    if not isinstance(fields, Sequence) or not all(map(callable, fields)):
        raise TypeError(f"fields must be a function or a list of functions, not {fields!r}")
    if len(fields) != channels:
        raise ValueError(
            f"there are {len(fields)} fields but the controls have {channels} channels; give one "
            "field for each, and add a time channel for a drift"
        )
    named = [(field, f"fields[{i}]") for i, field in enumerate(fields)]

    def matrix(y: Any) -> Any:
        columns = [_value(field, y, y.shape, name) for field, name in named]
        if isinstance(y, np.ndarray):  # four times as quick as np.stack
            return np.array(columns).transpose((*range(1, y.ndim + 1), 0))
        return namespace(y).stack(columns, axis=-1)

    return matrix


def autodiff(y: Any) -> Any:
    """The module that has `jvp` and `vmap` for this state."""
    if framework(y) == "numpy":
        raise TypeError(
            "this needs derivatives of the fields, which come from PyTorch or JAX; pass the state "
            "as a tensor or a JAX array, and write the fields in that framework"
        )
    return importlib.import_module("torch.func" if framework(y) == "torch" else "jax")


def as_state(state: Any) -> Any:
    """Floating-point states, with the coordinates on the last axis."""
    xp = namespace(state)
    state = np.asarray(state) if xp is np else state
    if xp.isdtype(state.dtype, "integral"):
        state = state * 1.0
    if not xp.isdtype(state.dtype, "real floating"):
        raise TypeError(f"the initial state must hold real numbers, not {state.dtype}")
    if state.shape[-1:] == (0,):
        raise ValueError("the initial state must have at least one coordinate")
    return state if state.ndim else state[None]


def like(model: Any, value: Any) -> Any:
    """`value` in the framework and type of `model`, keeping its gradient."""
    xp = namespace(model, value)
    if framework(value) != "numpy":
        return xp.astype(value, model.dtype, copy=False)
    if framework(model) == "torch":
        return model.new_tensor(np.asarray(value).copy())
    return xp.asarray(value, dtype=model.dtype)


def detached(x: Any) -> Any:
    """The same values, with no gradient."""
    if framework(x) == "jax":
        return autodiff(x).lax.stop_gradient(x)
    return x.detach() if framework(x) == "torch" else x


def _along(function: Function, y: Any, direction: Any) -> Any:
    return autodiff(y).jvp(function, (y,), (direction,))[1]


def _value(field: Function, y: Any, shape: tuple[int, ...], name: str) -> Any:
    # A NumPy field may work in place, on its argument or on a buffer of its own.
    value = field(y.copy() if isinstance(y, np.ndarray) else y)
    value = value.copy() if isinstance(value, np.ndarray) else value
    if type(value) is type(y) and value.shape == shape and value.dtype == y.dtype:
        return value
    if framework(y) == "numpy" and framework(value) != "numpy":
        raise TypeError(f"{name} returned a tensor for a NumPy state; pass the state as a tensor")
    if framework(y) != "numpy" and isinstance(value, list | tuple):
        value = namespace(y).stack([like(y, part) for part in value])
    value = np.asarray(value) if framework(value) == "numpy" else value
    if not namespace(value).isdtype(value.dtype, ("real floating", "integral", "bool")):
        raise TypeError(f"{name} must return real numbers, but returned {value!r}")
    value = like(y, value)
    if value.shape == shape:
        return value
    if math.prod(shape) == 1 and not value.shape:  # a number, for a state of one coordinate
        return value.reshape(shape)
    if shape[len(y.shape) :] == (1,) and value.shape == y.shape:  # the one field of one channel
        return value[..., None]
    raise ValueError(
        f"{name} must map a state of shape {tuple(y.shape)} to shape {tuple(shape)}, but returned "
        f"shape {tuple(value.shape)}"
    )
