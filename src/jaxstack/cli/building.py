"""Commands that make and check images: build, test."""

from typing import TYPE_CHECKING

import click

from jaxstack.cli import common
from jaxstack.errors import InputError
from jaxstack.host import progress

if TYPE_CHECKING:
    from jax_doctor.results import Report
    from jaxstack.matrix import Stack


def _show(stack: "Stack", report: "Report") -> None:
    click.echo(f"\n{stack.name}\n{report.table()}\n")


@click.command()
@common.stacks_argument
@click.option("--engine", type=click.Choice(["auto", "direct", "docker"]), default="auto", show_default=True)
@click.option("--locked", is_flag=True, help="Fail if a lock is missing or stale.")
@click.option("--no-test", is_flag=True, help="Leave out the checks.")
@click.option("--refresh-base", is_flag=True, help="Make the base anew, with today's Debian packages.")
@common.json_option
def build(
    patterns: tuple[str, ...], engine: str, locked: bool, no_test: bool, refresh_base: bool, as_json: bool
) -> int:
    """Lock if needed, render, build and check."""
    project = common.open_project()
    results: dict[str, object] = {}

    def work(stack: "Stack") -> bool:
        built = project.build(stack, engine=engine, locked=locked, refresh_base=refresh_base)
        report = None if no_test else project.check(built)
        image = built.image
        results[stack.name] = {
            "digest": image.digest,
            "engine": built.engine,
            "size": image.size,
            "layers": len(image.layers),
            "report": report and report.to_dict(),
        }
        if not as_json:
            if report:
                _show(stack, report)
            outcome = f"checks: {project.verdict(built)}" if report else "not checked"
            click.echo(f"{stack.name} {image.digest} ({progress.size(image.size)}, {outcome})")
        return not report or report.ok

    status = common.for_each(project.matrix.select(patterns), work)
    if as_json:
        common.print_json(results)
    return status


@click.command()
@common.stacks_argument
@common.json_option
def test(patterns: tuple[str, ...], as_json: bool) -> int:
    """Run the checks again. With no STACK, on every image that is built."""
    project = common.open_project()
    stacks = [stack for stack in project.matrix.select(patterns) if patterns or project.built(stack)]
    if not stacks:
        raise InputError("no image is built yet. Run `jaxstack build STACK`.")
    reports = {}

    def work(stack: "Stack") -> bool:
        report = project.check(project.build(stack), again=True)
        reports[stack.name] = report.to_dict()
        if not as_json:
            _show(stack, report)
        return report.ok

    status = common.for_each(stacks, work)
    if as_json:
        common.print_json(reports)
    return status


COMMANDS = (build, test)
