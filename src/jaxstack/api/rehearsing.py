"""Rehearsing a job in a stack's image, or in a published one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from jaxstack import runtime
from jaxstack.api.project import Project
from jaxstack.checks import rehearsed
from jaxstack.checks.rehearsal import Rehearsal
from jaxstack.checks.rehearsed import Rehearsed
from jaxstack.errors import InputError
from jaxstack.host import platforms, progress
from jaxstack.matrix import Stack
from jaxstack.oci import names
from jaxstack.oci.model import Image
from jaxstack.runtime import Mount

__all__ = ["Rehearsal", "Rehearsed", "rehearse"]


def rehearse(
    project: Project,
    image: Stack | str,
    rehearsal: Rehearsal,
    *,
    mounts: Sequence[Mount] = (),
    env: Mapping[str, str] | None = None,
    workdir: str | None = None,
) -> Rehearsed:
    """`image` is a stack, which is built if need be, or a published HOST/REPOSITORY:TAG."""

    def attempt() -> Rehearsed:
        found = _load_image(project, image)
        if found.arch != (host := platforms.native()).arch:
            return Rehearsed("unverified", f"a {host} host cannot rehearse a linux/{found.arch} image.")
        job = replace(
            rehearsal.make_job(found.labels["jaxstack.python"]),
            mounts=mounts,
            env=env or {},
            workdir=workdir,
            log=lambda line: progress.say(f"  | {line}"),
        )
        with progress.step(f"rehearsing on {rehearsal.devices} simulated devices"):
            return rehearsed.judge(runtime.run(project.store, found, job))

    return project.run(attempt)


def _load_image(project: Project, name: Stack | str) -> Image:
    if isinstance(name, Stack) or "/" not in name:
        return (project.built(name) or project.build(name)).image
    from jaxstack.oci import pulled

    if not (names.REFERENCE.fullmatch(name) and names.host_of(name)):
        raise InputError(f"{name} is no stack. A published image is named HOST/REPOSITORY:TAG.")
    reference = f"{name.partition('@')[0]}@{pulled.resolve(name)}"
    image = pulled.open_image(project.store, reference, str(platforms.native()))
    if "jaxstack.python" not in image.labels:
        raise InputError(f"jaxstack did not build {name}, so it cannot rehearse a job there.")
    return image
