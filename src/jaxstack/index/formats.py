"""pip's options on binaries."""

from dataclasses import dataclass

ALL = ":all:"


@dataclass(frozen=True)
class Formats:
    no_binary: frozenset[str] = frozenset()
    only_binary: frozenset[str] = frozenset()
    """Both hold names, or ALL."""
    prefer_binary: bool = False

    def allows(self, name: str, *, wheel: bool) -> bool:
        """A package's own name counts for more than ALL."""
        for key in (name, ALL):
            if key in self.only_binary:
                return wheel
            if key in self.no_binary:
                return not wheel
        return True

    def __or__(self, other: "Formats") -> "Formats":
        return Formats(
            self.no_binary | other.no_binary,
            self.only_binary | other.only_binary,
            self.prefer_binary or other.prefer_binary,
        )
