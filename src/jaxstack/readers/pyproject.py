"""A pyproject.toml's dependencies, with what [tool.uv] says about them."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from jaxstack.errors import InputError, suggest
from jaxstack.index import lockfiles, settings, urls
from jaxstack.index.formats import ALL, Formats
from jaxstack.index.settings import Sources
from jaxstack.readers.contents import Contents, Line
from jaxstack.solver.problem import LocalProject

LOCKS = ("uv.lock", "pylock.toml", "poetry.lock")


@dataclass(frozen=True)
class Pyproject:
    folder: Path
    table: dict[str, Any]

    @classmethod
    def read(cls, folder: Path, name: str = "pyproject.toml") -> Self:
        """A folder with only a setup.py has an empty one."""
        folder = Path(os.path.normpath(folder.absolute()))
        return cls(folder, lockfiles.read_toml(folder / name) if (folder / name).is_file() else {})

    def __str__(self) -> str:
        return os.path.relpath(self.folder / "pyproject.toml")

    def tool(self, name: str) -> dict[str, Any]:
        return dict(self.table.get("tool", {}).get(name, {}))

    @property
    def project(self) -> dict[str, Any]:
        return dict(self.table.get("project", {}))

    @property
    def name(self) -> str:
        return canonicalize_name(self.project.get("name") or self.tool("poetry").get("name", ""))

    @property
    def pythons(self) -> str:
        """As a version specifier. Poetry's `^3.10` means `>=3.10`, and its `~3.10` means `==3.10.*`."""
        poetry = str(self.tool("poetry").get("dependencies", {}).get("python", "")).strip("*")
        poetry = re.sub(r"^~?(\d+\.\d+)(\.[\d*]*)?$", r"==\1.*", poetry.replace("^", ">="))
        return str(self.project.get("requires-python") or poetry)

    def runs_on(self, python: str) -> bool:
        try:
            return any(f"{python}.{patch}" in SpecifierSet(self.pythons) for patch in (0, 99))
        except InvalidSpecifier:
            return True  # The packages' own metadata still has to fit.

    @property
    def is_package(self) -> bool:
        """Whether uv or Poetry would install the project itself."""
        has_backend = "build-system" in self.table or (self.folder / "setup.py").exists()
        return bool(self.tool("uv").get("package", self.tool("poetry").get("package-mode", has_backend)))

    @property
    def members(self) -> list[Path]:
        """The folders of its uv workspace, its own among them."""
        workspace = self.tool("uv").get("workspace", {})
        found, excluded = (
            {Path(os.path.normpath(path)) for each in workspace.get(key, ()) for path in self._glob(each)}
            for key in ("members", "exclude")
        )
        return [self.folder, *sorted(path for path in found - excluded if (path / "pyproject.toml").exists())]

    def _glob(self, pattern: str) -> Iterable[Path]:
        return self.folder.glob(pattern) if re.search(r"[*?\[]", pattern) else [self.folder / pattern]

    @property
    def workspace(self) -> "Pyproject":
        """The top of its uv workspace, or itself."""
        above = next((each for each in self.folder.parents if (each / "pyproject.toml").is_file()), None)
        top = Pyproject.read(above) if above and "workspace" not in self.tool("uv") else self
        return top if self.folder in top.members else self

    @property
    def lock(self) -> Path | None:
        candidates = [self.workspace.folder / "uv.lock", *(self.folder / name for name in LOCKS)]
        found = next((path for path in candidates if path.is_file()), None)
        if not found and (self.folder / "pdm.lock").exists():
            raise InputError(
                f"{self}: jaxstack cannot read the pdm.lock beside it. Run "
                "`pdm export -f pylock -o pylock.toml`."
            )
        return found

    @property
    def groups(self) -> dict[str, Any]:
        """Its dependency groups, by their normalized names."""
        listed = self.table.get("dependency-groups", {})
        groups: dict[str, Any] = {canonicalize_name(name): lines for name, lines in listed.items()}
        if (legacy := self.tool("uv").get("dev-dependencies")) is not None:
            groups["dev"] = [*groups.get("dev", ()), *legacy]
        return groups

    @property
    def overrides(self) -> tuple[str, ...]:
        """Those of its workspace that hold for every package."""
        return _lines(self.workspace.tool("uv"), "override-dependencies")

    @property
    def build_constraints(self) -> tuple[str, ...]:
        lines = _lines(self.workspace.tool("uv"), "build-constraint-dependencies")
        return tuple(str(self.parse(line)) for line in lines)

    def find_uv_settings(self) -> tuple[Path, dict[str, Any]]:
        """The nearest uv.toml or [tool.uv] in its repository. As in uv, the first hides the second."""
        for folder in (self.folder, *self.folder.parents):
            if (folder / "uv.toml").is_file():
                return folder / "uv.toml", lockfiles.read_toml(folder / "uv.toml")
            owner = self if folder == self.folder else Pyproject.read(folder)
            if "uv" in owner.table.get("tool", {}):
                return folder / "pyproject.toml", owner.tool("uv")
            if (folder / ".git").exists():
                break
        return self.folder / "pyproject.toml", {}

    def list_urls(self) -> list[str]:
        """Those in its workspace's requirements and sources, with the logins that a lock leaves out."""
        members = [Pyproject.read(folder) for folder in self.workspace.members]
        keys = ("dependencies", "optional-dependencies")
        tables = [each.project.get(key) for each in members for key in keys]
        tables += [(each.groups, each.overrides, each.tool("uv").get("sources")) for each in members]
        return re.findall(r"""(?:https?|ssh)://[^\s"'#?;]+""", repr(tables))

    def refuse_other_platform(self, image: dict[str, str]) -> None:
        markers = self.workspace.tool("uv").get("environments") or []
        markers = [markers] if isinstance(markers, str) else markers
        try:
            fits = not markers or any(Marker(each).evaluate(image) for each in markers)
        except ValueError as error:
            raise InputError(f"{self.workspace}: `environments`: {str(error).splitlines()[0]}.") from None
        if not fits:
            raise InputError(
                f"{self.workspace}: uv's `environments` leaves out Python {image['python_version']} on "
                f"{image['platform_machine']} Linux, which the image has. Add that, or change the matrix."
            )

    def static(self) -> LocalProject | None:
        """None if only the build backend knows the dependencies."""
        project = self.project
        if not project or {"dependencies", "optional-dependencies"} & set(project.get("dynamic", ())):
            return None
        extras = project.get("optional-dependencies", {})
        return LocalProject(
            self.name,
            project.get("version"),
            tuple(map(str, project.get("dependencies", ()))),
            {canonicalize_name(name): tuple(map(str, lines)) for name, lines in extras.items()},
            project.get("requires-python", ""),
        )

    def select(self, project: LocalProject, names: Sequence[str]) -> Iterator[tuple[str, str | None]]:
        """The dependencies and those of the named extras and groups, each with the name that brings it."""
        from packaging.dependency_groups import resolve_dependency_groups

        wanted: list[tuple[str, str | None]] = [(line, None) for line in project.dependencies]
        groups = self.groups
        # A name that is both an extra's and a group's selects both.
        for name in sorted(set(map(canonicalize_name, names))):
            if name in groups:
                try:
                    wanted += [(line, name) for line in resolve_dependency_groups(groups, name)]
                except ExceptionGroup as errors:
                    raise InputError(f"{self}: {errors.exceptions[0]}") from None
            if name in project.extras or name not in groups:
                wanted.append((f"{project.name or 'self'}[{name}]", None))
        seen: set[str] = set()
        for line, brought_by in wanted:
            requirement = self.parse(line)
            if canonicalize_name(requirement.name) != (project.name or "self"):
                yield line, brought_by
                continue
            for name in sorted(set(map(canonicalize_name, requirement.extras)) - seen):
                seen.add(name)
                if name not in project.extras:
                    known = [*project.extras, *groups]
                    raise InputError(f"{self}: there is no extra `{name}`. {suggest(name, known)}")
                lines = project.extras[name]
                wanted += [(_with_marker(self.parse(each), requirement.marker, each), name) for each in lines]

    def parse(self, line: str) -> Requirement:
        try:
            return Requirement(line)
        except InvalidRequirement as error:
            raise InputError(
                f"{self}: `{line}` is not a requirement: {str(error).splitlines()[0]}."
            ) from None

    def redirect(self, line: str, brought_by: str | None, image: dict[str, str], into: Contents) -> str:
        """The requirement as [tool.uv.sources] has it. A path is absolute."""
        requirement = self.parse(line)
        name = canonicalize_name(requirement.name)
        for owner in (self, self.workspace):
            sources = owner.tool("uv").get("sources", {})
            entries = {canonicalize_name(key): each for key, each in sources.items()}
            if name in entries:
                break
        else:
            return line
        for source in entries[name] if isinstance(entries[name], list) else [entries[name]]:
            only_for = source.get("extra") or source.get("group")
            if only_for and canonicalize_name(only_for) != brought_by:
                continue
            if "marker" in source and not Marker(source["marker"]).evaluate(image):
                continue
            if "index" in source:
                into.sources = into.sources.over(Sources(explicit=((name, self._index(source["index"])),)))
                return line
            requirement.url, requirement.specifier = owner._url(name, source), SpecifierSet()
            return str(requirement)
        return line

    def _index(self, name: str) -> str:
        for owner in (self, self.workspace):
            for index in owner.tool("uv").get("index", ()):
                if index.get("name") == name:
                    return settings.read_index_url(index, owner.folder)
        raise InputError(
            f"{self}: [tool.uv.sources] names the index `{name}`, which [[tool.uv.index]] lacks."
        )

    def _url(self, name: str, source: dict[str, Any]) -> str:
        fragment = f"#subdirectory={source['subdirectory']}" if source.get("subdirectory") else ""
        if "git" in source and not source.get("lfs"):
            reference = source.get("rev") or source.get("tag") or source.get("branch")
            return f"git+{source['git'].removeprefix('git+')}{f'@{reference}' if reference else ''}{fragment}"
        if "url" in source:
            return f"{source['url']}{fragment}"
        if "path" in source and source.get("package", True):
            return Path(os.path.normpath(self.folder / source["path"])).as_uri()
        for member in self.workspace.members if source.get("workspace") else ():
            if Pyproject.read(member).name == name:
                return member.as_uri()
        raise InputError(
            f"{self}: jaxstack cannot follow the source of {name}. Run `uv lock`, and use that lock."
        )

    def add_settings(self, into: Contents, image: dict[str, str]) -> None:
        """What [tool.uv] says about resolving. As in uv, the workspace's top has the say."""
        for tool in ("poetry", "pdm"):
            if self.tool(tool).get("source"):
                raise InputError(
                    f"{self}: only {tool} knows which packages come from [[tool.{tool}.source]]. Lock the "
                    "project with it, and keep poetry.lock or pylock.toml beside this file."
                )
        top = self.workspace
        self.refuse_other_platform(image)
        path, uv = top.find_uv_settings()
        uv = top.tool("uv") | uv
        uv |= uv.get("pip", {})
        is_dated = uv.get("exclude-newer") or any(each.get("exclude-newer") for each in uv.get("index", ()))
        if is_dated or uv.get("no-sources"):
            key = "exclude-newer" if is_dated else "no-sources"
            advice = "Set `as_of` or `dates` in the matrix" if is_dated else "Remove it"
            raise InputError(
                f"{os.path.relpath(path)}: jaxstack cannot honour uv's `{key}`. {advice}, or run "
                "`uv lock` so that the lock is used."
            )
        for owner in (self, top):
            into.sources = into.sources.over(settings.read_uv_table(owner.tool("uv"), owner.folder))
        into.sources = into.sources.over(settings.read_uv_table(uv, path.parent))
        kinds: dict[Any, str] = {"constraint": "constraint-dependencies", "override": "override-dependencies"}
        for kind, key in kinds.items():
            lines = [top.redirect(line, None, image, into) for line in _lines(uv, key)]
            into.lines += [Line(line, str(top), top.folder, kind) for line in lines]
        into.exclude += map(canonicalize_name, _lines(uv, "exclude-dependencies"))
        into.resolution = into.resolution or uv.get("resolution")
        into.prereleases |= uv.get("prerelease") == "allow"
        only_binary = _packages(uv, "no-build") | _packages(uv, "only-binary")
        into.formats |= Formats(_packages(uv, "no-binary"), only_binary)

    def logins(self) -> tuple[str, ...]:
        """Those in its URLs, and those that uv's and Poetry's variables give for its named indexes."""
        top = self.workspace
        found = [settings.read_index_url(each, top.folder) for each in top.tool("uv").get("index", ())]
        for source in self.tool("poetry").get("source", ()):
            found.append(settings.add_login(source.get("url", ""), f"POETRY_HTTP_BASIC_{source['name']}"))
        return tuple(match[0] for url in (*found, *self.list_urls()) if (match := urls.LOGIN.match(url)))


def list_names(lines: Iterable[str]) -> set[str]:
    return {canonicalize_name(re.split(r"[^\w.-]", line.strip())[0]) for line in lines}


def _lines(uv: dict[str, Any], key: str) -> tuple[str, ...]:
    """Without the tables, which are about the dependencies of one package."""
    return tuple(line for line in uv.get(key, ()) if not isinstance(line, dict))


def _with_marker(requirement: Requirement, marker: Marker | None, line: str) -> str:
    if not marker:
        return line
    requirement.marker = Marker(f"({requirement.marker}) and ({marker})") if requirement.marker else marker
    return str(requirement)


def _packages(uv: dict[str, Any], key: str) -> frozenset[str]:
    value = uv.get(key) or []
    names = [*([ALL] if value is True else value), *uv.get(f"{key}-package", ())]
    return frozenset(name if name == ALL else canonicalize_name(name) for name in names)
