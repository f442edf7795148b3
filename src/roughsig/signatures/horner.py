"""The rule that adds one straight segment to a signature, and its adjoint.

Chen's identity puts a segment z before a signature S as exp(z) S. In Horner's form, with i a letter
and w a word,

    S[iw]    += z[i] q[w, 1]
    q[iw, r]  = S[iw] / r! + z[i] q[w, r + 1],      q[empty, r] = 1 / r!

where q[w, r] is what w hands to words r letters longer, and uses S from before the segment. A word
thus needs only its tail, and costs about one multiply-add for each level above it.

These are plain functions of numbers, so they trace to lanes, to scalars or to a GPU thread.
"""

from roughsig._engine.lanes import Number


def advance(s: Number, z: Number, tail: Number) -> Number:
    """S[iw] after the segment, from S[iw], z[i] and q[w, 1]."""
    return s + z * tail


def retreat(s: Number, z: Number, tail: Number) -> Number:
    """S[iw] before the segment. The pullback recovers it so, and stores nothing."""
    return s - z * tail


def hand_on(s: Number, weight: Number, z: Number, tail: Number) -> Number:
    """q[iw, r], from S[iw], 1 / r!, z[i] and q[w, r + 1]."""
    return s * weight + z * tail


def pull(
    bar: Number, z: Number, tail: Number, z_bar: Number, tail_bar: Number
) -> tuple[Number, Number]:
    """Add the gradient of bar z tail, the product in `advance` and `hand_on`, to z's and tail's."""
    return z_bar + bar * tail, tail_bar + bar * z
