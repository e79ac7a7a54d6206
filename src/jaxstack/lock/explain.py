"""Saying why a resolution failed."""

import textwrap
from collections.abc import Iterable
from dataclasses import replace

from packaging.version import Version

from jaxstack import matrix
from jaxstack.cache import Cache
from jaxstack.errors import JaxstackError
from jaxstack.host import shipped
from jaxstack.index.client import Index
from jaxstack.lock import accelerators
from jaxstack.matrix import Stack, values
from jaxstack.readers.declared import Declared
from jaxstack.solver import releases, resolvers
from jaxstack.solver.resolvers import UnsatisfiableError


def conflict(
    cache: Cache,
    index: Index,
    stack: Stack,
    inputs: Declared,
    others: Iterable[Stack],
    error: UnsatisfiableError,
) -> UnsatisfiableError:
    """The date, if that is the cause. Or else the resolver's reason, and the stacks that would fit."""
    where = stack.where("workload" if stack.workload else "packages")
    if hidden := _hidden_by_date(cache, index, inputs, str(error)):
        versions = ", ".join(f"{name} {version} ({day})" for name, (version, day) in hidden.items())
        dates = ", ".join(f"{name}: {day}" for name, (_, day) in hidden.items())
        latest = max(day for _, day in hidden.values())
        section = f"the workload {stack.workload}" if stack.workload else f"jax {stack.jax}"
        if not hidden.keys().isdisjoint(inputs.dates):
            return UnsatisfiableError(
                f"{stack.where('dates')}: {stack.name} needs files that were uploaded after the day that "
                f"`dates` gives them: {textwrap.shorten(versions, 300)}.\nSet `dates: {{{dates}}}`."
            )
        return UnsatisfiableError(
            f"{where}: {stack.name} needs files that were uploaded after its `as_of` of {inputs.as_of}: "
            f"{textwrap.shorten(versions, 300)}.\nUnder {section}, set `as_of: {latest}`"
            + (f", or `dates: {{{dates}}}` to move nothing else." if len(hidden) <= 5 else ".")
        )
    message = f"{where}: the requirements of {stack.name} cannot all be met.\n{indented(str(error))}"
    if Version(stack.jax) < releases.OLDEST:
        message += f"\njaxstack supports jax {releases.OLDEST} and later."
    elif index.sources.no_index:
        message += "\nWith --no-index, a package that the stack does not have must be in --find-links."
    elif inputs.locks:
        message += "\nThe project's own lock fixes its versions. Add the package there, and lock it again."
    elif stack.workload:
        known = {
            other.name: other for other in (*matrix.load(shipped.ROOT / "stacks.yaml").select([]), *others)
        }
        fitting = [
            other.name
            for other in known.values()
            if other.device == stack.device
            and not other.workload
            and other.jax != stack.jax
            and _resolves(cache, index, stack, inputs, other)
        ]
        message += (
            f"\nThey would fit {', '.join(fitting)}." if fitting else "\nThey fit no other stack either."
        )
    return UnsatisfiableError(message)


def _hidden_by_date(cache: Cache, index: Index, inputs: Declared, reason: str) -> dict[str, tuple[str, str]]:
    """The versions, each with its day, that are too new and without which nothing resolves."""
    today = releases.today().isoformat()
    undated = {name: day for name, day in inputs.dates.items() if day == values.ANY_DATE}

    def attempt(day: str, dates: dict[str, str]) -> dict[str, str]:
        try:
            pins = resolvers.resolve(cache, index, replace(inputs, as_of=day, dates=dates))
        except JaxstackError:
            return {}
        return {name: pin.version for name, pin in pins.items() if pin.version}

    if not (newest := attempt(today, undated)):
        return {}
    # Lifting the date for only the packages that the resolver complained of gives the smallest edit.
    named = [
        name
        for name in newest
        if name in reason.replace("=", " ").replace(">", " ").replace("[", " ").split()
    ]
    for names in (*([name] for name in named[:4]), named):
        if found := attempt(inputs.as_of or today, {**inputs.dates, **dict.fromkeys(names, today)}):
            newest = {name: found[name] for name in names if name in found}
            break
    hidden = {}
    for name, version in newest.items():
        files = [file for file in index.files(name) if file.version == Version(version) and file.uploaded]
        days = [file.uploaded.date().isoformat() for file in files if file.uploaded]
        limit = inputs.dates.get(name, inputs.as_of)
        if days and limit and limit != values.ANY_DATE and min(days) > limit:
            hidden[name] = version, min(days)
    return hidden


def _resolves(cache: Cache, index: Index, stack: Stack, inputs: Declared, on: Stack) -> bool:
    assert stack.parent
    own_date = stack.as_of if stack.as_of != stack.parent.as_of else None
    lines = [
        inputs.requirements[0].replace(stack.jax, on.jax),
        *inputs.requirements[2 if stack.plugin_version else 1 :],
    ]
    limits = [line for line in inputs.constraints if line.partition("==")[0] not in accelerators.JAX_FAMILY]
    as_of = max(on.as_of or "", own_date or "") or "9999-01-01"
    try:
        resolvers.resolve(
            cache, index, replace(inputs, as_of=as_of, requirements=tuple(lines), constraints=tuple(limits))
        )
    except JaxstackError:
        return False
    return True


def indented(text: str) -> str:
    return textwrap.fill(textwrap.shorten(text, 1500), 110, initial_indent="  ", subsequent_indent="  ")
