"""What the commands share."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jaxstack import progress
from jaxstack.errors import InputError, JaxstackError

if TYPE_CHECKING:
    from jaxstack.matrix import Matrix, Stack
    from jaxstack.project import Project


def matrix_path() -> Path:
    path: Path = click.get_current_context().find_root().params["file"]
    return path


def open_project(*, refresh_base: bool = False, loaded: "Matrix | None" = None) -> "Project":
    """The matrix and the cache, which is held until the command ends."""
    from jaxstack import matrix
    from jaxstack.cache import Cache
    from jaxstack.project import Project

    loaded, cache = loaded or matrix.load(matrix_path()), Cache.from_environment()
    click.get_current_context().with_resource(cache.in_use())
    return Project(loaded, cache, refresh_base=refresh_base)


def _complete(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    from jaxstack import matrix

    with suppress(JaxstackError):
        path = context.find_root().params.get("file") or Path("stacks.yaml")
        return [name for name in matrix.load(path).stacks if name.startswith(start)]
    return []


stacks_argument = click.argument("patterns", metavar="[STACK]...", nargs=-1, shell_complete=_complete)
stack_argument = click.argument("pattern", metavar="STACK", shell_complete=_complete)
json_option = click.option("--json", "as_json", is_flag=True, help="Write data to stdout.")


def for_each(stacks: Iterable["Stack"], work: Callable[["Stack"], bool | None]) -> int:
    """Do `work` for every stack, even if some fail or give False, and return the exit status."""
    from jaxstack.project import mending

    status = 0
    for stack in stacks:
        try:
            status = max(status, mending(partial(work, stack)) is False)
        except JaxstackError as error:
            message = str(error)
            named = stack.name in message or isinstance(error, InputError)
            progress.say(f"error: {message}" if named else f"error: {stack.name}: {message}")
            status = max(status, error.exit_status)
    return int(status)


def print_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
