"""Stack -> Declared: reading the matrix's requirements and the project's files."""

import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, unquote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaxstack.cache import Cache, key_of
from jaxstack.errors import InputError, suggest
from jaxstack.index import lockfiles, tags, urls
from jaxstack.index.settings import Sources
from jaxstack.matrix import Stack, values, variables
from jaxstack.readers import backend, projectsettings
from jaxstack.readers.contents import Contents, Line
from jaxstack.readers.declared import Declared, ProjectLock, ProjectSetting, ProjectUse
from jaxstack.readers.pyproject import LOCKS, Pyproject
from jaxstack.solver.problem import INSTALLERS, LocalProject
from jaxstack.source.packages import PROJECT_FILES

_SECRET_QUERY = re.compile(
    r"://\S*[?&][\w-]*(token|key|secret|password|sig|signature)=(?!\$\{)", re.IGNORECASE
)
_LOCAL = re.compile(r"(?P<name>[\w.\[\], -]+@\s*)?(?:file:(?://)?)?(?P<path>[^\[;]+?)\s*(?P<rest>[\[;].*)?")
_OF_THE_IMAGE = re.compile(r"PATH|LD_|PYTHON|PIP_|UV_|HOME|TMPDIR|SSL_|VIRTUAL_ENV|GIT_|XDG_|(?i:.*_proxy$)")
"""Variables that would break or misdirect a tool on the host."""


def read(cache: Cache, stack: Stack) -> Declared:
    try:
        return _Reader(cache, stack).read()
    except (KeyError, TypeError, AttributeError) as error:
        if not (stack.requirements or any(map(values.is_location, stack.packages))):
            raise
        raise InputError(
            f"{stack.where('requirements')}: a pyproject.toml has a missing or mistyped value: {error}"
        ) from None


class _Reader:
    def __init__(self, cache: Cache, stack: Stack) -> None:
        self.cache, self.stack = cache, stack
        self.image = tags.marker_environment(stack.python, stack.platform)
        self.contents = Contents(sources=Sources(first=tuple(map(urls.with_braces, stack.indexes))))
        names = [name for name in stack.env if not _OF_THE_IMAGE.match(name)]
        self.env = {name: variables.expand(name, stack.env[name], "") for name in names}
        self.locks: list[ProjectLock] = []
        self.projects: dict[str, LocalProject] = {}
        self.project_settings: list[ProjectSetting] = []
        self.build_constraints: list[str] = []
        self.digests: list[str] = []
        self.computed: list[str] = []

    def read(self) -> Declared:
        stack, contents, device = self.stack, self.contents, self.stack.device
        first = [f"jax[{device.name}]=={stack.jax}" if device.plugins else f"jax=={stack.jax}"]
        if stack.plugin_version:
            first.append(f"{device.plugins[0]}=={stack.plugin_version}")
        root, where = stack.root, stack.where
        of_matrix = [Line(urls.with_braces(text), where("packages"), root) for text in stack.packages]
        contents.lines += of_matrix
        for text in stack.overrides:
            contents.lines.append(Line(urls.with_braces(text), where("overrides"), root, "override"))
        for entry in stack.requirements:
            self._add_file(entry)

        found, hashes = self._collect_lines()
        exclude = tuple(sorted({*stack.exclude, *contents.exclude}))
        if clash := set(exclude) & {*device.held, *INSTALLERS}:
            raise InputError(f"{stack.where('exclude')}: {stack.name} cannot do without {min(clash)}.")
        return replace(
            self._declare(),
            requirements=tuple(dict.fromkeys([*first, *found["requirement"], *INSTALLERS])),
            constraints=tuple(found["constraint"]),
            overrides=tuple(found["override"]),
            exclude=exclude,
            prereleases=contents.prereleases,
            local_projects=tuple(self.digests),
            resolution=stack.resolution if "resolution" in stack.places else contents.resolution or "highest",
            locks=tuple(dict.fromkeys(self.locks)),
            projects=self.projects,
            hashes=hashes,
            formats=contents.formats,
            from_files=tuple(text for text, line in found["requirement"].items() if line not in of_matrix),
            settings=(*self._settings(hashes), *self.computed),
            project_settings=tuple(dict.fromkeys(self.project_settings)),
            notes=tuple(contents.notes),
        )

    def _collect_lines(self) -> tuple[dict[str, dict[str, Line]], dict[str, tuple[str, ...]]]:
        """The lines of each kind by their portable text, and what `--hash` allows for each."""
        stack, contents = self.stack, self.contents
        inherited = stack.parent.packages if stack.parent and stack.workload else ()
        found: dict[str, dict[str, Line]] = {"requirement": {}, "constraint": {}, "override": {}}
        hashes: dict[str, tuple[str, ...]] = {}
        # A local project adds lines of its own as it is read.
        while contents.lines:
            lines, contents.lines = sorted(contents.lines, key=lambda line: line.text in inherited), []
            for line in lines:
                if portable := self._make_portable(line):
                    found[line.kind].setdefault(portable, line)
                    hashes |= {portable: line.hashes} if line.hashes else {}
        return found, hashes

    def _declare(self) -> Declared:
        stack = self.stack
        declared = Declared(stack.root, stack.python, stack.platform, stack.as_of, (), dates=stack.dates)
        limits = tuple(dict.fromkeys(self.build_constraints))
        return replace(declared, sources=self.contents.sources, env=self.env, build_constraints=limits)

    def _settings(self, hashes: dict[str, tuple[str, ...]]) -> Iterable[str]:
        sources, formats = self.contents.sources, self.contents.formats
        listed: dict[str, Iterable[str]] = {
            "default": filter(None, [sources.default]),
            "first": sources.first,
            "extra": sources.extra,
            "links": sources.find_links,
            "no-binary": sorted(formats.no_binary),
            "only-binary": sorted(formats.only_binary),
            **{f"index of {name}": [url] for name, url in sources.explicit},
            **{f"hashes of {line}": allowed for line, allowed in hashes.items()},
        }
        for key, each in ((key, each) for key, items in listed.items() for each in items):
            is_path = each.startswith("/")
            yield f"{key}: {os.path.relpath(each, self.stack.root) if is_path else urls.without_logins(each)}"
        yield from (f"{each.key} of {each.package}: {each.digest}" for each in self.project_settings)
        flags = {"no-index": sources.no_index, "best-match": sources.best_match}
        yield from (name for name, on in (flags | {"prefer-binary": formats.prefer_binary}).items() if on)

    def _add_file(self, entry: str) -> None:
        """An entry of `requirements`: a requirements file, or a pyproject.toml or lock with `[extra,...]`."""
        where = self.stack.where("requirements")
        match = re.fullmatch(r"(.*\.(?:toml|lock))\s*\[(.*)\]", entry)
        name, selected = (match[1], re.findall(r"[\w.-]+", match[2])) if match else (entry, [])
        path = self.stack.root / name
        if not path.is_file():
            raise InputError(f"{where}: there is no file {name} beside the matrix.")
        if path.suffix.lower() in (".yml", ".yaml"):
            raise InputError(
                f"{where}: {name} is a conda environment, and an image's Python packages come from wheels. "
                "List them in a requirements.txt, and programs from conda-forge in `tools`."
            )
        if path.name in LOCKS or lockfiles.PYLOCK.fullmatch(path.name):
            self._add_lock(path, Pyproject.read(path.parent), selected, "as locked")
        elif path.suffix.lower() == ".toml":
            self._add_pyproject(Pyproject.read(path.parent, path.name), selected)
        elif path.name in ("Pipfile", "Pipfile.lock", "pdm.lock", "pixi.lock", "setup.py", "setup.cfg"):
            raise InputError(
                f"{where}: jaxstack cannot read {path.name}. Export a pylock.toml or requirements.txt, or "
                "list a package's folder in `packages`."
            )
        else:
            from jaxstack.readers import requirementsfile

            requirementsfile.read(path, self.contents)

    def _add_pyproject(self, pyproject: Pyproject, selected: list[str]) -> None:
        if lock := pyproject.lock:
            self._add_lock(lock, pyproject, selected, "left out")
            return
        self._add_settings(pyproject)
        for text, brought_by in pyproject.select(self._describe(pyproject), selected):
            redirected = pyproject.redirect(text, brought_by, self.image, self.contents)
            self.contents.lines.append(Line(redirected, str(pyproject), pyproject.folder, is_named=False))

    def _add_settings(self, pyproject: Pyproject) -> None:
        pyproject.add_settings(self.contents, self.image)
        self._add_build_settings(pyproject, None)

    def _add_build_settings(self, pyproject: Pyproject, lock: Path | None) -> None:
        self.project_settings += projectsettings.read(pyproject, lock, self.env)
        self.build_constraints += pyproject.build_constraints

    def _add_lock(self, path: Path, pyproject: Pyproject, selected: list[str], project: ProjectUse) -> None:
        files = [path, *(member / "pyproject.toml" for member in pyproject.workspace.members)]
        digest = _hash_files(each for each in files if each.is_file())[:16]
        names = tuple(sorted(set(map(canonicalize_name, selected))))
        shown = [os.path.relpath(each, self.stack.root) for each in (path, pyproject.folder)]
        label = f"{shown[0]} for {shown[1]}[{','.join(names)}], the project {project}, {digest}"
        path = Path(os.path.normpath(path))
        self.locks.append(ProjectLock(path, pyproject.folder, names, project, label))
        self.contents.sources = self.contents.sources.over(Sources(locks=(path,), logins=pyproject.logins()))
        self._add_build_settings(pyproject, path)
        if path.name == "uv.lock":
            pyproject.refuse_other_platform(self.image)
            # 0.3.0 took only one of an extra and a group of the same name. This makes such a lock stale.
            static = pyproject.static()
            groups = [name for name in names if name in pyproject.groups]
            both = [name for name in groups if not static or name in static.extras]
            self.computed += [f"extra and group: {name}" for name in both]

    def _describe(self, pyproject: Pyproject) -> LocalProject:
        if static := pyproject.static():
            return static
        if not any((pyproject.folder / name).exists() for name in PROJECT_FILES):
            raise InputError(f"{pyproject}: it lists no dependencies under [project].")
        path = os.path.relpath(pyproject.folder, self.stack.root)
        project = backend.ask(self.cache, self.stack, self._declare(), path)
        self.computed.append(f"{path}: {key_of(project.dependencies, project.extras)}")
        return project

    def _make_portable(self, line: Line) -> str | None:
        """The requirement in its usual spelling, with a local path as `file:` from the matrix's folder.

        None for a project that has a lock of its own, which takes its place.
        """
        if _SECRET_QUERY.search(line.text):
            raise InputError(
                f"{line.where}: this URL has a secret in its query, which the lock would hold. Write "
                "`${VARIABLE}` in its place."
            )
        if urls.OTHER_LOGIN.search(urls.without_logins(line.text)):
            raise InputError(
                f"{line.where}: remove this URL's login. Only http(s) takes one, and ssh a user name."
            )
        if logins := tuple(match[0] for match in urls.LOGIN.finditer(line.text)):
            self.contents.sources = self.contents.sources.over(Sources(logins=logins))
        try:
            text = values.requirement(urls.without_logins(line.text))
        except ValueError as error:
            raise InputError(f"{line.where}: {error}") from None
        location = text if values.is_location(text) else Requirement(text).url
        if not location:
            requirement = Requirement(text)
            requirement.name = canonicalize_name(requirement.name)
            return str(requirement)
        if re.match(r"(?!file:)[a-z][a-z0-9+]*://|(git\+)?\$\{", location):
            if not re.match(r"https?://|git\+|\$\{", location):
                raise InputError(
                    f"{line.where}: `{text}`: a URL must be an http(s) archive or start with git+."
                )
            if line.hashes and location.startswith("git+"):
                raise InputError(f"{line.where}: a git repository has no hash. Name a commit instead.")
            return text
        return self._locate(text, line)

    def _locate(self, text: str, line: Line) -> str | None:
        """Find and read the local file or project that `text` names."""
        match = _LOCAL.fullmatch(text)
        assert match
        written = unquote(match["path"]) if "file:" in text else match["path"]
        written = re.sub(r"^/?\$\{PROJECT_ROOT\}", ".", written)
        written = urls.VARIABLE.sub(lambda variable: os.environ.get(variable[1], variable[0]), written)
        # pip reads paths from where it is run: the file's own folder, or the top of the project.
        for path in (line.folder / written, self.stack.root / written):
            if path.is_file() or any((path / name).is_file() for name in PROJECT_FILES):
                name, rest = match["name"] or "", match["rest"] or ""
                extras = re.findall(r"\[(.*?)\]", name + rest.partition(";")[0])
                if not self._add_local(path, line, re.findall(r"[\w.-]+", " ".join(extras))):
                    return None
                return f"{name}file:{quote(os.path.relpath(path, self.stack.root))}{rest.replace(';', ' ;')}"
        raise InputError(
            f"{line.where}: {written} is not a wheel, an archive or a folder with a Python project."
        )

    def _add_local(self, path: Path, line: Line, extras: list[str]) -> bool:
        """Returns whether the resolver is to be given the path."""
        if path.is_file():
            content = path.read_bytes()
            if line.hashes and hashlib.sha256(content).hexdigest() not in line.hashes:
                raise InputError(f"{line.where}: {path.name} does not have a hash that `--hash` allows.")
            self.digests.append(_hash_files([path]))
            return True
        pyproject, relative = Pyproject.read(path), os.path.relpath(path, self.stack.root)
        is_named = line.kind == "requirement" and line.is_named
        if is_named and (lock := pyproject.lock):
            self._add_lock(lock, pyproject, extras, "installed")
            return False
        self.digests.append(_hash_files(path / name for name in PROJECT_FILES if (path / name).is_file()))
        if relative not in self.projects:
            if is_named:
                self._add_settings(pyproject)
            self.projects[relative] = described = self._describe(pyproject)

            def lines(texts: Iterable[str], extra: str | None) -> tuple[str, ...]:
                redirected = [pyproject.redirect(text, extra, self.image, self.contents) for text in texts]
                found = (Line(text, str(pyproject), pyproject.folder, is_named=False) for text in redirected)
                return tuple(self._make_portable(each) or "" for each in found)

            known = len(self.digests)
            optional = {extra: lines(texts, extra) for extra, texts in described.extras.items()}
            project = replace(described, dependencies=lines(described.dependencies, None), extras=optional)
            self.projects[relative] = project
            self.computed += self.digests[known:]
            del self.digests[known:]
        offered = self.projects[relative].extras
        if unknown := sorted(set(map(canonicalize_name, extras)) - set(offered)):
            raise InputError(
                f"{line.where}: {relative} has no extra `{unknown[0]}`. {suggest(unknown[0], offered)}"
            )
        return True


def _hash_files(paths: Iterable[Path]) -> str:
    return key_of([path.read_bytes().replace(b"\r\n", b"\n").hex() for path in paths])
