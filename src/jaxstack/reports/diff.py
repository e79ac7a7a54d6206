"""`jaxstack diff`: what differs between two images, and what a step needs in each."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from jax_doctor.memory import Memory
from jax_doctor.targets import target_for
from jaxstack import runtime
from jaxstack.checks.suite import DOCTOR_SECONDS
from jaxstack.engines import installed
from jaxstack.errors import InputError, JaxstackError
from jaxstack.host import process, progress
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.pins import changes
from jaxstack.pins.changes import Change, Pins
from jaxstack.pins.origins import Local
from jaxstack.runtime import Job, Mount
from jaxstack.search import operands, trials
from jaxstack.search.operands import Operand


@dataclass(frozen=True)
class Side:
    name: str
    digest: str | None = None
    size: int | None = None
    layers: int | None = None
    python: str | None = None
    apis: Mapping[str, str] = field(default_factory=dict)
    """The versions of the interfaces between jaxlib and its plugin."""
    memory: Memory | None = None


@dataclass(frozen=True)
class Download:
    """What a node that holds A fetches for B."""

    bytes: int
    layers: int
    bytes_if_unpacked_only: int
    """A node that keeps only unpacked layers can reuse none above the first that differs."""


@dataclass(frozen=True)
class Difference:
    a: Side
    b: Side
    packages: Sequence[Change]
    unchanged: int
    debian: Sequence[Change] | None = None
    download: Download | None = None
    not_compared: Sequence[str] = ()
    """Local packages, of which a lock holds only the path."""


@dataclass(frozen=True)
class Compilation:
    target: str | None
    step: str | None

    def make_job(self, target: str) -> Job:
        """The step's folder is mounted too, so that it may lie anywhere and import its neighbours."""
        command = ["jax-doctor", "memory", "--json", f"--target={target}"]
        if self.step is None:
            return Job(command)
        file, _, function = self.step.rpartition(":")
        if not (function.isidentifier() and Path(file).is_file()):
            raise InputError(f"--step {self.step}: give a Python file that exists, a colon, and a function.")
        path, mounts = Path(file).resolve(), [trials.workspace()]
        if path.is_relative_to(Path.cwd()):
            inside = path.relative_to(Path.cwd()).as_posix()
        else:
            mounts.append(Mount(path.parent, "/step"))
            inside = f"/step/{path.name}"
        return Job([*command, f"--step={inside}:{function}"], mounts, workdir=trials.WORKSPACE)


def compare_packages(a: Operand, b: Operand) -> Difference:
    changed = changes.compare_pins(a.pins, b.pins)
    local = [
        name for name, pin in a.pins.items() if isinstance(pin.origin, Local) and pin == b.pins.get(name)
    ]
    unchanged = len({*a.pins, *b.pins}) - len(changed) - len(local)
    return Difference(Side(a.name), Side(b.name), changed, unchanged, not_compared=local)


def compare_images(
    store: Store,
    a: Operand,
    b: Operand,
    image_of: Callable[[Operand], Image],
    compilation: Compilation | None,
) -> Difference:
    target = compilation and (compilation.target or _choose_target(a, b))
    job = compilation.make_job(target) if compilation and target else None
    images = [image_of(a), image_of(b)]
    sides, debian, packages = [], [], []
    for operand, image in zip((a, b), images, strict=True):
        manifest = operands.read_manifest(image, operand.name)
        debian.append(manifest["debian"])
        packages.append(_identify_packages(image, manifest["packages"], operand.pins))
        inventory = _run_doctor(store, operand, image, Job(["jax-doctor", "versions", "--json"]))
        apis = dict(_list_apis(inventory))
        side = Side(operand.name, image.digest, image.size, len(image.layers), inventory["python"], apis)
        if job:
            with progress.step(f"compiling for {target} in {operand.name}"):
                memory = Memory(**_run_doctor(store, operand, image, job))
            side = replace(side, memory=memory)
        sides.append(side)
    changed = changes.compare(*packages)
    unchanged = len({*packages[0], *packages[1]}) - len(changed)
    download = measure_download(*images)
    return Difference(sides[0], sides[1], changed, unchanged, changes.compare(*debian), download)


def _identify_packages(image: Image, versions: Mapping[str, str], pins: Pins) -> dict[str, str]:
    """Each package's version or origin. A local package also gets a hash of its files."""
    local = [name for name, pin in pins.items() if isinstance(pin.origin, Local) and name in versions]
    origins = {name: str(pin.origin) for name, pin in pins.items() if pin.origin and name in versions}
    hashes = installed.hash_files(image, local)
    return {**versions, **origins, **{name: f"{versions[name]} (files {hashes[name][:8]})" for name in local}}


def measure_download(held: Image, wanted: Image) -> Download:
    have = {layer.digest for layer in held.layers}
    new = {layer.digest: layer.size for layer in wanted.layers if layer.digest not in have}
    pairs = zip(held.layers, wanted.layers, strict=False)
    bottom = list(takewhile(lambda pair: pair[0].diff_id == pair[1].diff_id, pairs))
    return Download(sum(new.values()), len(new), sum(layer.size for layer in wanted.layers[len(bottom) :]))


def _choose_target(a: Operand, b: Operand) -> str:
    """The accelerator that both images are for, or else the CPU."""
    kind = a.like.device.kind if a.like.device.kind == b.like.device.kind else "cpu"
    return target_for("cuda" if kind == "gpu" else kind).name


def _run_doctor(store: Store, operand: Operand, image: Image, job: Job) -> Any:
    outcome = runtime.run(store, image, replace(job, timeout=DOCTOR_SECONDS))
    try:
        return json.loads(outcome.stdout)
    except ValueError:
        reason = "it ran out of time" if outcome.status is None else process.tail(outcome.stderr, 8)
        raise (InputError if outcome.status == InputError.exit_status else JaxstackError)(
            f"`{' '.join(job.command[:2])}` gave no answer in {operand.name}: {reason}"
        ) from None


def _list_apis(inventory: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if inventory["stablehlo"]:
        yield "jaxlib StableHLO", " to ".join(inventory["stablehlo"])
    for number, plugin in enumerate(inventory["plugins"]):
        name = plugin["package"] if number else "plugin"
        yield f"{name} PJRT API", plugin["pjrt_api"] or f"unknown ({plugin['error']})"
        if plugin["stablehlo"]:
            yield f"{name} StableHLO", " to ".join(plugin["stablehlo"])
