"""Probes that run one file of calls: one of `jax_doctor.calls`, or one of the user's."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import re
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

import jax

from jax_doctor.calls import Note

_CACHE_VARIABLES = ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "KERAS_HOME", "MPLCONFIGDIR")
# A module or object that lacks a name may say so from a function of its own.
_LOOKUPS = ("__getattr__", "__getattribute__", "getattr")
_WRONG_KEYWORD = re.compile(r"(?:unexpected keyword argument|multiple values for argument) '(\w+)'")
_WRONG_COUNT = re.compile(r"(\w+)(?:\.__\w+__)?\(\) (?:missing \d+ required|takes .* positional argument)")


def run_built_in(name: str, optimise: bool) -> dict[str, list[Any]]:
    """Returns the functions' notes, and the errors of those that were written for another API."""
    notes: list[Any] = []
    api_errors: list[str] = []

    @contextlib.contextmanager
    def collect_api_errors() -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not _is_api_error(error):
                raise
            api_errors.append(f"{type(error).__name__}: {error}")

    with _isolate(), collect_api_errors():
        # Compiling takes most of the time, and these programs are too small to gain from optimisation.
        if not optimise and "jax_disable_most_optimizations" in jax.config.values:
            jax.config.update("jax_disable_most_optimizations", True)
        for function in _functions(importlib.import_module(f"jax_doctor.calls.{name}")):
            with collect_api_errors():
                notes.append(function())
    return {"notes": [note for note in notes if note], "api_errors": api_errors}


def run_user_file(path: str) -> dict[str, list[Any]]:
    """Every error counts, because the file was written for this environment."""
    sys.dont_write_bytecode = True
    sys.path.append(str(Path(path).parent))
    spec = importlib.util.spec_from_file_location(f"user_call_{Path(path).stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with _isolate():
        spec.loader.exec_module(module)
        returned = [function() for function in _functions(module)]
    return {"notes": [note for note in returned if isinstance(note, Note)], "api_errors": []}


def _functions(module: ModuleType) -> list[Callable[[], Any]]:
    return [
        value
        for name, value in vars(module).items()
        if not name.startswith("_")
        and callable(value)
        and not isinstance(value, type)
        and getattr(value, "__module__", None) == module.__name__
    ]


@contextlib.contextmanager
def _isolate() -> Iterator[None]:
    """Sends what libraries write to the temporary folder, and undoes their changes to jax's options.

    The parent removes the folder: here, a failed save's threads could still be writing to it.
    """
    os.environ.update(dict.fromkeys(_CACHE_VARIABLES, tempfile.gettempdir()))
    os.chdir(tempfile.mkdtemp())
    before = dict(jax.config.values)
    yield
    for option, value in before.items():
        if jax.config.values[option] != value:
            jax.config.update(option, value)


def _is_api_error(error: Exception) -> bool:
    """Whether the call itself used a name, argument or result that this release does not have."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    ours = [frame for frame in frames if _is_ours(frame)]
    if not ours:
        return False
    # Decorators stand between a call and the function that refuses its arguments.
    if isinstance(error, TypeError) and not _is_ours(frames[-1]):
        wrong = _WRONG_KEYWORD.search(str(error)) or _WRONG_COUNT.search(str(error))
        return bool(wrong and wrong[1] in _words(ours[-1].f_code))
    while isinstance(error, AttributeError) and frames[-1].f_code.co_name in _LOOKUPS:
        frames.pop()
    changed_result = isinstance(error, ValueError) and "values to unpack" in str(error)
    missing = isinstance(error, (AttributeError, ImportError, LookupError, TypeError))
    return _is_ours(frames[-1]) and (missing or changed_result)


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("jax_doctor.calls")


def _words(code: CodeType) -> set[Any]:
    """The names and keywords that a function's own code holds."""
    keywords = (word for constant in code.co_consts if isinstance(constant, tuple) for word in constant)
    return {*code.co_names, *keywords}
