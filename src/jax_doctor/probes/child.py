"""The main loop of a child: steps come in on stdin, and one line of JSON for each goes out on stdout."""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import resource
import signal
import sys
from traceback import walk_tb
from typing import Any

from jax_doctor.probes import jax_internals

_PR_SET_PDEATHSIG = 1
# jax attaches these as the cause, but they only repeat the error with another stack.
_JAX_TRACES = ("JaxStackTraceBeforeTransformation", "UnfilteredStackTrace")
_MAX_ERROR = 20_000


class _Watcher:
    """Notices each attempt to import one of some top-level modules, also one that fails."""

    def __init__(self, modules: list[str]) -> None:
        self._modules, self._asked = set(modules), False
        if modules:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        self._asked |= name in self._modules

    def has_met(self) -> bool:
        return self._asked or not self._modules.isdisjoint(sys.modules)


def main() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # What the examined code prints joins the log, and leaves the real stdout to the replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    del sys.argv[1:]
    watcher = _Watcher(os.environ.get("JAX_DOCTOR_WATCH", "").split())
    if os.environ.get("JAX_DOCTOR_HIDE_PLUGINS"):
        jax_internals.hide_plugins()
    for function, arguments in json.load(sys.stdin):
        reply = {**_call(function, arguments), "met_watched": watcher.has_met()}
        sys.stdout.flush()
        sys.stderr.flush()
        print(json.dumps(reply), file=replies, flush=True)
        # The parent answers once it has read this step's log.
        if reply["error"] or not os.read(replies.fileno(), 1):
            break
    os._exit(0)  # Exit handlers of a half-initialised runtime can hang.


def _call(function: str, arguments: list[Any]) -> dict[str, Any]:
    module, name = function.split(".")
    try:
        value = getattr(importlib.import_module(f"jax_doctor.probes.{module}"), name)(*arguments)
    except BaseException as error:  # A library may call sys.exit() while it is imported.
        return {"value": None, **describe_error(error)}
    return {"value": value, "error": "", "frames": []}


def describe_error(error: BaseException) -> dict[str, Any]:
    """The error with its root cause, since libraries wrap errors from lazy imports and from threads."""
    chain = [error]
    while (cause := chain[-1].__cause__) and cause not in chain:
        if type(cause).__name__ in _JAX_TRACES:
            break
        chain.append(cause)
    frames = [frame.f_code.co_filename for link in chain for frame, _ in walk_tb(link.__traceback__)]
    text = f"{type(chain[-1]).__name__}: {chain[-1]}"
    if str(chain[-1]) not in str(error):
        text += f" (raised as {type(error).__name__}: {error})"
    return {"error": text[:_MAX_ERROR], "frames": frames}
