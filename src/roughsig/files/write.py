"""Write results whole or not at all."""

from __future__ import annotations

import csv
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

_PLAIN_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work is done, outputs that would replace an input or cannot be made."""
    sources = [file for file in inputs if file is not None and file.exists()]
    seen = set()
    for output in filter(None, outputs):
        if output.exists() and any(output.samefile(source) for source in sources):
            raise ValueError(f"{output} is an input, and is never written over; choose a new name")
        target = output.resolve()
        if target in seen:
            raise ValueError(f"{output} is named for two outputs")
        seen.add(target)
        if not target.parent.is_dir():
            raise ValueError(f"cannot write {output}: there is no folder {output.parent}")
        if not os.access(target.parent, os.W_OK):
            raise ValueError(f"cannot write {output}: its folder is read-only")
        if target.exists() and not target.is_file() and target.suffix != ".zarr":
            raise ValueError(f"cannot write {output}: it is not a plain file")


@contextmanager
def atomically(file: Path) -> Iterator[Path]:
    """A new name to write to, with the same suffix. It becomes `file` if the block succeeds."""
    target = file.resolve()
    draft = target.with_name(f".{secrets.token_hex(6)}{file.suffix}")
    try:
        yield draft
        with draft.open("rb+") as stream:
            os.fsync(stream.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(file)) from None
    finally:
        draft.unlink(missing_ok=True)


def write_array(file: Path, array: np.ndarray) -> None:
    with atomically(file) as draft, draft.open("wb") as stream:
        # Given a real file, NumPy writes in one call that hides both Ctrl-C and an error's cause.
        np.save(SimpleNamespace(write=stream.write), array)


def write_table(file: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write CSV, or TSV if the name says so."""
    with atomically(file) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
        write_rows(stream, header, rows, "\t" if file.suffix.lower() == ".tsv" else ",")


def write_rows(
    stream: Any, header: Sequence[str], rows: Iterable[Sequence[Any]], separator: str = ","
) -> None:
    writer = csv.writer(stream, delimiter=separator, lineterminator="\n")
    writer.writerow(map(_as_text, header))
    writer.writerows([_as_text(c) if isinstance(c, str) else c for c in row] for row in rows)


def _as_text(cell: str) -> str:
    """A spreadsheet takes a cell that starts with one of these signs for a formula."""
    formula = cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not _PLAIN_NUMBER.fullmatch(
        cell
    )
    return "'" + cell if formula else cell
