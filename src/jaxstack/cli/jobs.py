"""Commands that start a job on a cluster: submit, xpk."""

import os
import shlex
import shutil

import click

from jaxstack.cli import common
from jaxstack.errors import InputError
from jaxstack.host import process

_xpk_arguments = click.argument("arguments", metavar="-- XPK-ARGS...", nargs=-1)
_preflight_option = click.option("--no-preflight", is_flag=True, help="Do not start the job with jax-doctor.")


def _start(line: list[str], *, run: bool) -> int:
    if run:
        return process.attach(line)
    click.echo(os.fsencode(shlex.join(line)))
    return 0


@click.command()
@common.stack_argument
@_xpk_arguments
@common.registry_option
@common.sign_option
@common.locked_option
@_preflight_option
@click.option("--rehearse", is_flag=True, help="Rehearse the command first, and stop if it fails.")
@click.option("--print", "only_print", is_flag=True, help="Print the xpk command instead of running it.")
def submit(
    pattern: str,
    arguments: tuple[str, ...],
    registry: str | None,
    key: str | None,
    locked: bool,
    no_preflight: bool,
    rehearse: bool,
    only_print: bool,
) -> int:
    """Build, check, push as an experiment, and start the job with xpk."""
    from jaxstack.api.submit import xpk_command

    project = common.open_project(registry, key)
    if not only_print and not shutil.which("xpk"):
        raise InputError("submit needs xpk on PATH. Install it with `pipx install xpk`, or add --print.")
    line = xpk_command(
        project,
        project.stack(pattern),
        arguments,
        preflight=not no_preflight,
        locked=locked,
        rehearse=rehearse,
    )
    return _start(line, run=not only_print)


@click.command()
@common.stack_argument
@_xpk_arguments
@common.registry_option
@click.option("--rev", type=click.IntRange(min=1), help="This rev, not the one built from today's inputs.")
@_preflight_option
@click.option("--run", is_flag=True, help="Run the command instead of printing it.")
def xpk(
    pattern: str,
    arguments: tuple[str, ...],
    registry: str | None,
    rev: int | None,
    no_preflight: bool,
    run: bool,
) -> int:
    """Print the `xpk workload create` command, pinned by digest."""
    from jaxstack.api.jobs import xpk_command

    project = common.open_project(registry)
    if run and not shutil.which("xpk"):
        raise InputError("--run needs xpk on PATH. Install it with `pipx install xpk`.")
    line = xpk_command(project, project.stack(pattern), arguments, rev=rev, preflight=not no_preflight)
    return _start(line, run=run)
