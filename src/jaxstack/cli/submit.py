"""The command that goes from an edit to a running job: submit."""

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
@common.sign_option
@click.option("--locked", is_flag=True, help="Fail if a lock is missing or stale.")
@click.option("--no-preflight", is_flag=True, help="Do not start the job with jax-doctor.")
@click.option("--print", "only_print", is_flag=True, help="Print the xpk command instead of running it.")
def submit(
    pattern: str,
    arguments: tuple[str, ...],
    registry: str | None,
    key: str | None,
    locked: bool,
    no_preflight: bool,
    only_print: bool,
) -> int:
    """Build, check, push as an experiment, and start the job with xpk."""
    from jaxstack.api.submit import xpk_command

    project = common.open_project()
    if not only_print and not shutil.which("xpk"):
        raise InputError("submit needs xpk on PATH. Install it with `pipx install xpk`, or add --print.")
    project.use_registry(registry, sign=key)
    line = xpk_command(project, project.stack(pattern), arguments, preflight=not no_preflight, locked=locked)
    if only_print:
        click.echo(os.fsencode(shlex.join(line)))
        return 0
    return process.attach(line)


COMMANDS = (submit,)
