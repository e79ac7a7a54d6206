"""Running the host's tools."""

import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxstack.errors import JaxstackError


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
    return "\n".join(output.strip().splitlines()[-lines:])


@contextmanager
def started(command: Sequence[str | Path], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """A child that ends with the block. It is asked first, so that it can unmount and tidy up."""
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
) -> Outcome:
    """Run a tool to its end. `env` replaces the environment; with `stdout`, that stream goes to the file."""
    source = subprocess.PIPE if stdin else subprocess.DEVNULL
    with (
        stdout.open("wb") if stdout else nullcontext(subprocess.PIPE) as output,
        started(command, env=env, cwd=cwd, stdin=source, stdout=output, stderr=subprocess.PIPE) as child,
    ):
        try:
            streams: Sequence[bytes | None] = child.communicate(stdin, timeout)
            status: int | None = child.returncode
        except subprocess.TimeoutExpired as expired:
            child.kill()
            streams, status = (expired.stdout, expired.stderr), None
    return Outcome(status, *((stream or b"").decode(errors="replace") for stream in streams))


def run(
    command: Sequence[str | Path], *, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> str:
    """The stdout of a tool that must succeed."""
    outcome = capture(command, env=env, cwd=cwd)
    outcome.check(Path(command[0]).name)
    return outcome.stdout


def attach(command: Sequence[str | Path]) -> int:
    """Run on this process's own stdin, stdout and stderr, and return the exit status as a shell would."""
    with started(command) as child:
        status = child.wait()
    return status if status >= 0 else 128 - status


def environment_without(*prefixes: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
