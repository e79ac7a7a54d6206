"""Probes that import a module."""

from __future__ import annotations

import importlib
from typing import Any

from jax_doctor.probes.child import describe_error


def load(module: str) -> None:
    importlib.import_module(module)


def attempt(module: str) -> dict[str, Any] | None:
    """Returns the error, so that the process can go on to the next module."""
    try:
        load(module)
    except BaseException as error:  # A library may call sys.exit() while it is imported.
        return describe_error(error)
    return None
