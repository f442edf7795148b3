"""The signature of a path that arrives in chunks."""

from typing import Any

import numpy as np

from roughsig.algebra import tensors
from roughsig.algebra.checks import checked_basis, require_words
from roughsig.algebra.lie import logarithm
from roughsig.paths.gate import as_batch, integer
from roughsig.signatures import blocks
from roughsig.signatures.intervals import segment_scan
from roughsig.signatures.scan import Runs

Array = np.ndarray


class SignatureStream:
    """The signature of every point fed so far, or of the last `window` points.

    Memory is one signature, or about one for each point of the window. On average a point costs the
    same however wide the window is, and nothing is divided out, so errors do not build up. A
    stream works in float64, and pickles.

    >>> stream = SignatureStream(channels=1, depth=2, window=2)
    >>> stream.update([0, 1, 4]).signature().tolist()
    [3.0, 4.5]
    """

    def __init__(self, channels: int, depth: int, window: int | None = None) -> None:
        self.channels, self.depth = integer(channels, "channels"), integer(depth, "depth")
        self.window = None if window is None else integer(window, "window")
        require_words(2 * (self.window or 1), self.channels, self.depth)
        self.count = 0  # points so far
        # The window is cut at a pivot. `_front[k]` is the signature of the k segments before it,
        # and `_back` that from it to point `_read`. The points end at row `_end` of their buffer.
        self._points, self._end = np.zeros((0, self.channels)), 0
        self._front = np.zeros((1, tensors.size(self.channels, self.depth)))
        self._back, self._pivot, self._read = self._front[0], 0, 0

    def update(self, points: Any) -> "SignatureStream":
        """Feed points of shape (length, channels), or one of shape (channels,); returns the stream.

        After an error the stream is as it was.
        """
        chunk = self._checked(points)
        if not len(chunk):
            return self
        if self.window is None:
            joined = np.concatenate([self._points, chunk])
            self._back = self._finite(
                tensors.product(self._back, self._signature(joined), self.channels)
            )
            self._points = joined[-1:].copy()
        else:
            kept = chunk[-self.window :]
            if self._end + len(kept) > len(self._points):
                last = self._last(min(self._end, self.window))
                room = np.empty((len(last) + len(kept), self.channels))
                self._points, self._end = np.concatenate([last, room]), len(last)
                self._points[self._end :] = 0
            self._points[self._end : self._end + len(kept)] = kept
            self._end += len(kept)
        self.count += len(chunk)
        return self

    def signature(self) -> Array:
        """The signature so far, or of the window; of what there is, while the window fills."""
        if self.window is None or not self.count:
            return self._back.copy()
        held, newest = min(self.count, self.window), self.count - 1
        first, unread = self.count - held, newest - self._read
        if 16 * unread > held:  # so much is new that starting afresh is cheaper
            self._read, self._pivot = newest, -1
            return self._finite(self._signature(self._last(held)))
        if first > self._pivot:
            steps, run = (
                np.diff(self._last(held), axis=0),
                Runs(*np.array([[held - 2], [held - 1]])),
            )
            self._front = segment_scan(self.channels, self.depth, -1).every(steps, run)
            self._back, self._pivot = self._front[0], newest
        elif unread:
            self._back = tensors.product(
                self._back, self._signature(self._last(unread + 1)), self.channels
            )
        self._read = newest
        return self._finite(
            tensors.product(self._front[self._pivot - first], self._back, self.channels)
        )

    def logsignature(self, basis: str = "lyndon") -> Array:
        """Its logarithm, in a basis of `logsignature`."""
        return logarithm(self.channels, self.depth, checked_basis(basis))(self.signature())

    def _last(self, count: int) -> Array:
        return self._points[self._end - count : self._end]

    def _signature(self, points: Array) -> Array:
        ends = np.array([0, len(points) - 1])
        return blocks.signatures(points, ends[:1], ends[1:], self.channels, self.depth, True)[0]

    def _checked(self, points: Any) -> Array:
        shape = np.shape(points)
        if shape[:1] == (0,):
            return self._points[:0]
        if not shape or (len(shape) == 1 and self.channels > 1):
            points = np.reshape(
                points if np.ma.isMaskedArray(points) else np.asarray(points), (1, -1)
            )
        batch = as_batch(points, "points")
        if batch.shape or batch.degree or batch.channels != self.channels:
            raise ValueError(f"points must have shape (length, {self.channels}), not {shape}")
        return batch.checked(batch.values, np.float64).values

    def _finite(self, signature: Array) -> Array:
        if not tensors.finite(signature):
            raise ValueError("the signature overflows float64; scale the points down")
        return signature

    def __repr__(self) -> str:
        return (
            f"SignatureStream(channels={self.channels}, depth={self.depth}, window={self.window})"
        )
