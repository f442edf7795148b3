"""Reservoirs beside ReservoirPy, and controlled equations beside Diffrax and SciPy."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import roughsig as rs
from benchmarks._harness import Row, best, brownian
from roughsig.dynamics import solve

START = np.array([0.3, -0.4])


def rows(data: Path | None) -> Iterator[Row]:
    import jax

    yield from reservoirs()
    yield from readouts()
    with jax.enable_x64():
        yield from equations_in_jax()
    yield from equations_in_numpy()
    if data is not None:
        yield from identification(data / "sysid" / "SNLS80mV.csv")


def identification(file: Path) -> Iterator[Row]:
    from roughsig.files import read_paths
    from roughsig.sklearn import SystemIdentifier

    u, y = read_paths(file).paths[0][40650:127400].T
    cut = len(u) * 3 // 4
    for samples in 1000, cut:
        model = SystemIdentifier()
        seconds = best(partial(model.fit, u[:samples], y[:samples]), 1e-9)
        gaps = (model.simulate(u[cut:], y[cut : cut + 50]) - y[cut:])[50:]
        note = f"free run {1000 * np.sqrt(np.mean(gaps**2)):.2f} mV"
        yield Row(f"identify Silverbox from {samples:,} samples", seconds, note=note)


def reservoirs() -> Iterator[Row]:
    import jax
    from reservoirpy.jax.nodes import Reservoir as JaxReservoir
    from reservoirpy.nodes import Reservoir

    x = brownian(1, 2000, 3)[0]
    for width in 128, 512, 2048:
        job, ours = f"2,000 steps at width {width}", rs.RandomizedSignature(3, width, seed=0)
        peer = best(partial(Reservoir(width, seed=0).run, x), 0.2)
        yield Row(job, best(partial(ours.trajectory, x), 0.2), peer, "ReservoirPy", 10)

        # Its quickest setting has three entries a row, as ours has, and one evaluation a step.
        ours = rs.RandomizedSignature(3, width, seed=0, method="euler")
        sparse = {"rc_connectivity": 3 / width, "input_connectivity": 1, "seed": 0}
        with jax.enable_x64():
            peer = min(
                best(partial(_finished, kind(width, **sparse).run, x), 0.2)
                for kind in (Reservoir, JaxReservoir)
            )
        seconds = best(partial(ours.trajectory, x), 0.2)
        yield Row(f"{job}, Euler", seconds, peer, "ReservoirPy, sparsest", 2)
    for width, length in (128, 2000), (128, 200_000), (2048, 20_000), (32_768, 2000):
        ours, x = rs.RandomizedSignature(3, width, seed=0), brownian(1, length, 3)
        seconds = best(partial(ours, x), 0.2)
        note = f"{seconds / width / length * 1e9:.1f} ns a unit and step"
        yield Row(f"the last state of {length:,} steps at width {width:,}", seconds, note=note)


def readouts() -> Iterator[Row]:
    """One reservoir and its ridge readout; ours also cross-validates the penalty."""
    from reservoirpy.nodes import Reservoir, Ridge

    from roughsig.sklearn import ReservoirRegressor

    x = brownian(500, 100, 2)
    x, width = x - x[:, :1], 256
    ours = partial(ReservoirRegressor(width, scale=1, leak=0).fit, x, x**2)
    peer = Reservoir(width, rc_connectivity=3 / width, seed=0) >> Ridge(1e-6)
    times = best(ours, 1e-9), best(partial(peer.fit, x, x**2), 1e-9)
    yield Row(f"fit a readout on 500 x 100 points, width {width}", *times, "ReservoirPy", 2)


def _finished(call, *arguments):
    return np.asarray(call(*arguments))


def _matrix(xp, y):
    """A driven pendulum, for one state or for many."""
    a, b = y[..., 0], y[..., 1]
    return xp.stack([xp.stack([b, xp.cos(b)], -1), xp.stack([-xp.sin(a), a * b], -1)], -2)


def equations_in_jax() -> Iterator[Row]:
    """One step a segment under jit, beside Diffrax's quickest solver that is as accurate."""
    import diffrax
    import jax
    import jax.numpy as jnp

    matrix = partial(_matrix, jnp)

    def theirs(solver, path):
        times = jnp.arange(len(path), dtype=float)
        control = diffrax.LinearInterpolation(times, path)
        term = diffrax.ControlTerm(lambda t, y, _: matrix(y), control)
        settings = {"saveat": diffrax.SaveAt(t0=True, steps=True), "max_steps": len(path) - 1}
        return diffrax.diffeqsolve(term, solver, 0, len(path) - 1, 1, START, **settings).ys

    def gradient(solution):
        return jax.jit(jax.grad(lambda u: solution(u)[:, -1].sum()))

    for count, length in (1, 1000), (256, 100):
        paths = jnp.asarray(brownian(count, length, 2))
        exact = solve(partial(_matrix, np), np.asarray(paths), START, steps=8, batched=True)
        ours = partial(solve, matrix, initial=START, steps=1)
        peer = jax.vmap(partial(theirs, diffrax.Tsit5()))
        gaps = [float(abs(jax.jit(f)(paths) - exact).max()) for f in (ours, peer)]
        note = "errors {:.0e} and {:.0e}".format(*gaps)
        for name, wrap in ("", jax.jit), (", gradient", gradient):
            times = [best(partial(_finished, wrap(f), paths), 0.2) for f in (ours, peer)]
            yield Row(f"solve {count} x {length} points in JAX{name}", *times, "Diffrax", 2, note)


def equations_in_numpy() -> Iterator[Row]:
    """To a tolerance. SciPy restarts at each corner, and takes all paths as one system."""
    from scipy.integrate import solve_ivp

    fields = (
        lambda y: np.array([y.T[1], -np.sin(y.T[0])]).T,
        lambda y: np.array([np.cos(y.T[1]), y.T[0] * y.T[1]]).T,
    )

    def velocity(_, y, a, b):
        y = y.reshape(*a.shape[:-1], 2)
        return (fields[0](y) * a + fields[1](y) * b).ravel()

    def theirs(paths, tol):
        states = [np.resize(START, paths[..., 0, :].size)]
        for du in np.diff(paths, axis=-2).swapaxes(0, -2):
            settings = {"args": (du[..., :1], du[..., 1:]), "rtol": tol, "atol": tol}
            states.append(
                solve_ivp(velocity, (0, 1), states[-1], first_step=1, **settings).y[:, -1]
            )
        return np.reshape(states, (-1, *paths.shape[:-2], 2)).swapaxes(0, -2)

    for paths, tol in (brownian(1, 1000, 2)[0], 1e-8), (brownian(256, 100, 2), 1e-10):
        ours = partial(solve, fields, paths, START, batched=paths.ndim > 2)
        calls, exact = (ours, partial(theirs, paths, tol)), ours(steps=8)
        note = "errors {:.0e} and {:.0e}".format(*(abs(call() - exact).max() for call in calls))
        job = f"solve {' x '.join(map(str, paths.shape[:-1]))} points in NumPy"
        yield Row(job, *(best(call, 0.2) for call in calls), "SciPy", 2, note)
