"""One way from arrays of any framework to a compiled operation and back, with gradients.

An operation knows NumPy alone. `apply` runs it directly on NumPy inputs, and otherwise hands it
to the PyTorch or the JAX side, each of which is imported when its first tensor arrives.
"""

import sys
from collections.abc import Sequence
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

Spec = tuple[tuple[int, ...], DTypeLike]
Framework = Literal["numpy", "torch", "jax"]


class Operation(Protocol):
    """A frozen, picklable pair of a function on NumPy arrays and its pullback.

    Values are unknown while a framework traces, so checks on them belong in `forward`. No method
    may write to its arguments.
    """

    def outputs(self, *inputs: Any) -> Sequence[Spec]:
        """Shape and dtype of each output of `forward`, from the inputs' shapes and dtypes alone."""

    def forward(self, *inputs: Any, differentiated: bool) -> Sequence[NDArray[Any]]:
        """The result, then the residuals that `pullback` needs.

        `differentiated` is false when `pullback` cannot follow; residuals may then be left out.
        """

    def pullback(self, cotangent: Any, inputs: Any, outputs: Any) -> Sequence[NDArray[Any] | None]:
        """The gradient of <cotangent, result> in each input, None standing for zero."""


def apply(operation: Any, *inputs: Any) -> Any:
    """The result of an `Operation`: NumPy for NumPy inputs, else a tensor with gradients.

    Tensors may be mixed with NumPy arrays and numbers, which count as constants. Each gradient
    takes the dtype of its input.
    """
    kind = framework(*inputs)
    if kind == "torch":
        from roughsig._engine import bridge_torch

        return bridge_torch.apply(operation, inputs)
    if kind == "jax":
        from roughsig._engine import bridge_jax

        return bridge_jax.apply(operation, inputs)
    return operation.forward(*map(np.asarray, inputs), differentiated=False)[0]


def framework(*values: Any) -> Framework:
    """The framework whose tensors are among `values`, found without importing any."""
    found: Framework = "numpy"
    for value in values:
        if isinstance(value, np.ndarray):
            continue
        kind: Framework
        if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
            kind = "torch"
        elif "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array):
            kind = "jax"
        else:
            continue
        if found not in ("numpy", kind):
            raise TypeError(
                "the arguments mix PyTorch tensors with JAX arrays; convert them to one framework"
            )
        found = kind
    return found
