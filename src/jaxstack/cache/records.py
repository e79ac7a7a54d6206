"""Typed records, and how one is written to a file.

The first line holds a checksum and the record's `Notes` as JSON. The rest is the value as JSON.
"""

import hashlib
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Text(bytes):
    """UTF-8 that a record holds as a JSON string."""


def key_of(*parts: object) -> str:
    """A name for whatever is made from `parts`."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Table(Generic[T]):
    """One kind of record. A record that does not fit the type counts as absent."""

    name: str
    type: type[T]
    blobs: Callable[[T], Iterable[str]] = lambda record: ()
    """The digests of the blobs that a record refers to. `prune` keeps them as long as the record."""
    shared: bool = False
    """Whether records are published with an image, and looked for in the registry before they are made."""
    product: Callable[[T], str] | None = None
    """The digest of what a record describes. If given, a record from the registry is believed only when
    its image's own configuration pairs the record's key with that digest."""

    # The standard library writes the JSON, as its escapes can hold a file name that is not UTF-8.
    def encode(self, record: T) -> bytes:
        """A field that holds no data, such as a layer's store, is written as null."""
        import msgspec

        plain = msgspec.to_builtins(
            record, enc_hook=lambda each: each.decode() if type(each) is Text else None
        )
        return json.dumps(plain, separators=(",", ":")).encode()

    def decode(self, text: bytes, complete: Callable[[dict[str, Any]], object] | None = None) -> T | None:
        """`complete` is given each JSON object, to fill in the fields that hold no data."""
        import msgspec

        with suppress(ValueError):
            return msgspec.convert(
                json.loads(text, object_hook=complete),
                self.type,
                dec_hook=lambda kind, value: Text(value, "utf-8") if kind is Text else value,
            )
        return None


class Notes(NamedTuple):
    """What can be known of a record without its table."""

    blobs: list[str]
    uses: list[str]
    """The records that it was made from, each as TABLE/KEY."""
    sources: list[str]
    """Who vouched for whatever went into it from a registry. Empty if all of it was made here."""
    shared: bool = False


def pack(notes: Notes, text: bytes) -> bytes:
    rest = json.dumps(notes).encode() + b"\n" + text
    return hashlib.sha256(rest).hexdigest().encode() + b" " + rest


def read(path: Path) -> tuple[Notes, bytes] | None:
    """None if the record is absent or damaged."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    checksum, separator, rest = content[:64], content[64:65], content[65:]
    if hashlib.sha256(rest).hexdigest().encode() != checksum:
        return None
    if separator == b" ":
        notes, _, text = rest.partition(b"\n")
        return Notes(*json.loads(notes)), text
    # Version 0.2.0 wrote no notes, and could store a result under the wrong key. Only its bases are kept.
    if path.parent.name == "bases":
        return Notes([layer["digest"] for layer in json.loads(rest)["image"]["layers"]], [], [], True), rest
    return None


def read_heading(path: Path) -> tuple[str, Notes] | None:
    """A record's checksum and notes, unverified, without reading its value, which may be large."""
    with suppress(FileNotFoundError, ValueError, TypeError), path.open("rb") as file:
        checksum, _, notes = file.readline().decode().strip().partition(" ")
        return checksum, Notes(*json.loads(notes or "[[], [], [], true]"))  # 0.2.0's bases have none
    return None
