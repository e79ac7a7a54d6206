"""What needs no matrix: pruning the cache, and running jax-doctor on the host."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from jax_doctor.bundle import bundle
from jaxstack.cache import Cache
from jaxstack.cache import prune as pruning
from jaxstack.cache.prune import parse_size
from jaxstack.errors import InputError
from jaxstack.host import atomic, process
from jaxstack.source import outputs

__all__ = ["doctor", "parse_size", "prune", "save_doctor"]


def prune(max_size: str) -> tuple[int, int]:
    """Shrink the cache, and return its size before and after."""
    from jaxstack.oci.formats import EPOCH
    from jaxstack.runtime import docker

    cache, limit = Cache.from_environment(), parse_size(max_size)
    with cache.in_use(alone=True):
        sizes = pruning.prune(cache, limit, EPOCH)
        docker.drop_working_images()
    return sizes


def save_doctor(path: Path) -> None:
    outputs.refuse_foreign(path)
    atomic.write(path, bundle())


def doctor(python: str, arguments: Sequence[str]) -> int:
    """Run jax-doctor under an interpreter, or that of an environment. Returns its exit status."""
    if not (interpreter := shutil.which(f"{python}/bin/python") or shutil.which(python)):
        raise InputError(f"--python {python}: no such interpreter or environment.")
    with tempfile.TemporaryDirectory() as folder:
        save_doctor(Path(folder, "jax-doctor"))
        return process.attach([interpreter, f"{folder}/jax-doctor", *arguments])
