"""Nonlinear systems for identification, and a tuned linear ARX model to compare with.

Each system maps a generator and a length to an input and a noise-free output, both (length, k).
"""

import numpy as np
from scipy.signal import butter, lfilter


def coloured(rng, length, cutoff, channels=1):
    noise = lfilter(*butter(3, cutoff), rng.normal(size=(length + 300, channels)), axis=0)[300:]
    return noise / np.sqrt(cutoff)


def iterate(step, state, inputs):
    states = []
    for u in inputs:
        states.append(state := step(*state, *u))
    return np.array(states)


def tanks(rng, length):
    """Two tanks in series, both of which overflow."""

    def step(upper, lower, pump):
        flow = 0.16 * np.sqrt(upper)
        upper += 0.16 * pump - flow
        lower += flow + 0.5 * max(upper - 10, 0) - 0.16 * np.sqrt(lower)
        return min(max(upper, 0), 10), min(max(lower, 0), 10)

    u = np.maximum(2.5 + 1.1 * coloured(rng, length, 0.03), 0.2)
    return u, iterate(step, (5.0, 5.0), u)[:, 1:]


def saturating_sensor(rng, length):
    u = coloured(rng, length, 0.4)
    return u, np.tanh(lfilter([0, 0.12, 0.08], [1, -1.5, 0.7], u, axis=0))


def saturating_actuator(rng, length):
    u = np.repeat(rng.normal(size=(length // 5 + 1, 1)), 5, axis=0)[:length]
    return u, lfilter([0, 0, 0.1], [1, -1.6, 0.7], np.clip(u, -0.8, 0.8), axis=0)


def hardening_spring(rng, length):
    def step(x, v, force):
        v += 0.3 * (force - 0.5 * v - x - 0.4 * x**3)
        return x + 0.3 * v, v

    u = 0.8 * coloured(rng, length, 0.3)
    return u, iterate(step, (0.0, 0.0), u)[:, :1]


def warming_motor(rng, length):
    """Heat builds up slowly, and lowers the gain."""

    def step(speed, heat, u):
        return 0.8 * speed + 0.2 * u / (1 + heat) - 0.1 * speed * abs(speed), heat + (
            u**2 - heat
        ) / 150

    u = coloured(rng, length, 0.1)
    return u, iterate(step, (0.0, 1.0), u)[:, :1]


def drifting_valve(rng, length):
    """A quadratic valve, read by a sensor whose offset wanders."""
    u = coloured(rng, length, 0.2)
    drift = 0.05 * np.sin(np.arange(length)[:, None] / 400 + rng.uniform(0, 6))
    return u, lfilter([0, 0.15], [1, -0.85], u + 0.3 * u**2, axis=0) + drift


def two_by_two(rng, length):
    def step(a, b, u, v):
        return 0.7 * a + 0.3 * u + 0.15 * np.tanh(b) * v, 0.85 * b + 0.2 * v - 0.1 * a * a

    u = coloured(rng, length, 0.3, 2)
    return u, iterate(step, (0.0, 0.0), u)


SYSTEMS = [
    tanks,
    saturating_sensor,
    saturating_actuator,
    hardening_spring,
    warming_motor,
    drifting_valve,
    two_by_two,
]


def record(system, length, seed, noise=0.02):
    """An input and an output with measurement noise, relative to the output's deviation."""
    rng = np.random.default_rng(seed)
    u, y = system(rng, length)
    return u, y + noise * y.std(axis=0) * rng.normal(size=y.shape)


def best_arx_error(u, y, u_test, y_test, start=50):
    """The least free-run error over ARX orders, chosen on the test record to flatter the model."""
    errors = []
    for order in 1, 2, 3, 5, 8, 12, 20, 32:

        def row(u, y, t, order=order):
            return np.concatenate([u[t - order : t + 1].ravel(), y[t - order : t].ravel(), [1]])

        rows = np.array([row(u, y, t) for t in range(order, len(y))])
        weights, run = np.linalg.lstsq(rows, y[order:])[0], y_test.copy()
        for t in range(start, len(run)):
            run[t] = row(u_test, run, t) @ weights
        errors.append(np.sqrt(np.mean((run - y_test)[start:] ** 2)))
    return min(errors)


def double_well(paths, seed, steps=100, horizon=1.0):
    """W and Y for dY = Y (2 - Y^2) dt + dW from 1, by Runge-Kutta on the interpolated noise."""
    dt = horizon / steps
    noise = np.random.default_rng(seed).normal(size=(steps, paths)) * np.sqrt(dt)
    states = [np.ones(paths)]
    for dw in noise:
        slopes, y = [0.0], states[-1]
        for share in 0, 0.5, 0.5, 1:
            z = y + share * slopes[-1]
            slopes.append(z * (2 - z**2) * dt + dw)
        states.append(y + np.dot([1, 2, 2, 1], slopes[1:]) / 6)
    return np.vstack([0 * y, noise.cumsum(0)]).T[..., None], np.array(states).T[..., None]
