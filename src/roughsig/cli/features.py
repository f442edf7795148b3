"""A labelled table of signature features: a row for each path, or each window.

Nothing is rescaled, and each window is transformed on its own. So a row never depends on what
comes after its end, and adding rows to FILE changes no row of the table.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from roughsig.cli import options
from roughsig.cli.report import Report, spans

if TYPE_CHECKING:
    from roughsig.files import PathSet

EXAMPLES = """
roughsig features TRAIN.ts --depth 3 --add-time --output features.csv
roughsig features prices.csv --window 20 --step 1 --lead-lag --kind logsignature
roughsig features trials.parquet --id trial --target gesture --output features.csv
"""

_KINDS = ("signature", "logsignature", "semimartingale", "randomized")
_CHUNK_POINTS = 1 << 20


def arguments(parser: argparse.ArgumentParser) -> None:
    add, whole = parser.add_argument, options.positive(int)
    add("file", type=Path, metavar="FILE")
    formats = options.file_named(*options.TABLES, ".npy")
    add("-o", "--output", type=formats, metavar="FILE", help="CSV, TSV or NPY (default: print CSV)")
    options.add_reading(parser)

    add = parser.add_argument_group("features").add_argument
    add("--kind", choices=_KINDS, default="signature", metavar="KIND", help=", ".join(_KINDS))
    add("--depth", type=whole, metavar="N", help="the last level (default: up to 4, by channels)")
    add(
        "--add-time",
        action=argparse.BooleanOptionalAction,
        help="a time channel from 0 to 1 (default: only beside a single channel)",
    )
    add("--basepoint", action="store_true", help="start from the origin, to see levels")
    add("--lead-lag", action="store_true", help="add a leading copy, to see volatility")
    add("--lags", type=whole, nargs="+", default=(), metavar="POINTS", help="add delayed copies")
    add("--width", type=whole, default=128, metavar="N", help="randomized features (default: 128)")
    seed = options.positive(int, or_zero=True)
    add("--seed", type=seed, default=0, metavar="N", help="of randomized features (default: 0)")


def run(args: argparse.Namespace, report: Report) -> None:
    import numpy as np

    from roughsig._engine.memory import require
    from roughsig.files.write import write_array, write_rows, write_table
    from roughsig.sklearn import SignatureTransformer

    options.check_files(args, [args.file], args.output)
    if args.window is not None and args.missing == "interpolate":
        raise ValueError(
            "interpolating looks ahead; with --window use --missing ffill, drop or skip"
        )
    if args.output is None:
        report.stream = sys.stderr
    data = options.read(args, args.file)
    report.read(args.file, data)

    transformer = SignatureTransformer(
        args.depth,
        kind=args.kind,
        time=args.add_time,
        basepoint=args.basepoint,
        lead_lag=args.lead_lag,
        lags=args.lags,
        standardize=False,
        width=args.width,
        random_state=args.seed,
    ).fit(data.paths[:1])
    names = transformer.get_feature_names_out(data.channels).tolist()
    size = f"{len(data):,} rows of {len(names):,} features"
    require(8 * len(data) * len(names), size, "lower --depth, or raise --step")
    chunk = max(1, _CHUNK_POINTS // len(data.paths[0]))
    parts = (data.paths[i : i + chunk] for i in range(0, len(data), chunk))
    table = np.concatenate([transformer.transform(part) for part in parts])
    depth = "" if args.kind == "randomized" else f" to depth {transformer.depth_}"
    report.say("Made", f"{size}: {args.kind}{depth}{', with time' * transformer.time_}")

    labels = spans(data) | _targets(data)
    rows = ([*head, *row.tolist()] for head, row in zip(zip(*labels.values()), table))
    report.fields.update(shape=table.shape, features=names)
    if args.output is not None and args.output.suffix.lower() == ".npy":
        write_array(args.output, table)
    elif args.output is not None:
        write_table(args.output, [*labels, *names], rows)
    elif report.as_json:
        report.fields.update(labels, values=table)
    else:
        write_rows(sys.stdout, [*labels, *names], rows)
    if args.output is not None:
        report.wrote(args.output)


def _targets(data: PathSet) -> dict[str, list[Any]]:
    """A target that changes along a path is taken at its last point."""
    import numpy as np

    from roughsig.files.pathset import numbered

    if data.targets is None:
        return {}
    targets = [row[-1] for row in data.targets] if data.targets_by_point else data.targets
    columns = np.reshape(targets, (len(data), -1)).T.tolist()
    names = numbered(len(columns), "target ") if len(columns) > 1 else ["target"]
    return {n: [v if v == v else None for v in column] for n, column in zip(names, columns)}
