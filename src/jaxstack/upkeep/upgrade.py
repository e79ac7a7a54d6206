"""`jaxstack lock --upgrade-package`: moving single pins and holding all the others.

`as_of` bounds every upload, so a pin moves by getting a date of its own in the matrix.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxstack import progress
from jaxstack.errors import InputError, suggest
from jaxstack.lock import releases, resolvers
from jaxstack.lock.format import Lock, Pin
from jaxstack.lock.resolvers import UnsatisfiableError
from jaxstack.matrix import Stack, edit, values
from jaxstack.project import Project
from jaxstack.upkeep import changes, trials
from jaxstack.upkeep.changes import Change

Wanted = Mapping[str, SpecifierSet]


@dataclass(frozen=True)
class _Move:
    stack: Stack
    pin: Pin
    day: str

    def reaches(self, other: Stack) -> bool:
        """Whether the other stack reads the section that gets the date."""
        return other.workload == self.stack.workload if self.stack.workload else other.jax == self.stack.jax


def upgrade(project: Project, selected: Sequence[Stack], requests: Sequence[str]) -> dict[str, list[Change]]:
    """Returns what changed in each lock that was written. On an error nothing has changed."""
    wanted = dict(map(_parse, requests))
    path, cache = project.matrix.path, project.cache
    before = after = path.read_bytes()
    with trials.aside(cache, path, project.matrix.select([])) as present:
        stacks = [present.matrix.stacks[stack.name] for stack in selected]
        # A stack that is to be locked at first use is left so, unless no other was named.
        stacks = [stack for stack in stacks if present.locker.stored(stack)] or stacks
        moves = _moves(present, stacks, wanted)
        reached = [
            each for each in present.matrix.stacks.values() if any(move.reaches(each) for move in moves)
        ]
        earlier = {
            stack.name: present.locker.ensure(stack) for stack in reached if present.locker.stored(stack)
        }
    if not moves:
        return {}
    for move in moves:
        after = edit.put(path, after, _keys(edit.data_of(path, after), move), move.day)
    draft = trials.matrix_of(path, after).select([stack.name for stack in reached])
    with trials.aside(cache, path, draft) as trial:
        changed = {
            name: _relock(trial, stack, earlier[name], moves, wanted)
            for name, stack in trial.matrix.stacks.items()
            if name in earlier
        }
        trials.adopt(trial, before, after)
    return changed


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


def _moves(project: Project, stacks: Sequence[Stack], wanted: Wanted) -> list[_Move]:
    locks = {stack.name: project.locker.ensure(stack) for stack in stacks}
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
        moves += _newest(project, stack, locks[stack.name], names) if names else []
    # A workload's stacks share one section, which gets the latest of their days.
    return sorted(moves, key=lambda move: (bool(move.stack.workload), move.day))


def _has_own_date(stack: Stack, name: str) -> bool:
    return bool(stack.parent and stack.dates.get(name) != stack.parent.dates.get(name))


def _newest(project: Project, stack: Stack, lock: Lock, wanted: Wanted) -> list[_Move]:
    """The newest versions that fit beside the stack's other pins."""
    downloads, inputs = project.locker.downloads(stack), project.locker.inputs(stack)
    if urls := [name for name in wanted if lock.pins[name].url]:
        raise InputError(f"{stack.name} takes {urls[0]} from a URL or path. Change that in the matrix.")
    held = [pin.requirement for pin in lock.pins.values() if pin.name not in wanted and not pin.url]
    dated = [name for name in wanted if inputs.dates.get(name) != values.ANY_DATE]
    dates = {**inputs.dates, **dict.fromkeys(dated, releases.today().isoformat())}

    def resolve(specifiers: Mapping[str, object]) -> dict[str, Pin]:
        asked = [f"{name}{specifier}" for name, specifier in specifiers.items()]
        bounded = replace(
            inputs, as_of=lock.as_of, dates=dates, constraints=(*inputs.constraints, *held, *asked)
        )
        kept = [pin for pin in lock.pins.values() if pin.url]
        return resolvers.resolve(project.cache, downloads.index, bounded, kept, stack.resolver)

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


def _keys(data: Mapping[str, dict[str, object]], move: _Move) -> list[str]:
    """The place of the move's date, spelled as the file spells it."""
    kind = "workloads" if move.stack.workload else "jax"
    name = move.stack.workload or next(each for each in data[kind] if values.version(each) == move.stack.jax)
    section = data[kind][name]
    dates = (section.get("dates") if isinstance(section, dict) else None) or {}
    package = next(
        (written for written in dates if canonicalize_name(written) == move.pin.name), move.pin.name
    )
    return [kind, name, "dates", package]


def _relock(
    trial: Project, stack: Stack, earlier: Lock, moves: Sequence[_Move], wanted: Wanted
) -> list[Change]:
    moved = {move.pin.name: move.pin for move in moves if move.reaches(stack) and move.stack.jax == stack.jax}
    trial.locker.keep(stack, {**earlier.pins, **moved}, earlier.as_of)
    with trials.quietly():
        changed = changes.of_pins(earlier.pins, trial.locker.make(stack).pins)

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
    return changed
