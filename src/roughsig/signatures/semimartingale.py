"""The semimartingale signature of sampled paths."""

import functools
from typing import Any

from roughsig._engine.bridge import apply, traceable
from roughsig.algebra.letters import SemimartingaleAlgebra, join_circuit, step_circuit
from roughsig.paths.gate import Paths, as_batch
from roughsig.paths.transforms import add_time
from roughsig.signatures.operations import Scanned
from roughsig.signatures.public import by_path
from roughsig.signatures.scan import Scan


@traceable
def semimartingale_signature(
    paths: Paths, depth: int, times: Any = None, mode: str = "jump", *, process: bool = False
) -> Any:
    """Iterated Ito integrals against time, the channels, their brackets and their higher jumps.

    In "jump" mode a path stands still between its points, and has letters for jumps of every order.
    In "continuous" mode it samples a continuous one, and letters stop at brackets. There is a time
    letter only if `times` are given, as for `add_time`. `semimartingale_words` names the
    coordinates. With `process=True` there is a row for every point, the first all zero.

    >>> semimartingale_signature([0, 1, 3, 2], 2).tolist()  # [1], [1][1] and [11]
    [2.0, -1.0, 6.0]
    """
    batch = as_batch(paths)
    if batch.degree:
        raise TypeError("a RoughPath has no jumps or brackets; give the path's points")
    algebra = SemimartingaleAlgebra(batch.channels or 1, depth, times is not None, mode)
    algebra.require(int(batch.offsets[-1]) if process else len(batch), batch.dtype.itemsize)
    values = batch.values if times is None else as_batch(add_time(batch, times)).values
    found = apply(Scanned(batch.layout(), _scan, (algebra,), algebra.size, bool(process)), values)
    return (
        by_path(found, batch, batch.lengths)
        if process
        else found.reshape(*batch.shape, algebra.size)
    )


def _scan(algebra: SemimartingaleAlgebra) -> Scan:
    return Scan(step_circuit(algebra), functools.partial(join_circuit, algebra))
