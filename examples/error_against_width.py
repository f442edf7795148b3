"""Error against the number of features, for the signature and for the randomised signature.

Both learn the double well dY = Y (2 - Y^2) dt + dW, where W is the sum of one or of four observed
channels. The signature grows by whole levels; the randomised signature takes any width.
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
parser.add_argument("--quick", action="store_true", help="use few paths and small widths")
args = parser.parse_args()
args.folder.mkdir(parents=True, exist_ok=True)

train, widest = (60, 32) if args.quick else (1000, 800)
figure = Figure((10, 4), layout="constrained")
for ax, channels in zip(figure.subplots(1, 2, sharey=True), (1, 4)):
    noise = np.random.default_rng(0).normal(size=(train * 13 // 10, 100, channels))
    W = rs.add_time(rs.add_basepoint(noise.cumsum(axis=1) / (100 * channels) ** 0.5))
    Y = solve([lambda y: y * (2 - y**2), *[np.ones_like] * channels], W, [1.0], batched=True)
    levels = np.cumsum((channels + 1) ** np.arange(1, 10))
    for features, widths in ("signature", levels), ("randomized", 2 ** np.arange(2, 10)):
        widths, errors = widths[widths <= widest], []
        for width in widths:
            model = ReservoirRegressor(width, features=features).fit(W[:train], Y[:train])
            gaps = np.linalg.norm(model.predict(W[train:]) - Y[train:], axis=1)
            errors.append(100 * np.mean(gaps / np.linalg.norm(Y[train:], axis=1)))
            print(f"{channels} channels, {width:3} {features:10} features: {errors[-1]:.2f}%")
        ax.loglog(widths, errors, "o-", label=features)
    ax.set(xlabel="features", ylabel="mean relative error (%)", title=f"Noise channels: {channels}")
    ax.set_yticks(ticks := [1, 2, 5, 10, 20], map(str, ticks))
    ax.legend()
figure.savefig(args.folder / "error_against_width.png", dpi=120)
