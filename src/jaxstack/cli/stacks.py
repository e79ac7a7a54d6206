"""Commands on the matrix and what is written from it: init, list, lock, render."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jaxstack.cli import common
from jaxstack.errors import InputError
from jaxstack.host import progress

if TYPE_CHECKING:
    from jaxstack.matrix import Stack

check_option = click.option(
    "--check", is_flag=True, help="Write nothing; exit 1 if something is out of date."
)


@click.command()
@click.argument("folder", metavar="[DIR]", type=click.Path(file_okay=False, path_type=Path), default=".")
@click.option(
    "--device",
    "devices",
    metavar="NAME",
    multiple=True,
    help="cpu, tpu, cuda12 or cuda13; may be repeated. Default: cpu, and what the project asks jax for.",
)
@click.option("--shipped", is_flag=True, help="Write the shipped matrix, whatever the folder holds.")
@click.option("--ci", type=click.Choice(["github"]), help="Also write workflows that check and publish.")
def init(folder: Path, devices: tuple[str, ...], shipped: bool, ci: str | None) -> None:
    """Write a stacks.yaml for the project in DIR, or else the shipped matrix."""
    from jaxstack.api import starter

    is_new = not (path := folder / "stacks.yaml").exists()
    stacks = starter.init(folder, devices, shipped=shipped, ci=ci).matrix.select([])
    if ci:
        click.echo("wrote the workflows in .github. They install jaxstack from the git URL or wheel that")
        click.echo(".github/jaxstack-source.txt names. If that file is missing, write it and commit it too.")
    if is_new and (workloads := [stack.name for stack in stacks if stack.workload]):
        click.echo(f"wrote {path}:\n\n{path.read_text('utf-8')}\nNext: jaxstack build {workloads[0]}")
    elif is_new:
        click.echo(f"wrote {path} with {len(stacks)} stacks. See `jaxstack list`.")


@click.command("list")
@common.stacks_argument
@common.json_option
def list_(patterns: tuple[str, ...], as_json: bool) -> int:
    """Show the stacks, with their lock, build and check state."""
    project, statuses = common.open_project(), [0]

    def state(stack: "Stack") -> dict[str, Any]:
        lock, build = project.locks(stack).state, None
        try:
            build = project.built(stack)
        except InputError as error:  # A file that one workload cannot copy does not hide the others.
            progress.say(f"error: {stack.name}: {error}")
            statuses.append(error.exit_status)
        return {
            "name": stack.name,
            "jax": stack.jax,
            "device": stack.device.name,
            "python": stack.python,
            "platform": str(stack.platform),
            "workload": stack.workload,
            "lock": lock,
            "digest": build and build.image.digest,
            "size": build and build.image.size,
            "checks": build and project.verdict(build),
        }

    states = list(map(state, project.matrix.select(patterns)))
    if as_json:
        common.print_json(states)
        return max(statuses)
    rows = [("STACK", "PYTHON", "LOCK", "IMAGE", "SIZE", "CHECKS")]
    for each in states:
        image, size = (each["digest"][7:19], progress.size(each["size"])) if each["digest"] else ("-", "-")
        rows.append((each["name"], each["python"], each["lock"], image, size, each["checks"] or "-"))
    common.print_table(rows)
    return max(statuses)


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
@click.option("--explain", is_flag=True, help="Say why packages are locked behind their newest release.")
def lock(
    patterns: tuple[str, ...], check: bool, upgrade: bool, packages: tuple[str, ...], explain: bool
) -> int:
    """Write the locks that are missing or stale."""
    from jaxstack.api import locking

    if explain and (check or packages):
        raise click.UsageError("--explain goes with neither --check nor --upgrade-package.")
    if check and (upgrade or packages):
        raise click.UsageError("--check writes nothing, so it cannot upgrade.")
    if upgrade and packages:
        raise click.UsageError("--upgrade moves every pin and --upgrade-package holds the rest. Give one.")
    project = common.open_project()
    if packages:
        from jaxstack.api import upkeep

        changed = upkeep.upgrade_packages(project, project.matrix.select(patterns), packages)
        lines = [f"{name}: {', '.join(map(str, changes))}" for name, changes in changed.items() if changes]
        click.echo("\n".join(lines) or "no pin moves")
        return 0

    def report(stack: "Stack") -> bool:
        state = locking.read_state(project.store, stack)
        at_first_use = project.awaits_first_use(stack) and not patterns
        click.echo(f"{stack.name}: {'to be locked at first use' if at_first_use else state}")
        return state == "current" or at_first_use

    def write(stack: "Stack") -> None:
        locks = started[stack.name].result()
        click.echo(f"{stack.name}: {len(locks.pins)} packages")
        for reason in locking.explain(project.store, stack, locks) if explain else ():
            click.echo(reason)

    stacks = project.matrix.select(patterns)
    if check:
        return common.for_each(stacks, report)
    with locking.together(stacks, lambda stack: project.lock(stack, upgrade=upgrade)) as started:
        return common.for_each(map(project.stack, started), write)


@click.command()
@common.stacks_argument
@check_option
def render(patterns: tuple[str, ...], check: bool) -> int:
    """Write the Dockerfiles and their build contexts."""
    project = common.open_project()

    def report(stack: "Stack") -> bool:
        stale = project.list_stale_files(stack)
        click.echo(f"{stack.name}: stale ({', '.join(stale)})" if stale else f"{stack.name}: current")
        return not stale

    def write(stack: "Stack") -> None:
        project.render(stack)

    status = common.for_each(project.matrix.select(patterns), report if check else write)
    if status == 1 and check:
        progress.say("Run `jaxstack render`.")
    return status
