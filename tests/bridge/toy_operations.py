"""A small operation with a known gradient, for the tests of both bridges."""

from dataclasses import dataclass

import numpy as np

from roughsig._engine.bridge import apply

FLAGS = []


class Refusal(ArithmeticError):
    pass


@dataclass(frozen=True)
class Waves:
    """sum over the last axis of w sin(rate x), keeping the cosines and a byte as residuals."""

    rate: float = 2.0

    def outputs(self, x, w):
        return (x.shape[:-1], np.result_type(x, w)), (x.shape, np.float64), ((3,), np.uint8)

    def forward(self, x, w, differentiated):
        FLAGS.append(differentiated)
        if np.isnan(x).any():
            raise Refusal("x holds NaN")
        result = np.asarray((w * np.sin(self.rate * x)).sum(-1), np.result_type(x, w))
        if not differentiated:
            return (result,)
        return result, np.cos(self.rate * x.astype(np.float64)), np.array([1, 2, 255], np.uint8)

    def pullback(self, cotangent, inputs, outputs):
        (x, w), (result, cosines, mark) = inputs, outputs
        assert cotangent.dtype == result.dtype == np.result_type(x, w)
        assert np.array_equal(cosines, np.cos(self.rate * x.astype(np.float64)))
        assert mark.tolist() == [1, 2, 255]
        g = cotangent[..., None]
        by_weight = (g * np.sin(self.rate * x)).reshape(-1, len(w)).sum(0)
        return g * w * self.rate * cosines, by_weight if w.dtype.kind == "f" else None


def waves(x, w, rate=2.0):
    return apply(Waves(rate), x, w)


X = np.random.default_rng(0).normal(size=(4, 3))
W = np.array([0.1, -1.3, 2.7])
VALUE = (W * np.sin(2 * X)).sum(-1)
BY_X = 2 * W * np.cos(2 * X)
BY_W = np.sin(2 * X).sum(0)
