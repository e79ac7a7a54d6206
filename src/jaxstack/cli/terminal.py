"""Progress on stderr: bars on a terminal, plain lines elsewhere."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING

from jaxstack.host.progress import Advance, Reporter, size

if TYPE_CHECKING:
    from rich.progress import Progress


class Terminal(Reporter):
    def say(self, message: str) -> None:
        sys.stderr.write(message + "\n")
        sys.stderr.flush()

    @contextmanager
    def step(self, label: str, total: int | None) -> Iterator[Advance]:
        started = time.monotonic()
        label += f" ({size(total)})" if total else ""
        if not (live := sys.stderr.isatty() and not os.environ.get("CI")):
            self.say(f"  {label} ...")
        with self._bar(label, total) if live else nullcontext(lambda count: None) as advance:
            yield advance
        self.say(f"  {label}: {time.monotonic() - started:.1f} s")

    @contextmanager
    def _bar(self, label: str, total: int | None) -> Iterator[Advance]:
        bars = self._bars
        task = bars.add_task(label, total=total)
        bars.start()
        try:
            yield lambda count: bars.advance(task, count)
        finally:
            bars.remove_task(task)
            if not bars.tasks:
                bars.stop()

    @cached_property
    def _bars(self) -> "Progress":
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


TERMINAL = Terminal()
