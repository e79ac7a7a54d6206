"""Which repository a command means."""

import re

from jaxstack.cache import key_of
from jaxstack.errors import InputError
from jaxstack.oci.registry import Crane, Repository
from jaxstack.project import Project

# The distribution specification's grammar for a name, behind a host.
_PART = r"[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*"
_NAME = re.compile(rf"(?P<host>[a-zA-Z0-9][a-zA-Z0-9.-]*(:[0-9]+)?)(/{_PART})+")


def choose(project: Project, given: str | None, *, or_last_used: bool = False) -> Repository:
    last = project.cache.recall("registries", _key(project)) if or_last_used else None
    if not (name := given or project.matrix.registry or last):
        raise InputError(
            f"no registry is named. Give --registry, or set `registry` in {project.matrix.path}."
        )
    # The name is not repeated, as a wrong one may hold a password.
    if not (match := _NAME.fullmatch(name := name.removesuffix("/"))):
        raise InputError(
            "the registry is not a repository's name such as us-docker.pkg.dev/PROJECT/REPOSITORY/IMAGE. "
            "Write it in lower case, with no https://, login or tag."
        )
    if not re.search(r"[.:]|^localhost$", match["host"]):
        raise InputError(f"the registry {name} names no host. For Docker Hub, write docker.io/{name}.")
    if match["host"].endswith(".pkg.dev") and name.count("/") < 3:
        raise InputError(f"{name} lacks a part: Artifact Registry's names are HOST/PROJECT/REPOSITORY/IMAGE.")
    return Repository(Crane(project.cache), name)


def remember(project: Project, repository: Repository) -> None:
    """So that `xpk` finds what `push --registry` published."""
    project.cache.remember("registries", _key(project), repository.name)


def _key(project: Project) -> str:
    return key_of(str(project.matrix.path.resolve()))
