"""The planner's routes, and results that do not depend on how the work is shared out."""

import pickle

import corpus
import numpy as np
import pytest
import reference

import roughsig as rs

JOBS = {
    "fine grid": (rs.SignatureKernel(), (30, 60, 8)),
    "high-order blocks": (rs.SignatureKernel(tol=1e-3), (14, 1200, 4)),
    "explicit signatures": (rs.SignatureKernel(), (150, 100, 2)),
}


@pytest.mark.parametrize("route", JOBS)
def test_each_route_meets_tol_on_any_number_of_threads(rng, route):
    kernel, shape = JOBS[route]
    paths = reference.brownian(rng, *shape)
    plan = pickle.loads(pickle.dumps(kernel.plan(paths)))
    assert route in plan.route
    assert all(word in str(plan) for word in ("partition", "error", "time", "memory"))
    matrices = []
    for count in (1, 2, 5):
        with rs.threads(count):
            matrices.append(kernel.gram(paths))
    assert (matrices[0] == matrices[1]).all() and (matrices[0] == matrices[2].T).all()
    assert np.linalg.eigvalsh(matrices[0])[0] >= -1e-12 * matrices[0].trace()
    assert corpus.excess(kernel, paths) <= 1


@pytest.mark.parametrize("route", JOBS)
def test_a_prediction_does_not_depend_on_its_batch(rng, route):
    kernel, shape = JOBS[route]
    kernel = rs.SignatureKernel(tol=kernel.tol, normalize=True)
    train, test = reference.brownian(rng, *shape), reference.brownian(rng, *shape)
    test[1:] *= 2.5
    alone, together = kernel.gram(test[:1], train), kernel.gram(test, train)
    np.testing.assert_allclose(alone[0], together[0], atol=kernel.tol, rtol=0)


def test_blocks_are_cut_by_size_and_not_by_index(rng):
    paths = reference.brownian(rng, 14, 4000, 4, 2.0)
    paths[:, 2000:] = paths[:, 2000:2001] + 0.05 * (paths[:, 2000:] - paths[:, 2000:2001])
    cuts = rs.SignatureKernel(tol=1e-3).plan(paths).partition(paths[0])
    assert cuts[0] == 0 and cuts[-1] == 3999
    assert (cuts < 2000).sum() > 5 * (cuts > 2000).sum()


def test_a_lone_long_pair_is_right_on_any_number_of_threads(rng):
    x, y = (
        np.outer(np.linspace(0, 1, 3001) ** 2, [1.0, 1]),
        np.outer(np.linspace(0, 1, 2500), [2, 0]),
    )
    kernel = rs.SignatureKernel(solver=rs.LogPDE(1, 1), tol=1e-9)
    with rs.threads(1):
        alone = kernel(x, y)
    with rs.threads(3):
        assert kernel(x, y) == alone == pytest.approx(reference.lines(2), rel=1e-9)


def test_many_pairs_go_through_in_slabs():
    ends = np.linspace(-1, 1, 1100)
    paths = np.stack([0 * ends, ends], axis=1)[:, :, None] * [0.6, 0.8]
    series = np.polynomial.Polynomial(1 / np.cumprod([1, *range(1, 12)]) ** 2.0)
    expected, kernel = series(np.outer(ends, ends)), rs.SignatureKernel(solver=rs.LogPDE(1, 1))
    np.testing.assert_allclose(kernel.gram(paths), expected, atol=2.3e-6)
    np.testing.assert_allclose(kernel(paths[:, None], paths[:600]), expected[:, :600], atol=2.3e-6)
