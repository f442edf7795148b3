import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from simulated_systems import SYSTEMS, best_arx_error, hardening_spring, iterate, record, tanks

import roughsig as rs
from roughsig.dynamics import BlowUpError, feedback

clone = pytest.importorskip("sklearn.base").clone

from roughsig.sklearn import SystemIdentifier  # noqa: E402


def rms(gaps):
    return np.sqrt(np.mean(gaps**2))


@pytest.fixture(scope="module")
def spring():
    """A model, and a new recording without noise."""
    model = SystemIdentifier(8, depth=3, memory=8).fit(*record(hardening_spring, 600, 0, 0.005))
    return model, *record(hardening_spring, 5000, 1, 0)


def small_structure(rng):
    fence, limits = np.array([[-0.8], [0.8]]).repeat(3, 1), np.array([[-0.9, -9], [9, 0.9]])
    return feedback.Structure(3, 3, fence, limits, 0.1 * rng.normal(size=(9, 2)))


def test_features_are_lags_and_their_signature(rng):
    model, signals = small_structure(rng), rng.uniform(-0.8, 0.8, size=(1, 5, 3))
    found = feedback.run(model, np.zeros((1, model.size, 2)), signals, feedback.FEATURES)
    for t, row in enumerate(found[0]):
        window = signals[0, t : t + 3]
        signature = rs.signature(rs.add_basepoint(rs.add_time(window)), 3)
        assert_allclose(row, [*window.ravel(), *signature, 1], atol=1e-14)


def test_sensitivities_equal_finite_differences(rng):
    model, signals = small_structure(rng), rng.normal(size=(9, 15, 3))
    weights, direction = 0.2 * rng.normal(size=(2, 9, model.size, 2))
    _, slopes = feedback.run(model, weights, signals, feedback.SENSITIVITIES)
    ends = [feedback.run(model, weights + h * direction, signals) for h in (1e-6, -1e-6)]
    found = np.einsum("rtop,rp->rto", slopes, direction.swapaxes(1, 2).reshape(9, -1))
    assert_allclose(found, (ends[0] - ends[1]) / 2e-6, atol=1e-6)


@pytest.mark.parametrize("system", SYSTEMS)
def test_defaults_beat_a_tuned_linear_model(system):
    train, (u, y) = record(system, 1000, 11), record(system, 1000, 12)
    model = SystemIdentifier().fit(*train)
    assert rms((model.simulate(u, y[:50]) - y)[50:]) < 0.8 * best_arx_error(*train, u, y)


def test_an_overflow_is_found():
    u, y = record(tanks, 1000, 12)
    model = SystemIdentifier(12, depth=2, memory=0).fit(u, y)
    assert model.limits_[1, 0] == pytest.approx(10, abs=0.1)
    assert model.simulate(2 * u).max() == pytest.approx(model.limits_[1, 0])


def test_a_clipped_sensor_is_found_from_a_few_samples(rng):
    u = rng.normal(size=600)
    y = lfilter([1], [1, -0.5], u) + 0.1 * rng.normal(size=600)
    top = np.sort(y)[-5]
    model = SystemIdentifier(2, depth=1, memory=0).fit(u, np.minimum(y, top))
    assert_allclose(model.limits_[:, 0], [-np.inf, top])


def test_rest_is_not_a_limit(rng):
    u = rng.uniform(size=400)
    u[:20] = u[200:230] = 0
    y = lfilter([0, 1, 0.5], [1], u)
    model = SystemIdentifier(3).fit(u, y)
    assert_allclose(model.simulate(-u, -y[:3]), -y, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_steady_state_is_not_a_limit(seed):
    def tank(u):
        return iterate(lambda h, pump: (h + 0.15 * (pump - h**0.5),), (0.5,), u[:, None])[:, 0]

    rng = np.random.default_rng(seed)
    u = np.repeat(rng.choice([0.3, 1.0], 21), 50)[:1024]
    model = SystemIdentifier(depth=2, memory=0).fit(u, tank(u) + 0.005 * rng.normal(size=1024))
    assert np.isinf(model.limits_).all()
    assert model.simulate(np.full(200, 1.2), [1.0])[-1] > 1.2


def test_glitches_of_the_sensor_are_ignored(spring):
    u, y = record(hardening_spring, 600, 0, 0.005)
    y[[100, 101, 400], 0] = -9999, -9999, 20
    model = clone(spring[0]).fit(u, y)
    assert model.glitches_.tolist() == [100, 101, 400]
    assert model.score(*spring[1:]) > 0.999


def test_pulses_that_the_input_causes_are_not_glitches(rng):
    u = np.repeat(rng.normal(size=6), 100)
    y = lfilter([0, 0, 1, -1], [1], u)
    model = SystemIdentifier(5, depth=1, memory=0).fit(u, y)
    assert not len(model.glitches_) and model.score(u, y) > 0.999


def test_silverbox(data):
    table = np.loadtxt(data / "sysid/SNLS80mV.csv", delimiter=",", skiprows=1, usecols=(0, 1))
    u, y = table[40650:127400].T
    cut = len(u) * 3 // 4
    found = SystemIdentifier().fit(u[:cut], y[:cut]).simulate(u[cut:], y[cut : cut + 50])
    assert rms((found - y[cut:])[50:]) < 0.6e-3


def test_a_linear_system_is_recovered_far_outside_its_training_range(rng):
    u, v = rng.normal(size=300), 20 * rng.normal(size=200)
    y, z = (lfilter([0.1, 0.3], [1, -1.5, 0.7], x) for x in (u, v))
    model = SystemIdentifier().fit(1e6 + 1e3 * u, 1e-6 * y)
    assert_allclose(model.simulate(1e6 + 1e3 * v, 1e-6 * z[:20]), 1e-6 * z, atol=1e-11)


def test_noise_in_a_slow_output_leaves_no_bias(rng):
    """One-step regression on this recording would put the pole near 0.92."""
    u = rng.normal(size=2000)
    y = lfilter([1], [1, -0.98], u)
    model = SystemIdentifier(2, depth=1, memory=0).fit(u, y + 0.3 * y.std() * rng.normal(size=2000))
    assert rms(model.simulate(u, y[:2]) - y) < 0.04 * y.std()


@pytest.mark.parametrize("given", [0, 1, 3, 50])
def test_a_run_begins_with_any_number_of_true_outputs(given, spring):
    model, u, y = spring
    found = model.simulate(u, y[:given])
    assert found.shape == y.shape
    assert_array_equal(found[:given], y[:given])
    assert rms((found - y)[50:]) < 0.03 * y.std()
    assert rms((found - y)[:50]) < (0.03 if given >= 3 else 0.5) * y.std()


def test_a_run_is_causal(spring):
    model, u, y = spring
    assert_array_equal(model.simulate(u[:9], y[:2]), model.simulate(u, y[:2])[:9])
    assert_array_equal(model.simulate(u[:5], y[:5]), y[:5])


def test_it_follows_scikit_learn(spring):
    model, u, y = spring
    assert pickle.loads(pickle.dumps(model)).score(u, y) == model.score(u, y) > 0.999
    assert model.simulate(u.astype("f4"), y[0, 0]).dtype == np.float32
    other = clone(model).set_params(penalty=0.5).fit(u[:200, 0], y[:200, 0])
    assert (other.window_, other.depth_, other.memory_, other.penalty_) == (8, 3, 8, 0.5)
    assert other.simulate(u[:, 0]).shape == (len(u),)


def test_constant_channels_are_harmless(rng):
    u = np.column_stack([rng.normal(size=100), np.full(100, 7.0)])
    y = np.column_stack([lfilter([1], [1, -0.5], u[:, 0]), np.full(100, -3.0)])
    assert_allclose(SystemIdentifier().fit(u, y).simulate(u, y[:5]), y, atol=1e-4)


@pytest.mark.parametrize("idle", [0.0, 0.1])
def test_inputs_that_were_idle_in_training_have_no_effect(idle, rng):
    u = rng.normal(size=(200, 3))
    y = lfilter([1], [1, -0.5], u[:, 0])
    model = SystemIdentifier(3).fit(np.where([True, False, False], u, idle), y)
    assert_allclose(model.simulate(u, y[:5]), y, atol=1e-4)


def test_an_unstable_run_gives_the_time(rng):
    """The plant doubles every 14 samples; it was recorded under feedback, and runs without."""
    y = rng.normal(size=61)
    model = SystemIdentifier(2, depth=1, memory=0).fit(y[1:] - 1.05 * y[:-1], y[1:])
    with pytest.raises(BlowUpError, match=r"blows up at sample 5\d\d"):
        model.simulate(np.zeros(1000), [1.0, 1.05])


def test_bad_input_is_named(spring):
    model, u, y = spring
    for arguments, message in [
        ((u, y[1:]), "u has 5000 samples but y has 4999"),
        ((u.T, y.T), r"needs at least 50; the layout is \(samples, channels\)"),
        ((u, np.where(y == y[7], np.nan, y)), "y has a value that is missing .* point 7"),
        ((np.stack([u, u]), y), "one recording"),
    ]:
        with pytest.raises(ValueError, match=message):
            SystemIdentifier().fit(*arguments)
    with pytest.raises(ValueError, match="of memory"):
        SystemIdentifier(depth=30).fit(u, y)
    with pytest.raises(ValueError, match="u has 2 channels"):
        model.simulate(np.hstack([u, u]), y[:5])
    with pytest.raises(ValueError, match="u must begin with"):
        model.simulate(u[:4], y[:5])
    frame = pd.DataFrame(np.hstack([u, u**2])[:100], columns=["a", "b"])
    with pytest.raises(ValueError, match="has columns"):
        SystemIdentifier(2, depth=1).fit(frame, y[:100]).simulate(frame[["b", "a"]])
