"""`jaxstack bisect`: closing in on the change that turns a command from passing to failing.

Every stage takes a passing and a failing set of packages, and returns two that lie closer together.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from jaxstack.errors import InputError, JaxstackError
from jaxstack.host import progress
from jaxstack.lock import locks as lock_files
from jaxstack.matrix import Stack
from jaxstack.pins import artifacts, changes
from jaxstack.pins.changes import Change
from jaxstack.search import between, halving, operands
from jaxstack.search.between import Point, Span, Step
from jaxstack.search.command import Command, Trial
from jaxstack.search.operands import Operand

T = TypeVar("T")
MAX_FAULTS = 4


@dataclass(frozen=True)
class Fault:
    changes: Step
    """One change; or several, if no set that resolves has some without the rest."""
    released: str | None
    """The day on which the failing version came out."""
    error: str


@dataclass(frozen=True)
class Finding:
    faults: Sequence[Fault]
    pins: Sequence[str]
    exclude: Sequence[str]
    """The packages whose mere presence is the fault."""
    also_moves: Sequence[Change]
    """What else the pins force to change in the bad set."""
    verified: bool
    """Whether the command passes on the bad set with the pins."""
    error: str
    """Of the bad set."""
    trials: Sequence[Trial]


@dataclass(frozen=True)
class _Gap:
    good: Point
    bad: Point


def bisect(command: Command, good: Operand, bad: Operand) -> Finding:
    cache, like = command.trials.store, bad.like
    locks = lock_files.read(cache, like)
    downloads = artifacts.open_downloads(cache, locks.declared)
    ends = []
    for operand in (good, bad):
        pins = operands.add_hashes(downloads.index, operand)
        ends.append(Point(pins, operand.as_of or between.find_day(downloads, pins.values())))
    if not (count := len(changes.compare_pins(ends[0].pins, ends[1].pins))):
        raise InputError(f"{good.name} and {bad.name} have the same packages. See `jaxstack diff`.")
    progress.say(f"{count} packages differ" if count > 1 else "one package differs")
    error = _check_ends(command, good, bad, _Gap(*ends))
    span = Span(downloads, between.frame(downloads, like, locks, ends[0].pins, ends[1].pins), *ends)
    faults, repaired, verified = _find_faults(command, span, bad)
    undoing = {change.name: change.before for fault in faults for change in fault.changes}
    return Finding(
        faults,
        [repaired.pins[name].requirement for name, version in undoing.items() if version],
        [name for name, version in undoing.items() if not version],
        [each for each in changes.compare_pins(span.bad.pins, repaired.pins) if each.name not in undoing],
        verified,
        error,
        command.log,
    )


def _find_faults(command: Command, span: Span, bad: Operand) -> tuple[list[Fault], Point, bool]:
    """The faults, the bad set with them undone, and whether that passes."""
    faults: list[Fault] = []
    repaired, verified = span.bad, False
    while not verified and len(faults) < MAX_FAULTS:
        search = _Search(command, bad.like, replace(span, bad=repaired))
        if (fault := search.find_fault()) in faults:
            break
        faults.append(fault)
        repaired, verified = _undo(command, span, faults, bad)
    # A fault that came and went between the two ends needs no pin.
    for fault in faults[:-1] if verified else ():
        others = [each for each in faults if each != fault]
        if (without := _undo(command, span, others, bad))[1]:
            faults, repaired = others, without[0]
    return faults, repaired, verified


def _check_ends(command: Command, good: Operand, bad: Operand, ends: _Gap) -> str:
    """Returns the bad end's error. All trials have the bad end's settings, so that only packages vary."""
    passing = command.run(good.name, bad.like, ends.good.pins, required=True)
    if passing.result != "pass":
        if good.like != bad.like and command.run(good.name, good.like, ends.good.pins).result == "pass":
            raise JaxstackError(
                f"the packages of {good.name} fail too with the settings of {bad.like.name}, so the fault "
                "lies in its Python, Debian packages, variables or files. See `jaxstack diff`."
            )
        raise InputError(
            f"the command must pass on {good.name}, but: {passing.reason}\n{passing.output}\n"
            "It runs in the current folder, read-only and with no network: see --writable and --network."
        )
    failing = command.run(bad.name, bad.like, ends.bad.pins, required=True)
    if failing.result != "fail":
        outcome = "passes" if failing.result == "pass" else f"is skipped ({failing.reason})"
        raise InputError(
            f"the command must fail on {bad.name}, but it {outcome}. Check --bad and the command."
        )
    return failing.reason


def _undo(command: Command, span: Span, faults: Sequence[Fault], bad: Operand) -> tuple[Point, bool]:
    """The bad set with the faults undone, and whether it passes."""
    undoing = [between.undo(fault.changes) for fault in faults]
    repaired = span.pin(span.bad, undoing)
    progress.say("the pin")
    trial = command.run(f"{bad.name} with {_describe(undoing)}", bad.like, repaired.pins)
    return repaired, trial.result == "pass"


def _describe(steps: Sequence[Step]) -> str:
    return ", ".join(f"{each.name} {each.after}" if each.after else f"no {each.name}" for each, *_ in steps)


@dataclass(frozen=True)
class _Search:
    command: Command
    like: Stack
    span: Span

    def find_fault(self) -> Fault:
        gap = _Gap(self.span.good, self.span.bad)
        for stage in (self._halve_releases, self._halve_dates, self._halve_packages, self._halve_versions):
            gap = stage(gap)
        changed = tuple(change for step in between.list_steps(gap.good, gap.bad) for change in step)
        # What a new version brings along, or no longer needs, goes with it.
        changed = tuple(change for change in changed if change.is_move) or changed
        new = [gap.bad.pins[change.name] for change in changed if change.after]
        failure = self.command.known(self.like, gap.bad.pins)
        assert failure, "a gap's ends have been run"
        return Fault(changed, between.find_day(self.span.downloads, new) or None, failure.reason)

    def _halve_releases(self, gap: _Gap) -> _Gap:
        if not (gap.good.jax and gap.bad.jax) or gap.good.jax == gap.bad.jax:
            return gap
        releases = self.span.versions("jax", gap.good.jax, gap.bad.jax)
        return self._halve("the jax release", gap, releases, self.span.at, lambda jax: f"jax {jax}")

    def _halve_dates(self, gap: _Gap) -> _Gap:
        """The passing jax is kept. If it passes on the last day too, the release itself is suspect."""
        jax = gap.good.jax

        def narrow(title: str, within: _Gap, days: Sequence[str]) -> _Gap:
            return self._halve(
                title, within, days, partial(self.span.at, jax), f"jax {jax} as of {{}}".format
            )

        if jax != gap.bad.jax and gap.good.day != gap.bad.day:
            gap = narrow("jax or its libraries", gap, [gap.bad.day])
        return narrow("the date", gap, self.span.days(gap.good, gap.bad))

    def _halve_packages(self, gap: _Gap) -> _Gap:
        start, steps = gap.good, between.list_steps(gap.good, gap.bad)
        gap = self._halve(
            "the package",
            gap,
            range(1, len(steps)),
            lambda count: self.span.change(start, steps[:count]),
            lambda count: f"{count} of {len(steps)} changes, up to {_describe([steps[count - 1]])}",
        )
        # Sets that did not resolve leave several changes. In another order they may come apart.
        for step in left if len(left := between.list_steps(gap.good, gap.bad)) > 1 else ():
            for origin, move in ((gap.good, step), (gap.bad, between.undo(step))):
                point = self.span.change(origin, [move])
                if point and len(between.list_steps(origin, point)) == 1:
                    trial = self.command.run(f"one change, {_describe([move])}", self.like, point.pins)
                    if trial.result != "skip":
                        return self._halve_packages(_narrow(gap, point, trial))
        return gap

    def _halve_versions(self, gap: _Gap) -> _Gap:
        versioned = {name for name, pin in gap.good.pins.items() if pin.version}
        versioned &= {name for name, pin in gap.bad.pins.items() if pin.version}
        steps = between.list_steps(gap.good, gap.bad)
        moved = [step for step in steps if {each.name for each in step} <= versioned]
        if len(moved) != 1 or gap.good.jax != gap.bad.jax:
            return gap
        (step,) = moved
        name = step[0].name

        def change_to(version: str) -> Point | None:
            return self.span.change(gap.good, [tuple(replace(each, after=version) for each in step)])

        versions = self.span.versions(name, gap.good.pins[name].version, gap.bad.pins[name].version)
        return self._halve("the version", gap, versions, change_to, lambda version: f"{name} {version}")

    def _halve(
        self,
        title: str,
        gap: _Gap,
        candidates: Sequence[T],
        point_at: Callable[[T], Point | None],
        label: Callable[[T], str],
    ) -> _Gap:
        def fails(candidate: T) -> bool | None:
            nonlocal gap
            point = point_at(candidate)
            trial = self.command.run(label(candidate), self.like, point.pins if point else None)
            if not point or trial.result == "skip":
                return None
            gap = _narrow(gap, point, trial)
            return trial.result == "fail"

        if candidates:
            progress.say(f"{title}: {len(candidates)} to choose from" if candidates[1:] else title)
        halving.halve(candidates, fails)
        return gap


def _narrow(gap: _Gap, point: Point, trial: Trial) -> _Gap:
    return replace(gap, good=point) if trial.result == "pass" else replace(gap, bad=point)
