"""Running uv or pip-tools on a stack's inputs, with each package's origin chosen by index/choice.py."""

import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache as memoized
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
_UNDATED = "is missing an upload date"
"""In uv's warning about a file on the default index."""


class UnsatisfiableError(InputError):
    """No set of versions meets the requirements."""


def resolve(
    cache: Cache,
    index: Index,
    inputs: Problem,
    preferred: Iterable[Pin] = (),
    resolver: str = "uv",
    hints: Iterable[Pin] = (),
    *options: str,
) -> dict[str, Pin]:
    """Pins for `inputs`, with the `preferred` versions wherever they fit.

    `hints` come before those, but only within the origin that a package would have without them. The
    `options` are the resolver's.
    """
    assert inputs.as_of, "the date is never dropped"
    chooser = _chooser(cache, index, inputs, shows_all=resolver != "uv")
    kept, hinted = (
        {pin.name: pin for pin in pins if isinstance(pin.origin, Git | None)} for pins in (preferred, hints)
    )
    with parallel.Pool(parallel.CONNECTIONS) as pool:
        while True:
            undecided = pool.each(chooser.is_undecided, hinted)
            usable = {
                name: pin
                for (name, pin), is_open in zip(hinted.items(), undecided, strict=True)
                if not is_open
            }
            outcome, pins = _run(cache, chooser, inputs, list((kept | usable).values()), resolver, *options)
            if _UNDATED in outcome.stderr and chooser.show_all():
                continue
            if outcome.status:
                error = _diagnosis(index, outcome)
                if isinstance(error, UnsatisfiableError) and chooser.allow_source(
                    re.findall(r"[\w.-]+", str(error))
                ):
                    continue
                raise error
            listed = [pin for pin in pins if not pin.origin]
            if not any(pool.each(lambda pin: chooser.settle(pin.name, Version(pin.version)), listed)):
                return format.by_name(_stored(chooser, inputs, pin) for pin in pins)


def install(cache: Cache, index: Index, inputs: Problem, pins: Iterable[Pin], *options: str) -> None:
    """Install exactly these pins on the host. uv's `options` say where."""
    chooser = _chooser(cache, index, inputs, shows_all=False)
    lines = "".join(_for_resolver(str(pin), inputs, {}) for pin in pins)
    command = [find_uv_bin(), "pip", "install", "--no-deps", "--requirement=-", *options]
    with server.serving(chooser) as url:
        process.capture(command, stdin=lines.encode(), env=_environment(chooser, url)).check("uv")


def newest(cache: Cache, index: Index, inputs: Problem) -> dict[str, str]:
    """The newest version that each named requirement and its date allow, whatever that version needs."""
    alone = replace(inputs, requirements=tuple(map(str, inputs.named())), constraints=(), overrides=())
    chooser = _chooser(cache, index, alone, shows_all=False)
    _, pins = _run(cache, chooser, replace(alone, resolution="highest"), [], "uv", "--no-deps", "--no-build")
    return {pin.name: pin.version for pin in pins if not chooser.is_undecided(pin.name)}


def _chooser(cache: Cache, index: Index, inputs: Problem, *, shows_all: bool) -> Chooser:
    named = {line: Requirement(line) for line in inputs.hashes if not values.is_location(line)}
    image = tags.marker_environment(inputs.python, inputs.platform)
    hashes = {
        requirement.name: (requirement.specifier, inputs.hashes[line])
        for line, requirement in named.items()
        if not requirement.url and (not requirement.marker or requirement.marker.evaluate(image))
    }
    control = index.options.format_control
    of_pip = Formats(
        frozenset(control.no_binary), frozenset(control.only_binary), index.options.prefer_binary
    )
    preference = memoized(lambda filename: tags.preference(filename, inputs.python, inputs.platform))
    rules = Rules(preference, inputs.cutoff, inputs.formats | of_pip, hashes)
    if inputs.from_files and (index.fallback or ":all:" in rules.formats.no_binary):
        # A file's `--no-index` or `--no-binary :all:` is about its own packages, as for pip inside the image.
        own = tuple(line for line in inputs.requirements if line not in inputs.from_files)
        of_stack = set(
            resolve(cache, index, replace(inputs, requirements=own, from_files=(), formats=Formats()))
        )
        if index.sources.no_index:
            asked = replace(inputs, requirements=inputs.from_files).named()
            of_stack -= {each.name for each in asked if not re.match(r"jax(lib)?$", each.name)} - set(
                INSTALLERS
            )
        wheels = frozenset(of_stack - rules.formats.no_binary if ":all:" in rules.formats.no_binary else ())
        rules = replace(rules, of_stack=of_stack, formats=rules.formats | Formats(only_binary=wheels))
    return Chooser(cache, index, rules, shows_all=shows_all)


def _environment(chooser: Chooser, url: str) -> dict[str, str]:
    """uv asks the Chooser first, and the default index only if the Chooser has no page."""
    default = url if chooser.shows_all else chooser.index.sources.default
    return toolenv.environment(chooser.index, PIP_INDEX_URL=url, UV_INDEX=url, UV_DEFAULT_INDEX=default)


def _run(
    cache: Cache, chooser: Chooser, inputs: Problem, preferred: Sequence[Pin], resolver: str, *options: str
) -> tuple[process.Outcome, list[Pin]]:
    python = conda.tool(cache, f"python{inputs.python}")
    with cache.scratch() as scratch, server.serving(chooser) as url:
        stubs = {path: scratch / f"project-{number}" for number, path in enumerate(inputs.projects)}

        def convert(line: str) -> str:
            return _for_resolver(line, inputs, stubs)

        files = {
            "requirements.in": inputs.requirements,
            "constraints.txt": inputs.constraints,
            "overrides.txt": inputs.overrides,
            "excludes.txt": inputs.exclude,
            "out.txt": [pin.requirement for pin in preferred],
        }
        for name, lines in files.items():
            (scratch / name).write_text("".join(f"{convert(line)}\n" for line in lines), "utf-8")
        _write_stubs(inputs, stubs, convert)
        command = [*(_uv if resolver == "uv" else _pip_tools)(inputs, python), *options]
        command += ["requirements.in", "--constraint=constraints.txt", "--output-file=out.txt"]
        command += ["--no-header", "--annotation-style=line", "--strip-extras"]
        env = _environment(chooser, url) | dict(inputs.env)
        if resolver != "uv":  # pip-tools itself comes from the user's index.
            env |= {
                "UV_INDEX": "",
                "UV_DEFAULT_INDEX": (*chooser.index.fallback, chooser.index.sources.default or url)[0],
            }
        outcome = process.capture(command, env=env, cwd=scratch)
        output = "" if outcome.status else urls.without_logins((scratch / "out.txt").read_text("utf-8"))
        real = {str(stub): os.path.normpath(inputs.root / path) for path, stub in stubs.items()}
        said = re.sub(
            rf"(file://)?({re.escape(str(scratch))}/project-\d+)", lambda m: real[m[2]], outcome.stderr
        )
    pins = [
        replace(pin, origin=Local(real.get(pin.origin.path, pin.origin.path)))
        if isinstance(pin.origin, Local)
        else pin
        for pin in format.parse(output, f"{resolver}'s output").pins.values()
    ]
    said = re.sub(r"warning: Requirements file .* does not contain any dependencies\n", "", said)
    return replace(outcome, stdout="", stderr=said.replace(url, "the index")), pins


def _write_stubs(inputs: Problem, stubs: dict[str, Path], convert: Callable[[str], str]) -> None:
    """A resolver sees only a local project's metadata, so it neither builds it nor keeps an old answer."""

    def array(lines: Iterable[str]) -> str:
        return json.dumps([convert(line) for line in lines], ensure_ascii=False)

    for path, project in inputs.projects.items():
        lines = ["[project]", f'name = "{project.name}"', f"version = {json.dumps(project.version or '0')}"]
        lines += (
            [f"requires-python = {json.dumps(project.requires_python)}"] if project.requires_python else []
        )
        lines += [f"dependencies = {array(project.dependencies)}", "[project.optional-dependencies]"]
        lines += [f'"{extra}" = {array(each)}' for extra, each in project.extras.items()]
        stubs[path].mkdir()
        (stubs[path] / "pyproject.toml").write_text("\n".join(lines), "utf-8")


def _for_resolver(line: str, inputs: Problem, stubs: dict[str, Path]) -> str:
    def absolute(match: re.Match[str]) -> str:
        origin = origins.parse(match[2])
        assert isinstance(origin, Local)
        return match[1] + stubs.get(origin.path, inputs.root / origin.path).as_uri()

    return re.sub(r"(^|@ ?)(file:(?!/)[^\s\[]+)", absolute, inputs.sources.with_logins(line))


def _uv(inputs: Problem, python: Path) -> list[str]:
    def cutoff(name: str = "") -> str:
        moment = inputs.cutoff(name)
        return moment.isoformat() if moment else "false"

    # uv keeps a source's metadata whatever the variables were when it asked.
    lines = [line for line in inputs.requirements if inputs.env and not values.is_location(line)]
    sources = [requirement.name for requirement in map(Requirement, lines) if requirement.url]
    return [
        *(find_uv_bin(), "pip", "compile", "--no-sources", f"--python={python}"),
        f"--python-platform={inputs.platform.machine}-manylinux_2_{platforms.GLIBC_MINOR}",
        f"--exclude-newer={cutoff()}",
        *(f"--exclude-newer-package={name}={cutoff(name)}" for name in inputs.dates),
        *(f"--refresh-package={name}" for name in sources),
        *("--excludes=excludes.txt", "--overrides=overrides.txt", f"--resolution={inputs.resolution}"),
        "--generate-hashes",
        *(["--prerelease=allow"] if inputs.prereleases else []),
    ]


def _pip_tools(inputs: Problem, python: Path) -> list[str]:
    limits = {
        "`dates`": inputs.dates,
        "`exclude`": inputs.exclude,
        "`overrides`": inputs.overrides,
        "`resolution`": inputs.resolution != "highest",
        "local paths": inputs.local_projects,
        "a platform other than the host's": inputs.platform != platforms.native() or os.uname()[0] != "Linux",
    }
    if beyond := [what for what, used in limits.items() if used]:
        raise InputError(f"pip-tools cannot lock with {beyond[0]}. Remove `resolver: pip-tools` to use uv.")
    cutoff = inputs.cutoff()
    assert cutoff
    has_archives = any("http" in line for line in inputs.requirements if "://" in line)
    return [
        *(find_uv_bin(), "tool", "run", "--quiet", f"--python={python}"),
        *(f"--from={PIP_TOOLS[0]}", f"--with={PIP_TOOLS[1]}", "pip-compile", "--no-config", "--allow-unsafe"),
        *(
            "--no-emit-index-url",
            "--no-emit-trusted-host",
            "--no-emit-options",
            "--cache-dir=cache",
            "--quiet",
        ),
        f"--uploaded-prior-to={cutoff.isoformat()}",
        *(["--pre"] if inputs.prereleases else []),
        # It downloads every platform's files to hash them, so it does that only where no index states a hash.
        *(["--generate-hashes"] if has_archives else []),
    ]


def _stored(chooser: Chooser, inputs: Problem, pin: Pin) -> Pin:
    """The pin as a lock holds it: with no path of the host or variable's value, and its origin's hashes."""
    if isinstance(pin.origin, Local):
        return replace(pin, origin=Local(os.path.relpath(pin.origin.path, inputs.root)), hashes=())
    if pin.origin:
        written = {_url_of(line): line for line in inputs.list_lines() if _url_of(line)}
        url = redact(urls.as_written(str(pin.origin), written))
        allowed = inputs.hashes.get(written.get(url, ""))
        if allowed and not set(pin.hashes) <= set(allowed):
            raise InputError(f"{url} does not have a hash that its `--hash` allows.")
        return replace(pin, origin=origins.parse(url))
    if chooser.page(pin.name) is None:
        return pin
    files = [file for file in chooser.files(pin.name, Version(pin.version)) if file.sha256]
    return replace(
        pin,
        hashes=tuple(sorted({file.sha256 or "" for file in files})),
        undated=not all(file.uploaded for file in files),
        private=chooser.is_private(pin.name) or not all(file.uploaded for file in files),
    )


def _url_of(line: str) -> str:
    return line.split()[0] if values.is_location(line) else Requirement(line).url or ""


def _diagnosis(index: Index, outcome: process.Outcome) -> JaxstackError:
    """Tell a refusal, which resolvers report as an absent package, from a real conflict."""
    text = " ".join(outcome.stderr.split())
    for match in _UNAVAILABLE.finditer(text):
        index.files(canonicalize_name(match[1] or match[2]))
    if reason := re.search(
        r"No solution found when resolving dependencies:? (?:cause: )?(.*?)( hint:|$)", text
    ):
        return UnsatisfiableError(reason[1])
    if "ResolutionImpossible" in text or "No matching distribution" in text:
        return UnsatisfiableError(process.tail(outcome.stderr, 8))
    return process.ToolError("the resolver", outcome.status or 1, outcome.stderr)
