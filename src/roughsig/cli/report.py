"""What a subcommand prints: lines for people, or one JSON object."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from roughsig.files import PathSet


class Report:
    """Collects `fields` for JSON. Without `--json`, it prints text as it comes."""

    def __init__(self, *, as_json: bool) -> None:
        self.as_json = as_json
        self.fields: dict[str, Any] = {}
        self.stream = sys.stdout

    def say(self, heading: str, text: str, **fields: Any) -> None:
        self.fields.update(fields)
        for line in text.splitlines():
            self._print(f"{heading:<9}{line}")
            heading = ""

    def read(self, file: Path, data: PathSet) -> None:
        from roughsig.files.pathset import listed

        lines = [f"{file}: {data.describe()}", f"channels: {listed(data.channels)}", *data.notes]
        self.say("Read", "\n".join(lines))
        self.fields.setdefault("inputs", []).append(
            {"file": file, "paths": len(data), "channels": data.channels, "notes": data.notes}
        )

    def warn(self, text: str) -> None:
        self.say(
            "Warning", text, warnings=[*self.fields.get("warnings", []), text.replace("\n", " ")]
        )

    def wrote(self, file: Path) -> None:
        self.say("Wrote", str(file), wrote=[*self.fields.get("wrote", []), file])

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Aligned columns, for people only."""
        lines = [header, *(list(map(str, row)) for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines)]
        self._print("")
        for line in lines:
            self._print("  ".join(cell.rjust(width) for cell, width in zip(line, widths)))
        self._print("")

    def finish(self) -> None:
        if self.as_json:
            print(json.dumps(self.fields, default=_plain))
        sys.stdout.flush()

    def _print(self, line: str) -> None:
        if not self.as_json:
            # Names come from files, and must not drive the terminal.
            shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)
            print(shown.rstrip(), file=self.stream, flush=True)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _moments(times: Any) -> list[Any]:
    """Times for a table: numbers as they are, dates as text with no more digits than they need."""
    import numpy as np

    if times.dtype.kind != "M":
        return times.tolist()
    units: Any = (u for u in ("D", "s", "ms") if (times.astype(f"M8[{u}]") == times).all())
    return [text.replace("T", " ") for text in np.datetime_as_string(times, next(units, "us"))]


def spans(data: PathSet) -> dict[str, list[Any]]:
    """Columns that say which path each row of a result is; for windows, where each lies."""
    if data.source is None or data.starts is None:
        return {"path": data.names}
    origin, first = data.starts.T
    columns = {"path": [data.source.names[i] for i in origin]} if len(data.source) > 1 else {}
    if data.times is None:
        return columns | {
            "start": (first + 1).tolist(),
            "end": (first + len(data.paths[0])).tolist(),
        }
    ends = _moments(data.times[:, [0, -1]].ravel())
    return columns | {"start": ends[::2], "end": ends[1::2]}
