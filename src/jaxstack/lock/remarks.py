"""What the user should know about a new lock, and on request why a package in it lags."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import timedelta

from packaging.version import Version

from jaxstack.cache import Cache
from jaxstack.errors import JaxstackError
from jaxstack.host import parallel, progress
from jaxstack.index.client import Index
from jaxstack.lock import accelerators, explain, update
from jaxstack.lock.locks import Locks
from jaxstack.matrix import Stack
from jaxstack.pins import artifacts, changes
from jaxstack.pins.artifacts import Downloads
from jaxstack.pins.format import Pin
from jaxstack.solver import resolvers
from jaxstack.solver.problem import INSTALLERS

FAR_BEHIND = timedelta(days=30)
WORTH_SAVING = 100_000_000
"""Bytes of wheels."""


def of(cache: Cache, stack: Stack, locks: Locks) -> Iterator[str]:
    pins, downloads = locks.pins, artifacts.downloads_for(cache, locks.declared)
    inherited = locks.parent.pins if locks.parent else {}
    if undated := [name for name, pin in pins.items() if pin.undated and pin != inherited.get(name)]:
        yield f"{stack.name}: undated, so `as_of` does not bound them: {_some(undated)}"
    moved = [each for each in changes.of_pins(inherited, pins) if accelerators.is_cuda_library(each.name)]
    if moved := [each for each in moved if each.before and each.after]:
        users = accelerators.brought_by(pins, [each.name for each in moved])
        cause = ", ".join(name for name in users if name not in accelerators.JAX_FAMILY) or "the project"
        listed = _some(list(map(str, moved)))
        yield f"{stack.name}: {cause} moves {len(moved)} of the stack's NVIDIA pins: {listed}"
    yield from _unusable(downloads, stack, pins)
    if behind := _laggards(downloads, locks):
        listed = _some([f"{name} {pins[name].version} ({newest} was out)" for name, newest in behind.items()])
        yield f"{stack.name}: not at their newest: {listed}. `jaxstack lock --explain {stack.name}` says why."


def explained(cache: Cache, stack: Stack, locks: Locks) -> Iterator[str]:
    """For each requested package that is pinned far behind the newest that its line allows, the reason."""
    pins, downloads = locks.pins, artifacts.downloads_for(cache, locks.declared)
    if not (behind := _laggards(downloads, locks)):
        return
    inputs, _ = update.prepared(cache, downloads.index, stack, locks, locks.as_of)
    for name, newest in behind.items():
        asked = f"{name}>={newest}"
        try:
            wanted = replace(inputs, requirements=(*inputs.requirements, asked))
            moved = resolvers.resolve(cache, downloads.index, wanted, pins.values())
        except JaxstackError as error:
            reason = str(error).replace("your requirements are unsatisfiable", f"{newest} does not fit")
        else:
            others = [each.name for each in changes.of_pins(pins, moved) if each.before and each.after]
            others = [moved[each].requirement for each in others if each != name]
            effect = f", which also takes {', '.join(others)}" if others else ""
            reason = f"It gave way to other pins. To take it, ask for `{asked}`{effect}."
        yield f"{name} is locked at {pins[name].version}, although {newest} was out."
        yield explain.indented(reason)


def _unusable(downloads: Downloads, stack: Stack, pins: Mapping[str, Pin]) -> Iterator[str]:
    names = [
        name for name in pins if accelerators.is_cuda_library(name) or re.fullmatch(r"triton|.*-cu1\d", name)
    ]
    if stack.device.kind == "gpu" or not (names := [name for name in names if pins[name].hashes]):
        return
    with parallel.Pool(parallel.CONNECTIONS) as pool:
        size = sum(each.size for each in pool.each(downloads.choose, [pins[name] for name in names]))
    if size >= WORTH_SAVING:
        culprits = ", ".join(accelerators.brought_by(pins, names)) or "the project"
        advice = f"\nIf nothing loads them there, leave them out:\n  exclude: [{', '.join(names)}]"
        yield (
            f"{stack.name}: {culprits} brings {progress.size(size)} of CUDA wheels ({len(names)} packages) "
            f"that a {stack.device.kind.upper()} cannot use."
            + (accelerators.TORCH_FOR_CPU if "torch" in culprits else advice)
        )


def _laggards(downloads: Downloads, locks: Locks) -> dict[str, str]:
    """The newest version of each requested package that is pinned a minor version or 30 days behind it."""
    inputs, pins = replace(locks.declared, as_of=locks.as_of), locks.pins
    inherited = set(locks.parent.declared.named() if locks.parent else ())
    requested = {
        line.name
        for line in inputs.named()
        if line not in inherited
        and line.name in pins
        and not any(each.operator == "==" for each in line.specifier)
    }
    requested = {name for name in requested if pins[name].version} - {*INSTALLERS, *accelerators.JAX_FAMILY}
    if not requested or inputs.resolution != "highest" or inputs.locks:
        return {}
    lines = tuple(str(line) for line in inputs.named() if line.name in requested)
    newest = resolvers.newest(
        downloads.cache, downloads.index, replace(inputs, requirements=lines, from_files=())
    )
    return {
        name: version
        for name, version in newest.items()
        if _is_far_behind(downloads.index, name, Version(pins[name].version), Version(version))
    }


def _is_far_behind(index: Index, name: str, pinned: Version, newest: Version) -> bool:
    if newest <= pinned or newest.release[:2] != pinned.release[:2]:
        return newest > pinned
    uploaded = {file.version: file.uploaded for file in index.files(name) if file.uploaded}
    return pinned in uploaded and newest in uploaded and uploaded[newest] - uploaded[pinned] >= FAR_BEHIND


def _some(items: list[str]) -> str:
    return ", ".join(items[:4]) + (f" and {len(items) - 4} more" if items[4:] else "")
