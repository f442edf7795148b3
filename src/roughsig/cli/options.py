"""Options that several subcommands share, and what they lead to."""

from __future__ import annotations

import argparse
import contextlib
import csv
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from roughsig._engine.extras import require_extra

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from roughsig.files import PathSet

PICTURES = (".png", ".pdf", ".svg", ".jpg")
TABLES = (".csv", ".tsv")


def positive(kind: type, *, or_zero: bool = False) -> Callable[[str], Any]:
    """An argument type: a finite number above zero."""

    def parse(text: str) -> Any:
        with contextlib.suppress(ValueError):
            if 0 < kind(text) < math.inf or (or_zero and kind(text) == 0):
                return kind(text)
        wanted = ("a" if or_zero else "a positive") + (" whole" if kind is int else "") + " number"
        raise argparse.ArgumentTypeError(f"expected {wanted}{' from 0' * or_zero}, not {text!r}")

    return parse


def file_named(*suffixes: str) -> Callable[[str], Path]:
    """An argument type: a file whose suffix gives its format."""

    def parse(text: str) -> Path:
        if Path(text).suffix.lower() not in suffixes:
            raise argparse.ArgumentTypeError(f"{text!r} must end in one of {', '.join(suffixes)}")
        return Path(text)

    return parse


def add_reading(parser: argparse.ArgumentParser, *, step: str = "the window") -> None:
    """The options of `read_paths`."""
    group = parser.add_argument_group("reading (.ts, CSV, TSV, Parquet, NPY, NPZ)")
    add = group.add_argument
    add("--window", type=positive(int), metavar="POINTS", help="cut recordings into windows")
    add("--step", type=positive(int), metavar="POINTS", help=f"between starts (default: {step})")
    add("--columns", nargs="+", metavar="NAME", help="the channels (default: all numbers but time)")
    add("--time", metavar="NAME", help="the column of times")
    add("--id", metavar="NAME", help="the column that tells recordings apart")
    add("--target", metavar="NAME", help="the column of labels")
    add("--each", choices=("table", "column", "row"), help="what makes one path")
    add(
        "--missing",
        choices=("error", "ffill", "interpolate", "drop", "skip"),
        help="fill forward, interpolate, drop rows or skip windows (default: error)",
    )
    add("--decimal", choices=(".", ","), metavar="MARK", help=". or , if the table is ambiguous")
    add("--dates", metavar="FORMAT", help="such as %%d/%%m/%%Y, if the table is ambiguous")


def add_plot(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument(
        "--plot", type=file_named(*PICTURES), metavar="FILE", help=f"draw {what} (PNG, PDF, SVG)"
    )


def read(args: argparse.Namespace, file: Path, like: PathSet | None = None) -> PathSet:
    """Read a file with the reading options. With `like`, its channels are matched by name."""
    from roughsig.files import read_paths
    from roughsig.files.pathset import NoSuchColumn, count, listed, numbered

    keys = ("window", "step", "time", "id", "target", "each", "missing", "decimal", "dates")
    options = {key: getattr(args, key) for key in keys}
    columns = args.columns
    if columns is not None and len(columns) == 1:
        columns = [name.strip() for name in next(csv.reader(columns))]
    if like is None:
        return read_paths(file, columns=columns, **options)

    def nameless(data: PathSet) -> bool:
        return data.channels == numbered(len(data.channels), "x")

    absent = None
    if not nameless(like):
        try:
            return read_paths(file, columns=like.channels, **options)
        except NoSuchColumn as error:
            absent = error
    data = read_paths(file, columns=columns, **options)
    if absent and not nameless(data):
        raise absent
    if len(data.channels) != len(like.channels):
        raise ValueError(
            f"{file} has {count(len(data.channels), 'channel')} ({listed(data.channels)}), but "
            f"the other file has {len(like.channels)} ({listed(like.channels)})"
        )
    if set(data.channels) == set(like.channels):
        return data.select(like.channels)
    return data.noting("one file has no column names, so channels are matched by position")


def check_files(args: argparse.Namespace, inputs: list[Path | None], *outputs: Path | None) -> None:
    """Before any work: can the outputs and the plot be made, and not over an input?"""
    from roughsig.files.write import check_outputs

    plot = getattr(args, "plot", None)
    check_outputs([*outputs, plot], inputs)
    if plot is not None:
        require_extra("matplotlib", "plot", "--plot")


@contextlib.contextmanager
def picture(file: Path, width: float, height: float) -> Iterator[Figure]:
    """A figure of this size in inches, saved whole when the block ends."""
    from matplotlib.figure import Figure

    from roughsig.files.write import atomically

    figure = Figure(figsize=(width, height), dpi=130, layout="constrained")
    yield figure
    with atomically(file) as draft:
        figure.savefig(draft)
