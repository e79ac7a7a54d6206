"""Running the host's tools."""

import os
import re
import selectors
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from jaxstack.errors import JaxstackError

KEPT_BYTES = 4 << 20
_LOGGED_BYTES = 200


class ToolError(JaxstackError):
    def __init__(self, tool: str, status: int, output: str) -> None:
        super().__init__(f"{tool} failed with status {status}:\n{tail(output)}")
        self.output = output


@dataclass(frozen=True)
class Outcome:
    status: int | None
    """None if it ran out of time."""
    stdout: str
    stderr: str

    def check(self, what: str) -> None:
        if self.status != 0:
            raise ToolError(what, -1 if self.status is None else self.status, self.stdout + self.stderr)


def tail(output: str, lines: int = 25) -> str:
    """The last lines, each cut to its last 2,000 characters."""
    return "\n".join(line[-2000:] for line in output.strip().splitlines()[-lines:])


@contextmanager
def start(command: Sequence[str | Path], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """A child that ends with the block. It gets SIGTERM first, so that it can clean up."""
    with subprocess.Popen(command, **options) as child:
        try:
            yield child
        finally:
            child.terminate()
            try:
                child.wait(10)
            except subprocess.TimeoutExpired:
                child.kill()


def capture(
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: bytes = b"",
    stdout: Path | None = None,
    timeout: float | None = None,
    only_tail: bool = False,
    log: Callable[[str], None] | None = None,
) -> Outcome:
    """Run a tool to its end. `env` replaces the environment; with `stdout`, that stream goes to the file.

    Only the last KEPT_BYTES of stderr are kept, and with `only_tail` of stdout too. `log` gets each line of
    stderr as it is written.
    """
    deadline = None if timeout is None else time.monotonic() + timeout
    output, errors = _Tail(KEPT_BYTES if only_tail else sys.maxsize), _Tail(KEPT_BYTES, log)
    source = subprocess.PIPE if stdin else subprocess.DEVNULL
    with (
        stdout.open("wb") if stdout else nullcontext(subprocess.PIPE) as sink,
        start(command, env=env, cwd=cwd, stdin=source, stdout=sink, stderr=subprocess.PIPE) as child,
    ):
        if child.stdin:
            threading.Thread(target=_feed, args=(child.stdin, stdin), daemon=True).start()
        try:
            _drain({child.stdout: output, child.stderr: errors}, deadline)
            status: int | None = child.wait(_seconds_left(deadline))
        except (TimeoutError, subprocess.TimeoutExpired):
            child.kill()
            status = None
    return Outcome(status, str(output), str(errors))


class _Tail:
    """The last `limit` bytes of a stream."""

    def __init__(self, limit: int, log: Callable[[str], None] | None = None) -> None:
        self._limit, self._log = limit, log
        self._bytes = bytearray()
        self._line = b""

    def add(self, chunk: bytes) -> None:
        """An empty chunk ends the stream."""
        self._bytes += chunk
        del self._bytes[: -self._limit]
        if self._log:
            *lines, rest = re.split(rb"[\r\n]", self._line + (chunk or b"\n"))
            self._line = rest[:_LOGGED_BYTES]
            for line in filter(bytes.strip, lines):
                self._log(line[:_LOGGED_BYTES].decode(errors="replace"))

    def __str__(self) -> str:
        return self._bytes.decode(errors="replace")


def _feed(pipe: IO[bytes], content: bytes) -> None:
    with suppress(BrokenPipeError, ValueError), pipe:
        pipe.write(content)


def _drain(pipes: Mapping[IO[bytes] | None, _Tail], deadline: float | None) -> None:
    with selectors.DefaultSelector() as selector:
        for pipe in filter(None, pipes):
            selector.register(pipe, selectors.EVENT_READ, pipes[pipe])
        while selector.get_map():
            for ready, _ in selector.select(_seconds_left(deadline)):
                ready.data.add(chunk := os.read(ready.fd, 1 << 16))
                if not chunk:
                    selector.unregister(ready.fileobj)


def _seconds_left(deadline: float | None) -> float | None:
    if deadline is None:
        return None
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds


def run(
    command: Sequence[str | Path], *, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> str:
    """Run a tool that must succeed, and return its stdout."""
    outcome = capture(command, env=env, cwd=cwd)
    outcome.check(Path(command[0]).name)
    return outcome.stdout


def attach(command: Sequence[str | Path]) -> int:
    """Run on this process's own stdin, stdout and stderr, and return the exit status as a shell would."""
    with start(command) as child:
        status = child.wait()
    return status if status >= 0 else 128 - status


def environment_without(*prefixes: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
