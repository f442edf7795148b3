"""Reading tables, beside pandas doing the same job: parse, convert dates, make one array."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import duckdb

from benchmarks._harness import Row

_OURS = "from roughsig.files import read_paths; read_paths(file)"
_PANDAS = "import pandas; pandas.read_csv(file, index_col=0, parse_dates=True).to_numpy()"
_TIMED = """
import re, sys, time
file, start = sys.argv[1], time.perf_counter()
{}
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(time.perf_counter() - start, int(peak) / 1000)
"""


def _measure(code: str, file: Path) -> tuple[float, float]:
    """Seconds, imports included, and peak megabytes in a new process."""
    command = [sys.executable, "-c", _TIMED.format(code), file]
    return min(tuple(map(float, subprocess.check_output(command).split())) for _ in range(2))


def rows(data: Path | None) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "recording.csv"
        for n in (10_000, 1_000_000, 10_000_000):
            channels = ", ".join(f"round(random(), 5) AS {name}" for name in "abc")
            time = "TIMESTAMP '2024-01-01' + to_seconds(range) AS time"
            duckdb.sql(f"SELECT {time}, {channels} FROM range({n})").write_csv(str(file))
            (ours, peak), (peer, peer_peak) = _measure(_OURS, file), _measure(_PANDAS, file)
            note = f"{peak:,.0f} MB, pandas {peer_peak:,.0f} MB"
            yield Row(
                f"read a CSV of {n:,} rows, a date and 3 channels", ours, peer, "pandas", 2, note
            )
