"""Environments that need other fixes than pip commands here: an image, and a job known from its log."""

from __future__ import annotations

import json
import re
import shlex
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

from jax_doctor.packages import Installed, Package
from jax_doctor.providers import python_package
from jax_doctor.results import Result

IMAGE_FILES = Path("/opt/jaxstack")
_IMAGE_VENV = "/opt/venv"
_SET_BY_THE_STACK = re.compile(r"(?:jax|jaxlib|libtpu|jax-cuda\d+-\w+)(?![\w-])")
_IN_PACKAGES = re.compile(r".*/(?:site|dist)-packages/(\w+(?:/\w+)?)")


def in_image() -> bool:
    return sys.prefix == _IMAGE_VENV and (IMAGE_FILES / "manifest.json").exists()


def read_installed() -> Installed:
    """This interpreter's packages."""
    installed = Installed.read(sys.path)
    if not in_image():
        return installed
    stack = json.loads((IMAGE_FILES / "manifest.json").read_bytes())["stack"]
    return InImage(installed.by_name, installed.duplicates, stack)


@dataclass(frozen=True)
class InImage(Installed):
    """What pip changes in a container is lost with it, so fixes are edits of stacks.yaml."""

    stack: str = ""

    def apt_command(self, *names: str) -> str:
        return _edit("apt", names)

    def _pip(self, verb: str, *arguments: str) -> str:
        wanted = [argument for argument in arguments if not argument.startswith("-")]
        if verb == "uninstall":
            return _edit("exclude", wanted)
        if {"--force-reinstall", "--no-deps"} & set(arguments):
            return f"start a new container; if that has the fault too, run `jaxstack build {self.stack}`"
        if any(re.match(r"jax(\[\w+\])?!=", each) for each in wanted):
            return "in stacks.yaml, choose another jax"
        # A pin of an installed version only tells pip to keep it, as the lock does already.
        pins = {package.pin for package in self.by_name.values()}
        if changes := [each for each in wanted if each not in pins and not _SET_BY_THE_STACK.match(each)]:
            return _edit("packages", changes)
        return "in stacks.yaml, remove any pin or `exclude` of jax's own packages, or choose another jax"

    def add_advice(self, result: Result) -> Result:
        if result.status not in ("fail", "warn") or not (result.packages or result.missing or result.apt):
            return result
        search = f"jaxstack fix {self.stack}  # on the host: finds a change that passes the checks"
        return replace(result, fix="\n".join(filter(None, [result.fix, search])))


def _edit(key: str, values: Iterable[str]) -> str:
    return f"in stacks.yaml, add to `{key}`: {json.dumps(list(values))}"


@dataclass(frozen=True)
class InLog(Installed):
    """The packages that a log names. A version that it does not give is empty."""

    @classmethod
    def from_log(cls, versions: Mapping[str, str], frames: Iterable[str]) -> InLog:
        known = {**dict.fromkeys(filter(None, map(_package_of, frames)), ""), **versions}
        nowhere = metadata.Distribution.at("/nonexistent")
        return cls({name: Package(name, known[name], (), nowhere) for name in sorted(known)})

    def owner(self, file: str) -> Package | None:
        return self.get(_package_of(file))

    def provider(self, module: str) -> Package | None:
        return self.get(python_package(module).name)

    def _pip(self, verb: str, *arguments: str) -> str:
        # Without a version, pip would pick some other jax than the job's.
        wanted = [each for each in arguments if not _SET_BY_THE_STACK.match(each) or re.search(r"=\d", each)]
        if verb == "install" and all(argument.startswith("-") for argument in wanted):
            return "jax-doctor  # in the job's environment, as this log does not give its versions"
        command = shlex.join(["pip", verb, *(wanted if verb == "install" else arguments)])
        return f"{command}  # in the job's environment"


def _package_of(file: str) -> str:
    match = _IN_PACKAGES.match(file)
    return python_package(match[1].replace("/", ".")).name if match and "jax_plugins" not in match[1] else ""
