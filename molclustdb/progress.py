"""Progress bars and informational messages. Both go to stderr, and bars appear only in a terminal or a notebook."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

logger = logging.getLogger("molclustdb")
_display_lock = threading.Lock()


def log_note(message: str) -> None:
    """Log `message` at level INFO. The command line prints it to stderr."""
    logger.info("%s", message)


@contextmanager
def track_progress(label: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Show a bar with `label` inside the block, and yield a function that advances it towards `total`."""
    logger.debug("%s", label)
    if not _is_interactive():
        yield lambda amount: None
        return
    with _display_lock:
        display = _get_progress_display()
        display.start()
        task = display.add_task(label, total=total)
    try:
        yield lambda amount: display.advance(task, amount)
    finally:
        with _display_lock:
            display.remove_task(task)
            if not display.tasks:
                display.stop()


def _is_interactive() -> bool:
    return (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules


@cache
def _get_progress_display() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
