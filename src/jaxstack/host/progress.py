"""Progress messages, sent to the reporter of the operation that is running."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

from jaxstack.errors import redact

Advance = Callable[[int], None]


class Reporter:
    """Receives progress, possibly from several threads. This one drops it; a subclass shows it."""

    def say(self, message: str) -> None:
        """Show a note or a warning."""

    def step(self, label: str, total: int | None) -> AbstractContextManager[Advance]:
        """Show work that lasts for the block. With a `total`, what is yielded gets each count of bytes."""
        return nullcontext(lambda count: None)


SILENT = Reporter()
_reporter = ContextVar("reporter", default=SILENT)


@contextmanager
def reporting(reporter: Reporter) -> Iterator[None]:
    """Send the block's progress to `reporter`, including that of the threads which the block starts."""
    token = _reporter.set(reporter)
    try:
        yield
    finally:
        _reporter.reset(token)


def say(message: str) -> None:
    _reporter.get().say(redact(message))


def step(label: str, total: int | None = None) -> AbstractContextManager[Advance]:
    return _reporter.get().step(redact(label), total)


def size(count: float) -> str:
    """Bytes, for people."""
    for unit in ("B", "kB", "MB"):
        if abs(count) < 1000:
            return f"{count:.0f} {unit}"
        count /= 1000
    return f"{count:.2f} GB"
