"""Regress on distributions of paths, from one Gram matrix.

Each case is a bag of paths of an Ornstein-Uhlenbeck process, and its label is the rate of mean
reversion. All bags have the same marginals. Block means of the paths' Gram matrix give the MMD
between every two bags, and a Gaussian of that is a kernel on bags.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV

from roughsig.scales import choose

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="for the plot")
parser.add_argument("--quick", action="store_true", help="use fewer and smaller bags")
args = parser.parse_args()
args.folder.mkdir(parents=True, exist_ok=True)

rng = np.random.default_rng(0)
bags, size, length = (30, 12, 10) if args.quick else (90, 50, 20)
train, rates = bags * 2 // 3, np.exp(rng.uniform(np.log(0.1), np.log(5), bags))
paths, kept = rng.normal(size=(bags, size, length, 1)), np.exp(-rates / length)[:, None, None]
for t in range(1, length):
    paths[:, :, t] = kept * paths[:, :, t - 1] + np.sqrt(1 - kept**2) * paths[:, :, t]

choice = choose(paths[:train])
gram = choice.kernel(tol=1e-3).gram(choice.prepare(paths))
means = gram.reshape(bags, size, bags, size).mean(axis=(1, 3))
mmd = np.add.outer(np.diag(means), np.diag(means)) - 2 * means
kernel = np.exp(-mmd / (4 * np.median(mmd[:train, :train])))

search = GridSearchCV(KernelRidge(kernel="precomputed"), {"alpha": np.geomspace(1e-4, 1, 9)})
search.fit(kernel[:train, :train], np.log(rates[:train]))
found = search.predict(kernel[train:, :train])
score = r2_score(np.log(rates[train:]), found)
print(f"R^2 of the log rate on {bags - train} new bags: {score:.3f}")

figure = Figure((12, 4), layout="constrained")
*examples, right = figure.subplots(1, 3)
for ax, bag in zip(examples, (rates.argmin(), rates.argmax())):
    ax.plot(paths[bag, :20, :, 0].T, color="C0", linewidth=0.7)
    ax.set(xlabel="step", ylim=(-3.5, 3.5), title=f"A bag with rate {rates[bag]:.2f}")
right.loglog([0.1, 5], [0.1, 5], color="0.7")
right.loglog(rates[train:], np.exp(found), "o")
right.set(xlabel="true rate", ylabel="predicted rate", title=f"New bags: R² = {score:.2f}")
figure.savefig(args.folder / "distribution_regression.png", dpi=120)
