"""Threads that stop promptly on an error or on Ctrl-C."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, as_completed, wait
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

CONNECTIONS = 8
"""For threads that wait on an index or a registry."""

_thread = threading.local()


class Pool(ThreadPoolExecutor):
    """An executor that, when its block fails, drops waiting work and stops the rest at a `checkpoint`."""

    def __init__(self, workers: int) -> None:
        self._cancelled = threading.Event()
        # Work that was started by cancelled work is cancelled too.
        events = (*getattr(_thread, "cancelled", ()), self._cancelled)
        super().__init__(workers, initializer=setattr, initargs=(_thread, "cancelled", events))

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        if kind:
            self._cancelled.set()
        self.shutdown(cancel_futures=kind is not None)

    def submit(self, work: Callable[..., R], /, *arguments: Any, **options: Any) -> "Future[R]":
        """The work runs in the caller's context, so its progress goes to the caller's reporter."""
        return super().submit(copy_context().run, work, *arguments, **options)

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Like `map`, but the first error is raised as soon as it happens."""
        futures = [self.submit(work, item) for item in items]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]


class Slots:
    """Limits threads that mostly compute and sometimes wait to as many as keep every core busy."""

    def __init__(self) -> None:
        self._free = CORES + 2
        self._waiting: list[int] = []
        self._changed = threading.Condition()

    @contextmanager
    def take(self, weight: int) -> Iterator[None]:
        """The heaviest work that waits goes first, so that no long task runs alone at the end."""
        with self._changed:
            self._waiting.append(weight)
            self._changed.wait_for(lambda: self._free and weight == max(self._waiting))
            self._waiting.remove(weight)
            self._free -= 1
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._free += 1
                self._changed.notify_all()


def checkpoint() -> None:
    """Long loops call this, and end here if their result is no longer wanted."""
    for event in getattr(_thread, "cancelled", ()):
        if event.is_set():
            raise CancelledError


def run_interruptibly(work: Callable[[], R], seconds: float = float("inf")) -> R:
    """Do work that may block where no `checkpoint` is, as on a socket. TimeoutError after `seconds`.

    It runs in a thread that nobody waits for once the result is no longer wanted.
    """
    future: Future[R] = Future()
    cancelled, deadline = threading.Event(), time.monotonic() + seconds
    events = (*getattr(_thread, "cancelled", ()), cancelled)

    def run() -> None:
        _thread.cancelled = events
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
    try:
        while not wait([future], 0.1).done:
            checkpoint()
            if time.monotonic() > deadline:
                raise TimeoutError
        return future.result()
    finally:
        cancelled.set()
