"""The installed packages, read from their metadata without importing any of them."""

from __future__ import annotations

import csv
import itertools
import re
import shlex
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path

from jax_doctor.requirements import Requirement, canonical
from jax_doctor.results import Result

_CUDA_PLUGIN = re.compile(r"jax-(cuda\d+)-(?:plugin|pjrt)")
_PLUGIN = re.compile(r"jax-.+-(?:plugin|pjrt)|jax-metal")
_LARGE_EXTRA = 10


@dataclass(frozen=True)
class RecordEntry:
    path: str
    digest: str
    size: str


@dataclass(frozen=True, eq=False)
class Package:
    name: str
    version: str
    requirements: tuple[Requirement, ...]
    distribution: metadata.Distribution

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()

    @property
    def pin(self) -> str:
        return f"{self.name}=={self.version}" if self.version else self.name

    @cached_property
    def root(self) -> Path:
        return Path(str(self.distribution.locate_file("")))

    @cached_property
    def files(self) -> tuple[RecordEntry, ...]:
        # Distribution.files hides missing files from Python 3.12 on, and those matter here.
        rows = csv.reader((self.distribution.read_text("RECORD") or "").splitlines())
        return tuple(RecordEntry(*row) for row in rows if len(row) == 3)

    @cached_property
    def paths(self) -> frozenset[str]:
        return frozenset(file.path for file in self.files)

    def needs(self, extra: str = "") -> list[Requirement]:
        return [requirement for requirement in self.requirements if requirement.applies(extra)]

    def mentions(self, name: str) -> bool:
        """Whether the metadata names that package, under any marker."""
        return any(requirement.name == name for requirement in self.requirements)

    def asks_for(self, name: str, extra: str) -> Requirement | None:
        """What this package requires of `name` under `extra`; the extra's own line wins."""
        found = [requirement for requirement in self.needs(extra) if requirement.name == name]
        return max(found, key=lambda requirement: "extra" in requirement.marker, default=None)


@dataclass(frozen=True)
class Installed:
    by_name: Mapping[str, Package]
    duplicates: tuple[Package, ...] = ()
    """Second copies of a package's metadata in the same folder."""

    @classmethod
    def read(cls, folders: list[str]) -> Installed:
        by_name: dict[str, Package] = {}
        duplicates = []
        for distribution in metadata.distributions(path=folders):
            fields = distribution.metadata
            if not fields or "Name" not in fields or "Version" not in fields:
                continue
            parsed = map(Requirement.parse, fields.get_all("Requires-Dist") or ())
            requirements = tuple(filter(None, parsed))
            package = Package(canonical(fields["Name"]), fields["Version"], requirements, distribution)
            first = by_name.setdefault(package.name, package)
            if first.version != package.version and first.root == package.root:
                duplicates.append(package)
        return cls(dict(sorted(by_name.items())), tuple(duplicates))

    def get(self, name: str) -> Package | None:
        return self.by_name.get(name)

    def present(self, *names: str) -> list[Package]:
        return [self.by_name[name] for name in names if name in self.by_name]

    def describe(self, *names: str) -> str:
        return ", ".join(map(str, self.present(*names)))

    @cached_property
    def cuda_plugins(self) -> dict[str, list[Package]]:
        """The plugin and pjrt packages by device. The device whose plugin matches jaxlib comes first."""
        found: dict[str, list[Package]] = {}
        for name in sorted(self.by_name, key=lambda name: name.endswith("pjrt")):
            if match := _CUDA_PLUGIN.fullmatch(name):
                found.setdefault(match[1], []).append(self.by_name[name])
        jaxlib = [package.version for package in self.present("jaxlib")]
        return dict(sorted(found.items(), key=lambda item: (item[1][0].version not in jaxlib, item[0])))

    @cached_property
    def libtpus(self) -> list[Package]:
        """The packages that hold the TPU runtime. One release of libtpu-nightly is empty on purpose."""
        return [
            package
            for name, package in self.by_name.items()
            if name == "libtpu" or ("tpu" in name and "libtpu/libtpu.so" in package.paths)
        ]

    @cached_property
    def plugins(self) -> list[Package]:
        return [package for name, package in self.by_name.items() if _PLUGIN.fullmatch(name)] + self.libtpus

    @cached_property
    def core(self) -> list[Package]:
        return self.present("jax", "jaxlib") + self.plugins

    @cached_property
    def nvidia(self) -> list[Package]:
        return [package for name, package in self.by_name.items() if name.startswith("nvidia-")]

    @cached_property
    def dependents(self) -> list[Package]:
        """The libraries that require jax, directly or through another."""
        needs = {name: {need.name for need in package.needs()} for name, package in self.by_name.items()}
        names = {"jax", "jaxlib"}
        while more := {name for name in needs if name not in names and needs[name] & names}:
            names |= more
        return self.present(*sorted(names - {package.name for package in self.core}))

    @cached_property
    def optional_dependents(self) -> list[Package]:
        """The libraries that name jax only in an extra, or that have a subpackage called jax."""
        known = {package.name for package in self.core + self.dependents}
        return [
            package
            for name, package in self.by_name.items()
            if name not in known
            and (
                any(requirement.name in ("jax", "flax") for requirement in package.requirements)
                or "/jax/__init__.py" in (package.distribution.read_text("RECORD") or "")
            )
        ]

    @cached_property
    def built_on_jax(self) -> list[Package]:
        return self.dependents + self.optional_dependents

    def unmet(self, package: Package) -> list[tuple[Requirement, Package | None]]:
        """Its requirements that do not hold, each with what is installed instead."""
        pairs = [(need, self.get(need.name)) for need in self.needs(package)]
        return [(need, found) for need, found in pairs if not (found and need.allows(found.version))]

    def needs(self, package: Package) -> list[Requirement]:
        """Its requirements, with those of the extras that it asks of them, as in `etils[epath]`."""
        found, seen = package.needs(), set()
        for need in found:  # The list grows as it is read.
            for other, extra in itertools.product(self.present(need.name), need.extras):
                if (other.name, extra) not in seen and other not in self.core:
                    seen.add((other.name, extra))
                    found += [each for each in other.needs(extra) if not each.applies()]
        return found

    @cached_property
    def top_level(self) -> list[Package]:
        """The packages that no other requires, so that the user must have asked for them."""
        required = set()
        for package in self.by_name.values():
            needs = {need.name for need in self.needs(package)}
            # Installers do not record extras. A large one that is nearly all installed was surely asked for.
            for extra in package.distribution.metadata.get_all("Provides-Extra") or ():
                added = {need.name for need in package.needs(extra) if not need.applies()}
                if len(self.present(*added)) >= max(_LARGE_EXTRA, 0.9 * len(added)):
                    needs |= added
            required |= needs - {package.name}
        return [package for name, package in self.by_name.items() if name not in required]

    def with_requirements(self, packages: Iterable[Package]) -> list[Package]:
        found = {}
        waiting = list(packages)
        while waiting:
            package = waiting.pop()
            if package.name not in found:
                found[package.name] = package
                waiting += self.present(*(need.name for need in package.needs()))
        return self.present(*sorted(found))

    def owner(self, file: str) -> Package | None:
        """The package that installed a file. For a path from another machine, only its end is used."""
        tail = re.split(r"/(?:site|dist)-packages/", file)[-1]
        for package in self.by_name.values():
            if file.replace(f"{package.root}/", "", 1) in package.paths or tail in package.paths:
                return package
        return None

    def module_owner(self, module: str) -> Package | None:
        path = module.replace(".", "/")
        return self.owner(f"{path}/__init__.py") or self.owner(f"{path}.py")

    def provider(self, module: str) -> Package | None:
        """The package that holds a module, or the nearest parent of it."""
        parts = module.split(".")
        for length in range(len(parts), 0, -1):
            if package := self.module_owner(".".join(parts[:length])):
                return package
        return self.get(canonical(parts[0]))

    def install_command(self, *arguments: str) -> str:
        return self._pip("install", *arguments)

    def reinstall_command(self, *packages: Package) -> str:
        return self._pip("install", "--force-reinstall", "--no-deps", *(package.pin for package in packages))

    def uninstall_command(self, *names: str) -> str:
        return self._pip("uninstall", *(["-y"] if self.get("pip") else []), *names)

    def apt_command(self, *names: str) -> str:
        return shlex.join(["apt-get", "install", "-y", *names])

    def add_advice(self, result: Result) -> Result:
        """The result, with any advice that holds for every fault in this kind of environment."""
        return result

    def _pip(self, verb: str, *arguments: str) -> str:
        if self.get("pip"):
            return shlex.join([sys.executable, "-m", "pip", verb, *arguments])
        return shlex.join(["uv", "pip", verb, "--python", sys.executable, *arguments])
