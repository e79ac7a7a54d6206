"""Running a command in an image, under bubblewrap or Docker."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from jaxstack.errors import InputError, JaxstackError, suggest
from jaxstack.host import process
from jaxstack.host.process import Outcome
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.runtime import bubblewrap, docker, namespaces
from jaxstack.runtime.job import Job, Mount

__all__ = ["Job", "Mount", "Outcome", "archive", "attach", "choose", "run"]

_RUNTIMES = {"bubblewrap": bubblewrap.command, "docker": docker.command}


def choose(preferred: str | None = None, *, owners: bool = False) -> str:
    """The first of: JAXSTACK_RUNTIME, `preferred`, the host's bubblewrap, Docker, a fetched bubblewrap."""
    if chosen := os.environ.get("JAXSTACK_RUNTIME") or preferred:
        if chosen not in _RUNTIMES:
            raise InputError(f"JAXSTACK_RUNTIME: `{chosen}` is not a runtime. {suggest(chosen, _RUNTIMES)}")
        return chosen
    if bubblewrap.is_installed() and (not owners or namespaces.has_many_users()):
        return "bubblewrap"
    if docker.is_available():
        return "docker"
    if bubblewrap.is_installed() or not (obstacle := namespaces.obstacle()):
        return "bubblewrap"
    raise JaxstackError(f"nothing here can run an image: no Docker daemon answers, and {obstacle}.")


def run(
    store: Store, image: Image, job: Job, runtime: str | None = None, stdout: Path | None = None
) -> Outcome:
    """Run with no stdin, and keep the end of the output. With `stdout`, that stream goes to the file."""
    with _prepare_command(store, image, job, choose(runtime, owners=job.owners)) as command:
        return process.capture(command, stdout=stdout, timeout=job.timeout, only_tail=True, log=job.log)


def run_to_tar(store: Store, image: Image, job: Job, into: Path, top: str = "") -> Outcome:
    """Run a job that writes a tar to stdout. `top` is a pattern for the tar's folder, if not the root."""
    log = into.with_name("owners.json")
    outcome = run(store, image, replace(job, owners=True, owners_log=log), stdout=into)
    if outcome.status == 0 and log.exists():
        from jaxstack.runtime import owners

        if owners.apply_log(log, into, top) and job.log:
            job.log(
                "warning: without subordinate IDs a command cannot switch user, so the files that it made "
                "belong to root. Add a chown for them."
            )
    return outcome


def attach(store: Store, image: Image, job: Job, runtime: str | None = None) -> int:
    """Run on this process's own stdin, stdout and stderr, and return the exit status."""
    with _prepare_command(store, image, job, choose(runtime)) as command:
        return process.attach(command)


@contextmanager
def _prepare_command(store: Store, image: Image, job: Job, runtime: str) -> Iterator[list[str]]:
    with store.scratch() as scratch:
        mounts = list(job.mounts)
        for number, (target, content) in enumerate(job.files.items()):
            (source := scratch / str(number)).write_bytes(content)
            source.chmod(0o644)
            mounts.append(Mount(source, target))
        with _RUNTIMES[runtime](store, image, replace(job, mounts=mounts)) as command:
            yield command
