"""The `roughsig` command.

Each subcommand is a module here, listed in `_COMMANDS`, with a docstring (its help), `EXAMPLES`,
`arguments(parser)` and `run(args, report)`. It imports anything slow inside `run`.
"""

import argparse
import contextlib
import importlib
import os
import sys
import warnings
from collections.abc import Sequence

import roughsig as rs
from roughsig.cli.options import positive
from roughsig.cli.report import Report

_COMMANDS = ("gram", "features", "classify", "compare", "anomalies", "convergence")
_REFUSALS = (
    ValueError,
    TypeError,
    ArithmeticError,
    OSError,
    ImportError,
    MemoryError,
    RuntimeError,
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand. The status is 0, 1 for a job that failed, or 2 for a wrong command line."""
    args = _parser().parse_args(argv)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    report = Report(as_json=args.json)
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings())
            warnings.showwarning = _show_warning
            stack.enter_context(rs.threads(args.threads))
            if args.threads:
                from threadpoolctl import threadpool_limits

                stack.enter_context(threadpool_limits(args.threads))
            if sys.stderr.isatty():
                stack.enter_context(rs.show_progress(args.command))
            args.run(args, report)
        report.finish()
    except KeyboardInterrupt:
        print("roughsig: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:
        return 141
    except _REFUSALS as error:
        print(f"roughsig {args.command}: error: {_explained(error)}", file=sys.stderr)
        return 1
    finally:
        _release_output()
    return 0


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"roughsig: warning: {message}", file=sys.stderr)


def _release_output() -> None:
    """If what was printed cannot be written, Python must not try again as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return f"out of memory. {error}" if isinstance(error, MemoryError) else str(error)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="roughsig",
        description=rs.__doc__,
        epilog="Each command has examples: roughsig COMMAND --help",
    )
    parser.add_argument("--version", action="version", version=f"roughsig {rs.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in _COMMANDS:
        module = importlib.import_module(f"roughsig.cli.{name}")
        command = commands.add_parser(
            name,
            help=(module.__doc__ or "").partition("\n")[0],
            description=module.__doc__,
            epilog="examples:" + module.EXAMPLES.replace("\n", "\n  ").rstrip(),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.arguments(command)
        command.add_argument(
            "--threads", type=positive(int), metavar="N", help="how many to use (default: all)"
        )
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.set_defaults(run=module.run)
    return parser
