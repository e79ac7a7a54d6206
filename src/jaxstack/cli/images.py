"""Commands that use an image: run, export."""

import os
import sys
from pathlib import Path

import click

from jaxstack.cli import common
from jaxstack.errors import InputError

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@common.stack_argument
@click.argument("command", metavar="-- [CMD]...", nargs=-1)
@click.option(
    "-v", "--volume", "volumes", metavar="HOST:IMAGE[:ro]", multiple=True, help="Mount a host path."
)
@click.option(
    "-e", "--env", "variables", metavar="NAME[=VALUE]", multiple=True, help="Set or pass a variable."
)
@click.option("-w", "--workdir", metavar="DIR", help="Where in the image to start.")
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

    mounts = []
    for volume in volumes:
        source, _, target = volume.removesuffix(":ro").removesuffix(":rw").rpartition(":")
        if not source or not Path(source).exists() or not target.startswith("/"):
            raise InputError(f"--volume {volume}: give a path that exists, a colon, and an absolute path.")
        mounts.append(images.Mount(Path(source).resolve(), target, writable=not volume.endswith(":ro")))
    env = {"TERM": os.environ.get("TERM", "dumb")} if sys.stdout.isatty() else {}
    for name, equals, value in (variable.partition("=") for variable in variables):
        env[name] = value if equals else os.environ.get(name, "")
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
