"""Any shapes, types and magnitudes give the right number or a clear refusal."""

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st

import roughsig as rs

KERNELS = [
    {},
    {"static": rs.RBF(1.0)},
    {"weights": lambda k: 1.0},
    {"solver": rs.LogPDE(1, 1)},
]


@pytest.mark.filterwarnings("error")
@settings(max_examples=300)
@given(
    lengths=st.lists(st.sampled_from([1, 2, 3, 4, 5, 9, 33, 66]), min_size=1, max_size=10),
    channels=st.sampled_from([1, 2, 3, 7, 17]),
    exponents=st.lists(
        st.sampled_from([-300, -160, -30, -3, 0, 0, 0, 6, 30, 160, 300]), min_size=2
    ),
    dtype=st.sampled_from([np.float32, np.float64]),
    options=st.sampled_from(KERNELS),
    normalize=st.booleans(),
)
def test_right_or_refused(lengths, channels, exponents, dtype, options, normalize):
    rng, limit = np.random.default_rng(0), 30 if dtype is np.float32 else 300
    sizes = 10.0 ** np.resize(exponents, len(lengths)).clip(-limit, limit)
    paths = [
        reference.brownian(rng, 1, n, channels, s)[0].astype(dtype) for n, s in zip(lengths, sizes)
    ]
    try:
        found = rs.SignatureKernel(normalize=normalize, **options).gram(paths)
    except (rs.AccuracyError, ValueError) as error:
        assert sizes.max() > 1 and ("rescale" in str(error) or "bandwidth" in str(error))
        return
    assert found.dtype == dtype and (found == found.T).all()
    ends = [path.astype(float) for path in (paths[0], paths[-1])]
    truth = reference.gram(ends, None, reference.rbf(1.0) if "static" in options else None)
    norm = np.sqrt(truth[0, 0] * truth[1, 1])
    assert abs(found[0, -1] * (norm if normalize else 1) - truth[0, 1]) <= 1e-6 * norm
