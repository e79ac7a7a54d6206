"""Running a built image, and writing it out of the cache."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from jaxstack import runtime
from jaxstack.api.project import Project
from jaxstack.engines.build import Build
from jaxstack.errors import InputError
from jaxstack.host import atomic
from jaxstack.oci import layout
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.runtime import Job, Mount, docker, squashed
from jaxstack.source import outputs

__all__ = ["Mount", "export_docker", "export_oci", "export_sif", "export_sqsh", "export_tar", "run"]


def run(
    project: Project,
    build: Build,
    command: Sequence[str],
    *,
    mounts: Sequence[Mount] = (),
    env: Mapping[str, str] | None = None,
    workdir: str | None = None,
    network: bool = True,
    user: str | None = None,
    gpus: bool = False,
) -> int:
    """Run a command in the image, on this process's stdin, stdout and stderr. Returns its exit status.

    The command replaces the entrypoint, as in Kubernetes. With none, the entrypoint runs, or else bash.
    """
    if gpus and build.stack.device.kind != "gpu":
        raise InputError(f"--gpus needs a cuda stack, and {build.stack.name} would not use them.")
    # Slurm names the job's GPUs in this variable.
    visible = {name: os.environ[name] for name in ("CUDA_VISIBLE_DEVICES",) if gpus and name in os.environ}
    command = command or build.spec.entrypoint or ["bash"]
    job = Job(
        command, mounts, {**visible, **(env or {})}, workdir, network, interactive=True, user=user, gpus=gpus
    )
    return project.using(build, lambda: runtime.attach(project.store, build.image, job))


def export_oci(project: Project, build: Build, folder: Path) -> str:
    project.using(build, lambda: layout.export(build.image, folder, build.stack.name))
    return f"{folder}:{build.stack.name}"


def export_tar(project: Project, build: Build, path: Path) -> str:
    outputs.refuse_foreign(path)

    def write() -> None:
        with atomic.replacing(path) as file:
            file.writelines(layout.stream_archive(build.image, _name(build)))

    project.using(build, write)
    return str(path)


def export_sif(project: Project, build: Build, path: Path) -> str:
    """For Apptainer."""
    return _export_squashed(project, build, path, squashed.write_sif)


def export_sqsh(project: Project, build: Build, path: Path) -> str:
    """For enroot and pyxis."""
    return _export_squashed(project, build, path, squashed.write_sqsh)


def _export_squashed(
    project: Project, build: Build, path: Path, make: Callable[[Store, Image, Path], None]
) -> str:
    outputs.refuse_foreign(path)

    def write() -> None:
        with atomic.replacing(path) as file, project.store.scratch() as scratch:
            make(project.store, build.image, scratch / "image")
            with (scratch / "image").open("rb") as made:
                shutil.copyfileobj(made, file)

    project.using(build, write)
    return str(path)


def export_docker(project: Project, build: Build) -> str:
    with docker.daemon() as client:
        project.using(build, lambda: docker.load(client, build.image, _name(build)))
    return _name(build)


def _name(build: Build) -> str:
    return f"jaxstack:{build.stack.name}"
