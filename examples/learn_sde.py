"""Learn a stochastic differential equation from simulated paths, with a linear readout.

The double well dY = Y (2 - Y^2) dt + dW is a map from the noise W to the solution Y. A fixed
reservoir and one regression learn that map, and so simulate the equation without knowing it.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import roughsig as rs
from roughsig.dynamics import solve
from roughsig.sklearn import ReservoirRegressor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="for the plot")
parser.add_argument("--quick", action="store_true", help="use a tenth of the paths")
args = parser.parse_args()
args.folder.mkdir(parents=True, exist_ok=True)

train, test, steps = (70, 30, 100) if args.quick else (700, 300, 100)
noise = np.random.default_rng(0).normal(size=(train + test, steps, 1)) / steps**0.5
W = rs.add_time(rs.add_basepoint(noise.cumsum(axis=1)))
Y = solve([lambda y: y * (2 - y**2), np.ones_like], W, [1.0], batched=True)

model = ReservoirRegressor(width=126).fit(W[:train], Y[:train])
found, true = model.predict(W[train:])[..., 0], Y[train:, :, 0]
error = np.mean(np.linalg.norm(found - true, axis=1) / np.linalg.norm(true, axis=1))
print(f"mean relative error on {test} new paths: {error:.2%}")

figure = Figure((10, 4), layout="constrained")
left, right = figure.subplots(1, 2)
shown = np.argsort(true[:, -1])[np.linspace(0, test - 1, 6).astype(int)]
left.plot(W[0, :, 0], true[shown].T, color="0.7", linewidth=3)
left.plot(W[0, :, 0], found[shown].T, linewidth=1)
left.set(xlabel="time", ylabel="Y", title=f"New paths (grey) and predictions: error {error:.1%}")
right.hist([true[:, -1], found[:, -1]], 20, color=["0.7", "C0"], label=["equation", "reservoir"])
right.set(xlabel="Y at time 1", ylabel="paths", title="The law at the end")
right.legend()
figure.savefig(args.folder / "learn_sde.png", dpi=120)
