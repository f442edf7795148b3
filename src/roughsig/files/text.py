"""Open a text file, compressed or not."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any


def _open_zip(file: Path) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    members = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
    members = [name for name in members if not name.endswith("/")]
    if len(members) != 1:
        raise ValueError(f"the archive holds {len(members)} files; unpack the one to read")
    return archive.open(members[0])


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip,
}


def unpacked_name(file: Path) -> Path:
    """The name without the suffix of its compression."""
    return file.with_suffix("") if file.suffix.lower() in _OPENERS else file


def open_text(file: Path) -> IO[str]:
    opener = _OPENERS.get(file.suffix.lower())
    return io.TextIOWrapper(opener(file) if opener else file.open("rb"), encoding="utf-8-sig")
