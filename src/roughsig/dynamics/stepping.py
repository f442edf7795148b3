"""Runge-Kutta steps for y' = M(y) b, with b constant on each block, in any framework.

States are (paths, n), M gives (paths, n, width), and blocks are (blocks, paths, width).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from roughsig._engine.bridge import framework
from roughsig.dynamics.errors import BlowUpError
from roughsig.dynamics.fields import Function, autodiff, detached, like
from roughsig.paths.gate import namespace

# Dormand and Prince's pair. Each row weights y and the slopes so far. The sixth gives the step of
# order five, and the last its gap from that of order four.
_ROWS = (
    (1, 1 / 5),
    (1, 3 / 40, 9 / 40),
    (1, 44 / 45, -56 / 15, 32 / 9),
    (1, 19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (1, 9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (1, 35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
    (0, 71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40),
)
_SHORTEST_STEP = 1e-12
_MOST_STEPS = 100_000  # on one block


class Stepper:
    """Steps for states like y. The matrices at the end of a step also begin the next block."""

    def __init__(self, matrices: Function, y: Any) -> None:
        self.matrices, self.xp, self.kind = matrices, namespace(y), framework(y)
        self.rows = [like(y, np.array(row)) for row in _ROWS if self.kind != "jax"]

    def _slope(self, matrices: Any, block: Any) -> Any:
        if self.kind == "numpy":
            return np.einsum("pnd,pd->pn", matrices, block)
        return (matrices * block[:, None, :]).sum(-1)

    def _combine(self, row: int, terms: list[Any]) -> Any:
        """JAX fuses a sum of products; the others pay for each operation, and get one product."""
        if self.kind == "jax":
            return sum(weight * term for weight, term in zip(_ROWS[row], terms) if weight)
        stacked = np.array(terms) if self.kind == "numpy" else self.xp.stack(terms)
        return (self.rows[row] @ stacked.reshape(len(terms), -1)).reshape(terms[0].shape)

    def _step(self, y: Any, first: Any, block: Any) -> tuple[Any, list[Any]]:
        terms = [y, self._slope(first, block)]
        for row in range(5):
            terms.append(self._slope(self.matrices(self._combine(row, terms)), block))
        return self._combine(5, terms), terms

    def _trial(self, y: Any, first: Any, block: Any, h: float, reach: Any) -> tuple[Any, ...]:
        """A step: its end, the matrices and `reach` there, its relative errors, and the greatest.

        `reach` is each path's greatest size so far, up to 1. Smaller values count as that large.
        """
        end, terms = self._step(y, first, block := h * block)
        last = self.matrices(end)
        gap = detached(self._combine(6, [*terms, self._slope(last, block)]))
        size = abs(detached(end))
        reach = self.xp.maximum(reach, _at_most_one(size))
        errors = abs(gap) / (reach + size)
        return end, last, reach, errors, errors.max()

    def fixed(self, y: Any, blocks: Any, steps: int) -> Any:
        """The states at the ends of the blocks, by so many steps on each."""

        def step(y: Any, block: Any) -> Any:
            return self._step(y, self.matrices(y), block)[0]

        if self.kind == "jax":  # as loops of JAX's, which compile once whatever their length
            lax = autodiff(y).lax

            def advance(y: Any, block: Any) -> tuple[Any, Any]:
                y = lax.fori_loop(0, steps, lambda _, y: step(y, block), y)
                return y, y

            return self.xp.concat([y[None], lax.scan(advance, y, blocks / steps)[1]])
        states = [y]
        for block in blocks / steps:
            for _ in range(steps):
                y = step(y, block)
            states.append(y)
        return self.xp.stack(states)

    def adaptive(self, y: Any, blocks: Any, tol: float, label: Callable[[int], str]) -> Any:
        """The same with steps chosen by their error, alike for all paths of the batch."""
        xp, states, first, h = self.xp, [y], self.matrices(y), 1.0
        trial = autodiff(y).jit(self._trial) if self.kind == "jax" else self._trial
        allowed = max(tol / (20 + 2 * len(blocks)), float(xp.finfo(y.dtype).eps))
        reach = _at_most_one(abs(detached(y))) + xp.finfo(y.dtype).smallest_normal
        for index, block in enumerate(blocks):
            left, trials = 1.0, 0
            while left:
                step = left / math.ceil(left / h - 1e-9)
                *reached, errors, worst = trial(y, first, block, step, reach)
                ratio = _known(worst) / allowed
                if ratio <= 1:
                    (y, first, reach), left = reached, left - step
                growth = min(5.0, 0.9 * (ratio + 1e-9) ** -0.2) if ratio < 1e3 else 0.2
                h, trials = min(1.0, step * growth), trials + 1
                if left and (h < _SHORTEST_STEP or trials > _MOST_STEPS):
                    path = int(xp.argmax(xp.where(xp.isnan(errors), math.inf, errors))) // len(y[0])
                    size = _known(abs(detached(y[path])).max())
                    raise _blow_up(label(path), index + 1 - left, size)
            states.append(y)
        return xp.stack(states)


def _at_most_one(sizes: Any) -> Any:
    total = sizes.sum(-1)[:, None]
    return total / (1 + total)


def _known(number: Any) -> float:
    try:
        return float(number)
    except (TypeError, RuntimeError) as error:
        raise TypeError(
            "choosing steps needs values, which jit and vmap hide; pass steps=, such as steps=1"
        ) from error


def _blow_up(path: str, time: float, size: float) -> ValueError:
    if not math.isfinite(size):
        return ValueError("initial has a value that is missing or infinite")
    return BlowUpError(
        f"the solution for {path} blows up at time {time:.6g}, counted in points of the control; "
        f"the state has size {size:.3g}, and the fields are too large, too stiff or undefined there"
    )
