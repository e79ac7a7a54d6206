"""Commands that publish: login, push, changed."""

import json
import os
import sys
from typing import TYPE_CHECKING

import click

from jaxstack.cli import common
from jaxstack.errors import InputError

if TYPE_CHECKING:
    from jaxstack.matrix import Stack


@click.command()
@common.registry_option
@click.option("-u", "--username", required=True, help="For a Google access token: oauth2accesstoken.")
def login(registry: str | None, username: str) -> None:
    """Store a login in Docker's settings. The password is JAXSTACK_REGISTRY_PASSWORD, or else on stdin."""
    from jaxstack.api import registries

    host = registries.log_in(common.open_project(registry), username, _read_password)
    click.echo(f"stored the login for {host}")


def _read_password() -> str:
    password = os.environ.get("JAXSTACK_REGISTRY_PASSWORD") or (
        click.prompt("Password", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.read()
    )
    if not password.strip():
        raise InputError("there is no password in JAXSTACK_REGISTRY_PASSWORD or on stdin.")
    return str(password)


@click.command()
@common.stacks_argument
@common.registry_option
@click.option("--moving-tags/--no-moving-tags", default=None, help="In place of the matrix's `moving_tags`.")
@click.option("--tag", metavar="NAME", help="Publish under this tag alone: no rev, and the moving tag stays.")
@common.sign_option
@click.option("--base", is_flag=True, help="Push the stacks' bases instead, for `base: {image: ...}`.")
@common.json_option
def push(
    patterns: tuple[str, ...],
    registry: str | None,
    moving_tags: bool | None,
    tag: str | None,
    key: str | None,
    base: bool,
    as_json: bool,
) -> int:
    """Publish what passed its checks. With no STACK, every image that is built."""
    from jaxstack.api import registries

    project = common.open_project(registry, key)
    registries.connect(project)  # A wrong name is reported once, not for every stack.
    unsigned = project.with_registry(registry)  # What the key has not signed is verified by the push.
    stacks = [stack for stack in project.matrix.select(patterns) if patterns or unsigned.read_record(stack)]
    if not stacks:
        raise InputError("no image is built from today's inputs. Run `jaxstack build STACK`.")
    if tag is not None and (base or moving_tags or len(stacks) > 1):
        raise InputError("--tag names one image. Give one STACK, and neither --base nor --moving-tags.")
    results: dict[str, object] = {}

    def work(stack: "Stack") -> None:
        if base:
            published, more = registries.push_base(project, stack), {}
        else:
            pushed = project.push(stack, moving_tags=moving_tags, tag=tag)
            published, more = pushed.rev, {"new": pushed.new}
        results[stack.name] = {
            "image": str(published),
            "tag": published.tag,
            "digest": published.digest,
        } | more
        if not as_json:
            click.echo(published)

    return common.for_each(stacks, work, results if as_json else None)


@click.command()
@click.option("--since", metavar="REF", help="The git commit to compare with. Without it, every stack.")
@click.option("--github", is_flag=True, help="Write `stacks=JSON`, for $GITHUB_OUTPUT.")
@common.json_option
def changed(since: str | None, github: bool, as_json: bool) -> None:
    """Name the stacks that a change touches, for CI to build."""
    from jaxstack.api.changed import list_to_build

    names = [stack.name for stack in list_to_build(common.open_project(), since)]
    if github:
        click.echo(f"stacks={json.dumps(names)}")
    elif as_json:
        common.print_json(names)
    elif names:
        click.echo("\n".join(names))
