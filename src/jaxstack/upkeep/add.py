"""`jaxstack add`: finding the devices and the date with which a jax release passes the checks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from typing import Any

from packaging.version import Version

from jax_doctor.results import Result
from jaxstack import progress
from jaxstack.devices import DEVICES, Device
from jaxstack.errors import InputError, JaxstackError
from jaxstack.index.client import Index, RefusedError
from jaxstack.lock import releases
from jaxstack.lock.releases import Release
from jaxstack.lock.resolvers import UnsatisfiableError
from jaxstack.matrix import Stack, document, edit, schema, values
from jaxstack.project import Project, mending, unproven
from jaxstack.upkeep import changes, trials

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
        return list(dict.fromkeys(name for failure in self.failures for name in failure.packages))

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


def add(project: Project, wanted: str, devices: Sequence[str] = (), as_of: date | None = None) -> Addition:
    downloads = project.locker.downloads(project.matrix.select([])[0])
    version = _version(downloads.index, wanted)
    if any(Version(stack.jax) == Version(version) for stack in project.matrix.stacks.values()):
        return Addition(version, "present")
    release = releases.describe(downloads, version, "jaxstack add")
    if as_of and not (release.day or as_of) <= as_of <= releases.today():
        raise InputError(
            f"--as-of {as_of}: give a day from {release.day}, when jax {version} came out, to today."
        )
    file = schema.validate(document.read(project.matrix.path))
    entry: dict[str, Any] = {}
    supported = _devices(downloads.index, release, devices or file.devices, exactly=bool(devices))
    if supported != file.devices:
        entry["devices"] = supported
    python = file.python or Stack.python
    if not release.runs_on(python):
        entry["python"] = next(filter(release.runs_on, schema.PYTHONS), python)
        progress.say(f"jax {version} needs Python {release.pythons}")
    search = _Search(project, downloads.index, version, entry, project.matrix.path.read_bytes())
    return search.run([as_of.isoformat()] if as_of else _days(release))


def _version(index: Index, wanted: str) -> str:
    if wanted.lower() != "latest":
        try:
            return values.version(wanted)
        except ValueError as error:
            raise InputError(f"{error} `latest` is the newest.") from None
    if not (published := releases.published(index)):
        raise JaxstackError("the package index has no release of jax. Look at pip's or uv's settings.")
    return str(max(published))


def _devices(index: Index, release: Release, names: Sequence[str], *, exactly: bool) -> list[str]:
    """Those that the release supports. One that it does not support gives way to another of its kind."""

    def supports(device: Device) -> bool:
        try:
            return not device.plugins or bool(releases.plugin_versions(index, release, device))
        except RefusedError:
            return True  # The release asks for the plugin, and only the index's policy hides it.

    found = []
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


def _days(release: Release) -> list[str]:
    first, today = date.fromisoformat(release.default_date()), releases.today()
    days = [first, *(first + timedelta(days=count) for count in LATER), today]
    return [day.isoformat() for day in sorted({min(day, today) for day in days})]


@dataclass
class _Search:
    project: Project
    index: Index
    version: str
    entry: Mapping[str, Any]
    content: bytes
    attempts: list[Attempt] = field(default_factory=list)

    def run(self, days: Sequence[str]) -> Addition:
        for candidate in self._candidates(days):
            if added := self._try(candidate):
                return added
        best = nearest(self.attempts)
        culprits = [f"{name}=={best.packages[name]}" for name in best.culprits if name in best.packages]
        return Addition(self.version, "failed", culprits=culprits, attempts=self.attempts)

    def _candidates(self, days: Sequence[str]) -> Iterator[Attempt]:
        """Each date, and then older releases of whatever the checks blame at the most hopeful one."""
        yield from map(Attempt, days)
        last, steps = nearest(self.attempts), dict[str, int]()
        while older := self._older(last, steps):
            yield Attempt(last.as_of, {**last.dates, **older})
            last = self.attempts[-1]

    def _older(self, attempt: Attempt, steps: dict[str, int]) -> dict[str, str]:
        """For each culprit that may go back, the day of its release before."""
        older = {}
        for name in attempt.culprits:
            if name in attempt.packages and name not in CPU.held and steps.get(name, 0) < STEPS_BACK:
                days = {str(version): day for version, day in releases.published(self.index, name).items()}
                current = days.get(attempt.packages[name])
                if earlier := [day for day in days.values() if day and current and day < current]:
                    older[name] = max(earlier).isoformat()
                    steps[name] = steps.get(name, 0) + 1
        return older

    def _draft(self, entry: Mapping[str, Any]) -> tuple[bytes, list[Stack]]:
        path = self.project.matrix.path
        content = edit.put(path, self.content, ["jax", self.version], entry)
        return content, [
            each for each in trials.matrix_of(path, content).select([]) if each.jax == self.version
        ]

    def _try(self, attempt: Attempt) -> Addition | None:
        entry = {"as_of": attempt.as_of, **self.entry, **({"dates": attempt.dates} if attempt.dates else {})}
        content, stacks = self._draft(entry)
        # The libraries are checked on the CPU, even if the matrix has no such stack.
        cpu = self._draft(entry | {"devices": [CPU.name]})[1][0]
        progress.say(f"trying jax {self.version} {attempt}")
        cache, path = self.project.cache, self.project.matrix.path
        with trials.aside(cache, path, [cpu]) as trial:
            attempt = self._check(trial, attempt)
        if not attempt.failures:
            with trials.aside(cache, path, stacks) as trial:
                try:
                    unlocked = _lock_all(trial)
                    trials.adopt(trial, self.content, content)
                except UnsatisfiableError as error:
                    attempt = replace(attempt, failures=(_unresolved(error),))
        self.attempts.append(attempt)
        if attempt.failures:
            progress.say(f"  fails {', '.join(each.name for each in attempt.failures)}{_blamed(attempt)}")
            return None
        progress.say(f"  passes {attempt}")
        locked = [stack.name for stack in stacks if stack.name not in unlocked]
        return Addition(self.version, "added", entry, locked, unlocked, attempts=self.attempts)

    def _check(self, trial: Project, attempt: Attempt) -> Attempt:
        (stack,) = trial.matrix.stacks.values()
        with trials.quietly():
            try:
                packages = changes.versions(trial.locker.make(stack, upgrade=True).pins)
            except UnsatisfiableError as error:
                return replace(attempt, failures=(_unresolved(error),))
            build = trials.build(trial, stack)
            report = trial.report(build) if self._was_tried(packages) else None
            report = report or mending(lambda: trial.test(trial.build(stack)))
        failures = [check for check in report.checks if check.status == "fail"]
        if not failures and (names := unproven(stack, report)):
            reasons = "; ".join(check.summary for check in report.checks if check.name in names)
            raise JaxstackError(
                f"{stack.name} cannot be checked on this machine, and is not added: {reasons}"
            )
        return replace(attempt, packages=packages, failures=tuple(failures))

    def _was_tried(self, packages: Mapping[str, str]) -> bool:
        return any(attempt.packages == packages for attempt in self.attempts)


def nearest(attempts: Sequence[Attempt]) -> Attempt:
    """Of the attempts that hold nothing back, the first that came closest to passing."""
    return min(attempts, key=lambda each: (bool(each.dates), not each.packages, len(each.failures)))


def _unresolved(error: UnsatisfiableError) -> Result:
    return Result("resolving", "fail", str(error))


def _blamed(attempt: Attempt) -> str:
    named = [f"{name} {attempt.packages.get(name, '')}".strip() for name in attempt.culprits]
    return f" (culprit: {', '.join(named)})" if named else ""


def _lock_all(trial: Project) -> dict[str, str]:
    """Lock every stack, and return the reason for each that the index or its own workload rules out."""
    unlocked = {}
    for stack in trial.matrix.stacks.values():
        try:
            with trials.quietly():
                trial.locker.make(stack, upgrade=True)  # A folder may be left from an earlier entry.
                trial.lock(stack)
        except (RefusedError, UnsatisfiableError) as error:
            if not (isinstance(error, RefusedError) or stack.workload):
                raise
            unlocked[stack.name] = str(error)
    return unlocked
