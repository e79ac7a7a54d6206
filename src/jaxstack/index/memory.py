"""What has been read from indexes. Stacks that are locked together share it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")


class Memory:
    def __init__(self) -> None:
        self._results: dict[object, Any] = {}
        self._asking: dict[object, threading.Lock] = {}

    def once(self, key: object, work: Callable[[], T]) -> T:
        with self._asking.setdefault(key, threading.Lock()):
            if key not in self._results:
                self._results[key] = work()
        result: T = self._results[key]
        return result


_shared: ContextVar[Memory | None] = ContextVar("index memory", default=None)


def current() -> Memory:
    return _shared.get() or Memory()


@contextmanager
def shared() -> Iterator[None]:
    """Read no page twice during the block."""
    token = _shared.set(current())
    try:
        yield
    finally:
        _shared.reset(token)
