"""Running a built image, and writing it out of the cache."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxstack import runtime
from jaxstack.api.project import Project
from jaxstack.engines.build import Build
from jaxstack.host import atomic
from jaxstack.oci import layout
from jaxstack.runtime import Job, Mount, docker

__all__ = ["Mount", "export_docker", "export_oci", "export_tar", "run"]


def run(
    project: Project,
    build: Build,
    command: Sequence[str],
    *,
    mounts: Sequence[Mount] = (),
    env: Mapping[str, str] | None = None,
    workdir: str | None = None,
    network: bool = True,
) -> int:
    """Run a command in the image, on this process's stdin, stdout and stderr. Returns its exit status."""
    job = Job(command, mounts, env or {}, workdir, network=network, interactive=True)
    return project.using(build, lambda: runtime.attach(project.store, build.image, job))


def export_oci(project: Project, build: Build, folder: Path) -> str:
    project.using(build, lambda: layout.export(project.store, build.image, folder, build.stack.name))
    return f"{folder}:{build.stack.name}"


def export_tar(project: Project, build: Build, path: Path) -> str:
    def write() -> None:
        with atomic.replacing(path) as file:
            file.writelines(layout.docker_archive(project.store, build.image, _name(build)))

    project.using(build, write)
    return str(path)


def export_docker(project: Project, build: Build) -> str:
    with docker.daemon() as client:
        project.using(build, lambda: docker.load(client, project.store, build.image, _name(build)))
    return _name(build)


def _name(build: Build) -> str:
    return f"jaxstack:{build.stack.name}"
