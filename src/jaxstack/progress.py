"""Progress on stderr: bars on a terminal, plain lines elsewhere."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from jaxstack.errors import redact

if TYPE_CHECKING:
    from rich.progress import Progress

Advance = Callable[[int], None]


def say(message: str) -> None:
    sys.stderr.write(redact(message) + "\n")
    sys.stderr.flush()


def size(count: float) -> str:
    """Bytes, for people."""
    for unit in ("B", "kB", "MB"):
        if abs(count) < 1000:
            return f"{count:.0f} {unit}"
        count /= 1000
    return f"{count:.2f} GB"


@contextmanager
def step(label: str, total: int | None = None) -> Iterator[Advance]:
    """Show a piece of work and the time it took. With a `total` in bytes, call what is yielded."""
    started = time.monotonic()
    label += f" ({size(total)})" if total else ""
    if sys.stderr.isatty() and not os.environ.get("CI"):
        with _bar(label, total) as advance:
            yield advance
    else:
        say(f"  {label} ...")
        yield lambda count: None
    say(f"  {label}: {time.monotonic() - started:.1f} s")


@contextmanager
def _bar(label: str, total: int | None) -> Iterator[Advance]:
    bars = _bars()
    task = bars.add_task(redact(label), total=total)
    bars.start()
    try:
        yield lambda count: bars.advance(task, count)
    finally:
        bars.remove_task(task)
        if not bars.tasks:
            bars.stop()


@cache
def _bars() -> "Progress":
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("  {task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
