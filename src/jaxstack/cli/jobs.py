"""Commands that start a job on a cluster: xpk."""

import os
import shlex
import shutil

import click

from jaxstack.cli import common
from jaxstack.errors import InputError
from jaxstack.host import process


@click.command()
@common.stack_argument
@click.argument("arguments", metavar="-- XPK-ARGS...", nargs=-1)
@common.registry_option
@click.option("--rev", type=click.IntRange(min=1), help="This rev, not the one built from today's inputs.")
@click.option("--no-preflight", is_flag=True, help="Do not start the job with jax-doctor.")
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
    from jaxstack.api import jobs

    project = common.open_project()
    if run and not shutil.which("xpk"):
        raise InputError("--run needs xpk on PATH. Install it with `pipx install xpk`.")
    line = jobs.xpk_command(
        project, project.stack(pattern), arguments, registry, rev=rev, preflight=not no_preflight
    )
    if not run:
        click.echo(os.fsencode(shlex.join(line)))
        return 0
    return process.attach(line)


COMMANDS = (xpk,)
