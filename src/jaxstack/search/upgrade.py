"""`jaxstack lock --upgrade-package`: moving single pins and holding all the others.

`as_of` bounds every upload, so a pin moves by getting a date of its own in the matrix.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxstack import matrix as matrices
from jaxstack.cache import Cache
from jaxstack.errors import InputError, suggest
from jaxstack.host import progress
from jaxstack.lock import locks as lock_files
from jaxstack.lock import update
from jaxstack.lock.locks import Locks
from jaxstack.lock.prepare import prepare
from jaxstack.matrix import Matrix, Stack, edit, values
from jaxstack.pins import artifacts, changes
from jaxstack.pins.changes import Change
from jaxstack.pins.format import Pin
from jaxstack.search.trials import Proposal, quietly, shares_section
from jaxstack.solver import releases, resolvers
from jaxstack.solver.problem import Problem

Wanted = Mapping[str, SpecifierSet]
ByStack = Mapping[str, Locks]


@dataclass(frozen=True)
class _Move:
    stack: Stack
    pin: Pin
    day: str


def upgrade(
    cache: Cache, matrix: Matrix, selected: Sequence[Stack], requests: Sequence[str]
) -> tuple[dict[str, list[Change]], Proposal | None]:
    """What would change in each lock, and the change itself if there is one."""
    wanted = _parse(requests)
    before = after = matrix.path.read_bytes()
    # A stack that is to be locked at first use is left so, unless no other was named.
    stacks = [stack for stack in selected if lock_files.path_of(stack).exists()] or selected
    earlier = update.load_all(cache, stacks)
    _refuse_unknown(stacks, earlier, wanted)
    moves = _find_moves(cache, stacks, earlier, wanted)
    for move in moves:
        after = edit.put(matrix.path, after, _keys(edit.read_data(matrix.path, after), move), move.day)
    reached = [each for each in matrix.stacks.values() if _select_moves(moves, each)]
    others = [each for each in reached if each.name not in earlier and lock_files.path_of(each).exists()]
    earlier = update.load_all(cache, others) | earlier
    locks = _relock_all(cache, matrices.parse(matrix.path, after), earlier, moves, wanted)
    for name in filter(locks.get, dict.fromkeys(each.name for each in (*stacks, *reached))):
        _note_unmet(name, locks[name], wanted)
    changed = _compare_stored(cache, matrix, earlier, locks)
    written = {name: locks.get(name) for name in (*changed, *(each.name for each in reached))}
    return changed, Proposal(before, after, written) if written else None


def _parse(requests: Sequence[str]) -> Wanted:
    wanted: dict[str, SpecifierSet] = {}
    for request in requests:
        try:
            requirement = Requirement(request)
        except InvalidRequirement:
            requirement = None
        if not requirement or requirement.url or requirement.extras or requirement.marker:
            raise InputError(f"--upgrade-package takes NAME, NAME==VERSION or a range, not `{request}`.")
        if (name := canonicalize_name(requirement.name)) == "jax":
            raise InputError("a stack is named for its jax. Run `jaxstack add VERSION` to get another.")
        wanted[name] = requirement.specifier & wanted.get(name, "")
    return wanted


def _refuse_unknown(stacks: Sequence[Stack], locks: ByStack, wanted: Wanted) -> None:
    known = sorted({name for stack in stacks for name in locks[stack.name].pins})
    if unknown := sorted(wanted.keys() - known):
        raise InputError(f"no chosen stack has the package `{unknown[0]}`. {suggest(unknown[0], known)}")


def _find_moves(cache: Cache, stacks: Sequence[Stack], locks: ByStack, wanted: Wanted) -> list[_Move]:
    moves: list[_Move] = []
    settled: set[tuple[str, str | None, str]] = set()
    fixed: list[tuple[str, str]] = []
    for stack in sorted(stacks, key=lambda stack: bool(stack.workload)):
        search, names = _Search(cache, stack, locks[stack.name], wanted), []
        for pin in filter(None, map(locks[stack.name].pins.get, wanted)):
            if not (source := search.explain_fixed(pin)):
                names += [pin.name] if _find_section(stack, pin.name) not in settled else []
            elif not (str(wanted[pin.name]).startswith("==") and _meets(pin, wanted)):
                fixed.append((pin.name, f"{stack.name} takes {pin.name} {source}"))
        settled |= {(stack.jax, stack.workload, name) for name in names}
        moves += search.find_moves(names) if names else []
    for name, reason in fixed:
        if not any(name == each for _, _, each in settled):
            raise InputError(reason)
        progress.say(reason)
    # A workload's stacks share one section, which gets the latest of their days.
    return sorted(moves, key=lambda move: (bool(move.stack.workload), move.day))


def _find_section(stack: Stack, name: str) -> tuple[str, str | None, str]:
    """A version's date serves all of its devices, and its workloads unless they have a date of their own."""
    has_own_date = stack.parent and stack.dates.get(name) != stack.parent.dates.get(name)
    return stack.jax, stack.workload if has_own_date or stack.is_on_published else None, name


@dataclass(frozen=True)
class _Search:
    """For the newest versions that fit beside one stack's other pins."""

    cache: Cache
    stack: Stack
    locks: Locks
    wanted: Wanted

    @cached_property
    def downloads(self) -> artifacts.Downloads:
        return artifacts.open_downloads(self.cache, self.locks.declared)

    @cached_property
    def problem(self) -> Problem:
        stack, locks = self.stack, self.locks
        # A device shares its parent's section, so the parent's pin moves too.
        free = () if stack.workload else self.wanted
        parent = {name: pin for name, pin in locks.followed.items() if name not in free}
        declared = replace(locks.declared, resolution="highest")
        return prepare(self.cache, self.downloads.index, stack, declared, parent, locks.as_of)

    def explain_fixed(self, pin: Pin) -> str | None:
        """Where the pin comes from and what to do, if no date can move it."""
        if self.locks.declared.locks and pin.name in self.problem.locked:
            files = " or ".join(os.path.relpath(each.path) for each in self.locks.declared.locks)
            return (
                f"from {files}, which has {pin.requirement}. Move it there with the tool that wrote that "
                "lock, and run `jaxstack lock`. Or put the version in `overrides`."
            )
        if self.stack.is_on_published and pin.name in self.problem.exclude:
            return "from its published image, and no index offers those files. Ask for another in `packages`."
        return "from a URL or path. Change that in the matrix." if pin.origin else None

    def find_moves(self, names: Sequence[str]) -> list[_Move]:
        moves, index = [], self.downloads.index
        for pin in self._solve(names):
            newest = max(releases.list_days(index, pin.name), default=Version(pin.version))
            if not self.wanted[pin.name] and newest > Version(pin.version):
                why = "does not fit the requirements and other pins"
                progress.say(f"{self.stack.name}: {pin.name} {newest} is out, but {why}")
            if pin.version != self.locks.pins[pin.name].version:
                moves.append(_Move(self.stack, pin, self._find_day(pin)))
        return moves

    def _solve(self, names: Sequence[str]) -> list[Pin]:
        old, today = self.locks.pins, releases.today().isoformat()
        held = [pin.requirement for pin in old.values() if pin.name not in names and not pin.origin]
        asked = [f"{name}{self.wanted[name] or f'>={old[name].version}'}" for name in names]
        dates = {name: max(self.problem.dates.get(name, ""), today) for name in names}
        problem = replace(self.problem.constrain(*held, *asked), dates={**self.problem.dates, **dates})
        keep = [pin for pin in old.values() if pin.origin]
        try:
            pins = resolvers.solve(self.cache, self.downloads.index, problem, keep)
        except resolvers.UnsatisfiableError as error:
            shown = ", ".join(f"{name}{self.wanted[name]}" for name in names)
            raise InputError(
                f"{self.stack.name} cannot take {shown} and hold its other pins. {error}"
            ) from None
        return [pins[name] for name in names if name in pins]

    def _find_day(self, pin: Pin) -> str:
        """A file with no upload time is there on any day, so the lock's own will do."""
        if self.stack.dates.get(pin.name) == values.ANY_DATE:
            return values.ANY_DATE
        filename = self.downloads.choose(pin).filename
        files = [file for file in self.downloads.index.list_files(pin.name) if file.filename == filename]
        return max((str(file.uploaded.date()) for file in files if file.uploaded), default=self.locks.as_of)


def _keys(data: dict[str, dict[str, object]], move: _Move) -> list[str]:
    """The place of the move's date, spelled as the file spells it."""
    kind, name = edit.find_section(data, move.stack.jax, move.stack.workload)
    section = data[kind][name]
    dates = (section.get("dates") if isinstance(section, dict) else None) or {}
    spellings = {str(canonicalize_name(written)): written for written in dates}
    return [kind, name, "dates", spellings.get(move.pin.name, move.pin.name)]


def _select_moves(moves: Sequence[_Move], stack: Stack) -> list[_Move]:
    return [move for move in moves if shares_section(move.stack, stack)]


def _relock_all(
    cache: Cache, edited: Matrix, earlier: ByStack, moves: Sequence[_Move], wanted: Wanted
) -> dict[str, Locks]:
    locks = dict(earlier)
    for name, stack in lock_files.with_parents(edited.stacks.values()).items():
        if name in locks and (own := _select_moves(moves, stack)):
            with quietly():
                draft = lock_files.read(cache, stack, locks[stack.parent.name] if stack.parent else None)
                locks[name] = _relock(cache, stack, draft, earlier[name], own, wanted)
    return locks


def _relock(
    cache: Cache, stack: Stack, draft: Locks, earlier: Locks, moves: Sequence[_Move], wanted: Wanted
) -> Locks:
    moved = {move.pin.name: move.pin for move in moves if move.stack.jax == stack.jax}
    assert earlier.packages
    # The rest of the header stays, so that pins which no audit has passed are not trusted.
    kept = replace(earlier.packages, pins={**earlier.pins, **moved}, dates=stack.dates)
    locks = update.resolve(cache, stack, replace(draft, packages=kept))

    def was_asked_for(change: Change) -> bool:
        if not (change.before and change.after):
            return True  # It came or went with a moved pin's requirements.
        if change.name not in moved:
            return False
        return bool(wanted[change.name]) or Version(change.after) > Version(change.before)

    changed = changes.compare_pins(earlier.pins, locks.pins)
    if others := ", ".join(str(change) for change in changed if not was_asked_for(change)):
        raise InputError(
            f"{stack.name} would share the new date, which moves {others} there. "
            "Name that stack too, or split the workload in two, one for each jax."
        )
    return replace(locks, system=earlier.system)


def _compare_stored(
    cache: Cache, matrix: Matrix, earlier: ByStack, locks: ByStack
) -> dict[str, list[Change]]:
    """The locks to write, with their changes. One that was stale or held a substitute is among them."""
    stacks = lock_files.with_parents(matrix.stacks.values())
    stored = {name: lock_files.read(cache, stack) for name, stack in stacks.items() if name in locks}
    return {
        name: changes.compare_pins(old.pins or earlier[name].pins, locks[name].pins)
        for name, old in stored.items()
        if old != locks[name]
    }


def _note_unmet(stack: str, locks: Locks, wanted: Wanted) -> None:
    """A workload's own requirements can keep it from following its version's move."""
    for pin in filter(None, map(locks.pins.get, wanted)):
        if pin.version and not _meets(pin, wanted):
            asked = f"{pin.name}{wanted[pin.name]}"
            progress.say(f"{stack} has {pin.requirement}, as {asked} does not fit")


def _meets(pin: Pin, wanted: Wanted) -> bool:
    return bool(pin.version) and wanted[pin.name].contains(pin.version, prereleases=True)
