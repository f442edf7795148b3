"""What lifting paths to blocks needs, on the host or on a GPU alike. Rows are float64."""

from typing import Any

import numpy as np

from roughsig._engine.cuda import DeviceArray
from roughsig.algebra import tensors
from roughsig.signatures import blocks, cuda

Rows = Any


def block_signatures(increments: Rows, offsets: np.ndarray, depth: int) -> Rows:
    """The signature of each run `increments[offsets[b]:offsets[b + 1]]`."""
    if isinstance(increments, DeviceArray):
        return cuda.Runs(increments, offsets[:-1], offsets[1:], depth, False).signatures()
    return blocks.block_signatures(increments, offsets, depth)


def block_signatures_pullback(bar: Rows, increments: Rows, offsets: np.ndarray, depth: int) -> Rows:
    if isinstance(increments, DeviceArray):
        runs = cuda.Runs(increments, offsets[:-1], offsets[1:], depth, False)
        return runs.pullback(bar, runs.signatures())
    return blocks.block_signatures_pullback(bar, increments, offsets, depth)


def log(signatures: Rows, d: int, depth: int) -> Rows:
    if isinstance(signatures, DeviceArray):
        return cuda.logarithm(signatures.device, d, depth, "tensor")(signatures)
    return tensors.log(signatures, d)


def log_pullback(bar: Rows, signatures: Rows, d: int, depth: int) -> Rows:
    if isinstance(signatures, DeviceArray):
        return cuda.logarithm(signatures.device, d, depth, "tensor").pullback(bar, signatures)
    return tensors.log_pullback(bar, signatures, d)


def joined_in_twos(signatures: Rows, d: int, depth: int) -> Rows:
    if isinstance(signatures, DeviceArray):
        return cuda.product(signatures.device, d, depth)(signatures)
    return tensors.product(signatures[::2].copy(), signatures[1::2].copy(), d)
