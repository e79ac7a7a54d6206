"""The `xpk workload create` command for a published image."""

import argparse
import math
import os
import re
import shlex
import string
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NoReturn
from urllib.parse import quote

from jaxstack.errors import InputError
from jaxstack.host import progress
from jaxstack.matrix import Stack

# xpk reads --tpu-type and --device-type from one table, so the name tells the kind and the option does not.
_KINDS = {
    "tpu": r"(v\d|tpu\d)\w*-",
    "gpu": r"(l4|a100|h100|h200|b200|gb200)-",
    "cpu": r"[a-z]\d\w*-(standard|megamem|highmem|highcpu)-",
}
_PLAIN = "".join(set(string.punctuation + " ") - set("\"'\\$%"))
"""The characters that need no encoding. xpk pastes the command into a bash script, a YAML block and, for
GPUs, a YAML string in double quotes; Kubernetes then rewrites `$(NAME)` and `$$`."""
_PATHWAYS = "us-docker.pkg.dev/cloud-tpu-v2-images/pathways"
"""Where xpk takes Pathways from. Its default tag is `latest`, which need not work with an older jax."""


@dataclass(frozen=True)
class Contents:
    """Questions about the image. Each is asked only if the arguments raise it."""

    has_pathwaysutils: Callable[[], bool] = lambda: False
    has_gcloud: Callable[[], bool] = lambda: True
    chips: Callable[[], Collection[str]] = tuple
    """The TPU generations that its jax knows, as xpk's types begin. Empty if that could not be read."""


@dataclass(frozen=True)
class Workload:
    action: str
    image_option: str
    arguments: tuple[str, ...]
    command: str
    """The user's own."""
    devices: int | None
    """How many jax will see in all. None for a type whose name does not tell."""

    def line(self, image: str) -> list[str]:
        return ["xpk", "workload", self.action, self.image_option, image, *self.arguments]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"xpk's arguments, after `--`: {message}.")


def make_workload(
    stack: Stack, arguments: Sequence[str], contents: Contents, *, preflight: bool = True
) -> Workload:
    """Check the user's arguments against the stack, and wrap their command."""
    parser = _Parser(add_help=False)
    parser.add_argument("--command", required=True)
    parser.add_argument("--workload", required=True)
    devices = parser.add_mutually_exclusive_group(required=True)
    devices.add_argument("--tpu-type")
    devices.add_argument("--device-type")
    parser.add_argument("--docker-image", "--base-docker-image", dest="image")
    parser.add_argument("--script-dir")
    parser.add_argument("--use-pathways", action="store_true")
    parser.add_argument("--debug-dump-gcs")
    known, others = parser.parse_known_args(arguments)
    if known.image is not None:
        raise InputError("jaxstack names the image. Leave out --docker-image and --base-docker-image.")
    device_type = known.tpu_type or known.device_type or ""
    if known.use_pathways:
        _refuse_unfit_for_pathways(stack, contents, device_type, known.debug_dump_gcs)
        others += _pathways_images(stack, others)
        known.tpu_type, known.device_type = device_type, None  # create-pathways has only --tpu-type
    else:
        _refuse_misfit(stack, device_type)
    if kind_of(device_type) == "tpu":
        _refuse_unknown_chip(stack, device_type, contents.chips())
    if known.debug_dump_gcs and not contents.has_gcloud():
        raise InputError(
            f"--debug-dump-gcs makes xpk run gcloud in the image, and {stack.name} has none. Add "
            "`tools: [google-cloud-sdk]` to the matrix."
        )

    # Under Pathways the user's container has no accelerator of its own.
    doctor = "jax-doctor --quick" + ("" if known.use_pathways else " --require-device")
    given = {
        "--workload": known.workload,
        "--tpu-type": known.tpu_type,
        "--device-type": known.device_type,
        "--script-dir": known.script_dir,
        "--debug-dump-gcs": known.debug_dump_gcs,
        "--command": job(known.workload, [doctor, known.command] if preflight else [known.command]),
    }
    own = [part for option, value in given.items() if value for part in (option, value)]
    action = "create-pathways" if known.use_pathways else "create"
    image_option = "--base-docker-image" if known.script_dir else "--docker-image"
    return Workload(action, image_option, (*others, *own), known.command, _count_devices(device_type, others))


def job(name: str, scripts: Sequence[str]) -> str:
    """`exec` makes the image's jax-job the one process that xpk's wrapper signals."""
    encoded = [quote(os.fsencode(script), safe=_PLAIN) for script in scripts]
    options = [] if encoded == list(scripts) else ["--encoded"]
    return f"JOBSET_NAME={shlex.quote(name)} exec {shlex.join(['jax-job', *options, *encoded])}"


def _count_devices(device_type: str, arguments: Sequence[str]) -> int | None:
    """A TPU type ends in its topology of chips or in a count; a GPU type in the GPUs of a node."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("--num-slices", type=int, default=1)
    parser.add_argument("--num-nodes", type=int, default=1)
    copies = parser.parse_known_args(arguments)[0]
    chip, size, kind = device_type.partition("-")[0], device_type.rpartition("-")[2], kind_of(device_type)
    if not (kind and re.fullmatch(r"[1-9]\d*(x[1-9]\d*)*", size)):
        return None
    count = math.prod(map(int, size.split("x")))
    if "x" in size and chip.startswith("tpu7"):  # Each chip is two devices.
        count *= 2
    elif "x" not in size and chip in ("v4", "v5p"):  # These count cores, two of which are one device.
        count = max(count // 2, 1)
    return max(count * int(copies.num_nodes if kind == "gpu" else copies.num_slices), 1)


def kind_of(device_type: str) -> str | None:
    return next((kind for kind, pattern in _KINDS.items() if re.match(pattern, device_type)), None)


def arch_of(device_type: str) -> str:
    return "arm64" if device_type.startswith("gb200-") else "amd64"


def _pathways_images(stack: Stack, arguments: Sequence[str]) -> list[str]:
    """The options for those of Pathways' own images that the user has not named."""
    given = {argument.partition("=")[0] for argument in arguments}
    names = {"--server-image": "server", "--proxy-server-image": "proxy_server"}
    images = {option: f"{_PATHWAYS}/{name}:jax-{stack.jax}" for option, name in names.items()}
    return [part for option, image in images.items() if option not in given for part in (option, image)]


def _refuse_unfit_for_pathways(stack: Stack, contents: Contents, device_type: str, dump: str | None) -> None:
    """The user's container runs on an amd64 CPU node, so a cpu stack does as well as a tpu stack."""
    if kind_of(device_type) not in ("tpu", None):
        raise InputError(f"Pathways runs on TPUs, and {device_type} is not a TPU type.")
    if stack.platform.arch != "amd64":
        raise InputError(f"{stack.name} is built for {stack.platform}, and Pathways' nodes are amd64.")
    if dump:
        raise InputError("xpk has no --debug-dump-gcs under Pathways. Leave it out.")
    if not contents.has_pathwaysutils():
        raise InputError(f"Pathways needs pathwaysutils, which {stack.name} lacks. Add it to `packages`.")


def _refuse_unknown_chip(stack: Stack, device_type: str, known: Collection[str]) -> None:
    chip = device_type.partition("-")[0]
    # xpk also spells tpu7x as tpu7, and v5litepod is sold as v5e.
    if known and {"tpu7": "tpu7x", "v5e": "v5litepod"}.get(chip, chip) not in known:
        raise InputError(
            f"jax {stack.jax} does not know {chip} TPUs, so the job would run on the CPU. It knows "
            f"{', '.join(known)}. Name a stack with a newer jax."
        )


def _refuse_misfit(stack: Stack, device_type: str) -> None:
    if not (kind := kind_of(device_type)):
        progress.say(f"warning: jaxstack does not know the device type `{device_type}`, and cannot match it.")
    elif kind != stack.device.kind:
        raise InputError(
            f"{stack.name} is a {stack.device.name} image, and {device_type} is a {kind.upper()} type. "
            f"Name a {'cuda' if kind == 'gpu' else kind} stack, or a {stack.device.kind.upper()} type."
        )
    elif (arch := arch_of(device_type)) != stack.platform.arch:
        raise InputError(
            f"{stack.name} is built for {stack.platform}, and {device_type} nodes are {arch}. "
            f"Set `platform: linux/{arch}` in the matrix."
        )
