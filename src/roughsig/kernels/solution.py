"""The whole solution of Theorem 3 on one pair's grid."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from roughsig._engine import memory
from roughsig._engine.compile import compiled
from roughsig._engine.lanes import WIDTH, aligned, at, call, scalars, splat, view
from roughsig.algebra import tensors
from roughsig.kernels.cells.scalar import ScalarRule
from roughsig.kernels.cells.tensor import TensorRule
from roughsig.kernels.corrector import Corrector
from roughsig.kernels.errors import AccuracyError
from roughsig.kernels.pieces import Pieces
from roughsig.kernels.problem import Problem
from roughsig.kernels.request import Request
from roughsig.kernels.routes import grid
from roughsig.kernels.solvers import PredictorCorrector
from roughsig.kernels.tile import SQUARE, Tile


@dataclass(frozen=True, eq=False)
class Solution:
    """Values at the nodes (s[i], t[j]), which are indices of points, or of a RoughPath's blocks.

    `u[i, j]` is the kernel of x up to s[i] with y up to t[j]. `phi[i, j]` and `psi[i, j]` are flat
    levels 1, 2, ... in the order of `signature`. Under a static kernel they are None.
    """

    s: np.ndarray
    t: np.ndarray
    u: np.ndarray
    phi: np.ndarray | None
    psi: np.ndarray | None


@compiled
def _walk_row(
    routines: tuple[int, int], numbers: tuple[np.ndarray, np.ndarray], x: np.ndarray,
    ys: np.ndarray, nodes: np.ndarray, border: float, edge: int, order: int, columns: np.ndarray,
    scratch: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """One row of cells, each a tile of its own. Column j's node, if any, is `out[nodes[j]]`."""
    (points, width), size = x.shape, out.shape[1] // 2
    y, c = at(view(scratch), SQUARE * width), at(view(scratch), 2 * SQUARE * width)
    a = at(c, SQUARE * SQUARE)
    one: Any = np.intp(1)  # not a constant, which would be another type
    for k in range(edge):
        a[k] = splat(border * (k == 0))
    for k in range(points * width):
        view(scratch)[k] = splat(scalars(x)[k])
    for j in range(len(nodes)):
        b = at(view(columns), j * edge)
        if nodes[j] >= 0:
            out[nodes[j], 0] = scalars(a)[0]
            for w in range(size):
                out[nodes[j], 1 + w] = scalars(b)[(order + 1 + w) * WIDTH]
                out[nodes[j], 1 + size + w] = scalars(a)[(order + 1 + w) * WIDTH]
        for k in range(points * width):
            y[k] = splat(scalars(ys)[j * width + k])
        tile = Tile(
            view(scratch), y, c, a, b, at(a, edge), scalars(numbers[0]), scalars(numbers[1]),
            one, one, one * SQUARE, width,
        )  # fmt: skip
        call(routines[0], (tile,))
        call(routines[1], (tile,))


def _nodes(problem: Problem, route: grid.Grid, border: float) -> np.ndarray:
    """u, phi and psi at the ends of pieces."""
    pieces, lifted = problem.pieces, route.lift(problem).lifted
    tensor = TensorRule(route.order, pieces.channels, max(pieces.degree, 1))
    rule = tensor if pieces.degree > 1 else ScalarRule(route.order)
    parts, overlap, sides = route.parts(pieces, True), lifted.source.overlap, []
    for path in (0, len(pieces) - 1):
        steps = lifted.steps[lifted.offsets[path] : lifted.offsets[path + 1]]
        ends = np.cumsum([0, *parts[pieces.offsets[path] + 1 : pieces.offsets[path + 1]]])
        nodes = np.full(ends[-1] + 1, -1)
        nodes[ends] = np.arange(len(ends))
        sides.append((np.concatenate([steps, np.zeros_like(steps[:1])]), nodes))
    (xs, x_nodes), (ys, y_nodes) = sides
    out = np.empty((x_nodes[-1] + 2, y_nodes[-1] + 1, 1 + 2 * tensor.size))  # the last row is spare
    edge, source, cell = rule.edges[0], lifted.source.compile(False), rule.compile(False)
    routines, numbers = (source.address, cell.address), (source.numbers, cell.numbers)
    memory.require(8 * WIDTH * edge * len(y_nodes), "this grid", "lower the depth")
    columns = aligned(edge * len(y_nodes) * WIDTH)
    scratch = aligned((2 * SQUARE * xs.shape[1] + SQUARE**2 + edge + rule.tape) * WIDTH)
    columns[:] = scratch[:] = 0.0
    for i, node in enumerate(x_nodes):
        _walk_row(
            routines, numbers, xs[i : i + 1 + overlap], ys, y_nodes, border, edge, route.order,
            columns, scratch, out[node],
        )  # fmt: skip
    return out[:-1] / border


def _to_tolerance(problem: Problem) -> np.ndarray:
    """Refine until two solves agree at every node."""
    grid.require_moderate(problem)
    ones, target, before = np.ones(len(problem.pieces)), problem.tol, None
    for border in (1.0, 0.7, 0.83, 0.91, 0.62, 0.55):
        route = grid.propose(problem, target, ones, 0).route
        if problem.pieces.degree > 1:  # level k of phi begins at order k
            route = replace(route, order=route.order + problem.pieces.degree - 2)
        nodes = _nodes(problem, route, border)
        if not np.isfinite(nodes).all():
            raise AccuracyError("the solution overflows float64 on this grid; rescale the paths")
        if (
            before is not None
            and (abs(nodes - before) <= problem.tol * np.maximum(abs(nodes), 1)).all()
        ):
            return nodes
        before, target = nodes, max(target / 1e3, 1e-24)
    raise AccuracyError(
        f"the solution cannot be had to tol={problem.tol:g} at every node in float64, because of "
        "cancellation; allow a larger tol, or rescale the paths"
    )


def _padded(pieces: Pieces, degree: int) -> Pieces:
    """Zero levels leave the paths as they are, but make the cell carry more of phi and psi."""
    extra = tensors.size(pieces.channels, degree) - pieces.values.shape[1]
    return replace(pieces, values=np.pad(pieces.values, [(0, 0), (0, extra)]), degree=degree)


def solve_on_grid(request: Request, depth: int | None) -> Solution:
    call = request.call
    if call.shape:
        raise ValueError(f"solve takes one pair of paths, not batches of shape {call.shape}")
    if call.weights or call.normalize or "weights" in call.settings:
        raise ValueError("solve gives the plain solution; leave out weights and normalize")
    problem, _ = call.problem(request.arrays(), differentiated=True, whole_grid=True)
    pieces, positions, degrees = problem.pieces, [], []
    for side, batch in enumerate((call.batches[0], call.batches[-1])):
        (degree, block), last = call.block(side), int(batch.lengths[0]) - (not batch.degree)
        block = 1 if batch.degree else block
        positions.append(np.minimum(np.arange(0, last + block, block), last))
        degrees.append(batch.degree or degree)
    levels = degrees[::-1] if depth is None else [depth, depth]
    if pieces.degree:
        degree = max(pieces.degree, max(levels) + 1)
        size = 64 * math.prod(map(len, positions)) * (1 + tensors.size(pieces.channels, degree - 1))
        memory.require(
            size, "the solution on this grid", "use longer blocks, or depth=0 for u alone"
        )
        problem = replace(problem, pieces=_padded(pieces, degree))
    else:
        memory.require(
            32 * math.prod(map(len, positions)), "the solution on this grid", "use fewer points"
        )

    if isinstance(call.solver, PredictorCorrector):
        x, y = np.array([[0], [len(pieces) - 1]])
        nodes = np.stack(Corrector(problem.pieces).rows(x, y, 1, np.zeros(1)))
    else:
        nodes = _to_tolerance(problem)
    nodes, half = nodes.astype(call.dtype, copy=False), nodes.shape[2] // 2
    phi, psi = (
        nodes[:, :, start : start + tensors.size(pieces.channels, level)] if pieces.degree else None
        for start, level in zip((1, 1 + half), levels)
    )
    return Solution(positions[0], positions[1], nodes[:, :, 0], phi, psi)
