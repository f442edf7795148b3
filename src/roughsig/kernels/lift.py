"""Paths made ready for one route: what the planner checks, and what the result is taken from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from roughsig._engine.cuda import DeviceArray
from roughsig.kernels import schedule
from roughsig.kernels.cuda import schedule as cuda_schedule
from roughsig.kernels.pieces import Pullback
from roughsig.kernels.schedule import Lifted, Solved
from roughsig.kernels.tile import Rule


class Proposal(NamedTuple):
    cost: float  # in multiply-adds
    error: float  # predicted, relative to the paths' norms
    route: Any


class Lift(Protocol):
    def solve(self, i: np.ndarray, j: np.ndarray) -> Solved:
        """The kernels of paths i[k] and j[k]."""

    def levels(self, i: np.ndarray, j: np.ndarray) -> Solved:
        """Their unweighted terms by level. Only weighted kernels have them."""

    def pullback(self, i: np.ndarray, j: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """The gradient of sum_k seeds[k, :-1] 2^seeds[k, -1] . kernel_k, in the lift's terms."""

    def unlift(self, gradient: np.ndarray) -> np.ndarray:
        """A sum of those gradients, taken back to the pieces."""


@dataclass(frozen=True, eq=False)
class Swept:
    """A lift whose pairs go through a driver."""

    lifted: Lifted
    rule: Rule
    back: Pullback | None = None
    twin: Callable[[], "Swept"] | None = None  # a cruder and independent lift, to compare with
    # If the paths and their order are reversed: which row here is at each row of the original.
    mirror: np.ndarray | slice | None = None

    @property
    def driver(self) -> Any:
        return cuda_schedule if isinstance(self.lifted.steps, DeviceArray) else schedule

    def solve(
        self, i: np.ndarray, j: np.ndarray, border: float = 1.0, watch: bool = False
    ) -> Solved:
        if self.mirror is not None:
            last = len(self.lifted.offsets) - 2
            i, j = last - i, last - j
        return self.driver.solve(self.lifted, self.rule, i, j, border, watch)

    def levels(self, i: np.ndarray, j: np.ndarray) -> Solved:
        return self.driver.solve(self.lifted, replace(self.rule, apart=True), i, j)  # type: ignore[type-var]

    def pullback(self, i: np.ndarray, j: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        return self.driver.solve_pullback(self.lifted, self.rule, i, j, seeds)

    def unlift(self, gradient: np.ndarray) -> np.ndarray:
        assert self.back
        return self.back(gradient)
