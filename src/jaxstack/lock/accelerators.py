"""One project, every device: the stack's device replaces the accelerator that the project asks jax for."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from packaging.requirements import Requirement

from jaxstack.errors import InputError
from jaxstack.matrix import Stack
from jaxstack.matrix.devices import DEVICES, Device
from jaxstack.pins.format import Pin
from jaxstack.pins.origins import Local
from jaxstack.solver.problem import Problem, parse_name

JAX_FAMILY = frozenset(name for device in DEVICES.values() for name in device.held)
DEVICE_EXTRA = re.compile(r"cpu|gpu|tpu|cuda.*|rocm.*")
"""The names of jax's extras for devices. Projects name theirs alike."""
CUDA_LIBRARY = re.compile(r"nvidia-(cu|nccl|nv).*")
_CORE = re.compile(r"nvidia-(?:cuda-runtime|cublas|cudnn|nccl)(?:-cu(\d+))?|jax-cuda(\d+)-plugin")


def is_cuda_library(name: str) -> bool:
    return bool(CUDA_LIBRARY.fullmatch(name))


def _foreign_plugins(device: Device) -> set[str]:
    nightly = set() if device.kind == "tpu" else {"libtpu-nightly"}
    return set(JAX_FAMILY - set(device.held)) | nightly


def _goes_with_plugin(name: str, device: Device) -> bool:
    """Whether a CUDA library is of no use to `device` once another device's plugin is left out."""
    major = re.search(r"-cu(\d+)$", name)
    return is_cuda_library(name) and f"cuda{major[1] if major else 13}" != device.name


def fit_device(stack: Stack, problem: Problem) -> Problem:
    """With no other device's plugin, however the project asks for it, unless the matrix names that plugin."""
    first, *others = problem.requirements
    of_matrix = {parse_name(line) for line in others if line not in problem.from_files}
    foreign = _foreign_plugins(stack.device) - of_matrix
    dropped: list[str] = []
    demoted: list[str] = []

    def convert(lines: Iterable[str]) -> tuple[str, ...]:
        names = {line: parse_name(line) for line in lines}
        # A list that holds the plugin itself, as from `pip freeze`, also holds the plugin's own libraries.
        lists_plugin = any(name.startswith("jax-cuda") for name in foreign & set(names.values()))
        kept = []
        for line, name in names.items():
            if name == "jax":
                requirement = Requirement(line)
                replaced = {each for each in requirement.extras if DEVICE_EXTRA.fullmatch(each)}
                dropped.extend(f"jax[{each}]" for each in replaced - {stack.device.name, "cpu"})
                requirement.extras -= replaced
                kept.append(str(requirement))
            elif lists_plugin and _goes_with_plugin(name, stack.device):
                demoted.append(re.sub(r"\[.*?\]", "", line))
            else:
                dropped.extend({name} & foreign)
                kept.append(line)
        return tuple(kept)

    requirements = (first, *convert(others))
    asked = " ".join(requirements)
    projects = {}
    for path, project in problem.projects.items():
        needed = convert(project.dependencies)
        extras = {name: convert(lines) if name in asked else lines for name, lines in project.extras.items()}
        projects[path] = replace(project, dependencies=needed, extras=extras)
    notes = [f"{stack.name}: its device replaces {', '.join(sorted(set(dropped)))}."] if dropped else []
    return replace(
        problem,
        requirements=requirements,
        from_files=convert(problem.from_files),
        projects=projects,
        constraints=(*problem.constraints, *demoted),
        exclude=(*problem.exclude, *(sorted(foreign) if stack.resolver == "uv" else ())),
        notes=(*problem.notes, *notes),
    )


def drop_foreign(
    pins: Mapping[str, Pin], device: Device, exclude: Collection[str], *, has_graph: bool
) -> dict[str, Pin]:
    """A project's locked pins, less other devices' plugins, the excluded ones, and what only those need."""
    foreign = _foreign_plugins(device) & pins.keys()
    gone = foreign | (set(exclude) & pins.keys())
    had_cuda = any(name.startswith("jax-cuda") for name in foreign)

    def is_orphan(pin: Pin) -> bool:
        # A project that is excluded itself still brings its dependencies.
        users = {name for name in pin.via if name not in gone or isinstance(pins[name].origin, Local)}
        if had_cuda and _goes_with_plugin(pin.name, device):
            # Older jax releases ask for NVIDIA's libraries themselves, and projects pin them for jax's sake.
            return not any(_is_library(pins.get(name)) for name in users)
        return has_graph and bool(pin.via) and not users and pin.name not in JAX_FAMILY

    while orphans := {name for name, pin in pins.items() if name not in gone and is_orphan(pin)}:
        gone |= orphans
    return {name: pin for name, pin in pins.items() if name not in gone}


def _is_library(pin: Pin | None) -> bool:
    return bool(pin and not isinstance(pin.origin, Local) and pin.name not in JAX_FAMILY)


def list_users(pins: Mapping[str, Pin], names: Iterable[str]) -> list[str]:
    """The packages that need these CUDA libraries, other than further CUDA libraries."""
    users = {user for name in names for user in pins[name].via if user in pins}
    if "cuda-toolkit" in users:  # It only bundles the libraries.
        users = users - {"cuda-toolkit"} | set(pins["cuda-toolkit"].via)
    return sorted(user for user in users if not is_cuda_library(user))


def refuse_two_cudas(stack: Stack, pins: Mapping[str, Pin]) -> None:
    majors: dict[str, list[str]] = {}
    for name, pin in pins.items():
        if match := _CORE.fullmatch(name):
            majors.setdefault(match[1] or match[2] or pin.version.partition(".")[0], []).append(name)
    if len(majors) < 2:
        return
    own = stack.device.name.removeprefix("cuda")
    other = next(major for major in sorted(majors, reverse=True) if major != own)
    culprits = " and ".join(list_users(pins, majors[other]) or majors[other])
    ways = [f"Use a cuda{other} stack"] if f"cuda{other}" in DEVICES and stack.device.kind == "gpu" else []
    ways.append(f"{'or take' if ways else 'Take'} a build of {culprits} that is not for CUDA {other}")
    raise InputError(
        f"{stack.where('workload')}: {stack.name} would hold CUDA {' and '.join(sorted(majors))}, whose "
        f"files clash: {culprits} needs CUDA {other}. {', '.join(ways)}."
        + (TORCH_FOR_CPU if "torch" in culprits else "")
    )


TORCH_FOR_CPU = (
    "\nIf torch need not use a GPU, take its CPU build. pytorch.org/get-started/locally gives the URL:\n"
    "  indexes: [https://.../whl/cpu]\n"
    "With a lock of your own, name that index for torch in the project, and lock it again."
)
