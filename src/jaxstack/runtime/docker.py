"""The Docker daemon: finding it, loading images into it, and running containers."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from jaxstack.errors import JaxstackError
from jaxstack.host import progress
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.runtime.job import HOSTNAME, Job

if TYPE_CHECKING:
    from docker import DockerClient

REPOSITORY = "jaxstack-cache"
"""Where the daemon keeps the images that jaxstack needs there. `jaxstack prune` empties it."""


@contextmanager
def daemon() -> Iterator["DockerClient"]:
    """The daemon that the `docker` command would use: by DOCKER_HOST, else by the current context."""
    import docker
    import requests

    try:
        client = docker.from_env(timeout=3600)
    except docker.errors.DockerException as error:
        message = f"no Docker daemon answers ({error}). Start Docker, or set DOCKER_HOST."
        raise JaxstackError(message) from None
    try:
        yield client
    except (docker.errors.DockerException, requests.RequestException) as error:
        raise JaxstackError(f"Docker: {error}") from None
    finally:
        client.close()


def is_available() -> bool:
    with suppress(JaxstackError), daemon():
        return True
    return False


def name_of(image: Image) -> str:
    return f"{REPOSITORY}:{image.digest.removeprefix('sha256:')[:32]}"


def load(client: "DockerClient", image: Image, name: str) -> None:
    from jaxstack.oci import layout

    with progress.step(f"loading {progress.size(image.size)} into Docker"):
        archive = layout.stream_archive(image, name)
        for message in client.api.load_image(archive):  # type: ignore[no-untyped-call]
            if "error" in message:
                raise JaxstackError(f"Docker could not load the image: {message['error']}")


def ensure_loaded(client: "DockerClient", image: Image) -> str:
    if not client.api.images(name := name_of(image), quiet=True):
        load(client, image, name)
    return name


def drop_working_images() -> None:
    """Untag them. Docker keeps those that have another name or a container."""
    with suppress(JaxstackError), daemon() as client:
        for image in client.api.images(REPOSITORY):
            for name in (tag for tag in image["RepoTags"] if tag.startswith(f"{REPOSITORY}:")):
                with suppress(OSError):
                    client.api.remove_image(name)


def choose_network(client: "DockerClient") -> str:
    """A daemon started with --bridge=none reaches out only through the host's network."""
    return "bridge" if client.api.networks(names=["bridge"]) else "host"


@contextmanager
def command(store: Store, image: Image, job: Job) -> Iterator[list[str]]:
    job = replace(job, user=job.user_in(image))
    with daemon() as client, container(client, ensure_loaded(client, image), image.arch, job) as line:
        yield line


@contextmanager
def container(client: "DockerClient", image: str, arch: str, job: Job) -> Iterator[list[str]]:
    """A `docker run` line, whose container is gone after the block however the command ended."""
    import docker

    if not shutil.which("docker"):
        raise JaxstackError("running containers needs the `docker` command, which is not on PATH.")
    name = f"jaxstack-{os.urandom(6).hex()}"
    line = ["docker", "run", "--rm", "--init", "--log-driver=none"]
    line += [f"--name={name}", f"--platform=linux/{arch}"]
    line += [f"--hostname={HOSTNAME}", "--shm-size=4g", "--entrypoint=", f"--user={job.user or 0}"]
    line += ["--gpus=all"] if job.gpus else []
    line.append(f"--network={choose_network(client) if job.network else 'none'}")
    if job.interactive:
        line.append("-it" if sys.stdin.isatty() and sys.stdout.isatty() else "-i")
    line += [f"--workdir={job.workdir}"] if job.workdir else []
    line += [f"--env={name}={value}" for name, value in job.env.items()]
    for mount in job.mounts:
        line.append(f"--volume={mount.source}:{mount.target}:{'rw' if mount.writable else 'ro'}")
    try:
        yield [*line, image, *job.command]
    finally:
        with suppress(docker.errors.APIError):
            client.api.remove_container(name, force=True)
