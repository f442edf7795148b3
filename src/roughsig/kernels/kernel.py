"""The signature kernel's settings, and its public calls."""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from roughsig._engine.bridge import framework, traceable
from roughsig._engine.cuda import device_index
from roughsig.kernels.plan import Plan, make_plan
from roughsig.kernels.request import Request
from roughsig.kernels.routes.jumps import Jumps
from roughsig.kernels.solution import Solution, solve_on_grid
from roughsig.kernels.solvers import PredictorCorrector, Solver
from roughsig.kernels.static import Linear, Static
from roughsig.kernels.weights import checked_weights
from roughsig.paths.gate import Paths, integer


@dataclass(frozen=True)
class SignatureKernel:
    """k(x, y) = <S(x), S(y)>, the inner product of two paths' signatures, to a named accuracy.

    Args:
        static: a static kernel such as `RBF`, in whose feature space the paths are taken; or a
            function from points (n, channels) and (m, channels) to their (n, m) matrix.
        tol: the error allowed. It counts against max(1, |k|) pair by pair, against
            sqrt(k(x, x) k(y, y)) in a Gram matrix, and is absolute when normalised. Where float64
            cannot deliver it, the call raises `AccuracyError`.
        normalize: divide by sqrt(k(x, x) k(y, y)), which may be past the range of a float.
        weights: nonnegative w_0..w_M for the levels, or a function k -> w_k, summed to `tol`.
        solver: `LogPDE` or `PredictorCorrector`, to fix the approximation yourself.
        device: "cuda", to compute on a GPU for arrays on the host. Those on a GPU need no setting.

    Arrays give arrays. PyTorch and JAX tensors give tensors, with gradients.

    >>> x = [[0.0, 0.0], [1.0, 0.0], [1.0, 1.0]]
    >>> round(float(SignatureKernel()(x, x)), 5)
    5.19651
    """

    static: Static | Callable[[Any, Any], Any] | None = None
    tol: float = 1e-6
    normalize: bool = False
    weights: Sequence[float] | Callable[[int], float] | None = None
    solver: Solver | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.static, type) or not (
            self.static is None or isinstance(self.static, Static) or callable(self.static)
        ):
            raise TypeError(
                f"static must be a kernel such as RBF(1.0), or a function, not {self.static!r}"
            )
        if not isinstance(self.tol, numbers.Real):
            raise TypeError(f"tol must be a number, not {self.tol!r}")
        if not 0 < self.tol < 1:
            raise ValueError(f"tol must lie between 0 and 1, not {self.tol}")
        if not isinstance(self.normalize, bool | np.bool_):
            raise TypeError(f"normalize must be True or False, not {self.normalize!r}")
        if not (self.solver is None or isinstance(self.solver, Solver)):
            raise TypeError(f"solver must be LogPDE or PredictorCorrector, not {self.solver!r}")
        if device_index(self.device) is not None:
            object.__setattr__(self, "device", str(self.device))
        object.__setattr__(self, "tol", float(self.tol))
        object.__setattr__(self, "normalize", bool(self.normalize))
        if (
            not (self.weights is None or callable(self.weights))
            and framework(self.weights) == "numpy"
        ):
            object.__setattr__(self, "weights", checked_weights(self.weights))

        if isinstance(self.static, Jumps) and not (self.weights is None and self.solver is None):
            raise ValueError("the semimartingale kernel has no levels, weights or solver")
        linear = self.static is None or isinstance(self.static, Linear)
        if isinstance(self.solver, PredictorCorrector) and not (linear and self.weights is None):
            raise ValueError("PredictorCorrector takes no static kernel and no weights; use LogPDE")
        if self.solver and not linear and np.max(self.solver.degree) > 1:
            raise ValueError(
                "degrees above 1 need the linear kernel, since a static kernel's feature space has "
                "no explicit log-signatures; use degree 1, or leave out the solver"
            )

    @traceable
    def __call__(self, x: Paths, y: Paths) -> Any:
        """The kernel pair by pair. Leading axes broadcast."""
        return Request.of(self, x, y, gram=False).run()

    @traceable
    def gram(self, X: Paths, Y: Paths = None) -> Any:
        """The kernel of every pair, with the leading axes of X and then those of Y.

        Without Y it takes half the work, and is exactly symmetric and positive semidefinite.
        """
        return Request.of(self, X, Y, gram=True).run()

    @traceable
    def levels(self, x: Paths, y: Paths, depth: int | None = None) -> Any:
        """The terms <S^k(x), S^k(y)> for k = 0..depth, pair by pair, along a last axis.

        They are neither weighted nor normalised. `depth` defaults to that of a list of weights.
        """
        if depth is None:
            if self.weights is None or callable(self.weights):
                raise ValueError("give a depth: only a list of weights has one of its own")
            depth = len(self.weights) - 1
        ones = (1.0,) * (integer(depth, "depth", 0) + 1)
        plain = SignatureKernel(self.static, self.tol, False, ones, self.solver, self.device)
        return Request.of(plain, x, y, gram=False, apart=True).run()

    def plan(self, X: Paths, Y: Paths = None) -> Plan:
        """What `gram(X, Y)` would do, with its estimated error, time and memory. Print it."""
        return make_plan(Request.of(self, X, Y, gram=True))

    def solve(self, x: Paths, y: Paths, depth: int | None = None) -> Solution:
        """u, phi and psi of Theorem 3 at every node of one pair's grid.

        phi has the levels of y's degree and psi those of x's, or both go to `depth`.
        """
        if isinstance(self.static, Jumps):
            raise ValueError("the semimartingale kernel has no phi or psi; call it on prefixes")
        depth = None if depth is None else integer(depth, "depth", 0)
        return solve_on_grid(Request.of(self, x, y, gram=False), depth)


def semimartingale_kernel(
    time: bool = False, tol: float = 1e-6, normalize: bool = False
) -> SignatureKernel:
    """The inner product of whole semimartingale signatures, in jump mode.

    A letter has the squared norm 1 / (the product of its multiplicities' factorials), so two jumps
    pair as exp(<dx, dy>) - 1. With `time`, the first channel is time, as `add_time` leaves it.

    >>> round(float(semimartingale_kernel()([0.0, 0.5, 1.0], [0.0, 0.5, 0.0])), 8)
    1.0628262
    """
    return SignatureKernel(Jumps(bool(time)), tol, normalize)
