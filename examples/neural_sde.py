"""Train a neural SDE on windows of a price series by the kernel score, and judge it on later years.

FILE is a table of daily prices, of which the first column of numbers is used. The first three
quarters train the model. On the rest it meets a Gaussian random walk fitted to the same years.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn

import roughsig as rs
from roughsig.dynamics import solve
from roughsig.files import read_paths

DAYS, STATE, NOISES = 20, 4, 2

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="for the plot")
parser.add_argument("file", type=Path, metavar="FILE")
parser.add_argument("--column", help="the column of prices")
parser.add_argument("--quick", action="store_true", help="take only a few steps of training")
args = parser.parse_args()
args.folder.mkdir(parents=True, exist_ok=True)
torch.manual_seed(0)

prices = read_paths(args.file, columns=args.column, missing="drop").paths[0][:, 0]
if len(prices) < 20 * DAYS or prices.min() <= 0:
    parser.error(f"FILE must hold at least {20 * DAYS} prices, all of them positive")
returns = torch.tensor(np.diff(np.log(prices)), dtype=torch.float32)
cut = len(returns) * 3 // 4
unit = returns[:cut].std().item() * DAYS**0.5
train = (returns[:cut] / unit).unfold(0, DAYS, 1)
test = (returns[cut:] / unit).unfold(0, DAYS, DAYS)


def paths(returns):
    """Time, the log price, and its running variation, through which the kernel sees volatility."""
    steps = torch.stack([returns, returns.abs() / 2], -1)
    return rs.add_time(rs.add_basepoint(steps.cumsum(-2)))


class NeuralSDE(nn.Module):
    """The first coordinate of the state is the log price; the others are hidden."""

    def __init__(self):
        super().__init__()
        self.start = nn.Linear(STATE, STATE)
        layers = nn.Linear(STATE, 32), nn.Tanh(), nn.Linear(32, STATE * (1 + NOISES))
        self.fields = nn.Sequential(*layers, nn.Unflatten(-1, (STATE, 1 + NOISES)))

    def forward(self, count):
        noise = torch.randn(count, DAYS + 1, NOISES).cumsum(1) / DAYS**0.5
        start = self.start(torch.randn(count, STATE))
        return solve(self.fields, rs.add_time(noise), start, steps=1, batched=True)[..., 0].diff()


kernel, model = rs.SignatureKernel(rs.RBF(1.0), tol=1e-3, normalize=True), NeuralSDE()
rounds, count = (10, 100) if args.quick else (1000, 2000)
optimiser = torch.optim.Adam(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=rounds)
for _ in range(rounds):
    observed = train[torch.randint(len(train), (64,))]
    optimiser.zero_grad()
    rs.kernel_score(paths(model(64)), paths(observed), kernel).mean().backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimiser.step()
    schedule.step()

with torch.no_grad():
    walk = train.mean() + train.std() * torch.randn(count, DAYS)
    samples = {"neural SDE": model(count), "random walk": walk}
scores = {name: rs.kernel_score(paths(x), paths(test), kernel) for name, x in samples.items()}
for name, score in scores.items():
    print(f"{name}: kernel score {score.mean():.4f} on {len(test)} later windows (lower is better)")

figure = Figure((12, 7), layout="constrained")
panels = figure.subplots(2, 3, sharex="row", sharey="row").T
for (top, bottom), (name, x) in zip(panels, {"later years": test, **samples}.items()):
    top.plot(100 * unit * paths(x[:60])[..., 1].T, color="C0", linewidth=0.6)
    title = f"{name}: score {scores[name].mean():.3f}" if name in scores else name
    top.set(xlabel="day", title=title)
    bottom.scatter(100 * unit * x[:300].sum(1), 100 * unit * x[:300].std(1), s=8)
    bottom.set(xlabel=f"return over {DAYS} days (%)")
panels[0, 0].set(ylabel="log return (%)")
panels[0, 1].set(ylabel="daily volatility (%)")
figure.savefig(args.folder / "neural_sde.png", dpi=120)
