"""Which repository a command means."""

from jaxstack.cache import Cache, Table, key_of
from jaxstack.errors import InputError
from jaxstack.matrix import Matrix
from jaxstack.oci import names
from jaxstack.oci.registry import Crane, Repository

_LAST_USED = Table("registries", str)


def choose(cache: Cache, matrix: Matrix, given: str | None, *, or_last_used: bool = False) -> Repository:
    last = cache.get(_LAST_USED, _key(matrix)) if or_last_used else None
    if not (name := given or matrix.registry or last):
        raise InputError(f"no registry is named. Give --registry, or set `registry` in {matrix.path}.")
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
    return Repository(Crane(cache), name)


def remember(cache: Cache, matrix: Matrix, repository: Repository) -> None:
    """So that `xpk` finds what `push --registry` published."""
    cache.put(_LAST_USED, _key(matrix), repository.name)


def _key(matrix: Matrix) -> str:
    return key_of(str(matrix.path.resolve()))
