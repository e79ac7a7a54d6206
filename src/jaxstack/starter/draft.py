"""Choosing the Python, jax, devices and date for a project, and writing them as a matrix."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jaxstack import matrix
from jaxstack.cache import Cache
from jaxstack.errors import InputError
from jaxstack.index.client import Index
from jaxstack.lock import accelerators, imported
from jaxstack.matrix import Stack, edit, values
from jaxstack.matrix.devices import DEVICES
from jaxstack.pins import artifacts
from jaxstack.readers import backend, reading
from jaxstack.readers.declared import Declared
from jaxstack.solver import releases, resolvers
from jaxstack.solver.resolvers import UnsatisfiableError
from jaxstack.starter import survey as surveys
from jaxstack.starter.survey import Extras, Survey

Settings = dict[str, Any]


def text(cache: Cache, survey: Survey, devices: Sequence[str]) -> str:
    first, *others = survey.pythons()
    try:
        return _text(cache, survey, devices, first)
    except UnsatisfiableError as error:
        # The project's packages may have no wheels for the usual Python.
        for python in others:
            try:
                return _text(cache, survey, devices, python)
            except UnsatisfiableError:
                continue
        raise UnsatisfiableError(f"the project's requirements cannot all be met: {error}") from None


def _text(cache: Cache, survey: Survey, devices: Sequence[str], python: str) -> str:
    always, extras = _declared(cache, survey, python)
    devices = list(dict.fromkeys(devices or ["cpu", *surveys.devices_asked(always)]))
    has_jax = "jax" in surveys.names_of(always)
    extra_of = {device: surveys.extra_for(device, extras, has_jax=has_jax) for device in devices}
    if not survey.is_package:  # Only packages can differ between devices.
        extra_of = dict.fromkeys(devices, extra_of[devices[0]] if not has_jax else None)

    common: Settings = {}
    lines = [*always, *(line for extra in extra_of.values() if extra for line in extras[extra])]
    if not survey.lock and survey.installs_floors(lines):
        common["resolution"] = "lowest"
    versions: dict[str, list[str]] = {}
    for extra in dict.fromkeys(extra_of.values()):
        sharing = [device for device in devices if extra_of[device] == extra]
        jax, as_of = _jax(cache, _draft(survey, python, _entries(survey, extra) | common), sharing)
        versions.setdefault(jax, []).extend(sharing)
        common |= {"as_of": as_of} if as_of else {}

    workload: Settings = {
        "stacks": [f"jax{jax}-{device}" for jax, each in versions.items() for device in each]
    }
    workload |= _entries(survey, extra_of[devices[0]])
    if len(set(extra_of.values())) > 1:
        workload = {"stacks": workload["stacks"], "requirements": survey.requirements}
        workload["device_packages"] = {device: [_with(".", extra)] for device, extra in extra_of.items()}
    workload |= common | ({} if survey.is_package else {"copy": {".": "/app"}})
    return "\n".join(
        [
            edit.entry("python", python),
            "jax:",
            *(f"  {edit.entry(jax, {'devices': each})}" for jax, each in versions.items()),
            "",
            "workloads:",
            f"  {survey.name}:",
            *(f"    {edit.entry(key, value)}" for key, value in workload.items() if value),
            "",
        ]
    )


def _entries(survey: Survey, extra: str | None) -> Settings:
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
    entries = {
        "python": python,
        "jax": backend.NO_JAX_YET,
        "devices": ["cpu"],
        "workloads": {"w": {"stacks": ["*"], **workload}},
    }
    content = "\n".join(edit.entry(*entry) for entry in entries.items())
    return matrix.parse(survey.pyproject.folder / "stacks.yaml", content.encode()).one("*-w")


def _declared(cache: Cache, survey: Survey, python: str) -> tuple[list[str], Extras]:
    """The project's own requirements, and its extras."""
    stack = _draft(survey, python, {"requirements": [survey.requirements] if survey.requirements else []})
    inputs = reading.of(cache, stack)
    project = survey.pyproject.static()
    if not project and survey.lock and survey.lock.name == "poetry.lock":
        return surveys.poetry_lines(survey)
    if not project and (survey.is_package or survey.pyproject.project):
        project = backend.ask(cache, stack, inputs, ".")
    return [*inputs.from_files, *(project.dependencies if project else ())], project.extras if project else {}


def _jax(cache: Cache, stack: Stack, devices: Sequence[str]) -> tuple[str, str | None]:
    """The jax that the project gets, and the `as_of` that it needs if that jax's own date is too early."""
    inputs = reading.of(cache, stack)
    downloads, today = artifacts.downloads_for(cache, inputs), releases.today().isoformat()
    index = downloads.index
    for lock in inputs.locks:
        if pin := imported.read(cache, index, inputs, lock, check=False).pins.get("jax"):
            if not pin.version:
                raise InputError(f"{lock.path} takes {pin.requirement}, and a stack's jax must be a release.")
            return values.version(pin.version), None
    if inputs.locks:
        raise InputError(
            f"{inputs.locks[0].path} holds no jax for Python {stack.python}. Add jax to the project, or give "
            "--shipped and add a workload."
        )
    inputs = replace(inputs, as_of=today, requirements=("jax", *inputs.requirements[1:-2]))
    inputs = accelerators.for_device(stack, backend.with_versions(cache, stack, inputs))
    try:
        jax = resolvers.resolve(cache, index, _within_plugins(index, inputs, devices))["jax"].version
    except UnsatisfiableError:
        jax = resolvers.resolve(cache, index, inputs)["jax"].version
    if inputs.resolution != "highest":
        return jax, today
    # Libraries from the days of that jax are the likeliest to work with it.
    day = releases.describe(downloads, jax, stack.where()).default_date()
    try:
        resolvers.resolve(
            cache, index, replace(inputs, as_of=day, constraints=(*inputs.constraints, f"jax=={jax}"))
        )
    except UnsatisfiableError:
        return jax, today
    return jax, None


def _within_plugins(index: Index, inputs: Declared, devices: Sequence[str]) -> Declared:
    """Limited to the jax releases that have a CUDA plugin for the devices."""
    limits = []
    for device in (DEVICES[name] for name in devices if DEVICES[name].kind == "gpu"):
        if known := list(releases.published(index, device.plugins[0])):
            limits.append(f"jax>={known[0]},<={known[-1]}")
    return replace(inputs, constraints=(*inputs.constraints, *limits))
