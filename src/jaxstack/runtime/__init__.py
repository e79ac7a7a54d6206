"""Running a command in an image, under bubblewrap or Docker."""

import os
import subprocess
from contextlib import nullcontext
from pathlib import Path

from jaxstack import process
from jaxstack.errors import InputError, JaxstackError, suggest
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.runtime import bubblewrap, docker
from jaxstack.runtime.job import Job, Mount, Outcome

__all__ = ["Job", "Mount", "Outcome", "attach", "choose", "run"]

_RUNTIMES = {"bubblewrap": bubblewrap.command, "docker": docker.command}


def choose(preferred: str | None = None, *, owners: bool = False) -> str:
    """JAXSTACK_RUNTIME, or the preferred one, or bubblewrap where it works, or Docker."""
    if chosen := os.environ.get("JAXSTACK_RUNTIME") or preferred:
        if chosen not in _RUNTIMES:
            raise InputError(f"JAXSTACK_RUNTIME: `{chosen}` is not a runtime. {suggest(chosen, _RUNTIMES)}")
        return chosen
    if not (obstacle := bubblewrap.obstacle(owners=owners)):
        return "bubblewrap"
    if docker.is_available():
        return "docker"
    raise JaxstackError(
        f"nothing here can run an image: {obstacle}, and no Docker daemon answers. "
        "Run `sudo apt-get install bubblewrap mmdebstrap uidmap`, or start Docker."
    )


def run(
    store: Store, image: Image, job: Job, runtime: str | None = None, stdout: Path | None = None
) -> Outcome:
    """Run with no stdin and collect the output. With `stdout`, that stream goes to the file instead."""
    with (
        _RUNTIMES[choose(runtime, owners=job.owners)](store, image, job) as command,
        stdout.open("wb") if stdout else nullcontext(subprocess.PIPE) as output,
        process.started(command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE) as child,
    ):
        try:
            out, err = child.communicate(timeout=job.timeout)
            status = child.returncode
        except subprocess.TimeoutExpired as expired:
            child.kill()
            out, err, status = expired.stdout or b"", expired.stderr or b"", None
    return Outcome(status, (out or b"").decode(errors="replace"), err.decode(errors="replace"))


def attach(store: Store, image: Image, job: Job, runtime: str | None = None) -> int:
    """Run on this process's own stdin, stdout and stderr, and return the exit status."""
    with _RUNTIMES[choose(runtime)](store, image, job) as command, process.started(command) as child:
        status = child.wait()
    return status if status >= 0 else 128 - status
