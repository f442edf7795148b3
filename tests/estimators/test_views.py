"""The parts of the supervised estimators, against plain computations."""

import numpy as np
import pytest
from scipy.optimize import check_grad
from scipy.stats import f_oneway

from roughsig.sklearn import alignment, local, ridge
from roughsig.sklearn.outlines import sampled
from roughsig.sklearn.relevance import Design


def test_the_alignment_kernel_is_an_inner_product_of_explicit_signatures(rng):
    """For two segments each, sum over the ways to share a level's letters between segments."""
    X = rng.normal(size=(11, 2, 3)) / 2
    shares = [(a, b) for a in range(3) for b in range(3)]

    def plain(x, y):
        c = alignment.AMPLITUDE * np.exp(-((x[:, None] - y) ** 2).sum(axis=2) / 2)
        return sum(
            c[[0] * a + [1] * b, [0] * p + [1] * q].prod() / 2 ** [a, b, p, q].count(2)
            for a, b in shares
            for p, q in shares
            if a + b == p + q
        )

    expected = np.log([[plain(x, y) for y in X] for x in X])
    np.testing.assert_allclose(alignment.log_kernels(X), expected, rtol=1e-11)
    np.testing.assert_allclose(alignment.log_kernels(X[:3], X), expected[:3], rtol=1e-11)
    np.testing.assert_allclose(alignment.own_log_kernels(X), np.diag(expected), rtol=1e-11)


def test_local_features_match_a_plain_computation(rng):
    paths = list(rng.normal(size=(4, 33, 3)).cumsum(axis=1) / 3)
    features = local.LocalFeatures.fit(paths, rng, anchored=False, areas=1)
    piece, path, weights = 1.0, paths[0][:, features.channels[0]], features.weights[0]

    responses = []
    for centre in range(33):  # The finest scale has pieces of one segment, around each point.
        t = centre - 3.5 + piece * (np.arange(7)[:, None] + (np.arange(200) + 0.5) / 200)
        means = np.array([np.interp(t, np.arange(33), x).mean(axis=1) for x in path.T])
        means -= means.mean(axis=1, keepdims=True)
        x, y = means, np.roll(means, -1, axis=0)
        area = (x * np.roll(y, -1, axis=1) - y * np.roll(x, -1, axis=1)).sum(axis=1)
        terms = np.column_stack([means, np.sign(area) * np.sqrt(abs(area))])
        energy = (means**2).sum(axis=1) @ weights[:, -1] + features.floors[0]
        responses.append(np.tensordot(terms, weights[:, :-1], 2) / np.sqrt(energy))
    responses = np.array(responses)
    above, rivals = responses > features.thresholds[0], responses.reshape(33, local.RIVALS, -1)
    wins = (rivals == rivals.max(axis=1, keepdims=True)) & (rivals > 1e-3)
    expected = [
        np.arcsin(np.sqrt(above.mean(axis=0))),
        np.sqrt(wins.mean(axis=0).ravel()),
        np.sqrt(np.diff(above, axis=0).sum(axis=0) / 33),
        responses.max(axis=0).clip(0),
        np.linspace(-1, 1, 33) @ above / (above.sum(axis=0) + 1),
    ]
    np.testing.assert_allclose(features(paths)[0, :, : local.FUNCTIONALS], expected, atol=1e-3)


def test_a_long_path_taken_scale_by_scale_has_the_same_features(rng, monkeypatch):
    paths = list(rng.normal(size=(3, 50, 2)))
    features = local.LocalFeatures.fit(paths, rng, anchored=True, areas=1)
    whole = features(paths)
    monkeypatch.setattr(local, "_LONG", 10)
    np.testing.assert_array_equal(features(paths), whole)


def test_relevance_follows_the_f_ratio(rng):
    y = np.arange(3000) % 3
    table = rng.normal(size=(3000, 4)) + y[:, None] * [0.1, 0.3, 0.5, 1]
    ratios = f_oneway(*(table[y == c] for c in range(3))).statistic
    weights = Design.of(np.eye(3)[y], np.ones(3000)).relevance(table)
    np.testing.assert_allclose(weights, ratios - 0.7, rtol=0.01)


def test_a_case_without_weight_cannot_sway_the_design(rng):
    samples, targets, mass = rng.normal(size=(20, 4, 3)), rng.normal(size=(20, 1)), np.ones(20)
    mass[:5] = 0
    whole, rest = Design.of(targets, mass), Design.of(targets[5:], mass[5:])
    np.testing.assert_allclose(whole.relevance(samples[:, 0]), rest.relevance(samples[5:, 0]))
    np.testing.assert_allclose(abs(whole.axes(samples)), abs(rest.axes(samples[5:])), atol=1e-9)


def test_the_gradient_that_chooses_the_weights(rng):
    factors = rng.normal(size=(2, 3, 12, 5))
    grams = factors @ factors.swapaxes(2, 3)
    trials = [ridge.Trial(grams[i], np.arange(i, 12, 2)) for i in range(2)]
    rest = trials, np.array([1.0, 2, 3]), rng.normal(size=(12, 2)), rng.uniform(0.5, 2, 12)
    value, gradient = (lambda p, i=i: ridge.loss(p, *rest)[i] for i in range(2))
    assert check_grad(value, gradient, rng.normal(size=4), epsilon=1e-6) < 1e-4


@pytest.mark.parametrize("length", [1000, 100_000])
def test_sampling_keeps_the_trend_and_does_not_alias(length):
    t, at = np.linspace(0, 1, length), np.linspace(0.2, 0.8, 13)
    path = (t + np.cos(2 * np.pi * 200 * t))[:, None]
    np.testing.assert_allclose(sampled([path], at, 1 / 20)[0, :, 0], at, atol=0.01)
