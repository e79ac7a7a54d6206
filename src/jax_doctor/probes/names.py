"""Resolves a dotted name, and the keywords that it is called with, against the installed packages."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import inspect
import sys
from types import ModuleType
from typing import Any, NamedTuple

_UNKNOWN = object()


class Problem(NamedTuple):
    kind: str
    """`name`, `keyword`, `absent` for a package that is not installed, or `import` for one that fails."""
    module: str
    """The module that lacks something."""
    text: str


class _UnresolvedError(Exception):
    """Its argument is a Problem."""


@functools.cache
def problem(name: str, keywords: tuple[str, ...] = ()) -> Problem | None:
    try:
        module, target = _resolve(name)
    except _UnresolvedError as error:
        found: Problem = error.args[0]
        return found
    accepted = _keywords(target) if keywords else None
    unknown = [keyword for keyword in keywords if accepted is not None and keyword not in accepted]
    return Problem("keyword", module, f"{name} takes no keyword `{unknown[0]}`") if unknown else None


def _resolve(name: str) -> tuple[str, Any]:
    """Follows a name through modules and classes. Other objects may get their attributes at run time."""
    module, *parts = name.split(".")
    path, target = module, _import(module, Problem("absent", module, f"{module} is not installed"))
    for part in parts:
        if not isinstance(target, (ModuleType, type)) or part.startswith("__"):
            return module, _UNKNOWN
        module = path if isinstance(target, ModuleType) else module
        path = f"{path}.{part}"
        try:
            target = getattr(target, part)
        except AttributeError as error:
            # jax and NumPy often say what to use instead.
            advice = "" if "has no attribute" in str(error) else f" ({str(error).splitlines()[0]})"
            missing = Problem("name", module, f"{path} does not exist{advice}")
            if isinstance(target, type):
                raise _UnresolvedError(missing) from None
            if hasattr(target, "__path__") and not getattr(target, "__file__", None):
                # Each part of a namespace, such as google.cloud, is a package of its own.
                missing = Problem("absent", path, f"{path} is not installed")
            target = _import(f"{target.__name__}.{part}", missing)
        except Exception:  # A lazy module needs something that is not here.
            return module, _UNKNOWN
    return module, target


@functools.cache
def _attempt(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except BaseException as error:  # A library may call sys.exit() while it is imported.
        return error


def _import(module: str, otherwise: Problem) -> Any:
    found = sys.modules.get(module) or _attempt(module)
    if isinstance(found, ModuleNotFoundError):
        if f"{module}.".startswith(f"{found.name}."):
            raise _UnresolvedError(otherwise)
        if "." not in (found.name or "") or (found.name or "").startswith("google."):
            return _UNKNOWN  # It exists, and needs an optional package.
    if isinstance(found, BaseException):
        raise _UnresolvedError(
            Problem("import", module, f"`import {module}` fails: {type(found).__name__}: {found}")
        )
    return found


def _keywords(target: Any) -> set[str] | None:
    """The keywords that a function or class takes, or None if it may take any."""
    if isinstance(target, type):
        plain = type(target).__call__ is type.__call__ and target.__new__ is object.__new__  # type: ignore[comparison-overlap]
        return _keywords(target.__init__) if plain else None  # type: ignore[misc]
    # jit and jax's traceback filter pass on every argument. Another wrapper may accept more than it wraps.
    while _is_transparent(target):
        target = target.__wrapped__
    # Signatures can be made up for the documentation, so only a Python function's own code is trusted.
    if not inspect.isfunction(target) or target.__code__.co_flags & inspect.CO_VARKEYWORDS:
        return None
    code = target.__code__
    return set(code.co_varnames[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount])


def _is_transparent(target: Any) -> bool:
    if inspect.isfunction(target):
        return target.__code__.co_name == "reraise_with_filtered_traceback"
    return type(target).__module__.startswith("jax") and hasattr(target, "__wrapped__")
