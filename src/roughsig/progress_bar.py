"""A progress bar for long calls."""

import contextlib
from collections.abc import Iterator
from typing import Any

from roughsig._engine.threads import Progress, progress


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    """A function of (tasks done, tasks). The bar appears at its first call, and goes at the end."""
    bar: Any = None

    def report(done: int, tasks: int) -> None:
        nonlocal bar
        if bar is None:
            from tqdm.auto import tqdm

            layout = "{l_bar}{bar}| {elapsed}<{remaining}"
            bar = tqdm(desc=label, total=tasks, leave=False, bar_format=layout)
        elif done < bar.n or tasks != bar.total:
            bar.reset(tasks)
        bar.update(done - bar.n)

    try:
        yield report
    finally:
        if bar is not None:
            bar.close()


@contextlib.contextmanager
def show_progress(label: str = "roughsig") -> Iterator[None]:
    """Inside a `with` block, long calls draw a bar: on standard error, or in the notebook."""
    with progress_bar(label) as report, progress(report):
        yield
