"""What differs between two sets of named versions."""

from collections.abc import Mapping
from dataclasses import dataclass

from jaxstack.pins.format import Pin

Pins = Mapping[str, Pin]


@dataclass(frozen=True)
class Change:
    name: str
    before: str | None
    after: str | None
    """None stands for absent."""

    @property
    def is_move(self) -> bool:
        """Whether the package neither comes nor goes."""
        return bool(self.before and self.after)

    def __str__(self) -> str:
        return f"{self.name} {self.before or 'absent'} -> {self.after or 'absent'}"


def versions(pins: Pins) -> dict[str, str]:
    return {name: pin.version or str(pin.origin) for name, pin in pins.items()}


def compare(before: Mapping[str, str], after: Mapping[str, str]) -> list[Change]:
    changes = [Change(name, before.get(name), after.get(name)) for name in sorted({*before, *after})]
    return [change for change in changes if change.before != change.after]


def compare_pins(before: Pins, after: Pins) -> list[Change]:
    return compare(versions(before), versions(after))
