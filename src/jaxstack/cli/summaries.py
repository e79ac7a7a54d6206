"""The results of `add`, `fix`, `diff` and `bisect`, for people."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from jax_doctor.results import Report
from jaxstack.host import progress

if TYPE_CHECKING:
    from jaxstack.pins.changes import Change
    from jaxstack.reports.diff import Difference
    from jaxstack.search.add import Addition
    from jaxstack.search.bisect import Finding
    from jaxstack.search.fixenvironment import EnvironmentFix
    from jaxstack.search.fixstack import StackFix

Rows = list[tuple[str, str, str]]


def addition(result: Addition, path: str) -> Iterator[str]:
    if result.status == "present":
        yield f"{path} has jax {result.jax} already."
    elif result.status == "failed":
        best = result.nearest
        # A check's fix is for the image that it ran in, which is gone.
        failures = Report(tuple(replace(failure, fix="") for failure in best.failures))
        yield f"jax {result.jax} {best}:\n{failures.table()}\n"
        blame = f" The culprit is {', '.join(result.culprits)}." if result.culprits else ""
        yield f"Nothing that was tried passes, so {path} is unchanged.{blame}"
    else:
        yield f"added to {path}: {result.line}"
        yield from (f"{name}: locked" for name in result.locked)
        yield from (f"{name}: added without a lock, as {why}" for name, why in result.unlocked.items())
        yield f"The libraries pass on the CPU. `jaxstack build 'jax{result.jax}-*'` checks each device."


def fix(result: StackFix | EnvironmentFix, name: str) -> Iterator[str]:
    if result.status == "sound":
        yield f"# {name} passes its checks already."
    elif result.status == "failed":
        yield f"{Report(tuple(result.failures)).table()}\n\nNothing that was tried makes {name} pass."
        if other := getattr(result, "other_jax", None):
            yield f"It passes with jax {other}: `jaxstack add {other}` adds that release."
    elif command := getattr(result, "command", None):
        yield f"# The checks pass in a copy with: {', '.join(map(str, result.changes))}\n{command}"
    else:
        yield from (f"set {line}" for line in getattr(result, "edits", ()))
        yield f"{name} passes now. {', '.join(map(str, result.changes))}".strip()


def comparison(found: Difference) -> Rows:
    a, b = found.a, found.b
    rows = [("", a.name, b.name)]
    if a.digest and b.digest:
        rows.append(("digest", a.digest[7:19], b.digest[7:19]))
        rows.append(("size", progress.size(a.size or 0), progress.size(b.size or 0)))
        rows.append(("Python", str(a.python), str(b.python)))
        rows += [(name, a.apis.get(name, "-"), b.apis.get(name, "-")) for name in {**a.apis, **b.apis}]
    rows += _section(f"packages ({found.unchanged} alike)", found.packages)
    if found.debian is not None:
        rows += _section("Debian packages", found.debian)
    if a.memory and b.memory:
        rows += [("", "", ""), (f"memory per device, {a.memory.target}", "", "")]
        for kind in ("argument", "temporary", "peak", "capacity"):
            first, second = (getattr(side.memory, f"{kind}_bytes") for side in (a, b))
            growth = f" ({second / first - 1:+.1%})" if first and second and first != second else ""
            rows.append((f"  {kind}", _bytes(first), _bytes(second) + growth))
        fits = {True: "yes", False: "NO", None: "unknown"}
        rows.append(("  fits", fits[a.memory.fits], fits[b.memory.fits]))
    return rows


def _bytes(count: int | None) -> str:
    return "-" if count is None else progress.size(count)


def _section(title: str, changes: Sequence[Change]) -> Rows:
    rows = [(f"  {change.name}", change.before or "-", change.after or "-") for change in changes]
    return [("", "", ""), (title if rows else f"{title}: no change", "", ""), *rows]


def remarks(found: Difference) -> Iterator[str]:
    if found.not_compared:
        yield f"Not compared, as only the images hold their files: {', '.join(found.not_compared)}."
    for side in (found.a, found.b):
        if side.memory and side.memory.status != "pass":
            yield f"{side.name}: {side.memory.status}: {side.memory.summary}"
    if download := found.download:
        yield (
            f"A node that holds {found.a.name} downloads {progress.size(download.bytes)} for {found.b.name} "
            f"({download.layers} of {found.b.layers} layers),\n"
            f"or {progress.size(download.bytes_if_unpacked_only)} if it keeps layers only unpacked."
        )


def finding(found: Finding, bad: str) -> Iterator[str]:
    for fault in found.faults:
        released = f" (released {fault.released})" if fault.released else ""
        yield f"culprit: {', '.join(map(str, fault.changes))}{released}"
        yield textwrap.indent(fault.error, "  ")
    if all(fault.error != found.error for fault in found.faults):
        yield f"note: {bad} fails with another message, so this may be another fault. --error picks one."
    if moved := [str(change) for change in found.also_moves if change.before]:
        yield f"The pin also moves {', '.join(moved)}."
    if added := [change.name for change in found.also_moves if not change.before]:
        yield textwrap.fill(f"It brings in {', '.join(added)}.", 110, break_on_hyphens=False)
    ending = "passes with" if found.verified else "still fails with"
    pins = [*found.pins, *(f"exclude: [{name}]" for name in found.exclude)]
    yield f"{bad} {ending}: {' '.join(pins)}"
