"""Commands that need no matrix: doctor, prune."""

from pathlib import Path

import click

from jaxstack.cli import common
from jaxstack.host import progress


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.option("--python", metavar="PATH", help="The interpreter to examine.")
@click.option("--save", metavar="FILE", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def doctor(python: str | None, save: Path | None, arguments: tuple[str, ...]) -> int:
    """Check any JAX environment, installing nothing there."""
    from jaxstack.api import housekeeping

    if save:
        housekeeping.save_doctor(save)
        click.echo(f"wrote {save}; run it with `python {save}`")
        return 0
    if "--help" in arguments or "-h" in arguments:
        click.echo("jaxstack doctor [--python PATH] runs jax-doctor under PATH (default: python3 on PATH).")
        click.echo("jaxstack doctor --save FILE writes it as one file, for Colab or a pod.\n")
    return housekeeping.doctor(python or "python3", arguments)


@click.command()
@click.option("--max-size", metavar="SIZE", default="20GB", show_default=True, help="0 empties the cache.")
@common.json_option
def prune(max_size: str, as_json: bool) -> None:
    """Shrink the cache, and drop jaxstack's working images from Docker."""
    from jaxstack.api import housekeeping

    before, after = housekeeping.prune(max_size)
    if as_json:
        common.print_json({"before": before, "after": after})
    else:
        click.echo(f"the cache went from {progress.size(before)} to {progress.size(after)}")
