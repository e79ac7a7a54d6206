"""Probes that import a module."""

from __future__ import annotations

import importlib
from typing import Any

from jax_doctor.probes.child import describe_error


def load(module: str) -> None:
    importlib.import_module(module)


def load_unless_absent(module: str) -> dict[str, Any] | None:
    """Returns the error for an absent module, which is common and does not call for a fresh process."""
    try:
        load(module)
    except ModuleNotFoundError as error:
        return describe_error(error)
    return None
