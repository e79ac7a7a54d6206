"""A project's requirements files, read by pip's own parser."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pip._internal.exceptions import PipError
from pip._internal.models.format_control import FormatControl
from pip._internal.models.release_control import ReleaseControl
from pip._internal.req import req_file

from jaxstack.errors import InputError
from jaxstack.index import settings, urls
from jaxstack.index.formats import Formats
from jaxstack.index.settings import Sources
from jaxstack.readers.contents import Contents, Line

MAX_BYTES = 4 << 20
MAX_FILES = 200
_UNSUPPORTED = {"config_settings": "--config-settings", "features_enabled": "--use-feature"}
_HAS_URL = re.compile(r"://|@\s*\$\{|(-i|-f|index-url|find-links)[\s=]*\$\{")


def read(path: Path, into: Contents) -> None:
    parser, start, needs_hashes = _Parser(), len(into.lines), False
    try:
        for line in parser.parse(str(path), constraint=False):
            _add(line, into)
            needs_hashes |= bool(line.opts.require_hashes)
    except PipError as error:
        raise InputError(f"{path}: {error}") from None
    if parser.releases.only_final or parser.releases.all_releases - {":all:"}:
        raise InputError(
            f"{path}: jaxstack cannot honour --only-final or --all-releases for single packages. Name the "
            "pre-release in its requirement, or use --pre."
        )
    for each in into.lines[start:] if needs_hashes else ():
        if each.kind == "requirement" and not each.hashes:
            raise InputError(f"{each.where}: the file has --require-hashes, and this line has no --hash.")
    into.prereleases |= bool(parser.releases.all_releases)
    into.formats |= Formats(frozenset(parser.formats.no_binary), frozenset(parser.formats.only_binary))


def read_text(path: Path) -> str:
    """Decoded as pip would."""
    try:
        return req_file.get_file_content(str(path), None)[1]  # type: ignore[arg-type]
    except (PipError, UnicodeError) as error:
        raise InputError(f"{path}: {error}") from None


class _Parser(req_file.RequirementsFileParser):
    """pip's parser, held to local files of a bounded size and number, with the line in every error."""

    def __init__(self) -> None:
        self._files = 0
        self.formats, self.releases = FormatControl(), ReleaseControl()
        finder: Any = SimpleNamespace(format_control=self.formats, release_control=self.releases)
        self._parse_line = req_file.get_line_parser(finder)
        self._no_options = self._parse_line("")[1]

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
        for number, line in _lines(read_text(path)):
            try:
                if line.startswith("-") or " -" in line:
                    yield req_file.ParsedLine(filename, number, *self._parse_line(line), constraint)
                else:  # pip makes a new option parser for each line, which is slow.
                    yield req_file.ParsedLine(filename, number, line, self._no_options, constraint)
            except req_file.OptionParsingError as error:
                reason = error.msg.strip().splitlines()[-1].rpartition("error: ")[2]
                raise InputError(f"{path}:{number}: {reason}") from None


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """As pip has them, except that the variables in a URL stay as they are written."""
    for number, line in req_file.ignore_comments(req_file.join_lines(enumerate(text.splitlines(), start=1))):
        values = [os.environ.get(name, "") for name in urls.VARIABLE.findall(line)]
        if _HAS_URL.search(line) or any("://" in value for value in values):
            yield number, line
        else:
            yield from req_file.expand_env_variables([(number, line)])


def _add(line: req_file.ParsedLine, into: Contents) -> None:
    folder, options, where = Path(line.filename).parent, line.opts, f"{line.filename}:{line.lineno}"
    for name, option in _UNSUPPORTED.items():
        if getattr(options, name, None):
            raise InputError(f"{where}: jaxstack cannot honour {option}. Remove it, or give a built wheel.")
    hashes = options.hashes or {}
    if hashes and (line.requirement is None or "sha256" not in hashes):
        raise InputError(f"{where}: --hash must follow a requirement on its line, and give a sha256.")
    if line.requirement is None:
        _add_options(options, folder, where, into)
        return
    if options.index_url or options.extra_index_urls or options.find_links or options.no_index:
        raise InputError(f"{where}: pip ignores an index option after a requirement. Give it its own line.")
    allowed = tuple(sorted(each.lower() for each in hashes.get("sha256", ())))
    kind: Any = "constraint" if line.constraint else "requirement"
    into.lines.append(Line(line.requirement, where, folder, kind, allowed))


def _add_options(options: Any, folder: Path, where: str, into: Contents) -> None:
    if options.index_url and into.sources.extra:
        into.notes.append(f"{where}: as with pip, --index-url replaces the --extra-index-url before it.")
        into.sources = replace(into.sources, extra=())
    added = Sources(
        extra=tuple(options.extra_index_urls or ()),
        find_links=tuple(_links(link, folder, where) for link in options.find_links or ()),
        no_index=bool(options.no_index),
        trusted_hosts=tuple(options.trusted_hosts or ()),
    )
    into.sources = replace(into.sources.over(added), default=options.index_url or into.sources.default)
    into.prereleases |= bool(options.pre)
    into.formats |= Formats(prefer_binary=bool(options.prefer_binary))


def _links(link: str, folder: Path, where: str) -> str:
    """pip looks for a path beside the file, and then where it is run."""
    if "://" in link or link.startswith("${"):
        return link
    for start in (folder, Path()):
        if Path(found := settings.resolve_location(link, start)).exists():
            return found
    raise InputError(f"{where}: there is no {link} to find packages in.")
