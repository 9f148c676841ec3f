"""Progress reporting on stderr: a bar on a terminal, and log lines elsewhere.

Both appear only when the `foveal` logger is enabled for INFO, as it is on the command line.
"""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

logger = logging.getLogger("foveal")

#: Called with the number of units of work that have just been completed.
ProgressCallback = Callable[[int], None]
_LOG_INTERVAL_SECONDS = 10


@contextmanager
def track_progress(title: str, total: int | None, unit: str) -> Iterator[ProgressCallback]:
    """Report one stage of a job, with `total` units of work (None if unknown) named `unit`."""
    start_time = last_log_time = time.monotonic()
    completed_count = 0

    def format_status() -> str:
        rate = completed_count / max(time.monotonic() - start_time, 1e-3)
        if total is None:
            return f"{completed_count:,} {unit}, {rate:,.0f}/s"
        status = f"{completed_count:,} of {total:,} {unit}, {rate:,.0f}/s"
        if 0 < completed_count < total:
            status += f", {format_duration((total - completed_count) / rate)} remaining"
        return status

    def update_progress(increment: int) -> None:
        nonlocal completed_count, last_log_time
        completed_count += increment
        if bar:
            bar.update(bar_task, completed=completed_count, status=format_status())
        elif time.monotonic() - last_log_time > _LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            logger.info("%s: %s", title, format_status())

    bar = None
    if logger.isEnabledFor(logging.INFO) and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, Progress, SpinnerColumn

        columns = SpinnerColumn(), title, BarColumn(24), "{task.fields[status]}"
        bar = Progress(*columns, console=Console(stderr=True), transient=True)
        bar_task = bar.add_task(title, total=total, status="")
        bar.start()
    try:
        yield update_progress
    finally:
        if bar:
            bar.stop()
    if time.monotonic() - start_time > 1:
        logger.info("%s: %s", title, format_status())


def format_duration(seconds: float) -> str:
    """Format a duration as H:MM:SS."""
    return str(timedelta(seconds=round(seconds)))
