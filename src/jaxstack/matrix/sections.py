"""Reading a document into classes whose annotations say what each key holds.

A validation library would do this too, but importing one takes a third of the time of an edit's push.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin, get_type_hints

from jaxstack.errors import InputError, suggest
from jaxstack.matrix.document import Document, Keys

S = TypeVar("S", bound="Section")
_MAX_MESSAGES = 10


class Section:
    """A key is required unless it has a default. One with no value counts as absent.

    It holds text, a Section, `str | Section`, or a Sequence or Mapping of those. In `Annotated[kind, check]`,
    the check gets text once it is known to be text, and anything else as written. It may raise ValueError.
    """

    def __init__(self, **written: object) -> None:
        vars(self).update(written)

    @property
    def written(self) -> list[str]:
        return list(vars(self))


def read(kind: type[S], document: Document) -> S:
    reader = _Reader(document)
    section: S = reader.read(kind, document.data, ())
    if reader.messages:
        raise InputError("\n".join(reader.messages[:_MAX_MESSAGES]))
    return section


@cache
def _get_annotations(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


class _Reader:
    def __init__(self, document: Document) -> None:
        self._document = document
        self.messages: list[str] = []

    def read(self, kind: Any, data: Any, keys: Keys) -> Any:
        """None if the data does not fit, which `messages` then says."""
        try:
            return self._convert(kind, data, keys)
        except ValueError as error:
            return self._add_error(keys, f"{_join_keys(keys)}: {error}")

    def _convert(self, kind: Any, data: Any, keys: Keys) -> Any:
        origin, parts = get_origin(kind), get_args(kind)
        if origin is Annotated:
            if get_origin(parts[0]):
                return self._convert(parts[0], parts[1](data), keys)
            data = _expect(data, str, "text")
            for function in parts[1:]:
                data = function(data)
            return data
        if origin in (Union, UnionType):
            # A key with a space in it is the start of a command that should have been quoted.
            is_section = type(None) not in parts and isinstance(data, dict) and " " not in "".join(data)
            return self._convert(parts[-1 if is_section else 0], data, keys)
        if origin is Sequence:
            items = enumerate(_expect(data, list, "a list"))
            return tuple(self.read(parts[0], item, (*keys, number)) for number, item in items)
        if origin is Mapping:
            return self._read_mapping(*parts, data=_expect(data, dict, "keys with values"), keys=keys)
        if kind is str:
            return _expect(data, str, "text")
        return self._read_section(kind, _expect({} if data is None else data, dict, "keys with values"), keys)

    def _read_mapping(self, *kinds: Any, data: dict[str, Any], keys: Keys) -> dict[str, Any]:
        found = {}
        for written, item in data.items():
            if (key := self.read(kinds[0], written, (*keys, written))) and key in found:
                self._add_error((*keys, written), f"`{key}` is repeated, as `{written}`. Keep one.")
            found[key] = self.read(kinds[1], item, (*keys, written))
        return found

    def _read_section(self, kind: type, data: dict[str, Any], keys: Keys) -> Any:
        """`x-` keys are the user's own, for anchors."""
        known, before, written = _get_annotations(kind), len(self.messages), {}
        for key, item in data.items():
            if key not in known and not key.startswith("x-"):
                self._add_error((*keys, key), f"unknown key `{key}`. {suggest(key, list(known))}")
            elif key in known and item is not None:
                written[key] = self.read(known[key], item, (*keys, key))
        for key in known:
            if key not in written and not hasattr(kind, key):
                self._add_error(keys, f"`{_join_keys((*keys, key))}` is required.")
        return kind(**written) if len(self.messages) == before else None

    def _add_error(self, keys: Keys, message: str) -> None:
        self.messages.append(f"{self._document.where(*keys)}: {message}")


def _join_keys(keys: Keys) -> str:
    return ".".join(key for key in keys if isinstance(key, str)) or "the file"


def _expect(data: Any, kind: type, what: str) -> Any:
    if not isinstance(data, kind):
        quote = " Quote a value that holds `: `." if isinstance(data, dict) else ""
        raise ValueError(f"expected {what}.{quote}")
    return data
