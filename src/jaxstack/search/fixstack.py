"""`jaxstack fix STACK`: a repair as an edit of the matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import zip_longest

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from jax_doctor.results import Result
from jaxstack import matrix as matrices
from jaxstack.checks.verdict import list_unproven
from jaxstack.errors import JaxstackError
from jaxstack.host import progress
from jaxstack.index.client import Index
from jaxstack.lock import locks as lock_files
from jaxstack.lock import update
from jaxstack.lock.locks import Locks
from jaxstack.matrix import Matrix, Stack, edit
from jaxstack.pins import artifacts, changes
from jaxstack.pins.changes import Change
from jaxstack.pins.format import Pin
from jaxstack.search import repair as repairs
from jaxstack.search.repair import Repair, State
from jaxstack.search.trials import Proposal, Trials, quietly, shares_section
from jaxstack.solver import releases

OTHER_RELEASES = 6


@dataclass(frozen=True)
class StackFix:
    status: str
    """`fixed`, `sound` (it passed already) or `failed`."""
    edits: Sequence[str] = ()
    changes: Sequence[Change] = ()
    failures: Sequence[Result] = ()
    """What the stack still fails."""
    other_jax: str | None = None
    """The nearest jax with which it passes, if nothing else helped."""


def fix(trials: Trials, matrix: Matrix, stack: Stack) -> tuple[StackFix, Proposal | None]:
    cache, before = trials.store, matrix.path.read_bytes()
    locks = update.load_current(cache, stack)
    with quietly():
        start = _check(trials, stack, locks, Repair())
    if not start.failures:
        return StackFix("sound"), None
    progress.say(f"{stack.name} fails {', '.join(failure.name for failure in start.failures)}")
    index = artifacts.open_downloads(cache, locks.declared).index
    editor = _Editor(matrix, stack, locks, index, before)

    def attempt(repair: Repair, earlier: State) -> State | None:
        # A newer release may need newer dependencies, which only a later `as_of` lets in.
        for widely in (False, True):
            content = editor.apply(repair, widely=widely)[0]
            draft = matrices.parse(matrix.path, content).stacks[stack.name]
            if widely and content == editor.apply(repair, widely=False)[0]:
                break
            with quietly():
                try:
                    state = _check(trials, draft, update.load_current(cache, draft), repair, earlier.failures)
                except JaxstackError:
                    continue
            editor.chosen[str(repair)] = widely
            return state
        return None

    jax_day = releases.list_days(index).get(Version(stack.jax)) or date.fromisoformat(locks.as_of)
    found = repairs.Search(index, attempt, jax_day, moves_jax=False).run(start)
    if found.failures:
        other = None if locks.declared.locks else _find_other_jax(trials, index, stack, start.failures)
        return StackFix("failed", failures=start.failures, other_jax=other), None
    after, edits = editor.apply(found.repair, widely=editor.chosen[str(found.repair)])
    stacks = matrices.parse(matrix.path, after).stacks.values()
    sharing = [each for each in stacks if shares_section(stack, each)]
    locked = [each for each in sharing if each.name == stack.name or lock_files.path_of(each).exists()]
    moved = changes.compare(start.versions, found.versions)
    return StackFix("fixed", edits, moved), Proposal(before, after, update.load_all(cache, locked))


def _check(
    trials: Trials, stack: Stack, locks: Locks, repair: Repair, earlier: Sequence[Result] = ()
) -> State:
    report = trials.check(trials.build(stack, locks))
    failures = repairs.list_failures(report, earlier)
    if not failures and (names := list_unproven(stack, report)):
        raise JaxstackError(
            f"{stack.name} cannot be checked on this machine: {', '.join(names)} did not run."
        )
    return State(repair, {name: pin.version for name, pin in locks.pins.items() if pin.version}, failures)


def _find_other_jax(trials: Trials, index: Index, stack: Stack, failures: Sequence[Result]) -> str | None:
    sides = (repairs.list_neighbours(index, "jax", stack.jax, newer=newer) for newer in (False, True))
    nearest = [str(version) for pair in zip_longest(*sides) for version in pair if version]
    for jax in nearest[:OTHER_RELEASES]:
        draft = None
        for each in stack.lineage:
            has_own_date = each.workload and each.parent and each.as_of != each.parent.as_of
            as_of = each.as_of if has_own_date else None
            draft = replace(each, jax=jax, as_of=as_of, plugin_version=None, parent=draft)
        assert draft
        try:
            with quietly():
                locks = update.load_current(trials.store, draft, afresh=True)
                passes = not _check(trials, draft, locks, Repair(), failures).failures
        except JaxstackError:
            passes = False
        progress.say(f"  jax {jax}: {'passes' if passes else 'fails'}")
        if passes:
            return jax
    return None


@dataclass
class _Editor:
    matrix: Matrix
    stack: Stack
    locks: Locks
    index: Index
    content: bytes
    chosen: dict[str, bool] = field(default_factory=dict)

    def apply(self, repair: Repair, *, widely: bool) -> tuple[bytes, list[str]]:
        """The matrix with the repair in the stack's own section, and each edit in words."""
        path, content, edits = self.matrix.path, self.content, []
        data = edit.read_data(path, content)
        kind, name = edit.find_section(data, self.stack.jax, self.stack.workload)
        section = data[kind][name]

        def put(value: object, *keys: str) -> None:
            nonlocal content
            content = edit.put(path, content, [kind, name, *keys], value)
            edits.append(f"`{edit.format_entry(keys[-1], value)}` in {'.'.join([kind, name, *keys[:-1]])}")

        def extend(key: str, items: Sequence[str]) -> None:
            present = section.get(key) or []
            if items:
                put([*([present] if isinstance(present, str) else present), *items], key)

        pins = [f"{package}=={version}" for package, version in repair.pins.items()]
        # The project's own lock fixes its versions, and only an override moves one.
        overrides, packages = (pins, []) if self.locks.declared.locks else ([], pins)
        extend("overrides", overrides)
        extend("packages", [*packages, *map(self._add_floor, repair.added)])
        extend("apt", repair.apt)
        extend("exclude", repair.removed)
        as_of = repair.as_of or self.locks.as_of
        days = {name: releases.find_day(self.index, Pin(name, each)) for name, each in repair.pins.items()}
        later = {package: day for package, day in days.items() if day > self.stack.dates.get(package, as_of)}
        if (wanted := max([as_of, *later.values()]) if widely else as_of) != self.locks.as_of:
            put(wanted, "as_of")
        for package in () if widely else later:
            put(later[package], "dates", package)
        return content, edits

    def _add_floor(self, line: str) -> str:
        """With `resolution: lowest`, a package that has no lower bound would get its very first release."""
        if self.locks.declared.resolution == "highest":
            return line
        requirement = Requirement(line)
        days = releases.list_days(self.index, canonicalize_name(requirement.name))
        known = [each for each, day in days.items() if not day or day.isoformat() <= self.locks.as_of]
        if newest := max(requirement.specifier.filter(known), default=None):
            requirement.specifier &= f">={newest}"
        return str(requirement)
