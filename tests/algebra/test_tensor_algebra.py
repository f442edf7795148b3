import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import roughsig as rs
from roughsig import algebra
from roughsig.algebra import Functional

cases = given(st.integers(0, 999), st.integers(1, 4), st.integers(1, 5), st.sampled_from([1, 150]))


def close(found, wanted, tol=1e-11):
    np.testing.assert_allclose(found, wanted, rtol=tol, atol=tol)


def walks(seed, count, d):
    return np.cumsum(np.random.default_rng(seed).normal(size=(count, 9, d)), axis=1) / 3


@cases
def test_chen_reversal_and_dilation(seed, d, depth, count):
    x = walks(seed, count, d)
    s, first, second = (rs.signature(part, depth) for part in (x, x[:, :4], x[:, 3:]))
    close(algebra.product(first, second, d), s)
    close(algebra.product(first[0], second, d)[0], s[0])
    close(algebra.inverse(s, d), rs.signature(x[:, ::-1], depth))
    close(algebra.dilate(s, d, -1.5), rs.signature(-1.5 * x, depth))
    close(algebra.dilate(s, d, x[:, 0, 0]), rs.signature(x[:, :1, :1] * x, depth))
    close(algebra.exp(algebra.log(s, d), d), s)
    close(algebra.exp(x[:, 1] - x[:, 0], d, depth), rs.signature(x[:, :2], depth))


@cases
def test_adjoints_by_their_definition(seed, d, depth, count):
    index = {word: k for k, word in enumerate(rs.signature_words(d, depth))}
    a, x = np.random.default_rng(seed).normal(size=(2, count, len(index)))
    left, right = np.zeros_like(x), np.zeros_like(x)
    for word, k in index.items():
        for u, v in algebra.deconcatenate(word)[1:-1]:
            left[:, index[v]] += a[:, index[u]] * x[:, k]
            right[:, index[u]] += a[:, index[v]] * x[:, k]
    close(algebra.left_adjoint(a, x, d), left)
    close(algebra.right_adjoint(a, x, d), right)


@cases
def test_changes_of_basis(seed, d, depth, count):
    x = walks(seed, count, d)
    logs = {basis: rs.logsignature(x, depth, basis) for basis in ("lyndon", "words", "tensor")}
    for source, given_ in logs.items():
        for target, wanted in logs.items():
            found = algebra.change_basis(given_, d, source, target)
            close(found, wanted if d > 1 else wanted[:, : found.shape[1]])


def test_each_lyndon_coordinate_is_the_bracket_on_its_label():
    labels = rs.signature_labels(3, 5, "lyndon")
    letters = np.eye(3, len(rs.signature_words(3, 5)))

    def expand(tree):
        return letters[tree] if isinstance(tree, int) else algebra.bracket(*map(expand, tree), 3)

    found = algebra.change_basis(np.eye(len(labels)), 3, "lyndon", "tensor")
    close(found, [expand(json.loads(label)) for label in labels])


words = st.lists(st.integers(0, 2), max_size=3).map(tuple)


@given(words, words, st.integers(0, 999))
def test_shuffle_antipode_and_integration_by_parts(u, v, seed):
    x = walks(seed, 2, 3)
    s, f, g = rs.signature(x, 6), Functional({u: 1}), Functional({v: 1})
    close(algebra.shuffle(u, v)(s, 3), f(s, 3) * g(s, 3))
    close(algebra.antipode(u)(s, 3), f(rs.signature(x[:, ::-1], 6), 3))
    assert f.integral(g) + g.integral(f) == f * g - (not u and not v)


def test_polynomials_are_linear_in_the_signature():
    path, (x, y) = walks(0, 4, 2), Functional.variables(2)
    dx, dy = (path[:, -1] - path[:, 0]).T
    f = np.float64(2) * (1 - x) ** 2 * y - y / 4 + 3
    close(f(rs.signature(path, 3), 2), 2 * (1 - dx) ** 2 * dy - dy / 4 + 3)
    used = [word for word in f.terms if word]
    close(f(rs.signature(path, words=used), used), f(rs.signature(path, 3), 2))
    assert (x * y + 5).coefficients([(), *rs.signature_words(2, 2)]).tolist() == [
        5,
        0,
        0,
        0,
        1,
        1,
        0,
    ]


def test_expected_signatures(rng):
    exact = algebra.brownian_signature(2, 4, drift=[1, 0], covariance=[[0, 0], [0, 1]])
    t, w = Functional.variables(2)
    assert (w**4)(exact, 2) == pytest.approx(3)
    assert (w.integral(t) ** 2)(
        algebra.brownian_signature(2, 4, 2, drift=[1, 0], covariance=np.diag([0, 1])), 2
    ) == pytest.approx(8 / 3)
    paths = rs.add_time(
        rs.add_basepoint(np.cumsum(rng.normal(size=(20_000, 50, 1)), axis=1) / 50**0.5)
    )
    close(rs.expected_signature(paths, 4), exact, 0.02)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: algebra.log(np.ones(7), 2), ValueError, "7 coordinates.*2, 6, 14.*level 0"),
        (lambda: algebra.product(np.ones(2), np.ones(6), 2), ValueError, "a has 2.*b has 6"),
        (lambda: algebra.product(np.ones(2), [1, np.nan], 2), ValueError, r"b\[1\] is missing"),
        (lambda: algebra.bracket(np.ones(2), [1, np.inf], 2), ValueError, r"y\[1\] is missing"),
        (lambda: algebra.exp([100], 1, 200), ValueError, "to depth 170"),
        (lambda: algebra.dilate(np.ones(6), 2, 1e200), ValueError, "overflows"),
        (lambda: algebra.dilate(np.ones(6), 2, np.nan), ValueError, "scale.* is missing"),
        (lambda: algebra.exp([1e200], 1, 2), ValueError, "overflows"),
        (lambda: algebra.exp(np.ones(9500), 9500, 4), ValueError, "memory"),
        (lambda: algebra.brownian_signature(1, 2, covariance=[[-1]]), ValueError, "semidefinite"),
        (lambda: Functional({(0, 0, 0): 1})(np.ones(6), 2), ValueError, "needs depth 3"),
        (lambda: Functional({(2,): 1})(np.ones(6), 2), ValueError, "from 0 to 1"),
        (lambda: Functional({"01": 1}), TypeError, "tuple of channels"),
        (
            lambda: Functional({(0,): 1}) * Functional({((1,),): 1}, "jump"),
            ValueError,
            "do not mix",
        ),
        (lambda: Functional({((0, 1),): 1}, "jump"), ValueError, "not a letter"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
