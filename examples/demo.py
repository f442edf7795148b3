"""Simulate a recording, and let `roughsig gram` find its regimes.

    python examples/demo.py FOLDER

Three sensors watch a machine vibrate. Each one alone has the same size and spectrum throughout.
What changes is which sensor leads which, and that is what a signature measures.
"""

import shlex
import sys
from pathlib import Path

import numpy as np

from roughsig.cli import main

RATE, CYCLE = 1000, 5.0  # samples and vibrations a second
PHASES = {  # of the three sensors, in turns
    "in step": (0, 0, 0),
    "forward whirl": (0, 1 / 3, 2 / 3),
    "backward whirl": (0, 2 / 3, 1 / 3),
    "rocking": (0, 0, 1 / 4),
}
SCHEDULE = [  # a regime and its seconds
    ("forward whirl", 10),
    ("in step", 7),
    ("backward whirl", 11),
    ("forward whirl", 6),
    ("rocking", 9),
    ("in step", 6),
    ("backward whirl", 5),
    ("rocking", 6),
]


def recording(rng: np.random.Generator) -> np.ndarray:
    """Rows of a time and three noisy readings."""
    phases = np.repeat([PHASES[name] for name, _ in SCHEDULE], [RATE * s for _, s in SCHEDULE], 0)
    time = np.arange(len(phases)) / RATE
    turns = CYCLE * time + np.cumsum(rng.normal(scale=0.005, size=len(time)))
    readings = np.sin(2 * np.pi * (turns[:, None] - phases))
    return np.column_stack([time, readings + rng.normal(scale=0.05, size=readings.shape)])


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "demo")
    folder.mkdir(parents=True, exist_ok=True)
    table, matrix, picture = (str(folder / name) for name in ("machine.csv", "K.npy", "K.png"))
    header = "time (s),front,middle,rear"
    np.savetxt(table, recording(np.random.default_rng(0)), "%.4f", ",", header=header, comments="")
    print("Simulated:", ", ".join(f"{name} for {seconds} s" for name, seconds in SCHEDULE))

    command = ["gram", table, "--window", "1000", "--step", "400", "--tol", "1e-3"]
    command += ["--output", matrix, "--plot", picture]
    print(f"$ roughsig {shlex.join(command)}")
    status = main(command)
    if not status:
        print(f"\nOpen {picture}: no sensor shows the four regimes, but the matrix does.")
    sys.exit(status)
