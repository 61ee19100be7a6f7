"""Progress and messages, on stderr. Results go to stdout."""

import contextlib
import datetime
import functools
import threading
import time
from collections.abc import Callable, Iterator

from rich import progress as bars
from rich.console import Console

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_display = bars.Progress(
    bars.TextColumn("{task.description}", markup=False),
    bars.BarColumn(),
    bars.MofNCompleteColumn(),
    bars.TimeElapsedColumn(),
    bars.TimeRemainingColumn(),
    console=_console,
    speed_estimate_period=1800,
    redirect_stdout=False,
    transient=True,
)
_SECONDS_BETWEEN_LINES = 30
_SECONDS_FOR_A_BATCH = 1.0


def log(message: str) -> None:
    _console.print(message)


log_once = functools.cache(log)


def warn(message: str) -> None:
    _console.print(f"Warning: {message}", style="yellow")


@contextlib.contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields `advance(n)`. A terminal gets a bar with the time left; a log file gets a line now and then."""
    task = _display.add_task(description, total=total)
    start = last_line = time.monotonic()
    done, waiting = 0, None

    def log_line() -> None:
        left = datetime.timedelta(seconds=round((time.monotonic() - start) * ((total or done) - done) / done))
        log(f"{description}: {done}/{total}, {left} left" if total else f"{description}: {done}")

    def advance(steps: int) -> None:
        nonlocal done, last_line, waiting
        done += steps
        _display.advance(task, steps)
        now = time.monotonic()
        if not _console.is_terminal and done and now - last_line > _SECONDS_BETWEEN_LINES:
            # A batch's results arrive together. Its first alone would be charged with the time of them all.
            last_line, waiting = now, threading.Timer(_SECONDS_FOR_A_BATCH, log_line)
            waiting.start()

    if _console.is_terminal:
        _display.start()
    try:
        yield advance
    finally:
        if waiting:
            waiting.cancel()
        _display.remove_task(task)
        if _console.is_terminal and not _display.tasks:
            _display.stop()
