"""The command line. Commands import what they need when they run, so that start-up stays quick."""

import atexit
import errno
import gc
import signal
import sys
from pathlib import Path

import click

from jaxstack import __version__
from jaxstack.cli import building, housekeeping, images, jobs, publishing, stacks, upkeep
from jaxstack.cli.terminal import TERMINAL
from jaxstack.errors import JaxstackError, redact
from jaxstack.host import progress


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.option(
    "-f",
    "--file",
    type=click.Path(path_type=Path),
    default="stacks.yaml",
    show_default=True,
    help="The matrix. images/ is beside it.",
)
@click.version_option(__version__, prog_name="jaxstack")
def jaxstack(file: Path) -> None:
    """Build pinned, tested JAX container images.

    STACK is a name such as jax0.7.0-tpu, or a glob such as 'jax0.7.*-cuda12'.
    """
    click.get_current_context().with_resource(progress.reporting(TERMINAL))


for module in (stacks, building, images, publishing, jobs, upkeep, housekeeping):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            jaxstack.add_command(command)


def main() -> None:
    """The one place where an error becomes a message and an exit status."""
    gc.set_threshold(100_000)  # collecting during imports and layering takes time and frees little
    atexit.register(gc.freeze)  # the same holds at exit
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, signal.default_int_handler)
    try:
        sys.exit(jaxstack.main(prog_name="jaxstack", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        TERMINAL.say("interrupted")
        sys.exit(130)
    except JaxstackError as error:
        TERMINAL.say(redact(f"error: {error}"))
        sys.exit(error.exit_status)
    except OSError as error:
        advice = " `jaxstack prune` frees space in the cache." if error.errno == errno.ENOSPC else ""
        place = f"{error.filename}: " if error.filename else ""
        TERMINAL.say(redact(f"error: {place}{error.strerror or error}.{advice}"))
        sys.exit(1)
