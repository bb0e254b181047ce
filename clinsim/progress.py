"""Notices and progress bars. They go to standard error, which leaves standard output to results."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

_LOG_EVERY_SECONDS = 30


def notice(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def track(items: Sequence[T], description: str) -> Iterator[T]:
    """A bar with the time left on a terminal; an occasional line in a log."""
    if not sys.stderr.isatty():
        started = logged = time.monotonic()
        for done, item in enumerate(items, start=1):
            yield item
            now = time.monotonic()
            if now - logged > _LOG_EVERY_SECONDS:
                left = (now - started) / done * (len(items) - done)
                notice(f"  {description}: {done}/{len(items)}, {duration(left)} left")
                logged = now
        return

    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    label = TextColumn("  {task.description}", markup=False)
    columns = (label, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("left"))
    # Redrawn between items, because a refresh thread would run while models are being timed.
    with Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task(description, total=len(items))
        drawn = 0.0
        for item in items:
            if time.monotonic() - drawn > 0.2:
                bar.refresh()
                drawn = time.monotonic()
            yield item
            bar.advance(task)
