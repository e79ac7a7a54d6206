"""Imports the installed libraries in one process, and then resolves the names that they use in each other."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import PurePath

from jax_doctor.children import Step, StepResult
from jax_doctor.exam import Exam, Setting
from jax_doctor.packages import Installed, Package
from jax_doctor.providers import python_package
from jax_doctor.requirements import canonical
from jax_doctor.sources import is_test

# Importing these is no part of using a library, and may run a program.
_NOT_LIBRARY = {"benchmarks", "bin", "doc", "docs", "example", "examples", "scripts", "setup", "tools"}
_NOT_LIBRARY |= {"conftest", "contrib", "experimental", "google", "internal", "test", "testing", "tests"}
_TOOLS = {"jaxstack", "pip", "setuptools", "uv", "wheel"}
MAX_OTHERS = 40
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


def top_modules(package: Package) -> list[str]:
    return [module.name for module in _modules(package, subpackages=False) if module.is_top]


def _modules(package: Package, *, subpackages: bool) -> list[Module]:
    """What a user would import: the top level, the nearest subpackage named jax, and perhaps the others."""
    paths = [path.split("/") for path in package.paths if path.endswith((".py", ".so"))]
    folders = {tuple(parts[:-1]) for parts in paths if parts[-1] == "__init__.py"}
    # A compiled module has the interpreter's tag in its name, unlike a plain shared library.
    files = {(parts[0].partition(".")[0],) for parts in paths if len(parts) == 1 and parts[0][:3] != "lib"}
    files |= {(parts[0][:-3],) for parts in paths if len(parts) == 1 and parts[0].endswith(".py")}
    public = {
        parts
        for parts in folders | files
        if parts
        and all(part.isidentifier() and part[0] != "_" and part not in _NOT_LIBRARY for part in parts)
    }
    # A top-level package may lie in a namespace, as orbax.checkpoint does.
    tops = {parts for parts in public if len(parts) == 1 or (len(parts) == 2 and parts[:1] not in folders)}
    # Wheels carry stray folders too; prefer those named like the package.
    tops = {parts for parts in tops if is_named_like(parts[0], package)} or tops
    if not paths:  # An editable install records no sources.
        tops = {(name,) for name in (package.distribution.read_text("top_level.txt") or "").split()}
    below = {parts for parts in public if subpackages and parts[:-1] in tops}
    for_jax = sorted((parts for parts in public if parts[-1] == "jax"), key=lambda parts: (len(parts), parts))
    return [
        Module(".".join(parts), package, parts in tops) for parts in sorted({*tops, *below, *for_jax[:1]})
    ]


def is_named_like(module: str, package: Package) -> bool:
    return canonical(module) in package.name or python_package(module).name == package.name


def others(installed: Installed) -> list[Package]:
    """The top-level packages that have nothing to do with jax."""
    known = {*installed.core, *installed.nvidia, *installed.built_on_jax}
    return [package for package in installed.top_level if package not in known and package.name not in _TOOLS]


def libraries(installed: Installed) -> list[Package]:
    """The packages that are imported and read. Of any other, only the modules that these load are read."""
    unrelated = others(installed)
    related = [package for package in installed.built_on_jax if package.name not in _TOOLS]
    return related + (unrelated if len(unrelated) <= MAX_OTHERS else [])


def sweep(exam: Exam) -> Sweep:
    installed = exam.installed
    packages = libraries(installed)
    # A package that can do without jax may be huge, so its subpackages are left out.
    modules = [
        each
        for package in packages
        for each in _modules(package, subpackages=package in installed.dependents)
    ]
    # Top levels come first, as in real use: a subpackage may import only after another library has.
    modules.sort(key=lambda module: not module.is_top)
    sources = tuple(
        (package.name, str(package.root), tuple(_sources(package)), package in installed.built_on_jax)
        for package in packages
    )
    wanted = not exam.options.only or "removed-apis" in exam.options.only
    last = Step("links.check", (sources if wanted else (), wanted))
    crashed: dict[Module, StepResult] = {}
    while True:
        steps = [Step("imports.attempt", (module.name,)) for module in modules]
        # In a large environment this is the longest probe, so it must not be the last to start.
        *results, links = exam.run(Setting.CPU, *steps, last, at_once=True)
        if len(results) == len(modules):
            return Sweep({**dict(zip(modules, map(_attempted, results))), **crashed}, links)
        crashed[modules.pop(len(results))] = links


def _sources(package: Package) -> list[str]:
    return sorted(path for path in package.paths if path.endswith(".py") and not is_test(PurePath(path)))


def _attempted(result: StepResult) -> StepResult:
    error = result.value
    return (
        StepResult(error=error["error"], frames=tuple(error["frames"]), log=result.log) if error else result
    )


def import_alone(exam: Exam, module: str) -> StepResult:
    """Imports a module in a fresh process, where no other library can be the cause of a failure."""
    return exam.run(Setting.CPU, Step("imports.load", (module,)))[0]
