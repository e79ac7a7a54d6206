"""Compiles a step for a machine that is not there."""

from __future__ import annotations

import functools
import runpy
import sys
from pathlib import Path
from typing import Any

import jax
from jax.experimental import topologies

from jax_doctor.probes import jax_internals, model
from jax_doctor.targets import TARGETS


@functools.cache
def _devices(name: str) -> list[Any]:
    target = TARGETS[name]
    if target.platform == "cpu":
        return list(jax.devices())
    return list(topologies.get_topology_desc(platform=target.platform, **target.topology).devices)


def describe_target(name: str) -> int:
    """Returns the number of devices."""
    return len(_devices(name))


def _lower(name: str, file: str, function: str) -> Any:
    build: Any = model.abstract_step
    if file:
        # As under `python FILE` and `python -m`, the step may import its neighbours.
        sys.path[:0] = [str(Path(file).parent), str(Path.cwd())]
        build = runpy.run_path(file).get(function)
        if not callable(build):
            raise LookupError(f"{file} has no function `{function}`")
    built = build(_devices(name))
    if not (isinstance(built, tuple) and len(built) == 2 and hasattr(built[0], "lower")):
        raise TypeError(f"`{function}` must return a jitted function and a tuple of its arguments")
    return built[0].lower(*built[1])


def compile_step(name: str, file: str = "", function: str = "") -> dict[str, int]:
    """Returns bytes per device."""
    jax_internals.forget_tpu_vm()
    compiled = _lower(name, file, function).compile(dict(TARGETS[name].compiler_options) or None)
    # A step that ignores the devices that it is given compiles too, but for this machine's CPU.
    shardings = jax.tree.leaves((compiled.input_shardings, compiled.output_shardings))
    platforms = {device.platform for sharding in shardings for device in getattr(sharding, "device_set", ())}
    if platforms != {_devices(name)[0].platform}:
        raise ValueError(f"`{function}` gives its arguments no sharding on the devices that it is passed")
    analysis = compiled.memory_analysis()
    if analysis is None:
        return {}
    kinds = ("argument", "output", "temp", "alias")
    return {kind: getattr(analysis, f"{kind}_size_in_bytes") for kind in kinds}
