"""The planner's choice, for people to read."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from roughsig._engine import memory
from roughsig.kernels.corrector import Corrector
from roughsig.kernels.lift import Swept
from roughsig.kernels.pieces import to_pieces
from roughsig.kernels.planner import Planner
from roughsig.kernels.request import Request
from roughsig.kernels.schedule import SECONDS_PER_OPERATION
from roughsig.kernels.solvers import PredictorCorrector
from roughsig.paths.gate import Paths, as_batch


@dataclass(frozen=True, repr=False)
class Plan:
    """A small, picklable account of how a Gram matrix would be computed."""

    route: str
    pairs: int
    steps: tuple[int, int]  # the fewest and the most pieces that a path is cut into
    error: float  # estimated, on the scale of tol; NaN for Algorithm 1
    seconds: float  # estimated, for one core of a recent server
    memory: float  # estimated bytes, the result included
    _cutter: Any = field(compare=False)

    def __repr__(self) -> str:
        steps = (
            "{:,} to {:,}".format(*self.steps) if len(set(self.steps)) > 1 else f"{self.steps[0]:,}"
        )
        error = "not controlled" if math.isnan(self.error) else f"about {self.error:.0e}"
        return (
            f"route:     {self.route}\n"
            f"partition: {steps} piece{'s' * (self.steps[1] > 1)} a path\n"
            f"pairs:     {self.pairs:,}\n"
            f"error:     {error}\n"
            f"time:      about {self.seconds:.2g} s on one core\n"
            f"memory:    about {memory.readable(self.memory)}"
        )

    def partition(self, path: Paths) -> np.ndarray:
        """Where this plan cuts one path, as indices of points, with fractions inside a segment."""
        route, static, degree, block = self._cutter
        batch = as_batch(path, "path")
        if batch.shape:
            raise ValueError(f"partition takes one path, not a batch of shape {batch.shape}")
        pieces, _ = to_pieces(
            batch.checked(np.asarray(batch.values), np.float64), static, degree, block
        )
        if batch.degree:
            return route.partition(pieces)
        ends = np.minimum(np.arange(pieces.counts[0] + 1) * block, batch.lengths[0] - 1)
        return np.interp(route.partition(pieces), np.arange(len(ends)), ends)


def make_plan(request: Request) -> Plan:
    call = request.call
    if not call.pairs.count:
        raise ValueError("there are no paths to plan for")
    problem, _ = call.problem(request.arrays())
    pieces = problem.pieces
    if isinstance(call.solver, PredictorCorrector):
        choice = Corrector(pieces).choice(replace(problem, normalize=False))
        counts, lifted = pieces.counts, 0
    else:
        choice = Planner(problem).choose()
        lift: Any = choice.lift
        counts = lift.lifted.counts if isinstance(lift, Swept) else np.ones(1, int)
        lifted = (lift.lifted.steps if isinstance(lift, Swept) else lift.rows).nbytes
    result = math.prod(call.shape) * call.dtype.itemsize
    size = result + 2 * (pieces.values.nbytes + lifted) + 150 * min(call.pairs.count, 1 << 19)
    return Plan(
        choice.route.describe(pieces), call.pairs.count, (int(counts.min()), int(counts.max())),
        choice.error, choice.cost * SECONDS_PER_OPERATION, size,
        (choice.route, problem.static, *call.block(0)),
    )  # fmt: skip
