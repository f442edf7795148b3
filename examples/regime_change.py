"""Find a change of regime in a long recording, from one Gram matrix of its windows.

Each cut of the recording has an MMD between the windows before it and those after it. The largest
marks the change. Without FILE, two noisy channels are simulated which keep their size and spectrum
throughout: what changes is which of them leads.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from roughsig.files import read_paths
from roughsig.scales import choose

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="for the plot")
parser.add_argument("file", type=Path, metavar="FILE", nargs="?", help="a table of one recording")
parser.add_argument("--window", type=int, default=100, help="in points (default: 100)")
parser.add_argument("--quick", action="store_true", help="simulate a shorter recording")
args = parser.parse_args()
args.folder.mkdir(parents=True, exist_ok=True)


def simulate(length, change):
    """A damped rotation driven by noise, which turns the other way from `change` on."""
    noise = np.random.default_rng(0).normal(size=(length, 2)) @ [1, 1j]
    for t in range(1, length):
        noise[t] += noise[t - 1] * 0.95 * np.exp(0.03j if t < change else -0.03j)
    return np.column_stack([noise.real, noise.imag])


if args.file:
    recording = read_paths(args.file, missing="interpolate").paths[0]
else:
    length = 6000 if args.quick else 60_000
    recording = simulate(length, length * 3 // 5)
    print(f"the simulated change is at point {length * 3 // 5}")
n = len(recording) // max(args.window, 2)
if n < 8 or args.window < 2:
    parser.error("the recording must hold at least 8 windows of at least 2 points")
windows = recording[: n * args.window].reshape(n, args.window, -1)
choice = choose(windows)
gram = choice.kernel(tol=1e-3).gram(choice.prepare(windows))

# Running sums give the three block sums of every cut at once.
sums = (gram - np.diag(np.diag(gram))).cumsum(0).cumsum(1)
k = np.arange(2, n - 1)
before = sums[k - 1, k - 1]
across = sums[k - 1, -1] - before
after = sums[-1, -1] - before - 2 * across
mmd = before / (k * (k - 1)) + after / ((n - k) * (n - k - 1)) - 2 * across / (k * (n - k))
evidence = mmd * k * (n - k) / n  # a cut near an end is noisier
change = k[np.argmax(evidence)] * args.window
print(f"the clearest change is at point {change}")

figure = Figure((10, 5), layout="constrained")
top, bottom = figure.subplots(2, sharex=True)
top.plot(choice.units([recording])[0], linewidth=0.3, alpha=0.7)
top.set(ylabel="standardised channels", title=f"The clearest change is at point {change:,}")
bottom.plot(k * args.window, evidence, color="black")
bottom.set(xlabel="point", ylabel="weighted squared MMD")
for ax in top, bottom:
    ax.axvline(change, color="C3")
figure.savefig(args.folder / "regime_change.png", dpi=120)
