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
@common.locked_option
@click.option("--no-test", is_flag=True, help="Leave out the checks.")
@click.option("--refresh-base", is_flag=True, help="Make the base again, with today's Debian packages.")
@click.option("--push", is_flag=True, help="Push as well, uploading while the rest is made and checked.")
@common.registry_option
@click.option("--no-registry", is_flag=True, help="Reuse nothing from the registry.")
@common.sign_option
@common.json_option
def build(
    patterns: tuple[str, ...],
    engine: str,
    locked: bool,
    no_test: bool,
    refresh_base: bool,
    push: bool,
    registry: str | None,
    no_registry: bool,
    key: str | None,
    as_json: bool,
) -> int:
    """Lock if needed, render, build and check."""
    from jaxstack.api import submit

    if push and no_test:
        raise InputError("only an image that passed its checks is pushed. Leave out --push or --no-test.")
    project = common.open_project(registry, key, reuse=not no_registry)
    results: dict[str, object] = {}

    def work(stack: "Stack") -> bool:
        done = submit.run(
            project,
            stack,
            check=not no_test,
            push=push,
            engine=engine,
            locked=locked,
            refresh_base=refresh_base,
        )
        built, report = done.build, done.report
        image = built.image
        results[stack.name] = {
            "digest": image.digest,
            "engine": built.engine,
            "size": image.size,
            "layers": len(image.layers),
            "report": report and report.to_dict(),
        } | ({"image": str(done.pushed.rev)} if done.pushed else {})
        if not as_json:
            if report:
                _show(stack, report)
            outcome = f"checks: {project.verdict(built)}" if report else "not checked"
            click.echo(f"{stack.name} {image.digest} ({progress.size(image.size)}, {outcome})")
            if done.pushed:
                click.echo(done.pushed.rev)
        return not report or report.ok

    return common.for_each(project.matrix.select(patterns), work, results if as_json else None)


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

    return common.for_each(stacks, work, reports if as_json else None)
