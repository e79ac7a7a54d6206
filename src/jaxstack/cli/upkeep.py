"""Commands that keep the matrix current: add, diff, bisect, report."""

from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jaxstack.cli import common
from jaxstack.cli.terminal import TERMINAL
from jaxstack.errors import InputError, JaxstackError, suggest
from jaxstack.host import progress

if TYPE_CHECKING:
    from jaxstack.api.project import Project
    from jaxstack.search.operands import Operand

python_option = click.option("--python", metavar="3.X", help="For lock files. Default: the matrix's.")


def _open_pair(first: str, second: str, python: str | None) -> tuple["Project", "Operand", "Operand"]:
    from jaxstack.api import upkeep

    project = upkeep.open_project(common.matrix_path(), [first, second], TERMINAL)
    return project, *upkeep.read_pair(project, first, second, python)


@click.command()
@click.argument("version", metavar="VERSION|latest")
@click.option(
    "--device",
    "devices",
    metavar="NAME",
    multiple=True,
    help="May be repeated. Default: the matrix's devices that the release supports.",
)
@click.option("--as-of", metavar="DAY", type=click.DateTime(["%Y-%m-%d"]), help="Try this date alone.")
@common.json_option
def add(version: str, devices: tuple[str, ...], as_of: datetime | None, as_json: bool) -> int:
    """Add a jax release, at a date when its libraries pass the checks."""
    from jaxstack.api import upkeep
    from jaxstack.cli import summaries

    result = upkeep.add(common.open_project(), version, devices, as_of.date() if as_of else None)
    if as_json:
        common.print_json(asdict(result))
    else:
        click.echo("\n".join(summaries.addition(result, str(common.matrix_path()))))
    return int(result.status == "failed")


@click.command()
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@click.option("--target", metavar="cpu|h100-8|v5p-16", help="Compile a step for this and compare its memory.")
@click.option("--step", metavar="FILE:FUNCTION", help="The step to compile. Default: the built-in one.")
@click.option("--packages-only", is_flag=True, help="Compare the locks, and build nothing.")
@python_option
@common.json_option
def diff(
    first: str,
    second: str,
    target: str | None,
    step: str | None,
    packages_only: bool,
    python: str | None,
    as_json: bool,
) -> int:
    """Compare two stacks, lock files or published images."""
    from jax_doctor.targets import TARGETS
    from jaxstack.api import upkeep
    from jaxstack.cli import summaries

    if target is not None and target not in TARGETS:
        raise InputError(f"--target {target}: no such target. {suggest(target, TARGETS)}")
    if (target or step is not None) and packages_only:
        raise click.UsageError("--packages-only builds nothing, so it cannot compile a step.")
    project, a, b = _open_pair(first, second, python)
    found, status = upkeep.diff_packages(a, b), 0
    try:
        found = found if packages_only else upkeep.diff(project, a, b, target, step)
    except JaxstackError as error:
        progress.say(f"error: {error}\nOnly the packages are compared.")
        status = error.exit_status
    if as_json:
        common.print_json(asdict(found))
    else:
        common.print_table(summaries.comparison(found))
        click.echo("".join(f"\n{remark}\n" for remark in summaries.remarks(found)), nl=False)
    return status or int(any(side.memory and side.memory.status == "fail" for side in (found.a, found.b)))


@click.command()
@click.option("--good", metavar="A", required=True, help="A stack or lock file on which CMD passes.")
@click.option("--bad", metavar="B", required=True, help="One on which it fails.")
@click.argument("line", metavar="-- CMD...", nargs=-1, required=True)
@click.option("--error", metavar="TEXT", help="Skip a set that fails without this in its output.")
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.IntRange(1, 10**6),
    default=600,
    show_default=True,
    help="A run that takes longer fails.",
)
@click.option("--network", is_flag=True, help="Give CMD the network.")
@click.option("--writable", is_flag=True, help="Let CMD write to the current folder.")
@python_option
@common.json_option
def bisect(
    good: str,
    bad: str,
    line: tuple[str, ...],
    error: str | None,
    timeout: int,
    network: bool,
    writable: bool,
    python: str | None,
    as_json: bool,
) -> int:
    """Find the package version that makes CMD fail, and the pin that avoids it.

    CMD runs in each image, in the current folder. Exit status 125 skips a set.
    """
    from jaxstack.api import upkeep
    from jaxstack.cli import summaries

    project, passing, failing = _open_pair(good, bad, python)
    found = upkeep.bisect(
        project, passing, failing, line, error=error, timeout=timeout, network=network, writable=writable
    )
    if as_json:
        common.print_json(asdict(found))
    else:
        click.echo("\n".join(summaries.finding(found, failing.name)))
    return int(not found.verified)


@click.command()
@common.stacks_argument
@click.option("--markdown", is_flag=True, help="Write Markdown to stdout, as for a job summary.")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where to write. Default for HTML: report.html.",
)
@click.option("--registry", metavar="REPO", help="For the pull commands. Default: the matrix's.")
@click.option("--published", is_flag=True, help="Ask the registry which rev each image is.")
@common.json_option
def report(
    patterns: tuple[str, ...],
    markdown: bool,
    output: Path | None,
    registry: str | None,
    published: bool,
    as_json: bool,
) -> None:
    """Write the matrix as one HTML page: versions, checks, sizes and shared layers."""
    from jaxstack.api import upkeep

    if as_json and (markdown or output):
        raise click.UsageError("--json writes to stdout, and goes with neither --markdown nor --output.")
    project = common.open_project(registry)
    overview = upkeep.survey_matrix(project, project.matrix.select(patterns), published=published)
    if as_json:
        common.print_json(asdict(overview))
    elif markdown and not output:
        click.echo(upkeep.format_overview(overview, markdown=True).encode(), nl=False)
    else:
        path = output or Path("report.html")
        upkeep.write_overview(overview, path, markdown=markdown)
        click.echo(f"wrote {path}")


@click.command()
@click.argument("pattern", metavar="[STACK]", required=False)
@click.option("--python", metavar="PATH", help="Print a command that repairs this environment instead.")
@common.json_option
def fix(pattern: str | None, python: str | None, as_json: bool) -> int:
    """Find the smallest change that makes the checks pass, and write it into the matrix and the locks."""
    from jaxstack.api import upkeep
    from jaxstack.cli import summaries

    if bool(pattern) == bool(python):
        raise click.UsageError("give either a STACK or --python PATH.")
    if pattern:
        stack = (project := common.open_project()).stack(pattern)
    name = stack.name if pattern else python or ""
    result = upkeep.fix(project, stack) if pattern else upkeep.fix_environment(name)
    if as_json:
        common.print_json(asdict(result))
    else:
        click.echo("\n".join(summaries.fix(result, name)))
    return int(result.status == "failed")
