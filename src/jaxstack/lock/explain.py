"""Saying why a resolution failed."""

import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from packaging.version import Version

from jaxstack import matrix
from jaxstack.cache import Cache
from jaxstack.errors import JaxstackError
from jaxstack.host import shipped
from jaxstack.index.client import Index
from jaxstack.lock.accelerators import JAX_FAMILY
from jaxstack.matrix import Stack, values
from jaxstack.pins.format import Pin
from jaxstack.solver import releases, resolvers
from jaxstack.solver.problem import Problem
from jaxstack.solver.resolvers import UnsatisfiableError

_Attempt = Callable[..., dict[str, Pin]]
"""Solves the problem with some fields changed, and gives nothing if that fails."""


def explain_conflict(
    cache: Cache, index: Index, stack: Stack, problem: Problem, others: Iterable[Stack], error: Exception
) -> UnsatisfiableError:
    """The date, if that is the cause. Or else the resolver's reason, and the stacks that would fit."""
    bare = replace(problem, resolver="uv", locked={}, installed={})

    def attempt(**changes: Any) -> dict[str, Pin]:
        try:
            return resolvers.solve(cache, index, replace(bare, **changes))
        except JaxstackError:
            return {}

    where = stack.where("workload" if stack.workload else "packages")
    if hidden := _find_too_new(index, problem, _solve_later(attempt, problem, str(error))):
        return UnsatisfiableError(_advise_date(stack, problem, where, hidden))
    message = f"{where}: the requirements of {stack.name} cannot all be met.\n{indent(str(error))}"
    if Version(stack.jax) < releases.OLDEST:
        message += f"\njaxstack supports jax {releases.OLDEST} and later."
    elif index.sources.no_index:
        message += "\nWith --no-index, a package that the stack does not have must be in --find-links."
    elif problem.locked:
        message += "\nThe project's own lock fixes its versions. Add the package there, and lock it again."
    elif stack.workload:
        fitting = ", ".join(_list_fitting(attempt, stack, problem, others))
        message += f"\nThey would fit {fitting}." if fitting else "\nThey fit no other stack either."
    return UnsatisfiableError(message)


def _solve_later(attempt: _Attempt, problem: Problem, reason: str) -> list[Pin]:
    """The pins that a later date gives, if one helps."""
    today = releases.today().isoformat()
    undated = {name: day for name, day in problem.dates.items() if day == values.ANY_DATE}
    newest = attempt(as_of=today, dates=undated)
    # Lifting the date for only the packages that the resolver complained of gives the smallest edit.
    words = re.split(r"[\s=>\[]", reason)
    named = [name for name, pin in newest.items() if pin.version and name in words]
    for names in (*([name] for name in named[:4]), named) if named else ():
        if found := attempt(dates={**problem.dates, **dict.fromkeys(names, today)}):
            return [found[name] for name in names if name in found]
    return list(newest.values())


def _find_too_new(index: Index, problem: Problem, pins: Iterable[Pin]) -> dict[Pin, str]:
    """Those that the problem's dates hide, each with its day."""
    limits = {pin: problem.dates.get(pin.name, problem.as_of or "") for pin in pins}
    days = {pin: releases.find_day(index, pin) for pin, limit in limits.items() if limit != values.ANY_DATE}
    return {pin: day for pin, day in days.items() if day > limits[pin]}


def _advise_date(stack: Stack, problem: Problem, where: str, hidden: dict[Pin, str]) -> str:
    listed = ", ".join(f"{pin.name} {pin.version} ({day})" for pin, day in hidden.items())
    versions = textwrap.shorten(listed, 300)
    dates = ", ".join(f"{pin.name}: {day}" for pin, day in hidden.items())
    if any(pin.name in problem.dates for pin in hidden):
        return (
            f"{stack.where('dates')}: {stack.name} needs files that were uploaded after the day that "
            f"`dates` gives them: {versions}.\nSet `dates: {{{dates}}}`."
        )
    section = f"the workload {stack.workload}" if stack.workload else f"jax {stack.jax}"
    return (
        f"{where}: {stack.name} needs files that were uploaded after its `as_of` of {problem.as_of}: "
        f"{versions}.\nUnder {section}, set `as_of: {max(hidden.values())}`"
        + (f", or `dates: {{{dates}}}` to move nothing else." if len(hidden) <= 5 else ".")
    )


def _list_fitting(
    attempt: _Attempt, stack: Stack, problem: Problem, others: Iterable[Stack]
) -> Iterator[str]:
    """The stacks of other jax releases on which the workload resolves."""
    assert stack.parent
    own_date = stack.as_of if stack.as_of != stack.parent.as_of else None
    jax, lines = problem.requirements[0], problem.requirements[2 if stack.plugin_version else 1 :]
    limits = tuple(line for line in problem.constraints if line.partition("==")[0] not in JAX_FAMILY)
    known = {other.name: other for other in (*matrix.load(shipped.ROOT / "stacks.yaml").select([]), *others)}
    for name, other in known.items():
        if other.device == stack.device and not other.workload and other.jax != stack.jax:
            as_of = max(other.as_of or "", own_date or "") or "9999-01-01"
            asked = (jax.replace(stack.jax, other.jax), *lines)
            if attempt(as_of=as_of, requirements=asked, constraints=limits):
                yield name


def indent(text: str) -> str:
    return textwrap.fill(textwrap.shorten(text, 1500), 110, initial_indent="  ", subsequent_indent="  ")
