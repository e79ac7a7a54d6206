"""Keeping each stack's lock current: read when it is, made when it is missing or stale."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from jaxstack import atomic, progress
from jaxstack.cache import Cache
from jaxstack.lock import format
from jaxstack.lock import inputs as lock_inputs
from jaxstack.lock.format import Lock, Pin
from jaxstack.lock.inputs import Inputs
from jaxstack.matrix import Stack

if TYPE_CHECKING:
    from jaxstack.index.downloads import Downloads

State = Literal["current", "stale", "missing"]


def path_of(stack: Stack) -> Path:
    return stack.folder / "requirements.txt"


@dataclass
class Locker:
    cache: Cache
    neighbours: Collection[Stack] = ()
    """The matrix's stacks, which a conflict is tried against."""
    _stored: dict[str, Lock | None] = field(default_factory=dict)
    _inputs: dict[str, Inputs] = field(default_factory=dict)

    def inputs(self, stack: Stack) -> Inputs:
        if stack.name not in self._inputs:
            self._inputs[stack.name] = lock_inputs.of(stack)
        return self._inputs[stack.name]

    def downloads(self, stack: Stack) -> "Downloads":
        from jaxstack.index.downloads import Downloads

        return Downloads(self.cache, self.inputs(stack).sources, stack.python, stack.platform)

    def stored(self, stack: Stack) -> Lock | None:
        if stack.name not in self._stored:
            self._stored[stack.name] = format.read(path_of(stack)) if path_of(stack).exists() else None
        return self._stored[stack.name]

    def state(self, stack: Stack) -> State:
        if not (lock := self.stored(stack)):
            return "missing"
        if stack.parent and self.state(stack.parent) != "current":
            return "stale"
        return "current" if lock.inputs == self._digest(stack) else "stale"

    def ensure(self, stack: Stack) -> Lock:
        lock = self.stored(stack)
        return lock if lock and self.state(stack) == "current" else self.make(stack)

    def make(self, stack: Stack, *, upgrade: bool = False) -> Lock:
        """Resolve and store. Earlier pins stay where they fit, except on `upgrade`."""
        from jaxstack.lock import explain, releases, resolvers

        inputs, downloads = self.inputs(stack), self.downloads(stack)
        jax = releases.describe(downloads, stack.jax, stack.where())
        releases.check(downloads.index, jax, stack)
        parent = self.ensure(stack.parent) if stack.parent else None
        earlier = None if upgrade else self.stored(stack)
        as_of = stack.as_of or (parent and parent.as_of) or (earlier and earlier.as_of) or jax.default_date()

        preferred = _kept(earlier, stack) if earlier and earlier.as_of == as_of else {}
        constraints: Iterable[Pin] = ()
        if parent and stack.workload:
            preferred |= _kept(parent, stack)
            constraints = [parent.pins[name] for name in stack.device.held if name in parent.pins]
        elif parent:
            constraints = parent.pins.values()
        held = [pin.requirement for pin in constraints if not pin.url]
        inputs = replace(inputs, as_of=as_of, constraints=(*inputs.constraints, *held))
        with progress.step(f"locking {stack.name} as of {as_of}"):
            try:
                pins = resolvers.resolve(
                    self.cache, downloads.index, inputs, preferred.values(), stack.resolver
                )
            except resolvers.UnsatisfiableError as error:
                raise explain.conflict(self.cache, downloads.index, stack, self.neighbours, error) from None
            inherited = set(self.inputs(stack.parent).named() if stack.parent else ())
            requested = [line for line in inputs.named() if line not in inherited]
            for warning in explain.laggards(self.cache, downloads.index, inputs, requested, pins):
                progress.say(warning)
        return self.keep(stack, pins, as_of)

    def keep(self, stack: Stack, pins: Mapping[str, Pin], as_of: str) -> Lock:
        """Store these pins as the stack's current lock."""
        lock = Lock(pins, as_of, stack.dates, self._digest(stack))
        atomic.write(path_of(stack), str(lock).encode())
        self._stored[stack.name] = lock
        return lock

    def _digest(self, stack: Stack) -> str:
        parent = self.stored(stack.parent) if stack.parent else None
        return self.inputs(stack).digest(parent.digest if parent else "")


def _kept(lock: Lock, stack: Stack) -> dict[str, Pin]:
    """The lock's pins that are worth keeping: a package whose own date has moved is chosen afresh."""
    return {name: pin for name, pin in lock.pins.items() if lock.dates.get(name) == stack.dates.get(name)}
