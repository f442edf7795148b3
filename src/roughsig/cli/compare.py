"""Test whether two sets of paths, or windows of two recordings, come from one process.

A small p-value says that they do not. The kernel and its scales are chosen from the pooled paths.
Windows of a recording are not independent, so they may not overlap, and runs of consecutive
windows change sides together. The p-value holds if the recordings forget their past within a run.
"""

from __future__ import annotations

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

import roughsig as rs
from roughsig.cli import options
from roughsig.cli.options import positive
from roughsig.cli.report import Report

if TYPE_CHECKING:
    import numpy as np

    from roughsig.files import PathSet
    from roughsig.stats import TwoSampleResult

EXAMPLES = """
roughsig compare real.npy generated.npy --plot null.png
roughsig compare august.csv october.csv --window 60 --missing ffill
roughsig compare before.csv after.csv --window 20 --run 25 --permutations 9999
"""

_FEWEST_RUNS = 4  # on each side; with 3, no p-value is below 0.1


def arguments(parser: argparse.ArgumentParser) -> None:
    add, whole = parser.add_argument, positive(int)
    add("first", type=Path, metavar="A")
    add("second", type=Path, metavar="B")
    options.add_plot(parser, "the null distribution")
    add("--run", dest="together", type=whole, metavar="WINDOWS", help="that change sides together")
    add("--permutations", type=whole, default=999, metavar="N", help="to draw (default: 999)")
    add("--seed", type=positive(int, or_zero=True), default=0, metavar="N", help="(default: 0)")
    options.add_reading(parser)


def run(args: argparse.Namespace, report: Report) -> None:
    from roughsig.stats.dependence import memory

    options.check_files(args, [args.first, args.second])
    if args.permutations < 19:
        raise ValueError("with fewer than 19 --permutations, no p-value reaches the 5% level")
    if args.window == 1:
        raise ValueError("a window needs at least 2 points")
    if args.window and args.step and args.step < args.window:
        raise ValueError(
            f"windows of {args.window} points with --step {args.step} overlap, which makes one "
            f"process look like two; leave out --step, or make it at least {args.window}"
        )
    first = options.read(args, args.first)
    second = options.read(args, args.second, like=first)
    for file, data in (args.first, first), (args.second, second):
        report.read(file, data)
        if not args.window and len(data) < 2:
            raise ValueError(f"{file} holds one path; cut it up with --window, --id or --each")

    X, Y, together = first.paths, second.paths, args.together or 1
    if args.window:
        if (windows := min(len(X), len(Y))) < 2 * _FEWEST_RUNS:
            raise ValueError(
                f"each file must give at least {2 * _FEWEST_RUNS} windows, but one gives "
                f"{windows}; use a shorter --window"
            )
        X, Y = _without_wandering(first, second, report)
        remembered = memory([X, Y])
        together = args.together or _run_length(first, second, remembered)
        report.fields["memory"] = remembered
        if remembered > max(2, together / 3):
            warning = f"the recordings remember for about {remembered:.0f} windows, which is long"
            report.warn(f"{warning}\nfor runs of {together}: p may be too small")
    if together > 1:
        runs = f"{len(X) // together} and {len(Y) // together} runs"
        report.say("Permute", f"{runs} of about {together} consecutive windows")
    left, right = len(X) // together, len(Y) // together
    if math.comb(left + right, min(left, right, 20)) < 20 * (1 + (left == right)):
        report.warn(f"{left} against {right} are too few to show any difference at 5%")
    result = rs.two_sample_test(X, Y, None, args.permutations, args.seed, run=together)
    chose = {"bandwidth": result.choice.bandwidth, "scale": result.choice.scale}
    words = "standardised channels, their variation and time; rbf kernel of bandwidth {bandwidth:g}"
    report.say("Chose", (words + " at scale {scale:g}").format(**chose), chose=chose, run=together)
    report.say("MMD^2", f"{result.statistic:.4g}", statistic=result.statistic)
    verdict = "the processes differ" if result.pvalue <= 0.05 else "no difference was found"
    text = f"{result.pvalue:.3g} from {args.permutations:,} permutations: {verdict} at the 5% level"
    report.say("p-value", text, pvalue=result.pvalue, permutations=args.permutations)
    if args.plot is not None:
        _draw(args, result)
        report.wrote(args.plot)


def _run_length(first: PathSet, second: PathSet, remembered: float) -> int:
    """Runs grow with the recording and with its memory, as long as there are enough of them.

    Among many recordings, each may have habits of its own: so a run is as long as one of them.
    """
    windows = min(len(first), len(second))
    longest = windows // _FEWEST_RUNS
    whole = max(len(data) // len(data.source or data) for data in (first, second))
    wanted = max(2, windows / max(6, windows**0.4), 5 * remembered, whole * (whole <= longest))
    return int(min(wanted, longest))


def _without_wandering(first: PathSet, second: PathSet, report: Report) -> list[np.ndarray]:
    """Start each window at zero in the channels whose level is remembered from one to the next.

    Two runs of a random walk, such as a price, would otherwise always differ.
    """
    import numpy as np

    from roughsig.files.pathset import listed
    from roughsig.stats.dependence import wandering

    sides = [np.asarray(data.paths, float) for data in (first, second)]
    wanders = wandering(sides)
    names = [name for name, found in zip(first.channels, wanders) if found]
    report.fields["levels_ignored"] = names
    if names:
        report.say("Note", f"levels may wander, so only changes count in {listed(names)}")
    return [side - wanders * side[:, :1] for side in sides]


def _draw(args: argparse.Namespace, result: TwoSampleResult) -> None:
    from roughsig.plots import literal

    with options.picture(args.plot, 7.5, 4.5) as figure:
        ax = figure.subplots()
        ax.hist(result.null, bins=40, color="0.65", label="relabelled at random")
        ax.axvline(result.statistic, color="C3", label=f"observed, p = {result.pvalue:.3g}")
        title = literal(f"{args.first.name} against {args.second.name}")
        ax.set(xlabel="squared MMD", ylabel="permutations", title=title)
        ax.legend()
