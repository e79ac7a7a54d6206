"""Commands that keep the matrix current: add, diff, bisect, report."""

import click

COMMANDS: tuple[click.Command, ...] = ()
