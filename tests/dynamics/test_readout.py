import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from simulated_systems import double_well

from roughsig.dynamics import regression
from roughsig.dynamics.moments import Moments

pytest.importorskip("sklearn")

from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score

from roughsig.sklearn import ReservoirRegressor


def test_running_sums_give_scikit_learns_ridge(rng):
    x, y = 1e6 + rng.normal(size=(50, 4)), rng.normal(size=(50, 2))
    moments = Moments.of([(x[:7], y[:7]), (x[7:], y[7:])])
    weights, wanted = moments.solve(np.ones(4), [0.1]), Ridge(0.1 * 50).fit(x, y)
    assert_allclose(weights[0, :-1], wanted.coef_.T, rtol=1e-7)
    assert_allclose(moments.squared_errors(weights)[0], ((wanted.predict(x) - y) ** 2).sum(0))


@pytest.mark.parametrize(("features", "most"), [("randomized", 0.022), ("signature", 0.035)])
def test_the_double_well(features, most):
    W, Y = double_well(1000, seed=3)
    model = ReservoirRegressor(126, features=features).fit(W[:700], Y[:700])
    gaps = np.linalg.norm(model.predict(W[700:]) - Y[700:], axis=1)
    assert model.n_features_ == 126
    assert np.mean(gaps / np.linalg.norm(Y[700:], axis=1)) < most


def test_iterated_integrals_are_learnt_exactly_on_ragged_controls(rng):
    controls = [rng.normal(size=(n, 2)).cumsum(0) for n in rng.integers(1, 30, 40)]

    def integral(x, share):
        """Of the first channel against the second: Ito's for share 0, Stratonovich's for 1/2."""
        dx = np.diff(x, axis=0)
        return np.append(0, np.cumsum((x[:-1, 0] - x[0, 0] + share * dx[:, 0]) * dx[:, 1]))

    for features, share in ("signature", 0.5), ("semimartingale", 0):
        responses = [integral(x, share) for x in controls]
        model = ReservoirRegressor(features=features, depth=2).fit(controls[:30], responses[:30])
        for found, wanted in zip(model.predict(controls[30:]), responses[30:], strict=True):
            assert_allclose(found, wanted, atol=1e-6)


def test_a_leak_and_an_origin_are_chosen_where_they_help(rng):
    x = rng.normal(size=(60, 200)).cumsum(1)
    forgetful = lfilter([1], [1, -0.8], np.diff(x, prepend=x[:, :1]))
    model = ReservoirRegressor(32).fit(x[:40], forgetful[:40])
    assert model.leak_ > 0 and model.score(x[40:], forgetful[40:]) > 0.98
    x = x[:, :20] + 10 * rng.normal(size=(60, 1))
    assert ReservoirRegressor(32).fit(x[:40], x[:40]).score(x[40:], x[40:]) > 0.99


@pytest.mark.parametrize("features", regression.KINDS)
def test_long_controls_in_pieces_give_the_same_rows(features, rng, monkeypatch):
    x = rng.normal(size=(4, 150, 2)).cumsum(1)
    model = ReservoirRegressor(14, features=features, penalty=0.01).fit(x, x**2)
    whole = model.predict(x)
    monkeypatch.setattr(regression, "_CHUNK", 1)
    assert_allclose(model.predict(x), whole, atol=1e-9)
    assert_allclose(model.fit(x, x**2).predict(x), whole, atol=1e-7)


def test_memory_does_not_grow_with_the_samples(rng):
    peaks, model = [], ReservoirRegressor(64, scale=1, leak=0)
    for paths in 2, 1000, 2600:
        x = rng.normal(size=(paths, 100)).cumsum(1)
        tracemalloc.start()
        model.fit(x - x[:, :1], x)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 0.1 * 8 * 64 * 160_000  # a tenth of the further features


def test_it_follows_scikit_learn():
    W, Y = double_well(300, seed=0, steps=20)
    model = ReservoirRegressor(32)
    assert cross_val_score(model, W, Y, cv=2).min() > 0.8
    copy = pickle.loads(pickle.dumps(model.fit(W, Y)))
    assert_allclose(copy.predict(W), model.predict(W), rtol=0)
    assert_allclose(model.fit(1e9 * W, 1e-9 * Y).predict(1e9 * W), 1e-9 * copy.predict(W), 1e-3)
    assert model.predict(W.astype("f4")).dtype == np.float32


def test_bad_input_is_named():
    W, Y = double_well(6, seed=0, steps=5)
    for settings, arguments, message in [
        ({}, (W, Y[1:]), "6 controls but 5 responses"),
        ({}, (W, Y[:, 1:]), r"controls\[0\] has 6 points but responses\[0\] has 5"),
        ({}, (W[:1], Y[:1]), "use SystemIdentifier"),
        ({}, (W, Y * np.nan), "responses has a value that is missing"),
        ({"features": "fourier"}, (W, Y), "features must be one of"),
        ({"depth": 2}, (W, Y), "depth belongs to a signature"),
        ({"features": "signature", "depth": 30}, (W, Y), "of memory"),
    ]:
        with pytest.raises(ValueError, match=message):
            ReservoirRegressor(**settings).fit(*arguments)
    with pytest.raises(ValueError, match="fitted on 1"):
        ReservoirRegressor(8).fit(W, Y).predict(np.dstack([W, W]))
    with pytest.raises(ValueError, match=r"if it is one path, pass \[controls\]"):
        ReservoirRegressor(8).fit(W, Y).predict(W[0])


def test_a_table_by_path_and_time_is_its_paths():
    pd = pytest.importorskip("pandas")
    W, Y = double_well(20, seed=0, steps=5)
    tables = [pd.concat(dict(enumerate(map(pd.DataFrame, paths)))) for paths in (W, Y)]
    found = ReservoirRegressor(8).fit(*tables).predict(tables[0])
    assert_allclose(found, ReservoirRegressor(8).fit(W, Y).predict(W))
