"""Learn the classes of TRAIN, and predict those of TEST.

Everything is chosen on TRAIN alone. If TEST has labels, the accuracy and the confusion matrix are
printed; if not, the predictions are. A window takes the commonest label among its points.
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path
from typing import TYPE_CHECKING

from roughsig.cli import options
from roughsig.cli.report import Report, spans

if TYPE_CHECKING:
    import numpy as np

    from roughsig.files import PathSet

EXAMPLES = """
roughsig classify BasicMotions_TRAIN.ts BasicMotions_TEST.ts
roughsig classify train.csv test.csv --id trial --target gesture --output predictions.csv
roughsig classify monday.csv tuesday.csv --target activity --window 128 --plot confusion.png
"""

_MOST_PRINTED = 16


def arguments(parser: argparse.ArgumentParser) -> None:
    add, tables = parser.add_argument, options.file_named(*options.TABLES)
    add("train", type=Path, metavar="TRAIN")
    add("test", type=Path, metavar="TEST")
    add("-o", "--output", type=tables, metavar="FILE", help="predictions and probabilities (CSV)")
    add("--confusion", type=tables, metavar="FILE", help="the confusion matrix (CSV)")
    options.add_plot(parser, "the confusion matrix")
    seed = options.positive(int, or_zero=True)
    add("--seed", type=seed, default=0, metavar="N", help="of the random features (default: 0)")
    options.add_reading(parser)


def run(args: argparse.Namespace, report: Report) -> None:
    import numpy as np

    from roughsig.files.pathset import respelt
    from roughsig.files.write import write_table
    from roughsig.sklearn import SignatureClassifier

    options.check_files(args, [args.train, args.test], args.output, args.confusion)
    train = options.read(args, args.train)
    report.read(args.train, train)
    test = _read_test(args, train)
    report.read(args.test, test)
    known, truth = _labels(train, args.train), _labels(test, args.test)
    if known is None:
        raise ValueError(f"{args.train} has no labels; name their column with --target")
    if truth is None and (args.confusion or args.plot):
        raise ValueError(f"{args.test} has no labels, so there is no confusion matrix")
    if truth is not None and {truth.dtype.kind, known.dtype.kind} != {"i"}:
        known = known.astype(str)
        classes = np.unique(known).tolist()
        truth = np.array([respelt(word, classes) for word in truth.astype(str).tolist()])

    start = time.perf_counter()
    model = SignatureClassifier(random_state=args.seed).fit(train.paths, known)
    report.say("Chose", model.describe(), weights=model.weights_, alpha=model.alpha_)
    chances = model.predict_proba(test.paths)
    predicted = model.classes_[chances.argmax(axis=1)]
    seconds = time.perf_counter() - start
    report.fields.update(predictions=predicted, seconds=seconds)

    table = spans(test) | {"predicted": predicted.tolist()}
    if truth is not None:
        right = int((predicted == truth).sum())
        score = f"{right / len(truth):.2%} ({right:,} of {len(truth):,}), in {seconds:.1f} s"
        report.say("Accuracy", score, accuracy=right / len(truth))
        _confusion(args, report, np.union1d(model.classes_, truth), truth, predicted)
        table["true"] = truth.tolist()
    elif args.output is None:
        report.table(list(table), zip(*table.values()))
    if args.output is not None:
        table |= {f"p({name})": p.tolist() for name, p in zip(model.classes_, chances.T)}
        write_table(args.output, list(table), zip(*table.values()))
        report.wrote(args.output)


def _read_test(args: argparse.Namespace, train: PathSet) -> PathSet:
    """TEST need not have the column of labels."""
    from roughsig.files.pathset import NoSuchColumn

    try:
        return options.read(args, args.test, like=train)
    except NoSuchColumn:
        return options.read(argparse.Namespace(**vars(args) | {"target": None}), args.test, train)


def _labels(data: PathSet, file: Path) -> np.ndarray | None:
    import numpy as np

    labels = data.targets
    if data.targets_by_point:
        if data.source is None:
            raise ValueError(f"{file}: the label changes along a path; use --window or --id")
        tallies = (np.unique(points, return_counts=True) for points in labels)
        labels = np.array([values[counts.argmax()] for values, counts in tallies])
    if labels is None:
        return None
    if labels.ndim > 1:
        raise ValueError(f"{file}: expected one label a path, not targets of shape {labels.shape}")
    absent = np.isnan(labels) if labels.dtype.kind == "f" else labels.astype(str) == ""
    if absent.all():
        return None
    if absent.any():
        raise ValueError(f"{file}: path {data.names[absent.argmax()]} has no label")
    if labels.dtype.kind == "f" and (labels % 1).any():
        raise ValueError(f"{file}: the targets are not classes; use SignatureRegressor in Python")
    return labels.astype(int) if labels.dtype.kind in "fu" else labels


def _confusion(
    args: argparse.Namespace, report: Report, classes: np.ndarray, truth: np.ndarray,
    predicted: np.ndarray,
) -> None:  # fmt: skip
    import numpy as np

    from roughsig.files.write import write_table

    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (np.searchsorted(classes, truth), np.searchsorted(classes, predicted)), 1)
    report.fields.update(classes=classes, confusion=counts)
    header = ["true \\ predicted", *map(str, classes)]
    rows = [[name, *row] for name, row in zip(header[1:], counts)]
    if len(classes) <= _MOST_PRINTED:
        report.table(header, rows)
    if args.confusion is not None:
        write_table(args.confusion, header, rows)
        report.wrote(args.confusion)
    if args.plot is not None:
        from roughsig.plots import plot_confusion

        side = min(12, 5 + len(classes) / 6)
        with options.picture(args.plot, side, side) as figure:
            ax = plot_confusion(counts, classes, ax=figure.subplots())
            ax.set_title(f"Accuracy {counts.trace() / counts.sum():.1%}")
        report.wrote(args.plot)
