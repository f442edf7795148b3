import numpy as np
import pytest

from roughsig.scales import Units, choose, stacks, with_time


def gram(choice, paths):
    return choice.kernel(tol=1e-4).gram(choice.prepare(paths))


@pytest.mark.parametrize("static", [None, "rbf"])
def test_the_chosen_kernel_tells_paths_apart_in_any_units(static, rng):
    X = rng.normal(size=(20, 30, 3)).cumsum(axis=1)
    K = gram(choose(X, static=static), X)
    assert 0.25 < np.quantile(K[np.triu_indices(20, 1)], 0.25) < 0.6
    X = X * [1e-200, 1, 1e200] + [0, 1e6, 0]
    np.testing.assert_allclose(gram(choose(X, static=static), X), K, atol=1e-3)


def test_giving_a_choice_back_repeats_it(rng):
    X = rng.normal(size=(10, 20, 1))
    first = choose(X, static="rbf")
    settings = {name: getattr(first, name) for name in ("static", "time", "bandwidth", "scale")}
    assert first.time > 0
    assert choose(X, spread=first.units.spread, **settings) == first


def test_one_huge_path_calls_for_a_bounded_kernel(rng):
    X = rng.normal(size=(20, 15, 2)).cumsum(axis=1)
    assert choose(X).static == "linear"
    X[0] *= 1000
    assert choose(X).static == "rbf"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(4, 5, 2), (4, 1, 2), (1, 5, 1)])
def test_paths_that_do_not_move(shape):
    X = np.full(shape, 7.0)
    np.testing.assert_allclose(gram(choose(X), X), 1, atol=1e-4)


def test_units_standardise_and_leave_a_constant_channel_at_zero(rng):
    paths = [np.column_stack([rng.normal(5, 3, n), np.full(n, 0.1)]) for n in (30, 70)]
    points = np.concatenate(Units.of(paths)(paths))
    np.testing.assert_allclose(
        [points.mean(axis=0), points.std(axis=0)], [[0, 0], [1, 0]], atol=1e-12
    )


def test_ragged_paths_keep_their_places(rng):
    paths = [rng.normal(size=(n, 1)) for n in (3, 2, 3, 5)]
    assert [rows.tolist() for rows, _ in stacks(paths)] == [[1], [0, 2], [3]]
    for path, timed in zip(paths, with_time(paths, 4)):
        np.testing.assert_allclose(timed, np.column_stack([np.linspace(0, 4, len(path)), path]))


def test_refusals():
    with pytest.raises(ValueError, match="no paths"):
        choose([])
    with pytest.raises(ValueError, match="static must be one of"):
        choose(np.ones((2, 3, 1)), static="cosine")
    with pytest.raises(ValueError, match="2 spreads were given for 1 channels"):
        choose(np.ones((2, 3, 1)), spread=(1, 2))
