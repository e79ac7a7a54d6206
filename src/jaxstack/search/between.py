"""The sets of packages that lie between two locks: by release, by day, and by single changes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from packaging.version import Version

from jaxstack.host import parallel
from jaxstack.index.formats import Formats
from jaxstack.lock.accelerators import JAX_FAMILY
from jaxstack.lock.locks import Locks
from jaxstack.lock.prepare import prepare
from jaxstack.matrix import Stack, values
from jaxstack.matrix.devices import DEVICES
from jaxstack.pins import changes, format
from jaxstack.pins.artifacts import Downloads
from jaxstack.pins.changes import Change, Pins
from jaxstack.pins.format import Pin
from jaxstack.search import operands
from jaxstack.solver import releases, resolvers
from jaxstack.solver.problem import Problem

Step = tuple[Change, ...]
"""Changes that are made together."""


@dataclass(frozen=True)
class Point:
    pins: Pins
    day: str
    """The day whose packages these are."""

    @property
    def jax(self) -> str:
        return self.pins["jax"].version if "jax" in self.pins else ""


@dataclass(frozen=True)
class Span:
    """All that lies between two points. A method gives None for a set that does not resolve."""

    downloads: Downloads
    problem: Problem
    """From `frame`: each set is solved as this, with requirements and dates of its own."""
    good: Point
    bad: Point

    def versions(self, name: str, first: str, last: str) -> list[str]:
        """The package's releases that lie strictly between two, in order from `first`."""
        low, high = sorted([Version(first), Version(last)])
        found = [str(each) for each in releases.list_days(self.downloads.index, name) if low < each < high]
        return found if Version(first) == low else found[::-1]

    def days(self, start: Point, end: Point) -> list[str]:
        """The days after `start`, up to `end`, on which a package that differs had a release."""
        low, high = sorted([start.day, end.day])
        days = {
            day.isoformat()
            for change in changes.compare_pins(start.pins, end.pins)
            if change.name in self._ranges and change.name not in JAX_FAMILY
            for version, day in releases.list_days(self.downloads.index, change.name).items()
            if day and self._ranges[change.name][0] < version <= self._ranges[change.name][1]
        }
        within = [day for day in days if low <= day <= high and day != start.day]
        return sorted(within, reverse=start.day > end.day)

    def at(self, jax: str, day: str | None = None) -> Point | None:
        """That jax with the packages of a day, by default the one that `add` would try first.

        Each package stays within its two ends' versions, so one that they share does not move.
        """
        requirements = [name for name in self._ranges if name not in JAX_FAMILY]
        requirements += [pin.requirement for pin in self.good.pins.values() if pin.origin]
        limits = [f"{name}>={low},<={high}" for name, (low, high) in self._ranges.items()]
        lowest = [Pin(name, str(low)) for name, (low, _) in self._ranges.items()]
        days = {pin.name: releases.find_day(self.downloads.index, pin) for pin in lowest}
        if jax:
            release = releases.describe(self.downloads, jax, "jaxstack bisect")
            earliest, latest = sorted([self.good.day, self.bad.day])
            day = day or (min(max(release.default_date(), earliest), latest) if release.day else latest)
            requirements = [f"jax=={jax}", *self._list_plugins(release), *requirements]
            days |= dict.fromkeys(JAX_FAMILY & set(days), latest)
        day = day or releases.today().isoformat()
        pins = self._resolve(requirements, limits, day, {name: max(each, day) for name, each in days.items()})
        return Point(pins, day) if pins else None

    def _list_plugins(self, release: releases.JaxRelease) -> list[str]:
        devices = [each for each in DEVICES.values() if each.plugins and each.plugins[0] in self._ranges]
        return [f"{each.plugins[0]}{release.plugin(each) or ''}" for each in devices]

    def change(self, start: Point, steps: Iterable[Step]) -> Point | None:
        """`start` with those changes, and any package that they need."""
        pins = self._apply(start.pins, steps)
        if self._ends_resolve:
            dropped = set(start.pins) - set(pins)
            pins = self._resolve_exactly(pins) or {}
            if dropped & set(pins):
                return None
        return replace(start, pins=pins) if pins else None

    def pin(self, start: Point, steps: Sequence[Step]) -> Point:
        """`start` with those changes, and as few others as they force."""
        pins = self._apply(start.pins, steps)
        forced = {change.name for step in steps for change in step}
        # A library may give way, but jax stays unless it is the one that is pinned.
        fixed = forced | JAX_FAMILY
        lines = [pin.requirement if name in fixed or pin.origin else name for name, pin in pins.items()]
        if self._ends_resolve and forced <= set(pins):
            pins = self._resolve(lines, preferred=pins.values()) or pins
        return replace(start, pins=pins)

    @cached_property
    def _ranges(self) -> dict[str, tuple[Version, Version]]:
        """For each package that both ends take from an index, its lower and its higher version."""
        ends = {
            name: sorted([Version(pin.version), Version(self.bad.pins[name].version)])
            for name, pin in self.good.pins.items()
            if pin.version and name in self.bad.pins and self.bad.pins[name].version
        }
        return {name: (low, high) for name, (low, high) in ends.items()}

    @cached_property
    def _ends_resolve(self) -> bool:
        """A lock file may violate its own requirements. If so, the sets in between may violate them too."""
        return all(self._resolve_exactly(end.pins) for end in (self.good, self.bad))

    @cached_property
    def _undated(self) -> set[str]:
        """The packages for which the index gives no upload time. They are chosen by version alone."""
        pins = [pin for end in (self.good, self.bad) for pin in end.pins.values() if not pin.origin]
        return {pin.name for pin in pins if not releases.find_day(self.downloads.index, pin)}

    def _apply(self, pins: Pins, steps: Iterable[Step]) -> dict[str, Pin]:
        result = dict(pins)
        for change in (change for step in steps for change in step):
            result.pop(change.name, None)
            if change.after:
                result[change.name] = self._pin(change.name, change.after)
        return format.by_name(result.values())

    def _pin(self, name: str, version: str) -> Pin:
        for end in (self.good, self.bad):
            if changes.versions(end.pins).get(name) == version:
                return end.pins[name]
        return operands.with_hashes(self.downloads.index, Pin(name, version), Formats())

    def _resolve_exactly(self, pins: Pins) -> dict[str, Pin] | None:
        known = {**self.good.pins, **self.bad.pins}.values()
        resolved = self._resolve([pin.requirement for pin in pins.values()], preferred=known)
        return resolved and format.by_name({**resolved, **pins}.values())

    def _resolve(
        self,
        lines: Sequence[str],
        limits: Sequence[str] = (),
        day: str | None = None,
        dates: Mapping[str, str] | None = None,
        preferred: Iterable[Pin] = (),
    ) -> dict[str, Pin] | None:
        day = day or releases.today().isoformat()
        own = {name: each for name, each in (dates or {}).items() if each != day}
        own |= dict.fromkeys(self._undated, values.ANY_DATE)
        problem = replace(self.problem, as_of=day, requirements=tuple(lines), dates=own).constrain(*limits)
        try:
            return resolvers.solve(self.downloads.cache, self.downloads.index, problem, preferred)
        except resolvers.UnsatisfiableError:
            return None


def frame(downloads: Downloads, like: Stack, locks: Locks, good: Pins, bad: Pins) -> Problem:
    """The stack's problem. A pin that it hides from the resolver is in every set if both ends have it."""
    cache, declared = downloads.cache, locks.declared
    problem = prepare(cache, downloads.index, like, declared, locks.followed, releases.today().isoformat())
    hidden = {*problem.exclude} & {*good, *bad} - {*declared.exclude}
    shared = {name: good[name] for name in hidden if good.get(name) == bad.get(name)}
    exclude = tuple(name for name in problem.exclude if name in shared or name not in hidden)
    return replace(problem, constraints=(), exclude=exclude, locked=shared, installed={}, resolver="uv")


def find_day(downloads: Downloads, pins: Iterable[Pin]) -> str:
    """The first day on which all of the pins were out."""
    with parallel.Pool(parallel.CONNECTIONS) as pool:
        return max(pool.each(partial(releases.find_day, downloads.index), pins), default="")


def list_steps(start: Point, end: Point) -> list[Step]:
    """What leads from one to the other: new packages, jax, the other versions, and then removals.

    jax comes early so that, where it and a library fail only together, the library is the one named.
    """
    changed = changes.compare_pins(start.pins, end.pins)
    # jaxlib and the plugins follow their jax; under one jax, a plugin's two wheels follow each other.
    bound = JAX_FAMILY if start.jax != end.jax else JAX_FAMILY - {"jaxlib"}
    family = tuple(change for change in changed if change.name in bound)
    singles = [(change,) for change in changed if change.name not in bound]
    ordered = [family, *singles] if family else singles
    return sorted(ordered, key=lambda step: (bool(step[0].before), not step[0].after))


def undo(step: Step) -> Step:
    return tuple(Change(change.name, change.after, change.before) for change in step)
