"""Rank the windows of a recording by how unlike a reference they are.

The score is the distance from a window to its nearest windows of REFERENCE, from which every
choice comes; without REFERENCE, FILE is its own. The printed ranking leaves out windows that
come within a window's length of a higher one, so each line is another event. --output and --json
hold every window.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from roughsig.cli import options
from roughsig.cli.report import Report, spans

if TYPE_CHECKING:
    import numpy as np

    from roughsig.files import PathSet

EXAMPLES = """
roughsig anomalies log.csv --window 60 --plot anomalies.png
roughsig anomalies october.csv august.csv --window 60 --missing ffill --output scores.csv
roughsig anomalies new_cases.ts normal_cases.ts --top 5
"""

_MOST_REFERENCES = 20_000  # The search for neighbours is quadratic.


def arguments(parser: argparse.ArgumentParser) -> None:
    add, tables = parser.add_argument, options.file_named(*options.TABLES)
    add("file", type=Path, metavar="FILE")
    add("reference", type=Path, metavar="REFERENCE", nargs="?")
    add("-o", "--output", type=tables, metavar="FILE", help="every window, ranked (CSV, TSV)")
    options.add_plot(parser, "the scores on the recording")
    add("--top", type=options.positive(int), default=10, metavar="N", help="to print (default: 10)")
    options.add_reading(parser, step="a quarter of the window")


def run(args: argparse.Namespace, report: Report) -> None:
    import numpy as np

    from roughsig.files.write import write_table
    from roughsig.sklearn import SignatureOutlierDetector

    options.check_files(args, [args.file, args.reference], args.output)
    if args.window is not None and args.step is None:
        args.step = max(1, args.window // 4)
    normal = options.read(args, args.reference or args.file)
    data = normal if args.reference is None else options.read(args, args.file, like=normal)
    report.read(args.file, data)
    if args.reference is not None:
        report.read(args.reference, normal)
    if len(normal) < 4:
        raise ValueError(
            "the reference needs at least 4 paths; cut it up with a (shorter) --window"
        )

    kept = np.linspace(0, len(normal) - 1, min(len(normal), _MOST_REFERENCES)).astype(int)
    detector: Any = SignatureOutlierDetector().fit(normal.take(kept).paths)
    report.say("Chose", detector.describe(), threshold=-detector.offset_)
    scores = -detector.score_samples(data.paths)
    order = np.argsort(-scores, kind="stable")

    table = spans(data) | {"score": scores.tolist()}
    header = ["rank", *table]
    rows = [[rank, *(column[i] for column in table.values())] for rank, i in enumerate(order, 1)]
    events = _apart(data, order, args.top)
    lines = ([n, *rows[r][1:-1], f"{rows[r][-1]:.3f}"] for n, r in enumerate(events, 1))
    report.table(["event", *table], lines)
    if report.as_json:
        report.fields["windows"] = [dict(zip(header, row)) for row in rows]
    if args.output is not None:
        write_table(args.output, header, rows)
        report.wrote(args.output)
    if args.plot is not None:
        from roughsig import plots

        with options.picture(args.plot, 11, 6.5) as figure:
            plots.plot_scores(scores, data, marked=order[events], figure=figure)
            figure.suptitle(plots.literal(args.file.name))
        report.wrote(args.plot)


def _apart(data: PathSet, order: np.ndarray, most: int) -> list[int]:
    """The first places in `order` whose windows lie a window apart from those taken before."""
    if data.starts is None:
        return list(range(min(most, len(order))))
    origin, first = data.starts[order].T
    free, places = origin >= 0, list[int]()
    while len(places) < most and free.any():
        places.append(place := int(free.argmax()))
        free &= (origin != origin[place]) | (abs(first - first[place]) >= 2 * len(data.paths[0]))
    return places
