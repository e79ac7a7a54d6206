"""Telling the files that jaxstack wrote from the user's, by their content."""

import json
import re
import struct
from contextlib import suppress
from pathlib import Path

from jaxstack.errors import InputError
from jaxstack.matrix.stack import GENERATED, STAGED
from jaxstack.oci.formats import EPOCH

HEAD_BYTES = 64 << 10
PARTIAL = re.compile(r"\..+\.[0-9a-f]{8}\.partial")
_STACK = r"jax\d[^-]*-(cpu|tpu|cuda\d+)(-[\w-]+)?"
_TIME = re.escape(struct.pack("<I", EPOCH))
_SIGNATURE = re.compile(
    b"|".join(
        [
            rb"\s*<!doctype html>.*?<title>JAX stacks</title>.*? built, by jaxstack ",  # report
            rb"\s*## JAX stacks\n\n\S+ \*unverified\* means that a check did not run",  # report --markdown
            rb'oci-layout\0.*?"io.containerd.image.name":"[^"]*/jaxstack:',  # export --tar
            rb"hsqs.{4}" + _TIME,  # export --sqsh
            rb".{32}SIF_MAGIC\0(.{22}" + _TIME + rb"|.*?jaxstack)",  # export --sif
            rb"#!/usr/bin/env python3\nPK.*?jax_doctor/__init__\.py",  # doctor --save
        ]
    ),
    re.DOTALL,
)


def is_own(head: bytes) -> bool:
    """Whether a file that starts with these bytes is a report, an export or a saved jax-doctor."""
    return bool(_SIGNATURE.match(head))


def refuse_foreign(path: Path) -> None:
    """Stop before an output replaces a file that jaxstack did not write."""
    if path.is_file() and (head := _read_head(path)) and not is_own(head):
        raise InputError(f"{path} exists, and jaxstack did not write it. Name another file, or remove it.")


def is_stack_folder(folder: Path) -> bool:
    """Judged by its name alone."""
    return folder.parent.name == "images" and bool(re.fullmatch(_STACK, folder.name))


def list_generated(folder: Path) -> tuple[str, ...]:
    """The names of jaxstack's files in `folder`, if it is a stack's folder under images/."""
    if not is_stack_folder(folder):
        return ()
    marked = [folder / name for name in ("requirements.txt", "requirements.in") if (folder / name).is_file()]
    return (
        (*GENERATED, *STAGED) if any(b"Written by `jaxstack " in _read_head(each) for each in marked) else ()
    )


def is_exported_layout(folder: Path) -> bool:
    """Whether `folder` is an OCI layout that holds nothing but stacks."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        entries = json.loads((folder / "index.json").read_bytes())["manifests"]
        tags = [entry["annotations"]["org.opencontainers.image.ref.name"] for entry in entries]
        return bool(tags) and all(re.fullmatch(_STACK, tag) for tag in tags)
    return False


def _read_head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)
