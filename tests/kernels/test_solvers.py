"""Theorem 3 and Algorithm 1, against published values and explicit tensors."""

import numpy as np
import pytest
import reference

import roughsig as rs

X = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 2)]) / 2
Y = np.array([(0, 0), (0, 1), (1, 1), (1, 2), (2, 1)]) / 2


def log_pde(degree, block, **options):
    return rs.SignatureKernel(solver=rs.LogPDE(degree, block), **{"tol": 1e-11, **options})


def test_the_default_gives_the_true_kernel():
    assert rs.SignatureKernel(tol=1e-12)(X, Y) == pytest.approx(1.390921872157, abs=2e-12)


@pytest.mark.parametrize(
    ("degree", "value"),
    [
        (1, 1.495554154066),
        (2, 1.371402285525),
        (3, 1.391893159759),
        ((2, 3), 1.390233610263),
        ((3, 1), 1.499795047917),
    ],
)
def test_theorem_3(degree, value):
    assert log_pde(degree, 2)(X, Y) == pytest.approx(value, abs=2e-11)


@pytest.mark.parametrize(
    ("degree", "value"), [(1, 1.490234375), (2, 1.389736711979), (3, 1.410910988175)]
)
def test_algorithm_1(degree, value):
    kernel = rs.SignatureKernel(solver=rs.PredictorCorrector(degree, 2))
    assert kernel(X, Y) == pytest.approx(value, abs=1e-12)


def test_pure_area():
    area = rs.RoughPath([[0, 0, 1]], channels=2, basis="lyndon")
    assert rs.SignatureKernel(tol=1e-11)(area, area) == pytest.approx(4.252350879503, abs=5e-11)


@pytest.mark.parametrize(
    ("channels", "degrees", "depth"),
    [(2, (1, 6), 14), (2, (6, 6), 14), (2, (5, 4), 14), (3, (2, 4), 10), (1, (3, 3), 14)],
)
def test_unequal_degrees_lengths_and_blocks(rng, channels, degrees, depth):
    x, y = (reference.brownian(rng, 1, length, channels, 0.5)[0] for length in (12, 9))
    blocks = map(reference.log_blocks, (x, y), degrees, (4, 3))
    expected = reference.level_terms(*blocks, channels, depth).sum()
    assert log_pde(degrees, (4, 3))(x, y) == pytest.approx(expected, abs=1e-10)


def test_rough_paths_mix_with_paths_and_keep_their_blocks(rng):
    x, y = reference.brownian(rng, 2, 11, 2)
    rough = rs.RoughPath.from_path(x, 3, 4)
    expected = log_pde((3, 1), (4, 1))(x, y)
    assert rs.SignatureKernel(tol=1e-11)(rough, y) == pytest.approx(expected, abs=1e-10)
    assert log_pde(1, 1).gram([rough, y])[0, 1] == pytest.approx(expected, abs=1e-10)


def contracted(a, b, level, channels):
    """Level `level` of L(b, a), the sum over v of b_v a_vw, with the empty v included."""
    terms = (b[k] @ a[k + level].reshape(channels**k, -1) for k in range(len(a) - level))
    return sum(terms)


@pytest.mark.parametrize(("degree", "depth"), [(2, None), ((3, 2), None), (1, 3), (2, 0)])
def test_u_phi_and_psi_equal_explicit_tensors(rng, degree, depth):
    x, y = (reference.brownian(rng, 1, length, 2, 0.6)[0] for length in (8, 6))
    degrees = np.broadcast_to(degree, 2)
    solution = log_pde(degree, (3, 2), tol=1e-9).solve(x, y, depth)
    assert solution.s.tolist() == [0, 3, 6, 7]
    assert solution.t.tolist() == [0, 2, 4, 5]
    xs, ys = (
        reference.prefixes(reference.log_blocks(path, m, block), 2, 14)
        for path, m, block in zip((x, y), degrees, (3, 2))
    )
    levels = degrees[::-1] if depth is None else (depth, depth)
    for i, a in enumerate(xs):
        for j, b in enumerate(ys):
            assert solution.u[i, j] == pytest.approx(contracted(a, b, 0, 2)[0], abs=1e-8)
            for found, pair, last in zip((solution.phi, solution.psi), ((a, b), (b, a)), levels):
                expected = [v for k in range(1, last + 1) for v in contracted(*pair, k, 2)]
                assert found[i, j] == pytest.approx(expected, abs=1e-8)


def test_solve_under_a_static_kernel_gives_the_kernels_of_prefixes(rng):
    x, y = reference.brownian(rng, 2, 6, 2, 3.0)
    solution = rs.SignatureKernel(rs.RBF(0.7), tol=1e-9).solve(x, y)
    assert solution.phi is None
    for i, j in np.ndindex(6, 6):
        expected = reference.kernel(x[: i + 1], y[: j + 1], reference.rbf(0.7))
        assert solution.u[i, j] == pytest.approx(expected, rel=1e-8, abs=1e-8)


def test_solve_with_algorithm_1_ends_in_its_kernel():
    solution = rs.SignatureKernel(solver=rs.PredictorCorrector(2, 2)).solve(X, Y)
    assert solution.u.shape == (3, 3)
    assert solution.u[-1, -1] == pytest.approx(1.389736711979, abs=1e-12)


@pytest.mark.parametrize("degree", [2, 3, 4])
def test_errors_fall_like_blocks_to_half_the_degree(degree):
    x, y = reference.brownian(np.random.default_rng(1), 80, 1025, 2).reshape(2, 40, 1025, 2)
    truth, blocks = rs.SignatureKernel(tol=1e-10)(x, y), np.array([8, 16, 32, 64])
    errors = [abs(log_pde(degree, 1024 // n, tol=1e-9)(x, y) - truth).mean() for n in blocks]
    slope = np.polyfit(np.log(blocks), np.log(errors), 1)[0]
    assert slope == pytest.approx(-degree / 2, abs=0.25)


@pytest.mark.parametrize("solver", [rs.LogPDE(3, 4), rs.PredictorCorrector(2, 3), None])
def test_a_ragged_gram_matrix_equals_its_pairs(rng, solver):
    paths = [reference.brownian(rng, 1, length, 2)[0] for length in (1, 2, 5, 9, 14, 30, 3, 8, 21)]
    kernel = rs.SignatureKernel(solver=solver, tol=1e-10)
    pairs = np.array([[kernel(x, y) for y in paths] for x in paths])
    norms = np.sqrt(pairs.diagonal())
    np.testing.assert_allclose(kernel.gram(paths), pairs, atol=1e-8)
    np.testing.assert_allclose(kernel.gram(paths[:3], paths), pairs[:3], atol=1e-8)
    normalised = rs.SignatureKernel(solver=solver, tol=1e-10, normalize=True).gram(paths)
    np.testing.assert_allclose(normalised, pairs / np.outer(norms, norms), atol=1e-8)


def test_settings_that_make_no_sense_are_refused():
    with pytest.raises(ValueError, match="same degree and block"):
        log_pde((2, 3), 2).gram([X, Y])
    with pytest.raises(ValueError, match="degree must be at least 1"):
        rs.LogPDE(0, 4)
    with pytest.raises(TypeError, match="block must be an integer"):
        rs.LogPDE(2, 1.5)
    with pytest.raises(ValueError, match="need the linear kernel"):
        rs.SignatureKernel(rs.RBF(1.0), solver=rs.LogPDE(2, 4))
    with pytest.raises(ValueError, match="needs the linear kernel"):
        rs.SignatureKernel(rs.RBF(1.0))(rs.RoughPath.from_path(X, 2, 2), Y)
    with pytest.raises(ValueError, match="tol must lie between"):
        rs.SignatureKernel(tol=0)
    with pytest.raises(ValueError, match="one pair"):
        rs.SignatureKernel().solve([X, X], Y)
