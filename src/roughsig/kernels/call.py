"""One call of a kernel, as an operation that arrays and tensors alike can go through."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from roughsig._engine.cuda import device_of
from roughsig._engine.rows import Rows, column_products
from roughsig.kernels import custom, evaluate, small
from roughsig.kernels.corrector import Corrector
from roughsig.kernels.errors import AccuracyError
from roughsig.kernels.pieces import Pullback, join, levels_of, to_pieces
from roughsig.kernels.problem import Gram, Pairs, Problem
from roughsig.kernels.routes.blocks import Blocks
from roughsig.kernels.routes.explicit import Explicit
from roughsig.kernels.routes.grid import Grid
from roughsig.kernels.routes.jumps import JumpGrid
from roughsig.kernels.solvers import PredictorCorrector, Solver
from roughsig.kernels.static import Linear, Polynomial, Radial, Static
from roughsig.kernels.weights import checked_weights
from roughsig.paths.gate import Batch
from roughsig.signatures.cuda import MOST_CHANNELS

ROUTES: tuple[Any, ...] = (Grid, Blocks, Explicit, JumpGrid)
_ROUTE_BYTES = 32


def _encode(route: Any) -> np.ndarray:
    """A route as bytes, so that a framework can carry it from the forward call to the pullback."""
    numbers = [ROUTES.index(type(route)), *vars(route).values(), 0, 0]
    return np.array(numbers[:4], np.float64).view(np.uint8)


def _decode(code: np.ndarray) -> Any:
    kind, *numbers = np.frombuffer(np.asarray(code).tobytes())
    route = ROUTES[int(kind)]
    types: list[Any] = [field.type for field in fields(route)]
    return route(*(cast(number) for cast, number in zip(types, numbers)))


@dataclass(frozen=True, eq=False)
class Call:
    """The operation. Its inputs are the values of each batch, then the tensors in `settings`."""

    batches: tuple[Batch, ...]  # x, and y unless it is x
    pairs: Pairs
    static: Static
    tol: float
    normalize: bool
    weights: tuple[float, ...] | None
    endless: bool
    solver: Solver | None
    apart: bool
    settings: tuple[str, ...]

    @property
    def dtype(self) -> np.dtype:
        return np.promote_types(self.batches[0].dtype, self.batches[-1].dtype)

    @property
    def tolerance(self) -> float:
        """`tol`, but no less than four roundings of the result."""
        return max(self.tol, 2.0 ** (-21 if self.dtype == np.float32 else -50))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pairs.shape + (len(self.weights or ()),) * self.apart

    @property
    def on_device(self) -> bool:
        """Whether a GPU has kernels for all of this call."""
        rough = any(
            batch.degree > 1 or self.block(k)[0] > 1 for k, batch in enumerate(self.batches)
        )
        weighted = self.weights is not None or "weights" in self.settings
        return (
            isinstance(self.static, Linear | Radial | Polynomial)
            and not (isinstance(self.solver, PredictorCorrector) or "table" in self.settings)
            and not (rough and (weighted or self.batches[0].channels > MOST_CHANNELS))
        )

    def outputs(self, *inputs: Any) -> list[tuple[tuple[int, ...], Any]]:
        return [(self.shape, self.dtype), ((_ROUTE_BYTES,), np.uint8)]

    def label(self, path: int) -> str:
        x = self.batches[0]
        return x.label(path) if path < len(x) else self.batches[1].label(path - len(x))

    def block(self, side: int) -> tuple[int, int]:
        """The degree and the block that are fixed for x or y."""
        return self.solver.side(side) if self.solver else (1, 1)

    def problem(
        self, inputs: Sequence[Any], differentiated: bool = False, whole_grid: bool = False,
        table_bar: np.ndarray | None = None,
    ) -> tuple[Problem, list[Pullback]]:  # fmt: skip
        """Check the values, and turn them into pieces."""
        settings = dict(zip(self.settings, map(np.asarray, inputs[len(self.batches) :])))
        if device := device_of(inputs):
            inputs = [device.upload(values) for values in inputs[: len(self.batches)]]
        weights = (
            checked_weights(settings.pop("weights")) if "weights" in settings else self.weights
        )
        batches = [batch.checked(values, np.float64) for batch, values in zip(self.batches, inputs)]
        if "table" in settings:
            static: Static = custom.tabulated(settings["table"], table_bar)
            rows = np.split(np.arange(len(settings["table"]), dtype=float), [len(inputs[0])])
            batches = [replace(b, values=r[:, None], channels=1) for b, r in zip(batches, rows)]
        else:
            static = replace(self.static, **settings) if settings else self.static
        largest = static.amplitude * max(static.largest(batch.values) for batch in batches)
        if not 1e-15 * largest <= max(self.tolerance, 1e-13):
            raise AccuracyError(
                f"the static kernel reaches {largest:.1e} on these points, so rounding hides its "
                f"differences at tol={self.tol:g}; centre or rescale the paths"
            )
        # In one channel only the total increment counts, and keeping no more avoids cancellation.
        exact = not whole_grid and not isinstance(self.solver, PredictorCorrector)
        straight = exact and batches[0].channels == 1 and isinstance(static, Linear)
        parts, pullbacks = zip(*(
            to_pieces(batch, static, *((1, 1 << 40) if straight else self.block(side)))
            for side, batch in enumerate(batches)
        ))  # fmt: skip
        fixed = self.solver is not None or any(batch.degree for batch in batches)
        problem = Problem(
            join(*parts) if len(parts) == 2 else parts[0], self.pairs, static,
            self.tolerance, self.normalize, weights, self.endless, self.apart, fixed,
            differentiated, self.label,
        )  # fmt: skip
        return problem, list(pullbacks)

    def _proven(self, inputs: Any, differentiated: bool) -> tuple[Grid, np.ndarray] | None:
        """A small, plain job needs no planner."""
        x, y = self.batches[0], self.batches[-1]
        plain = not (self.weights or self.solver or self.settings or x.degree or y.degree)
        if not (plain and isinstance(self.static, Linear | Radial)):
            return None
        length = (len(inputs[0]) + len(inputs[-1])) / (len(x) + len(y))
        if small.cells(self.pairs, length) > small.MOST_CELLS:
            return None
        offsets = x.offsets
        if len(inputs) == 2:
            offsets = np.concatenate([offsets, y.offsets[1:] + len(inputs[0])])
        return small.attempt(
            np.concatenate(inputs, dtype=np.float64), offsets, self.pairs, self.static,
            self.tolerance, self.normalize, differentiated,
        )  # fmt: skip

    def forward(self, *inputs: Any, differentiated: bool) -> tuple[np.ndarray, ...]:
        device, code = device_of(inputs), np.zeros(_ROUTE_BYTES, np.uint8)
        there = device and isinstance(self.pairs, Gram) and self.pairs.count
        out: Any = (device if there else np).empty(self.shape, self.dtype)  # type: ignore[union-attr]
        if not out.size:
            return out, code
        if not device and (found := self._proven(inputs, differentiated)):
            out.reshape(-1)[:] = found[1]
            return out if out.ndim else out[()], _encode(found[0]) if differentiated else code
        problem, _ = self.problem(inputs, differentiated)
        rows = out.reshape(math.prod(self.pairs.shape), -1)
        if isinstance(self.solver, PredictorCorrector):
            evaluate.fill(problem, None, Corrector(problem.pieces).choice(problem), rows)
        elif differentiated:
            code = _encode(evaluate.evaluate(problem, rows).route)
        else:
            evaluate.evaluate(problem, rows)
        return out if there or out.ndim else out[()], code

    def pullback(self, cotangent: Any, inputs: Any, outputs: Any) -> list[np.ndarray | None]:
        if isinstance(self.solver, PredictorCorrector):
            raise ValueError("PredictorCorrector has no gradient; use LogPDE with the same blocks")
        if not np.size(cotangent):
            return [None] * len(inputs)
        table = np.zeros(np.shape(inputs[-1])) if "table" in self.settings else None
        problem, pullbacks = self.problem(inputs, True, table_bar=table)
        lift = _decode(outputs[1]).lift(problem)
        bar, weights = evaluate.pullback(
            problem, lift, cotangent, outputs[0], "weights" in self.settings
        )
        if bar is None:
            return [None] * len(inputs)
        pieces, gradients = problem.pieces, []
        parts = bar[: (middle := int(pieces.offsets[len(self.batches[0])]))], bar[middle:]
        for part, pullback in zip(parts, pullbacks):
            gradients.append(None if table is not None else pullback(part))
        found = {"weights": weights, "table": table}
        for name, value in zip(self.settings, inputs[len(self.batches) :]):
            if name not in found:
                found[name] = _setting_gradient(name, problem, bar, np.size(value))
            gradients.append(found[name])
        return gradients


def _setting_gradient(name: str, problem: Problem, bar: Rows, size: int) -> np.ndarray:
    """Bandwidths and the linear amplitude only scale the paths, whose gradient is known."""
    pieces, static = problem.pieces, problem.static
    sums = column_products(bar, pieces.values, centred=not pieces.degree)
    if name == "bandwidth":
        assert isinstance(static, Radial)
        shrink = sums[:-1]
        return -(shrink if size > 1 else shrink.sum()) / np.asarray(static.bandwidth)
    if not pieces.degree:
        return sums[-1] / static.amplitude
    stretch = sums @ levels_of(pieces.channels, pieces.degree)
    return stretch / (2 * static.amplitude)
