"""Checks that call the libraries built on jax: one for each file in `calls/`, and for each of the user's."""

from __future__ import annotations

import ast
import os
import pkgutil
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from jax_doctor.blame import diagnose
from jax_doctor.checks.backend import JAX_IS_BROKEN
from jax_doctor.children import Step, StepResult
from jax_doctor.exam import CPU_DEVICES, Exam, Mode
from jax_doctor.findings import Finding, list_all, shorten
from jax_doctor.packages import Installed, Package

USER_FOLDER = "JAX_DOCTOR_CALLS"
# Importing a library takes longer than calling it, so files share a process. Several run side by side.
_FILES_PER_PROCESS = 12


@dataclass(frozen=True)
class Header:
    """What a file says about itself. It is read without running the file."""

    does: str
    needs: tuple[str, ...]
    """The modules that must be installed. The first is the library under test."""
    bridge: bool
    """The library is often installed for uses that have nothing to do with jax."""
    sharded: bool
    """The file needs several devices."""

    @classmethod
    def read(cls, source: bytes, file: str) -> Header:
        tree = ast.parse(source, file)
        values = {
            target.id: ast.literal_eval(node.value)
            for node in tree.body
            if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value
            for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
            if isinstance(target, ast.Name) and target.id in ("NEEDS", "BRIDGE", "SHARDED")
        }
        needs = values.get("NEEDS", ())
        if not (isinstance(needs, (tuple, list)) and all(isinstance(module, str) for module in needs)):
            raise ValueError('NEEDS must be a tuple of module names, such as ("flax.nnx",)')
        title = (ast.get_docstring(tree) or "").partition("\n")[0].rstrip(".")
        does = title[:1].lower() + title[1:] or file
        return cls(does, tuple(needs), bool(values.get("BRIDGE")), bool(values.get("SHARDED")))


@dataclass(frozen=True)
class Exercise:
    """One file of `jax_doctor.calls`."""

    stem: str

    @property
    def name(self) -> str:
        return self.stem.replace("_", "-")

    def step(self, *, optimise: bool) -> Step:
        return Step("libraries.run_built_in", (self.stem, optimise))

    @cached_property
    def header(self) -> Header:
        return Header.read(pkgutil.get_data("jax_doctor", f"calls/{self.stem}.py") or b"", self.stem)

    def packages(self, exam: Exam) -> list[Package]:
        """The packages that the file needs, or nothing if one is absent."""
        found = [_provider(exam.installed, module) for module in self.header.needs]
        return list(filter(None, found)) if all(found) else []

    def __call__(self, exam: Exam) -> Finding | None:
        if not (packages := self.packages(exam)):
            return None
        if not exam.run_bare_jax().ok:
            return JAX_IS_BROKEN
        return _judge(exam, self.header, packages, _run(exam, self))


@dataclass(frozen=True)
class UserExercise:
    """One of the user's files. It has a process of its own, and is never left out of the report."""

    path: Path

    @property
    def name(self) -> str:
        return f"user-{self.path.stem}"

    def __call__(self, exam: Exam) -> Finding:
        try:
            header = Header.read(self.path.read_bytes(), self.path.name)
        except (OSError, SyntaxError, ValueError) as error:
            return Finding("fail", f"{self.path} cannot be read: {error}", fix=f"correct {self.path}")
        found = {module: _provider(exam.installed, module) for module in header.needs}
        if absent := [module for module in found if not found[module]]:
            return Finding("unverified", f"{self.path} needs {list_all(absent)}, which no package provides")
        if not exam.run_bare_jax().ok:
            return JAX_IS_BROKEN
        (result,) = exam.run(Mode.CPU, Step("libraries.run_user_file", (str(self.path),)), as_user=True)
        owners = filter(None, map(exam.installed.owner, result.frames))
        if not (result.ok or found or any(owner not in exam.installed.core for owner in owners)):
            # No library is named or on the stack, and jax has checks of its own.
            return Finding("fail", f"{self.path} fails: {shorten(result.error)}")
        return _judge(exam, header, list(filter(None, found.values())), result)


@dataclass(frozen=True)
class NoUserFiles:
    """Stands for the user's files when their folder has none, so that a wrong path is noticed."""

    folder: str
    name: str = "user-calls"

    def __call__(self, exam: Exam) -> Finding:
        summary = f"{USER_FOLDER} is {self.folder}, which is not a readable folder with a NAME.py in it"
        return Finding("fail", summary, fix=f"set {USER_FOLDER} to the folder of your calls, or unset it")


def _user_exercises(folder: str) -> list[UserExercise] | list[NoUserFiles]:
    if not folder:
        return []
    files = sorted(Path(folder).absolute().glob("[!_.]*.py")) if os.access(folder, os.R_OK) else []
    return [UserExercise(file) for file in files] or [NoUserFiles(folder)]


_BUILT_IN = tuple(
    Exercise(module.name)
    for module in pkgutil.iter_modules([str(Path(__file__).parent.parent / "calls")])
    if not module.name.startswith("_")
)
EXERCISES: tuple[Exercise | UserExercise | NoUserFiles, ...] = (
    *_BUILT_IN,
    *_user_exercises(os.environ.get(USER_FOLDER, "")),
)


def passes_its_calls(exam: Exam, package: Package) -> bool:
    """Whether this library was called for real, and never failed."""
    own = [exercise for exercise in _BUILT_IN if package in exercise.packages(exam)[:1]]
    results = (_run(exam, exercise) for exercise in own)
    return bool(own) and all(result.ok and not result.value["api_errors"] for result in results)


def _provider(installed: Installed, module: str) -> Package | None:
    if package := installed.module_owner(module):
        return package
    # An editable install records a .pth file in place of its modules.
    package = installed.get(module.partition(".")[0].replace("_", "-"))
    return package if package and any(file.endswith(".pth") for file in package.paths) else None


def _run(exam: Exam, exercise: Exercise) -> StepResult:
    """Runs the exercise with those that share its process. The examination runs each process once."""
    only = exam.options.only
    chosen = [other for other in _BUILT_IN if (not only or other.name in only) and other.packages(exam)]
    if exercise not in chosen:
        chosen = [exercise]
    number, place = divmod(chosen.index(exercise), _FILES_PER_PROCESS)
    batch = chosen[number * _FILES_PER_PROCESS :][:_FILES_PER_PROCESS]
    result = exam.run_each(Mode.CPU, [other.step(optimise=False) for other in batch])[place]
    if result.ok:
        return result
    # A failure counts only if it recurs as in a user's program: alone, optimised, and on one device.
    devices = CPU_DEVICES if exercise.header.sharded else 1
    return exam.run_together([exercise.step(optimise=True)], devices)[0]


def _judge(exam: Exam, header: Header, packages: list[Package], result: StepResult) -> Finding:
    if not result.ok:
        finding = diagnose(exam, header.does, result, next(iter(packages), None))
        if header.bridge and packages and (users := _required_by(exam.installed, packages[0])):
            reason = f"{packages[0].name} may be installed only for {list_all(users)}, so this is a warning"
            return replace(finding, status="warn", summary=f"{finding.summary}\n{reason}")
        return finding
    if api_errors := result.value["api_errors"]:
        versions = list_all(dict.fromkeys(map(str, [*packages, *exam.installed.present("jax")])))
        lines = [f"the call was written for another API than that of {versions}:", *map(shorten, api_errors)]
        return Finding("unverified", "\n".join(lines))
    done = f"{header.does} works"
    if packages:
        done += f" with {list_all(dict.fromkeys(map(str, packages)))}"
    notes = result.value["notes"]
    fixes = "\n".join(fix for _, fix in notes if fix)
    return Finding("pass", "\n".join([done, *(text for text, _ in notes)]), fix=fixes)


def _required_by(installed: Installed, package: Package) -> list[str]:
    return [name for name, other in installed.by_name.items() if other.asks_for(package.name, "")]
