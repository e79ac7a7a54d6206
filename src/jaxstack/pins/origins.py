"""Where a pin's package comes from, if not from a package index."""

from dataclasses import dataclass
from urllib.parse import parse_qs, quote, unquote, urlsplit


@dataclass(frozen=True)
class Archive:
    """A wheel or source archive at an http(s) URL."""

    url: str
    fragment: str = ""

    @property
    def filename(self) -> str:
        return unquote(urlsplit(self.url).path).rpartition("/")[2]

    def __str__(self) -> str:
        return self.url + self.fragment


@dataclass(frozen=True)
class Git:
    url: str
    commit: str
    fragment: str = ""

    @property
    def needs_lfs(self) -> bool:
        """As uv marks a source with `lfs = true`."""
        return parse_qs(self.fragment[1:]).get("lfs") == ["true"]

    def __str__(self) -> str:
        return f"git+{self.url}@{self.commit}{self.fragment}"


@dataclass(frozen=True)
class Local:
    """A project's folder, a wheel or a source archive, by its path from the matrix's folder."""

    path: str

    def __str__(self) -> str:
        return f"file:{quote(self.path)}"


Origin = Archive | Git | Local


def parse(text: str) -> Origin:
    url, mark, fragment = text.partition("#")
    if url.startswith("git+"):
        repository, _, commit = url.removeprefix("git+").rpartition("@")
        return Git(repository, commit, mark + fragment)
    return Local(unquote(urlsplit(text).path)) if url.startswith("file:") else Archive(url, mark + fragment)


def subdirectory(origin: Origin | None) -> str:
    """The folder of an archive or repository that holds the project."""
    fragment = origin.fragment if isinstance(origin, Archive | Git) else ""
    return parse_qs(fragment[1:]).get("subdirectory", [""])[0]
