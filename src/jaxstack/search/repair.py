"""Trying changes until the checks pass, the smallest first. `add` and both kinds of `fix` share this."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import chain, product
from typing import Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from jax_doctor.results import Report, Result
from jaxstack.host import progress
from jaxstack.index.client import Index
from jaxstack.lock.accelerators import JAX_FAMILY
from jaxstack.search import halving
from jaxstack.solver import releases

MAX_TRIALS = 40
MAX_CULPRITS = 3
_REACHES = (1, 2, None)
"""Every package is moved by a release or two before any is moved further."""


@dataclass(frozen=True)
class Repair:
    pins: Mapping[str, str] = field(default_factory=dict)
    added: tuple[str, ...] = ()
    """Requirements."""
    apt: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    as_of: str | None = None
    """With this, every library is taken as of that day."""

    def with_pin(self, name: str, version: str) -> "Repair":
        return replace(self, pins={**self.pins, name: version})

    def __str__(self) -> str:
        parts = [f"{name} {version}" for name, version in self.pins.items()]
        parts += [*self.added, *(f"Debian's {name}" for name in self.apt)]
        parts += [f"no {name}" for name in self.removed]
        parts += [f"the libraries as of {self.as_of}"] if self.as_of else []
        return ", ".join(parts) or "the versions that the packages require"


@dataclass(frozen=True)
class State:
    repair: Repair
    versions: Mapping[str, str]
    failures: tuple[Result, ...]

    @property
    def culprits(self) -> list[str]:
        return list_culprits(self.failures)

    @property
    def needs(self) -> set[str]:
        return self.collect("missing") | self.collect("apt")

    def collect(self, kind: Literal["missing", "apt", "surplus"]) -> set[str]:
        return {name for failure in self.failures for name in getattr(failure, kind)}


@dataclass
class Search:
    index: Index
    attempt: Callable[[Repair, State], State | None]
    """Gives None if the repair does not resolve or build."""
    era: date
    """The day that most of the packages are from."""
    moves_jax: bool
    is_quiet: bool = False
    """For an `attempt` that reports on itself."""
    _tried: dict[str, State | None] = field(default_factory=dict)

    def run(self, state: State) -> State:
        """The state that passes, or else the one that came closest."""
        while state.failures and (better := next(filter(None, self._steps(state)), None)):
            state = better
        return state

    def hold_back(self, state: State, reach: int) -> State:
        """Take each culprit back to the nearest of `reach` earlier releases at which it is not blamed."""
        tried = set(JAX_FAMILY)
        while name := next((each for each in state.culprits if each not in tried), None):
            tried.add(name)
            for version in self._list_earlier(name, state.versions.get(name))[:reach]:
                result = self._try(state, state.repair.with_pin(name, str(version)))
                if result and name not in result.culprits:
                    state = result
                    break
        return state

    def _list_earlier(self, name: str, version: str | None) -> list[Version]:
        """The releases that came out on an earlier day, the latest first."""
        known = releases.list_days(self.index, name) if version else {}
        current = version and known.get(Version(version))
        earlier = [(day, each) for each, day in known.items() if day and current and day < current]
        return [each for _, each in sorted(earlier, reverse=True)]

    def _steps(self, state: State) -> Iterator[State | None]:
        for repair in self._list_named(state):
            yield self._improve(state, repair)
        moves = self._choose_moves(state)
        for reach, (name, newer) in product(_REACHES, moves.items()):
            yield self._move(state, name, newer=newer, reach=reach)
        if "jax" in state.versions and not state.repair.as_of:
            day = min(self._day("jax", state.versions["jax"]) + releases.SETTLING, releases.today())
            yield self._improve(state, replace(state.repair, as_of=day.isoformat()))
        for reach, (name, newer) in product(_REACHES, moves.items()):
            yield self._move(state, name, newer=not newer, reach=reach)

    def _list_named(self, state: State) -> Iterator[Repair]:
        """The repairs that the failures name themselves."""
        repair = state.repair
        added, apt = state.collect("missing") - set(repair.added), state.collect("apt") - set(repair.apt)
        if added or apt:
            yield self._supply(state, sorted(added), sorted(apt))
        if surplus := state.collect("surplus") - set(repair.removed):
            yield replace(repair, removed=(*repair.removed, *sorted(surplus)))
        if self.moves_jax and "jax" in state.versions and (JAX_FAMILY - {"jax"}).intersection(state.culprits):
            # A pin of jax brings jaxlib and the plugins into step with it.
            yield repair.with_pin("jax", state.versions["jax"])
        if any(failure.name == "requirements" for failure in state.failures):
            yield repair

    def _supply(self, state: State, requirements: Sequence[str], apt: Sequence[str]) -> Repair:
        """A package that is there, at a version that is not accepted, gets the nearest one that is."""
        pins, added = dict(state.repair.pins), list(state.repair.added)
        for line in requirements:
            name = canonicalize_name((wanted := Requirement(line)).name)
            current = state.versions.get(name)
            newer_first = (
                list_neighbours(self.index, name, current, newer=side) for side in (True, False) if current
            )
            if version := next(iter(wanted.specifier.filter(chain(*newer_first))), None):
                pins[name] = str(version)
            else:
                added.append(line)
        return replace(state.repair, pins=pins, added=tuple(added), apt=(*state.repair.apt, *apt))

    def _choose_moves(self, state: State) -> dict[str, bool]:
        """The packages to move, the likeliest first, and whether each should become newer.

        A fault lies between the first two of the culprits and jax, so each moves towards the other's date.
        """
        names = [name for name in state.culprits if name not in JAX_FAMILY][:MAX_CULPRITS]
        days = {
            name: self._day(name, state.versions[name]) for name in (*names, "jax") if name in state.versions
        }
        pair, rest = list(days)[:2], list(days)[2:]
        aims = {name: next((days[other] for other in pair if other != name), self.era) for name in days}
        if self.moves_jax:  # Of the two, the one further from the other packages' dates is out of step.
            pair.sort(key=lambda name: -abs(days[name] - self.era).days // 90)
        return {name: days[name] < aims[name] for name in (*pair, *rest) if self.moves_jax or name != "jax"}

    def _move(self, state: State, name: str, *, newer: bool, reach: int | None) -> State | None:
        def at(version: Version) -> State | None:
            return self._improve(state, state.repair.with_pin(name, str(version)))

        def is_far_enough(version: Version) -> bool:
            return bool(at(version)) or not self._try(state, state.repair.with_pin(name, str(version)))

        nearby = list_neighbours(self.index, name, state.versions[name], newer=newer)[:reach]
        # Looking ahead can jump from a release that fails to one that does not resolve, over one that works.
        found = halving.find_nearest(nearby, lambda each: bool(at(each)))
        found = found or halving.find_nearest(nearby, is_far_enough)
        return at(found) if found else None

    def _improve(self, state: State, repair: Repair) -> State | None:
        """The result of the repair, if it passes, or removes a failure and adds none."""
        if not (result := self._try(state, repair)):
            return None
        before, after = ({failure.name for failure in each.failures} for each in (state, result))
        is_next_need = after <= before and result.needs and result.needs != state.needs
        return result if after < before or (is_next_need and repair.pins == state.repair.pins) else None

    def _try(self, state: State, repair: Repair) -> State | None:
        if (key := str(repair)) not in self._tried and len(self._tried) < MAX_TRIALS:
            self._tried[key] = result = self.attempt(repair, state)
            names = ", ".join(failure.name for failure in result.failures) if result else ""
            outcome = f"fails {names}" if names else "passes" if result else "does not resolve"
            if not self.is_quiet:
                progress.say(f"  {key}: {outcome}")
        return self._tried.get(key)

    def _day(self, name: str, version: str) -> date:
        """From version 1 on, a patch release may come long after the code that it holds."""
        known, exact = releases.list_days(self.index, name), Version(version)
        series = [day for each, day in known.items() if day and each.release[:2] == exact.release[:2]]
        return (min(series, default=None) if exact.major else known.get(exact)) or self.era


def list_failures(report: Report, earlier: Sequence[Result] = ()) -> tuple[Result, ...]:
    """A change that only keeps the `earlier` failures' checks from running has mended none of them."""
    statuses = {check.name: check.status for check in report.checks}
    hidden = all(statuses.get(each.name) in ("unverified", "fail", None) for each in earlier)
    failed = [check for check in report.checks if check.status == "fail"]
    return (*failed, *(each for each in earlier if hidden and statuses.get(each.name) != "fail"))


def list_neighbours(index: Index, name: str, version: str, *, newer: bool) -> Sequence[Version]:
    """The package's releases on one side of `version`, the nearest first."""
    known = releases.list_days(index, name)
    if newer:
        return [each for each in known if each > Version(version)]
    return [each for each in reversed(known) if each < Version(version)]


def list_culprits(failures: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys(name for failure in failures for name in failure.packages))
