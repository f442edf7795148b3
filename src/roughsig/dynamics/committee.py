"""An identified system: several fed-back models, whose free runs are pooled."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from roughsig._engine.compile import compiled
from roughsig.dynamics.errors import BlowUpError
from roughsig.dynamics.feedback import run
from roughsig.dynamics.moments import Moments
from roughsig.dynamics.training import Trained

_BLOWN_UP = 1e12  # deviations of the training output
_PIECE = 4096  # samples of a free run made at once


class Shape(NamedTuple):
    """A memory above 0 adds each input's exponential mean over that many samples as a channel."""

    window: int
    depth: int
    memory: int


@dataclass(frozen=True, eq=False)
class Member:
    """A trained shape, with the moments of 2 * window consecutive `rows_of` its recording."""

    shape: Shape
    trained: Trained
    history: Moments

    def begin(self, u: np.ndarray, y: np.ndarray) -> np.ndarray:
        """For each fold, the window that ends these true samples.

        What came before them is guessed, linearly, from the first of them.
        """
        (window, _, memory), inputs = self.shape, u.shape[1]
        past, later = np.arange(len(self.history.mean)).reshape(2, window, -1)
        known = np.hstack([later[: len(y), :inputs], later[: len(y), -y.shape[1] :]]).ravel()
        weights = self.history.columns(np.append(known, past)).solve(np.ones(len(known)), [1e-4])
        guess = (np.append(np.hstack([u, y])[:window], 1) @ weights[0]).reshape(window, -1)
        rows = np.vstack([guess, rows_of(u, y, memory, guess[-1, inputs : 2 * inputs])])
        return np.tile(rows[-window:], (len(self.trained.weights), 1, 1))

    def advance(self, windows: np.ndarray, u: np.ndarray) -> np.ndarray:
        """Each fold's outputs under these inputs. The windows move on to their end."""
        folds, window, _ = windows.shape
        inputs, outputs = u.shape[1], self.trained.weights.shape[2]
        before = windows[0, -1, inputs : 2 * inputs]
        new = rows_of(u, np.zeros((len(u), outputs)), self.shape.memory, before)
        rows = np.concatenate([windows, np.broadcast_to(new, (folds, *new.shape))], axis=1)
        found = run(self.trained.structure, self.trained.weights, delayed(rows, outputs)[:, 1:])
        rows[:, window:, -outputs:] = found
        windows[...] = rows[:, -window:]
        return found


def free_run(members: list[Member], u: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The outputs from `start` on: at each sample, the mean of the middle half of all runs.

    So a model that strays, on an input unlike any in training, does not move the result.
    """
    pieces = [start]
    with np.errstate(all="ignore"):
        states = [member.begin(u[: len(start)], start) for member in members]
        for first in range(len(start), len(u), _PIECE):
            piece = u[first : first + _PIECE]
            runs = np.concatenate([m.advance(state, piece) for m, state in zip(members, states)])
            runs.sort(axis=0)
            pieces.append(runs[len(runs) // 4 : len(runs) - len(runs) // 4].mean(axis=0))
            bounded = (np.abs(pieces[-1]) < _BLOWN_UP).all(axis=1)
            if not bounded.all():
                raise BlowUpError(
                    f"the free run blows up at sample {first + np.argmin(bounded)}; the identified "
                    "system is unstable, or the input is far beyond that of training"
                )
    return np.concatenate(pieces)


def rows_of(u: np.ndarray, y: np.ndarray, memory: int, before: np.ndarray) -> np.ndarray:
    """Inputs, then with a memory their exponential means from `before` on, then outputs."""
    if not memory:
        return np.hstack([u, y])
    means = np.ascontiguousarray(np.vstack([before, u]))
    _smooth(means, 1 / memory)
    return np.hstack([u, means[1:], y])


def delayed(rows: np.ndarray, outputs: int) -> np.ndarray:
    """With each output a row later, as the recurrence reads them, and so one row longer."""
    signals = np.concatenate([rows, rows[..., -1:, :]], axis=-2)
    signals[..., 1:, -outputs:] = rows[..., -outputs:]
    return signals


@compiled
def _smooth(rows: Any, share: float) -> None:
    for t in range(1, len(rows)):
        for i in range(rows.shape[1]):
            rows[t, i] = rows[t - 1, i] + share * (rows[t, i] - rows[t - 1, i])
