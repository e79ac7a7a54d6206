"""Commands that publish: login, push, xpk, changed."""

import json
import os
import sys
from typing import TYPE_CHECKING

import click

from jaxstack import progress
from jaxstack.cli import common
from jaxstack.errors import InputError, JaxstackError

if TYPE_CHECKING:
    from jaxstack.matrix import Stack

registry_option = click.option(
    "--registry",
    metavar="REPO",
    envvar="JAXSTACK_REGISTRY",
    show_envvar=True,
    help="The repository, in place of the matrix's `registry`.",
)


@click.command()
@registry_option
@click.option("-u", "--username", required=True, help="For a Google access token: oauth2accesstoken.")
def login(registry: str | None, username: str) -> None:
    """Store a login in Docker's settings. The password is JAXSTACK_REGISTRY_PASSWORD, or else on stdin."""
    from jaxstack.publish import destination

    repository = destination.choose(common.open_project(), registry)
    password = os.environ.get("JAXSTACK_REGISTRY_PASSWORD") or (
        click.prompt("Password", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.read()
    )
    if not password.strip():
        raise InputError("there is no password in JAXSTACK_REGISTRY_PASSWORD or on stdin.")
    repository.log_in(username, password)
    click.echo(f"stored the login for {repository.host}")


@click.command()
@common.stacks_argument
@registry_option
@click.option("--moving-tags/--no-moving-tags", default=None, help="In place of the matrix's `moving_tags`.")
@click.option(
    "--sign", "key", metavar="KEY", envvar="JAXSTACK_SIGNING_KEY", show_envvar=True, help="Sign with cosign."
)
@click.option("--base", is_flag=True, help="Push the stacks' bases instead, for `base: {image: ...}`.")
@common.json_option
def push(
    patterns: tuple[str, ...],
    registry: str | None,
    moving_tags: bool | None,
    key: str | None,
    base: bool,
    as_json: bool,
) -> int:
    """Publish what passed its checks. With no STACK, every image that is built."""
    from jaxstack import spec
    from jaxstack.publish import destination, gate
    from jaxstack.publish.push import Publisher
    from jaxstack.publish.signing import Signer

    project = common.open_project()
    repository = destination.choose(project, registry)
    stacks = [stack for stack in project.matrix.select(patterns) if patterns or project.recorded(stack)]
    if not stacks:
        raise InputError("no image is built from today's inputs. Run `jaxstack build STACK`.")
    moving = project.matrix.moving_tags if moving_tags is None else moving_tags
    publisher = Publisher(project.store, repository, moving, Signer.open(project.cache, key) if key else None)
    results: dict[str, object] = {}

    def work(stack: "Stack") -> None:
        if not base:
            outcome = publisher.push(gate.admit(project, stack))
            published, more = outcome.rev, {"new": outcome.new}
            destination.remember(project, repository)
        elif made := project.bases.cached(spec.of(stack, project.locker)):
            published, more = publisher.push_base(made.image), {}
        else:
            raise JaxstackError(f"the base of {stack.name} is not made. Run `jaxstack build {stack.name}`.")
        results[stack.name] = {
            "image": str(published),
            "tag": published.tag,
            "digest": published.digest,
        } | more
        if not as_json:
            click.echo(published)

    status = common.for_each(stacks, work)
    if as_json:
        common.print_json(results)
    return status


@click.command()
@common.stack_argument
@click.argument("arguments", metavar="-- XPK-ARGS...", nargs=-1)
@registry_option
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
    import shlex
    import shutil

    from jaxstack import process, spec
    from jaxstack.publish import destination, revisions
    from jaxstack.publish.xpk import workload

    project = common.open_project()
    stack = project.matrix.one(pattern)
    planned = workload(stack, arguments, preflight=not no_preflight)
    if run and not shutil.which("xpk"):
        raise InputError("--run needs xpk on PATH. Install it with `pipx install xpk`.")
    history = revisions.history(destination.choose(project, registry, or_last_used=True), stack.name)
    published = history.numbered(rev) if rev else history.built_from(spec.of(stack, project.locker).digest)
    progress.say(f"{stack.name}: using {published.tag}")
    line = planned.line(f"{published.repository}@{published.digest}")
    if not run:
        click.echo(os.fsencode(shlex.join(line)))
        return 0
    return process.attach(line)


@click.command()
@click.option("--since", metavar="REF", help="The git commit to compare with. Without it, every stack.")
@click.option("--github", is_flag=True, help="Write `stacks=JSON`, for $GITHUB_OUTPUT.")
@common.json_option
def changed(since: str | None, github: bool, as_json: bool) -> None:
    """Name the stacks that a change touches, for CI to build."""
    from jaxstack.publish import changes

    project = common.open_project()
    names = []
    for stack in changes.since(project, since) if since else project.matrix.select([]):
        if project.awaits_first_use(stack):
            progress.say(f"{stack.name}: left out until it is locked")
        else:
            names.append(stack.name)
    if github:
        click.echo(f"stacks={json.dumps(names)}")
    elif as_json:
        common.print_json(names)
    elif names:
        click.echo("\n".join(names))


COMMANDS = (login, push, xpk, changed)
