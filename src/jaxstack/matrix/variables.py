"""The one reference that a value in `env` may hold: `$NAME` or `${NAME}`, to the variable itself."""

import re
from collections.abc import Mapping


def split_at_references(name: str, value: str) -> list[str]:
    """The text before, between and after the value's references to its own variable."""
    return re.split(rf"\${name}(?![A-Za-z0-9_])|\$\{{{name}\}}", value)


def expand(name: str, value: str, earlier: str) -> str:
    """An empty `earlier` takes a colon with it, as an empty entry in a path means the current folder."""
    pieces = split_at_references(name, value)
    if not earlier:
        for number in range(1, len(pieces)):
            before, after = pieces[number - 1], pieces[number]
            if before.endswith(":") and after[:1] in ("", ":"):
                pieces[number - 1] = before[:-1]
            elif after.startswith(":") and not any(pieces[:number]):
                pieces[number] = after[1:]
    return earlier.join(pieces)


def merge(earlier: Mapping[str, str], later: Mapping[str, str]) -> dict[str, str]:
    """Merge both. A reference to a variable that `earlier` does not set is kept."""
    extended = {
        name: expand(name, text, earlier[name]) if name in earlier else text for name, text in later.items()
    }
    return {**earlier, **extended}
