"""Signatures and log-signatures of runs of segments on a GPU, and their pullbacks."""

import math

import numpy as np

from roughsig._engine.cuda import Device, DeviceArray
from roughsig._engine.cuda_rows import converted
from roughsig._engine.rules import Rule
from roughsig.algebra import lyndon
from roughsig.algebra.circuits import ONE, Builder
from roughsig.algebra.tensors import size
from roughsig.signatures import cuda_sweep
from roughsig.signatures.cuda_circuits import Staged

MOST_CHANNELS = 160  # the pullback keeps a number for each channel and thread in shared memory
WARP = 32
LEAVES = (16, 64)  # the most words of the top level that a thread takes, in a small and a large job
BUSY = 1 << 15  # threads that fill a GPU
SHORTEST_PIECE = 64  # segments
LONG = 2048  # segments that one thread takes as long over as it takes to join pieces
_SECONDS_PER_WORD = 3e-13  # and segment


def _levels(slots: np.ndarray, d: int, depth: int) -> list[np.ndarray]:
    return np.split(slots, [size(d, k) for k in range(depth)])


def _product(d: int, depth: int) -> Rule:
    """Chen's product of two signatures that lie end to end."""
    build = Builder(size(d, depth), size(d, depth))
    a, b = (_levels(half, d, depth) for half in build.inputs)
    levels = [build.new(a[k], ONE, b[k]) for k in range(1, depth + 1)]
    for k, level in enumerate(levels, 1):
        for i in range(1, k):
            build.add(level, a[i].repeat(d ** (k - i)), np.tile(b[k - i], d**i))
    return build.finish(levels)


def _logarithm(d: int, depth: int, basis: str) -> Rule:
    if basis != "tensor":
        return lyndon.conversion(d, depth, "signature", basis)
    build, words = Builder(size(d, depth)), [np.arange(d**k * (k > 0)) for k in range(depth + 1)]
    return build.finish(lyndon._logarithm(build, _levels(build.inputs[0], d, depth), d, words))


def product(device: Device, d: int, depth: int) -> Staged:
    """It joins rows two by two."""
    return Staged(device, _product, d, depth)


def logarithm(device: Device, d: int, depth: int, basis: str) -> Staged:
    return Staged(device, _logarithm, d, depth, basis)


class Runs:
    """The segments `starts[k]:stops[k]` of `values`, whose rows are points, or else increments.

    Runs may overlap. A few long ones are cut into pieces, which are then joined two by two.
    """

    def __init__(
        self, values: DeviceArray, starts: np.ndarray, stops: np.ndarray, depth: int, points: bool
    ) -> None:
        self.values, self.device, self.depth, self.points = values, values.device, depth, points
        self.d = d = values.shape[1]
        self.size, lengths = size(d, depth), stops - starts
        self.longest, self.halvings = int(lengths.max()), 0
        spare = BUSY * LEAVES[0] // (len(starts) * d**depth)
        if self.longest >= LONG and spare >= 4:
            self.halvings = int(math.log2(min(spare, self.longest // SHORTEST_PIECE)))
            cuts = lengths[:, None] * np.arange(2**self.halvings + 1) >> self.halvings
            starts, stops = (
                (starts[:, None] + cuts[:, k]).ravel() for k in (np.s_[:-1], np.s_[1:])
            )
        self.count, self.longest = len(starts), self.longest >> self.halvings
        self.device.require(
            self.count * self.size * values.dtype.itemsize, "these signatures", "lower the depth"
        )
        table = np.zeros(2 * self.count + 1, np.int64)
        table[: self.count], table[self.count : -1] = starts, stops
        self.table = self.device.upload(table)
        self.runs, self.fault = self.table[:-1].reshape(2, self.count), self.table[-1:]
        fans = cuda_sweep.fans_for(d, depth, LEAVES[self.count * d**depth >= BUSY * LEAVES[1] // 2])
        self.threads = self.count * (d**depth // math.prod(fans))
        self.kernels = cuda_sweep.kernels(d, fans, points, values.dtype, WARP)

    def _stages(self) -> list[DeviceArray]:
        """The signatures of the pieces, of pairs of pieces, and so on."""
        stages = [self.device.empty((self.count, self.size), self.values.dtype)]
        arguments = self.values, self.runs, stages[0], self.fault
        self.device.launch(self.kernels[0], self.threads, 2 * WARP, *arguments)
        for _ in range(self.halvings):
            stages.append(product(self.device, self.d, self.depth)(stages[-1], self.fault))
        return stages

    def signatures(self) -> DeviceArray:
        return self._stages()[-1]

    def results(self, basis: str | None, gaps: bool = False) -> list[DeviceArray] | None:
        """Any logarithms, then the signatures; None if they or the values are not all finite.

        A bad value shows in level 1, unless there are `gaps` between the runs.
        """
        if gaps and converted(self.values, self.values.dtype, check=True) is None:
            return None
        found = [self.signatures()]
        if basis:
            rule = logarithm(self.device, self.d, self.depth, basis)
            found.insert(0, rule(found[0], self.fault))
        return None if np.asarray(self.fault)[0] else found

    def pullback(
        self, cotangent: DeviceArray, signatures: DeviceArray, basis: str | None = None
    ) -> DeviceArray:
        """The gradient in the values, from that in the signatures or their logarithms."""
        if basis:
            rule = logarithm(self.device, self.d, self.depth, basis)
            cotangent = rule.pullback(cotangent, signatures)
        stages = self._stages() if self.halvings else [signatures]
        for stage in stages[-2::-1]:
            cotangent = product(self.device, self.d, self.depth).pullback(cotangent, stage)
        gradient = self.device.zeros(self.values.shape, self.values.dtype)
        arguments = self.values, self.runs, stages[0], cotangent, gradient
        self.device.launch(self.kernels[1], self.threads, WARP, *arguments)
        return gradient
