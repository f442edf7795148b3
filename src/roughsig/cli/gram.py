"""The signature kernel between every two paths, or windows, of a file.

By default the channels are standardised, a scale is chosen at which the matrix tells paths apart,
and the kernel is normalised to 1 on the diagonal. With OTHER, the matrix has a row for each path
of FILE and a column for each of OTHER, and every choice comes from OTHER alone.
"""

from __future__ import annotations

import argparse
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import roughsig as rs
from roughsig.cli import cluster, options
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
roughsig gram huge.parquet --id trial --scheduler tcp://10.0.0.5:8786 --output K.zarr
"""

# A copy of `scales.STATIC_KERNELS`, whose module is too slow to import for --help.
_STATIC = ("linear", "rbf", "matern12", "matern32", "matern52", "quadratic", "polynomial")
_MOST_PRINTED, _MOST_SAMPLED = 16, 2000


def arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE")
    add("other", type=Path, metavar="OTHER", nargs="?")
    formats = options.file_named(".npy", *options.TABLES, ".zarr")
    add("-o", "--output", type=formats, metavar="FILE", help="NPY, CSV, TSV or, resumably, Zarr")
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

    add = parser.add_argument_group("where it runs").add_argument
    add("--device", metavar="NAME", help="cpu (the default), cuda, or one like cuda:1")
    add("--scheduler", metavar="ADDRESS", help="of a Dask cluster, on a network that you trust")


def run(args: argparse.Namespace, report: Report) -> None:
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
    if max(map(len, columns.paths)) == 1:
        raise ValueError(
            "paths of one point all look alike; a --window needs at least 2 points, and an "
            "array must be (paths, length, channels)"
        )
    _require_room(args, rows, columns)

    choice = _choose(args, columns)
    _tell(choice, args, report)
    kernel = choice.kernel(tol=args.tol, normalize=not args.raw, solver=solver, device=args.device)
    X = choice.prepare(rows.paths, "FILE")
    Y = None if args.other is None else choice.prepare(columns.paths, "OTHER")
    start = time.perf_counter()
    try:
        if args.plan:
            plan = str(kernel.plan(X, Y))
            report.say("Plan", plan, plan=plan)
            return
        if args.scheduler or cluster.to_store(args):
            matrix = cluster.tiled_gram(args, report, kernel, X, Y)
        else:
            matrix = kernel.gram(X, Y)
    except rs.AccuracyError as error:
        raise ValueError(_in_own_words(str(error), rows, columns, args.raw)) from None
    _summarise(matrix, Y is None, time.perf_counter() - start, report)
    _deliver(args, report, matrix, rows, columns)


def _require_room(args: argparse.Namespace, rows: PathSet, columns: PathSet) -> None:
    """Overlapping windows are views until now, and the kernel takes several copies of each."""
    from roughsig._engine.memory import require

    remedy = "use a larger --step, or fewer paths"
    if not (args.plan or cluster.to_store(args)):
        size = f"a {len(rows):,} x {len(columns):,} matrix"
        require(8 * len(rows) * len(columns), size, f"write it to --output K.zarr, {remedy}")
    for data in (rows, columns):
        require(40 * sum(path.size for path in data.paths), f"holding {data.describe()}", remedy)


def _in_own_words(message: str, rows: PathSet, columns: PathSet, raw: bool) -> str:
    """The library's error, with the paths' names and this command's options."""

    def name(match: re.Match[str]) -> str:
        names = (rows if match[1] == "X" else columns).names
        return f"path {names[int(match[2])]!r}" + " of OTHER" * (match[1] == "Y")

    message = re.sub(r"\b([XY])\[(\d+)\]", name, message).replace("tol=", "--tol ")
    normalise = "leave out --raw, or " * raw
    return f"{message}.\nHere: {normalise}give a smaller --scale, or --static rbf"


def _deliver(
    args: argparse.Namespace, report: Report, matrix: Any, rows: PathSet, columns: PathSet
) -> None:
    if args.output is not None:
        if not cluster.to_store(args):
            _write(args.output, matrix, rows, columns)
        report.wrote(args.output)
    elif report.as_json:
        report.fields.update(rows=rows.names, columns=columns.names, matrix=matrix)
    elif args.plot is None and max(matrix.shape) <= _MOST_PRINTED:
        form = ".6g" if args.raw else "z.4f"
        cells = ([name, *(format(k, form) for k in row)] for name, row in zip(rows.names, matrix))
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
    ending = f", cut after level {args.depth}" * bool(args.depth) + f", to within {args.tol:g}"
    if args.degree:
        ending += f" of the kernel of blocks of {args.block} segments at degree {args.degree}"
    if choice.units is None:
        scaled = f" at scale {choice.scale:g}" * bool(args.scale) + ", with time" * bool(
            choice.time
        )
        report.say("Kernel", f"{choice.static}, literal{scaled}{ending}", chose={})
        return
    settings["spread"] = ",".join(map(str, choice.units.spread))
    repeat = " ".join(f"--{name} {value}" for name, value in settings.items())
    words = f"standardised channels{' and time' * bool(choice.time)}, {choice.static} kernel"
    words += f" at scale {choice.scale:g}, normalised{ending}"
    settings["spread"] = choice.units.spread
    report.say("Chose", f"{words}\nrepeat with: {repeat}", chose=settings, repeat=repeat)


def _summarise(matrix: Any, symmetric: bool, seconds: float, report: Report) -> None:
    import numpy as np

    text = "{:,} x {:,} in {:.2f} s".format(*matrix.shape, seconds)
    every = 1 + max(matrix.shape) // _MOST_SAMPLED
    # A sample of a large store would have to read all of it.
    sample = matrix[::every, ::every] if every == 1 or isinstance(matrix, np.ndarray) else np.eye(1)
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


def _draw(args: argparse.Namespace, matrix: Any, rows: PathSet, columns: PathSet) -> None:
    import numpy as np

    from roughsig import plots

    down, across = (1 + n // _MOST_SAMPLED for n in matrix.shape)
    matrix = matrix[::down, ::across]
    rows = rows.take(np.arange(0, len(rows), down))
    columns = columns.take(np.arange(0, len(columns), across))
    title = args.file.name + ("" if args.other is None else f" against {args.other.name}")
    source, starts = columns.source, columns.starts
    if args.other is None and source is not None and starts is not None and len(source) == 1:
        with options.picture(args.plot, 8, 9) as figure:
            plots.plot_windows(matrix, columns, figure=figure)
            figure.suptitle(plots.literal(title))
        return

    # The columns of a square matrix would borrow the rows' labels.
    borrowed = len(rows) == len(columns) and not columns.has_classes
    with options.picture(args.plot, 7.5, 6.5) as figure:
        ax = plots.plot_gram(
            matrix,
            rows.targets if rows.has_classes and not borrowed else None,
            column_labels=columns.targets if columns.has_classes else None,
            names=(rows.names, columns.names),
            ax=figure.subplots(),
        )
        ax.set_title(plots.literal(title))
