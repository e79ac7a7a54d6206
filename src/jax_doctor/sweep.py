"""Imports the installed libraries in one process, and then resolves the names that they use in each other."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import PurePath

from jax_doctor.children import Step, StepResult
from jax_doctor.exam import Exam, Mode
from jax_doctor.packages import Installed, Package
from jax_doctor.providers import python_package
from jax_doctor.requirements import canonical
from jax_doctor.sources import is_test

# Importing these is no part of using a library, and may run a program.
_NOT_LIBRARY = {"benchmarks", "bin", "doc", "docs", "example", "examples", "scripts", "setup", "tools"}
_NOT_LIBRARY |= {"conftest", "contrib", "experimental", "google", "internal", "test", "testing", "tests"}
_TOOLS = {"jaxstack", "pip", "setuptools", "uv", "wheel"}
MAX_UNRELATED = 40
"""With more top-level packages than this, as on Colab, only those built on jax are imported."""


@dataclass(frozen=True)
class Module:
    name: str
    package: Package
    is_top: bool


@dataclass(frozen=True)
class Sweep:
    imported: dict[Module, StepResult]
    links: StepResult


def _public_modules(package: Package) -> set[str]:
    """Its packages at any depth, and its top-level modules."""
    found = [path.removesuffix("/__init__.py") for path in package.paths if path.endswith("/__init__.py")]
    for file in (path for path in package.paths if "/" not in path and path.endswith((".py", ".so"))):
        # A compiled module has the interpreter's tag in its name. libNAME.so is a plain shared library.
        found.append(file.removesuffix(".py") if file.startswith("lib") else file.partition(".")[0])
    return {path.replace("/", ".") for path in found if all(map(_is_public, path.split("/")))}


def _is_public(name: str) -> bool:
    return name.isidentifier() and not name.startswith("_") and name not in _NOT_LIBRARY


def top_modules(package: Package) -> list[str]:
    if not any(path.endswith((".py", ".so")) for path in package.paths):  # An editable install.
        return sorted(set((package.distribution.read_text("top_level.txt") or "").split()))
    tops = []
    for module in sorted(_public_modules(package)):
        first, *rest = module.split(".")
        # A top-level package may lie in a namespace, as orbax.checkpoint does.
        if not rest or (len(rest) == 1 and f"{first}/__init__.py" not in package.paths):
            tops.append(module)
    # Wheels carry stray folders too; prefer those named like the package.
    return [module for module in tops if is_named_like(module, package)] or tops


def _modules(package: Package, installed: Installed) -> list[Module]:
    """What a user would import: the top level, its subpackages, and the nearest subpackage named jax."""
    public, tops = _public_modules(package), top_modules(package)
    # A package that can do without jax may be huge, so its subpackages are left out.
    parents = tops if package in installed.dependents else []
    below = [name for name in public if name.rpartition(".")[0] in parents]
    for_jax = sorted((name.count("."), name) for name in public if name.rpartition(".")[2] == "jax")
    chosen = {*tops, *below, *(name for _, name in for_jax[:1])}
    return [Module(name, package, name in tops) for name in sorted(chosen)]


def is_named_like(module: str, package: Package) -> bool:
    top = module.partition(".")[0]
    return canonical(top) in package.name or python_package(top).name == package.name


def unrelated_packages(installed: Installed) -> list[Package]:
    """The top-level packages that have nothing to do with jax."""
    known = {*installed.core, *installed.nvidia, *installed.built_on_jax}
    return [package for package in installed.top_level if package not in known and package.name not in _TOOLS]


def packages_to_import(installed: Installed) -> list[Package]:
    """The packages that are imported and read. Of any other, only the modules that these load are read."""
    unrelated = unrelated_packages(installed)
    related = [package for package in installed.built_on_jax if package.name not in _TOOLS]
    return related + (unrelated if len(unrelated) <= MAX_UNRELATED else [])


def import_libraries(exam: Exam) -> Sweep:
    installed = exam.installed
    packages = packages_to_import(installed)
    modules = [module for package in packages for module in _modules(package, installed)]
    # Top levels come first, as in real use: a subpackage may import only after another library has.
    modules.sort(key=lambda module: not module.is_top)
    sources = tuple(
        (str(package.root), tuple(_sources(package)), package in installed.built_on_jax)
        for package in packages
    )
    find_stale = not exam.options.only or "removed-apis" in exam.options.only
    last = Step("links.find_stale", (sources if find_stale else (), find_stale))
    crashed: dict[Module, StepResult] = {}
    while True:
        steps = [Step("imports.attempt", (module.name,)) for module in modules]
        # In a large environment this is the longest probe, so it must not be the last to start.
        *results, links = exam.run(Mode.CPU, *steps, last, at_once=True)
        if len(results) == len(modules):
            return Sweep({**dict(zip(modules, map(_unwrap_error, results))), **crashed}, links)
        crashed[modules.pop(len(results))] = links


def _sources(package: Package) -> list[str]:
    return sorted(path for path in package.paths if path.endswith(".py") and not is_test(PurePath(path)))


def _unwrap_error(result: StepResult) -> StepResult:
    """`imports.attempt` returns its error as a value."""
    if error := result.value:
        return StepResult(error=error["error"], frames=tuple(error["frames"]), log=result.log)
    return result


def import_alone(exam: Exam, module: str) -> StepResult:
    """Imports a module in a fresh process, where no other library can be the cause of a failure."""
    return exam.run(Mode.CPU, Step("imports.load", (module,)))[0]
