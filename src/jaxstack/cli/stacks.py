"""Commands on the matrix and what is written from it: init, list, lock, render."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from jaxstack import progress
from jaxstack.cli import common
from jaxstack.errors import InputError

if TYPE_CHECKING:
    from jaxstack.matrix import Stack

check_option = click.option(
    "--check", is_flag=True, help="Write nothing; exit 1 if something is out of date."
)


@click.command()
@click.argument("folder", metavar="[DIR]", type=click.Path(file_okay=False, path_type=Path), default=".")
def init(folder: Path) -> None:
    """Write a starter stacks.yaml, with its locks."""
    from jaxstack import atomic, matrix, shipped
    from jaxstack.cache import Cache
    from jaxstack.project import Project

    sources = [*shipped.ROOT.glob("images/*/requirements.txt"), shipped.ROOT / "stacks.yaml"]
    targets = {folder / source.relative_to(shipped.ROOT): source.read_bytes() for source in sources}
    for target, content in reversed(targets.items()):
        if target.exists() and (target.name == "stacks.yaml" or target.read_bytes() != content):
            raise InputError(f"{target} exists already, and is left as it is.")
    for target, content in targets.items():
        atomic.write(target, content)
    project = Project(matrix.load(folder / "stacks.yaml"), Cache.from_environment())
    for stack in project.matrix.select([]):
        project.render(stack, quiet=True)
    click.echo(
        f"wrote {folder / 'stacks.yaml'} with {len(project.matrix.stacks)} stacks. See `jaxstack list`."
    )


@click.command("list")
@common.stacks_argument
@common.json_option
def list_(patterns: tuple[str, ...], as_json: bool) -> None:
    """Show the stacks, with their lock, build and check state."""
    project = common.open_project()
    states = [project.state(stack) for stack in project.matrix.select(patterns)]
    if as_json:
        common.print_json(states)
        return
    rows = [("STACK", "PYTHON", "LOCK", "IMAGE", "SIZE", "CHECKS")]
    for each in states:
        image, size = (each["digest"][7:19], progress.size(each["size"])) if each["digest"] else ("-", "-")
        rows.append((each["name"], each["python"], each["lock"], image, size, each["checks"] or "-"))
    common.print_table(rows)


@click.command()
@common.stacks_argument
@check_option
@click.option("--upgrade", is_flag=True, help="Resolve afresh, keeping no earlier pin.")
@click.option(
    "-P",
    "--upgrade-package",
    "packages",
    metavar="NAME[==VERSION]",
    multiple=True,
    help="Move this pin and hold the rest. It gets a date of its own in the matrix.",
)
def lock(patterns: tuple[str, ...], check: bool, upgrade: bool, packages: tuple[str, ...]) -> int:
    """Write the locks that are missing or stale."""
    if check and (upgrade or packages):
        raise click.UsageError("--check writes nothing, so it cannot upgrade.")
    if upgrade and packages:
        raise click.UsageError("--upgrade moves every pin and --upgrade-package holds the rest. Give one.")
    project = common.open_project()
    if packages:
        from jaxstack.upkeep.upgrade import upgrade as move

        changed = move(project, project.matrix.select(patterns), packages)
        lines = [f"{name}: {', '.join(map(str, changes))}" for name, changes in changed.items() if changes]
        click.echo("\n".join(lines) or "no pin moves")
        return 0

    def report(stack: "Stack") -> bool:
        state = project.lock_state(stack)
        at_first_use = project.awaits_first_use(stack) and not patterns
        click.echo(f"{stack.name}: {'to be locked at first use' if at_first_use else state}")
        return state == "current" or at_first_use

    def write(stack: "Stack") -> None:
        if upgrade:
            project.locker.make(stack, upgrade=True)
        project.lock(stack)
        click.echo(f"{stack.name}: {len(project.render(stack).lock.pins)} packages")

    return common.for_each(sorted(project.matrix.select(patterns), key=_depth), report if check else write)


def _depth(stack: "Stack") -> int:
    """A lock is made after the one that it follows."""
    return 1 + _depth(stack.parent) if stack.parent else 0


@click.command()
@common.stacks_argument
@check_option
def render(patterns: tuple[str, ...], check: bool) -> int:
    """Write the Dockerfiles and their build contexts."""
    project = common.open_project()

    def report(stack: "Stack") -> bool:
        stale = project.stale_files(stack)
        click.echo(f"{stack.name}: stale ({', '.join(stale)})" if stale else f"{stack.name}: current")
        return not stale

    def write(stack: "Stack") -> None:
        project.render(stack, stage=True)

    status = common.for_each(project.matrix.select(patterns), report if check else write)
    if status == 1 and check:
        progress.say("Run `jaxstack render`.")
    return status


COMMANDS = (init, list_, lock, render)
