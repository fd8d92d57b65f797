"""Draws a progress bar on standard error, once a task has turned out to be long."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from onnxforge.cli import console
from onnxforge.progress import Advance, uncounted

_PATIENCE_SECONDS = 0.5


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Advance]:
    """Count a task's progress. A short task draws nothing, and never pays for importing rich."""
    if console.is_quiet() or not sys.stderr.isatty():
        yield uncounted
        return
    show_from = time.monotonic() + _PATIENCE_SECONDS
    done = 0
    draw: Advance | None = None

    def advance(units: int) -> None:
        nonlocal done, draw
        done += units
        if draw is None and time.monotonic() >= show_from:
            draw = cleanup.enter_context(_bar(description, total))
        if draw is not None:
            draw(done)

    with ExitStack() as cleanup:
        yield advance


@contextmanager
def _bar(description: str, total: int) -> Iterator[Advance]:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        # Results must still reach a pipe, and not be rerouted to the bar's terminal.
        redirect_stdout=sys.stdout.isatty(),
    )
    with bar:
        task = bar.add_task(console.printable(description), total=total)
        yield lambda done: bar.update(task, completed=done)
