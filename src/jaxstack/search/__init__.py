"""Trying other pins until the checks, or a command, pass."""
