"""Choosing the Python, jax, devices and date for a project, and writing them as a matrix."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jaxstack import matrix
from jaxstack.cache import Cache
from jaxstack.errors import InputError
from jaxstack.index.client import Index
from jaxstack.lock.prepare import prepare
from jaxstack.matrix import Stack, edit, values
from jaxstack.matrix.devices import DEVICES
from jaxstack.pins import artifacts
from jaxstack.readers import backend, projectlock, reading
from jaxstack.solver import releases, resolvers
from jaxstack.solver.problem import INSTALLERS, Problem
from jaxstack.starter import survey as surveys
from jaxstack.starter.survey import Extras, Survey

Settings = dict[str, Any]


def write_matrix(cache: Cache, survey: Survey, devices: Sequence[str]) -> str:
    first, *others = survey.pythons()
    try:
        return _write(cache, survey, devices, first)
    except resolvers.UnsatisfiableError as error:
        # The project's packages may have no wheels for the usual Python.
        for python in others:
            try:
                return _write(cache, survey, devices, python)
            except resolvers.UnsatisfiableError:
                continue
        raise resolvers.UnsatisfiableError(f"the project's requirements cannot all be met: {error}") from None


def _write(cache: Cache, survey: Survey, devices: Sequence[str], python: str) -> str:
    always, extras = _read_requirements(cache, survey, python)
    extra_of = survey.choose_extras(devices or ["cpu", *surveys.list_devices(always)], always, extras)
    common: Settings = {}
    lines = [*always, *(line for extra in extra_of.values() if extra for line in extras[extra])]
    if not survey.lock and survey.installs_floors(lines):
        common["resolution"] = "lowest"
    versions: dict[str, list[str]] = {}
    for extra in dict.fromkeys(extra_of.values()):
        sharing = [device for device in extra_of if extra_of[device] == extra]
        stack = _draft(survey, python, _name_project(survey, extra) | common)
        jax, as_of = _choose_jax(cache, stack, sharing)
        versions.setdefault(jax, []).extend(sharing)
        common |= {"as_of": as_of} if as_of else {}
    head = [edit.format_entry("python", python), "jax:"]
    head += [f"  {edit.format_entry(jax, {'devices': each})}" for jax, each in versions.items()]
    workload = [f"  {survey.name}:", *_write_workload(survey, versions, extra_of, common)]
    return "\n".join([*head, "", "workloads:", *workload, ""])


def _write_workload(
    survey: Survey, versions: dict[str, list[str]], extra_of: dict[str, str | None], common: Settings
) -> list[str]:
    workload: Settings = {"stacks": [f"jax{jax}-{device}" for jax in versions for device in versions[jax]]}
    if len(extras := set(extra_of.values())) > 1:
        workload["requirements"] = survey.requirements
        workload["device_packages"] = {device: [_with(".", extra)] for device, extra in extra_of.items()}
    else:
        workload |= _name_project(survey, extras.pop())
    workload |= common | ({} if survey.is_package else {"copy": {".": "/app"}})
    return [f"    {edit.format_entry(key, value)}" for key, value in workload.items() if value]


def _name_project(survey: Survey, extra: str | None) -> Settings:
    """How a workload names the project."""
    files = [survey.requirements] if survey.requirements else []
    if survey.lock and (survey.lock.name == "uv.lock" or not survey.is_package):
        is_member = survey.lock.parent != survey.pyproject.folder
        if not (is_member and survey.is_package):
            return {"requirements": [_with("pyproject.toml" if is_member else survey.lock.name, extra)]}
    if survey.is_package:
        return {"requirements": files, "packages": [_with(".", extra)]}
    return {"requirements": [_with("pyproject.toml", extra), *files] if survey.pyproject.project else files}


def _with(name: str, extra: str | None) -> str:
    return f"{name}[{extra}]" if extra else name


def _draft(survey: Survey, python: str, workload: Settings) -> Stack:
    """The workload on a cpu stack whose jax is yet to be chosen."""
    workloads = {"w": {"stacks": ["*"], **workload}}
    entries = {"python": python, "jax": backend.NO_JAX_YET, "devices": ["cpu"], "workloads": workloads}
    content = "\n".join(edit.format_entry(*entry) for entry in entries.items())
    return matrix.parse(survey.pyproject.folder / "stacks.yaml", content.encode()).one("*-w")


def _read_requirements(cache: Cache, survey: Survey, python: str) -> tuple[list[str], Extras]:
    """The project's own requirements, and its extras."""
    stack = _draft(survey, python, {"requirements": [survey.requirements] if survey.requirements else []})
    declared = reading.read(cache, stack)
    project = survey.pyproject.static()
    if not project and survey.lock and survey.lock.name == "poetry.lock":
        return surveys.read_poetry(survey)
    if not project and (survey.is_package or survey.pyproject.project):
        project = backend.ask(cache, stack, declared, ".")
    always = [*declared.from_files, *(project.dependencies if project else ())]
    return always, project.extras if project else {}


def _choose_jax(cache: Cache, stack: Stack, devices: Sequence[str]) -> tuple[str, str | None]:
    """The jax that the project gets, and the `as_of` that it needs if that jax's own date is too early."""
    declared = reading.read(cache, stack)
    downloads, today = artifacts.open_downloads(cache, declared), releases.today().isoformat()
    index = downloads.index
    for lock in declared.locks:
        if pin := projectlock.read(cache, index, declared, lock, check=False).pins.get("jax"):
            if not pin.version:
                raise InputError(f"{lock.path} takes {pin.requirement}, and a stack's jax must be a release.")
            return values.version(pin.version), None
    if declared.locks:
        raise InputError(
            f"{declared.locks[0].path} holds no jax for Python {stack.python}. Add jax to the project, or "
            "give --shipped and add a workload."
        )
    lines = ("jax", *(line for line in declared.requirements[1:] if line not in INSTALLERS))
    problem = prepare(cache, index, stack, replace(declared, requirements=lines), {}, today)
    try:
        jax = resolvers.solve(cache, index, _limit_to_plugins(index, problem, devices))["jax"].version
    except resolvers.UnsatisfiableError:
        jax = resolvers.solve(cache, index, problem)["jax"].version
    if problem.resolution != "highest":
        return jax, today
    # Libraries from the days of that jax are the likeliest to work with it.
    day = releases.describe(downloads, jax, stack.where()).default_date()
    try:
        resolvers.solve(cache, index, replace(problem, as_of=day).constrain(f"jax=={jax}"))
    except resolvers.UnsatisfiableError:
        return jax, today
    return jax, None


def _limit_to_plugins(index: Index, problem: Problem, devices: Sequence[str]) -> Problem:
    """Limited to the jax releases that have a CUDA plugin for the devices."""
    limits = []
    for device in (DEVICES[name] for name in devices if DEVICES[name].kind == "gpu"):
        if known := list(releases.list_days(index, device.plugins[0])):
            limits.append(f"jax>={known[0]},<={known[-1]}")
    return problem.constrain(*limits)
