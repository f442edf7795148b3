"""Solvers that fix the approximation: piecewise log-linear paths of a given degree and block."""

from dataclasses import dataclass

from roughsig.paths.gate import integer


@dataclass(frozen=True)
class Solver:
    degree: int | tuple[int, int]
    block: int | tuple[int, int]

    def __post_init__(self) -> None:
        for name in ("degree", "block"):
            value = getattr(self, name)
            if not isinstance(value, tuple | list):
                object.__setattr__(self, name, integer(value, name))
            elif len(value) == 2:
                object.__setattr__(self, name, tuple(integer(side, name) for side in value))
            else:
                raise ValueError(f"{name} must be one integer, or two for x and y, not {value!r}")

    def side(self, side: int) -> tuple[int, int]:
        """The degree and block of x (side 0) or y (side 1)."""
        degree, block = (v[side] if isinstance(v, tuple) else v for v in (self.degree, self.block))
        return degree, block


@dataclass(frozen=True)
class LogPDE(Solver):
    """Theorem 3 of Lemercier and Lyons, solved to the kernel's `tol`.

    Each run of `block` segments is replaced by its log-signature to `degree`; the last run may be
    short. Either argument may be a pair, for x and y. Degrees above 1 need the linear kernel. A
    `RoughPath` keeps its own blocks.
    """


@dataclass(frozen=True)
class PredictorCorrector(Solver):
    """Algorithm 1 of Lemercier and Lyons as printed, on the same blocks as `LogPDE`.

    It takes one step a cell, so `tol` has no effect, and its error falls no faster above degree
    2. It is here to reproduce the paper: it has no gradient, weights or static kernel.
    """
