import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import roughsig as rs
from roughsig.algebra import Functional, SemimartingaleAlgebra, brownian_signature, shuffle

MODES = ["jump", "continuous"]
T, X, XX, XXX = (0,), (1,), (1, 1), (1, 1, 1)


def close(found, wanted, tol=1e-11):
    np.testing.assert_allclose(found, wanted, rtol=tol, atol=tol)


def sample(seed, length=7, d=2):
    rng = np.random.default_rng(seed)
    steps = rng.normal(size=(length, d)) / length**0.5
    return np.cumsum(steps, axis=0), np.cumsum(rng.uniform(0, 2 / length, length))


@pytest.mark.parametrize(
    ("mode", "d", "counts"),
    [
        ("jump", 1, [2, 5, 13, 34]),
        ("jump", 2, [3, 12, 49, 200]),
        ("continuous", 1, [2, 5, 12, 29]),
        ("continuous", 2, [3, 12, 45, 171]),
    ],
)
def test_dimensions(mode, d, counts):
    weights = [sum(map(len, word)) for word in rs.semimartingale_words(d, 4, mode=mode)]
    assert weights == np.repeat([1, 2, 3, 4], counts).tolist()
    assert SemimartingaleAlgebra(d, 4, mode=mode).size == sum(counts)


@pytest.mark.parametrize(
    ("mode", "values"), [("jump", [4.5, 2, 4, 7, -2, 8]), ("continuous", [4.5, 1, 5, 11, -14 / 3])]
)
def test_exact_values(mode, values):
    found = rs.semimartingale_signature([0, 1, 3, 2], 3, [0, 1, 2, 3], mode)
    s = dict(zip(rs.semimartingale_words(1, 3, mode=mode), found, strict=True))
    close([s[X,], s[XX,], s[X, X]], [2, 6, -1])
    wanted = [(T, T), (T, X), (X, T), (X, XX), (X, X, X), (XXX,)]
    close([s[word] for word in wanted if word in s], values)
    close(rs.semimartingale_signature([0, 1, 0], 2, mode=mode), [0, -1, 2])  # no cancelling


@pytest.mark.parametrize("mode", MODES)
def test_every_quasi_shuffle_through_weight_four(mode):
    (x, t), words = sample(0), rs.semimartingale_words(2, 4, mode=mode)
    s = dict(zip(words, rs.semimartingale_signature(x, 4, t, mode)))
    weight = {word: sum(map(len, word)) for word in words}
    for u, v in itertools.product(words[:64], repeat=2):
        if weight[u] + weight[v] <= 4:
            close(sum(c * s[w] for w, c in shuffle(u, v, mode).terms.items()), s[u] * s[v])


@given(st.integers(0, 999), st.sampled_from(MODES), st.sampled_from([3, 20, 4000]), st.booleans())
def test_chen_and_the_process(seed, mode, length, timed):
    (x, t), k = sample(seed, length), seed % length

    def signature(part, **options):
        return rs.semimartingale_signature(x[part], 3, t[part] if timed else None, mode, **options)

    whole, process = signature(slice(None)), signature(slice(None), process=True)
    close(process[[0, k, -1]], [0 * whole, signature(slice(k + 1)), whole])
    close(
        SemimartingaleAlgebra(2, 3, timed, mode).product(process[k], signature(slice(k, None))),
        whole,
    )


def test_ragged_padded_and_far_from_the_origin():
    (x, t), (y, u) = sample(0), sample(1, 4)
    wanted = [rs.semimartingale_signature(x, 3, t), rs.semimartingale_signature(y, 3, u)]
    close(rs.semimartingale_signature([x, y], 3, [t, u]), wanted)
    held = np.minimum(np.arange(7), 3)
    close(rs.semimartingale_signature(np.stack([x, y[held]]), 3, np.stack([t, u[held]])), wanted)
    assert [len(p) for p in rs.semimartingale_signature([x, y], 2, process=True)] == [7, 4]
    close(rs.semimartingale_signature(np.float32(x), 3, t + 1.7e9), wanted[0], 1e-5)
    assert rs.semimartingale_signature(np.float32(x), 3).dtype == np.float32


def test_polynomials_and_their_integrals():
    t, x = Functional.variables(1, "jump")
    assert (x**3).terms == {(X, X, X): 6, (X, XX): 3, (XX, X): 3, (XXX,): 1}
    path, times = sample(3, 9, 1)
    s, words = rs.semimartingale_signature(path, 5, times), rs.semimartingale_words(1, 5)
    moved, elapsed = path[:, 0] - path[0, 0], times - times[0]
    f = t * x**2 - x + 2
    close(f(s, words), elapsed[-1] * moved[-1] ** 2 - moved[-1] + 2)
    before_jump = elapsed[1:] * moved[:-1] ** 2 - moved[:-1] + 2
    close(f.integral(x)(s, words), before_jump @ np.diff(moved))
    close(f.integral(x**2)(s, words), before_jump @ np.diff(moved**2))
    close((x**2).integral(t)(s, words), moved[:-1] ** 2 @ np.diff(times))


def test_the_stochastic_exponential():
    x = sample(0, 6, 1)[0] / 8
    steps = np.diff(x[:, 0])
    wanted = [np.prod(1 + steps), np.exp(steps.sum() - steps @ steps / 2)]
    for mode, value in zip(MODES, wanted):
        f = Functional({(X,) * k: 1 for k in range(11)}, mode)
        close(
            f(
                rs.semimartingale_signature(x, 10, mode=mode),
                rs.semimartingale_words(1, 10, False, mode),
            ),
            value,
        )


@pytest.mark.parametrize("mode", MODES)
def test_stratonovich_is_the_signature_of_a_polygon(mode):
    (x, t), space = sample(2), SemimartingaleAlgebra(2, 4, mode=mode)
    letters = [word[0] for word in space.words if len(word) == 1]
    moves = np.column_stack([np.diff(t), np.diff(x, axis=0)])
    steps = np.array([[math.prod(move[list(a)]) for a in letters] for move in moves])
    if mode == "jump":  # time moves first; a jump is the logarithm of 1 + J in the letters' algebra
        timed = np.array([a == T for a in letters])
        steps = np.stack([steps * timed, steps * ~timed], axis=1).reshape(-1, len(letters))
    polygon = rs.add_basepoint(np.cumsum(steps, axis=0))
    wanted = rs.signature(polygon, words=[tuple(map(letters.index, w)) for w in space.words])
    s = rs.semimartingale_signature(x, 4, t, mode)
    close(space.to_stratonovich(s), wanted)
    close(space.to_ito(wanted), s)


@pytest.mark.parametrize("mode", MODES)
def test_expected_values(mode):
    space, (t, w) = SemimartingaleAlgebra(1, 4, mode=mode), Functional.variables(1, mode)
    mean = space.expected_brownian()
    close([(w**4)(mean, space.words), (w.integral(t) ** 2)(mean, space.words)], [3, 1 / 3])

    space, spread = SemimartingaleAlgebra(2, 4, False, mode), [[2, 0.5], [0.5, 1]]
    geometric = space.to_stratonovich(space.expected_brownian(3, drift=[1, -2], covariance=spread))
    plain = [all(len(a) == 1 for a in word) for word in space.words]
    close(geometric[plain], brownian_signature(2, 4, 3, drift=[1, -2], covariance=spread))

    outcomes = np.array([[1, 0.5], [-0.5, 0], [0, -2]])
    paths = rs.add_basepoint(np.cumsum(list(itertools.product(outcomes, repeat=5)), axis=1))
    wanted = rs.semimartingale_signature(paths, 3, np.linspace(0, 2, 6), mode).mean(axis=0)
    close(SemimartingaleAlgebra(2, 3, mode=mode).expected_walk(outcomes, 5, 2), wanted)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1, 2], 2, [0, 2, 1]), r"times\[2\] is 1.0, after 2.0"),
        (([0, 1, 2], 2, [0, 1]), r"shape \(3,\)"),
        (([0, np.nan, 2], 2, [0, 1, 2]), "point 1, channel 0"),
        (([0, 1], 2, None, "ito"), "mode"),
        ((np.ones((2, 9500)), 4), "memory"),
        (([0, 1], 10**9), "memory"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        rs.semimartingale_signature(*arguments)
