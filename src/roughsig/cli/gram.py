"""The signature kernel between every two paths, or windows, of a file.

By default the channels are standardised, a scale is chosen at which the matrix tells paths apart,
and the kernel is normalised to 1 on the diagonal. With OTHER, the matrix has a row for each path
of FILE and a column for each of OTHER, and every choice comes from OTHER alone.
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import roughsig as rs
from roughsig.cli import options
from roughsig.cli.options import positive
from roughsig.cli.report import Report

if TYPE_CHECKING:
    import numpy as np

    from roughsig.files import PathSet
    from roughsig.scales import Choice

EXAMPLES = """
roughsig gram walk.csv --window 2048 --output K.npy --plot K.png
roughsig gram TRAIN.ts --output train.npy
roughsig gram TEST.ts TRAIN.ts --output test.npy
roughsig gram prices.csv --each column --static rbf --tol 1e-3
roughsig gram paths.npy --raw --degree 3 --block 32 --plan
"""

_STATIC = ("linear", "rbf", "matern12", "matern32", "matern52", "quadratic", "polynomial")
_MOST_PRINTED = 16


def arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE")
    add("other", type=Path, metavar="OTHER", nargs="?")
    formats = options.file_named(".npy", *options.TABLES)
    add("-o", "--output", type=formats, metavar="FILE", help="the matrix, as NPY, CSV or TSV")
    options.add_plot(parser, "a heat map")
    add("--plan", action="store_true", help="print the route, error, time and memory, and stop")
    options.add_reading(parser)

    add = parser.add_argument_group("kernel").add_argument
    number, whole = positive(float), positive(int)
    add("--raw", action="store_true", help="the literal kernel: choose and normalise nothing")
    add("--tol", type=number, default=1e-6, help="the accuracy (default: 1e-6)")
    add("--static", choices=_STATIC, metavar="NAME", help=", ".join(_STATIC))
    add("--bandwidth", type=number, metavar="X", help="of the static kernel; alone, it means rbf")
    add("--scale", type=number, metavar="X", help="a factor on the paths")
    add("--spread", type=_spreads, metavar="X,Y,...", help="divide the channels by these")
    add(
        "--add-time",
        type=positive(float, or_zero=True),
        metavar="SPAN",
        help="a time channel from 0 to SPAN (default: only beside a single channel)",
    )
    add("--depth", type=whole, metavar="N", help="cut the kernel after this level")
    add("--degree", type=whole, metavar="M", help="with --block: solve on log-signatures")
    add("--block", type=whole, metavar="SEGMENTS", help="with --degree: the length of a block")


def run(args: argparse.Namespace, report: Report) -> None:
    from roughsig._engine.memory import require

    options.check_files(args, [args.file, args.other], args.output)
    if (args.degree is None) != (args.block is None):
        raise ValueError("--degree and --block go together; without them, --tol sets the solver")
    solver = None if args.degree is None else rs.LogPDE(args.degree, args.block)

    columns = options.read(args, args.other or args.file)
    rows = columns if args.other is None else options.read(args, args.file, like=columns)
    report.read(args.file, rows)
    if args.other is not None:
        report.read(args.other, columns)
    elif len(rows) == 1:
        report.say("Note", "there is one path; make more with --window, --id or --each")
    size = f"a {len(rows):,} x {len(columns):,} matrix"
    require(8 * len(rows) * len(columns), size, "use a larger --step, or fewer paths")

    choice = _choose(args, columns)
    _tell(choice, args, report)
    kernel = choice.kernel(tol=args.tol, normalize=not args.raw, solver=solver)
    X = choice.prepare(rows.paths, "FILE")
    Y = None if args.other is None else choice.prepare(columns.paths, "OTHER")
    if args.plan:
        plan = str(kernel.plan(X, Y))
        report.say("Plan", plan, plan=plan)
        return

    start = time.perf_counter()
    matrix = kernel.gram(X, Y)
    _summarise(matrix, Y is None, time.perf_counter() - start, report)
    if args.output is not None:
        _write(args.output, matrix, rows, columns)
        report.wrote(args.output)
    elif report.as_json or max(matrix.shape) <= _MOST_PRINTED:
        report.fields.update(rows=rows.names, columns=columns.names, matrix=matrix)
        if not report.as_json and args.plot is None:
            form = ".6g" if args.raw else ".4f"
            cells = (
                [name, *(format(k, form) for k in row)] for name, row in zip(rows.names, matrix)
            )
            report.table(["", *columns.names], cells)
    elif args.plot is None:
        report.say("Note", "the matrix is too large to print; save it with --output K.npy")
    if args.plot is not None:
        _draw(args, matrix, rows, columns)
        report.wrote(args.plot)


def _spreads(text: str) -> tuple[float, ...]:
    return tuple(map(positive(float), text.split(",")))


def _choose(args: argparse.Namespace, data: PathSet) -> Choice:
    from roughsig.scales import Choice, choose

    static = args.static or ("rbf" if args.bandwidth else "linear" if args.degree else None)
    if args.bandwidth and static in ("linear", "polynomial"):
        raise ValueError(f"the {static} kernel has no --bandwidth")
    if (args.degree or 1) > 1 and static != "linear":
        raise ValueError("a --degree above 1 needs the linear kernel")
    given = {"bandwidth": args.bandwidth, "scale": args.scale, "time": args.add_time}
    if not args.raw:
        return choose(data.paths, static=static, spread=args.spread, depth=args.depth, **given)
    if args.spread:
        raise ValueError("--raw leaves the channels as they are, so it cannot go with --spread")
    settings = {name: value for name, value in given.items() if value}
    choice = Choice(static=static or "linear", depth=args.depth, **settings)
    if choice.has_bandwidth and not args.bandwidth:
        raise ValueError(f"--raw chooses nothing, so the {static} kernel needs a --bandwidth")
    return choice


def _tell(choice: Choice, args: argparse.Namespace, report: Report) -> None:
    settings: dict[str, Any] = {"static": choice.static}
    if choice.has_bandwidth:
        settings["bandwidth"] = choice.bandwidth
    settings |= {"scale": choice.scale, "add-time": choice.time}
    if choice.units is None:
        report.say("Kernel", f"{choice.static}, literal, to within {args.tol:g}", chose={})
        return
    settings["spread"] = ",".join(map(str, choice.units.spread))
    repeat = " ".join(f"--{name} {value}" for name, value in settings.items())
    words = f"standardised channels{' and time' * bool(choice.time)}, {choice.static} kernel"
    words += f" at scale {choice.scale:g}, normalised, to within {args.tol:g}"
    settings["spread"] = choice.units.spread
    report.say("Chose", f"{words}\nrepeat with: {repeat}", chose=settings, repeat=repeat)


def _summarise(matrix: np.ndarray, symmetric: bool, seconds: float, report: Report) -> None:
    import numpy as np

    text = "{:,} x {:,} in {:.2f} s".format(*matrix.shape, seconds)
    every = 1 + max(matrix.shape) // 2000
    sample = matrix[::every, ::every]
    sample = sample[np.triu_indices(len(sample), 1)] if symmetric else sample.ravel()
    if sample.size > 1:
        quartiles = ", ".join(f"{q:.3g}" for q in np.quantile(sample, [0.25, 0.5, 0.75]))
        text += f"; quartiles{' off the diagonal' * symmetric} {quartiles}"
    report.say("Matrix", text, shape=matrix.shape, seconds=seconds)


def _write(file: Path, matrix: np.ndarray, rows: PathSet, columns: PathSet) -> None:
    from roughsig.files.write import write_array, write_table

    if file.suffix.lower() == ".npy":
        write_array(file, matrix)
    else:
        lines = ([name, *row.tolist()] for name, row in zip(rows.names, matrix))
        write_table(file, ["path", *columns.names], lines)


def _draw(args: argparse.Namespace, matrix: np.ndarray, rows: PathSet, columns: PathSet) -> None:
    from roughsig import plots

    title = args.file.name + ("" if args.other is None else f" against {args.other.name}")
    source, starts = columns.source, columns.starts
    if rows is columns and source is not None and starts is not None and len(source) == 1:
        with options.picture(args.plot, 8, 9) as figure:
            plots.plot_windows(matrix, columns, figure=figure)
            figure.suptitle(plots.literal(title))
        return

    def labels(data: PathSet) -> Any:
        classes = not data.targets_by_point and data.targets is not None
        return data.targets if classes and data.targets.dtype.kind != "f" else None

    with options.picture(args.plot, 7.5, 6.5) as figure:
        ax = plots.plot_gram(
            matrix,
            labels(rows),
            column_labels=labels(columns),
            names=(rows.names, columns.names),
            ax=figure.subplots(),
        )
        ax.set_title(plots.literal(title))
