"""Identify the Silverbox, an electronic Duffing oscillator, and let the model run free.

FILE is SNLS80mV.csv of the benchmark (Wigren and Schoukens, ECC 2013). Of its rows 40650 to
127400, three quarters train the model. It then gets 50 true outputs, and then only the input.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from roughsig.files import read_paths
from roughsig.sklearn import SystemIdentifier

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="for the plot")
parser.add_argument("file", type=Path, metavar="FILE")
parser.add_argument("--quick", action="store_true", help="train on 1,000 samples only")
args = parser.parse_args()
args.folder.mkdir(parents=True, exist_ok=True)

u, y = read_paths(args.file, columns=["V1", "V2"]).paths[0][40650:127400].T
cut = len(u) * 3 // 4
train = slice(1000 if args.quick else cut)
models = {"linear": SystemIdentifier(depth=1), "signature": SystemIdentifier()}

figure = Figure((10, 6), layout="constrained")
top, bottom = figure.subplots(2)
true = 1000 * y[cut:]
top.plot(np.arange(len(true))[-300:], true[-300:], color="0.7", linewidth=4, label="measured")
for name, model in models.items():
    found = 1000 * model.fit(u[train], y[train]).simulate(u[cut:], y[cut : cut + 50])
    error = np.sqrt(np.mean((found - true)[50:] ** 2))
    print(f"{name}: {error:.2f} mV with window {model.window_} and depth {model.depth_}")
    top.plot(np.arange(len(true))[-300:], found[-300:], linewidth=1, label=name)
    bottom.plot(found - true, linewidth=0.5, label=f"{name}: {error:.2f} mV RMS")
top.set(ylabel="output (mV)", title="The end of the free run")
bottom.set(xlabel="sample", ylabel="error (mV)")
for ax in top, bottom:
    ax.legend(loc="upper right", ncols=3)
figure.savefig(args.folder / "silverbox.png", dpi=120)
