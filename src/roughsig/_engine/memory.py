"""Refusing a job that cannot fit in memory, before it starts."""

import contextlib
import functools
import math
import os
import sys
from pathlib import Path


@functools.cache
def capacity() -> float:
    """Bytes that this process may use: the machine's, its container's or its own limit."""
    limits: list[float] = [2**46]
    if sys.platform != "win32":
        import resource

        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)


def readable(size: float) -> str:
    """A number of bytes, in the unit that suits it."""
    if size >= 1e18:
        return f"10^{math.log10(size):.0f} bytes"
    power = int(math.log10(max(size, 1))) // 3
    return f"{size / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


def require(size: float, what: str, remedy: str) -> None:
    """Refuse `what` if it needs more bytes than there are."""
    if size > capacity():
        raise ValueError(
            f"{what} needs {readable(size)} of memory, but there is only "
            f"{readable(capacity())}; {remedy}"
        )
