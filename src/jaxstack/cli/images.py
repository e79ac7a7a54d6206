"""Commands on images: build, test, run, export."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jaxstack import progress
from jaxstack.cli import common
from jaxstack.errors import InputError

if TYPE_CHECKING:
    from jax_doctor.results import Report
    from jaxstack.matrix import Stack


def _show(stack: "Stack", report: "Report") -> None:
    click.echo(f"\n{stack.name}\n{report.table()}\n")


@click.command()
@common.stacks_argument
@click.option("--engine", type=click.Choice(["auto", "direct", "docker"]), default="auto", show_default=True)
@click.option("--locked", is_flag=True, help="Fail if a lock is missing or stale.")
@click.option("--no-test", is_flag=True, help="Leave out the checks.")
@click.option("--refresh-base", is_flag=True, help="Make the base anew, with today's Debian packages.")
@common.json_option
def build(
    patterns: tuple[str, ...], engine: str, locked: bool, no_test: bool, refresh_base: bool, as_json: bool
) -> int:
    """Lock if needed, render, build and check."""
    from jaxstack.project import verdict

    project = common.open_project(refresh_base=refresh_base)
    results: dict[str, object] = {}

    def work(stack: "Stack") -> bool:
        built = project.build(stack, engine, locked=locked)
        report = None if no_test else project.report(built)
        if not no_test and not (report and verdict(stack, report) == "pass"):
            report = project.test(built)
        image = built.image
        results[stack.name] = {
            "digest": image.digest,
            "engine": built.engine,
            "size": image.size,
            "layers": len(image.layers),
            "report": report and report.to_dict(),
        }
        if not as_json:
            if report:
                _show(stack, report)
            outcome = f"checks: {verdict(stack, report)}" if report else "not checked"
            click.echo(f"{stack.name} {image.digest} ({progress.size(image.size)}, {outcome})")
        return not report or report.ok

    status = common.for_each(project.matrix.select(patterns), work)
    if as_json:
        common.print_json(results)
    return status


@click.command()
@common.stacks_argument
@common.json_option
def test(patterns: tuple[str, ...], as_json: bool) -> int:
    """Run the checks again. With no STACK, on every image that is built."""
    project = common.open_project()
    stacks = [stack for stack in project.matrix.select(patterns) if patterns or project.built(stack)]
    if not stacks:
        raise InputError("no image is built yet. Run `jaxstack build STACK`.")
    reports = {}

    def work(stack: "Stack") -> bool:
        report = project.test(project.build(stack))
        reports[stack.name] = report.to_dict()
        if not as_json:
            _show(stack, report)
        return report.ok

    status = common.for_each(stacks, work)
    if as_json:
        common.print_json(reports)
    return status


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
    from jaxstack import runtime
    from jaxstack.project import mending

    mounts = []
    for volume in volumes:
        source, _, target = volume.removesuffix(":ro").removesuffix(":rw").rpartition(":")
        if not source or not Path(source).exists() or not target.startswith("/"):
            raise InputError(f"--volume {volume}: give a path that exists, a colon, and an absolute path.")
        mounts.append(runtime.Mount(Path(source).resolve(), target, writable=not volume.endswith(":ro")))
    env = {"TERM": os.environ.get("TERM", "dumb")} if sys.stdout.isatty() else {}
    for name, equals, value in (variable.partition("=") for variable in variables):
        env[name] = value if equals else os.environ.get(name, "")
    job = runtime.Job(command or ["bash"], mounts, env, workdir, network=not no_network, interactive=True)
    project = common.open_project()
    stack = project.matrix.one(pattern)
    return mending(
        lambda: runtime.attach(project.store, (project.built(stack) or project.build(stack)).image, job)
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
    from jaxstack import atomic
    from jaxstack.oci import layout
    from jaxstack.project import mending
    from jaxstack.runtime import docker

    if [bool(oci), bool(tar), to_docker].count(True) != 1:
        raise click.UsageError("give one of --oci DIR, --tar FILE and --docker.")
    project = common.open_project()
    stack = project.matrix.one(pattern)
    name = f"jaxstack:{stack.name}"

    def write() -> str:
        image = project.build(stack).image
        if oci:
            layout.export(project.store, image, oci, stack.name)
            return f"{oci}:{stack.name}"
        if tar:
            with atomic.replacing(tar) as file:
                file.writelines(layout.docker_archive(project.store, image, name))
            return str(tar)
        with docker.daemon() as client:
            docker.load(client, project.store, image, name)
        return name

    click.echo(mending(write))


COMMANDS = (build, test, run, export)
