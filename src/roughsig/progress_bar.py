"""A progress bar for long calls."""

import contextlib
from collections.abc import Iterator
from typing import Any

from roughsig._engine.threads import Progress, progress


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    """A function of (tasks done, tasks). A bar is shown for as long as tasks remain."""
    bar: Any = None

    def report(done: int, tasks: int) -> None:
        nonlocal bar
        if bar is None and done < tasks:
            from tqdm.auto import tqdm

            layout = "{l_bar}{bar}| {elapsed}<{remaining}"
            bar = tqdm(desc=label, total=tasks, leave=False, bar_format=layout)
        if bar is not None:
            bar.total = tasks
            bar.update(done - bar.n)
            if done == tasks:  # Clear the line for whatever is printed next.
                bar = bar.close()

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
