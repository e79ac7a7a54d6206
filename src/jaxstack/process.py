"""Running the host's tools."""

import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxstack.errors import JaxstackError


class ToolError(JaxstackError):
    def __init__(self, tool: str, status: int, output: str) -> None:
        super().__init__(f"{tool} failed with status {status}:\n{tail(output)}")
        self.output = output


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


def run(
    command: Sequence[str | Path], *, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> str:
    """Run a tool with no stdin and return its stdout. `env` replaces the environment."""
    pipe = subprocess.PIPE
    with started(command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe) as child:
        out, err = (stream.decode(errors="replace") for stream in child.communicate())
    if child.returncode:
        raise ToolError(Path(command[0]).name, child.returncode, out + err)
    return out


def environment_without(*prefixes: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
