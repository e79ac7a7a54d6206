"""Saying why a resolution failed, or why it quietly took an old version."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import timedelta

from packaging.requirements import Requirement
from packaging.version import Version

from jaxstack import matrix
from jaxstack.cache import Cache
from jaxstack.errors import JaxstackError
from jaxstack.host import shipped
from jaxstack.index.client import Index
from jaxstack.lock import inputs as lock_inputs
from jaxstack.lock import resolvers
from jaxstack.lock.format import Pin
from jaxstack.lock.inputs import Inputs
from jaxstack.lock.resolvers import UnsatisfiableError
from jaxstack.matrix import Stack

FAR_BEHIND = timedelta(days=30)


def conflict(
    cache: Cache, index: Index, stack: Stack, others: Iterable[Stack], error: UnsatisfiableError
) -> UnsatisfiableError:
    """The resolver's reason and, for a workload, the stacks on which its requirements do resolve."""
    where = stack.where("workload" if stack.workload else "packages")
    message = f"{where}: the requirements of {stack.name} cannot all be met.\n{_indented(str(error))}"
    if stack.workload:
        known = {
            other.name: other for other in (*matrix.load(shipped.ROOT / "stacks.yaml").select([]), *others)
        }
        fitting = [
            other.name
            for other in known.values()
            if other.device == stack.device
            and not other.workload
            and other.jax != stack.jax
            and _resolves(cache, index, stack, other)
        ]
        message += (
            f"\nThey would fit {', '.join(fitting)}." if fitting else "\nThey fit no other stack either."
        )
    return UnsatisfiableError(message)


def _resolves(cache: Cache, index: Index, stack: Stack, on: Stack) -> bool:
    assert stack.parent
    own_date = stack.as_of if stack.as_of != stack.parent.as_of else None
    as_of = max(on.as_of or "", own_date or "") or "9999-01-01"
    try:
        resolvers.resolve(
            cache, index, lock_inputs.of(replace(stack, jax=on.jax, as_of=as_of, plugin_version=None))
        )
    except JaxstackError:
        return False
    return True


def laggards(
    cache: Cache, index: Index, inputs: Inputs, requested: Iterable[Requirement], pins: Mapping[str, Pin]
) -> Iterator[str]:
    """A sentence for each requested package that is pinned far behind the newest that its line allows."""
    by_name: dict[str, list[Requirement]] = {}
    for line in inputs.named():
        by_name.setdefault(line.name, []).append(line)
    for name in dict.fromkeys(requirement.name for requirement in requested):
        if name not in pins or pins[name].origin:
            continue
        lines = by_name[name]
        files = [file for file in resolvers.dated(index, inputs, name) if file.uploaded]
        uploaded = {file.version: file.uploaded for file in files if file.uploaded and not file.yanked}
        allowed = [v for v in uploaded if not v.is_prerelease and all(v in line.specifier for line in lines)]
        pinned, newest = Version(pins[name].version), max(allowed, default=None)
        if not newest or newest <= pinned or pinned not in uploaded:
            continue
        if uploaded[newest] - uploaded[pinned] < FAR_BEHIND and newest.release[:2] == pinned.release[:2]:
            continue
        asked = f"{name}>={newest}"
        try:
            moved = resolvers.resolve(
                cache, index, replace(inputs, requirements=(*inputs.requirements, asked)), pins.values()
            )
        except JaxstackError as error:
            reason = str(error)
        else:
            others = [
                pin.requirement
                for pin in moved.values()
                if pin.name != name and pin.name in pins and pin.version != pins[pin.name].version
            ]
            effect = f", which also takes {', '.join(others)}" if others else ""
            reason = f"It gave way to other pins. To take it, ask for `{asked}`{effect}."
        yield f"warning: {name} is locked at {pinned}, although {newest} was out.\n{_indented(reason)}"


def _indented(text: str) -> str:
    return textwrap.fill(textwrap.shorten(text, 1500), 110, initial_indent="  ", subsequent_indent="  ")
