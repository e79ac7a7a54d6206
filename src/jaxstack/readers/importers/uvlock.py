"""uv.lock, through `uv export`."""

import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

from packaging.markers import Marker
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from jaxstack import conda
from jaxstack.cache import Cache
from jaxstack.errors import InputError
from jaxstack.host import process
from jaxstack.index import lockfiles, tags, urls
from jaxstack.index.client import Index
from jaxstack.pins import format, origins
from jaxstack.pins.format import Pin
from jaxstack.readers.declared import Declared, ProjectLock
from jaxstack.readers.importers import model
from jaxstack.readers.pyproject import Pyproject
from jaxstack.solver import toolenv

_OF_THE_USER = re.compile(r"UV_(?!(FROZEN|PYTHON)$)")


def read(cache: Cache, index: Index, declared: Declared, lock: ProjectLock, *, check: bool) -> model.Imported:
    pyproject = Pyproject.read(lock.folder)
    if not pyproject.table:
        raise InputError(f"{lock.path} has no pyproject.toml beside it, and uv cannot read it without one.")
    python = f"--python={conda.fetch_tool(cache, f'python{declared.python}')}"
    # The project's own settings count here, and so UV_NO_CONFIG is taken out.
    env = toolenv.environment(index, UV_NO_CONFIG=None)

    def uv(*arguments: str, env: dict[str, str] = env) -> process.Outcome:
        return process.capture([find_uv_bin(), *arguments, python], env=env, cwd=lock.folder)

    if check and uv("lock", "--check", "--offline").status:
        # It may have been made with the user's uv variables, or need a backend that is not in uv's cache.
        own = {name: value for name, value in os.environ.items() if _OF_THE_USER.match(name)}
        _refuse_stale(lock, uv("lock", "--check", env=env | own))
    options = ["--frozen", "--no-default-groups", "--no-editable", "--no-header"]
    if (exported := uv("export", "--format=requirements.txt", *options, *_select(pyproject, lock))).status:
        raise InputError(
            f"uv cannot export {os.path.relpath(lock.path)}:\n{process.tail(exported.stderr, 8)}"
        )

    packages = lockfiles.read_toml(lock.path).get("package", [])
    versions = [(each["name"], each["source"].get("registry") and each["version"]) for each in packages]
    names = {
        model.locate(declared, lock, path): package["name"]
        for package in packages
        for kind, path in package["source"].items()
        if kind in ("editable", "directory", "path")
    }
    pins = format.by_name(_parse_pins(exported.stdout, declared, lock, names))
    return model.Imported(pins, model.find_sole_versions(versions), pyproject.overrides)


def _refuse_stale(lock: ProjectLock, checked: process.Outcome) -> None:
    if not checked.status:
        return
    if re.search(r"needs to be updated|No solution found", checked.stderr):
        cause = re.search(r"cause: (.*)", checked.stderr)
        raise model.explain_stale(lock, "Run `uv lock`", f" ({cause[1]})" if cause else "")
    raise InputError(f"uv cannot check {os.path.relpath(lock.path)}:\n{process.tail(checked.stderr, 8)}")


def _select(pyproject: Pyproject, lock: ProjectLock) -> Iterator[str]:
    """A name that is both an extra's and a group's selects both."""
    listed = list(pyproject.project.get("optional-dependencies", ()))
    if "optional-dependencies" in pyproject.project.get("dynamic", ()):
        for package in lockfiles.read_toml(lock.path, whole=True)["package"]:
            if package["name"] == pyproject.name:
                listed += package.get("optional-dependencies", ())
                listed += package.get("metadata", {}).get("provides-extras", ())
    extras, groups = sorted(set(map(canonicalize_name, listed))), pyproject.groups
    model.refuse_unknown(pyproject, lock.selected, [*extras, *groups])
    for name in lock.selected:
        if name in extras:
            yield f"--extra={name}"
        if name in groups:
            yield f"--group={name}"


def _parse_pins(
    text: str, declared: Declared, lock: ProjectLock, names: dict[origins.Local, str]
) -> Iterator[Pin]:
    image = tags.marker_environment(declared.python, declared.platform)
    for entry in re.split(r"\n(?=\S)", urls.without_logins(text).strip()):
        requirement, _, marker = entry.partition("\n")[0].removesuffix(" \\").partition(" ; ")
        is_pin = requirement and not requirement.startswith(("#", "--"))
        if not is_pin or (marker and not Marker(marker).evaluate(image)):
            continue
        hashes = tuple(sorted(re.findall(r"--hash=sha256:(\w{64})", entry)))
        via = tuple(re.findall(r"^ +#(?: via|  ) ([\w.-]+)", entry, re.MULTILINE))
        name, at, url = requirement.partition(" @ ")
        if at and not url.startswith("file:"):
            yield Pin(name, "", origins.parse(url), hashes, via)
        elif "==" in requirement:
            name, _, version = requirement.partition("==")
            yield Pin(name, version, None, hashes, via)
        else:
            path = unquote((url or requirement).removeprefix("file://"))
            origin = model.locate(declared, lock, path)
            yield Pin(names[origin], "", origin, (), via)
