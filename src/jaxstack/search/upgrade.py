"""`jaxstack lock --upgrade-package`: moving single pins and holding all the others.

`as_of` bounds every upload, so a pin moves by getting a date of its own in the matrix.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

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
from jaxstack.matrix import Matrix, Stack, edit, values
from jaxstack.pins import artifacts, changes
from jaxstack.pins.changes import Change
from jaxstack.pins.format import Pin
from jaxstack.search.trials import Proposal, quietly
from jaxstack.solver import releases, resolvers
from jaxstack.solver.resolvers import UnsatisfiableError

Wanted = Mapping[str, SpecifierSet]


@dataclass(frozen=True)
class _Move:
    stack: Stack
    pin: Pin
    day: str

    def reaches(self, other: Stack) -> bool:
        """Whether the other stack reads the section that gets the date."""
        return other.workload == self.stack.workload if self.stack.workload else other.jax == self.stack.jax


def upgrade(
    cache: Cache, matrix: Matrix, selected: Sequence[Stack], requests: Sequence[str]
) -> tuple[dict[str, list[Change]], Proposal | None]:
    """What would change in each lock, and the change itself if there is one."""
    wanted = dict(map(_parse, requests))
    before = after = matrix.path.read_bytes()
    # A stack that is to be locked at first use is left so, unless no other was named.
    stacks = [stack for stack in selected if lock_files.path_of(stack).exists()] or selected
    if not (moves := _moves(cache, stacks, wanted)):
        return {}, None
    for move in moves:
        after = edit.put(matrix.path, after, _keys(edit.data_of(matrix.path, after), move), move.day)
    reached = [each.name for each in matrix.stacks.values() if any(move.reaches(each) for move in moves)]
    locked = {each.name for stack in stacks for each in stack.lineage}
    locks: dict[str, Locks | None] = {}
    changed = {}
    for stack in (
        each for last in matrices.parse(matrix.path, after).select(reached) for each in last.lineage
    ):
        if stack.name in locks or not (stack.name in locked or lock_files.path_of(stack).exists()):
            locks.setdefault(stack.name)
            continue
        with quietly():
            earlier = update.current(cache, matrix.stacks[stack.name])
            draft = lock_files.read(cache, stack, locks[stack.parent.name] if stack.parent else None)
            locks[stack.name], changed[stack.name] = _relock(cache, stack, draft, earlier, moves, wanted)
    return {name: changed[name] for name in reached if name in changed}, Proposal(before, after, locks)


def _parse(request: str) -> tuple[str, SpecifierSet]:
    try:
        requirement = Requirement(request)
    except InvalidRequirement:
        requirement = None
    if not requirement or requirement.url or requirement.extras or requirement.marker:
        raise InputError(f"--upgrade-package takes NAME or NAME==VERSION, not `{request}`.")
    if (name := canonicalize_name(requirement.name)) == "jax":
        raise InputError("a stack is named for its jax. Run `jaxstack add VERSION` to get another.")
    return name, requirement.specifier


def _moves(cache: Cache, stacks: Sequence[Stack], wanted: Wanted) -> list[_Move]:
    locks = {stack.name: update.current(cache, stack) for stack in stacks}
    known = sorted({name for lock in locks.values() for name in lock.pins})
    if unknown := sorted(set(wanted) - set(known)):
        raise InputError(f"no chosen stack has the package `{unknown[0]}`. {suggest(unknown[0], known)}")
    moves: list[_Move] = []
    settled: set[tuple[str, str | None, str]] = set()
    for stack in sorted(stacks, key=lambda stack: bool(stack.workload)):
        # A version's date serves all of its devices, and its workloads unless they have a date of their own.
        names = {
            name: specifier
            for name, specifier in wanted.items()
            if name in locks[stack.name].pins
            and (stack.jax, stack.workload if _has_own_date(stack, name) else None, name) not in settled
        }
        settled |= {(stack.jax, stack.workload, name) for name in names}
        moves += _newest(cache, stack, locks[stack.name], names) if names else []
    # A workload's stacks share one section, which gets the latest of their days.
    return sorted(moves, key=lambda move: (bool(move.stack.workload), move.day))


def _has_own_date(stack: Stack, name: str) -> bool:
    return bool(stack.parent and stack.dates.get(name) != stack.parent.dates.get(name))


def _newest(cache: Cache, stack: Stack, lock: Locks, wanted: Wanted) -> list[_Move]:
    """The newest versions that fit beside the stack's other pins."""
    downloads, inputs = artifacts.downloads_for(cache, lock.declared), lock.declared
    if urls := [name for name in wanted if lock.pins[name].origin]:
        raise InputError(f"{stack.name} takes {urls[0]} from a URL or path. Change that in the matrix.")
    held = [pin.requirement for pin in lock.pins.values() if pin.name not in wanted and not pin.origin]
    dated = [name for name in wanted if inputs.dates.get(name) != values.ANY_DATE]
    dates = {**inputs.dates, **dict.fromkeys(dated, releases.today().isoformat())}

    def resolve(specifiers: Mapping[str, object]) -> dict[str, Pin]:
        asked = [f"{name}{specifier}" for name, specifier in specifiers.items()]
        bounded = replace(
            inputs, as_of=lock.as_of, dates=dates, constraints=(*inputs.constraints, *held, *asked)
        )
        kept = [pin for pin in lock.pins.values() if pin.origin]
        return resolvers.resolve(cache, downloads.index, bounded, kept, stack.resolver)

    try:
        pins = resolve({name: wanted[name] or f">={lock.pins[name].version}" for name in wanted})
    except UnsatisfiableError as error:
        asked = ", ".join(f"{name}{specifier}" for name, specifier in wanted.items())
        raise InputError(f"{stack.name} cannot take {asked} and hold its other pins. {error}") from None
    moves = []
    for pin in (pins[name] for name in wanted if name in pins):
        newest = max(releases.published(downloads.index, pin.name), default=Version(pin.version))
        if not wanted[pin.name] and newest > Version(pin.version):
            progress.say(
                f"{stack.name}: {pin.name} {newest} is out, but does not fit the requirements and other pins"
            )
        if pin.version != lock.pins[pin.name].version:
            filename = downloads.choose(pin).filename
            days = [file.uploaded for file in downloads.index.files(pin.name) if file.filename == filename]
            day = max(filter(None, days)).date().isoformat() if pin.name in dated else values.ANY_DATE
            moves.append(_Move(stack, pin, day))
    return moves


def _keys(data: dict[str, dict[str, object]], move: _Move) -> list[str]:
    """The place of the move's date, spelled as the file spells it."""
    kind, name = edit.section_of(data, move.stack.jax, move.stack.workload)
    section = data[kind][name]
    dates = (section.get("dates") if isinstance(section, dict) else None) or {}
    package = next(
        (written for written in dates if canonicalize_name(written) == move.pin.name), move.pin.name
    )
    return [kind, name, "dates", package]


def _relock(
    cache: Cache, stack: Stack, draft: Locks, earlier: Locks, moves: Sequence[_Move], wanted: Wanted
) -> tuple[Locks, list[Change]]:
    moved = {move.pin.name: move.pin for move in moves if move.reaches(stack) and move.stack.jax == stack.jax}
    locks = update.resolved(cache, stack, draft.with_pins({**earlier.pins, **moved}, earlier.as_of))
    changed = changes.of_pins(earlier.pins, locks.pins)

    def was_asked_for(change: Change) -> bool:
        if not (change.before and change.after):
            return True  # It came or went with a moved pin's requirements.
        if change.name not in moved:
            return False
        return bool(wanted[change.name]) or Version(change.after) > Version(change.before)

    if others := [change for change in changed if not was_asked_for(change)]:
        raise InputError(
            f"{stack.name} would share the new date, which moves {', '.join(map(str, others))} there. "
            "Give it a section or a date of its own, or name that package and stack too."
        )
    return locks, changed
