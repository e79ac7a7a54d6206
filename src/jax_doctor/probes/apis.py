"""Resolves the names and keywords that the user's code uses against the installed jax."""

from __future__ import annotations

import importlib
import warnings
from pathlib import Path
from typing import Any

from jax_doctor import sources
from jax_doctor.probes import names


def scan(files: list[str]) -> dict[str, Any]:
    """Returns the number of uses, a line for each stale one, and the unreadable files and cells."""
    warnings.simplefilter("ignore")
    count, stale = 0, []
    unreadable: list[str] = []
    for file in files:
        try:
            uses = [use for use in sources.find_uses(Path(file), skipped=unreadable) if not use.swallowed]
        except (OSError, SyntaxError, ValueError, RecursionError):
            unreadable.append(file)
            continue
        count += len(uses)
        for use in uses:
            if (found := names.find_problem(use.name, use.keywords)) and found.kind != "import":
                stale.append(f"{use.place}: {found.text}")
    return {"uses": count, "stale": list(dict.fromkeys(stale)), "unreadable": unreadable}


def function_names() -> list[str]:
    modules = ("jax", "jax.numpy", "jax.lax", "jax.nn", "jax.random", "jax.sharding", "jax.tree_util")
    return [name for module in modules for name in dir(importlib.import_module(module)) if name[0] != "_"]
