"""Probes of jax's start-up: the import, the plugins and the clients."""

from __future__ import annotations

import importlib
import inspect
import logging
import warnings
from typing import Any

from jax_doctor.probes import jax_internals

MADE_UP_OPTION = "jax_doctor_made_up_option"


def import_jax() -> list[str]:
    """Returns the warnings, since an incompatible plugin gets no more than one."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        importlib.import_module("jax")
    return [str(warning.message) for warning in caught]


def compute() -> int:
    """Compiles and runs a sum on the default backend. Returns the number of devices."""
    import jax
    import numpy as np

    total = int(jax.jit(lambda values: values.sum())(np.arange(5, dtype=np.int32)))
    if total != 10:
        raise ArithmeticError(f"0 + 1 + 2 + 3 + 4 gave {total}")
    return len(jax.local_devices())


class _LoggedErrors(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.found: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        if error or "plugin configuration error" in record.getMessage() or "not found" in record.getMessage():
            cause = f": {type(error).__name__}: {error}" if error else ""
            self.found.append(record.getMessage() + cause)


def load_plugins() -> dict[str, Any]:
    """Runs plugin discovery, and catches the errors that jax only logs."""
    importlib.import_module("jax")
    logged = _LoggedErrors()
    for name in ("jax", "jax_plugins"):
        logging.getLogger(name).addHandler(logged)
    platforms = jax_internals.discover_plugins()
    kernels = "cuda" in platforms and jax_internals.has_cuda_kernels()
    return {"platforms": platforms, "errors": logged.found, "kernels": kernels}


def offer_options(platform: str) -> str:
    """The plugin's reply to jax's options: the error, or nothing if it made a client."""
    return _try_to_create(jax_internals.create_client, platform)


def offer_made_up_option(platform: str) -> str:
    return _try_to_create(jax_internals.create_client_with, platform, {MADE_UP_OPTION: 1})


def offer_distributed_options(platform: str, address: str) -> str:
    join_cluster(address, 1, 0)
    return offer_options(platform)


def _try_to_create(create: Any, *arguments: Any) -> str:
    try:
        create(*arguments)
    except RuntimeError as error:
        return str(error)
    return ""


def join_cluster(address: str, processes: int, rank: int) -> None:
    import jax

    # With all four of these given, jax does not look for a cluster, which would ask a metadata server.
    arguments = {"coordinator_address": address, "num_processes": processes, "process_id": rank}
    arguments["local_device_ids"] = [0]
    if "coordinator_bind_address" in inspect.signature(jax.distributed.initialize).parameters:
        arguments["coordinator_bind_address"] = address
    jax.distributed.initialize(**arguments, initialization_timeout=30)


def default_backend() -> dict[str, Any]:
    import jax

    device = jax.local_devices()[0]
    return {
        "platform": device.platform,
        "kind": device.device_kind,
        "count": compute(),
        # memory_stats() is None on CPUs, and with some GPU allocators.
        "memory": (device.memory_stats() or {}).get("bytes_limit"),
    }
