import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

import roughsig as rs
from roughsig.files import read_paths
from roughsig.sklearn import SignatureClassifier, SignatureRegressor


def held_out_score(model, X, y, training):
    return model.fit(X[:training], y[:training]).score(X[training:], y[training:])


def smooth_noise(rng, *shape):
    return 4 * gaussian_filter1d(rng.normal(size=shape), 4, axis=-2, mode="wrap")


def test_a_given_kernel_gives_plain_weighted_kernel_ridge(rng):
    X, y, mass = rng.normal(size=(40, 5, 2)), rng.normal(size=30), rng.uniform(0.5, 2, 30)
    kernel = rs.SignatureKernel(rs.RBF(2.0), normalize=True, tol=1e-8)
    model = SignatureRegressor(kernel=kernel, alpha=0.3).fit(X[:30], y, mass)

    K = kernel.gram((X - X[:30].mean(axis=(0, 1))) / X[:30].std(axis=(0, 1)))
    K = K / (1 - K[:30, :30].mean()) + 10  # unit variance, and an intercept
    mean, noise = np.average(y, weights=mass), np.diag(0.3 * mass.mean() / mass)

    def predict(rows, used):
        block = np.ix_(used, used)
        return mean + K[rows][..., used] @ np.linalg.solve(K[block] + noise[block], y[used] - mean)

    every = np.arange(30)
    np.testing.assert_allclose(model.predict(X[30:]), predict(slice(30, 40), every), atol=1e-6)
    left_out = np.array([predict(i, np.delete(every, i)) for i in every])
    r2 = 1 - mass @ (y - left_out) ** 2 / (mass @ (y - mean) ** 2)
    assert model.loo_score_ == pytest.approx(r2, abs=1e-6)


def test_low_rank_is_exact_for_a_kernel_of_low_rank(rng):
    X = rng.normal(size=(700, 4, 2))
    y = rs.signature(X, 2)[:, 3] + rng.normal(size=700)
    kernel = rs.SignatureKernel(weights=(1, 1, 1))
    low, full = (SignatureRegressor(kernel=kernel, alpha=1e-6, rank=r) for r in (30, 700))
    np.testing.assert_allclose(low.fit(X, y).predict(X), full.fit(X, y).predict(X), atol=1e-4)
    assert (low.rank_, full.rank_) == (30, 700)


def test_low_rank_learns_from_the_cases_that_are_not_landmarks(rng):
    X = rng.normal(size=(900, 12, 2)).cumsum(axis=1)
    y = X[:, -1, 0] + 3 * rng.normal(size=900)
    errors = [
        np.mean(
            (SignatureRegressor(rank=45).fit(X[:n], y[:n]).predict(X[700:]) - X[700:, -1, 0]) ** 2
        )
        for n in (45, 700)
    ]
    assert errors[1] < errors[0] / 2


def test_many_warped_classes_of_three_cases(rng):
    shapes, y = smooth_noise(rng, 15, 60, 3), np.arange(90) % 15
    clocks = np.exp(0.4 * smooth_noise(rng, 90, 60, 1)[..., 0]).cumsum(axis=1)
    X = shapes[y[:, None], (59 * clocks / clocks[:, -1:]).astype(int)]
    X += 0.3 * rng.normal(size=X.shape)
    assert held_out_score(SignatureClassifier(), X, y, 45) > 0.95


def test_one_telling_channel_among_twenty(rng):
    X, y = smooth_noise(rng, 180, 40, 20), np.arange(180) % 4
    X[..., 7] += 1.5 * smooth_noise(rng, 4, 40, 1)[y, :, 0]
    assert held_out_score(SignatureClassifier(), X, y, 80) > 0.85


def test_a_small_difference_between_nearly_equal_channels(rng):
    X, y = smooth_noise(rng, 100, 30, 1) + 0.03 * smooth_noise(rng, 100, 30, 4), np.arange(100) % 2
    X[..., 2] += 0.1 * y[:, None]
    assert held_out_score(SignatureClassifier(), X, y, 50) > 0.9


def test_fine_structure_of_long_series_is_kept(rng):
    y = np.arange(32) % 2
    ripple = np.sin(np.arange(3000) * (1 + 0.4 * y[:, None]) + rng.uniform(0, 7, (32, 1)))
    X = rng.normal(size=(32, 3000)).cumsum(axis=1) + 0.7 * ripple
    assert held_out_score(SignatureClassifier(), X, y, 16) == 1


def test_random_labels_get_neither_a_good_score_nor_confidence(rng):
    X, y = smooth_noise(rng, 150, 20, 24), np.arange(150) % 2
    model = SignatureClassifier().fit(X[:100], y[:100])
    assert model.loo_score_ < 0.65
    assert model.predict_proba(X[100:]).max(axis=1).mean() < 0.62


def test_units_and_order_do_not_matter(rng):
    X, y = smooth_noise(rng, 30, 24, 2), np.array(["up", "down", "still"] * 10)
    X[..., 0] += np.linspace(0, 1, 24) * (np.arange(30) % 3)[:, None]
    model = SignatureClassifier().fit(X, y)
    assert model.classes_.tolist() == ["down", "still", "up"]
    assert sum(model.weights_.values()) == pytest.approx(1)
    assert all(name in model.describe() for name in model.weights_)

    new, factors = smooth_noise(rng, 8, 24, 2), np.array([2.0**-300, 2.0**300])
    other = SignatureClassifier().fit(X[::-1] * factors, y[::-1])
    np.testing.assert_allclose(
        other.predict_proba(new * factors), model.predict_proba(new), atol=1e-6
    )


def test_weights_settle_contradictory_labels(rng):
    X = smooth_noise(rng, 10, 16, 2)
    y = np.arange(10) % 2
    for heavy, expected in ([9, 1], y), ([1, 9], 1 - y):
        model = SignatureClassifier(alpha=0.1)
        model.fit(np.r_[X, X], np.r_[y, 1 - y], np.repeat(heavy, 10))
        np.testing.assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("case", ["constant", "one point", "dead channel", "one a class", "glitch"])
@pytest.mark.filterwarnings("error")
def test_degenerate_data_gives_probabilities(case, rng):
    X, y = rng.normal(size=(6, 10, 2)), np.arange(6) % 2
    changed = {"constant": 0 * X + 5, "one point": X[:, :1], "dead channel": X * [0, 1]}
    X, y = changed.get(case, X), np.arange(6) if case == "one a class" else y
    chances = SignatureClassifier().fit(X, y).predict_proba(X * (1e200 if case == "glitch" else 1))
    np.testing.assert_allclose(chances.sum(axis=1), 1)


def test_one_case_a_class_still_gives_telling_probabilities(rng):
    X = smooth_noise(rng, 4, 30, 2)
    model = SignatureClassifier().fit(X, np.arange(4))
    assert np.diag(model.predict_proba(X + 0.01 * rng.normal(size=X.shape))).min() > 0.5


def test_regression_on_several_targets_in_unlike_units(rng):
    X = rng.normal(size=(200, 30, 2)).cumsum(axis=1)
    y = np.column_stack([1e6 * rs.logsignature(X, 2)[:, 2], 5 + 1e-6 * X[..., 0].max(axis=1)])
    assert held_out_score(SignatureRegressor(), X, y, 140) > 0.9


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"alpha": 0}, ValueError, "alpha must be a positive"),
        ({"alpha": np.inf}, ValueError, "alpha must be a positive"),
        ({"kernel": rs.SignatureKernel}, TypeError, "kernel must be a SignatureKernel"),
        ({"rank": 1}, ValueError, "rank must be at least 2"),
        ({"kernel": "rbf"}, TypeError, "kernel must be a SignatureKernel"),
    ],
)
def test_bad_settings(settings, error, message, rng):
    with pytest.raises(error, match=message):
        SignatureRegressor(**settings).fit(rng.normal(size=(4, 5)), np.arange(4))


def test_a_rank_that_cannot_fit_is_refused(rng, monkeypatch):
    monkeypatch.setattr("roughsig._engine.memory.capacity", lambda: 1e8)
    with pytest.raises(ValueError, match=r"rank 1,000 needs .* lower `rank`"):
        SignatureRegressor().fit(rng.normal(size=(1000, 5)), np.arange(1000))


def test_recorded_gestures(data):
    train = read_paths(data / "uea" / "RacketSports_TRAIN.ts")
    X, y = np.array(train.paths), train.targets
    assert SignatureClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.85


def test_one_spike_does_not_overrule_the_rest_of_a_case(rng):
    y = np.arange(80) % 4
    X = smooth_noise(rng, 4, 60, 2)[y] + 0.3 * rng.normal(size=(80, 60, 2))
    X[40:, 30] += 50 * rng.normal(size=(40, 2))
    assert held_out_score(SignatureClassifier(), X, y, 40) > 0.9


def test_threads_change_nothing(rng):
    X, y = smooth_noise(rng, 30, 40, 2), rng.normal(size=30)
    results = []
    for count in 1, 2:
        with rs.threads(count):
            results.append(SignatureRegressor().fit(X[:20], y[:20]).predict(X[20:]))
    np.testing.assert_array_equal(*results)
