"""jax-doctor as one file that any Python 3.9 or later runs."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Iterator
from importlib import resources
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable

_SHEBANG = b"#!/usr/bin/env python3\n"
_UNIX = 3


def bundle() -> bytes:
    """A zipapp of this package. Its bytes depend on the sources alone."""
    sources = dict(_sources(resources.files("jax_doctor"), "jax_doctor"))
    sources["__main__.py"] = sources["jax_doctor/__main__.py"]
    output = io.BytesIO()
    output.write(_SHEBANG)
    with zipfile.ZipFile(output, "w") as archive:
        for name in sorted(sources):
            member = zipfile.ZipInfo(name)  # Stored, and dated 1980-01-01.
            member.create_system = _UNIX
            member.external_attr = 0o100644 << 16
            archive.writestr(member, sources[name])
    return output.getvalue()


def _sources(folder: Traversable, prefix: str) -> Iterator[tuple[str, bytes]]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _sources(entry, f"{prefix}/{entry.name}")
        elif entry.name.endswith(".py"):
            yield f"{prefix}/{entry.name}", entry.read_bytes()
