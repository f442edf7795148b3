import numpy as np

from roughsig._engine.compile import compiled
from roughsig._engine.lanes import WIDTH, aligned, view
from roughsig._engine.unroll import exp2, log2, sqrt, unrolled


@unrolled
def functions(x):
    return exp2(x), log2(x * x + 1.0), sqrt(x * x)


@compiled
def on_lanes(x, out):
    for k in range(len(x) // WIDTH):
        view(out[0])[k], view(out[1])[k], view(out[2])[k] = functions(view(x)[k])


def test_elementary_functions_on_lanes(rng):
    x, out = aligned(4000), aligned((3, 4000))
    x[:] = rng.uniform(-1, 1, 4000) * 10 ** rng.uniform(-8, 2.6, 4000)
    on_lanes(x, out)
    np.testing.assert_allclose(
        out, [np.exp2(x), np.log2(x * x + 1), abs(x)], rtol=2e-14, atol=4e-16
    )
