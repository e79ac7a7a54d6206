"""Asking a local project's build backend for what its pyproject.toml does not state."""

import json
import os
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaxstack import conda
from jaxstack.cache import Cache, Table, key_of
from jaxstack.errors import InputError, JaxstackError
from jaxstack.host import platforms, process, progress, shipped
from jaxstack.index import tags
from jaxstack.matrix import Stack, values
from jaxstack.pins.format import Pin
from jaxstack.readers.pyproject import Pyproject
from jaxstack.solver.problem import LocalProject, Problem, Terms
from jaxstack.source import packages
from jaxstack.source.packages import LocalPackage

if TYPE_CHECKING:
    from jaxstack.index.client import Index

_DEFAULT_BACKEND = ["setuptools>=40.8.0"]  # PEP 517's choice for a project that names none
_OF_THE_HOST = re.compile(r"PATH|HOME|TMPDIR|LANG|LC_.*|LD_LIBRARY_PATH|SSL_.*|.*_BUNDLE|(?i:.*_proxy)")
NO_JAX_YET = "0.0.0"
"""The jax of a stack for which one is still to be chosen."""


@dataclass(frozen=True)
class _Answer:
    metadata: str
    read: list[str]
    """The files and folders that the backend looked at."""
    digest: str
    """Of those."""


_ANSWERS = Table("project-metadata", _Answer)


def build_requirements(project: Path) -> list[str]:
    return list(Pyproject.read(project).table.get("build-system", {}).get("requires", _DEFAULT_BACKEND))


def resolve_tools(cache: Cache, index: "Index", tools: Problem, package: str) -> dict[str, Pin]:
    """Pins for a backend's requirements. The constraints hold the stack's jax, whatever its date."""
    from jaxstack.solver import releases, resolvers

    held = dict.fromkeys((Requirement(line).name for line in tools.constraints), values.ANY_DATE)
    as_of = tools.as_of or releases.today().isoformat()
    tools = replace(tools.constrain(*tools.build_constraints), as_of=as_of, dates={**tools.dates, **held})
    try:
        with suppress(resolvers.UnsatisfiableError):
            return resolvers.solve(cache, index, tools)
        # A project is often younger than its jax, and asks for a backend that came out after the date.
        return resolvers.solve(cache, index, replace(tools, as_of=_find_first_day(index, tools)))
    except resolvers.UnsatisfiableError as error:
        raise resolvers.UnsatisfiableError(
            f"the build requirements of {package} cannot be met with the stack's jax and `dates`. Change "
            f"them, or name a wheel of it instead.\n  {error}"
        ) from None


def _find_first_day(index: "Index", tools: Problem) -> str:
    """The first day, from `as_of` on, on which each requirement had a release that meets it."""
    from jaxstack.solver import releases

    lines, days = [*tools.named(), *map(Requirement, tools.build_constraints)], [tools.as_of or ""]
    for name in {canonicalize_name(line.name) for line in lines} - tools.dates.keys():
        limits = [line.specifier for line in lines if canonicalize_name(line.name) == name]
        released = releases.list_days(index, name).items()
        fitting = [str(day) for version, day in released if day and all(version in each for each in limits)]
        days.append(min(fitting, default=""))
    return max(days)


def ask(cache: Cache, stack: Stack, terms: Terms, path: str) -> LocalProject:
    """The backend runs on the host, on a copy, and again only when a file that it read has changed."""
    from packaging.metadata import parse_email

    package = packages.read(cache, stack, path, "source")
    # A backend that imports jax may derive the dependencies from its version.
    has_jax = stack.jax != NO_JAX_YET and any("jax" in line for line in build_requirements(stack.root / path))
    held = (f"jax=={stack.jax}",) if has_jax else ()
    history = package.history and package.history.tags
    key = key_of(str(stack.root / path), stack.python, dict(terms.env), history, held)
    answer = cache.get_or_make(
        _ANSWERS,
        key,
        lambda: _run(cache, replace(terms, constraints=held), package, path),
        lambda answer: answer.digest == _digest(package, answer.read),
    )
    metadata, _ = parse_email(answer.metadata)
    image = tags.marker_environment(stack.python, stack.platform)

    def lines_for(extra: str) -> dict[str, None]:
        found: dict[str, None] = {}
        for requirement in map(Requirement, metadata.get("requires_dist", ())):
            if not requirement.marker or requirement.marker.evaluate(image | {"extra": extra}):
                requirement.marker = None
                found[str(requirement)] = None
        return found

    always = lines_for("")
    extras = [canonicalize_name(extra) for extra in metadata.get("provides_extra", ())]
    return LocalProject(
        canonicalize_name(metadata["name"]),
        metadata["version"],
        tuple(always),
        {extra: tuple(line for line in lines_for(extra) if line not in always) for extra in extras},
        metadata.get("requires_python", ""),
    )


def _digest(package: LocalPackage, read: list[str]) -> str:
    """Of the files that were read, and of the names in the folders that were listed."""
    wanted = {*read, package.path, *(f"{package.path}/{name}" for name in packages.PROJECT_FILES)}
    names = [file.path for file in package.files if not file.path.endswith("/stacks.yaml")]
    return key_of(
        [file.identity for file in package.files if file.path in wanted],
        [path for path in names if posixpath.dirname(path) in wanted],
    )


def _run(cache: Cache, terms: Terms, package: LocalPackage, path: str) -> _Answer:
    from jaxstack.index.client import Index
    from jaxstack.solver import resolvers

    tools = Problem(
        *(terms.root, terms.python, platforms.native(), terms.as_of, (), terms.constraints),
        dates=terms.dates,
        sources=terms.sources,
        build_constraints=terms.build_constraints,
    )
    python, index = conda.fetch_tool(cache, f"python{terms.python}"), Index(terms.sources)
    # The wheel is built without the shell's variables, and its dependencies must be the ones that are locked.
    env = {name: value for name, value in os.environ.items() if _OF_THE_HOST.fullmatch(name)}
    with progress.step(f"reading the dependencies of {path}"), cache.scratch() as scratch:
        project = package.write_under(scratch / "copy")
        requires = build_requirements(project)
        # A backend may ask for more once it has read the project, so there can be a second round.
        for folder in (scratch / "first", scratch / "second"):
            pins = resolve_tools(cache, index, replace(tools, requirements=(*requires, "build")), path)
            resolvers.install(cache, index, tools, pins.values(), f"--python={python}", f"--target={folder}")
            script, result = shipped.TEMPLATES / "jobs/metadata.py", scratch / "result"
            command: list[str | Path] = [python, "-sB", script, folder, scratch / "copy", result]
            outcome = process.capture(command, cwd=project, env=env | dict(terms.env))
            if outcome.status:
                reason = process.tail(outcome.stdout + outcome.stderr, 12)
                raise InputError(f"the build backend of {path} cannot tell its dependencies:\n{reason}")
            answer = json.loads(result.read_bytes())
            if "metadata" in answer:
                return _Answer(answer["metadata"], answer["read"], _digest(package, answer["read"]))
            requires += answer["missing"]
    raise JaxstackError(f"the build backend of {path} keeps asking for more than {', '.join(requires)}.")
