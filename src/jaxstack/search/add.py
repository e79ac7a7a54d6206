"""`jaxstack add`: finding the devices and the date with which a jax release passes the checks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from packaging.version import Version

from jax_doctor.results import Result
from jaxstack import matrix as matrices
from jaxstack.checks.verdict import list_unproven
from jaxstack.errors import InputError, JaxstackError, suggest
from jaxstack.host import progress
from jaxstack.index.client import Index, RefusedError
from jaxstack.lock import locks as lock_files
from jaxstack.lock import update
from jaxstack.lock.locks import Locks
from jaxstack.matrix import Matrix, Stack, document, edit, schema, values
from jaxstack.matrix.devices import DEVICES, Device
from jaxstack.pins import artifacts, changes
from jaxstack.pins.format import Pin
from jaxstack.search.repair import Repair, Search, State, list_culprits
from jaxstack.search.trials import Proposal, Trials, quietly
from jaxstack.solver import releases
from jaxstack.solver.releases import JaxRelease
from jaxstack.solver.resolvers import UnsatisfiableError

LATER = (14, 45, 120, 300)
"""Days after the first date, at which the libraries may have caught up."""
STEPS_BACK = 3
CPU = DEVICES["cpu"]


@dataclass(frozen=True)
class Attempt:
    as_of: str
    dates: Mapping[str, str] = field(default_factory=dict)
    """The libraries that are held back, each with its earlier day."""
    packages: Mapping[str, str] = field(default_factory=dict)
    """Empty if the requirements do not resolve."""
    failures: tuple[Result, ...] = ()

    @property
    def culprits(self) -> list[str]:
        return list_culprits(self.failures)

    def to_state(self, repair: Repair) -> State:
        versions = {name: each for name, each in self.packages.items() if each[0].isdigit()}  # and no URL
        return State(repair, versions, self.failures)

    def __str__(self) -> str:
        older = [f"{name} {self.packages.get(name) or f'of {day}'}" for name, day in self.dates.items()]
        return f"as of {self.as_of}" + (f" with {', '.join(older)}" if older else "")


@dataclass(frozen=True)
class Addition:
    jax: str
    status: str
    """`added`, `present` (the matrix had it already) or `failed`."""
    entry: Mapping[str, Any] = field(default_factory=dict)
    locked: Sequence[str] = ()
    unlocked: Mapping[str, str] = field(default_factory=dict)
    """The stacks that were added without a lock, each with the reason."""
    culprits: Sequence[str] = ()
    attempts: Sequence[Attempt] = ()

    @property
    def nearest(self) -> Attempt:
        """Of the attempts that hold nothing back, the first that came closest to passing."""
        return min(self.attempts, key=lambda each: (bool(each.dates), not each.packages, len(each.failures)))

    @property
    def line(self) -> str:
        """The entry as the matrix has it."""
        return edit.format_entry(self.jax, self.entry)


def add(
    trials: Trials, matrix: Matrix, wanted: str, devices: Sequence[str] = (), as_of: date | None = None
) -> tuple[Addition, Proposal | None]:
    cache = trials.store
    downloads = artifacts.open_downloads(cache, lock_files.read(cache, matrix.select([])[0]).declared)
    version = _choose_version(downloads.index, wanted)
    if any(Version(stack.jax) == Version(version) for stack in matrix.stacks.values()):
        return Addition(version, "present"), None
    release = releases.describe(downloads, version, "jaxstack add")
    if as_of and not (release.day or as_of) <= as_of <= releases.today():
        raise InputError(
            f"--as-of {as_of}: give a day from {release.day}, when jax {version} came out, to today."
        )
    file = schema.validate(document.read(matrix.path))
    entry: dict[str, Any] = {}
    supported = _choose_devices(downloads.index, release, devices or file.devices, exactly=bool(devices))
    if supported != list(file.devices):
        entry["devices"] = supported
    python = file.python or Stack.python
    if not release.runs_on(python):
        entry["python"] = next(filter(release.runs_on, schema.PYTHONS), python)
        progress.say(f"jax {version} needs Python {release.pythons}")
    search = _Search(trials, downloads.index, version, entry, matrix.path, matrix.path.read_bytes())
    return search.run([as_of.isoformat()] if as_of else _list_days(release))


def _choose_version(index: Index, wanted: str) -> str:
    if wanted.lower() != "latest":
        try:
            return values.version(wanted)
        except ValueError as error:
            raise InputError(f"{error} `latest` is the newest.") from None
    if not (published := releases.list_days(index)):
        raise JaxstackError("the package index has no release of jax. Look at pip's or uv's settings.")
    return str(max(published))


def _choose_devices(index: Index, release: JaxRelease, names: Sequence[str], *, exactly: bool) -> list[str]:
    """Those that the release supports. One that it does not support gives way to another of its kind."""

    def supports(device: Device) -> bool:
        try:
            return not device.plugins or bool(releases.plugin_versions(index, release, device))
        except RefusedError:
            return True  # The release asks for the plugin, and only the index's policy hides it.

    found = []
    if unknown := [name for name in names if name not in DEVICES]:
        raise InputError(f"--device {unknown[0]}: no such device. {suggest(unknown[0], DEVICES)}")
    for device in (DEVICES[name] for name in names):
        if supports(device):
            found.append(device.name)
            continue
        lack = f"jax {release.version} has no {device.name} plugin"
        if exactly:
            raise InputError(f"{lack}. Leave out `--device {device.name}`.")
        kin = [other.name for other in DEVICES.values() if other.kind == device.kind and supports(other)]
        found += kin[-1:]
        progress.say(f"{lack}, so {f'it gets {kin[-1]}' if kin else 'that device is left out'}")
    return list(dict.fromkeys(found)) or [CPU.name]


def _list_days(release: JaxRelease) -> list[str]:
    first, today = date.fromisoformat(release.default_date()), releases.today()
    days = [first, *(first + timedelta(days=count) for count in LATER), today]
    return [day.isoformat() for day in sorted({min(day, today) for day in days})]


@dataclass
class _Search:
    trials: Trials
    index: Index
    version: str
    entry: Mapping[str, Any]
    path: Path
    content: bytes
    attempts: list[Attempt] = field(default_factory=list)
    added: tuple[Addition, Proposal] | None = None

    def run(self, days: Sequence[str]) -> tuple[Addition, Proposal | None]:
        """Try each date, and then older releases of whatever the checks blame at the most hopeful one."""
        for day in days:
            self._try(Attempt(day))
            if self.added:
                return self.added
        failed = Addition(self.version, "failed", attempts=self.attempts)
        best = failed.nearest

        def attempt(repair: Repair, _: State) -> State | None:
            dates = {name: releases.find_day(self.index, Pin(name, pin)) for name, pin in repair.pins.items()}
            tried = self._try(Attempt(best.as_of, dates))
            return tried.to_state(repair) if tried.packages else None

        search = Search(self.index, attempt, date.fromisoformat(best.as_of), moves_jax=False, is_quiet=True)
        search.hold_back(best.to_state(Repair()), STEPS_BACK)
        culprits = [f"{name}=={best.packages[name]}" for name in best.culprits if name in best.packages]
        return self.added or (replace(failed, culprits=culprits), None)

    def _draft(self, entry: Mapping[str, Any]) -> tuple[bytes, list[Stack]]:
        content = edit.put(self.path, self.content, ["jax", self.version], entry)
        stacks = matrices.parse(self.path, content).select([])
        return content, [each for each in stacks if each.jax == self.version]

    def _try(self, attempt: Attempt) -> Attempt:
        entry = {"as_of": attempt.as_of, **self.entry, **({"dates": attempt.dates} if attempt.dates else {})}
        content, stacks = self._draft(entry)
        # The libraries are checked on the CPU, even if the matrix has no such stack.
        cpu = self._draft(entry | {"devices": [CPU.name]})[1][0]
        progress.say(f"trying jax {self.version} {attempt}")
        try:
            with quietly():
                attempt = self._check(cpu, attempt)
                locks, unlocked = ({}, {}) if attempt.failures else self._lock_all(stacks)
        except UnsatisfiableError as error:
            attempt = replace(attempt, failures=(Result("resolving", "fail", str(error)),))
        self.attempts.append(attempt)
        if attempt.failures:
            progress.say(f"  fails {_describe_failure(attempt)}")
            return attempt
        progress.say(f"  passes {attempt}")
        added = Addition(self.version, "added", entry, list(locks), unlocked, attempts=self.attempts)
        proposal = Proposal(self.content, content, {each.name: locks.get(each.name) for each in stacks})
        self.added = added, proposal
        return attempt

    def _check(self, stack: Stack, attempt: Attempt) -> Attempt:
        locks = update.load_current(self.trials.store, stack, afresh=True)
        packages = changes.versions(locks.pins)
        if same := next((each for each in self.attempts if each.packages == packages), None):
            return replace(attempt, packages=packages, failures=same.failures)
        report = self.trials.check(self.trials.build(stack, locks))
        failures = [check for check in report.checks if check.status == "fail"]
        if not failures and (names := list_unproven(stack, report)):
            reasons = "; ".join(check.summary for check in report.checks if check.name in names)
            raise JaxstackError(
                f"{stack.name} cannot be checked on this machine, and is not added: {reasons}"
            )
        return replace(attempt, packages=packages, failures=tuple(failures))

    def _lock_all(self, stacks: Sequence[Stack]) -> tuple[dict[str, Locks], dict[str, str]]:
        """The stacks' locks, and the reason for each stack that the index or its own workload rules out."""
        cache = self.trials.store
        locks: dict[str, Locks] = {}
        unlocked: dict[str, str] = {}
        for stack in sorted(stacks, key=lambda each: len(each.lineage)):
            if stack.parent and stack.parent.name in unlocked:
                unlocked[stack.name] = unlocked[stack.parent.name]
                continue
            try:
                # The stack's folder may hold a lock from an earlier entry.
                parent = locks[stack.parent.name] if stack.parent else None
                empty = lock_files.read(cache, stack, parent, afresh=True)
                locks[stack.name] = update.refresh(cache, stack, empty)
            except (RefusedError, UnsatisfiableError) as error:
                if not (isinstance(error, RefusedError) or stack.workload):
                    raise
                unlocked[stack.name] = str(error)
        return locks, unlocked


def _describe_failure(attempt: Attempt) -> str:
    named = ", ".join(f"{name} {attempt.packages.get(name, '')}".strip() for name in attempt.culprits)
    return ", ".join(each.name for each in attempt.failures) + (f" (culprit: {named})" if named else "")
