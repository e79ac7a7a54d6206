"""Commands that use an image: run, rehearse, export."""

import os
import sys
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jaxstack.cli import common
from jaxstack.errors import InputError

if TYPE_CHECKING:
    from jaxstack.api.images import Mount

_FILE = click.Path(dir_okay=False, path_type=Path)
_COUNT = click.IntRange(min=1)
_volume_option = click.option(
    "-v", "--volume", "volumes", metavar="HOST:IMAGE[:ro]", multiple=True, help="Mount a host path."
)
_env_option = click.option(
    "-e", "--env", "variables", metavar="NAME[=VALUE]", multiple=True, help="Set or pass a variable."
)
_workdir_option = click.option("-w", "--workdir", metavar="DIR", help="Where in the image to start.")


def _parse_volumes(volumes: Iterable[str]) -> list["Mount"]:
    from jaxstack.api.images import Mount

    mounts = []
    for volume in volumes:
        source, _, target = volume.removesuffix(":ro").removesuffix(":rw").rpartition(":")
        if not source or not Path(source).exists() or not target.startswith("/"):
            raise InputError(f"--volume {volume}: give a path that exists, a colon, and an absolute path.")
        mounts.append(Mount(Path(source).resolve(), target, writable=not volume.endswith(":ro")))
    return mounts


def _parse_variables(variables: Iterable[str]) -> dict[str, str]:
    parts = (variable.partition("=") for variable in variables)
    return {name: value if equals else os.environ.get(name, "") for name, equals, value in parts}


@click.command()
@common.stack_argument
@click.argument("command", metavar="-- [CMD]...", nargs=-1)
@_volume_option
@_env_option
@_workdir_option
@click.option("-u", "--user", metavar="USER[:GROUP]", help="In place of the image's user.")
@click.option("--gpus", is_flag=True, help="Pass the host's NVIDIA GPUs and driver in.")
@click.option("--no-network", is_flag=True, help="Loopback only, as the checks have.")
def run(
    pattern: str,
    command: tuple[str, ...],
    volumes: tuple[str, ...],
    variables: tuple[str, ...],
    workdir: str | None,
    user: str | None,
    gpus: bool,
    no_network: bool,
) -> int:
    """Run a command in the image (by default its entrypoint, or bash). Its writes are thrown away."""
    from jaxstack.api import images

    mounts, env = _parse_volumes(volumes), _parse_variables(variables)
    if sys.stdout.isatty():
        env.setdefault("TERM", os.environ.get("TERM", "dumb"))
    project = common.open_project()
    build = project.built(pattern) or project.build(pattern)
    return images.run(
        project,
        build,
        command,
        mounts=mounts,
        user=user,
        gpus=gpus,
        env=env,
        workdir=workdir,
        network=not no_network,
    )


@click.command()
@click.argument("image", metavar="IMAGE")
@click.argument("command", metavar="-- CMD...", nargs=-1, required=True)
@click.option("--devices", type=_COUNT, default=8, show_default=True, help="In all processes together.")
@click.option("--processes", type=_COUNT, default=1, show_default=True, help="Each gets xpk's variables.")
@click.option("--steps", type=_COUNT, default=3, show_default=True, help="Stop the job after this many.")
@click.option("--timeout", metavar="SECONDS", type=click.IntRange(1, 10**6), default=600, show_default=True)
@click.option("--memory", metavar="SIZE", help="The job's limit. Default: half of the host's free memory.")
@_volume_option
@_env_option
@_workdir_option
@common.json_option
def rehearse(
    image: str,
    command: tuple[str, ...],
    devices: int,
    processes: int,
    steps: int,
    timeout: int,
    memory: str | None,
    volumes: tuple[str, ...],
    variables: tuple[str, ...],
    workdir: str | None,
    as_json: bool,
) -> int:
    """Run a job on simulated devices, with no network, and stop it after its first steps.

    IMAGE is a stack, or a published HOST/REPOSITORY:TAG. The exit status is 0 only for a pass.
    """
    from jaxstack.api import housekeeping, rehearsing

    limit = housekeeping.parse_size(memory) if memory else None
    rehearsal = rehearsing.Rehearsal(command, devices, processes, steps, timeout, limit)
    mounts, env = _parse_volumes(volumes), _parse_variables(variables)
    project = common.open_project(for_published="/" in image)
    result = rehearsing.rehearse(project, image, rehearsal, mounts=mounts, env=env, workdir=workdir)
    if as_json:
        common.print_json(asdict(result))
    else:
        click.echo(result.table())
    return int(result.status != "pass")


@click.command()
@common.stack_argument
@click.option("--oci", metavar="DIR", type=click.Path(path_type=Path), help="An OCI layout, tagged STACK.")
@click.option("--tar", metavar="FILE", type=_FILE, help="For `docker load`.")
@click.option("--sif", metavar="FILE", type=_FILE, help="For Apptainer.")
@click.option("--sqsh", metavar="FILE", type=_FILE, help="For enroot and pyxis.")
@click.option("--docker", "to_docker", is_flag=True, help="Into the Docker daemon, as jaxstack:STACK.")
def export(pattern: str, to_docker: bool, **paths: Path | None) -> None:
    """Write the image out, building it first if needed."""
    from jaxstack.api import images

    writers = {
        "oci": images.export_oci,
        "tar": images.export_tar,
        "sif": images.export_sif,
        "sqsh": images.export_sqsh,
    }
    chosen = [(writers[name], path) for name, path in paths.items() if path]
    if len(chosen) + to_docker != 1:
        raise click.UsageError("give one of --oci DIR, --tar FILE, --sif FILE, --sqsh FILE and --docker.")
    project = common.open_project()
    build = project.build(pattern)
    if to_docker:
        click.echo(images.export_docker(project, build))
    for write, path in chosen:
        click.echo(write(project, build, path))
