"""The semimartingale kernel's route: the fine grid, where time is split but a jump never is."""

from dataclasses import dataclass

import numpy as np

from roughsig._engine.rows import increments, increments_pullback
from roughsig.kernels.cells.jumps import JumpRule
from roughsig.kernels.errors import AccuracyError
from roughsig.kernels.lift import Proposal, Swept
from roughsig.kernels.pieces import Pieces, split
from roughsig.kernels.problem import Problem
from roughsig.kernels.routes.grid import Grid
from roughsig.kernels.schedule import Lifted
from roughsig.kernels.sources import Products
from roughsig.kernels.static import Static
from roughsig.kernels.tile import Source

_LARGEST_JUMP = 20.0  # one cell then multiplies by up to exp(400)


@dataclass(frozen=True, repr=False)
class Jumps(Static):
    """Takes a static kernel's place, to pair steps as jumps. Only time counts as their size."""

    time: bool

    def source(self, channels: int) -> Source:
        return Products()

    def measure(self, points: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, ...]:
        steps = increments(points[:, 0], offsets) * self.time
        if steps.min() < 0:
            path = np.searchsorted(offsets, row := int(steps.argmin()), side="right") - 1
            raise ValueError(
                f"with time=True the first channel is time, but it decreases at path {path}, point "
                f"{row - offsets[path]}; put time first, as add_time does"
            )
        return steps**2, np.add.reduceat(steps, offsets[:-1]) ** 2


@dataclass(frozen=True)
class JumpGrid(Grid):
    def describe(self, pieces: Pieces) -> str:
        return f"jumps on the fine grid, order {self.order} in time"

    def parts(self, pieces: Pieces, keep_still: bool) -> np.ndarray:
        parts = np.maximum(np.ceil(pieces.sizes / self.step), 1).astype(np.int64)
        parts[pieces.offsets[:-1]] = pieces.counts == 0
        return parts

    def lift(self, problem: Problem) -> Swept:
        assert isinstance(problem.static, Jumps)
        pieces, timeless = problem.pieces, int(not problem.static.time)
        moves = np.pad(increments(pieces.values, pieces.offsets), [(0, 0), (timeless, 0)])
        squares = np.einsum("ij,ij->i", moves[:, 1:], moves[:, 1:])
        if not squares.max() <= _LARGEST_JUMP**2:
            path = int(np.searchsorted(pieces.offsets, squares.argmax(), side="right")) - 1
            raise AccuracyError(
                f"{problem.label(path)} has a jump of {squares.max() ** 0.5:.3g}, and the limit is "
                f"{_LARGEST_JUMP:g}: the kernel grows like exp(jump^2), so rescale the paths"
            )
        parts = self.parts(pieces, True)
        row, offsets = split(pieces, parts)
        shares = np.zeros((len(row), moves.shape[1]))
        shares[np.cumsum(parts)[parts > 0] - 1], shares[:, 0] = 1.0, 1 / parts[row]
        source = Products(min(int(500 / (squares.max() + 4)), 64))  # so that no tile overflows
        lifted = Lifted(moves[row] * shares, offsets, source)

        def unlift(gradient: np.ndarray) -> np.ndarray:
            out = np.zeros_like(moves)
            np.add.at(out, row, gradient * shares)
            return increments_pullback(out[:, timeless:], pieces.offsets)

        twin = Swept(lifted, JumpRule(self.twin_order))
        return Swept(lifted, JumpRule(self.order), unlift, lambda: twin)


def adapt(problem: Problem, proposal: Proposal) -> Proposal:
    """The grid that suits time alone, with the jumps added."""
    route, pieces = JumpGrid(proposal.route.order, proposal.route.step), problem.pieces
    rows = np.add.reduceat(route.parts(pieces, True), pieces.offsets[:-1])
    cost = problem.cells(rows) * (JumpRule(route.order).cost + pieces.channels)
    return Proposal(cost, proposal.error, route)
