"""Commands that use an image: run, export."""

import os
import sys
from pathlib import Path

import click

from jaxstack.cli import common
from jaxstack.errors import InputError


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
@click.option("--no-network", is_flag=True, help="Loopback only, as the checks have.")
def run(
    pattern: str,
    command: tuple[str, ...],
    volumes: tuple[str, ...],
    variables: tuple[str, ...],
    workdir: str | None,
    no_network: bool,
) -> int:
    """Run a command in the image (bash by default). What it writes there is thrown away."""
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
        project, build, command or ["bash"], mounts=mounts, env=env, workdir=workdir, network=not no_network
    )


@click.command()
@common.stack_argument
@click.option("--oci", metavar="DIR", type=click.Path(path_type=Path), help="An OCI layout, tagged STACK.")
@click.option(
    "--tar", metavar="FILE", type=click.Path(dir_okay=False, path_type=Path), help="For `docker load`."
)
@click.option("--docker", "to_docker", is_flag=True, help="Into the Docker daemon, as jaxstack:STACK.")
def export(pattern: str, oci: Path | None, tar: Path | None, to_docker: bool) -> None:
    """Write the image out, building it first if needed."""
    from jaxstack.api import images

    if [bool(oci), bool(tar), to_docker].count(True) != 1:
        raise click.UsageError("give one of --oci DIR, --tar FILE and --docker.")
    project = common.open_project()
    build = project.build(pattern)
    if oci:
        click.echo(images.export_oci(project, build, oci))
    else:
        click.echo(images.export_tar(project, build, tar) if tar else images.export_docker(project, build))


COMMANDS = (run, export)
