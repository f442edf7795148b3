"""From a kernel and its arguments to a `Call`: all the checks that need no values."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from roughsig._engine import memory
from roughsig._engine.bridge import apply, framework, placed, to_numpy
from roughsig.kernels import custom
from roughsig.kernels.call import Call
from roughsig.kernels.problem import Gram, Zipped
from roughsig.kernels.static import Linear, Static
from roughsig.kernels.weights import listed_weights
from roughsig.paths.gate import Paths, as_batch, require_same_channels

if TYPE_CHECKING:
    from roughsig.kernels.kernel import SignatureKernel

_LINEAR = Linear()


@dataclass(frozen=True)
class Request:
    call: Call
    inputs: tuple[Any, ...]
    device: str | None

    def run(self) -> Any:
        return apply(placed(self.call, self.device), *self.inputs)

    def arrays(self) -> list[np.ndarray]:
        """The inputs in NumPy, for calls that have no gradient."""
        return [to_numpy(value) for value in self.inputs]

    @classmethod
    def of(
        cls, kernel: "SignatureKernel", x: Paths, y: Paths, gram: bool, apart: bool = False
    ) -> "Request":
        solver, names = kernel.solver, "XY" if gram else "xy"
        uneven = solver is not None and solver.side(0) != solver.side(1)
        if gram and y is None and uneven:
            raise ValueError(
                f"gram(X) needs the same degree and block on both sides to be symmetric, but has "
                f"{solver}; make them equal, or call gram(X, X)"
            )
        batches = [as_batch(x, names[0])]
        if not (gram and y is None) and (y is not x or uneven):
            batches.append(as_batch(y, names[1]))
            require_same_channels(*batches)
        pairs = (Gram if gram else Zipped)(
            batches[0].shape, batches[-1].shape, len(batches[0]) * (len(batches) - 1)
        )
        try:
            count = math.prod(pairs.shape)
        except ValueError:
            raise ValueError(
                f"x has leading axes {pairs.x} and y has {pairs.y}, which do not broadcast; for "
                "every pair, use gram"
            ) from None
        memory.require(8 * count, f"a result of shape {pairs.shape}", "compute it in parts")

        static = kernel.static or _LINEAR
        if not isinstance(static, Static):
            static = custom.Custom(static)
        if not isinstance(static, Linear) and any(batch.degree for batch in batches):
            raise ValueError("a RoughPath has no points, so it needs the linear kernel")
        tensors = static.tensors()
        if tensors:
            static = replace(static, **dict.fromkeys(tensors, 1.0))
        weights: Any = (
            listed_weights(kernel.weights) if callable(kernel.weights) else kernel.weights
        )
        if framework(weights) != "numpy":
            tensors["weights"], weights = weights, None
        values = [batch.values for batch in batches]
        if isinstance(static, custom.Custom) and framework(*values) != "numpy":
            tensors["table"], static = custom.table(static.function, values), Linear()
        call = Call(
            tuple(batch.layout() for batch in batches), pairs, static, kernel.tol, kernel.normalize,
            weights, callable(kernel.weights), solver, apart, tuple(tensors),
        )  # fmt: skip
        return cls(call, (*values, *tensors.values()), kernel.device)
