"""Train the fields of a controlled equation by gradient, from the trajectories that it drives.

A damped pendulum is pushed by a random control. A small network stands for its two fields, and
PyTorch differentiates through the solver.
"""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure

import roughsig as rs
from roughsig.dynamics import solve

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="for the plot")
parser.add_argument("--quick", action="store_true", help="take only a few steps of training")
args = parser.parse_args()
args.folder.mkdir(parents=True, exist_ok=True)
torch.manual_seed(0)


def drift(y):
    angle, speed = y.unbind(-1)
    return torch.stack([speed, -2 * angle.sin() - 0.3 * speed], -1)


def push(y):
    return torch.stack([0 * y[..., 0], y[..., 0].cos()], -1)


def experiment(count, length):
    """Controls of time and noise, starting states, and the true trajectories."""
    noise = 0.3 * torch.randn(count, length, 1).cumsum(1)
    controls, starts = rs.add_time(noise, 0.2 * torch.arange(length)), torch.randn(count, 2) / 2
    return controls, starts, solve([drift, push], controls, starts, tol=1e-4, batched=True)


layers = torch.nn.Linear(2, 32), torch.nn.Tanh(), torch.nn.Linear(32, 4)
fields = torch.nn.Sequential(*layers, torch.nn.Unflatten(-1, (2, 2)))
rounds, losses = 20 if args.quick else 1500, []
optimiser = torch.optim.Adam(fields.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.03, total_steps=rounds)
controls, starts, true = experiment(256, 8)
for _ in range(rounds):
    loss = (solve(fields, controls, starts, steps=1, batched=True) - true).square().mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    schedule.step()
    losses.append(loss.item())

controls, starts, true = experiment(100, 40)
with torch.no_grad():
    found = solve(fields, controls, starts, steps=1, batched=True)
errors = (found - true).flatten(1).norm(dim=1) / true.flatten(1).norm(dim=1)
print(f"loss from {losses[0]:.2g} to {losses[-1]:.2g}")
print(f"median relative error on new controls, five times as long: {errors.median():.1%}")

figure = Figure((10, 4), layout="constrained")
left, right = figure.subplots(1, 2)
left.semilogy(losses)
left.set(xlabel="step", ylabel="mean square error", title="Training")
right.plot(controls[0, :, 0], true[:4, :, 0].T, color="0.7", linewidth=3)
right.plot(controls[0, :, 0], found[:4, :, 0].T, linewidth=1)
right.set(xlabel="time", ylabel="angle", title="New controls: the pendulum (grey) and the network")
figure.savefig(args.folder / "train_fields.png", dpi=120)
