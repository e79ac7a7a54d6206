"""What the commands share."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

import jaxstack
from jaxstack.cli.terminal import TERMINAL
from jaxstack.errors import InputError, JaxstackError
from jaxstack.host import progress, shipped

if TYPE_CHECKING:
    from jaxstack.api.project import Project
    from jaxstack.matrix import Stack


def matrix_path() -> Path:
    path: Path = click.get_current_context().find_root().params["file"]
    return path


def open_project(
    registry: str | None = None, key: str | None = None, *, reuse: bool = True, for_published: bool = False
) -> "Project":
    """The cache is held until the command ends. What is not given comes from the environment."""
    path = matrix_path()
    # A published image needs no matrix of the user's, but one that is named must exist.
    if for_published and path == Path("stacks.yaml") and not path.exists():
        path = shipped.ROOT / "stacks.yaml"
    project = jaxstack.load(path, reporter=TERMINAL)
    usual = project.registry
    project = project.with_registry(registry or usual.name, sign=key or usual.sign, reuse=reuse)
    click.get_current_context().with_resource(project.working())
    return project


def _complete(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    with suppress(JaxstackError):
        path = context.find_root().params.get("file") or "stacks.yaml"
        return [name for name in jaxstack.load(path).matrix.stacks if name.startswith(start)]
    return []


stacks_argument = click.argument("patterns", metavar="[STACK]...", nargs=-1, shell_complete=_complete)
stack_argument = click.argument("pattern", metavar="STACK", shell_complete=_complete)
registry_option = click.option(
    "--registry",
    metavar="REPO",
    envvar="JAXSTACK_REGISTRY",
    show_envvar=True,
    help="The repository, in place of the matrix's `registry`.",
)
sign_option = click.option(
    "--sign",
    "key",
    metavar="KEY",
    envvar="JAXSTACK_SIGNING_KEY",
    show_envvar=True,
    help="Sign what is pushed with cosign, and reuse only what this key signed.",
)
locked_option = click.option("--locked", is_flag=True, help="Fail if a lock is missing or stale.")
json_option = click.option("--json", "as_json", is_flag=True, help="Write data to stdout.")


def for_each(stacks: Iterable["Stack"], work: Callable[["Stack"], bool | None], data: object = None) -> int:
    """Do `work` for every stack, even if some fail or give False, then print any `data` that it filled."""
    status = 0
    for stack in stacks:
        try:
            status = max(status, work(stack) is False)
        except JaxstackError as error:
            message = str(error)
            named = stack.name in message or isinstance(error, InputError)
            progress.say(f"error: {message}" if named else f"error: {stack.name}: {message}")
            status = max(status, error.exit_status)
    if data is not None:
        print_json(data)
    return int(status)


def print_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
