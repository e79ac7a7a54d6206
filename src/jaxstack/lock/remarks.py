"""What the user should know about a new lock, and on request why a package in it lags."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import timedelta

from packaging.requirements import Requirement
from packaging.version import Version

from jaxstack.cache import Cache
from jaxstack.errors import JaxstackError
from jaxstack.host import parallel, progress
from jaxstack.index.client import Index
from jaxstack.lock import accelerators, explain
from jaxstack.lock.locks import Locks
from jaxstack.lock.prepare import prepare
from jaxstack.matrix import Stack
from jaxstack.pins import artifacts, changes
from jaxstack.pins.artifacts import Downloads
from jaxstack.pins.format import Pin
from jaxstack.solver import resolvers
from jaxstack.solver.problem import INSTALLERS

_FOR_CUDA = re.compile(rf"{accelerators.CUDA_LIBRARY.pattern}|triton|.*-cu1\d")
FAR_BEHIND = timedelta(days=30)
WORTH_SAVING = 100_000_000
"""Bytes of wheels."""


def list_remarks(cache: Cache, stack: Stack, locks: Locks) -> Iterator[str]:
    pins, downloads = locks.pins, artifacts.open_downloads(cache, locks.declared)
    if undated := [name for name, pin in pins.items() if pin.undated and pin != locks.followed.get(name)]:
        yield f"{stack.name}: undated, so `as_of` does not bound them: {_abridge(undated)}"
    yield from _note_moved_cuda(stack, locks)
    yield from _note_unusable_cuda(downloads, stack, pins)
    if behind := _find_laggards(downloads, stack, locks):
        listed = _abridge([f"{name} {pins[name].version} ({behind[name]} was out)" for name in behind])
        yield f"{stack.name}: not at their newest: {listed}. `jaxstack lock --explain {stack.name}` says why."


def explain_laggards(cache: Cache, stack: Stack, locks: Locks) -> Iterator[str]:
    """For each requested package that is pinned far behind the newest that its line allows, the reason."""
    pins, downloads = locks.pins, artifacts.open_downloads(cache, locks.declared)
    if not (behind := _find_laggards(downloads, stack, locks)):
        return
    problem = prepare(cache, downloads.index, stack, locks.declared, locks.followed, locks.as_of)
    for name, newest in behind.items():
        asked = f"{name}>={newest}"
        try:
            wanted = replace(problem, requirements=(*problem.requirements, asked), resolver="uv")
            moved = resolvers.solve(cache, downloads.index, wanted, pins.values())
        except JaxstackError as error:
            reason = str(error).replace("your requirements are unsatisfiable", f"{newest} does not fit")
        else:
            others = [each.name for each in changes.compare_pins(pins, moved) if each.is_move]
            others = [moved[each].requirement for each in others if each != name]
            effect = f", which also takes {', '.join(others)}" if others else ""
            reason = f"It gave way to other pins. To take it, ask for `{asked}`{effect}."
        yield f"{name} is locked at {pins[name].version}, although {newest} was out."
        yield explain.indent(reason)


def _note_moved_cuda(stack: Stack, locks: Locks) -> Iterator[str]:
    changed = changes.compare_pins(locks.followed, locks.pins)
    if moved := [each for each in changed if each.is_move and accelerators.is_cuda_library(each.name)]:
        users = accelerators.list_users(locks.pins, [each.name for each in moved])
        cause = ", ".join(name for name in users if name not in accelerators.JAX_FAMILY) or "the project"
        listed = _abridge(list(map(str, moved)))
        yield f"{stack.name}: {cause} moves {len(moved)} of the stack's NVIDIA pins: {listed}"


def _note_unusable_cuda(downloads: Downloads, stack: Stack, pins: Mapping[str, Pin]) -> Iterator[str]:
    names = [name for name, pin in pins.items() if pin.hashes and _FOR_CUDA.fullmatch(name)]
    if stack.device.kind == "gpu" or not names:
        return
    with parallel.Pool(parallel.CONNECTIONS) as pool:
        size = sum(each.size for each in pool.each(downloads.choose, [pins[name] for name in names]))
    if size >= WORTH_SAVING:
        culprits = ", ".join(accelerators.list_users(pins, names)) or "the project"
        advice = f"\nIf nothing loads them there, leave them out:\n  exclude: [{', '.join(names)}]"
        yield (
            f"{stack.name}: {culprits} brings {progress.size(size)} of CUDA wheels ({len(names)} packages) "
            f"that a {stack.device.kind.upper()} cannot use."
            + (accelerators.TORCH_FOR_CPU if "torch" in culprits else advice)
        )


def _find_laggards(downloads: Downloads, stack: Stack, locks: Locks) -> dict[str, str]:
    """The newest version of each requested package that is pinned a minor version or 30 days behind it."""
    cache, declared, pins = downloads.cache, locks.declared, locks.pins
    inherited = locks.parent.declared.named() if locks.parent else []
    loose = {line.name for line in declared.named() if line not in inherited and not _is_exact(line)}
    requested = {name for name, pin in pins.items() if pin.version} & loose
    requested -= {*INSTALLERS, *accelerators.JAX_FAMILY}
    if not requested or declared.resolution != "highest" or declared.locks:
        return {}
    lines = tuple(str(line) for line in declared.named() if line.name in requested)
    alone = replace(declared, requirements=lines, from_files=(), projects={})
    problem = prepare(cache, downloads.index, stack, alone, {}, locks.as_of)
    newest = resolvers.find_newest(cache, downloads.index, problem)
    return {
        name: version
        for name, version in newest.items()
        if _is_far_behind(downloads.index, name, Version(pins[name].version), Version(version))
    }


def _is_exact(line: Requirement) -> bool:
    return any(each.operator == "==" for each in line.specifier)


def _is_far_behind(index: Index, name: str, pinned: Version, newest: Version) -> bool:
    if newest <= pinned or newest.release[:2] != pinned.release[:2]:
        return newest > pinned
    uploaded = {file.version: file.uploaded for file in index.list_files(name) if file.uploaded}
    return pinned in uploaded and newest in uploaded and uploaded[newest] - uploaded[pinned] >= FAR_BEHIND


def _abridge(items: list[str]) -> str:
    return ", ".join(items[:4]) + (f" and {len(items) - 4} more" if items[4:] else "")
