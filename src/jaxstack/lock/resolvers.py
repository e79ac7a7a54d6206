"""Running uv or pip-tools on a stack's inputs."""

import html
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version
from uv import find_uv_bin

from jaxstack import conda
from jaxstack.cache import Cache
from jaxstack.errors import InputError, JaxstackError
from jaxstack.host import parallel, platforms, process
from jaxstack.index.client import File, Index
from jaxstack.index.settings import Sources, without_logins
from jaxstack.lock import format
from jaxstack.lock.format import Pin
from jaxstack.lock.inputs import INSTALLERS, Inputs
from jaxstack.lock.origins import Git, Local

PIP_TOOLS = ("pip-tools==7.7.*", "pip==26.3.*")
_UNAVAILABLE = re.compile(
    r"([\w.-]+)(?:\S* was not found|\S* has no publish time)"
    r"|(?:no versions? of|distribution found for) ([\w.-]+)"
)


class UnsatisfiableError(InputError):
    """No set of versions meets the requirements."""


def resolve(
    cache: Cache, index: Index, inputs: Inputs, preferred: Iterable[Pin] = (), resolver: str = "uv"
) -> dict[str, Pin]:
    """Pins for `inputs`, with the `preferred` versions wherever they fit."""
    assert inputs.as_of, "the date is never dropped"
    kept = [pin for pin in preferred if not pin.origin or isinstance(pin.origin, Git)]
    with parallel.Pool(parallel.CONNECTIONS) as pool:
        pool.each(index.files, ["jax", *INSTALLERS, *inputs.dates])
        while True:
            # Looking at what came out, or at what was missed, can show that an index has no dates.
            sources = index.dated_sources()
            try:
                pins = _run(cache, index, sources, inputs, kept, resolver)
                pool.each(index.files, [pin.name for pin in pins if not pin.origin])
                if sources == index.dated_sources():
                    return format.by_name(_checked(index, inputs, pin) for pin in pins)
            except process.ToolError as error:
                diagnosis = _diagnosis(index, inputs, error)
                if sources == index.dated_sources():
                    raise diagnosis from None


def _run(
    cache: Cache, index: Index, sources: Sources, inputs: Inputs, preferred: list[Pin], resolver: str
) -> list[Pin]:
    python = conda.tool(cache, f"python{inputs.python}")
    with cache.scratch() as scratch:

        def write(name: str, lines: Iterable[str]) -> None:
            text = "".join(f"{_absolute(line, inputs.root)}\n" for line in lines)
            (scratch / name).write_text(sources.with_logins(text), "utf-8")

        write("requirements.in", inputs.requirements)
        write("constraints.txt", inputs.constraints)
        write("excludes.txt", inputs.exclude)
        write("out.txt", [pin.requirement for pin in preferred])
        write("links.html", _undated_links(index, sources, inputs))
        command = (_uv if resolver == "uv" else _pip_tools)(inputs, python)
        command += ["requirements.in", "--constraint=constraints.txt", "--output-file=out.txt", "--quiet"]
        command += ["--no-header", "--annotation-style=line", "--strip-extras"]
        if not sources.indexes:
            command.append("--no-index")
        process.run(command, env=index.resolver_environment(sources), cwd=scratch)
        output = without_logins((scratch / "out.txt").read_text("utf-8"))
    return list(format.parse(output, f"{resolver}'s output").pins.values())


def dated(index: Index, inputs: Inputs, name: str) -> list[File]:
    """The package's files that its date allows."""
    cutoff = inputs.cutoff(name)
    return [file for file in index.files(name) if not cutoff or (file.uploaded and file.uploaded < cutoff)]


def _uv(inputs: Inputs, python: Path) -> list[str]:
    def cutoff(name: str = "") -> str:
        moment = inputs.cutoff(name)
        return moment.isoformat() if moment else "false"

    return [
        *(find_uv_bin(), "pip", "compile", "--no-sources", f"--python={python}"),
        f"--python-platform={inputs.platform.machine}-manylinux_2_{platforms.GLIBC_MINOR}",
        f"--exclude-newer={cutoff()}",
        *(f"--exclude-newer-package={name}={cutoff(name)}" for name in inputs.dates),
        "--excludes=excludes.txt",
        "--generate-hashes",
        "--find-links=links.html",
        *(["--prerelease=allow"] if inputs.prereleases else []),
    ]


def _pip_tools(inputs: Inputs, python: Path) -> list[str]:
    limits = {
        "`dates`": inputs.dates,
        "`exclude`": inputs.exclude,
        "local paths": inputs.local_projects,
        "a platform other than the host's": inputs.platform != platforms.native() or os.uname()[0] != "Linux",
    }
    if beyond := [what for what, used in limits.items() if used]:
        raise InputError(f"pip-tools cannot lock with {beyond[0]}. Remove `resolver: pip-tools` to use uv.")
    cutoff = inputs.cutoff()
    assert cutoff
    return [
        *(find_uv_bin(), "tool", "run", "--quiet", f"--python={python}"),
        *(f"--from={PIP_TOOLS[0]}", f"--with={PIP_TOOLS[1]}", "pip-compile", "--no-config", "--allow-unsafe"),
        *("--no-emit-index-url", "--no-emit-trusted-host", "--no-emit-options", "--cache-dir=cache"),
        f"--uploaded-prior-to={cutoff.isoformat()}",
        *(["--pre"] if inputs.prereleases else []),
        # On a mirror it downloads every platform's files to hash them, though the index states the hashes.
        *(
            ["--generate-hashes"]
            if any("http" in line for line in inputs.requirements if "://" in line)
            else []
        ),
    ]


def _undated_links(index: Index, sources: Sources, inputs: Inputs) -> list[str]:
    """Of the sources without dates, resolvers see only the packages that are excused from one."""
    excused = [name for name in inputs.dates if not inputs.cutoff(name)]
    files = [file for name in excused for file in index.files(name) if file.index not in sources.indexes]
    return [f'<a href="{html.escape(file.url)}">{html.escape(file.filename)}</a>' for file in files]


def _absolute(line: str, root: Path) -> str:
    return re.sub(r"(^|@ ?)file:(?!/)", lambda match: f"{match[1]}{root.as_uri()}/", line)


def _checked(index: Index, inputs: Inputs, pin: Pin) -> Pin:
    """The pin as it is stored. The resolver's word on dates is not taken: they have been known to slip."""
    if isinstance(pin.origin, Local):
        return replace(pin, origin=Local(os.path.relpath(pin.origin.path, inputs.root)), hashes=())
    if pin.origin or not inputs.cutoff(pin.name):
        return pin
    version = Version(pin.version)
    if not (
        stated := {file.sha256 or "" for file in dated(index, inputs, pin.name) if file.version == version}
    ):
        raise _undated(pin.name, inputs)
    if not (allowed := pin.hashes if "" in stated else tuple(sorted(stated))):
        raise JaxstackError(
            f"the index states no SHA-256 for {pin.name}. Remove `resolver: pip-tools` to use uv."
        )
    return replace(pin, hashes=allowed)


def _undated(name: str, inputs: Inputs) -> JaxstackError:
    return JaxstackError(
        f"the files of {name} that would fit have no upload time on the index, so the date {inputs.as_of} "
        f"cannot be applied to them. Use an index that gives upload times, or set `dates: {{{name}: any}}`."
    )


def _diagnosis(index: Index, inputs: Inputs, error: process.ToolError) -> JaxstackError:
    """Tell a refusal or missing dates, which resolvers report as an absent package, from a real conflict."""
    text = " ".join(error.output.split())
    if dateless := re.search(r"/([\w.-]+)/ does not provide upload-time", text):
        index.files(dateless[1])
        return _undated(dateless[1], inputs)
    for match in _UNAVAILABLE.finditer(text):
        name = canonicalize_name(match[1] or match[2])
        if (files := index.files(name)) and inputs.cutoff(name) and not any(file.uploaded for file in files):
            return _undated(name, inputs)
    if reason := re.search(
        r"No solution found when resolving dependencies:? (?:cause: )?(.*?)( hint:|$)", text
    ):
        return UnsatisfiableError(reason[1])
    return UnsatisfiableError(process.tail(error.output, 8)) if "ResolutionImpossible" in text else error
