"""Which repository a command means."""

from dataclasses import dataclass

from jaxstack.cache import Cache, Table, key_of
from jaxstack.errors import InputError
from jaxstack.matrix import Matrix
from jaxstack.oci import names

_LAST_USED = Table("registries", str)


@dataclass(frozen=True)
class Registry:
    """The user's choice of where to publish, and of what may be reused from there."""

    name: str | None = None
    """By default the matrix's. Reuse also falls back on the one last pushed to."""
    sign: str | None = None
    """A key that signs what is pushed. Only what it signed is reused."""
    reuse: bool = True


def choose(cache: Cache, matrix: Matrix, given: str | None, *, or_last_used: bool = False) -> str:
    if not (name := find(cache, matrix, given, or_last_used=or_last_used)):
        raise InputError(f"no registry is named. Give --registry, or set `registry` in {matrix.path}.")
    return name


def find(cache: Cache, matrix: Matrix, given: str | None, *, or_last_used: bool = True) -> str | None:
    """The repository's name: the one given, or else the matrix's, or else the one last pushed to."""
    if not (name := given or matrix.registry or (or_last_used and cache.get(_LAST_USED, _key(matrix)))):
        return None
    # The name is not repeated, as a wrong one may hold a password.
    if not names.REPOSITORY.fullmatch(name := name.removesuffix("/")):
        raise InputError(
            "the registry is not a repository's name such as us-docker.pkg.dev/PROJECT/REPOSITORY/IMAGE. "
            "Write it in lower case, with no https://, login or tag."
        )
    if not (host := names.host_of(name)):
        raise InputError(f"the registry {name} names no host. For Docker Hub, write docker.io/{name}.")
    if host.endswith(".pkg.dev") and name.count("/") < 3:
        raise InputError(f"{name} lacks a part: Artifact Registry's names are HOST/PROJECT/REPOSITORY/IMAGE.")
    return name


def remember(cache: Cache, matrix: Matrix, name: str) -> None:
    """So that `xpk` and later builds find what `push --registry` published."""
    cache.put(_LAST_USED, _key(matrix), name)


def _key(matrix: Matrix) -> str:
    return key_of(str(matrix.path.resolve()))
