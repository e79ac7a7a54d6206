"""Running uv or pip-tools on a Problem, with each package's origin chosen by index/choice.py."""

import json
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache as memoized
from itertools import compress
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from uv import find_uv_bin

from jaxstack import conda
from jaxstack.cache import Cache
from jaxstack.errors import InputError, JaxstackError, redact
from jaxstack.host import parallel, platforms, process
from jaxstack.index import server, tags, urls
from jaxstack.index.choice import Chooser, Rules
from jaxstack.index.client import Index
from jaxstack.index.formats import Formats
from jaxstack.matrix import values
from jaxstack.pins import format, origins
from jaxstack.pins.format import Pin
from jaxstack.pins.origins import Git, Local
from jaxstack.solver import toolenv
from jaxstack.solver.problem import INSTALLERS, Problem

PIP_TOOLS = ("pip-tools==7.7.*", "pip==26.3.*")
_UNAVAILABLE = re.compile(r"([\w.-]+)\S* was not found|(?:no versions? of|distribution found for) ([\w.-]+)")
_NO_SOLUTION = re.compile(r"No solution found when resolving dependencies:? (?:cause: )?(.*?)( hint:|$)")
_UNDATED = "is missing an upload date"
"""In uv's warning about a file on the default index."""


class UnsatisfiableError(InputError):
    """No set of versions meets the requirements."""


def solve(
    cache: Cache, index: Index, problem: Problem, keep: Iterable[Pin] = (), hints: Iterable[Pin] = ()
) -> dict[str, Pin]:
    """The problem's pins, with the versions in `keep` wherever they fit.

    `hints` come before those, but only within the origin that a package would have without them.
    """
    pins = _resolve(cache, index, problem, _select_preferable(keep), _select_preferable(hints))
    if problem.locked:
        pins |= problem.locked
        for name, pin in pins.items():
            pins[name] = replace(pin, via=tuple(user for user in pin.via if user in pins))
    changed = {name: pin for name, pin in pins.items() if not _has_files_of(pin, problem.installed.get(name))}
    return format.by_name({**problem.installed, **changed}.values())


def _select_preferable(pins: Iterable[Pin]) -> dict[str, Pin]:
    return {pin.name: pin for pin in pins if isinstance(pin.origin, Git | None)}


def _has_files_of(pin: Pin, other: Pin | None) -> bool:
    return bool(other and not pin.origin and other.version == pin.version and {*other.hashes} & {*pin.hashes})


def _resolve(
    cache: Cache, index: Index, problem: Problem, keep: dict[str, Pin], hints: dict[str, Pin]
) -> dict[str, Pin]:
    """Run the resolver until every package's origin is settled."""
    assert problem.as_of, "the date is never dropped"
    chooser = _make_chooser(cache, index, problem, shows_all=problem.resolver != "uv")
    with parallel.Pool(parallel.CONNECTIONS) as pool:
        while True:
            undecided = set(compress(hints, pool.each(chooser.is_undecided, hints)))
            usable = {name: pin for name, pin in hints.items() if name not in undecided}
            outcome, pins = _run(cache, chooser, problem, (keep | usable).values())
            if _UNDATED in outcome.stderr and chooser.show_all():
                continue
            if outcome.status:
                error = _diagnose(index, outcome)
                words = re.findall(r"[\w.-]+", str(error))
                if isinstance(error, UnsatisfiableError) and chooser.allow_source(words):
                    continue
                raise error
            listed = [pin for pin in pins if not pin.origin]
            if not any(pool.each(lambda pin: chooser.record_pick(pin.name, Version(pin.version)), listed)):
                return {pin.name: _make_portable(chooser, problem, pin) for pin in pins}


def install(cache: Cache, index: Index, problem: Problem, pins: Iterable[Pin], *options: str) -> None:
    """Install exactly these pins on the host. uv's `options` say where."""
    chooser = _make_chooser(cache, index, problem, shows_all=False)
    lines = "".join(_expand(str(pin), problem, {}) for pin in pins)
    command = [find_uv_bin(), "pip", "install", "--no-deps", "--requirement=-", *options]
    with server.serve(chooser) as url:
        process.capture(command, stdin=lines.encode(), env=_environment(chooser, url)).check("uv")


def find_newest(cache: Cache, index: Index, problem: Problem) -> dict[str, str]:
    """The newest version that each named requirement and its date allow, whatever that version needs."""
    alone = replace(problem, requirements=tuple(map(str, problem.named())), constraints=(), overrides=())
    chooser = _make_chooser(cache, index, alone, shows_all=False)
    _, pins = _run(cache, chooser, replace(alone, resolver="uv", no_deps=True), (), "--no-build")
    return {pin.name: pin.version for pin in pins if not chooser.is_undecided(pin.name)}


def _make_chooser(cache: Cache, index: Index, problem: Problem, *, shows_all: bool) -> Chooser:
    named = {line: Requirement(line) for line in problem.hashes if not values.is_location(line)}
    image = tags.marker_environment(problem.python, problem.platform)
    hashes = {
        requirement.name: (requirement.specifier, problem.hashes[line])
        for line, requirement in named.items()
        if not requirement.url and (not requirement.marker or requirement.marker.evaluate(image))
    }
    control, prefers = index.options.format_control, index.options.prefer_binary
    of_pip = Formats(frozenset(control.no_binary), frozenset(control.only_binary), prefers)
    preference = memoized(lambda filename: tags.rank_file(filename, problem.python, problem.platform))
    rules = Rules(preference, problem.cutoff, problem.formats | of_pip, hashes)
    if problem.from_files and (index.fallback or ":all:" in rules.formats.no_binary):
        # A file's `--no-index` or `--no-binary :all:` is about its own packages, as for pip inside the image.
        of_stack = _find_stack_packages(cache, index, problem)
        wheels = frozenset(of_stack - rules.formats.no_binary if ":all:" in rules.formats.no_binary else ())
        rules = replace(rules, of_stack=of_stack, formats=rules.formats | Formats(only_binary=wheels))
    return Chooser(cache, index, rules, shows_all=shows_all)


def _find_stack_packages(cache: Cache, index: Index, problem: Problem) -> set[str]:
    """Those that the matrix brings, and not the project's files."""
    own = tuple(line for line in problem.requirements if line not in problem.from_files)
    alone = replace(problem, requirements=own, from_files=(), formats=Formats(), resolver="uv")
    asked = replace(problem, requirements=problem.from_files).named() if index.sources.no_index else []
    taken_over = {each.name for each in asked} - {"jax", "jaxlib", *INSTALLERS}
    return set(_resolve(cache, index, alone, {}, {})) - taken_over


def _environment(chooser: Chooser, url: str) -> dict[str, str]:
    """uv asks the Chooser first, and the default index only if the Chooser has no page."""
    default = url if chooser.shows_all else chooser.index.sources.default
    return toolenv.environment(chooser.index, PIP_INDEX_URL=url, UV_INDEX=url, UV_DEFAULT_INDEX=default)


def _run(
    cache: Cache, chooser: Chooser, problem: Problem, preferred: Iterable[Pin], *options: str
) -> tuple[process.Outcome, list[Pin]]:
    python, resolver = conda.fetch_tool(cache, f"python{problem.python}"), problem.resolver
    with cache.scratch() as scratch, server.serve(chooser) as url:
        stubs = {path: scratch / f"project-{number}" for number, path in enumerate(problem.projects)}

        def convert(line: str) -> str:
            return _expand(line, problem, stubs)

        files = {
            "requirements.in": problem.requirements,
            "constraints.txt": problem.constraints,
            "overrides.txt": problem.overrides,
            "excludes.txt": problem.exclude,
            "out.txt": [pin.requirement for pin in preferred],
        }
        for name, lines in files.items():
            (scratch / name).write_text("".join(f"{convert(line)}\n" for line in lines), "utf-8")
        _write_stubs(problem, stubs, convert)
        command = [*(_uv_command if resolver == "uv" else _pip_tools_command)(problem, python), *options]
        command += ["requirements.in", "--constraint=constraints.txt", "--output-file=out.txt"]
        command += ["--no-header", "--annotation-style=line", "--strip-extras"]
        env = _environment(chooser, url) | dict(problem.env)
        if resolver != "uv":  # pip-tools itself comes from the user's index.
            own = (*chooser.index.fallback, chooser.index.sources.default or url)[0]
            env |= {"UV_INDEX": "", "UV_DEFAULT_INDEX": own}
        outcome = process.capture(command, env=env, cwd=scratch)
        output = "" if outcome.status else urls.without_logins((scratch / "out.txt").read_text("utf-8"))
        real = {str(stub): os.path.normpath(problem.root / path) for path, stub in stubs.items()}
        stub_url = rf"(file://)?({re.escape(str(scratch))}/project-\d+)"
        said = re.sub(stub_url, lambda match: real[match[2]], outcome.stderr)
    of_stubs = {Local(stub): Local(path) for stub, path in real.items()}
    parsed = format.parse(output, f"{resolver}'s output").pins.values()
    pins = [replace(pin, origin=of_stubs[pin.origin]) if pin.origin in of_stubs else pin for pin in parsed]
    said = re.sub(r"warning: Requirements file .* does not contain any dependencies\n", "", said)
    return replace(outcome, stdout="", stderr=said.replace(url, "the index")), pins


def _write_stubs(problem: Problem, stubs: dict[str, Path], convert: Callable[[str], str]) -> None:
    """A resolver sees only a local project's metadata, so it neither builds it nor keeps an old answer."""

    def array(lines: Iterable[str]) -> str:
        return json.dumps([convert(line) for line in lines], ensure_ascii=False)

    for path, project in problem.projects.items():
        lines = ["[project]", f'name = "{project.name}"', f"version = {json.dumps(project.version or '0')}"]
        if project.requires_python:
            lines.append(f"requires-python = {json.dumps(project.requires_python)}")
        lines += [f"dependencies = {array(project.dependencies)}", "[project.optional-dependencies]"]
        lines += [f'"{extra}" = {array(each)}' for extra, each in project.extras.items()]
        stubs[path].mkdir()
        (stubs[path] / "pyproject.toml").write_text("\n".join(lines), "utf-8")


def _expand(line: str, problem: Problem, stubs: dict[str, Path]) -> str:
    def absolute(match: re.Match[str]) -> str:
        origin = origins.parse(match[2])
        assert isinstance(origin, Local)
        return match[1] + stubs.get(origin.path, problem.root / origin.path).as_uri()

    return re.sub(r"(^|@ ?)(file:(?!/)[^\s\[]+)", absolute, problem.sources.with_logins(line))


def _uv_command(problem: Problem, python: Path) -> list[str]:
    def cutoff(name: str = "") -> str:
        moment = problem.cutoff(name)
        return moment.isoformat() if moment else "false"

    # uv keeps a source's metadata whatever the variables were when it asked.
    lines = [line for line in problem.requirements if problem.env and not values.is_location(line)]
    sources = [requirement.name for requirement in map(Requirement, lines) if requirement.url]
    return [
        *(find_uv_bin(), "pip", "compile", "--no-sources", f"--python={python}"),
        f"--python-platform={problem.platform.machine}-manylinux_2_{platforms.GLIBC_MINOR}",
        f"--exclude-newer={cutoff()}",
        *(f"--exclude-newer-package={name}={cutoff(name)}" for name in problem.dates),
        *(f"--refresh-package={name}" for name in sources),
        *("--excludes=excludes.txt", "--overrides=overrides.txt", f"--resolution={problem.resolution}"),
        "--generate-hashes",
        *(["--no-deps"] if problem.no_deps else []),
        *(["--prerelease=allow"] if problem.prereleases else []),
    ]


def _pip_tools_command(problem: Problem, python: Path) -> list[str]:
    limits = {
        "`dates`": problem.dates,
        "`exclude`": problem.exclude,
        "`overrides`": problem.overrides,
        "`resolution`": problem.resolution != "highest",
        "local paths": problem.local_projects,
        "a platform other than the host's": problem.platform != platforms.native()
        or os.uname()[0] != "Linux",
    }
    if beyond := [what for what, used in limits.items() if used]:
        raise InputError(f"pip-tools cannot lock with {beyond[0]}. Remove `resolver: pip-tools` to use uv.")
    cutoff = problem.cutoff()
    assert cutoff
    has_archives = any("http" in line for line in problem.requirements if "://" in line)
    return [
        *(find_uv_bin(), "tool", "run", "--quiet", f"--python={python}"),
        *(f"--from={PIP_TOOLS[0]}", f"--with={PIP_TOOLS[1]}", "pip-compile", "--no-config", "--allow-unsafe"),
        *("--no-emit-index-url", "--no-emit-trusted-host", "--no-emit-options"),
        *("--cache-dir=cache", "--quiet"),
        f"--uploaded-prior-to={cutoff.isoformat()}",
        *(["--pre"] if problem.prereleases else []),
        # It downloads every platform's files to hash them, so it does that only where no index states a hash.
        *(["--generate-hashes"] if has_archives else []),
    ]


def _make_portable(chooser: Chooser, problem: Problem, pin: Pin) -> Pin:
    """The pin as a lock holds it: with no path of the host or variable's value, and its origin's hashes."""
    if isinstance(pin.origin, Local):
        return replace(pin, origin=Local(os.path.relpath(pin.origin.path, problem.root)), hashes=())
    if pin.origin:
        written = {_url_of(line): line for line in problem.list_lines() if _url_of(line)}
        url = redact(urls.restore_variables(str(pin.origin), written))
        allowed = problem.hashes.get(written.get(url, ""))
        if allowed and not set(pin.hashes) <= set(allowed):
            raise InputError(f"{url} does not have a hash that its `--hash` allows.")
        return replace(pin, origin=origins.parse(url))
    if chooser.page(pin.name) is None:
        return pin
    files = [file for file in chooser.files(pin.name, Version(pin.version)) if file.sha256]
    hashes = tuple(sorted({file.sha256 or "" for file in files}))
    undated = not all(file.uploaded for file in files)
    return replace(pin, hashes=hashes, undated=undated, private=undated or chooser.is_private(pin.name))


def _url_of(line: str) -> str:
    return line.split()[0] if values.is_location(line) else Requirement(line).url or ""


def _diagnose(index: Index, outcome: process.Outcome) -> JaxstackError:
    """Tell a refusal, which resolvers report as an absent package, from a real conflict."""
    text = " ".join(outcome.stderr.split())
    for match in _UNAVAILABLE.finditer(text):
        index.list_files(canonicalize_name(match[1] or match[2]))
    if reason := _NO_SOLUTION.search(text):
        return UnsatisfiableError(reason[1])
    if "ResolutionImpossible" in text or "No matching distribution" in text:
        return UnsatisfiableError(process.tail(outcome.stderr, 8))
    return process.ToolError("the resolver", outcome.status or 1, outcome.stderr)
