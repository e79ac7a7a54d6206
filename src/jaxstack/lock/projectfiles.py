"""A project's requirements files, read by pip's own parser, and its pyproject.toml."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pip._internal.exceptions import PipError
from pip._internal.req import req_file

from jaxstack.errors import InputError, suggest
from jaxstack.index.settings import Sources

MAX_BYTES = 4 << 20
MAX_FILES = 200


@dataclass(frozen=True)
class Line:
    text: str
    where: str
    folder: Path
    """Of the file that holds it."""
    constraint: bool = False


@dataclass
class Contents:
    lines: list[Line] = field(default_factory=list)
    sources: Sources = field(default_factory=Sources)
    prereleases: bool = False


def read(root: Path, entry: str, where: str, into: Contents) -> None:
    """Add an entry of `requirements:`, which is a requirements file or `pyproject.toml[extra,...]`."""
    name, _, extras = entry.removesuffix("]").partition("[") if ".toml[" in entry else (entry, "", "")
    path = root / name
    if not path.is_file():
        raise InputError(f"{where}: there is no file {name} beside the matrix.")
    if path.suffix.lower() == ".toml":
        into.lines += _pyproject(path, re.findall(r"[\w.-]+", extras))
        return
    try:
        for line in _Parser().parse(str(path), constraint=False):
            _add(line, into)
    except PipError as error:
        raise InputError(f"{path}: {error}") from None


def text_of(path: Path) -> str:
    """Decoded as pip would."""
    try:
        return req_file.get_file_content(str(path), None)[1]  # type: ignore[arg-type]
    except (PipError, UnicodeError) as error:
        raise InputError(f"{path}: {error}") from None


class _Parser(req_file.RequirementsFileParser):
    """pip's parser, held to local files of a bounded size and number, with the line in every error."""

    def __init__(self) -> None:
        self._files = 0
        self._parse_line = req_file.get_line_parser(None)

    def _parse_file(self, filename: str, constraint: bool) -> Any:
        self._files += 1
        if "://" in filename:
            raise InputError(f"{filename} could change without its lock knowing. Keep a copy in the project.")
        path = Path(filename)
        if not path.is_file():
            raise InputError(f"{path}: no such requirements file.")
        if self._files > MAX_FILES or path.stat().st_size > MAX_BYTES:
            raise InputError(
                f"{path}: requirements may span {MAX_FILES} files of {MAX_BYTES >> 20} MiB at most."
            )
        for number, line in req_file.preprocess(text_of(path)):
            try:
                yield req_file.ParsedLine(filename, number, *self._parse_line(line), constraint)
            except req_file.OptionParsingError as error:
                reason = error.msg.strip().splitlines()[-1].rpartition("error: ")[2]
                raise InputError(f"{path}:{number}: {reason}") from None


def _add(line: req_file.ParsedLine, into: Contents) -> None:
    folder, options = Path(line.filename).parent, line.opts
    if line.requirement is not None:
        into.lines.append(Line(line.requirement, f"{line.filename}:{line.lineno}", folder, line.constraint))
        return
    links = tuple(link if "://" in link else str(folder / link) for link in options.find_links or ())
    extra = tuple(options.extra_index_urls or ())
    into.sources = Sources(options.index_url, extra, links, best_match=bool(extra)).over(into.sources)
    into.prereleases |= bool(options.pre)


def _pyproject(path: Path, extras: list[str]) -> Iterator[Line]:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    project = table.get("project")
    if project is None or "dependencies" in project.get("dynamic", []):
        raise InputError(
            f"{path}: its dependencies are not listed under [project]. List its folder in `packages`."
        )
    optional = project.get("optional-dependencies", {})
    own_extras = re.compile(rf"{re.escape(project.get('name', ''))}\s*\[(.*)\]", re.IGNORECASE)
    wanted, seen = [*project.get("dependencies", []), f"{project.get('name', '')}[{','.join(extras)}]"], set()
    for requirement in wanted:
        if not (match := own_extras.fullmatch(str(requirement))):
            yield Line(str(requirement), str(path), path.parent)
            continue
        for extra in re.findall(r"[\w.-]+", match[1]):
            if extra not in optional:
                raise InputError(f"{path}: there is no extra `{extra}`. {suggest(extra, optional)}")
            if extra not in seen:
                seen.add(extra)
                wanted += optional[extra]
