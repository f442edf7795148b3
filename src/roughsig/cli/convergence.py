"""How fast the error falls with the number of blocks, at each degree.

This is Figure 1 of Lemercier and Lyons, "A High Order Solver for Signature Kernels": the mean
absolute error on pairs of Brownian paths. Their Algorithm 1 stands beside their Theorem 3 solved
exactly, whose error falls like blocks^(-degree/2). The truth is the kernel of the unblocked paths.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import NamedTuple

import roughsig as rs
from roughsig.cli import options
from roughsig.cli.options import positive
from roughsig.cli.report import Report

EXAMPLES = """
roughsig convergence --plot convergence.png
roughsig convergence --pairs 20 --steps 256 --channels 3 --output errors.csv
"""

_TOL = 1e-9


class _Curve(NamedTuple):
    method: str
    degree: int
    errors: list[float]
    rate: float


def arguments(parser: argparse.ArgumentParser) -> None:
    add, whole = parser.add_argument, positive(int)
    add("--pairs", type=whole, default=100, metavar="N", help="(default: 100)")
    add("--steps", type=whole, default=1024, metavar="N", help="of each path (default: 1024)")
    add("--channels", type=whole, default=2, metavar="N", help="(default: 2)")
    add(
        "--degrees", type=whole, default=[1, 2, 3, 4], nargs="+", metavar="M", help="(default: 1-4)"
    )
    add("--seed", type=positive(int, or_zero=True), default=0, metavar="N", help="(default: 0)")
    formats = options.file_named(*options.TABLES)
    add("-o", "--output", type=formats, metavar="FILE", help="the table, as CSV or TSV")
    options.add_plot(parser, "error against blocks")


def run(args: argparse.Namespace, report: Report) -> None:
    import numpy as np

    from roughsig._engine.memory import require
    from roughsig.files.write import write_table

    options.check_files(args, [], args.output)
    if args.steps < 64 or args.channels < 2:
        raise ValueError("a rate needs 64 --steps or more, and 2 --channels or more")
    shape = (2, args.pairs, args.steps, args.channels)
    require(32 * args.pairs * args.steps * args.channels, "simulating", "use fewer --pairs")
    steps = np.random.default_rng(args.seed).normal(scale=args.steps**-0.5, size=shape)
    x, y = np.cumsum(np.pad(steps, ((0, 0), (0, 0), (1, 0), (0, 0))), axis=2)
    truth = rs.SignatureKernel(tol=_TOL)(x, y)

    # Blocks of fewer than 8 segments are nearly exact, which would flatter the rates.
    sizes = [2**k for k in range(args.steps.bit_length()) if 8 <= 2**k <= args.steps // 4][::-1][:6]
    blocks = [-(-args.steps // size) for size in sizes]
    curves = []
    for method, solver in (("Algorithm 1", rs.PredictorCorrector), ("Theorem 3", rs.LogPDE)):
        for degree in args.degrees:
            kernels = [rs.SignatureKernel(tol=_TOL, solver=solver(degree, size)) for size in sizes]
            errors = [float(np.abs(kernel(x, y) - truth).mean()) for kernel in kernels]
            rate = -np.polyfit(np.log(blocks), np.log(errors), 1)[0]
            curves.append(_Curve(method, degree, errors, rate))

    report.say(
        "Error",
        f"mean over {args.pairs} pairs of Brownian paths, {args.steps:,} steps in "
        f"{args.channels} channels, by number of blocks\nthe fitted rate r is that of blocks^(-r)",
        blocks=blocks,
        curves=[curve._asdict() for curve in curves],
    )
    header = ["method", "degree", *map(str, blocks), "rate"]
    report.table(
        header, ([m, str(d), *(f"{e:.1e}" for e in es), f"{r:.2f}"] for m, d, es, r in curves)
    )
    if args.output is not None:
        write_table(args.output, header, ([m, d, *es, r] for m, d, es, r in curves))
        report.wrote(args.output)
    if args.plot is not None:
        _draw(args.plot, blocks, curves)
        report.wrote(args.plot)


def _draw(file: Path, blocks: list[int], curves: list[_Curve]) -> None:
    with options.picture(file, 10, 4.6) as figure:
        axes = dict(zip(("Algorithm 1", "Theorem 3"), figure.subplots(1, 2, sharey=True)))
        for method, degree, errors, rate in curves:
            axes[method].loglog(blocks, errors, "o-", label=f"degree {degree}, rate {rate:.2f}")
        for ax, title in zip(axes.values(), ("Algorithm 1", "Theorem 3, solved exactly")):
            ax.set(title=title, xlabel="blocks", xticks=blocks, xticklabels=blocks)
            ax.minorticks_off()
            ax.grid(alpha=0.3)
            ax.legend(loc="lower left")
        axes["Algorithm 1"].set_ylabel("mean absolute error")
