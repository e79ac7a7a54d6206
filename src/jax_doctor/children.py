"""Runs probes in child processes, so that a crash or a hang can be reported like any other error."""

from __future__ import annotations

import contextlib
import json
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

# The folder or zip file that holds this package replaces the working directory on the child's path, and
# only until the package is imported: neither may shadow what is examined.
_BOOTSTRAP = (
    "import sys; sys.path[:] = [sys.argv[1], *filter(None, sys.path)]; import jax_doctor; del sys.path[0]; "
    "from jax_doctor.probes.child import main; main()"
)
_HOME = str(Path(__file__).absolute().parent.parent)
NO_ANSWER = "no answer"
_CRASH_REPORT = "Fatal Python error"
_NATIVE_TRACE = re.compile(r"\s+@|\*\*\*")
_LOG_BYTES = 2**16
"""How much is kept of the start of a step's log, and of its end. It is also what a pipe holds."""


@dataclass(frozen=True)
class Step:
    """A call of `module.function` in `jax_doctor.probes`. Arguments and result are JSON values."""

    function: str
    arguments: tuple[Any, ...] = ()


@dataclass(frozen=True)
class StepResult:
    value: Any = None
    error: str = ""
    frames: tuple[str, ...] = ()
    """The source files on the stack at the error, outermost first."""
    log: str = ""
    """What the step printed."""
    died: bool = False
    """The process crashed or ran out of time."""
    met_watched: bool = True
    """Whether the process may by now have tried to import a watched module."""

    @property
    def ok(self) -> bool:
        return not self.error

    @property
    def evidence(self) -> str:
        """The error and, after a crash, the log."""
        return self.error + "\n" + (self.log if self.died else "")


class Children:
    """Starts children, and when it is closed ends them and removes their temporary files."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: set[subprocess.Popen[bytes]] = set()
        self._closed = False
        self._scratch = tempfile.mkdtemp(prefix="jax-doctor-")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for process in self._running:
                _kill_group(process)
        shutil.rmtree(self._scratch, ignore_errors=True)

    def run(self, steps: Sequence[Step], environ: Mapping[str, str], seconds: float) -> list[StepResult]:
        """Runs the steps in one process, each within `seconds`, up to and including the first that fails."""
        outcomes = []
        channel, childs_end = socket.socketpair()
        with channel, self._start(steps, environ, childs_end) as process:
            assert process.stderr
            for _ in steps:
                line, log = _listen(channel, process.stderr, seconds)
                if line is None:
                    outcome = _read_crash(f"{NO_ANSWER} within {seconds:g} s", log)
                elif line:
                    reply = json.loads(line)
                    outcome = StepResult(**{**reply, "frames": tuple(reply["frames"])}, log=log)
                else:
                    _kill_group(process)
                    outcome = _read_crash(_describe_exit(process.wait()), log)
                outcomes.append(outcome)
                if not outcome.ok:
                    break
                # The child waits for this, so that the logs of two steps do not mix.
                with contextlib.suppress(ConnectionError):
                    channel.send(b"\n")
        return outcomes

    @contextlib.contextmanager
    def _start(
        self, steps: Sequence[Step], environ: Mapping[str, str], channel: socket.socket
    ) -> Iterator[subprocess.Popen[bytes]]:
        request = json.dumps([[step.function, step.arguments] for step in steps])
        with channel, tempfile.TemporaryFile() as stdin, self._lock:
            if self._closed:
                raise InterruptedError("jax-doctor is stopping")
            os.pwrite(stdin.fileno(), request.encode(), 0)
            process = subprocess.Popen(
                [sys.executable, "-X", "faulthandler", "-c", _BOOTSTRAP, _HOME],
                bufsize=0,
                stdin=stdin,
                stdout=channel.fileno(),
                stderr=subprocess.PIPE,
                env={**environ, "TMPDIR": self._scratch},
                start_new_session=True,
            )
            self._running.add(process)
        with process:
            try:
                yield process
            finally:
                with self._lock:
                    self._running.remove(process)
                    _kill_group(process)


def _listen(channel: socket.socket, stderr: IO[bytes], seconds: float) -> tuple[bytes | None, str]:
    """One reply and the log that came with it. The reply is empty after a crash and None after a time-out."""
    os.set_blocking(stderr.fileno(), False)
    deadline = time.monotonic() + seconds
    streams: list[Any] = [channel, stderr]
    reply, log = bytearray(), bytearray()
    while channel in streams and not reply.endswith(b"\n"):
        if (left := deadline - time.monotonic()) <= 0:
            return None, log.decode(errors="replace")
        if channel in select.select(streams, [], [], left)[0]:
            received = b""
            with contextlib.suppress(ConnectionError):
                received = channel.recv(_LOG_BYTES)
            reply += received
            if not received:
                streams.remove(channel)
        printed = stderr.read(_LOG_BYTES)
        if printed == b"" and stderr in streams:
            streams.remove(stderr)
        log += printed or b""
        del log[_LOG_BYTES:-_LOG_BYTES]
    return bytes(reply) if reply.endswith(b"\n") else b"", log.decode(errors="replace")


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    # macOS answers EPERM for a group of zombies.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _describe_exit(status: int) -> str:
    if status < 0:
        return f"the process died of {signal.Signals(-status).name}"
    return f"the process exited with status {status}"


def _read_crash(ending: str, log: str) -> StepResult:
    printed, _, report = log.partition(_CRASH_REPORT)
    # faulthandler lists the innermost frame first.
    frames = re.findall(r'File "([^"]+)"', report.partition("Current thread")[2].partition("\n\n")[0])
    said = [line for line in printed.splitlines() if line.strip() and not _NATIVE_TRACE.match(line)]
    error = f"{ending} after printing: {said[-1].strip()}" if said else ending
    return StepResult(error=error, frames=tuple(reversed(frames)), log=log, died=True)
