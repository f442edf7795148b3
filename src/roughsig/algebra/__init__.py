"""Words, truncated tensors and Lie elements.

A tensor is a flat row of levels 1..depth, as `signature` gives it, and leading axes broadcast.
Level 0 is implied: 1 in a signature, 0 in a Lie element. Framework tensors keep their gradients.
"""

from roughsig.algebra.functionals import Functional, antipode, deconcatenate, shuffle
from roughsig.algebra.letters import SemimartingaleAlgebra
from roughsig.algebra.lie import change_basis
from roughsig.algebra.public import (
    bracket,
    brownian_signature,
    dilate,
    exp,
    inverse,
    left_adjoint,
    log,
    product,
    right_adjoint,
)

__all__ = [
    "Functional",
    "SemimartingaleAlgebra",
    "antipode",
    "bracket",
    "brownian_signature",
    "change_basis",
    "deconcatenate",
    "dilate",
    "exp",
    "inverse",
    "left_adjoint",
    "log",
    "product",
    "right_adjoint",
    "shuffle",
]
