"""Resolves a dotted name, and the keywords that it is called with, against the installed packages."""

from __future__ import annotations

import functools
import importlib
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


@functools.cache
def find_problem(name: str, keywords: tuple[str, ...] = ()) -> Problem | None:
    module, target = _resolve(name)
    if type(target) is Problem:
        return target
    accepted = _keywords(target) if keywords else None
    unknown = [keyword for keyword in keywords if accepted is not None and keyword not in accepted]
    return Problem("keyword", module, f"{name} takes no keyword `{unknown[0]}`") if unknown else None


@functools.cache
def _resolve(name: str) -> tuple[str, Any]:
    """The last module on the way, and the object or a Problem. Cached, as a failed import is slow."""
    parent, _, part = name.rpartition(".")
    if not parent:
        return name, _import(name, Problem("absent", name, f"{name} is not installed"))
    module, target = _resolve(parent)
    if type(target) is Problem:
        return module, target
    # A package may export a class under the name of the module that defines it.
    if part in getattr(sys.modules.get(parent), "__dict__", ()):
        target = sys.modules[parent]
    # Objects other than modules and classes may get their attributes at run time.
    if not issubclass(type(target), (ModuleType, type)) or part.startswith("__"):
        return module, _UNKNOWN
    module = module if isinstance(target, type) else parent
    try:
        return module, getattr(target, part)
    except AttributeError as error:
        # jax and NumPy often say what to use instead.
        advice = "" if "has no attribute" in str(error) else f" ({str(error).partition(chr(10))[0]})"
    except Exception:  # A lazy module needs something that is not here.
        return module, _UNKNOWN
    missing = Problem("name", module, f"{name} does not exist{advice}")
    if isinstance(target, type):
        return module, missing
    if "__path__" in vars(target) and not vars(target).get("__file__"):
        # Each part of a namespace, such as google.cloud, is a package of its own.
        missing = Problem("absent", name, f"{name} is not installed")
    return module, _import(f"{target.__name__}.{part}", missing)


def _import(module: str, otherwise: Problem) -> Any:
    try:
        return importlib.import_module(module)
    except BaseException as error:  # A library may call sys.exit() while it is imported.
        absent = (error.name or "") if isinstance(error, ModuleNotFoundError) else None
        if absent is not None and f"{module}.".startswith(f"{absent}."):
            return otherwise
        if absent is not None and ("." not in absent or absent.startswith("google.")):
            return _UNKNOWN  # It exists, and needs an optional package.
        return Problem("import", module, f"`import {module}` fails: {type(error).__name__}: {error}")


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
