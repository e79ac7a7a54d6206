"""Commands that publish: push, xpk."""

import click

COMMANDS: tuple[click.Command, ...] = ()
