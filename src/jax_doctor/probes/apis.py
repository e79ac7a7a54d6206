"""Resolves the names and keywords that source files use against the installed jax."""

from __future__ import annotations

import functools
import importlib
import inspect
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any

from jax_doctor import sources

_UNKNOWN = object()


def scan(files: list[str]) -> dict[str, Any]:
    """Returns the number of uses, each stale one as [file, place, problem], and the unreadable files."""
    warnings.simplefilter("ignore")
    count, stale, unreadable = 0, [], []
    for file in files:
        try:
            uses = sources.uses(Path(file))
        except (OSError, SyntaxError, ValueError, RecursionError):
            unreadable.append(file)
            continue
        count += len(uses)
        for use in uses:
            if problem := _problem(use.name, use.keywords):
                stale.append((file, use.place, problem))
    return {"uses": count, "stale": list(dict.fromkeys(stale)), "unreadable": unreadable}


@functools.cache
def _problem(name: str, keywords: tuple[str, ...]) -> str:
    try:
        target = _resolve(name)
    except AttributeError as error:
        return str(error)
    accepted = _keywords(target) if keywords else None
    unknown = [keyword for keyword in keywords if accepted is not None and keyword not in accepted]
    return f"{name} takes no keyword `{unknown[0]}`" if unknown else ""


def _resolve(name: str) -> Any:
    """Follows a name through modules only: the attributes of other objects may be made at run time."""
    path, *parts = name.split(".")
    target: Any = importlib.import_module(path)
    for part in parts:
        if not isinstance(target, ModuleType):
            return _UNKNOWN
        path = f"{path}.{part}"
        try:
            target = getattr(target, part)
        except AttributeError as error:
            # jax often says what to use instead.
            target = _submodule(
                f"{target.__name__}.{part}", path, "" if "has no attribute" in str(error) else str(error)
            )
    return target


def _submodule(module: str, written: str, advice: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        if error.name == module:
            raise AttributeError(f"{written} does not exist" + (f" ({advice})" if advice else "")) from None
    except Exception:  # It exists, and needs something that is not here.
        pass
    return _UNKNOWN


def _keywords(target: Any) -> set[str] | None:
    """The keywords that a function takes, or None if it may take any."""
    # jit and jax's traceback filter pass on every argument. Another wrapper may accept more than it wraps.
    while hasattr(target, "__wrapped__") and (
        not inspect.isfunction(target) or target.__code__.co_name == "reraise_with_filtered_traceback"
    ):
        target = target.__wrapped__
    try:
        parameters = inspect.signature(target, follow_wrapped=False).parameters.values()
    except (TypeError, ValueError):
        return None
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return {parameter.name for parameter in parameters if parameter.kind is not parameter.POSITIONAL_ONLY}


def function_names() -> list[str]:
    modules = ("jax", "jax.numpy", "jax.lax", "jax.nn", "jax.random", "jax.sharding", "jax.tree_util")
    return [name for module in modules for name in dir(importlib.import_module(module)) if name[0] != "_"]
