"""A Gram matrix in stages that can run on different machines: measure, plan, lift, solve tiles.

No stage needs all the paths. The route is planned on witnesses: the extreme paths and a sample.
Each share of the paths then puts it to the planner's own test while it is lifted. A share that
fails names its offenders, which join the witnesses for another round.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from roughsig._engine import memory
from roughsig._engine.cuda import Device, device_index
from roughsig.kernels import evaluate
from roughsig.kernels.call import ROUTES, Call
from roughsig.kernels.custom import Custom
from roughsig.kernels.kernel import SignatureKernel
from roughsig.kernels.lift import Lift, Proposal, Swept
from roughsig.kernels.planner import Choice, Failed, Planner
from roughsig.kernels.problem import Gram, Problem
from roughsig.kernels.request import Request
from roughsig.kernels.routes import blocks
from roughsig.kernels.routes.blocks import Blocks
from roughsig.kernels.routes.explicit import Explicit, Features
from roughsig.kernels.schedule import SECONDS_PER_OPERATION, Lifted, Solved
from roughsig.kernels.solvers import PredictorCorrector
from roughsig.kernels.sources import Products
from roughsig.paths.gate import Batch

_MOST_OFFENDERS = 4
_LEAST_MEASURABLE = 1e-5  # tol; a distance comes from its square, which must stand above rounding
_NOTHING = np.empty(0)


@dataclass(frozen=True, eq=False)
class Share:
    """Some paths of X (side 0) or of Y (side 1), and their positions there."""

    batch: Batch
    side: int
    positions: np.ndarray

    def take(self, chosen: Any) -> "Share":
        batch, positions = self.batch, self.positions[chosen]
        bounds = zip(batch.offsets[:-1][chosen], batch.offsets[1:][chosen])
        values = np.concatenate([batch.values[start:end] for start, end in bounds])
        return self._holding(values, batch.lengths[chosen], positions)

    def joined(self, *others: "Share") -> "Share":
        columns = zip(*((s.batch.values, s.batch.lengths, s.positions) for s in (self, *others)))
        return self._holding(*map(np.concatenate, columns))

    def _holding(self, values: np.ndarray, lengths: np.ndarray, positions: np.ndarray) -> "Share":
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        batch = replace(self.batch, values=values, offsets=offsets, shape=positions.shape)
        return Share(batch, self.side, positions)

    def labels(self) -> list[str]:
        return [f"{'XY'[self.side]}[{position}]" for position in self.positions]


@dataclass(frozen=True)
class Stage:
    """The plan that all shares and tiles follow."""

    kernel: SignatureKernel
    route: Any
    description: str
    seconds: float  # estimated, for one pair
    bytes: float  # of one lifted path

    def record(self) -> dict[str, Any]:
        """All but the kernel, as plain values that `from_record` takes back."""
        route = {name: np.array(value).item() for name, value in asdict(self.route).items()}
        costs = {"seconds": self.seconds, "bytes": self.bytes}
        return {"description": self.description, **costs, type(self.route).__name__: route}

    @classmethod
    def from_record(cls, kernel: SignatureKernel, record: dict[str, Any]) -> "Stage":
        [route] = [kind(**record[kind.__name__]) for kind in ROUTES if kind.__name__ in record]
        return cls(kernel, route, record["description"], record["seconds"], record["bytes"])


@dataclass(frozen=True, eq=False)
class Part:
    """A lifted share: the rows of one path after another's. It pickles."""

    rows: np.ndarray
    lengths: np.ndarray
    labels: list[str]
    dtype: np.dtype
    problem: Problem  # with no pieces left in it
    route: Any
    rule: Any  # None on the explicit route
    source: Products | None  # None if the static kernel supplies it
    norms: np.ndarray | None  # k(x, x) as rows (mantissa, exponent), if results are normalised
    gpu: int | None  # that solves its tiles

    def __sizeof__(self) -> int:
        return self.rows.nbytes + 100 * len(self.labels)


def describe(kernel: SignatureKernel, share: Share) -> str:
    """The kernel in words that are the same in every process."""
    call = Request.of(kernel, share.batch, share.batch, gram=True).call
    function = call.static.function if isinstance(call.static, Custom) else None
    name = getattr(function, "__qualname__", type(function).__qualname__)
    static = name if function else kernel.static
    return (
        f"static={static}, tol={kernel.tol!r}, normalize={kernel.normalize}, "
        f"weights={call.weights}{' and on' * call.endless}, solver={kernel.solver}"
    )


def measure(kernel: SignatureKernel, share: Share) -> np.ndarray:
    """For each path, a row of ways to be hard. The first is its diameter."""
    if isinstance(kernel.solver, PredictorCorrector):
        raise ValueError("PredictorCorrector does not run in tiles; use LogPDE, or kernel.gram")
    pieces = _problem(replace(kernel, solver=None), [share])[0].pieces
    sizes, starts = pieces.sizes, pieces.offsets[:-1]
    sums = [np.add.reduceat(sizes**power, starts) for power in (1, 2, 4)]
    return np.column_stack([pieces.reaches, np.maximum.reduceat(sizes, starts), *sums])


def plan(
    kernel: SignatureKernel, witnesses: Sequence[Share], counts: Sequence[int], failures: int
) -> Stage:
    """The route for `counts` paths on each side. Each earlier failure makes it more cautious."""
    problem, call = _problem(kernel, witnesses)
    n, caution = len(problem.pieces), 1.2 * 2**failures
    pairs = Gram(counts[:1], counts[-1:], len(counts) - 1).count  # type: ignore[arg-type]
    standing = _Standing(**asdict(problem.pairs), pairs=math.ceil(pairs * n / sum(counts)))
    problem = replace(problem, pairs=standing)
    planner = _Planner(problem, sum(counts) / n)
    planner.target /= caution
    if (gpu := device_index(kernel.device)) is not None:
        Device(gpu)  # If there is none, say so now.
        planner.explicit = False
    measurable = planner.merging and problem.tol >= _LEAST_MEASURABLE and failures < 4
    choice = planner.choose()
    if measurable and problem.pieces.counts.max() >= 32:
        choice = _measured_blocks(problem, problem.tol / (2.5 * caution), choice.cost) or choice
    if len(witnesses) == 1 and choice.diagonal is not None:  # An overflow shows here, early.
        paths = np.arange(n)
        evaluate.Scaling(problem, choice.diagonal).results(
            choice.diagonal, paths, paths, call.dtype
        )
    seconds = choice.cost * SECONDS_PER_OPERATION / standing.count
    size = _rows(choice.lift)[0].nbytes / n
    return Stage(kernel, choice.route, choice.route.describe(problem.pieces), seconds, size)


def lift(stage: Stage, share: Share, partner: Share, check: bool) -> Part | np.ndarray:
    """The share, lifted; or, if the route fails a `check` on it, the positions of some offenders.

    `partner` is the widest path of the other side, which sees the most of any error.
    """
    problem, call = _beside(stage.kernel, share, partner)
    lifted = _tested(problem, stage.route) if check else stage.route.lift(problem)
    if lifted is None:
        return _offenders(stage, share, partner)
    paths = np.arange(len(share.batch)) + share.side
    rows, offsets = _rows(lifted)
    offsets = offsets[paths[0] : paths[-1] + 2]
    norms = None
    if problem.normalize:
        diagonal = lifted.solve(paths, paths)
        norms = np.column_stack([diagonal.mantissas, diagonal.exponents])
    rule, source = (lifted.rule, lifted.lifted.source) if isinstance(lifted, Swept) else (None,) * 2
    return Part(
        rows[offsets[0] : offsets[-1]], np.diff(offsets), share.labels(), call.dtype,
        _emptied(problem, 0, str), stage.route, rule,
        source if isinstance(source, Products) else None, norms,
        device_index(stage.kernel.device) if call.on_device else None,
    )  # fmt: skip


def solve(*parts: Part) -> np.ndarray:
    """The tile between two parts; or of one with itself, which takes half the work."""
    first, n, m = parts[0], len(parts[0].labels), len(parts[-1].labels)
    labels = [label for part in parts for label in part.labels]
    problem = _emptied(first.problem, len(labels), labels.__getitem__)
    problem = replace(problem, pairs=Gram((n,), (m,), n * (len(parts) - 1)))
    diagonal, out = None, np.empty((n, m), first.dtype)
    if first.norms is not None:
        norms = np.concatenate([part.norms for part in parts])
        diagonal = Solved(norms[:, :1], norms[:, 1], _NOTHING, _NOTHING)
    with contextlib.nullcontext() if first.gpu is None else Device(first.gpu) as device:
        choice = Choice(first.route, _joined(parts, problem, device), 0, 0, diagonal)
        evaluate.fill(problem, None, choice, out.reshape(-1, 1))
    return out


def _joined(parts: Sequence[Part], problem: Problem, device: Device | None) -> Lift:
    rows, first = np.concatenate([part.rows for part in parts]), parts[0]
    if first.rule is None:
        return Features(problem, first.route.depth, rows)
    offsets = np.cumsum(np.concatenate([[0], *(part.lengths for part in parts)]))
    sources = [part.source or problem.static.source(problem.pieces.channels) for part in parts]
    steps: Any = device.upload(rows) if device else rows
    return Swept(Lifted(steps, offsets, min(sources, key=lambda s: s.side)), first.rule)


@dataclass(frozen=True)
class _Standing(Gram):
    """The pairs of the witnesses, counted as their part of the whole job."""

    pairs: int

    @property
    def count(self) -> int:
        return self.pairs


class _Planner(Planner):
    """Plans for `multiple` times as many paths as it is shown."""

    def __init__(self, problem: Problem, multiple: float) -> None:
        super().__init__(problem, hopeful=False)
        self.multiple = multiple

    def _explicit(self, limit: float | None) -> Choice | None:
        choice = super()._explicit(limit)
        if choice is None or limit is None:
            return choice
        room = max(8 * self.problem.pairs.count, memory.capacity() / 50 / self.multiple)
        return choice if choice.route.bytes(self.problem.pieces) <= room else None


def _problem(kernel: SignatureKernel, shares: Sequence[Share]) -> tuple[Problem, Call]:
    x, y = shares[0].batch, shares[1].batch if shares[1:] else None
    request = Request.of(kernel, x, y, gram=True)
    problem, _ = request.call.problem(request.arrays())
    labels = [label for share in shares for label in share.labels()]
    return replace(problem, label=labels.__getitem__), request.call


def _beside(kernel: SignatureKernel, share: Share, partner: Share) -> tuple[Problem, Call]:
    """All pairs among a share and one path, which comes first if the share is of Y."""
    problem, call = _problem(kernel, [partner, share] if share.side else [share, partner])
    shape = (len(problem.pieces),)
    return replace(problem, pairs=Gram(shape, shape, 0)), call


def _emptied(problem: Problem, paths: int, label: Callable[[int], str]) -> Problem:
    """What solving lifted paths needs of a problem: its settings, and how many paths it has."""
    offsets = np.zeros(paths + 1, np.int64)
    pieces = replace(problem.pieces, values=_NOTHING, offsets=offsets, sizes=_NOTHING)
    return replace(problem, pieces=pieces, label=label)


def _rows(lifted: Lift) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(lifted, Swept):
        return lifted.lifted.steps, lifted.lifted.offsets
    assert isinstance(lifted, Features)
    return lifted.rows, np.arange(len(lifted.rows) + 1)


def _tested(problem: Problem, route: Any) -> Lift | None:
    """The lift along a given route, if that meets `tol`."""
    if isinstance(route, Explicit):
        needed, exact = (features := route.lift(problem)).judge()
        return features if exact and needed <= route.depth else None
    planner = Planner(problem, hopeful=False)
    planner.depth = getattr(route, "depth", 0)
    try:
        lifted = planner.test(Proposal(0.0, problem.tol, route)).lift
    except Failed:
        return None
    return (
        None
        if route.hopeful and not _distance(problem, route, lifted) <= problem.tol / 2
        else lifted
    )


def _measured_blocks(problem: Problem, target: float, limit: float) -> Choice | None:
    """The largest blocks within a `_distance` of `target`, if they cost less than `limit`.

    On long rough paths they are several times fewer than the planner's own bound asks for.
    """
    route = blocks.propose(problem, target, 1.0, True, limit).route
    while route and route.hopeful:
        lifted = route.lift(problem)
        if (cost := route.cost(problem, lifted.lifted.counts)) >= limit:
            break
        if (distance := _distance(problem, route, lifted)) <= target:
            return Choice(route, lifted, cost, 2 * distance) if _tested(problem, route) else None
        shrink = max(0.5, 0.95 * (target / distance) ** (1 / route.degree))
        route = replace(route, size=route.size * shrink)
    return None


def _distance(problem: Problem, route: Blocks, lifted: Lift) -> float:
    """The largest |P(x) - S(x)| / |S(x)|, where P(x) is the product of a path's lifted blocks.

    By Cauchy-Schwarz, no pair's error exceeds the sum of its paths' distances. Blocks of half the
    size stand for S(x); their own distance is 2^-degree of that sought.
    """
    assert isinstance(lifted, Swept)
    coarse, fine = lifted.lifted, replace(route, size=route.size / 2).lift(problem).lifted
    offsets = np.concatenate([coarse.offsets, fine.offsets[1:] + coarse.offsets[-1]])
    both = Swept(
        Lifted(np.concatenate([coarse.steps, fine.steps]), offsets, fine.source), lifted.rule
    )
    p, s = np.arange(2 * len(problem.pieces)).reshape(2, -1)
    solved = both.solve(np.concatenate([p, p, s]), np.concatenate([p, s, s]))
    exponents = solved.exponents.reshape(3, -1)
    pp, ps, ss = solved.mantissas.reshape(3, -1) * np.exp2(exponents - exponents[2])
    return math.sqrt(abs((pp - 2 * ps + ss) / ss).max()) / (1 - 2.0**-route.degree)


def _offenders(stage: Stage, share: Share, partner: Share) -> np.ndarray:
    """Halve a failing share for as long as one half still fails."""
    while (n := len(share.batch)) > _MOST_OFFENDERS:
        for half in (share.take(slice(n // 2)), share.take(slice(n // 2, n))):
            if _tested(_beside(stage.kernel, half, partner)[0], stage.route) is None:
                share = half
                break
        else:
            return share.positions[:: n // _MOST_OFFENDERS]
    return share.positions
