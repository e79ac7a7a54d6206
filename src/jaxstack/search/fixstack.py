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
from jaxstack.checks.verdict import unproven
from jaxstack.errors import JaxstackError
from jaxstack.host import progress
from jaxstack.index.client import Index
from jaxstack.lock import locks as lock_files
from jaxstack.lock import update
from jaxstack.lock.locks import Locks
from jaxstack.matrix import Matrix, Stack, edit
from jaxstack.pins import artifacts, changes
from jaxstack.pins.changes import Change
from jaxstack.search import repair as repairs
from jaxstack.search.repair import Repair, State
from jaxstack.search.trials import Proposal, Trials, quietly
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
    cache, before = trials.store.cache, matrix.path.read_bytes()
    with quietly():
        locks = update.current(cache, stack)
        start = _checked(trials, stack, locks, Repair())
    if not start.failures:
        return StackFix("sound"), None
    progress.say(f"{stack.name} fails {', '.join(failure.name for failure in start.failures)}")
    index = artifacts.downloads_for(cache, locks.declared).index
    editor = _Editor(matrix, stack, locks, index, before)

    def attempt(repair: Repair, earlier: State) -> State | None:
        # A newer release may need newer dependencies, which only a later `as_of` lets in.
        for widely in (False, True):
            draft = matrices.parse(matrix.path, content := editor.text(repair, widely=widely)[0]).stacks[
                stack.name
            ]
            if widely and content == editor.text(repair, widely=False)[0]:
                break
            with quietly():
                try:
                    state = _checked(trials, draft, update.current(cache, draft), repair, earlier.failures)
                except JaxstackError:
                    continue
            editor.chosen[str(repair)] = widely
            return state
        return None

    jax_day = releases.published(index).get(Version(stack.jax)) or date.fromisoformat(locks.as_of)
    found = repairs.Search(index, attempt, jax_day, moves_jax=False).run(start)
    if found.failures:
        other = None if locks.declared.locks else _other_jax(trials, index, stack, start.failures)
        return StackFix("failed", failures=start.failures, other_jax=other), None
    after, edits = editor.text(found.repair, widely=editor.chosen[str(found.repair)])
    relocked: dict[str, Locks | None] = {}
    with quietly():
        for each in matrices.parse(matrix.path, after).stacks.values():
            shares = each.workload == stack.workload if stack.workload else each.jax == stack.jax
            if each.name == stack.name or (shares and lock_files.path_of(each).exists()):
                relocked |= {one.name: update.current(cache, one) for one in each.lineage}
    moved = changes.between(start.versions, found.versions)
    return StackFix("fixed", edits, moved), Proposal(before, after, relocked)


def _checked(
    trials: Trials, stack: Stack, locks: Locks, repair: Repair, earlier: Sequence[Result] = ()
) -> State:
    report = trials.check(trials.build(stack, locks))
    failures = repairs.failures_in(report, earlier)
    if not failures and (names := unproven(stack, report)):
        raise JaxstackError(
            f"{stack.name} cannot be checked on this machine: {', '.join(names)} did not run."
        )
    return State(repair, {name: pin.version for name, pin in locks.pins.items() if pin.version}, failures)


def _other_jax(trials: Trials, index: Index, stack: Stack, failures: Sequence[Result]) -> str | None:
    sides = (repairs.neighbours(index, "jax", stack.jax, newer=newer) for newer in (False, True))
    nearest = [str(version) for pair in zip_longest(*sides) for version in pair if version]
    for jax in nearest[:OTHER_RELEASES]:
        draft = None
        for each in stack.lineage:
            own_date = (
                each.as_of if each.workload and each.parent and each.as_of != each.parent.as_of else None
            )
            draft = replace(each, jax=jax, as_of=own_date, plugin_version=None, parent=draft)
        assert draft
        try:
            with quietly():
                locks = update.current(trials.store.cache, draft, afresh=True)
                passes = not _checked(trials, draft, locks, Repair(), failures).failures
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

    def text(self, repair: Repair, *, widely: bool) -> tuple[bytes, list[str]]:
        """The matrix with the repair in the stack's own section, and each edit in words."""
        path, content, edits = self.matrix.path, self.content, []
        data = edit.data_of(path, content)
        kind, name = edit.section_of(data, self.stack.jax, self.stack.workload)
        section = data[kind][name]

        def put(value: object, *keys: str) -> None:
            nonlocal content
            content = edit.put(path, content, [kind, name, *keys], value)
            edits.append(f"`{edit.entry(keys[-1], value)}` in {'.'.join([kind, name, *keys[:-1]])}")

        def extend(key: str, items: Sequence[str]) -> None:
            present = section.get(key) or []
            if items:
                put([*([present] if isinstance(present, str) else present), *items], key)

        pins = [f"{package}=={version}" for package, version in repair.pins.items()]
        # The project's own lock fixes its versions, and only an override moves one.
        extend("overrides", pins if self.locks.declared.locks else [])
        extend("packages", [*([] if self.locks.declared.locks else pins), *map(self._usable, repair.added)])
        extend("apt", repair.apt)
        extend("exclude", repair.removed)
        as_of = repair.as_of or self.locks.as_of
        days = {
            package: day.isoformat()
            for package, version in repair.pins.items()
            if (day := releases.published(self.index, package).get(Version(version)))
        }
        later = {package: day for package, day in days.items() if day > self.stack.dates.get(package, as_of)}
        if (wanted := max([as_of, *later.values()]) if widely else as_of) != self.locks.as_of:
            put(wanted, "as_of")
        for package in () if widely else later:
            put(later[package], "dates", package)
        return content, edits

    def _usable(self, line: str) -> str:
        """With `resolution: lowest`, a package that has no lower bound would get its very first release."""
        if self.locks.declared.resolution == "highest":
            return line
        requirement = Requirement(line)
        days = releases.published(self.index, canonicalize_name(requirement.name))
        known = [each for each, day in days.items() if not day or day.isoformat() <= self.locks.as_of]
        if newest := max(requirement.specifier.filter(known), default=None):
            requirement.specifier &= f">={newest}"
        return str(requirement)
