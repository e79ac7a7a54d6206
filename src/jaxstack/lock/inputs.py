"""All that the resolver is given for a stack, free of logins and host paths. Shown in requirements.in."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import quote, unquote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaxstack.cache import key_of
from jaxstack.errors import InputError
from jaxstack.host.platforms import Platform
from jaxstack.index.settings import LOGIN, Sources, without_logins
from jaxstack.matrix import Stack, values

INSTALLERS = ("pip", "uv")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_SECRET_QUERY = re.compile(r"://\S*[?&][\w-]*(token|key|secret|password|sig|signature)=", re.IGNORECASE)
_LOCAL = re.compile(r"(?P<name>[\w.\[\], -]+@\s*)?(?:file:(?://)?)?(?P<path>[^\[;]+?)\s*(?P<rest>[\[;].*)?")


@dataclass(frozen=True)
class Inputs:
    root: Path
    python: str
    platform: Platform
    as_of: str | None
    requirements: tuple[str, ...]
    """The most specific first, as resolvers give earlier lines their newest versions."""
    constraints: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    dates: Mapping[str, str] = field(default_factory=dict)
    prereleases: bool = False
    local_projects: tuple[str, ...] = ()
    """A digest of each local project's metadata files."""
    sources: Sources = field(default_factory=Sources)

    def cutoff(self, name: str = "") -> datetime | None:
        """When a package's files must have been uploaded by: the end of its day, in UTC."""
        day = self.dates.get(name, self.as_of)
        if not day or day == values.ANY_DATE:
            return None
        return datetime.fromisoformat(day).replace(tzinfo=UTC) + timedelta(days=1)

    def named(self) -> list[Requirement]:
        """The requirements that an index is to meet."""
        parsed = [Requirement(line) for line in self.requirements if not values.is_location(line)]
        return [requirement for requirement in parsed if not requirement.url]

    def digest(self, followed: str) -> str:
        return key_of(sorted(self._lines()), self.local_projects, followed)[:32]

    def __str__(self) -> str:
        return "\n".join([*self._lines(), ""])

    def _lines(self) -> list[str]:
        return [
            f"# python: {self.python}",
            f"# platform: {self.platform}",
            *([f"# as_of: {self.as_of}"] if self.as_of else []),
            *(f"# date of {name}: {day}" for name, day in sorted(self.dates.items())),
            *(f"# exclude: {name}" for name in self.exclude),
            *(f"# constraint: {line}" for line in self.constraints),
            *(["--pre"] if self.prereleases else []),
            *self.requirements,
        ]


def of(stack: Stack) -> Inputs:
    device = stack.device
    if clash := set(stack.exclude) & {*device.held, *INSTALLERS}:
        raise InputError(f"{stack.where('exclude')}: {stack.name} cannot do without {min(clash)}.")
    first = [f"jax[{device.name}]=={stack.jax}" if device.plugins else f"jax=={stack.jax}"]
    if stack.plugin_version:
        first.append(f"{device.plugins[0]}=={stack.plugin_version}")
    inherited = stack.parent.packages if stack.parent and stack.workload else ()
    listed = [(text, stack.where("packages"), stack.root, False) for text in stack.packages]
    sources, prereleases = Sources(extra=tuple(map(os.path.expandvars, stack.indexes))), False
    if stack.requirements:
        from jaxstack.lock import projectfiles

        contents = projectfiles.Contents()
        for entry in stack.requirements:
            projectfiles.read(stack.root, entry, stack.where("requirements"), contents)
        listed += [(line.text, line.where, line.folder, line.constraint) for line in contents.lines]
        sources, prereleases = sources.over(contents.sources), contents.prereleases

    requirements: list[str] = []
    constraints: list[str] = []
    projects = []
    for text, where, folder, is_constraint in sorted(listed, key=lambda line: line[0] in inherited):
        text = os.path.expandvars(text) if "://" in text else text
        if _SECRET_QUERY.search(text):
            raise InputError(
                f"{where}: this URL has a secret in its query, which the lock would hold. Give it as a "
                "login (`https://user:${TOKEN}@host/...`), which is never stored."
            )
        sources = sources.over(Sources(logins=tuple(match[0] for match in LOGIN.finditer(text))))
        line, project = _portable(without_logins(text), where, stack.root, folder)
        (constraints if is_constraint else requirements).append(line)
        projects += [project] if project else []
    return Inputs(
        stack.root,
        stack.python,
        stack.platform,
        stack.as_of,
        tuple(dict.fromkeys([*first, *requirements, *INSTALLERS])),
        tuple(dict.fromkeys(constraints)),
        stack.exclude,
        stack.dates,
        prereleases,
        tuple(projects),
        sources,
    )


def _portable(text: str, where: str, root: Path, folder: Path) -> tuple[str, str | None]:
    """The requirement in its usual spelling, a local path as `file:` from `root`; and that path's digest."""
    try:
        line = values.requirement(text)
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None
    location = line if values.is_location(line) else Requirement(line).url
    if not location:
        requirement = Requirement(line)
        requirement.name = canonicalize_name(requirement.name)
        return str(requirement), None
    if re.match(r"(?!file:)[a-z][a-z0-9+]*://", location):
        if not re.match(r"https?://|git\+", location):
            raise InputError(f"{where}: `{line}`: a URL must be an http(s) archive or start with git+.")
        return line, None
    match = _LOCAL.fullmatch(line)
    assert match
    written = unquote(match["path"]) if "file:" in line else match["path"]
    # pip reads paths from where it is run: the file's own folder, or the top of the project.
    for path in (folder / written, root / written):
        if (
            metadata := [path]
            if path.is_file()
            else [path / n for n in _PROJECT_FILES if (path / n).is_file()]
        ):
            relative = quote(os.path.relpath(path, root))
            digest = key_of([each.read_bytes().replace(b"\r\n", b"\n").hex() for each in metadata])
            rest = (match["rest"] or "").replace(";", " ;")
            return f"{match['name'] or ''}file:{relative}{rest}", digest
    raise InputError(f"{where}: {written} is not a wheel, an archive or a folder with a Python project.")
