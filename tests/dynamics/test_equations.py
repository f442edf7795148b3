import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import roughsig as rs
from roughsig.dynamics import BlowUpError, bracket, expand, solve, transport

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")

P = np.array([[0.0, 0], [1, 0], [1, 1]])
A = np.array([[[0.0, 1], [0, 0]], [[0, 0], [1, 0]]])
START = np.array([0.3, -0.4])


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


@pytest.fixture(params=[torch, jax.numpy], ids=["torch", "jax"])
def xp(request):
    return request.param


def pendulum(xp, gain=1.0):
    return [
        lambda y: xp.stack([y[..., 1], -gain * xp.sin(y[..., 0])], -1),
        lambda y: xp.stack([xp.cos(y[..., 1]), y[..., 0] * y[..., 1]], -1),
    ]


def linear(xp):
    return [lambda y, a=a: xp.asarray(a) @ y for a in A]


def by_scipy(path):
    states, (v, w) = [START], pendulum(np)
    for du in np.diff(path, axis=0):
        field = lambda _, y, du=du: du[0] * v(y) + du[1] * w(y)  # noqa: E731
        states.append(
            solve_ivp(field, (0, 1), states[-1], "DOP853", rtol=1e-13, atol=1e-13).y[:, -1]
        )
    return np.array(states)


@pytest.mark.parametrize("tol", [1e-3, 1e-6, 1e-10])
@pytest.mark.parametrize("batched", [False, True])
def test_ragged_controls_agree_with_scipy(tol, batched, rng):
    paths = [s * rng.normal(size=(n, 2)).cumsum(0) for n, s in [(40, 0.15), (1, 1), (4, 1.5)]]
    for path, found in zip(paths, solve(pendulum(np), paths, START, tol=tol, batched=batched)):
        assert_allclose(found, by_scipy(path), rtol=tol, atol=tol)


def test_frameworks_agree_with_scipy(xp, rng):
    paths = 0.4 * rng.normal(size=(2, 5, 2))
    for settings in {"tol": 1e-8}, {"steps": 12, "batched": True}:
        found = solve(pendulum(xp), paths, xp.asarray(START), **settings)
        assert_allclose(found, [by_scipy(path) for path in paths], atol=1e-8)


def test_agrees_with_diffrax(rng):
    diffrax = pytest.importorskip("diffrax")
    path, times = 0.3 * rng.normal(size=(6, 2)), np.arange(6.0)

    def matrix(y):
        return jax.numpy.stack([v(y) for v in pendulum(jax.numpy)], -1)

    control = diffrax.LinearInterpolation(times, jax.numpy.asarray(path))
    term = diffrax.ControlTerm(lambda t, y, _: matrix(y), control)
    expected = diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 5, 1 / 32, START).ys[0]
    assert_allclose(
        solve(matrix, jax.numpy.asarray(path), START, tol=1e-9)[-1], expected, atol=1e-9
    )


def test_fixed_steps_have_order_five():
    errors = [abs(solve(pendulum(np), P, START, steps=n) - by_scipy(P)).max() for n in (16, 32)]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(5, abs=0.4)


def test_gradients_reach_fields_state_and_controls(rng):
    path, gain = 0.4 * rng.normal(size=(3, 2)), np.array(1.3)

    def loss(xp, gain, start, path, **settings):
        return solve(pendulum(xp, gain), path, start, batched=True, **settings)[-1].sum()

    inputs = [torch.tensor(x, requires_grad=True) for x in (gain, START, path)]
    assert torch.autograd.gradcheck(lambda *x: loss(torch, *x, steps=2), inputs, fast_mode=True)
    expected = torch.autograd.grad(loss(torch, *inputs, tol=1e-9), inputs)
    arrays = [jax.numpy.asarray(x) for x in (gain, START, path)]
    for function in (
        jax.jit(jax.grad(lambda *x: loss(jax.numpy, *x, steps=10), (0, 1, 2))),
        jax.grad(lambda *x: loss(jax.numpy, *x, tol=1e-9), (0, 1, 2)),
    ):
        for found, wanted in zip(function(*arrays), expected):
            assert_allclose(found, wanted, atol=1e-7)


def test_training_recovers_a_linear_system(rng):
    paths = 0.4 * rng.normal(size=(20, 3, 2))
    target = torch.tensor(solve(linear(np), paths, START, tol=1e-10))
    matrices = torch.zeros(2, 2, 2, dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([matrices], max_iter=80, line_search_fn="strong_wolfe")

    def closure():
        optimiser.zero_grad()
        fields = lambda y: torch.einsum("inm,pm->pni", matrices, y)  # noqa: E731
        loss = (solve(fields, torch.tensor(paths), START, steps=2, batched=True) - target).square()
        loss.sum().backward()
        return loss.sum()

    optimiser.step(closure)
    assert_allclose(matrices.detach(), A, atol=1e-3)


def test_shapes_and_types():
    assert solve(linear(np), P, np.ones((4, 3, 2))).shape == (4, 3, 3, 2)
    assert solve(linear(np), np.zeros((0, 3, 2)), START).shape == (0, 3, 2)
    assert solve(linear(np), [], START) == []
    assert_allclose(solve([lambda y: 2, lambda y: y[0]], P, 0)[-1], [2 * np.e], rtol=1e-6)
    assert_allclose(solve(linear(np), P, [1, 0])[-1], [1, 1])
    assert solve(linear(np), P.astype("f4"), [1, 0]).dtype == np.float32
    found = solve(lambda y: y, [0, 1], torch.ones(1), tol=1e-12)
    assert found.dtype == torch.float32 and found[-1] == pytest.approx(np.e, rel=1e-6)


def test_small_states_keep_their_relative_accuracy():
    found = solve([lambda y: y], [0, 20], [[1e-30], [0], [1]])[:, -1, 0]
    assert_allclose(found, np.exp(20) * np.array([1e-30, 0, 1]), rtol=1e-5)
    assert abs(solve([np.cos], [0, 1, 0], [0])[-1]) < 1e-7


def test_fixed_steps_work_under_vmap():
    paths, start = torch.tensor(np.stack([P, -P])), torch.tensor(START)
    found = torch.func.vmap(lambda u: solve(linear(torch), u, start, steps=1))(paths)
    assert_allclose(found, solve(linear(np), [P, -P], START))


def test_blow_up_gives_the_time():
    """y' = y^2 from 1 ends when the control reaches 1."""
    controls = np.linspace(0, [0.5, 4], 11).T[..., None]
    with pytest.raises(BlowUpError, match=r"controls\[1\] blows up at time 2\.5"):
        solve([np.square], controls, 1.0)
    with pytest.raises(BlowUpError, match=r"controls\[1\] blows up by time [34]"):
        solve([np.square], controls, 1.0, steps=8)
    with pytest.raises(BlowUpError, match=r"at time 0\.5"):
        solve([lambda y: -1 + 0 * np.sqrt(y)], [0, 2], 1.0)
    with pytest.raises(Exception, match=r"blows up by time [34]"):
        jax.jit(lambda u: solve([jax.numpy.square], u, 1.0, steps=8))(controls).block_until_ready()


def test_bad_input_is_named():
    v, w = pendulum(np)
    for arguments, message in [
        (([v, lambda y: y[:1]], P, START), r"fields\[1\] must map .* returned shape \(1,\)"),
        ((v, P, START), r"fields must map a state of shape \(2,\) to shape \(2, 2\)"),
        (([v], P, START), "1 fields but the controls have 2"),
        (([v, w], P * np.nan, START), "controls has a value that is missing"),
        (([v, w], P, START * np.nan), "initial has a value"),
        (([v, w], [P, P], np.ones((3, 2))), "neither one state"),
    ]:
        with pytest.raises(ValueError, match=message):
            solve(*arguments)
    for value in None, 1j * START:
        with pytest.raises(TypeError, match=r"fields\[1\] must return real numbers"):
            solve([v, lambda y, value=value: value], P, START)
    with pytest.raises(TypeError, match="pass steps="):
        jax.jit(lambda u: solve(pendulum(jax.numpy), u, START))(P)
    with pytest.raises(TypeError, match="PyTorch or JAX"):
        solve([v, w], rs.RoughPath.from_path(P, 2, 2), START)


def test_log_ode_test_values(xp):
    rough, start = rs.RoughPath.from_path(P, 2, 2), xp.asarray(np.array([1.0, 0]))
    assert_allclose(solve(linear(xp), rough, start, tol=1e-9)[-1], [1.08200399, 1.2217485], 1e-8)
    fields = [lambda y: [1, 0], lambda y: [0, y[0]]]
    assert_allclose(solve(fields, rough, 0 * start, steps=1), [[0, 0], [1, 1]], atol=1e-14)


def test_pure_area_flows_along_the_bracket():
    area = rs.RoughPath([[0, 0, 0.5]], channels=2, basis="lyndon")
    rough, plain = solve(linear(torch), [area, P], torch.tensor(START), tol=1e-8)
    assert_allclose(rough[-1], expm(0.5 * (A[1] @ A[0] - A[0] @ A[1])) @ START, atol=1e-8)
    assert_allclose(plain[-1], expm(A[1]) @ expm(A[0]) @ START, atol=1e-8)


def test_transport_and_bracket(xp):
    (v, u), y = linear(xp), xp.asarray(START)
    assert_allclose(transport(v, lambda y: y @ y)(y), 2 * START @ A[0] @ START)
    assert_allclose(bracket(v, u)(y), (A[1] @ A[0] - A[0] @ A[1]) @ START)
    v, u = pendulum(xp)
    w = bracket(v, u)
    jacobi = [bracket(a, bracket(b, c))(y) for a, b, c in [(v, u, w), (u, w, v), (w, v, u)]]
    assert_allclose(sum(jacobi), 0, atol=1e-13)


def test_expansion_test_values(xp):
    readout = expand(linear(xp), xp.asarray(np.array([1.0, 0])), 2)
    assert_allclose(readout(rs.prefix_signatures(P, 3)), [[1, 0], [1, 0], [1, 1]])
    weights = expand([xp.square], xp.asarray(np.array([0.5])), 4, lambda y: y[0]).weights
    assert_allclose(weights, [1 * 0.5**2, 2 * 0.5**3, 6 * 0.5**4, 24 * 0.5**5])
    with pytest.raises(ValueError, match="have 6 coordinates, but these have 2"):
        readout(rs.signature(P, 1))


@pytest.mark.parametrize("depth", [1, 2, 3, 4])
def test_local_order_is_depth_plus_one(depth):
    paths = np.multiply.outer([0.04, 0.02], [[0, 0], [1, 0.2], [0.7, 1], [-0.3, 0.8]])
    exact, start = np.array([by_scipy(path)[-1] for path in paths]), torch.tensor(START)
    expansion = expand(pendulum(torch), start, depth)(rs.signature(paths, depth))
    log_ode = solve(pendulum(torch), rs.RoughPath.from_path(paths, depth, 3), start, steps=1)[:, -1]
    for found in expansion, log_ode:
        errors = np.linalg.norm(found.numpy() - exact, axis=1)
        assert np.log2(errors[0] / errors[1]) == pytest.approx(depth + 1, abs=0.15)


def test_fields_may_work_in_place():
    buffer = np.empty((2, 1))

    def into_a_buffer(y):
        y *= [-1, 1]
        buffer[:, 0] = y[::-1]
        return buffer

    found = solve(into_a_buffer, [0.0, 3.0], [[1.0, 0.0], [2.0, 0.0]])
    assert_allclose(found[:, -1], np.outer([1, 2], [np.cos(3), -np.sin(3)]), atol=1e-5)


def test_a_pytorch_field_may_branch_on_the_state():
    start = torch.tensor([[1.0], [-1.0]], dtype=torch.float64, requires_grad=True)
    solve([lambda y: y if y[0] > 0 else 2 * y], [0.0, 1.0], start)[:, -1].sum().backward()
    assert_allclose(start.grad, np.exp([[1], [2]]), rtol=1e-5)
