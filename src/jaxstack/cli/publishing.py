"""Commands that publish: push, xpk."""

from typing import TYPE_CHECKING

import click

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
@common.stacks_argument
@registry_option
@click.option("--moving-tags/--no-moving-tags", default=None, help="In place of the matrix's `moving_tags`.")
@click.option("--base", is_flag=True, help="Push the stacks' bases instead, for `base: {image: ...}`.")
@common.json_option
def push(
    patterns: tuple[str, ...], registry: str | None, moving_tags: bool | None, base: bool, as_json: bool
) -> int:
    """Publish what passed its checks. With no STACK, every image that is built."""
    from jaxstack import spec
    from jaxstack.publish import destination, gate
    from jaxstack.publish.push import Publisher

    project = common.open_project()
    repository = destination.choose(project, registry)
    stacks = [stack for stack in project.matrix.select(patterns) if patterns or project.recorded(stack)]
    if not stacks:
        raise InputError("no image is built from today's inputs. Run `jaxstack build STACK`.")
    moving = project.matrix.moving_tags if moving_tags is None else moving_tags
    publisher = Publisher(project.store, repository, moving)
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


COMMANDS = (push,)
